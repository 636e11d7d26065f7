"""Models that take a table of numbers: scikit-learn's, and those that resemble them."""

import logging
import math
import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import ConfigError
from streamlabel.learn.models.base import (
    CLASSES,
    Answer,
    Classes,
    choose_classes,
    refuse_other_target,
)
from streamlabel.learn.models.categories import Categories, fitted_categories
from streamlabel.learn.models.inputs import Numbers
from streamlabel.schema import Features

_log = logging.getLogger(__name__)


def fitted_features(model: Any) -> list[str] | None:
    """The columns on which a scikit-learn or LightGBM model was fitted, if it knows them."""
    names = []
    if hasattr(model, "feature_names_in_"):
        names = list(map(str, model.feature_names_in_))
    elif hasattr(model, "feature_name"):
        names = list(model.feature_name())
    # LightGBM makes these up for an array.
    return None if names == [f"Column_{place}" for place in range(len(names))] else names


def is_fitted(model: Any) -> bool:
    """Whether it has been trained already. River's models do not say."""
    if hasattr(model, "learn_one"):
        return False
    can_be_trained = hasattr(model, "fit") or hasattr(model, "partial_fit")
    return not can_be_trained or hasattr(steps_of(model)[-1], "n_features_in_")


class TableModel:
    """What the models that take a table of numbers have in common."""

    def __init__(self, model: Any, features: list[str] | None) -> None:
        if features is None:
            raise ConfigError(
                "features: a scikit-learn model needs the names of its columns, "
                "as in --features ret_1,rsi_14"
            )
        self.model = model
        self._names = features
        _check_count(model, features)
        self.categories: dict[str, Categories] = fitted_categories(model, features)
        numbers = Numbers()
        self._readers = [self.categories.get(name, numbers).read for name in features]
        self._takes_nan = False
        self._has_warned = False

    def encode(self, features: Features) -> tuple[float, ...] | None:
        values = map(features.get, self._names)
        row = tuple(map(operator.call, self._readers, self._names, values))
        if self._takes_nan or not math.isnan(sum(row)):
            return row
        if not self._has_warned:
            self._has_warned = True
            missing = [name for name, x in zip(self._names, row, strict=True) if math.isnan(x)]
            _log.info("the model needs every feature, so windows without %r are skipped", missing)
        return None

    def _table(self, xs: Sequence[tuple[float, ...]]) -> Any:
        """A model that was fitted on a frame gets one, and so checks the order of its columns."""
        if hasattr(self.model, "feature_names_in_"):
            frame = pd.DataFrame(xs, columns=self._names)
            for name, categories in self.categories.items():
                frame[name] = categories.column(frame[name].to_numpy())
            return frame
        return np.array(xs)


class FittedModel(TableModel):
    """A model that cannot learn online, such as a random forest or LightGBM's. It only predicts."""

    STORED: tuple[str, ...] = ()
    learns = False

    def __init__(
        self, model: Any, features: list[str] | None, target: str, classes: Classes | None
    ) -> None:
        steps = steps_of(model)
        if hasattr(model, "fit") and not hasattr(steps[-1], "n_features_in_"):
            unable = next(step for step in steps if not hasattr(step, "partial_fit"))
            raise ConfigError(
                f"model: {type(unable).__name__} has no partial_fit, so it cannot learn online; "
                "give refit, such as '30D', or fit it first to have it only predict"
            )
        super().__init__(model, features)
        _check_columns(model, self._names)
        self.classes: Classes | None = None
        #: What the columns of its probabilities stand for.
        self._outputs: list[Any] = []
        if hasattr(model, "classes_"):
            self._outputs = list(np.asarray(model.classes_).tolist())
            self.classes = choose_classes(target, classes or tuple(self._outputs))
            refuse_other_target(self._outputs, target, classes)
        elif not hasattr(model, "fit") and (classes or target in CLASSES) and _gives_odds(model):
            # LightGBM's own Booster gives probabilities, and knows its classes only by position.
            self.classes = choose_classes(target, classes)
            self._outputs = list(self.classes)
            if self._odds(self._table([(0.0,) * len(self._names)])).shape[1] != len(self.classes):
                raise ConfigError(f"classes: the model does not have those of {self.classes}")
        with suppress(ValueError):
            self.predict([(math.nan,) * len(self._names)])
            self._takes_nan = True

    def predict(self, xs: Sequence[tuple[float, ...]]) -> Iterable[Answer]:
        table = self._table(xs)
        probabilities = [math.nan] * len(xs)
        is_estimator = hasattr(self.model, "classes_")
        if self.classes is None or (is_estimator and not hasattr(self.model, "predict_proba")):
            return zip(self.model.predict(table).tolist(), probabilities, strict=True)
        odds = self._odds(table)
        if 1 in self._outputs:
            probabilities = odds[:, self._outputs.index(1)].tolist()
        answers = [self._outputs[place] for place in odds.argmax(axis=1)]
        return zip(answers, probabilities, strict=True)

    def learn(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> None:
        pass

    def _odds(self, table: Any) -> Any:
        odds = np.asarray(getattr(self.model, "predict_proba", self.model.predict)(table))
        if ((odds < 0) | (odds > 1)).any():
            raise ConfigError(
                "model: its outputs are not probabilities. If it is a regressor, give it a target "
                "that is a number, such as 'ret', and no classes"
            )
        if odds.ndim == 1:
            return np.column_stack([1 - odds, odds])
        return odds


class ScikitModel(TableModel):
    """An estimator with `partial_fit`, or a pipeline of them."""

    STORED: tuple[str, ...] = ("_fitted",)
    learns = True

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

        super().__init__(model, features)
        self._weighted = weighted
        *self._transformers, self._final = steps_of(model)
        if weighted and not has_fit_parameter(self._final, "sample_weight"):
            raise ConfigError(f"weight: {type(self._final).__name__} takes no sample_weight")
        self._fitted = hasattr(self._final, "n_features_in_")
        self.classes: Classes | None = None
        if is_classifier(self._final):
            if self._fitted and not classes:
                classes = tuple(self._final.classes_.tolist())
                refuse_other_target(classes, target, None)
            self.classes = choose_classes(target, classes or None)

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


def steps_of(model: Any) -> list[Any]:
    steps = [step for _, step in getattr(model, "steps", [("", model)])]
    return [step for step in steps if step not in (None, "passthrough")]


def _gives_odds(model: Any) -> bool:
    """A Booster's output is a probability only under the objectives that classify."""
    if not hasattr(model, "dump_model"):
        return True
    objective = model.dump_model(num_iteration=1).get("objective", "custom")
    return objective.split()[0] in ("binary", "multiclass", "multiclassova", "cross_entropy")


def _check_count(model: Any, names: list[str]) -> None:
    count = len(names)
    if hasattr(model, "num_feature"):
        count = model.num_feature()
    count = getattr(model, "n_features_in_", count)
    if count != len(names):
        raise ConfigError(f"features: the model was fitted on {count} columns, not {names!r:.200}")


def _check_columns(model: Any, names: list[str]) -> None:
    """LightGBM would take the right columns in the wrong order without a word."""
    fitted = fitted_features(model)
    if fitted is not None and fitted != names and set(fitted) & set(names):
        raise ConfigError(f"features: the model was fitted on {fitted}, in that order")
