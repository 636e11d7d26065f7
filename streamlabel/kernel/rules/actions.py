"""What a bar's split, dividend and roll do to the prices before it. NaN is an absent one."""

import math

from streamlabel.kernel.layout import Bars
from streamlabel.kernel.runtime.jit import inlined


@inlined
def or_zero(value: float) -> float:
    return 0.0 if math.isnan(value) else value


@inlined
def cash(bars: Bars, i: int) -> float:
    """What a dividend and a roll together take off the previous close."""
    return or_zero(bars.dividend[i]) - or_zero(bars.roll[i])


@inlined
def is_action(bars: Bars, i: int) -> bool:
    return (abs(bars.split[i] - 1.0) > 0) | (cash(bars, i) != 0)


@inlined
def after_split(price: float, split: float) -> float:
    return price if math.isnan(split) else price / split


@inlined
def restated(price: float, split: float, dividend: float, roll: float) -> float:
    """A price from before a bar with these actions, in that bar's terms."""
    return after_split(price, split) - (or_zero(dividend) - or_zero(roll))


@inlined
def before_actions(price: float, bars: Bars, i: int) -> float:
    """The inverse of `restated`: a price of this bar, in the terms of the one before."""
    split = bars.split[i]
    return (price + cash(bars, i)) * (1.0 if math.isnan(split) else split)
