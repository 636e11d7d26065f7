"""Any scikit-learn estimator, of which a clone is fitted on a schedule."""

import inspect
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError
from streamlabel.learn import stored
from streamlabel.learn.models.base import Answer, Classes, choose_classes
from streamlabel.learn.models.words import Vocabulary, Words
from streamlabel.learn.schedule import Schedule
from streamlabel.learn.stored import LargeValue, State
from streamlabel.learn.task import Task
from streamlabel.learn.training_set import TrainingRows, TrainingSet
from streamlabel.schema import Features
from streamlabel.times import MAX_STAMP, format_stamp

#: So many of the latest fits are kept, beside one that is pinned.
KEPT_FITS = 10

_log = logging.getLogger(__name__)


class Fit(NamedTuple):
    model: Any
    vocabulary: Vocabulary
    takes_nan: bool


class RefittedModel:
    STORED: tuple[str, ...] = ("pinned", "failure", "time", "_fits")
    learns = True

    def __init__(self, model: Any, task: Task, classes: Classes | None, schedule: Schedule) -> None:
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
            raise ConfigError(
                "refit: the model must be an instance of a scikit-learn estimator or pipeline"
            )
        from sklearn.base import clone, is_classifier

        self.model = clone(model)
        # Or else a fit that is repeated after a crash would differ from that of research.
        seeds = {
            name: 0
            for name, value in self.model.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        self.model.set_params(**seeds)
        self.classes = choose_classes(task.target, classes) if is_classifier(model) else None
        self.schedule = schedule
        self.target_type = np.array(self.classes or 0.0).dtype
        self.labels = TrainingSet(schedule, self.target_type)
        self.words = Words()
        self.pinned: str | None = None
        #: Why the latest fit failed, if it did.
        self.failure: str | None = None
        self._task = task
        self._weight_keyword = _weight_keyword(model) if task.weight else None
        #: That of the latest fit, whatever became of it.
        self.time = -MAX_STAMP
        #: The fields of each `Fit` by its version, oldest first.
        self._fits: dict[str, LargeValue] = {}

    @property
    def versions(self) -> list[str]:
        return list(self._fits)

    @property
    def version(self) -> str | None:
        """That of the fit which predicts."""
        return self.pinned or next(reversed(self._fits), None)

    @property
    def in_use(self) -> Fit | None:
        return None if self.version is None else Fit(*self._fits[self.version].value)

    def state(self) -> State:
        return {**self.labels.state(), **stored.attributes(self.words, Words.STORED)}

    def restore(self, state: State) -> None:
        self.labels.restore(state)
        stored.set_attributes(self.words, Words.STORED, state)
        if self.failure is not None:
            self.time -= 1  # so it is tried again, since its cause may have been mended

    def pin(self, version: str | None) -> None:
        if version is not None and version not in self._fits:
            raise ConfigError(f"pin: {version!r:.50} is none of the kept fits, {self.versions}")
        self.pinned = version

    def is_due(self, start: int) -> bool:
        """Whether a fit must come before the window that starts then."""
        return bool(self.schedule.fit_time(start) > self.time)

    def attempt(self, start: int, known: TrainingRows | None = None) -> Fit | str | None:
        """The fit that is due, or why it failed, or None for want of labels. It changes nothing."""
        known = self.labels.rows() if known is None else known
        if known is None:
            return None
        rows = known.take(self.schedule.rows(known.closed_by, self.schedule.fit_time(start)))
        if not len(rows.y) or (self.classes and (rows.y == rows.y[0]).all()):
            return None
        try:
            return self._fit(rows)
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"

    def adopt(self, start: int, outcome: Fit | str | None) -> None:
        """Take on what `attempt` gave."""
        self.time = self.schedule.fit_time(start)
        version = format_stamp(self.time)
        self.failure = None
        if outcome is None:
            following = format_stamp(self.time + self.schedule.period)
            _log.info("too few labels for a fit at %s; the next is at %s", version, following)
        elif isinstance(outcome, str):
            self.failure = f"the fit of {version} failed: {outcome}"
            _log.warning("%s. The fit in use is %s", self.failure, self.version)
        else:
            self._fits[version] = LargeValue(tuple(outcome))
            for old in set(self.versions[:-KEPT_FITS]) - {self.pinned}:
                del self._fits[old]
            _log.info("made the fit of %s", version)

    def encode(self, features: Features) -> tuple[float, ...]:
        return tuple(map(self.words.read, features, features.values()))

    def predict(self, xs: Sequence[tuple[float, ...]]) -> Iterable[Answer]:
        answers: list[Answer] = [(None, math.nan)] * len(xs)
        columns = (column.tolist() for column in self.predict_rows(np.array(xs)))
        for row, answer, probability in zip(*columns, strict=True):
            answers[row] = answer, probability
        return answers

    def predict_rows(self, x: Column) -> tuple[Column, Column, Column]:
        """The rows that get an answer, their answers, and their probabilities of the class 1."""
        fit = self.in_use
        rows = np.arange(0 if fit is None else len(x))
        if fit is not None:
            frame = self._frame(x, fit.vocabulary)
            if not fit.takes_nan and (is_missing := frame.isna().to_numpy()).any():
                rows = rows[~is_missing.any(axis=1)]
                frame = frame.iloc[rows]
            if len(rows):
                return rows, *self._ask(fit.model, frame)
        return rows, np.empty(0, self.target_type), np.empty(0)

    def learn(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> None:
        pass

    def _frame(self, x: Column, vocabulary: Vocabulary) -> Any:
        return self.words.frame(x, self._task.features or [], vocabulary)

    def _fit(self, rows: TrainingRows) -> Fit:
        vocabulary = self.words.vocabulary(rows.x, self._task.features or [])
        frame = self._frame(rows.x, vocabulary)
        try:
            model = self._fit_clone(frame, rows.y, rows.weight)
        except ValueError:
            # Only trying tells whether a pipeline takes missing values.
            whole = frame.notna().all(axis=1).to_numpy()
            if whole.all() or not whole.any():
                raise
            frame = frame[whole]
            model = self._fit_clone(frame, rows.y[whole], rows.weight[whole])
        self._ask(model, frame.iloc[-1:])  # some fit without a word, and then cannot predict
        try:
            self._ask(model, self._frame(np.full_like(rows.x[:1], np.nan), vocabulary))
        except (ValueError, TypeError):
            return Fit(model, vocabulary, takes_nan=False)
        return Fit(model, vocabulary, takes_nan=True)

    def _fit_clone(self, frame: Any, y: Column, weight: Column) -> Any:
        from sklearn.base import clone

        model = clone(self.model)
        extras = {self._weight_keyword: weight.copy()} if self._weight_keyword else {}
        # A step of a pipeline may add columns to the frame that it is given.
        model.fit(frame.copy(deep=False), y.copy(), **extras)
        return model

    def _ask(self, model: Any, frame: Any) -> tuple[Column, Column]:
        answers = np.asarray(model.predict(frame.copy(deep=False))).reshape(len(frame))
        if 1 not in (self.classes or ()) or not hasattr(model, "predict_proba"):
            return answers, np.full(len(frame), np.nan)
        odds = np.asarray(model.predict_proba(frame.copy(deep=False)))
        # A fit that never saw the class 1 gives it no chance.
        return answers, odds[:, np.asarray(model.classes_, object) == 1].sum(axis=1)


def _weight_keyword(model: Any) -> str:
    """A pipeline passes it to its last step, and a search to the model that it wraps."""
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if "sample_weight" in inspect.signature(model.fit).parameters:
        return "sample_weight"
    if hasattr(model, "estimator"):
        return _weight_keyword(model.estimator)
    raise ConfigError(f"weight: {type(model).__name__} takes no sample_weight")
