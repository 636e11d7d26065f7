"""The columns that `Learner.run` returns."""

from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.learn.models.base import Classes
from streamlabel.learn.records import Prediction

TARGETS = ("prediction", "majority", "last_label")


class Answers:
    """Predictions as columns of floats, in which NaN is no answer and a class is its position."""

    def __init__(self, count: int, classes: Classes | None) -> None:
        self._classes = classes
        self._positions = {value: place for place, value in enumerate(classes or ())}
        names = "prediction", "probability", "majority", "last_label", "late"
        self.floats = {name: np.full(count, np.nan) for name in names}
        self._version_codes = np.full(count, -1, np.int32)
        self._versions: dict[str, int] = {}

    def write(self, rows: Column, predictions: list[Prediction]) -> None:
        for name, column in self.floats.items():
            values = list(map(attrgetter(name), predictions))
            if self._classes and name in TARGETS:
                values = list(map(self._positions.get, values))
            column[rows] = np.array(values, np.float64)

    def write_versions(self, rows: Column | int, version: str | None) -> None:
        if version is not None:
            self._version_codes[rows] = self._versions.setdefault(version, len(self._versions))

    def as_floats(self, targets: Any) -> Column:
        """What is no class, or for a regressor no finite number, is NaN."""
        if not self._classes:
            numbers = pd.Series(targets).to_numpy(np.float64, na_value=np.nan)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        places, found = pd.factorize(targets)
        positions = [self._positions.get(value, np.nan) for value in found.tolist()]
        floats: Column = np.array([*positions, np.nan])[places]
        return floats

    def columns(self, targets: "pd.Series[Any]") -> dict[str, Any]:
        columns = dict(self.floats)
        answered = ~np.isnan(columns["prediction"] + columns["majority"])
        usable = ~np.isnan(self.as_floats(targets))
        columns["scored"] = answered & (columns.pop("late") == 0) & usable
        if self._classes:
            numeric = all(isinstance(value, Real) for value in self._classes)
            choices = np.array([*self._classes, np.nan], np.float64 if numeric else object)
            for name in TARGETS:
                columns[name] = choices[np.fmax(columns[name], -1).astype(np.intp)]
        return columns

    def versions(self) -> Any:
        return pd.Categorical.from_codes(self._version_codes, pd.Index(list(self._versions)))
