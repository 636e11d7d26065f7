"""Predict at entry, learn what was known by then, and keep the score.

Callers bring entries and resolutions in order of knowledge: by stamp, then by phase, then by symbol
and start. A resolved label waits for the next entry that may know it: with one symbol the very
next, and with several the first by which its bar has surely closed (see `knowledge`).

The model is asked lazily, but always before it learns anything more, so that windows which open
between two updates of the model cost one call.
"""

import heapq
import math
from operator import attrgetter
from typing import Any

from msgspec import Struct

from streamlabel.learn import stored
from streamlabel.learn.knowledge import BarLengths
from streamlabel.learn.models.base import Adapter
from streamlabel.learn.models.refitted import RefittedModel
from streamlabel.learn.records import Prediction
from streamlabel.learn.scoring import Scoreboard
from streamlabel.learn.stored import State
from streamlabel.schema import Features

#: The phases of a stamp. Where several bars of a symbol share it, a window that a later one
#: resolves is not yet known to the entries of an earlier one.
RESOLUTION, ENTRY, LATER_RESOLUTION = range(3)
PHASES = 3

_STORED = (
    "_known_until",
    "_closed_until",
    "ends",
    "_known",
    "_resolved",
    "_first_symbol",
    "_shared_from",
    "version",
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
    #: The stamps from which its own symbol, and every other, may know its label.
    known: int = 0
    closed_by: int = 0
    #: How many labels resolved before it.
    turn: int = 0


class Baselines(Struct):
    """What a trainer keeps of the labels that it has been through."""

    count: int = 0
    known_until: float = -math.inf
    closed_until: float = -math.inf
    ends: dict[str, int] = {}
    class_counts: dict[Any, int] = {}
    majority: Any = None
    last: Any = None
    last_of: dict[str, Any] = {}


def store_samples(samples: list[Sample]) -> State:
    return stored.table(samples, users_own=("x", "y"))


def restore_samples(state: State) -> list[Sample]:
    rows = stored.rows(state)
    for row in rows:
        row["prediction"] = stored.record(Prediction, row["prediction"])
    return [stored.record(Sample, row) for row in rows]


class Trainer:
    def __init__(self, adapter: Adapter, batch: int) -> None:
        self.adapter = adapter
        self.batch = batch
        self.refits = adapter if isinstance(adapter, RefittedModel) else None
        self.scoreboard = Scoreboard(is_regressor=adapter.classes is None)
        #: What the predictions carry, once the model is live. With refits, each fit has its own.
        self.version: str | None = None
        #: The model may have been fitted on the windows that start up to this stamp.
        self.scored_after: float = -math.inf
        #: Maps a target to its class as the user wrote it: 1.0 to 1, say. None for a regressor.
        self._classes = None if adapter.classes is None else {c: c for c in adapter.classes}
        #: The latest `known` and `closed_by` among the labels that have been revealed.
        self._known_until: float = -math.inf
        self._closed_until: float = -math.inf
        #: The latest `known` of each symbol.
        self.ends: dict[str, int] = {}
        self._first_symbol: str | None = None
        #: The stamp from which the model serves more than one symbol.
        self._shared_from: float = math.inf
        self.lengths = BarLengths()
        self._resolved = 0
        #: A heap of the labels that are not revealed yet.
        self._waiting: list[tuple[int, str, int, Sample]] = []
        self._to_predict: list[Sample] = []
        self._to_score: list[Sample] = []
        self._to_learn: list[Sample] = []
        # The baselines.
        self._class_counts: dict[Any, int] = dict.fromkeys(adapter.classes or (), 0)
        self._known = 0
        self._majority: Any = None
        self._last: Any = None
        self._last_of: dict[str, Any] = {}

    def state(self) -> State:
        self.predict_and_score()  # only an interrupted run has left any to do
        return {
            **stored.attributes(self, _STORED),
            **self.scoreboard.state(),
            "adapter": stored.attributes(self.adapter, self.adapter.STORED),
            "lengths": stored.attributes(self.lengths, BarLengths.STORED),
            "waiting": store_samples([waiting[-1] for waiting in sorted(self._waiting)]),
            "to_learn": store_samples(self._to_learn),
            "baselines": stored.Pickled(stored.attributes(self, _BASELINES)),
            "refits": self.refits and self.refits.state(),
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        self.scoreboard.restore(state)
        stored.set_attributes(self.adapter, self.adapter.STORED, state["adapter"])
        stored.set_attributes(self.lengths, BarLengths.STORED, state["lengths"])
        for sample in restore_samples(state["waiting"]):
            self._hold(sample)
        self._to_learn = restore_samples(state["to_learn"])
        stored.set_attributes(self, _BASELINES, state["baselines"])
        if self.refits:
            self.refits.restore(state["refits"])

    @property
    def is_new(self) -> bool:
        return self._first_symbol is None

    @property
    def shared_from(self) -> float:
        return self._shared_from

    def meet(self, symbol: str, stamp: int) -> None:
        """The symbol has a window from this stamp on. Say so before any entry of that stamp."""
        if self._first_symbol is None:
            self._first_symbol = symbol
        elif symbol != self._first_symbol and stamp < self._shared_from:
            self._shared_from = stamp

    def enter(self, prediction: Prediction, features: Features | None) -> Sample:
        """A window opens. `prediction` is complete after the next `predict_and_score`.

        `features` is None where one is absent. The window is then neither predicted nor learned.
        """
        start = prediction.start
        if self.refits and self.refits.is_due(start):
            self.predict_and_score()
            self.refits.adopt(start, self.refits.attempt(start))
        is_shared = start >= self._shared_from
        if self._waiting:
            self._reveal(start, is_shared)
        prediction.late = start < self._known_until or (is_shared and start < self._closed_until)
        sample = Sample(prediction, None if features is None else self.adapter.encode(features))
        if not prediction.late:
            prediction.majority = self._majority
            prediction.last_label = self._last_of.get(prediction.symbol, self._last)
        # A model that has learned a window's future is not asked about it.
        if sample.x is not None and not (prediction.late and self.adapter.learns):
            self._to_predict.append(sample)
        return sample

    def resolve(
        self, sample: Sample, end: int, bars: int, known: int, y: Any, weight: float
    ) -> None:
        """A window's label has come. It is scored now, and learned once that is fair."""
        made = sample.prediction
        closed_by = self.lengths.closed_by(made.symbol, made.start, end, bars, known)
        self.ends[made.symbol] = known
        if self._classes is not None:
            y = self._classes.get(y)
        if sample.x is None or y is None or (self._classes is None and not math.isfinite(y)):
            self.scoreboard.skipped += 1
            return
        sample.y = y
        sample.weight = weight
        sample.known = known
        sample.closed_by = closed_by
        sample.turn = self._resolved
        self._resolved += 1
        if not sample.entered:
            self.scoreboard.unscored += 1
            if not (made.late or made.in_sample):
                self.scoreboard.score_version(made, y, known)
        elif made.late:
            self.scoreboard.late += 1
        elif made.in_sample or made.start <= self.scored_after:
            self.scoreboard.in_sample += 1
        else:
            self._to_score.append(sample)
        self._last_of[made.symbol] = y
        self._hold(sample)
        if self.refits and weight:
            self.refits.labels.add(closed_by, sample.x, y, weight, self.refits.time, known)

    def predict(self) -> None:
        if self._to_predict:
            answers = self.adapter.predict([sample.x for sample in self._to_predict])
            for sample, (answer, probability) in zip(self._to_predict, answers, strict=True):
                sample.prediction.prediction = answer
                sample.prediction.probability = probability
                if self.refits and answer is not None:
                    sample.prediction.version = self.refits.version
            self._to_predict.clear()

    def predict_and_score(self) -> None:
        """Fill in the predictions that are due, and score those whose label is known."""
        if self._to_predict:
            self.predict()
        for sample in self._to_score:
            if sample.entered:
                self.scoreboard.score(sample.prediction, sample.y, sample.known)
            else:  # another fit's answer has taken its place since it resolved
                self.scoreboard.unscored += 1
                self.scoreboard.score_version(sample.prediction, sample.y, sample.known)
        self._to_score.clear()

    def finish(self) -> None:
        """No entry follows for now, so the model may learn every label."""
        self._reveal(math.inf, is_shared=self._shared_from < math.inf)
        self.predict_and_score()

    def take_on(self, baselines: Baselines) -> None:
        """Be as if these labels had been resolved one by one, and then `finish` called."""
        self._known_until = baselines.known_until
        self._closed_until = baselines.closed_until
        self.ends = baselines.ends
        self._resolved = self._known = baselines.count
        self._class_counts.update(baselines.class_counts)
        self._majority = baselines.majority
        self._last = baselines.last
        self._last_of = baselines.last_of

    def _hold(self, sample: Sample) -> None:
        place = sample.closed_by, sample.prediction.symbol, sample.turn, sample
        heapq.heappush(self._waiting, place)

    def _reveal(self, now: float, is_shared: bool) -> None:
        """Pass on the labels that an entry at `now` may know. A batch ends only between stamps."""
        waiting = self._waiting
        if is_shared:
            due = []
            while waiting and waiting[0][0] <= now:
                due.append(heapq.heappop(waiting)[-1])
        else:
            due = [place[-1] for place in waiting]
            if len(due) > 1:
                due.sort(key=attrgetter("turn"))
            waiting.clear()
        previous = None
        for sample in due:
            stamp = sample.closed_by if is_shared else sample.known
            if stamp != previous:
                self._learn_if_due()
                previous = stamp
            if sample.known > self._known_until:
                self._known_until = sample.known
            if sample.closed_by > self._closed_until:
                self._closed_until = sample.closed_by
            if sample.weight and not self.refits:
                self._to_learn.append(sample)
            self._update_baselines(sample.y)
        self._learn_if_due()

    def _update_baselines(self, y: Any) -> None:
        self._known += 1
        self._last = y
        if self._classes is None:
            mean = self._majority or 0.0
            self._majority = mean + (y - mean) / self._known
        else:
            counts = self._class_counts
            counts[y] += 1
            if y is not self._majority and counts[y] > counts.get(self._majority, 0):
                self._majority = y

    def _learn_if_due(self) -> None:
        if len(self._to_learn) < self.batch:
            return
        self.predict_and_score()
        xs = [sample.x for sample in self._to_learn]
        ys = [sample.y for sample in self._to_learn]
        weights = [sample.weight for sample in self._to_learn]
        self.adapter.learn(xs, ys, weights)
        self._to_learn.clear()
