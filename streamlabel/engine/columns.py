"""Bars and labels as NumPy columns: what every adapter hands to the engine, and gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel.schema import BAR, Features
from streamlabel.times import duration_nanoseconds

Column = np.ndarray[Any, Any]

#: Gives the features of the bars at these rows, None where a bar has none.
FeatureSource = Callable[[Column], list[Features | None]]


@dataclass
class BarColumns:
    """Bars of any number of symbols, one row each, in any order."""

    symbols: Sequence[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    #: `time`, `close` and any other of `schema.BAR_COLUMNS`, typed as in `bar_dtype`. An absent
    #: value is NaN or MISSING. A horizon is as `horizon_word` gives it.
    fields: dict[str, Column]
    #: Nanoseconds in one count of `time`.
    tick: int = 1
    features: FeatureSource | None = None


@dataclass
class LabelColumns:
    """Labels, one row each."""

    symbols: Sequence[Any]
    #: Each row's index into `symbols`.
    codes: Column
    #: Those asked for among `schema.LABEL`, and `row`: the entry bar's row in the input, or -1 if
    #: that came in an earlier call. An `outcome` is an index into `schema.OUTCOMES`.
    fields: dict[str, Column]
    #: Nanoseconds in one count of `start` and `end`.
    tick: int = 1
    #: For each row, the features that the engine has held for it since an earlier call, or None.
    held: Column | None = None


def bar_dtype(name: str) -> np.dtype[Any]:
    """The type of a column of bars. Each value is one 8-byte word."""
    return np.dtype(np.float64 if BAR[name].kind in ("number", "flag") else np.int64)


def horizon_word(horizon: int | timedelta) -> int:
    """A horizon as one integer: a count of bars, or a duration as negative nanoseconds."""
    return -duration_nanoseconds(horizon) if isinstance(horizon, timedelta) else horizon
