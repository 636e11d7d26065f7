"""Scores the predictions that were made at entry: in total, of late, and for drift."""

import math
from collections import deque
from statistics import fmean, variance
from typing import Any

from msgspec.structs import replace

from streamlabel.learn import stored
from streamlabel.learn.evidence import Evidence
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.stored import State

#: The rolling scores cover this many labels.
ROLLING = 1000
#: A drift of this many standard errors is not chance.
DRIFT_ALARM = 4.0

_LEAST_IN_BLOCK = 50
_RECENT_BLOCKS = 20
_EARLIER_BLOCKS = 100
_STORED = ("_totals", "_scored", "unscored", "late", "skipped", "in_sample")


class Scoreboard:
    def __init__(self, is_regressor: bool) -> None:
        self._is_regressor = is_regressor
        #: Hits or squared errors: of the model, the majority and the last label.
        self._totals = [0.0, 0.0, 0.0]
        #: The latest labels' three figures, then their start, `known` and target. Release 0.2.0
        #: stored only the figures, and without its times a label is no evidence.
        self._latest: deque[tuple[Any, ...]] = deque(maxlen=ROLLING)
        self._evidence = Evidence(is_regressor)
        self._scored = 0
        self.unscored = 0
        self.late = 0
        self.skipped = 0
        self.in_sample = 0
        self._drift = _Drift()

    def state(self) -> State:
        return {
            **stored.attributes(self, _STORED),
            "latest": list(self._latest),
            "evidence": self._evidence.state(),
            "drift": stored.attributes(self._drift, _Drift.STORED),
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        self._latest.extend(map(tuple, state.get("latest", ())))
        if "evidence" in state:
            self._evidence.restore(state["evidence"])
        stored.set_attributes(self._drift, _Drift.STORED, state.get("drift", {}))

    def score(self, made: Prediction, y: Any, known: int) -> None:
        if made.prediction is None or made.majority is None:
            self.unscored += 1
            return
        if self._is_regressor:
            model = float(made.prediction - y) ** 2
            majority = float(made.majority - y) ** 2
            last_label = float(made.last_label - y) ** 2
            loss = model
            target = float(y)
        else:
            model = 1.0 if made.prediction == y else 0.0
            majority = 1.0 if made.majority == y else 0.0
            last_label = 1.0 if made.last_label == y else 0.0
            loss = 1.0 - model
            target = 0.0
        self._scored += 1
        totals = self._totals
        totals[0] += model
        totals[1] += majority
        totals[2] += last_label
        start = made.start
        self._latest.append((model, majority, last_label, start, known, target))
        self._evidence.add(model, majority, last_label, start, known, target)
        self._drift.add(loss, start, known)

    def total(self) -> Scores:
        counts = self._scored, self.unscored, self.late, self.skipped
        scores = self._scores(self._totals, self._evidence, *counts)
        return replace(scores, in_sample=self.in_sample)

    def rolling(self) -> Scores:
        totals = [sum(row[place] for row in self._latest) for place in range(3)]
        evidence = Evidence(self._is_regressor)
        for row in self._latest:
            if len(row) > len(totals):
                evidence.add(*row)
        return self._scores(totals, evidence, len(self._latest), unscored=0, late=0, skipped=0)

    def drift(self) -> float:
        return self._drift.standard_errors()

    def _scores(
        self,
        totals: list[float],
        evidence: Evidence,
        scored: int,
        unscored: int,
        late: int,
        skipped: int,
    ) -> Scores:
        metric = "accuracy"
        means = [total / (scored or math.nan) for total in totals]
        if self._is_regressor:
            metric = "rmse"
            means = [math.sqrt(mean) for mean in means]
        model, majority, last_label = means
        counts = scored, unscored, late, skipped
        return Scores(metric, model, majority, last_label, *counts, *evidence.margin())


class _Drift:
    """Compares the model's latest losses with those before.

    Overlapping windows and symbols that move together err together, so a detector that took labels
    for independent trials would cry wolf. This one takes the mean losses of blocks, and a block
    lasts until a window that opened within it has resolved.
    """

    STORED = ("_blocks", "_sum", "_count", "_opened")

    def __init__(self) -> None:
        self._blocks: list[float] = []
        self._sum = 0.0
        self._count = 0
        self._opened = 0

    def add(self, loss: float, start: int, known: int) -> None:
        if not self._count:
            self._opened = known
        self._sum += loss
        self._count += 1
        if self._count >= _LEAST_IN_BLOCK and start > self._opened:
            self._blocks.append(self._sum / self._count)
            del self._blocks[: -(_EARLIER_BLOCKS + _RECENT_BLOCKS)]
            self._sum = 0.0
            self._count = 0

    def standard_errors(self) -> float:
        """Above 0 where the model has got worse. NaN until there are enough blocks."""
        earlier = self._blocks[:-_RECENT_BLOCKS]
        recent = self._blocks[-_RECENT_BLOCKS:]
        if len(earlier) < _RECENT_BLOCKS or not math.isfinite(sum(self._blocks)):
            return math.nan
        error = math.sqrt(variance(earlier) / len(earlier) + variance(recent) / len(recent))
        return (fmean(recent) - fmean(earlier)) / (error or math.nan)
