"""Models that take one dict of features at a time."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any

from streamlabel.errors import ConfigError
from streamlabel.learn.models.base import Answer, Classes, choose_classes
from streamlabel.learn.models.inputs import RiverInputs
from streamlabel.schema import Features


class RiverModel:
    """Anything with `learn_one` and `predict_one`."""

    STORED: tuple[str, ...] = ("_numeric",)
    learns = True

    def __init__(self, model: Any, target: str, weighted: bool, classes: Classes | None) -> None:
        self.model = model
        self._weighted = weighted
        final = _final_step(model)
        name = type(final).__name__
        self.classes: Classes | None = None
        if not _is_a(final, "Regressor"):
            self.classes = choose_classes(target, classes)
        # River's binary models take any target without a word, and read it as true or false.
        self._false_and_true = None
        if not getattr(final, "_multiclass", True):
            self._false_and_true = self.classes
        if len(self._false_and_true or ()) > 2:
            raise ConfigError(
                f"model: {name} is binary, but {target} has the classes {self.classes}: "
                "wrap it in river.multiclass.OneVsRestClassifier, use target='meta', "
                "or give two classes, such as classes=(-1, 1), to skip the rest"
            )
        if weighted and not _uses_weight(final):
            raise ConfigError(
                f"weight: {name} would refuse or ignore a weight; "
                "River's logistic regression and Hoeffding trees are among those that use one"
            )
        self._has_probabilities = self.classes is not None and hasattr(final, "predict_proba_one")
        any_target = True if self._false_and_true else (self.classes or (0.0,))[0]
        self._inputs = RiverInputs(model, any_target)
        self._numeric: dict[Any, bool] = {}

    def encode(self, features: Features) -> Features | None:
        return self._inputs.encode(features, self._numeric)

    def predict(self, xs: Sequence[Features]) -> Iterable[Answer]:
        return map(self._predict, xs)

    def _predict(self, x: Features) -> Answer:
        answer = None
        probability = math.nan
        binary = self._false_and_true
        if self._has_probabilities:
            try:
                odds = self.model.predict_proba_one(x)
            except NotImplementedError:
                self._has_probabilities = False
                return self._predict(x)
            if odds:
                answer = max(odds, key=odds.get)
                if 1 in (self.classes or ()):
                    # A binary model knows the class 1 as true or as false.
                    key = binary[1] == 1 if binary else 1
                    probability = odds.get(key, 0.0)
        else:
            answer = self.model.predict_one(x)
        if binary and answer is not None:
            answer = binary[bool(answer)]
        return answer, probability

    def learn(self, xs: Sequence[Features], ys: Sequence[Any], weights: Sequence[float]) -> None:
        if self._false_and_true:
            ys = [y == self._false_and_true[1] for y in ys]
        for x, y, weight in zip(xs, ys, weights, strict=True):
            if self._weighted:
                self.model.learn_one(x, y, w=weight)
            else:
                self.model.learn_one(x, y)


def _is_a(model: Any, *names: str) -> bool:
    """By name, so that River need not be installed for a model that only resembles its own."""
    return any(kind.__name__ in names for kind in type(model).__mro__)


def _final_step(model: Any) -> Any:
    while _is_a(model, "Pipeline"):
        model = list(model.steps.values())[-1]
    return model


def _uses_weight(model: Any) -> bool:
    """Wrappers pass their keywords on. ARF and SRP take them too, and drop them."""
    parameters = inspect.signature(model.learn_one).parameters
    if "w" in parameters:
        return True
    if "kwargs" not in parameters or _is_a(model, "SRPClassifier", "SRPRegressor"):
        return False
    return _is_a(model, "Wrapper") and _uses_weight(_final_step(model._wrapped_model))
