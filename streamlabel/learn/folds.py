"""Cross-validation in which no training window overlaps the test period."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.learn.spans import read_spans
from streamlabel.times import MAX_STAMP, duration_nanoseconds, parse_duration


class PurgedKFold:
    """A scikit-learn splitter for the rows of `labels`, in whatever order they stand.

    Test folds are consecutive periods of about equally many labels, across all symbols. A fold's
    span runs from its first start to its last end, and every window that touches the span is left
    out of training. So are those that start within `embargo` after it: a duration ("5D"), a whole
    number of bars, or a share of the whole period (0.01).
    """

    def __init__(
        self, labels: pd.DataFrame, n_splits: int = 5, embargo: str | timedelta | float | None = 0
    ) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise ConfigError(f"n_splits: must be a whole number, 2 or more, not {n_splits!r:.40}")
        self.n_splits = n_splits
        self.embargo = embargo
        self._start, self._end, dated = read_spans(labels)
        self._index = labels.index
        self._folds = _cut(self._start, n_splits)
        last_ends = np.full(n_splits, -MAX_STAMP)
        np.maximum.at(last_ends, self._folds, self._end)
        self._barred_until = self._add_embargo(last_ends, dated)

    def __repr__(self) -> str:
        return f"PurgedKFold(n_splits={self.n_splits}, embargo={self.embargo!r})"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Column, Column]]:
        """The positions of each fold's training rows and test rows."""
        for name, given in ("X", X), ("y", y):
            if given is not None:
                self._check_rows(name, given)
        for fold, until in enumerate(self._barred_until):
            test = np.flatnonzero(self._folds == fold)
            train = np.flatnonzero((self._end < self._start[test].min()) | (self._start > until))
            if not len(train):
                raise InputError(
                    f"fold {fold + 1} of {self.n_splits} has nothing left to train on: "
                    "use more splits, a shorter embargo or more history"
                )
            yield train, test

    def _add_embargo(self, ends: Column, dated: bool) -> list[int]:
        embargo: Any = 0 if self.embargo is None else self.embargo
        if isinstance(embargo, np.timedelta64):  # which would pass for a whole number
            embargo = pd.Timedelta(embargo)
        if isinstance(embargo, str | timedelta):
            if not dated:
                raise ConfigError("embargo: these labels have no dates, so give a number of bars")
            duration = parse_duration(embargo) if isinstance(embargo, str) else embargo
            length = duration_nanoseconds(duration)
        elif isinstance(embargo, int | np.integer) and embargo > 0:
            # The only bars that the labels tell of are those on which a window starts or ends.
            stamps = np.unique(np.concatenate([self._start, self._end]))
            later = np.searchsorted(stamps, ends) + min(int(embargo), len(stamps))
            return stamps.take(later, mode="clip").tolist()  # type: ignore[no-any-return]
        elif isinstance(embargo, int | float | np.number) and 0 <= embargo < 1:
            length = int(embargo * (int(self._end.max()) - int(self._start.min())))
        else:
            length = -1
        if length < 0:
            raise ConfigError(
                "embargo: must be a duration such as '5D', a whole number of bars, "
                f"or a share of the whole period below 1, not {embargo!r:.40}"
            )
        return [min(end + length, MAX_STAMP) for end in ends.tolist()]

    def _check_rows(self, name: str, given: Any) -> None:
        rows = given.shape[0] if hasattr(given, "shape") else len(given)
        if rows != len(self._index):
            raise InputError(
                f"{name} has {rows} rows but the labels have {len(self._index)}: "
                "drop rows from the labels first, and build X and the splitter from what is left"
            )
        index = getattr(given, "index", None)
        if (
            isinstance(index, pd.Index)
            and not index.equals(self._index)
            and index.isin(self._index).all()
        ):
            raise InputError(
                f"by its index, {name} has the labels' rows in another order, so the purge would "
                "miss: sort or re-index the labels first, and build X, y and the splitter from them"
            )


def _cut(start: Column, n_splits: int) -> Column:
    """Each row's fold. Rows that share a stamp stay together, and no fold is empty."""
    _, ranks, counts = np.unique(start, return_inverse=True, return_counts=True)
    if len(counts) < n_splits:
        raise InputError(f"{n_splits} splits need as many different starts, not {len(counts)}")
    steps = np.arange(1, n_splits)
    firsts = np.searchsorted(np.cumsum(counts) - counts / 2, steps * len(start) / n_splits)
    spare = np.maximum.accumulate(np.clip(firsts - steps, 0, len(counts) - n_splits))
    return np.searchsorted(spare + steps, ranks, side="right")
