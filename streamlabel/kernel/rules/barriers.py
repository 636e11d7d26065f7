"""Where a window's barriers stand, and when it expires."""

import math

from streamlabel.kernel.layout import CROSSED, EMPTY, WARMUP, RulesRecord, Windows
from streamlabel.kernel.rules import trailing
from streamlabel.kernel.rules.arithmetic import change, move_all
from streamlabel.kernel.runtime.jit import inlined, routine, usual

#: As a `last_bar`, it ends a window at the first chance.
AT_ONCE = -1


@inlined
def expires(number: int, reached: int, last_bar: int, last_time: int) -> bool:
    return (number >= last_bar) | (reached >= last_time)


@usual
def place_barriers(rules: RulesRecord, windows: Windows, count: int, has_prices: bool) -> None:
    """Around each window's entry. With `has_prices`, some may have been given as prices."""
    for k in range(count):
        volatility = windows.volatility[k]
        profit = windows.profit[k]
        stop = windows.stop[k]
        is_long = windows.side[k] > 0
        above = profit if is_long else stop
        below = stop if is_long else profit
        windows.upper[k] = above * volatility if above > 0 else math.nan
        windows.lower[k] = -below * volatility if below > 0 else math.nan
    move_all(rules.returns, windows.entry, windows.upper, count)
    move_all(rules.returns, windows.entry, windows.lower, count)
    if has_prices:
        _take_prices(rules, windows, count)
    if rules.follows:
        trailing.start_following(rules, windows, count)


@routine
def _take_prices(rules: RulesRecord, windows: Windows, count: int) -> None:
    for k in range(count):
        entry = windows.entry[k]
        volatility = windows.volatility[k]
        is_long = windows.side[k] > 0
        # `score` and `trail` need the widths that the prices come to.
        if not math.isnan(entry + windows.profit_price[k]):
            price = windows.profit_price[k]
            barriers = windows.upper if is_long else windows.lower
            barriers[k] = price
            windows.profit[k] = abs(change(rules.returns, entry, price)) / volatility
        if not math.isnan(entry + windows.stop_price[k]):
            price = windows.stop_price[k]
            barriers = windows.lower if is_long else windows.upper
            barriers[k] = price
            windows.stop[k] = abs(change(rules.returns, entry, price)) / volatility
        if why_no_bars(rules, windows, k) != EMPTY:
            windows.last_bar[k] = AT_ONCE


@inlined
def why_no_bars(rules: RulesRecord, windows: Windows, k: int) -> int:
    """The reason for censoring a window that ends on its own entry bar."""
    if not windows.volatility[k] > rules.min_volatility:
        return WARMUP
    if windows.upper[k] <= windows.entry[k] or windows.lower[k] >= windows.entry[k]:
        return CROSSED
    return EMPTY
