"""Tries a feature function on cuts of a history, to find the columns that would differ live."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError

#: Two values differ if they are further apart than this share of their column's deviation.
_TOLERANCE = 1e-3
#: Bars are cut from the start at so many places, and so many rows are compared at each.
_STARTS = 8
_ROWS = 20
#: Bars are cut from the end only among so many, which keeps the calls short.
_HEAD = 5000

#: The function's result for the bars from one row up to another.
OnCut = Callable[[int, int], pd.DataFrame]


def try_on_cuts(on_cut: OnCut, whole: pd.DataFrame, feature_bars: int) -> None:
    """`whole` is the result for all the bars. Raises ConfigError."""
    columns = {name: _Column(whole[name]) for name in whole.columns}
    ahead: set[str] = set()
    for stop in sorted(set(_stops(columns, min(len(whole), _HEAD)))):
        with suppress(InputError):  # a function may well fail on a handful of bars
            part = on_cut(0, stop)
            ahead.update(name for name, own in columns.items() if own.differs(part, 0, 0).any())
    if ahead:
        raise ConfigError(
            f"features: {sorted(ahead)!r:.300} look ahead: their values change when later bars are "
            "cut off. Use only a row and those before it: no shift(-1), center=True or bfill, "
            "and rolling statistics in place of the whole column's mean or rank"
        )
    spare = len(whole) - feature_bars
    if spare < _ROWS:
        return
    found: dict[str, list[Column]] = {name: [] for name in columns}
    for start in np.unique(np.linspace(1, spare - _ROWS + 1, _STARTS, dtype=int)).tolist():
        part = on_cut(start, start + feature_bars - 1 + _ROWS)
        for name, own in columns.items():
            found[name].append(own.differs(part, start, feature_bars - 1))
    # A rolling sum rounds by where it started, which now and then flips a comparison at a tie.
    if long := [name for name, rows in found.items() if np.concatenate(rows).mean() >= 1 / _ROWS]:
        raise ConfigError(
            f"features: {long!r:.300} need more than the latest {feature_bars} bars, which is all "
            "that they get live. Raise feature_bars (--feature-bars) to the longest window, or to "
            "five spans of an ewm, and use rolling in place of cumsum or expanding"
        )


class _Column:
    """A column of the whole result, to hold the cuts against."""

    def __init__(self, column: "pd.Series[Any]") -> None:
        self._name = column.name
        self.values = _comparable(column)
        self._tolerance = 0.0
        if self.values.dtype != object and len(finite := self.values[np.isfinite(self.values)]):
            self._tolerance = _TOLERANCE * finite.std()

    def differs(self, part: pd.DataFrame, start: int, skipped: int) -> Column:
        """For each row after those `skipped`, of a cut from `start`."""
        own = self.values[start + skipped : start + len(part)]
        if self._name not in part:
            return np.ones(len(own), bool)
        other = _comparable(part[self._name].iloc[skipped:])
        if object in (own.dtype, other.dtype):
            return np.asarray(_as_objects(own) != _as_objects(other))
        return ~np.isclose(own, other, rtol=1e-9, atol=self._tolerance, equal_nan=True)


def _comparable(column: "pd.Series[Any]") -> Column:
    if column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) == "floating":
        return column.to_numpy(np.float64, na_value=np.nan)
    return _as_objects(column.to_numpy(object))


def _as_objects(values: Column) -> Column:
    return np.where(pd.isna(values), None, values)  # type: ignore[call-overload,no-any-return]


def _stops(columns: dict[str, _Column], count: int) -> Iterator[int]:
    """Short cuts show a filled warm-up, and one at a flag's first change shows a rare flag."""
    yield from np.geomspace(1, max(count - 1, 1), 12, dtype=int).tolist()
    for column in columns.values():
        values = column.values[:count]
        changes = (values[1:] != values[:-1]) & ~pd.isna(values[:-1])
        if 0 < changes.sum() < count / 2:
            yield int(changes.argmax()) + 2
