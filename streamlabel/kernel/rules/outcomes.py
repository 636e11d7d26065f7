"""Turns a window and the bar that ends it into a label.

The loops select rather than branch, so that they run in vector lanes.
"""

import math

from streamlabel.kernel.layout import (
    PROFIT,
    STOP,
    TIE_PATH,
    TIE_PROFIT,
    TIMEOUT,
    Bars,
    RulesRecord,
    State,
    Windows,
    Work,
)
from streamlabel.kernel.rules import quotes
from streamlabel.kernel.rules.arithmetic import change_all, larger, or_else, smaller
from streamlabel.kernel.rules.barriers import why_no_bars
from streamlabel.kernel.rules.touch import touches
from streamlabel.kernel.runtime.jit import inlined, routine


@inlined
def take_ranges(work: Work, state: State, is_latest: bool, windows: Windows, count: int) -> None:
    """Give each window the prices of the bar `windows.at`, the first to touch it or expire it."""
    if is_latest or not state.has_quotes:
        bars = work.latest if is_latest else work.bars
        for k in range(count):
            _take_range(bars, windows, k)
    else:
        for k in range(count):
            _take_range(work.ask if windows.side[k] < 0 else work.bid, windows, k)


@inlined
def _take_range(bars: Bars, windows: Windows, k: int) -> None:
    i = windows.at[k]
    windows.opening[k] = bars.opening[i]
    windows.top[k] = bars.top[i]
    windows.bottom[k] = bars.bottom[i]


@inlined
def take_closes(state: State, bars: Bars, windows: Windows, count: int) -> None:
    """And that bar's close and stamp."""
    for k in range(count):
        i = windows.at[k]
        windows.close[k] = bars.close[i]
        windows.end[k] = bars.time[i]
    for k in range(count if state.has_quotes else 0):
        quoted = quotes.columns_of(bars, quotes.exits_on(windows.side[k])).close[windows.at[k]]
        windows.close[k] = or_else(quoted, windows.close[k])


@routine
def decide(rules: RulesRecord, windows: Windows, count: int) -> None:
    """Find each window's outcome from those prices. Only the tie `path` needs the close."""
    tie_is_profit = rules.tie == TIE_PROFIT
    by_path = rules.tie == TIE_PATH
    for k in range(count):
        opening = windows.opening[k]
        upper = windows.upper[k]
        lower = windows.lower[k]
        is_long = windows.side[k] > 0

        # A bar that opens beyond a barrier has touched it before anything else.
        gapped = touches(opening, opening, upper, lower)
        top = opening if gapped else windows.top[k]
        bottom = opening if gapped else windows.bottom[k]
        hit_upper = touches(top, bottom, upper, math.nan)
        hit_lower = touches(top, bottom, math.nan, lower)
        close = windows.close[k]
        has_path = by_path & (close != opening)
        tie_goes_up = close < opening if has_path else is_long == tie_is_profit
        upper_wins = hit_upper & ((not hit_lower) | tie_goes_up)

        touched = hit_upper | hit_lower
        is_profit = upper_wins == is_long
        barrier = upper if upper_wins else lower
        outcome = PROFIT if is_profit else STOP
        label = 1 if is_profit else -1
        windows.outcome[k] = outcome if touched else TIMEOUT
        windows.label[k] = label if touched else 0
        windows.ambiguous[k] = hit_upper & hit_lower
        windows.gapped[k] = gapped
        windows.exit[k] = opening if gapped else barrier


@routine
def measure(rules: RulesRecord, first_number: int, windows: Windows, count: int) -> None:
    """Add the return and what follows from it. `first_number` is the first bar's."""
    for k in range(count):
        close = windows.close[k]
        price = windows.exit[k]
        windows.exit[k] = close if windows.outcome[k] == TIMEOUT else price
    change_all(rules.returns, windows.entry, windows.exit, windows.ret, count)

    cost = rules.cost
    trails = rules.trail != 0
    threshold = rules.threshold if rules.timeout_is_sign else math.inf
    for k in range(count):
        ret = windows.ret[k] * windows.side[k] + 0.0  # never -0.0
        profit = windows.profit[k]
        stop = windows.stop[k]
        toward = profit if ret > 0 else stop
        multiple = toward if toward > 0 else profit + stop
        # With both barriers off the quotient is infinite, and the bounds make it the sign.
        progress = smaller(larger(ret / (multiple * windows.volatility[k]), -1.0), 1.0)
        score = progress if ret != 0 else 0.0
        sign = int(ret > threshold) - int(ret < -threshold)

        timed_out = windows.outcome[k] == TIMEOUT
        # A trailing stop often ends in a gain, so it says nothing by itself.
        trailed = trails & (windows.outcome[k] == STOP)
        label = windows.label[k]
        label = int(ret > 0) - int(ret < 0) if trailed else label
        windows.score[k] = score if timed_out | trailed else float(label)
        windows.label[k] = sign if timed_out else label
        windows.ret[k] = ret
        windows.meta[k] = ret > or_else(windows.cost[k], cost)
        windows.bars[k] = first_number + windows.at[k] - windows.number[k]


@routine
def add_extras(rules: RulesRecord, bars: Bars, windows: Windows, count: int) -> None:
    """After `measure`: when each label could first be known, and its return after cost."""
    cost = rules.cost
    counts_periods = rules.every != 0
    for k in range(count):
        end = windows.end[k]
        deadline = windows.last_time[k]
        has_bars_left = counts_periods | (windows.number[k] + windows.bars[k] < windows.last_bar[k])
        is_due = (bars.reached[windows.at[k]] >= deadline) & has_bars_left
        by_deadline = is_due & (windows.outcome[k] == TIMEOUT)
        windows.known[k] = max(end, deadline) if by_deadline else end
        windows.by_deadline[k] = by_deadline
        windows.net[k] = windows.ret[k] - or_else(windows.cost[k], cost)


@routine
def censor_those_without_bars(
    rules: RulesRecord, first_number: int, windows: Windows, count: int
) -> int:
    """Returns how many ended on their own entry bar."""
    censored = 0
    for k in range(count):
        censored += first_number + windows.at[k] == windows.number[k]
    for k in range(count if censored else 0):
        if first_number + windows.at[k] == windows.number[k]:
            windows.outcome[k] = why_no_bars(rules, windows, k)
    return censored
