"""Signals. One enters on the first bar stamped at or after its time, and may wait for it."""

import math

from streamlabel.kernel import latest
from streamlabel.kernel.find.slots import is_open, window_at
from streamlabel.kernel.layout import NEVER, Bar, State, Work
from streamlabel.kernel.rules.admission import ACCEPTED, terms_fault
from streamlabel.kernel.rules.entries import set_up_windows
from streamlabel.kernel.rules.events import tell_apart
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, move_bytes, record_at

SIGNAL_BYTES = Bar.dtype.itemsize
MAX_PER_BAR = 100
MAX_WAITING = 100_000
#: What `take` can say, beside a verdict on the signal's terms.
REPEATED, TOO_MANY, TOO_MANY_WAITING, LOOK_AHEAD = -3, -4, -5, -6


@inlined
def _waiting(state: State, index: int) -> Bar:
    return record_at(queues.item(state.waiting, index, SIGNAL_BYTES), Bar)


@inlined
def next_time(state: State) -> int:
    return _waiting(state, 0).time if state.waiting.length else NEVER


@routine
def make_wait(state: State, signal: Bar) -> None:
    index = state.waiting.length
    queues.push(state.waiting, SIGNAL_BYTES)
    while index and _waiting(state, index - 1).time > signal.time:
        index -= 1
    place = address_in(_waiting(state, index))
    move_bytes(place + SIGNAL_BYTES, place, (state.waiting.length - 1 - index) * SIGNAL_BYTES)
    move_bytes(place, address_in(signal), SIGNAL_BYTES)


@routine
def enter_those_due(work: Work, state: State) -> None:
    """On the bar, or the period, that has just ended."""
    while next_time(state) <= latest.counted_bar(state).time:
        _enter(work, state, _waiting(state, 0))
        queues.drop(state.waiting, 1)


@routine
def take(work: Work, state: State, signal: Bar) -> int:
    """Take a signal as it arrives."""
    rules = work.rules
    latest.load(signal, work.latest)
    work.latest.close[0] = state.close
    fault = terms_fault(rules, work.latest, 0)
    if fault != ACCEPTED:
        return fault

    time = signal.time
    last_time = latest.counted_bar(state).time
    is_past = state.bars > 0 and time <= last_time
    is_on_latest = is_past and (time > state.previous_time or time == last_time)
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
        if _has_entered(state, signal):
            return REPEATED
    if is_waiting(state, signal):
        return REPEATED
    if state.waiting.length >= MAX_WAITING:
        return TOO_MANY_WAITING
    state.signals += 1
    signal.seq = state.signals
    make_wait(state, signal)
    return ACCEPTED


@inlined
def _is_on_latest(state: State, slot: int) -> bool:
    return window_at(state, slot).number == state.bars - 1


@inlined
def _same(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))


@routine
def _has_entered(state: State, signal: Bar) -> bool:
    """Whether a late signal is one that came in time before, and is still open."""
    for slot in range(state.used - 1, -1, -1):
        window = window_at(state, slot)
        if window.start < signal.time:
            break
        has_terms = not (
            abs(window.profit - signal.profit) > 0 or abs(window.stop - signal.stop) > 0
        )
        if window.signal_time == signal.time and window.side == signal.side and has_terms:
            return is_open(state, slot)
    return False


@routine
def is_waiting(state: State, signal: Bar) -> bool:
    for index in range(state.waiting.length - 1, -1, -1):
        other = _waiting(state, index)
        if other.time < signal.time:
            break
        if (
            other.time == signal.time
            and other.side == signal.side
            and other.horizon == signal.horizon
            and _same(other.profit, signal.profit)
            and _same(other.stop, signal.stop)
            and _same(other.profit_price, signal.profit_price)
            and _same(other.stop_price, signal.stop_price)
        ):
            return True
    return False


@inlined
def _is_before_the_bars(work: Work, state: State, signal: Bar) -> bool:
    """Whether the latest bar is the symbol's first, and too late to be the signal's own.

    A week allows for a signal that came over a weekend or a holiday.
    """
    every = work.rules.every
    is_first = (state.periods if every else state.bars) == 1
    return is_first and signal.time < latest.counted_bar(state).time - 7 * work.rules.day - every


@routine
def _enter(work: Work, state: State, signal: Bar) -> int:
    """Open a window on the latest bar, as if that had carried the signal's terms."""
    bars = latest.recall(work, state)
    fresh = work.fresh
    bars.side[0] = signal.side
    bars.profit[0] = signal.profit
    bars.stop[0] = signal.stop
    bars.horizon[0] = signal.horizon
    bars.profit_price[0] = signal.profit_price
    bars.stop_price[0] = signal.stop_price
    if _is_before_the_bars(work, state, signal):
        bars.estimate[0] = math.nan  # which censors it as `warmup`
    fresh.opened[0] = 0
    set_up_windows(work, state, bars, 1, 1, True)
    fresh.signal[0] = signal.seq
    fresh.signal_time[0] = signal.time

    for slot in range(state.used - 1, max(state.used - MAX_PER_BAR, 0) - 1, -1):
        other = window_at(state, slot)
        if not _is_on_latest(state, slot):
            break
        if (
            is_open(state, slot)
            and other.signal_time == signal.time
            and other.side == fresh.side[0]
            and other.last_bar == fresh.last_bar[0]
            and other.last_time == fresh.last_time[0]
            and _same(other.profit, fresh.profit[0])
            and _same(other.stop, fresh.stop[0])
            and _same(other.profit_price, signal.profit_price)
            and _same(other.stop_price, signal.stop_price)
        ):
            return REPEATED
    tell_apart(state, bars, fresh, 1)
    latest.carry_fresh(work, state)
    return ACCEPTED
