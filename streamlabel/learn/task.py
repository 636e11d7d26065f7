"""What a model is given, and what it has to predict."""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.schema import EXTRA_COLUMNS, LABEL_COLUMNS, Features

#: The columns of a label that are fixed when its window opens. Its prices are not: a split or
#: dividend before its end restates them, which would tell how long it lasted.
AT_ENTRY = ("symbol", "start", "side", "volatility", "nth")
_LATER = {*LABEL_COLUMNS, *EXTRA_COLUMNS} - {*AT_ENTRY}


def absent_features(named: Iterable[str] | None, present: Container[str]) -> list[str]:
    """Those that are neither present nor columns of every label."""
    return [name for name in named or () if name not in present and name not in AT_ENTRY]


class Task:
    def __init__(self, features: Iterable[str] | None, target: str, weight: str | None) -> None:
        if features is not None:
            features = [features] if isinstance(features, str) else list(features)
            # NumPy's own strings would show as such in messages.
            features = [str(name) if isinstance(name, str) else name for name in features]
            if not features:
                raise ConfigError("features: name at least one")
        if not isinstance(target, str):
            raise ConfigError("target: must be the name of a column of the labels")
        if not isinstance(weight, str | None):
            raise ConfigError("weight: must be the name of a column of the labels")
        self.features: list[str] | None = features
        self.target = target
        self.weight = weight

    def refuse_look_ahead(self) -> None:
        for name in self.features or ():
            if name in _LATER or name in (self.target, self.weight):
                raise ConfigError(
                    f"features: {name!r} is final only when a label resolves, so it would be "
                    "look-ahead; for the price at entry make close a feature, and if it is a "
                    "feature of your own, rename it"
                )

    def take_features(self, names: Iterable[str]) -> None:
        """For want of named ones. They are sorted, since a table and a log order them unalike."""
        found = sorted({*names} - {self.target, self.weight}, key=str)
        if not found:
            raise InputError(
                "there are no features to learn from: give label() or the service features or "
                "indicators, or name the model's inputs with Learner(model, features=[...])"
            )
        named = Task(found, self.target, self.weight)
        named.refuse_look_ahead()
        self.features = named.features

    def choose(self, frozen: Features | None, others: Mapping[str, Any]) -> Features | None:
        """The named features, from the window's own or else `others`. None if any is absent."""
        frozen = frozen or {}
        if self.features is None:
            return frozen
        try:
            return {
                name: frozen[name] if name in frozen else others[name] for name in self.features
            }
        except KeyError:
            return None

    def describe_absence(self, symbol: str, present: Collection[str]) -> str:
        absent = absent_features(self.features, present)
        return (
            f"a window of {symbol!r:.80} lacks the features {absent!r:.200}, "
            f"and has {list(present)!r:.200}"
        )

    def check_weights(self, given: Any) -> Column:
        weights = np.asarray(given, np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise InputError(f"weight: {self.weight!r} must hold finite numbers, 0 or above")
        return weights
