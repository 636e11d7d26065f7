"""Completes a bar: its open, its range and its return."""

import math

from streamlabel.kernel.layout import TOUCH_CLOSE, Bars, Rules
from streamlabel.kernel.rules.arithmetic import change_all, larger, smaller
from streamlabel.kernel.runtime.jit import routine, usual


@usual
def complete_bars(rules: Rules, bars: Bars, count: int, previous: float) -> None:
    """`previous` is the close before the first, or NaN."""
    bars.previous[0] = previous
    for i in range(1, count):
        bars.previous[i] = bars.close[i - 1]
    for i in range(count):
        given = bars.open[i]
        close = bars.close[i]
        top = larger(bars.high[i], larger(bars.low[i], larger(given, close)))
        bottom = smaller(bars.low[i], smaller(bars.high[i], smaller(given, close)))
        implied = smaller(larger(bars.previous[i], bottom), top)
        bars.opening[i] = implied if math.isnan(given) else given
        bars.top[i] = top
        bars.bottom[i] = bottom
    change_all(rules.returns, bars.previous, bars.close, bars.change, count)


@routine
def limit_touches(rules: Rules, bars: Bars, count: int) -> None:
    """Leave only the close able to touch a barrier, or nothing."""
    keeps_close = rules.touch == TOUCH_CLOSE
    for i in range(count):
        price = bars.close[i] if keeps_close else math.nan
        bars.opening[i] = price
        bars.top[i] = price
        bars.bottom[i] = price
