"""Cross-validation in which no training window overlaps a test window.

Each splitter cuts the labels into consecutive periods by their starts. A label's span runs from
its start to the last moment at which another row may not know it: see `knowledge`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.learn.knowledge import unknown_until
from streamlabel.learn.label_rows import LabelRows
from streamlabel.times import duration_nanoseconds, parse_duration

#: A duration ("5D"), a whole number of bars, or a share of the whole period (0.01).
Length = str | timedelta | float | None
#: Which rows train and which test.
Masks = tuple[Column, Column]
MAX_COMBINATIONS = 100_000


class _Length:
    """A stretch of time that a user gave, such as the embargo."""

    def __init__(self, name: str, given: Any, rows: LabelRows) -> None:
        self._bars = 0
        self._nanoseconds = 0
        if isinstance(given, np.timedelta64):  # which would pass for a whole number
            given = pd.Timedelta(given)
        if isinstance(given, str | timedelta):
            if not rows.dated:
                raise ConfigError(f"{name}: these labels have no dates, so give a number of bars")
            duration = parse_duration(given) if isinstance(given, str) else given
            self._nanoseconds = duration_nanoseconds(duration)
        elif isinstance(given, int | np.integer) and given > 0:
            self._bars = int(given)
            # The only bars that the labels tell of are those on which a window starts or ends.
            self._stamps = np.union1d(rows.start, rows.end)
        elif isinstance(given, int | float | np.number) and 0 <= given < 1:
            self._nanoseconds = int(given * (int(rows.end.max()) - int(rows.start.min())))
        elif given is not None:
            self._nanoseconds = -1
        if self._nanoseconds < 0:
            raise ConfigError(
                f"{name}: must be a duration such as '5D', a whole number of bars, "
                f"or a share of the whole period below 1, not {given!r:.40}"
            )

    def after(self, stamp: int) -> int:
        if not self._bars:
            return stamp + self._nanoseconds
        bar = int(np.searchsorted(self._stamps, stamp, "right")) - 1 + self._bars
        return int(self._stamps[min(bar, len(self._stamps) - 1)])

    def before(self, stamp: int) -> int:
        if not self._bars:
            return stamp - self._nanoseconds
        bar = int(np.searchsorted(self._stamps, stamp)) - self._bars
        return int(self._stamps[max(bar, 0)])


class _Splitter:
    """What scikit-learn asks of a splitter. Subclasses say which periods train and test."""

    def __init__(self, labels: Any, n_splits: int, embargo: Length, periods: int = 0) -> None:
        self.n_splits = n_splits
        self.embargo = embargo
        self._rows = LabelRows(labels)
        self._period_count = periods or n_splits
        self._periods = _cut(self._rows.start, self._period_count)
        self._until = unknown_until(self._rows.frame)
        self._embargo = _Length("embargo", embargo, self._rows)

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(settings)})"

    def __deepcopy__(self, _: Any) -> Self:
        """scikit-learn copies the splitter for every fit of a search. It never changes."""
        return self

    def get_metadata_routing(self) -> Any:
        """Asks scikit-learn for `groups`, if the caller gave any."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Column, Column]]:
        """The positions of each fold's training rows and test rows, which all have a label.

        Args:
            X, y: have the rows of the labels, in their order. In a nested search they have some of
                them, which their pandas index names.
            groups: for X and y of some rows and no index, their positions in the labels.
        """
        numbers = self._rows.locate(X, y, groups)
        positions = np.flatnonzero(numbers >= 0)
        numbers = numbers[positions]
        start = self._rows.start[numbers]
        periods = self._periods[numbers]
        if len(numbers) != len(self._periods):
            periods = _cut(start, self._period_count)
        for fold, (train, test) in enumerate(self._folds(start, self._until[numbers], periods)):
            if not train.any():
                raise InputError(
                    f"fold {fold + 1} of {self.get_n_splits()} has nothing left to train on: "
                    "use more history, a shorter embargo or another number of splits"
                )
            yield positions[train], positions[test]

    def _folds(self, start: Column, until: Column, periods: Column) -> Iterator[Masks]:
        raise NotImplementedError

    def _clear_of(self, test: Column, start: Column, until: Column) -> Column:
        """The rows whose spans miss those of one period, and that start after its embargo."""
        is_before = until < start[test].min()
        is_after = start > self._embargo.after(int(until[test].max()))
        return np.asarray(is_before | is_after)


class PurgedKFold(_Splitter):
    """A scikit-learn splitter that tests each period in turn, and trains on the others.

    Periods are consecutive and have about equally many labels, across all symbols. Every window
    that overlaps one under test is left out of training.

    Args:
        labels: a table from `label` or `label_trends`, in any order.
        n_splits: the number of periods.
        embargo: windows that start this soon after the last test window are left out too. It is a
            duration ("5D"), a whole number of bars, or a share of the whole period (0.01).
    """

    def __init__(self, labels: Any, n_splits: int = 5, embargo: Length = 0) -> None:
        _check_count("n_splits", n_splits, least=2)
        super().__init__(labels, n_splits, embargo)

    def _folds(self, start: Column, until: Column, periods: Column) -> Iterator[Masks]:
        for period in range(self.n_splits):
            test = periods == period
            yield self._clear_of(test, start, until), test


class CombinatorialPurgedKFold(_Splitter):
    """As `PurgedKFold`, with a fold for every choice of `n_test` periods out of `n_splits`.

    Each label is then tested several times, and `backtest_paths` joins those into whole histories.
    """

    def __init__(
        self, labels: Any, n_splits: int = 6, n_test: int = 2, embargo: Length = 0
    ) -> None:
        _check_count("n_test", n_test, least=1)
        _check_count("n_splits", n_splits, least=n_test + 1)
        super().__init__(labels, n_splits, embargo)
        self.n_test = n_test
        if self.get_n_splits() > MAX_COMBINATIONS:
            raise ConfigError(f"n_test: {n_test} of {n_splits} is over {MAX_COMBINATIONS:,} folds")

    @property
    def n_paths(self) -> int:
        """The number of folds that test any one label."""
        return math.comb(self.n_splits - 1, self.n_test - 1)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return math.comb(self.n_splits, self.n_test)

    def backtest_paths(self, predictions: Iterable[Any]) -> Column:
        """`n_paths` rows, each with an out-of-sample prediction for every label.

        Path p takes each period from the p-th fold that tests it. A row without a label gets NaN.

        Args:
            predictions: for each fold, in the order of `split`, the numbers predicted for its
                test rows: one for each row, or a row of them, as from `predict_proba`.
        """
        folds = [np.asarray(values, np.float64) for values in predictions]
        if len(folds) != self.get_n_splits():
            raise InputError(f"there are {self.get_n_splits()} folds, not {len(folds)}")
        paths = np.full((self.n_paths, len(self._rows.index), *folds[0].shape[1:]), np.nan)
        tested = np.zeros(len(self._periods), np.int64)
        for fold, chosen in enumerate(self._choices()):
            test = np.isin(self._periods, chosen)
            shape = (np.count_nonzero(test), *paths.shape[2:])
            if folds[fold].shape != shape:
                raise InputError(
                    f"fold {fold + 1} needs predictions of shape {shape}, not {folds[fold].shape}"
                )
            paths[tested[test], self._rows.positions[test]] = folds[fold]
            tested += test
        return paths

    def _choices(self) -> Iterator[tuple[int, ...]]:
        return itertools.combinations(range(self.n_splits), self.n_test)

    def _folds(self, start: Column, until: Column, periods: Column) -> Iterator[Masks]:
        tests = [periods == period for period in range(self.n_splits)]
        clear = [self._clear_of(test, start, until) for test in tests]
        for chosen in self._choices():
            train = np.logical_and.reduce([clear[period] for period in chosen])
            yield train, np.logical_or.reduce([tests[period] for period in chosen])


class PurgedWalkForward(_Splitter):
    """A scikit-learn splitter that trains only on labels that were known before the test began.

    Args:
        labels: a table from `label` or `label_trends`, in any order.
        n_splits: the number of test periods. One more period before them only trains.
        embargo: how long before the test a label must have been known, as for `PurgedKFold`.
        lookback: train only on windows that started within this length before the test, in the
            same terms. By default the training set grows from the first label on.
    """

    def __init__(
        self, labels: Any, n_splits: int = 5, embargo: Length = 0, lookback: Length = None
    ) -> None:
        _check_count("n_splits", n_splits, least=1)
        super().__init__(labels, n_splits, embargo, periods=n_splits + 1)
        self.lookback = lookback
        self._lookback = _Length("lookback", lookback, self._rows)

    def _folds(self, start: Column, until: Column, periods: Column) -> Iterator[Masks]:
        for period in range(1, self.n_splits + 1):
            test = periods == period
            first = int(start[test].min())
            train = until < self._embargo.before(first)
            if self.lookback:
                train &= start >= self._lookback.before(first)
            yield train, test


def _check_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise ConfigError(f"{name}: must be a whole number, {least} or more, not {count!r:.40}")


def _cut(start: Column, periods: int) -> Column:
    """Each row's period. Rows that share a stamp stay together, and no period is empty."""
    _, ranks, counts = np.unique(start, return_inverse=True, return_counts=True)
    if len(counts) < periods:
        raise InputError(f"{periods} periods need as many different starts, not {len(counts)}")
    steps = np.arange(1, periods)
    firsts = np.searchsorted(np.cumsum(counts) - counts / 2, steps * len(start) / periods)
    spare = np.maximum.accumulate(np.clip(firsts - steps, 0, len(counts) - periods))
    return np.searchsorted(spare + steps, ranks, side="right")
