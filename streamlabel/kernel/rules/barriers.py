"""The labelling rules: where a window opens, where its barriers stand, and what ends it how.

They are written here once. `search` and `book` only find the bar at which to apply them.
"""

import math

import numpy as np

from streamlabel.kernel.layout import (
    CUSUM,
    EVERY_BAR,
    MISSING,
    NEVER,
    PROFIT,
    SIGNAL,
    STOP,
    TIMEOUT,
)
from streamlabel.kernel.rules.arithmetic import change_all, larger, move_all, smaller
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Cells, Record


@inlined
def touches(top: float, bottom: float, upper: float, lower: float) -> bool:
    """Whether a range of prices reaches a barrier. One that is off is NaN, and out of reach."""
    return (top >= upper) | (bottom <= lower)


@inlined
def expires(number: int, time: int, last_bar: int, last_time: int) -> bool:
    return (number >= last_bar) | (time >= last_time)


@routine
def complete_bars(rules: Record, bars: Record, count: int, previous: float) -> None:
    """Fill in each bar's open, range and return. `previous` is the close before, or NaN."""
    bars.before[0] = previous
    for i in range(1, count):
        bars.before[i] = bars.close[i - 1]
    for i in range(count):
        close, given, before = bars.close[i], bars.open[i], bars.before[i]
        top = larger(bars.high[i], larger(bars.low[i], larger(given, close)))
        bottom = smaller(bars.low[i], smaller(bars.high[i], smaller(given, close)))
        bars.first[i] = given if given == given else smaller(larger(before, bottom), top)
        bars.top[i], bars.bottom[i] = top, bottom
    change_all(rules.returns, bars.before, bars.close, bars.change, count)


@routine
def keep_closes_only(bars: Record, count: int) -> None:
    for i in range(count):
        bars.first[i] = bars.top[i] = bars.bottom[i] = bars.close[i]


@routine
def choose_events(rules: Record, state: Record, bars: Record, count: int, fresh: Record) -> int:
    """List in `fresh.opened` the bars that open a window, and return how many do."""
    events, floor = rules.events, rules.min_volatility
    found = 0
    if events == CUSUM:
        rise, fall, multiple = state.rise, state.fall, rules.cusum
        for i in range(count):
            step, volatility = bars.change[i], bars.volatility[i]
            if volatility > floor and step == step:
                rise, fall = larger(rise + step, 0.0), smaller(fall + step, 0.0)
                down = fall < -multiple * volatility
                up = (rise > multiple * volatility) & (not down)
                rise, fall = 0.0 if up else rise, 0.0 if down else fall
                fresh.opened[np.uint64(found)] = i
                found += up | down
        state.rise, state.fall = rise, fall
        return found
    for i in range(count):
        fresh.opened[i] = i
        found += _opens(events, floor, bars, i)
    if found < count:
        found = 0
        for i in range(count):
            fresh.opened[np.uint64(found)] = i
            found += _opens(events, floor, bars, i)
    return found


@inlined
def _opens(events: int, floor: float, bars: Record, i: int) -> bool:
    return bool((bars.volatility[i] > floor) & ((events == EVERY_BAR) | (abs(bars.side[i]) == 1)))


@inlined
def consecutive(fresh: Record, count: int) -> bool:
    """Whether these windows open on one bar after another, so that loops can use vector lanes."""
    return bool(count > 8 and fresh.opened[count - 1] - fresh.opened[0] == count - 1)


@routine
def tell_apart(state: Record, bars: Record, fresh: Record, count: int) -> None:
    """Number the fresh windows among those that share their stamp, which makes ids unique."""
    newest, sharing, first = state.newest_start, state.sharing_start, 0
    if consecutive(fresh, count):
        starts, shared = bars.time[fresh.opened[0] :], np.int64(0)
        for k in range(count - 1):
            fresh.nth[k] = 0
            shared += starts[k] == starts[k + 1]
        if not shared and starts[0] != newest:
            first = count - 1
    for k in range(first, count):
        start = bars.time[np.uint64(fresh.opened[k])]
        fresh.nth[k] = sharing if start == newest else 0
        newest, sharing = start, fresh.nth[k] + 1
    state.newest_start, state.sharing_start = newest, sharing


@routine
def open_windows(rules: Record, bars: Record, first_number: int, fresh: Record, count: int) -> None:
    """Set up a window at the close of each bar in `fresh.opened`."""
    _pick(bars.time, fresh, count, fresh.start)
    _pick(bars.close, fresh, count, fresh.entry)
    _pick(bars.volatility, fresh, count, fresh.volatility)
    _pick(bars.side, fresh, count, fresh.given_side)
    profit, stop, length, duration = (
        rules.profit,
        rules.stop,
        rules.horizon_bars,
        rules.horizon_time,
    )
    for k in range(count):
        fresh.number[k], fresh.side[k] = (
            first_number + fresh.opened[k],
            -1 if fresh.given_side[k] < 0 else 1,
        )
        _set_terms(fresh, k, profit, stop, length, duration)
    if rules.events == SIGNAL:
        for k in range(count):
            i = fresh.opened[k]
            if bars.horizon_bars[i] != MISSING:
                _set_terms(
                    fresh,
                    k,
                    bars.profit[i],
                    bars.stop[i],
                    bars.horizon_bars[i],
                    bars.horizon_time[i],
                )
    for k in range(count):
        volatility, long = fresh.volatility[k], fresh.side[k] > 0
        gain, loss = fresh.profit[k], fresh.stop[k]
        above, below = gain if long else loss, loss if long else gain
        fresh.upper[k] = above * volatility if above > 0 else math.nan
        fresh.lower[k] = -below * volatility if below > 0 else math.nan
    move_all(rules.returns, fresh.entry, fresh.upper, count)
    move_all(rules.returns, fresh.entry, fresh.lower, count)


@inlined
def _pick(column: Cells, fresh: Record, count: int, picked: Cells) -> None:
    """A column's value at each fresh window's entry."""
    if consecutive(fresh, count):
        run = column[fresh.opened[0] :]
        for k in range(count):
            picked[k] = run[k]
    else:
        for k in range(count):
            picked[k] = column[np.uint64(fresh.opened[k])]


@inlined
def _set_terms(
    fresh: Record, k: int, profit: float, stop: float, length: int, duration: int
) -> None:
    fresh.profit[k], fresh.stop[k] = profit, stop
    fresh.last_bar[k] = fresh.number[k] + length if length else NEVER
    fresh.last_time[k] = min(fresh.start[k], NEVER - duration) + duration if duration else NEVER


@routine
def settle(
    rules: Record, bars: Record, first_number: int, windows: Record, count: int, returns_too: bool
) -> None:
    """Label each window by the bar `windows.at`, the first that touches it or expires it."""
    for k in range(count):
        i = np.uint64(windows.at[k])
        windows.first[k], windows.top[k] = bars.first[i], bars.top[i]
        windows.bottom[k] = bars.bottom[i]
    tie_is_profit = rules.tie_is_profit != 0
    for k in range(count):
        first, upper, lower = windows.first[k], windows.upper[k], windows.lower[k]
        long = windows.side[k] > 0
        gapped = touches(first, first, upper, lower)
        top = first if gapped else windows.top[k]
        bottom = first if gapped else windows.bottom[k]
        up, down = touches(top, bottom, upper, math.nan), touches(top, bottom, math.nan, lower)
        upward = up & ((not down) | (long == tie_is_profit))
        touched, profit = up | down, upward == long
        windows.outcome[k] = (PROFIT if profit else STOP) if touched else TIMEOUT
        windows.label[k] = (1 if profit else -1) if touched else 0
        windows.ambiguous[k], windows.gapped[k] = up & down, gapped
        windows.exit[k] = first if gapped else (upper if upward else lower)
    if returns_too or rules.timeout_is_sign:
        _measure(rules, bars, first_number, windows, count)


@routine
def _measure(rules: Record, bars: Record, first_number: int, windows: Record, count: int) -> None:
    for k in range(count):
        i = np.uint64(windows.at[k])
        windows.close[k], windows.end[k] = bars.close[i], bars.time[i]
    for k in range(count):
        close, price = windows.close[k], windows.exit[k]
        windows.exit[k] = close if windows.outcome[k] == TIMEOUT else price
    change_all(rules.returns, windows.entry, windows.exit, windows.ret, count)
    cost = rules.cost
    threshold = rules.threshold if rules.timeout_is_sign else math.inf
    for k in range(count):
        timed_out = windows.outcome[k] == TIMEOUT
        ret = windows.ret[k] * windows.side[k] + 0.0  # never -0.0
        toward = windows.profit[k] if ret > 0 else windows.stop[k]
        multiple = toward if toward > 0 else windows.profit[k] + windows.stop[k]
        # With both barriers off the quotient is infinite, and the bounds make it the sign.
        score = smaller(larger(ret / (multiple * windows.volatility[k]), -1.0), 1.0)
        sign = np.int64(ret > threshold) - np.int64(ret < -threshold)
        windows.score[k] = (score if ret != 0 else 0.0) if timed_out else float(windows.label[k])
        windows.label[k] = sign if timed_out else windows.label[k]
        windows.ret[k], windows.meta[k] = ret, ret > cost
        windows.bars[k] = first_number + windows.at[k] - windows.number[k]
