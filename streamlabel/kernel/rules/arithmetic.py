"""Returns, barrier levels and long sums."""

import math

from streamlabel.kernel.layout import LOG, SIMPLE
from streamlabel.kernel.runtime.jit import inlined, usual
from streamlabel.kernel.runtime.records import Cells


@inlined
def change(returns: int, before: float, after: float) -> float:
    if returns == SIMPLE:
        return after / before - 1.0
    if returns == LOG:
        return math.log(after / before)
    return after - before


@inlined
def move(returns: int, price: float, step: float) -> float:
    """The inverse of `change`: the price to which a change leads."""
    if returns == SIMPLE:
        return price * (1.0 + step)
    if returns == LOG:
        return price * math.exp(step)
    return step + price


# These two have loops to themselves, or `log` and `exp` would keep their neighbours out of vector
# lanes.
@usual
def change_all(
    returns: int, before: Cells[float], after: Cells[float], result: Cells[float], count: int
) -> None:
    for k in range(count):
        result[k] = change(returns, before[k], after[k])


@usual
def move_all(returns: int, prices: Cells[float], changes: Cells[float], count: int) -> None:
    """Replace each change by the price to which it leads."""
    for k in range(count):
        changes[k] = move(returns, prices[k], changes[k])


@inlined
def add_exactly(total: float, rest: float, term: float) -> tuple[float, float]:
    """Add to a sum that keeps its rounding error in `rest`, so that it never drifts."""
    rounded = total + term
    taken = rounded - total
    return rounded, rest + ((total - (rounded - taken)) + (term - taken))


@inlined
def or_else(value: float, otherwise: float) -> float:
    """NaN is an absent value."""
    return otherwise if math.isnan(value) else value


@inlined
def larger(a: float, b: float) -> float:
    """`b` unless `a` is above it, so a NaN in `a` is passed over. One machine instruction."""
    return a if a > b else b


@inlined
def smaller(a: float, b: float) -> float:
    return a if a < b else b
