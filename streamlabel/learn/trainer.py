"""Predict at entry, learn at resolution, and keep the score.

Callers bring entries and resolutions in order of knowledge: by stamp, then by phase, then by symbol
and start. The model is asked lazily, but always before it learns anything more, so that windows
which open between two updates of the model cost one call.
"""

import math
from typing import Any

from msgspec import Struct

from streamlabel.learn import stored
from streamlabel.learn.models import RiverModel, ScikitModel
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.stored import State
from streamlabel.schema import Features

#: The phases of a stamp. Where several bars of a symbol share it, a window that a later one
#: resolves is not yet known to the entries of an earlier one.
RESOLUTION, ENTRY, LATER_RESOLUTION = range(3)
PHASES = 3

_STORED = (
    "_known_until",
    "ends",
    "_latest_end",
    "_known",
    "_totals",
    "_scored",
    "_unscored",
    "_late",
    "_skipped",
)
#: These hold values of the user's target.
_BASELINES = ("_class_counts", "_majority", "_last", "_last_of")


class Sample(Struct, gc=False):
    """One window, from its entry until it is learned. The collector would double its cost."""

    prediction: Prediction
    #: The features as the model takes them, or None if it cannot.
    x: Any
    entered: bool = True
    y: Any = None
    weight: float = 1.0


def store_samples(samples: list[Sample]) -> State:
    return stored.table(samples, users_own=("x", "y"))


def restore_samples(state: State) -> list[Sample]:
    rows = stored.rows(state)
    for row in rows:
        row["prediction"] = stored.record(Prediction, row["prediction"])
    return [stored.record(Sample, row) for row in rows]


class Trainer:
    def __init__(self, adapter: RiverModel | ScikitModel, batch: int) -> None:
        self.adapter = adapter
        self.batch = batch
        #: Maps a target to its class as the user wrote it: 1.0 to 1, say. None for a regressor.
        self._classes = None if adapter.classes is None else {c: c for c in adapter.classes}
        #: The latest stamp whose labels are known.
        self._known_until: float = -math.inf
        #: The same for each symbol.
        self.ends: dict[str, int] = {}
        self._latest_end: int | None = None
        self._to_predict: list[Sample] = []
        self._to_score: list[Sample] = []
        self._to_learn: list[Sample] = []
        # The baselines.
        self._class_counts: dict[Any, int] = dict.fromkeys(adapter.classes or (), 0)
        self._known = 0
        self._majority: Any = None
        self._last: Any = None
        self._last_of: dict[str, Any] = {}
        #: Hits or squared errors: of the model, the majority and the last label.
        self._totals = [0.0, 0.0, 0.0]
        self._scored = 0
        self._unscored = 0
        self._late = 0
        self._skipped = 0

    def state(self) -> State:
        self.predict_and_score()  # only an interrupted run has left any to do
        return {
            **stored.attributes(self, _STORED),
            "adapter": stored.attributes(self.adapter, self.adapter.STORED),
            "to_learn": store_samples(self._to_learn),
            "baselines": stored.Pickled(stored.attributes(self, _BASELINES)),
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        stored.set_attributes(self.adapter, self.adapter.STORED, state["adapter"])
        self._to_learn = restore_samples(state["to_learn"])
        stored.set_attributes(self, _BASELINES, state["baselines"])

    def enter(self, prediction: Prediction, features: Features) -> Sample:
        """A window opens. `prediction` is complete after the next `predict_and_score`."""
        if len(self._to_learn) >= self.batch:
            self._learn()
        prediction.majority = self._majority
        prediction.last_label = self._last_of.get(prediction.symbol, self._last)
        prediction.late = prediction.start < self._known_until
        sample = Sample(prediction, self.adapter.encode(features))
        if sample.x is not None:
            self._to_predict.append(sample)
        return sample

    def resolve(self, sample: Sample, end: int, y: Any, weight: float) -> None:
        """A window's label is known."""
        if end != self._latest_end:
            if len(self._to_learn) >= self.batch:
                self._learn()
            self._latest_end = end
            self._known_until = max(end, self._known_until)
        symbol = sample.prediction.symbol
        self.ends[symbol] = end
        if self._classes is not None:
            y = self._classes.get(y)
        if sample.x is None or y is None or (self._classes is None and not math.isfinite(y)):
            self._skipped += 1
            return
        sample.y = y
        sample.weight = weight
        if not sample.entered:
            self._unscored += 1
        elif sample.prediction.late:
            self._late += 1
        else:
            self._to_score.append(sample)
        if weight:
            self._to_learn.append(sample)
        self._update_baselines(symbol, y)

    def predict_and_score(self) -> None:
        """Fill in the predictions that are due, and score those whose label is known."""
        if self._to_predict:
            answers = self.adapter.predict([sample.x for sample in self._to_predict])
            for sample, (answer, probability) in zip(self._to_predict, answers, strict=True):
                sample.prediction.prediction = answer
                sample.prediction.probability = probability
            self._to_predict.clear()
        for sample in self._to_score:
            made = sample.prediction
            if made.prediction is None or made.majority is None:
                self._unscored += 1
                continue
            self._scored += 1
            for place, answer in enumerate((made.prediction, made.majority, made.last_label)):
                if self._classes is None:
                    self._totals[place] += (answer - sample.y) ** 2
                else:
                    self._totals[place] += answer == sample.y
        self._to_score.clear()

    def flush(self) -> None:
        """Bring predictions, scores and model up to date. Call it only between stamps."""
        if len(self._to_learn) >= self.batch:
            self._learn()
        else:
            self.predict_and_score()

    def scores(self) -> Scores:
        metric = "accuracy"
        means = [total / (self._scored or math.nan) for total in self._totals]
        if self._classes is None:
            metric = "rmse"
            means = [math.sqrt(mean) for mean in means]
        model, majority, last_label = means
        return Scores(
            metric=metric,
            model=model,
            majority=majority,
            last_label=last_label,
            scored=self._scored,
            unscored=self._unscored,
            late=self._late,
            skipped=self._skipped,
        )

    def _update_baselines(self, symbol: str, y: Any) -> None:
        self._known += 1
        self._last = y
        self._last_of[symbol] = y
        if self._classes is None:
            mean = self._majority or 0.0
            self._majority = mean + (y - mean) / self._known
        else:
            self._class_counts[y] += 1
            if self._class_counts[y] > self._class_counts.get(self._majority, 0):
                self._majority = y

    def _learn(self) -> None:
        self.predict_and_score()
        xs = [sample.x for sample in self._to_learn]
        ys = [sample.y for sample in self._to_learn]
        weights = [sample.weight for sample in self._to_learn]
        self.adapter.learn(xs, ys, weights)
        self._to_learn.clear()
