"""River's and scikit-learn's models behind one interface."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import ConfigError, InputError
from streamlabel.schema import Features

Answer = tuple[Any, float]
Classes = tuple[Any, ...]

_FLOATS = float, np.floating
_CLASSES: dict[str, Classes] = {
    "label": (-1, 0, 1),
    "meta": (0, 1),
    "outcome": ("stop", "timeout", "profit"),
}


def adapt(
    model: Any, features: list[str] | None, target: str, weighted: bool, classes: Classes | None
) -> "RiverModel | ScikitModel":
    if isinstance(model, type):
        raise ConfigError(f"model: pass an instance, such as {model.__name__}()")
    if hasattr(model, "learn_one") and hasattr(model, "predict_one"):
        return RiverModel(model, target, weighted, classes)
    if hasattr(model, "predict"):
        return ScikitModel(model, features, target, weighted, classes)
    raise ConfigError(
        f"model: a {type(model).__name__} is neither a River classifier or regressor, "
        "nor a scikit-learn one with partial_fit"
    )


class RiverModel:
    """Anything with `learn_one` and `predict_one`."""

    STORED = ()

    def __init__(self, model: Any, target: str, weighted: bool, classes: Classes | None) -> None:
        self.model = model
        self._weighted = weighted
        final = _final_step(model)
        name = type(final).__name__
        self.classes = None
        if not _is_a(final, "Regressor"):
            self.classes = _choose_classes(target, classes)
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

    def encode(self, features: Features) -> Features | None:
        """River takes an absent feature in its stride, whereas one NaN spoils a model for good."""
        present = {
            name: value
            for name, value in features.items()
            if value is not None and (not isinstance(value, _FLOATS) or math.isfinite(value))
        }
        return present or None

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


class ScikitModel:
    """An estimator with `partial_fit`, or a pipeline of them."""

    STORED = ("_fitted",)

    def __init__(
        self,
        model: Any,
        features: list[str] | None,
        target: str,
        weighted: bool,
        classes: Classes | None,
    ) -> None:
        from sklearn.base import is_classifier
        from sklearn.utils.validation import has_fit_parameter

        self.model = model
        self._weighted = weighted
        steps = [step for _, step in getattr(model, "steps", [("", model)])]
        steps = [step for step in steps if step not in (None, "passthrough")]
        self._transformers = steps[:-1]
        self._final = steps[-1]
        for step in steps:
            if not hasattr(step, "partial_fit"):
                raise ConfigError(
                    f"model: {type(step).__name__} has no partial_fit, so it cannot learn online; "
                    "score it with PurgedKFold instead"
                )
        if features is None:
            raise ConfigError("features: a scikit-learn model needs the names of its columns")
        if weighted and not has_fit_parameter(self._final, "sample_weight"):
            raise ConfigError(f"weight: {type(self._final).__name__} takes no sample_weight")
        self._names = features
        self._fitted = hasattr(self._final, "n_features_in_")
        self.classes = None
        if is_classifier(self._final):
            if self._fitted and not classes:
                classes = tuple(self._final.classes_.tolist())
            self.classes = _choose_classes(target, classes or None)

    def encode(self, features: Features) -> tuple[float, ...] | None:
        try:
            values = map(features.get, self._names)
            row = [math.nan if value is None else float(value) for value in values]
        except (TypeError, ValueError):
            raise InputError(
                f"scikit-learn needs features that are numbers, not {features!r:.200}"
            ) from None
        return tuple(row) if math.isfinite(sum(row)) else None

    def predict(self, xs: Sequence[tuple[float, ...]]) -> Iterable[Answer]:
        if not self._fitted:
            return [(None, math.nan)] * len(xs)
        table = self._table(xs)
        for step in self._transformers:
            table = step.transform(table)
        probabilities = [math.nan] * len(xs)
        if self.classes and 1 in self.classes and hasattr(self._final, "predict_proba"):
            column = self._final.classes_.tolist().index(1)
            probabilities = self._final.predict_proba(table)[:, column].tolist()
        return zip(self._final.predict(table).tolist(), probabilities, strict=True)

    def learn(
        self, xs: Sequence[tuple[float, ...]], ys: Sequence[Any], weights: Sequence[float]
    ) -> None:
        table = self._table(xs)
        for step in self._transformers:
            table = step.partial_fit(table).transform(table)
        extras = {"sample_weight": np.array(weights)} if self._weighted else {}
        if self.classes is not None and not self._fitted:
            extras["classes"] = np.array(self.classes)
        self._final.partial_fit(table, np.array(ys), **extras)
        self._fitted = True

    def _table(self, xs: Sequence[tuple[float, ...]]) -> Any:
        """A model that was fitted on a frame gets one, and so checks the order of its columns."""
        if hasattr(self.model, "feature_names_in_"):
            return pd.DataFrame(xs, columns=self._names)
        return np.array(xs)


def _choose_classes(target: str, given: Classes | None) -> Classes:
    """Never read from the data: which classes will turn up is knowledge of the future."""
    classes = _CLASSES.get(target) if given is None else given
    if classes is None:
        raise ConfigError(f"classes: name the values of {target!r}, or use a regressor")
    if len(set(classes)) < max(len(classes), 2):
        raise ConfigError(f"classes: must be two or more different values, not {classes!r:.80}")
    return classes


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
