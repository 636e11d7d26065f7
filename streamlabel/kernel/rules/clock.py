"""What a stamp says: which session and period it lies in, and which bars can no longer come."""

from streamlabel.kernel.layout import NEVER, Bars, Part, RulesRecord, State
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import record_in
from streamlabel.schema import MISSING

#: A step is a long pause if it is over so many days, and over so many times the longest so far.
LONG_PAUSE_DAYS = 30
LONG_PAUSE_STEPS = 10


@routine
def part_at(rules: RulesRecord, moment: int) -> Part:
    """The first part of a session that has not closed by this moment."""
    low = 0
    high = rules.part_count - 1
    while low < high:
        middle = (low + high) >> 1
        if record_in(rules.parts, Part, middle, rules.part_count).close > moment:
            high = middle
        else:
            low = middle + 1
    return record_in(rules.parts, Part, low, rules.part_count)


@inlined
def part_of(rules: RulesRecord, state: State, time: int) -> Part:
    """The same for a bar. A symbol's own record of its session stands, if the calendar changes."""
    moment = time - rules.stamp_shift
    if state.bars and moment < state.part.close:
        return state.part
    return part_at(rules, moment)


@inlined
def is_inside(rules: RulesRecord, part: Part, time: int) -> bool:
    return time - rules.stamp_shift >= part.open


@inlined
def last_stamp(rules: RulesRecord, end: int) -> int:
    """The last stamp of a bar that lies before this moment."""
    return end - 1 + rules.stamp_shift


@routine
def period_last(rules: RulesRecord, part: Part, time: int) -> int:
    """The last stamp of the period that this one lies in."""
    moment = time - rules.stamp_shift
    origin = 0
    if rules.parts:
        origin = part.session_open
    elif rules.every % (7 * rules.day) == 0:
        origin = 4 * rules.day  # the first Monday of 1970
    start = moment - (moment - origin) % rules.every
    end = min(start, NEVER - 1 - rules.every) + rules.every
    return last_stamp(rules, min(end, part.session_close) if rules.parts else end)


@inlined
def clock_change(rules: RulesRecord, step: int) -> int:
    """The hour, of either sign, by which a step between daily bars misses whole days; or 0."""
    hour = rules.day // 24
    if step == rules.day or step < rules.day - hour:
        return 0
    rest = step % rules.day
    if rest == hour:
        return hour
    return -hour if rest == rules.day - hour else 0


@inlined
def is_daily(rules: RulesRecord, state: State) -> bool:
    return not (state.is_intraday or rules.parts)


@inlined
def leeway(rules: RulesRecord, state: State) -> int:
    """How much later than usual a change of the clocks may stamp the symbol's next bar."""
    if is_daily(rules, state) and state.time % rules.day != 0:
        return rules.day // 24
    return 0


@routine
def next_due(rules: RulesRecord, state: State, time: int) -> tuple[int, int]:
    """The first and last stamp that the bar after this one may have, with `interval`."""
    due = min(time, NEVER - rules.interval - rules.day) + rules.interval
    if not rules.parts:
        return due, due + (leeway(rules, state) if rules.interval >= rules.day else 0)
    if due <= last_stamp(rules, state.part.close):
        return due, due
    if not rules.knows_holidays:  # a day without bars may be a weekend
        return NEVER, NEVER
    part = part_at(rules, state.part.close)
    return part.open + rules.stamp_shift, first_due(rules, part)


@inlined
def first_due(rules: RulesRecord, part: Part) -> int:
    """The last stamp that a part's first bar may have."""
    return last_stamp(rules, min(part.open + rules.interval, part.close))


@inlined
def is_idle(rules: RulesRecord, last_time: int, time: int) -> bool:
    return (rules.idle_from != 0) & (time - rules.idle_from >= last_time)


@inlined
def starts_afresh(rules: RulesRecord, state: State, time: int) -> bool:
    """Whether a bar with this stamp would be as good as the symbol's first."""
    return not state.seen or state.final > 0 or is_idle(rules, state.time, time)


@inlined
def _longest_usual_step(rules: RulesRecord, longest: int) -> int:
    longest = min(longest, NEVER // LONG_PAUSE_STEPS)
    return max(LONG_PAUSE_DAYS * rules.day, LONG_PAUSE_STEPS * longest)


@inlined
def long_pause_after(rules: RulesRecord, state: State) -> int:
    """A bar stamped later than this follows a long pause. A symbol's first step is never one."""
    step = _longest_usual_step(rules, state.longest_step)
    return min(state.time, NEVER - step) + step if state.longest_step else NEVER


@inlined
def _exceeds(step: int, limit: int) -> bool:
    return (step > limit) | (step < 0)  # one of centuries overflows


@routine
def bars_until_long_pause(rules: RulesRecord, state: State, bars: Bars, count: int) -> int:
    """How many of the first `count` bars come before the next that follows one."""
    time = bars.time
    longest = 0
    if state.bars and not starts_afresh(rules, state, time[0]):
        longest = max(state.longest_step, time[0] - state.time)
    # Most tiles are too short to hold one, or have no step that comes near.
    usual = _longest_usual_step(rules, longest or (time[1] - time[0] if count > 1 else 0))
    long = 0
    for i in range(1, count if _exceeds(time[count - 1] - time[0], usual) else 0):
        long += _exceeds(time[i] - time[i - 1], usual)
    for i in range(1, count if long else 0):
        step = time[i] - time[i - 1]
        if longest and _exceeds(step, _longest_usual_step(rules, longest)):
            return i
        longest = max(longest, step)
    return count


@inlined
def note_longest_step(state: State, time: int) -> None:
    """For the step from the symbol's latest bar to one with this stamp."""
    if state.bars:
        state.longest_step = max(state.longest_step, time - state.time)


@routine
def note_steps(
    rules: RulesRecord, state: State, bars: Bars, count: int, wants_reached: bool
) -> None:
    """Learn the symbol's rhythm from a tile, and fill in `bars.reached`."""
    shortest = bars.time[0] - state.time if state.bars else NEVER
    note_longest_step(state, bars.time[0])
    longest = state.longest_step
    for i in range(1, count):
        step = bars.time[i] - bars.time[i - 1]
        shortest = min(shortest, step)
        longest = max(longest, step)
    state.longest_step = longest
    state.shares_stamps |= shortest == 0
    state.is_intraday |= shortest < rules.day - rules.day // 24
    if not wants_reached:
        return
    for i in range(count):
        bars.reached[i] = bars.time[i] - may_share_stamp(rules, state, bars.seq[i])
    # A bar is the last at or before every stamp short of the next bar's.
    for i in range(count - 1 if rules.strict else 0):
        bars.reached[i] = max(bars.reached[i], bars.time[i + 1] - 1)


@inlined
def may_share_stamp(rules: RulesRecord, state: State, seq: int) -> bool:
    """Whether a deadline on a bar's own stamp must wait to see if the next bar has it too."""
    is_unsure = (state.shares_stamps != 0) | (seq != MISSING)
    return is_unsure & (rules.interval == 0) & (rules.strict != 0)
