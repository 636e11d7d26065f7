"""The labelling rules: where a window opens, where its barriers stand, and what ends it how.

They are written here once. `search` and `book` only find the bar at which to apply them.
"""

import math

import numpy as np

from streamlabel.core.arithmetic import change, larger, moved, smaller
from streamlabel.core.jit import inlined, routine
from streamlabel.core.layout import CUSUM, EVERY_BAR, MISSING, NEVER, PROFIT, STOP, TILE, TIMEOUT
from streamlabel.core.memory import Record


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
    returns = rules.returns
    bars.change[0] = previous
    for i in range(1, count):
        bars.change[i] = bars.close[i - 1]
    for i in range(count):
        close, given, before = bars.close[i], bars.open[i], bars.change[i]
        top = larger(bars.high[i], larger(bars.low[i], larger(given, close)))
        bottom = smaller(bars.low[i], smaller(bars.high[i], smaller(given, close)))
        bars.first[i] = given if given == given else smaller(larger(before, bottom), top)
        bars.top[i], bars.bottom[i] = top, bottom
    for i in range(count):
        bars.change[i] = change(returns, bars.change[i], bars.close[i])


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
    newest, sharing = state.newest_start, state.sharing_start
    for k in range(count):
        start = bars.time[np.uint64(fresh.opened[k])]
        fresh.nth[k] = sharing if start == newest else 0
        newest, sharing = start, fresh.nth[k] + 1
    state.newest_start, state.sharing_start = newest, sharing


@routine
def open_windows(rules: Record, bars: Record, first_number: int, fresh: Record, count: int) -> None:
    """Set up a window at the close of each bar in `fresh.opened`."""
    terms = rules.profit, rules.stop, rules.horizon_bars, rules.horizon_time
    if consecutive(fresh, count):
        first = fresh.opened[0] % TILE  # the same number, but now plainly within the columns
        for k in range(count):
            _copy_entry(terms, bars, first + k, first_number, fresh, k)
    else:
        for k in range(count):
            _copy_entry(terms, bars, fresh.opened[k] % TILE, first_number, fresh, k)
    returns = rules.returns
    for k in range(count):
        entry, volatility, long = fresh.entry[k], fresh.volatility[k], fresh.side[k] > 0
        above = fresh.profit[k] if long else fresh.stop[k]
        below = fresh.stop[k] if long else fresh.profit[k]
        upper = moved(returns, entry, above * volatility)
        lower = moved(returns, entry, -below * volatility)
        fresh.upper[k] = upper if above > 0 else math.nan
        fresh.lower[k] = lower if below > 0 else math.nan


@inlined
def _copy_entry(
    terms: tuple[float, float, int, int],
    bars: Record,
    i: int,
    first_number: int,
    fresh: Record,
    k: int,
) -> None:
    number, start = first_number + i, bars.time[i]
    fresh.number[k], fresh.start[k] = number, start
    fresh.entry[k], fresh.volatility[k] = bars.close[i], bars.volatility[i]
    fresh.side[k] = -1 if bars.side[i] < 0 else 1
    profit, stop = bars.profit[i], bars.stop[i]
    fresh.profit[k] = profit if profit >= 0 else terms[0]
    fresh.stop[k] = stop if stop >= 0 else terms[1]
    own_length, own_duration = bars.horizon_bars[i], bars.horizon_time[i]
    length = own_length if own_length != MISSING else terms[2]
    duration = own_duration if own_length != MISSING else terms[3]
    fresh.last_bar[k] = number + length if length else NEVER
    fresh.last_time[k] = min(start, NEVER - duration) + duration if duration else NEVER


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
    returns, cost = rules.returns, rules.cost
    threshold = rules.threshold if rules.timeout_is_sign else math.inf
    for k in range(count):
        timed_out = windows.outcome[k] == TIMEOUT
        price = windows.close[k] if timed_out else windows.exit[k]
        ret = change(returns, windows.entry[k], price) * windows.side[k] + 0.0  # never -0.0
        toward = windows.profit[k] if ret > 0 else windows.stop[k]
        multiple = toward if toward > 0 else windows.profit[k] + windows.stop[k]
        # With both barriers off the quotient is infinite, and the bounds make it the sign.
        score = smaller(larger(ret / (multiple * windows.volatility[k]), -1.0), 1.0)
        sign = np.int64(ret > threshold) - np.int64(ret < -threshold)
        windows.score[k] = (score if ret != 0 else 0.0) if timed_out else float(windows.label[k])
        windows.label[k] = sign if timed_out else windows.label[k]
        windows.exit[k], windows.ret[k], windows.meta[k] = price, ret, ret > cost
        windows.bars[k] = first_number + windows.at[k] - windows.number[k]
