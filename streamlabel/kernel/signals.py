"""Signals. One enters on the first bar stamped at or after its time, and may wait for it."""

import math

from streamlabel.kernel import latest, waiting
from streamlabel.kernel.find.restatements import restate_window
from streamlabel.kernel.find.slots import is_open, window_at
from streamlabel.kernel.layout import BarRecord, State, Work
from streamlabel.kernel.rules.admission import ACCEPTED, terms_fault
from streamlabel.kernel.rules.arithmetic import or_else
from streamlabel.kernel.rules.entries import set_up_windows
from streamlabel.kernel.rules.events import tell_apart
from streamlabel.kernel.rules.misprints import suspect_of
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.waiting import same

MAX_PER_BAR = 100
MAX_WAITING = 100_000
#: What `take` can say, beside a verdict on the signal's terms.
REPEATED, TOO_MANY, TOO_MANY_WAITING, LOOK_AHEAD = -3, -4, -5, -6


@routine
def enter_those_due(work: Work, state: State) -> None:
    """On the bar, or the period, that has just ended."""
    while waiting.next_time(state) <= latest.counted_bar(state).time:
        _enter(work, state, waiting.first(state))
        waiting.drop_first(state)


@routine
def take(work: Work, state: State, signal: BarRecord) -> int:
    """Take a signal as it arrives."""
    rules = work.rules
    latest.load(signal, work.latest)
    fault = terms_fault(rules, work.latest, 0)
    if fault != ACCEPTED:
        return fault

    time = signal.time
    last_time = latest.counted_bar(state).time
    is_past = state.bars > 0 and time <= last_time
    is_on_latest = is_past and (time > state.previous_time or time == last_time)
    if state.suspect.length:  # a later bar has come, though it has not counted
        is_past &= time != suspect_of(state).time
        is_on_latest = False
    if is_on_latest and not (state.outside or state.period_bars):
        if state.used >= MAX_PER_BAR and _is_on_latest(state, state.used - MAX_PER_BAR):
            return TOO_MANY
        signal.seq = state.signals + 1
        verdict = _enter(work, state, signal)
        state.signals += verdict == ACCEPTED
        return verdict

    if is_past and not (is_on_latest and state.period_bars):
        if not rules.late_signal_waits:
            return LOOK_AHEAD
        if _has_entered(work, state, signal):
            return REPEATED
    if waiting.holds(state, signal):
        return REPEATED
    if state.waiting.length >= MAX_WAITING:
        return TOO_MANY_WAITING
    state.signals += 1
    signal.seq = state.signals
    waiting.add(state, signal)
    return ACCEPTED


@inlined
def _is_on_latest(state: State, slot: int) -> bool:
    return window_at(state, slot).number == state.bars - 1


@routine
def _has_entered(work: Work, state: State, signal: BarRecord) -> bool:
    """Whether a late signal is one that came in time before, and is still open."""
    for slot in range(state.used - 1, -1, -1):
        window = window_at(state, slot)
        if window.start < signal.time:
            break
        if window.signal_time != signal.time or window.side != signal.side:
            continue
        restate_window(work.rules, state, slot)
        has_terms = not (
            abs(window.profit - signal.profit) > 0
            or abs(window.stop - signal.stop) > 0
            or abs(window.cost - signal.cost) > 0
        )
        if has_terms:
            return is_open(state, slot)
    return False


@inlined
def _is_before_the_bars(work: Work, state: State, signal: BarRecord) -> bool:
    """Whether the latest bar is the symbol's first, and too late to be the signal's own.

    A week allows for a signal that came over a weekend or a holiday.
    """
    every = work.rules.every
    is_first = (state.periods if every else state.bars) == 1
    return is_first and signal.time < latest.counted_bar(state).time - 7 * work.rules.day - every


@routine
def _enter(work: Work, state: State, signal: BarRecord) -> int:
    """Open a window on the latest bar, as if that had carried the signal's terms."""
    bars = latest.recall(work, state)
    fresh = work.fresh
    bars.side[0] = signal.side
    bars.profit[0] = signal.profit
    bars.stop[0] = signal.stop
    bars.horizon[0] = signal.horizon
    bars.profit_price[0] = signal.profit_price
    bars.stop_price[0] = signal.stop_price
    bars.cost[0] = or_else(signal.cost, bars.cost[0])
    if _is_before_the_bars(work, state, signal):
        bars.estimate[0] = math.nan  # which censors it as `warmup`
    fresh.opened[0] = 0
    set_up_windows(work, state, bars, 1, 1, True)
    fresh.signal[0] = signal.seq
    fresh.signal_time[0] = signal.time

    for slot in range(state.used - 1, max(state.used - MAX_PER_BAR, 0) - 1, -1):
        other = window_at(state, slot)
        if work.job.keeps_repeats or not _is_on_latest(state, slot):
            break
        if (
            is_open(state, slot)
            and other.signal_time == signal.time
            and other.side == fresh.side[0]
            and other.last_bar == fresh.last_bar[0]
            and other.last_time == fresh.last_time[0]
            and same(other.profit, fresh.profit[0])
            and same(other.stop, fresh.stop[0])
            and same(other.cost, fresh.cost[0])
            and same(other.profit_price, signal.profit_price)
            and same(other.stop_price, signal.stop_price)
        ):
            return REPEATED
    tell_apart(state, bars, fresh, 1)
    latest.carry_fresh(work, state)
    return ACCEPTED
