"""Completes a bar: its open, its range and its return."""

import math

from streamlabel.kernel.layout import TOUCH_CLOSE, Bars, RulesRecord
from streamlabel.kernel.rules.arithmetic import change_all, larger, smaller
from streamlabel.kernel.runtime.jit import inlined, routine, usual


@inlined
def extremes(opening: float, high: float, low: float, close: float) -> tuple[float, float]:
    """The highest and the lowest of those that are there. The close must be."""
    top = larger(high, larger(low, larger(opening, close)))
    return top, smaller(low, smaller(high, smaller(opening, close)))


@inlined
def completed(
    opening: float, high: float, low: float, close: float, previous: float
) -> tuple[float, float, float]:
    """The open, top and bottom. Without an open, it is the price nearest to the close before."""
    top, bottom = extremes(opening, high, low, close)
    implied = smaller(larger(previous, bottom), top)
    return (implied if math.isnan(opening) else opening), top, bottom


@usual
def complete_bars(rules: RulesRecord, bars: Bars, count: int, previous: float) -> None:
    """`previous` is the close before the first, or NaN."""
    bars.previous[0] = previous
    for i in range(1, count):
        bars.previous[i] = bars.close[i - 1]
    for i in range(count):
        opening, top, bottom = completed(
            bars.open[i], bars.high[i], bars.low[i], bars.close[i], bars.previous[i]
        )
        bars.opening[i] = opening
        bars.top[i] = top
        bars.bottom[i] = bottom
    change_all(rules.returns, bars.previous, bars.close, bars.change, count)


@routine
def limit_touches(rules: RulesRecord, bars: Bars, count: int) -> None:
    """Leave only the close able to touch a barrier, or nothing."""
    keeps_close = rules.touch == TOUCH_CLOSE
    for i in range(count):
        price = bars.close[i] if keeps_close else math.nan
        bars.opening[i] = price
        bars.top[i] = price
        bars.bottom[i] = price
