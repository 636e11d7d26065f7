"""The one resumable kernel. Every interface ends up in `advance`.

All arithmetic on a window depends only on its own bars and on running state, never on where the
tiles were cut. That is why labels agree to the bit however the bars arrive.
"""

import math

from streamlabel.kernel import deadlines, interruptions, latest, periods, signals
from streamlabel.kernel.derive import find_events
from streamlabel.kernel.find import fresh_windows, open_windows
from streamlabel.kernel.find.slots import NO_SLOT
from streamlabel.kernel.layout import (
    ASK,
    BID,
    BORNE_OUT,
    MISPRINT,
    NEVER,
    REPLACED,
    TOUCH_HIGH_LOW,
    UNSUSPECTED,
    BarRecord,
    State,
    Work,
)
from streamlabel.kernel.rules import clock, prices, quotes, weights
from streamlabel.kernel.rules.admission import remember
from streamlabel.kernel.rules.barriers import AT_ONCE
from streamlabel.kernel.rules.entries import set_up_windows
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, move_bytes
from streamlabel.kernel.settle import LABELLED, settle_chain, settle_fresh
from streamlabel.schema import MISSING

_BAR_BYTES = BarRecord.dtype.itemsize
#: As a tile's first number, it lets no bar reach a horizon.
_UNCOUNTED = -(2**62)


@routine
def advance(work: Work, state: State, count: int) -> None:
    """Take in the first `count` of `work.bars`, all admitted, and write the labels they resolve.

    1. What stands before the first bar is applied. Callers cut tiles by `bars_until_next`, so
       nothing stands between the others. A suspect comes by way of `suspects.decide`.
    2. Volatility runs over the bars, and events choose those that open a window.
    3. Each window's last bar is found: in the tree if it was open, by a search if it is fresh.
    4. Windows that have ended become labels, and the other fresh ones join the open ones.
    5. Signals that have waited for the last bar enter on it.
    """
    rules = work.rules
    bars = work.bars
    job = work.job

    # 1.
    if work.fate != UNSUSPECTED:
        if not _meet_fate(work, state):
            return
    elif not interruptions.is_quiet(work, state) and not interruptions.apply(work, state):
        _pass_outside(work, state, count)
        return
    is_final = job.has_more != 0 and bars.final[0] > 0
    if rules.next_open and state.live:
        latest.enter_at_open(work, state)
    if job.has_quotes and not state.has_quotes and quotes.are_among(bars, count):
        open_windows.start_quotes(rules, state)
    clock.note_steps(rules, state, bars, count, interruptions.may_have_deadlines(work, state))

    # 2.
    last = latest.counted_bar(state)
    if rules.every or not job.is_variant:
        prices.complete_bars(rules, bars, count, last.close if state.bars else math.nan)
        if state.has_quotes:
            quotes.complete(work, bars, count, last)
        work.levels[BID] = work.levels[ASK] = work.trail_levels[BID] = work.trail_levels[ASK] = 0
    windows = 0
    number = state.bars
    if is_final:
        open_windows.move_vertical_barriers(state, AT_ONCE, MISSING, 0)
        bars.estimate[0] = math.nan
        state.period_bars = 0
    elif rules.every:
        periods.gather(work, state, count)
        number = _UNCOUNTED
    else:
        windows = find_events(work, state, bars, count, state.has_break != 0)
        set_up_windows(work, state, bars, count, windows, False)
        earlier = last.time if state.seen else MISSING
        state.previous_time = bars.time[count - 2] if count > 1 else earlier
    state.has_break = 0
    if job.bar_output_count:
        output.write_bars(job, bars, count, state.seen + job.to_position)

    # 3.
    if rules.touch != TOUCH_HIGH_LOW:
        prices.limit_touches(rules, bars, count)
    carried = state.live
    ended = open_windows.take_ended(work, state, False, count, number)
    if windows:
        fresh_windows.find_ends(work, state, number, count, windows)
    if rules.weights:
        weights.accumulate(work, state, count, carried, ended, windows)

    # 4.
    if ended != NO_SLOT:
        settle_chain(work, state, ended, False, LABELLED)
    settle_fresh(work, state, windows, count)
    state.bars += count
    state.seen += count
    state.outside = 0
    job.counted += count
    remember(work, state, count - 1)

    # 5.
    job.is_after_bar = 1
    if state.period_bars:
        _finish_period_if_over(work, state)
    elif state.waiting.length:
        signals.enter_those_due(work, state)
    job.is_after_bar = 0


@routine
def _finish_period_if_over(work: Work, state: State) -> None:
    interval = work.rules.interval
    reached = state.time
    if interval:
        reached = min(state.time, NEVER - interval) + interval - 1
    elif state.shares_stamps or state.seq != MISSING:  # another bar may have this stamp
        reached -= 1
    if reached >= state.period_last:
        deadlines.pass_time(work, state, state.period_last, 0, LABELLED)


@routine
def _meet_fate(work: Work, state: State) -> bool:
    """Step 1 for a suspect. Returns whether it counts."""
    if work.fate == REPLACED:
        if not state.seen:  # the next bar must still start afresh, as it does after a last one
            state.time = MISSING
            state.final = 1.0
        _leave_out(state)
        return False
    is_inside = interruptions.apply(work, state)
    if is_inside and work.fate == BORNE_OUT:
        work.job.waited += 1
        state.has_waited = 1
        state.borne_out_at = work.deciding.time
        return True
    if is_inside:
        latest.censor(work, state, MISPRINT)
        state.follows_misprint = 1
    _pass_outside(work, state, 1)
    return False


@inlined
def _leave_out(state: State) -> None:
    """Give its ordinal to a bar that does not count."""
    if not state.outside:
        move_bytes(address_in(state.counted), address_in(state), _BAR_BYTES)
    state.outside += 1
    state.seen += 1


@routine
def _pass_outside(work: Work, state: State, count: int) -> None:
    """Bars outside the session do not count, nor do misprints. They only tell the time."""
    for i in range(count):
        if i:
            deadlines.pass_time(work, state, work.bars.time[i] - 1, 0, LABELLED)
        clock.note_longest_step(state, work.bars.time[i])
        _leave_out(state)
        remember(work, state, i)
