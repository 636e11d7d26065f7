"""What can stand between two bars: a deadline, a night, a pause, missing bars, a split.

A tile has none of these inside it, but for deadlines.
"""

from streamlabel.kernel import deadlines, latest, periods, waiting
from streamlabel.kernel.find import open_windows, tree
from streamlabel.kernel.layout import (
    BAR_FIELDS,
    DIFFERENCE,
    GAP,
    IDLE,
    MISPRINT,
    NEVER,
    REVISED,
    SPLIT,
    Bars,
    Part,
    State,
    Work,
)
from streamlabel.kernel.rules import clock, indicators, misprints, volatility, weights
from streamlabel.kernel.rules.actions import after_split, cash, is_action
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, floats_at, move_bytes, release, words_of
from streamlabel.kernel.settle import LABELLED
from streamlabel.schema import MISSING

_STATE_WORDS = State.words()
_AFRESH_FROM = State.word("bars")
_AFRESH_UNTIL = State.word("waiting")
_PART_BYTES = Part.dtype.itemsize
_SEQ = BAR_FIELDS.index("seq")


@inlined
def _is_jump(last_seq: int, seq: int) -> bool:
    return (last_seq != MISSING) & (seq != MISSING) & (seq - 1 != last_seq)


@inlined
def _marked_hole(bars: Bars, i: int) -> int:
    """The reason that the bar's `HOLE_FLAGS` give, or LABELLED."""
    reason = REVISED if bars.after_revision[i] > 0 else LABELLED
    reason = SPLIT if bars.possible_split[i] > 0 else reason
    return GAP if bars.after_gap[i] > 0 else reason


@inlined
def _is_marked(bars: Bars, i: int) -> bool:
    """Whether the bars' own fields put something before this one."""
    is_last = (bars.final[i - 1] > 0) | (bars.final[i] > 0)
    return is_last | (_marked_hole(bars, i) != LABELLED) | is_action(bars, i)


@inlined
def may_have_deadlines(work: Work, state: State) -> bool:
    return bool(work.rules.is_timed or work.job.has_more or tree.next_deadline(state) != NEVER)


@routine
def bars_until_next(work: Work, state: State, count: int) -> int:
    """How many of the first `count` bars make one tile."""
    rules = work.rules
    bars = work.bars
    if rules.parts or rules.every or state.waiting.length:
        count = _bars_until_edge(work, state, count)
    if work.job.has_more:
        marked = 0
        for i in range(1, count):  # mostly none is, which vector lanes find out quickly
            marked += _is_marked(bars, i)
        for i in range(1, count if marked else 0):
            if _is_marked(bars, i):
                count = i
                break
    if work.job.sources[_SEQ] or rules.idle_from or rules.interval:
        for i in range(1, count):
            is_idle = clock.is_idle(rules, bars.time[i - 1], bars.time[i])
            is_overdue = (rules.interval != 0) & (bars.time[i] - rules.interval > bars.time[i - 1])
            if is_idle | is_overdue | _is_jump(bars.seq[i - 1], bars.seq[i]):
                count = i
                break
    if not work.job.is_variant:  # a variant has the same bars
        count = clock.bars_until_long_pause(rules, state, bars, count)
        count = misprints.bars_until_suspect(work, count)
    if may_have_deadlines(work, state):
        count = _bars_until_new_rhythm(work, state, count)
    return count


@routine
def _bars_until_new_rhythm(work: Work, state: State, count: int) -> int:
    """A tile ends before a symbol's first shared stamp, and where daily bars change clocks."""
    rules = work.rules
    time = work.bars.time
    shared = 0
    for i in range(1, 0 if state.shares_stamps else count):
        shared += time[i] == time[i - 1]
    for i in range(1, count if shared else 0):
        if time[i] == time[i - 1]:
            count = i
            break
    for i in range(1, 0 if rules.parts else count):
        step = time[i] - time[i - 1]
        if step < rules.day - rules.day // 24:
            break
        if clock.clock_change(rules, step):
            return i
    return count


@routine
def _bars_until_edge(work: Work, state: State, count: int) -> int:
    """A tile ends with its session, night or period, and on the bar where a signal enters."""
    rules = work.rules
    time = work.bars.time
    last = NEVER
    part = state.part
    is_inside = True
    if rules.parts:
        part = clock.part_of(rules, state, time[0])
        is_inside = clock.is_inside(rules, part, time[0])
        last = clock.last_stamp(rules, part.close if is_inside else part.open)
    if rules.every and is_inside:
        last = min(last, clock.period_last(rules, part, time[0]))
        if state.period_bars and time[0] <= state.period_last:  # a stored week may end earlier
            last = min(last, state.period_last)
    entry = waiting.next_time(state) if is_inside and not rules.every else NEVER
    if rules.every:  # a bar that ends its period does so even if the next shares its stamp
        entry = last - max(rules.interval - 1, 0)
    # Stamps that are out of order may mislead this, but the tile or the next is then refused.
    low = 1
    while low < count:
        middle = (low + count) >> 1
        is_beyond = (time[middle] > last) | (time[middle - 1] >= entry)
        count = middle if is_beyond else count
        low = low if is_beyond else middle + 1
    return count


@routine
def apply(work: Work, state: State) -> bool:
    """Apply what stands before the tile's first bar. Returns whether the tile's bars count."""
    rules = work.rules
    bars = work.bars
    time = bars.time[0]
    if state.seen:
        _catch_up(work, state)
    if state.bars and is_action(bars, 0):
        _restate(work, state)
    if not rules.parts:
        return True

    part = clock.part_of(rules, state, time)
    if not clock.is_inside(rules, part, time):
        return bars.final[0] > 0 and state.bars > 0  # a last price counts, whenever it is set
    if not state.bars or part.close != state.part.close:
        state.has_break |= not state.bars or part.session_close != state.part.session_close
        if rules.interval and time > clock.first_due(rules, part):
            state.has_break = 1
            latest.censor(work, state, GAP)
        move_bytes(address_in(state.part), address_in(part), _PART_BYTES)
    return True


@inlined
def is_quiet(work: Work, state: State) -> bool:
    """A quick test that `apply` has nothing to do. False proves nothing."""
    is_jump = _is_jump(state.seq, work.bars.seq[0])
    is_long = work.bars.time[0] - clock.LONG_PAUSE_DAYS * work.rules.day > state.time
    is_after_break = is_jump or is_long or state.follows_misprint or state.final > 0
    return not (is_after_break or may_have_deadlines(work, state))


@inlined
def _catch_up(work: Work, state: State) -> None:
    rules = work.rules
    bars = work.bars
    time = bars.time[0]
    if state.final > 0:
        _clear(state, _AFRESH_FROM, _AFRESH_UNTIL)
        return
    has_lost_bars = _is_jump(state.seq, bars.seq[0])
    if has_lost_bars and state.outside and rules.parts:  # those of one night would not have counted
        part = clock.part_at(rules, state.time - rules.stamp_shift)
        has_lost_bars = clock.is_inside(rules, part, time)
    hole = _marked_hole(bars, 0) or (GAP if has_lost_bars else LABELLED)
    hole = MISPRINT if state.follows_misprint else hole
    state.follows_misprint = 0
    if work.job.long_pauses and time > clock.long_pause_after(rules, state):
        output.flag_next_bar(work.job, state, work.job.long_pauses)

    # Daily bars keep their dates when the clocks change, so deadlines move with them.
    shift = clock.clock_change(rules, time - state.time) if clock.is_daily(rules, state) else 0
    leeway = clock.leeway(rules, state) if shift else 0
    reason = deadlines.pass_time(work, state, time - 1, leeway, hole)
    if shift and tree.next_deadline(state) != NEVER:
        open_windows.move_vertical_barriers(state, NEVER, MISSING, shift)
        deadlines.pass_time(work, state, time - 1, 0, LABELLED)
    if reason == IDLE:
        _clear(state, _AFRESH_FROM, _AFRESH_UNTIL)
    elif reason != LABELLED:
        state.has_break = 1


@routine
def _restate(work: Work, state: State) -> None:
    """Put all that is remembered in the terms of the prices after the first bar's action."""
    rules = work.rules
    bars = work.bars
    job = work.job
    last = latest.counted_bar(state)
    split = bars.split[0]
    paid = cash(bars, 0)
    factor = after_split(1.0, split)
    shift = 0.0
    if rules.returns == DIFFERENCE:
        shift = paid
    elif paid != 0:
        factor = (after_split(last.close, split) - paid) / last.close
    if job.factors:
        floats_at(job.factors, job.source_rows)[state.seen + job.to_position] = factor
        floats_at(job.shifts, job.source_rows)[state.seen + job.to_position] = shift
    state.restated_at = bars.time[0]
    last.close = last.close * factor - shift
    last.bid_close = last.bid_close * factor - shift
    last.ask_close = last.ask_close * factor - shift
    last.profit_price = last.profit_price * factor - shift
    last.stop_price = last.stop_price * factor - shift
    volatility.rescale(rules, state, factor, shift)
    indicators.rescale(rules, state, factor, shift, split)
    periods.rescale(state, factor, shift, split)
    if rules.returns == DIFFERENCE:
        state.rise *= factor
        state.fall *= factor
        if rules.weights:
            weights.rescale(state, factor)
    open_windows.rescale(rules, state, factor, shift)


@inlined
def forget(state: State) -> None:
    """Free all that a symbol holds, and make it one that has seen nothing."""
    release(state.waiting.address)
    release(state.copies)
    release(state.suspect.address)
    _clear(state, 0, _STATE_WORDS)


@routine
def _clear(state: State, first_word: int, last_word: int) -> None:
    release(state.slots)
    release(state.past.address)
    release(state.recent.address)
    release(state.running.address)
    release(state.restatements.address)
    for field in range(first_word, last_word):
        words_of(state)[field] = 0
