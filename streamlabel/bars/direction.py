"""Whether a table's rows go forward in time or back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE_ROWS = 10_000


def steps_between(symbols: NDArray[Any], stamps: NDArray[np.int64]) -> NDArray[np.int64]:
    """The time from each of the first rows to the next of its symbol."""
    for count in (SAMPLE_ROWS, len(stamps)):
        order = np.argsort(symbols[:count], kind="stable")
        steps: NDArray[np.int64] = np.diff(stamps[order])[np.diff(symbols[order]) == 0]
        if steps.any():
            break
    return steps


def runs_backward(symbols: NDArray[Any], stamps: NDArray[np.int64]) -> bool:
    return bool(np.sign(steps_between(symbols, stamps)).sum() < 0)
