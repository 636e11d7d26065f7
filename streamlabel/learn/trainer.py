"""Predict at entry, learn at resolution, and keep the score.

Callers bring entries and resolutions in order of knowledge: by stamp, then by phase, then by symbol
and start. The model is asked lazily, but always before it learns anything more, so that windows
which open between two lessons cost one call.
"""

import math
from typing import Any

from msgspec import Struct

from streamlabel.learn.models import RiverModel, ScikitModel
from streamlabel.learn.records import Prediction, Scores
from streamlabel.schema import Features

#: The phases of a stamp. Where several bars of a symbol share it, a window that a later one
#: resolves is not yet known to the entries of an earlier one.
RESOLUTION, ENTRY, LATER_RESOLUTION = range(3)
PHASES = 3


class Ticket(Struct, gc=False):
    """One window on its way through. Hidden from the collector, which would double the cost."""

    said: Prediction
    #: The features as the model takes them, or None if it cannot.
    x: Any
    entered: bool = True
    y: Any = None
    weight: float = 1.0


class Trainer:
    def __init__(self, adapter: RiverModel | ScikitModel, batch: int) -> None:
        self.adapter, self._batch = adapter, batch
        self._classes = None if adapter.classes is None else {c: c for c in adapter.classes}
        #: The latest stamp whose labels are known.
        self._known_until: float = -math.inf
        #: The same for each symbol.
        self.ends: dict[str, int] = {}
        self._latest_end: int | None = None
        self._unasked: list[Ticket] = []
        self._unmarked: list[Ticket] = []
        self._lessons: list[Ticket] = []
        self._seen: dict[Any, int] = dict.fromkeys(adapter.classes or (), 0)
        self._known = 0
        self._majority: Any = None
        self._last: Any = None
        self._last_of: dict[str, Any] = {}
        self._totals = [0.0, 0.0, 0.0]
        self._scored = self._unscored = self._late = self._skipped = 0

    def enter(self, prediction: Prediction, features: Features) -> Ticket:
        """A window opens. The model's answer is in `prediction` after the next `answer`."""
        if len(self._lessons) >= self._batch:
            self._teach()
        prediction.majority = self._majority
        prediction.last_label = self._last_of.get(prediction.symbol, self._last)
        prediction.late = prediction.start < self._known_until
        ticket = Ticket(prediction, self.adapter.encode(features))
        if ticket.x is not None:
            self._unasked.append(ticket)
        return ticket

    def resolve(self, ticket: Ticket, end: int, y: Any, weight: float) -> None:
        """A window's label is known."""
        if end != self._latest_end:
            if len(self._lessons) >= self._batch:
                self._teach()
            self._latest_end, self._known_until = end, max(end, self._known_until)
        self.ends[ticket.said.symbol] = end
        if self._classes is not None:
            y = self._classes.get(y)
        if ticket.x is None or y is None or (self._classes is None and not math.isfinite(y)):
            self._skipped += 1
            return
        ticket.y, ticket.weight = y, weight
        if not ticket.entered:
            self._unscored += 1
        elif ticket.said.late:
            self._late += 1
        else:
            self._unmarked.append(ticket)
        if weight:
            self._lessons.append(ticket)
        self._update_baselines(ticket.said.symbol, y)

    def answer(self) -> None:
        """Fill in the predictions that are due, and score those whose label is known."""
        if self._unasked:
            answers = self.adapter.predict([ticket.x for ticket in self._unasked])
            for ticket, answer in zip(self._unasked, answers, strict=True):
                ticket.said.prediction, ticket.said.probability = answer
            self._unasked.clear()
        totals = self._totals
        for ticket in self._unmarked:
            said, y = ticket.said, ticket.y
            if said.prediction is None or said.majority is None:
                self._unscored += 1
                continue
            self._scored += 1
            for place, answer in enumerate((said.prediction, said.majority, said.last_label)):
                totals[place] += (answer - y) ** 2 if self._classes is None else answer == y
        self._unmarked.clear()

    def settle(self) -> None:
        """Bring predictions, scores and model up to date. Call it only between stamps."""
        if len(self._lessons) >= self._batch:
            self._teach()
        else:
            self.answer()

    def scores(self) -> Scores:
        means = [total / self._scored if self._scored else math.nan for total in self._totals]
        model, majority, last = map(math.sqrt, means) if self._classes is None else means
        counts = self._scored, self._unscored, self._late, self._skipped
        metric = "rmse" if self._classes is None else "accuracy"
        return Scores(metric, model, majority, last, *counts)

    def _update_baselines(self, symbol: str, y: Any) -> None:
        self._known += 1
        self._last = self._last_of[symbol] = y
        if self._classes is None:
            mean = self._majority or 0.0
            self._majority = mean + (y - mean) / self._known
        else:
            self._seen[y] += 1
            if self._seen[y] > self._seen.get(self._majority, 0):
                self._majority = y

    def _teach(self) -> None:
        self.answer()
        xs, ys = [ticket.x for ticket in self._lessons], [ticket.y for ticket in self._lessons]
        self.adapter.learn(xs, ys, [ticket.weight for ticket in self._lessons])
        self._lessons.clear()
