"""Returns, barrier levels and long sums."""

import math

from streamlabel.kernel.layout import LOG, SIMPLE
from streamlabel.kernel.runtime.jit import inlined
from streamlabel.kernel.runtime.memory import Cells


@inlined
def change(returns: int, before: float, after: float) -> float:
    if returns == SIMPLE:
        return after / before - 1.0
    if returns == LOG:
        return math.log(after / before)
    return after - before


@inlined
def change_all(returns: int, before: Cells, after: Cells, result: Cells, count: int) -> None:
    """A loop to itself, or the call to `log` would keep its neighbours out of vector lanes."""
    for k in range(count):
        result[k] = change(returns, before[k], after[k])


@inlined
def move_all(returns: int, prices: Cells, changes: Cells, count: int) -> None:
    """The inverse of `change`: replace each change by the price to which it leads."""
    if returns == SIMPLE:
        for k in range(count):
            changes[k] = prices[k] * (1.0 + changes[k])
    elif returns == LOG:
        for k in range(count):
            changes[k] = prices[k] * math.exp(changes[k])
    else:
        for k in range(count):
            changes[k] += prices[k]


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
