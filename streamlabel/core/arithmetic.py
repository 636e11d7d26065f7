"""Returns, barrier levels and long sums."""

import math

from streamlabel.core.jit import inlined
from streamlabel.core.layout import LOG, SIMPLE


@inlined
def change(returns: int, before: float, after: float) -> float:
    if returns == SIMPLE:
        return after / before - 1.0
    if returns == LOG:
        return math.log(after / before)
    return after - before


@inlined
def moved(returns: int, price: float, by: float) -> float:
    """The inverse of `change`."""
    if returns == SIMPLE:
        return price * (1.0 + by)
    if returns == LOG:
        return price * math.exp(by)
    return price + by


@inlined
def add_exactly(total: float, rest: float, term: float) -> tuple[float, float]:
    """Add to a sum that keeps its rounding error in `rest`, so that it never drifts."""
    rounded = total + term
    taken = rounded - total
    return rounded, rest + ((total - (rounded - taken)) + (term - taken))


@inlined
def larger(a: float, b: float) -> float:
    """`b` unless `a` is above it, so a NaN in `a` is passed over. One machine instruction."""
    return a if a > b else b


@inlined
def smaller(a: float, b: float) -> float:
    return a if a < b else b
