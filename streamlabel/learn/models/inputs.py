"""Features as a model can take them. One bad value must neither spoil a model nor stop it."""

import copy
import logging
import math
from contextlib import suppress
from typing import Any

import numpy as np

from streamlabel.schema import Features

#: Anything larger is beyond the 32-bit floats that many models work in.
LARGEST = 1e38
_NUMBERS = (float, int, np.number, np.bool_)

_log = logging.getLogger(__name__)


class Numbers:
    """Reads numbers, quoted ones too. Anything else is missing, and is reported once a feature."""

    def __init__(self) -> None:
        self._reported: set[Any] = set()

    def read(self, name: Any, value: Any) -> float:
        if value is None:
            return math.nan
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            if name not in self._reported:
                self._reported.add(name)
                _log.warning("feature %.80r is %.80r, not a number: taken as missing", name, value)
            return math.nan
        return number if -LARGEST < number < LARGEST else math.nan


class RiverInputs:
    """River takes an absent feature in its stride, whereas one NaN spoils a model for good.

    Some models take words, and others fail on them half way through an update. So a feature that
    has ever been a number stays one, and any other is first tried on a copy of the model.
    """

    def __init__(self, model: Any, any_target: Any) -> None:
        self._model = model
        self._any_target = any_target
        self._numbers = Numbers()
        self._taken: set[tuple[Any, type]] = set()

    def encode(self, features: Features, numeric: dict[Any, bool]) -> Features | None:
        """`numeric` is kept up to date with the features that hold numbers."""
        x = {}
        others = []
        for name, value in features.items():
            if isinstance(value, _NUMBERS):
                numeric[name] = True
                if -LARGEST < value < LARGEST:
                    x[name] = value
            elif value is not None:
                x[name] = value
                if name in numeric or (name, type(value)) not in self._taken:
                    others.append(name)
        if others:
            self._settle(x, others, numeric)
        return x or None

    def _settle(self, x: Features, names: list[Any], numeric: dict[Any, bool]) -> None:
        """Leave each of these as it is, make it a number, or drop it."""
        untried = [name for name in names if name not in numeric]
        if untried and not self._model_takes(x, without=set(names) - set(untried)):
            for name in untried:
                if not self._model_takes(x, without=set(names) - {name}):
                    numeric[name] = True
        for name in names:
            if name not in numeric:
                self._taken.add((name, type(x[name])))
                continue
            x[name] = self._numbers.read(name, x[name])
            if math.isnan(x[name]):
                del x[name]

    def _model_takes(self, x: Features, without: set[Any]) -> bool:
        try:
            twin = copy.deepcopy(self._model)
        except TypeError:
            return True  # It holds a lock or a file, so it is the user's own and we cannot ask.
        x = {name: value for name, value in x.items() if name not in without}
        with suppress(Exception):
            for _ in range(2):
                twin.learn_one(x, self._any_target)
                twin.predict_one(x)
            return True
        return False
