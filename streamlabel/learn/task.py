"""What a model is given, and what it has to predict."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.schema import EXTRA_COLUMNS, LABEL_COLUMNS, Features

#: The columns of a label that are fixed when its window opens. Its prices are not: a split or
#: dividend before its end restates them, which would tell how long it lasted.
AT_ENTRY = ("symbol", "start", "side", "volatility", "nth")
_LATER = {*LABEL_COLUMNS, *EXTRA_COLUMNS} - {*AT_ENTRY}

_log = logging.getLogger(__name__)


class Task:
    def __init__(self, features: Iterable[str] | None, target: str, weight: str | None) -> None:
        if features is not None:
            features = [features] if isinstance(features, str) else list(features)
            if not features:
                raise ConfigError("features: name at least one")
        if not isinstance(target, str):
            raise ConfigError("target: must be the name of a column of the labels")
        if not isinstance(weight, str | None):
            raise ConfigError("weight: must be the name of a column of the labels")
        self.features: list[str] | None = features
        self.target = target
        self.weight = weight
        self._warned: set[str] = set()

    def refuse_look_ahead(self) -> None:
        for name in self.features or ():
            if name in _LATER or name in (self.target, self.weight):
                raise ConfigError(
                    f"features: {name!r} is final only when a label resolves, so it would be "
                    "look-ahead; for the price at entry make close a feature, and if it is a "
                    "feature of your own, rename it"
                )

    def choose(self, frozen: Features | None, others: Mapping[str, Any]) -> Features:
        """The named features: from the window's own or, failing that, from `others`."""
        frozen = frozen or {}
        if self.features is None:
            return frozen
        chosen = {}
        for name in self.features:
            if name in frozen:
                chosen[name] = frozen[name]
            elif name in others:
                chosen[name] = others[name]
            elif frozen and name not in self._warned:
                self._warned.add(name)
                _log.warning("a window has no feature %r, only %.200r", name, list(frozen))
        return chosen

    def check_weights(self, given: Any) -> Column:
        weights = np.asarray(given, np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise InputError(f"weight: {self.weight!r} must hold finite numbers, 0 or above")
        return weights
