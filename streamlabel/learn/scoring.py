"""Scores the predictions that were made at entry: in total, by fit, of late, and for drift."""

import math
from collections import deque
from itertools import pairwise
from statistics import fmean, variance
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from streamlabel.engine.columns import Column
from streamlabel.learn import stored
from streamlabel.learn.evidence import Evidence, Margin
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.stored import State

#: The rolling scores cover this many labels.
ROLLING = 1000
#: A drift of this many standard errors is not chance.
DRIFT_ALARM = 4.0
#: Scores are kept for this many versions, and the oldest go first.
MOST_VERSIONS = 100

_LEAST_IN_BLOCK = 50
_RECENT_BLOCKS = 20
_EARLIER_BLOCKS = 100
_STORED = ("unscored", "late", "skipped", "in_sample")


class ScoreSums:
    """The sums behind the scores of some labels."""

    _STORED = ("_totals", "_scored")

    def __init__(self, is_regressor: bool) -> None:
        self._is_regressor = is_regressor
        #: Hits or squared errors: of the model, the majority and the last label.
        self._totals = [0.0, 0.0, 0.0]
        self._scored = 0
        self._evidence = Evidence(is_regressor)
        #: It is slow to work out, and asked for every second.
        self._margin: Margin | None = None

    def state(self) -> State:
        return {**stored.attributes(self, self._STORED), "evidence": self._evidence.state()}

    def restore(self, state: State) -> None:
        stored.set_attributes(self, self._STORED, state)
        if "evidence" in state:
            self._evidence.restore(state["evidence"])

    def add(self, row: tuple[Any, ...]) -> None:
        """A label's three figures, then its start, `known` and target.

        Release 0.2.0 stored only the figures, and without its times a label is no evidence.
        """
        self._scored += 1
        self._margin = None
        totals = self._totals
        totals[0] += row[0]
        totals[1] += row[1]
        totals[2] += row[2]
        if len(row) > 3:
            self._evidence.add(*row)

    def add_many(self, figures: Column, start: Column, known: Column, target: Column) -> None:
        """`add` for the first labels, in order of `known`."""
        self._scored = len(start)
        self._totals = figures.sum(axis=1).tolist()
        self._evidence.add_many(figures, start, known, target)

    def scores(self, unscored: int = 0, late: int = 0, skipped: int = 0) -> Scores:
        metric = "accuracy"
        means = [total / (self._scored or math.nan) for total in self._totals]
        if self._is_regressor:
            metric = "rmse"
            means = [math.sqrt(mean) for mean in means]
        model, majority, last_label = means
        counts = self._scored, unscored, late, skipped
        self._margin = self._margin or self._evidence.margin()
        return Scores(metric, model, majority, last_label, *counts, *self._margin)


class Scoreboard:
    def __init__(self, is_regressor: bool) -> None:
        self._is_regressor = is_regressor
        #: By the fit that made the predictions, in the order of their first labels.
        self.versions: dict[str, ScoreSums] = {}
        self.restart()

    def restart(self) -> None:
        """Begin afresh, but for the scores of each version."""
        self._total = ScoreSums(self._is_regressor)
        self._latest: deque[tuple[Any, ...]] = deque(maxlen=ROLLING)
        self.unscored = 0
        self.late = 0
        self.skipped = 0
        self.in_sample = 0
        self._drift = _Drift()

    def state(self) -> State:
        return {
            **stored.attributes(self, _STORED),
            "latest": list(self._latest),
            **self._total.state(),
            "versions": {version: tally.state() for version, tally in self.versions.items()},
            "drift": stored.attributes(self._drift, _Drift.STORED),
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        self._latest.extend(map(tuple, state.get("latest", ())))
        self._total.restore(state)
        for version, own in state.get("versions", {}).items():
            self.tally(version).restore(own)
        stored.set_attributes(self._drift, _Drift.STORED, state.get("drift", {}))

    def score(self, made: Prediction, y: Any, known: int) -> None:
        row = self.score_version(made, y, known)
        if row is None:
            self.unscored += 1
            return
        self._total.add(row)
        self._latest.append(row)
        self._drift.add(row[0] if self._is_regressor else 1.0 - row[0], made.start, known)

    def score_version(self, made: Prediction, y: Any, known: int) -> tuple[Any, ...] | None:
        """Count it only for the fit that made it. Returns its row of `ScoreSums`, if any."""
        if made.prediction is None or made.majority is None:
            return None
        if self._is_regressor:
            model = float(made.prediction - y) ** 2
            majority = float(made.majority - y) ** 2
            last_label = float(made.last_label - y) ** 2
            target = float(y)
        else:
            model = 1.0 if made.prediction == y else 0.0
            majority = 1.0 if made.majority == y else 0.0
            last_label = 1.0 if made.last_label == y else 0.0
            target = 0.0
        row = model, majority, last_label, made.start, known, target
        if made.version is not None:
            self.tally(made.version).add(row)
        return row

    def tally(self, version: str) -> ScoreSums:
        if version not in self.versions:
            self.versions[version] = ScoreSums(self._is_regressor)
            if len(self.versions) > MOST_VERSIONS:
                del self.versions[next(iter(self.versions))]
        return self.versions[version]

    def score_many(
        self, said: Column, y: Column, start: Column, known: Column, versions: pd.Categorical
    ) -> None:
        """`score` for a new board, and labels in order of `known` that all have answers.

        The rows of `said` are the answers of the model, the majority and the last label.
        """
        figures = (said - y) ** 2 if self._is_regressor else (said == y).astype(np.float64)
        target = y if self._is_regressor else np.zeros(len(y))
        self._total.add_many(figures, start, known, target)
        latest = (column[-ROLLING:].tolist() for column in (*figures, start, known, target))
        self._latest.extend(zip(*latest, strict=True))
        self._drift.add_many(figures[0] if self._is_regressor else 1 - figures[0], start, known)
        for code in pd.unique(versions.codes)[-MOST_VERSIONS:]:
            own = np.flatnonzero(versions.codes == code)
            tally = self.tally(versions.categories[code])
            tally.add_many(figures.take(own, axis=1), start[own], known[own], target[own])

    def total(self) -> Scores:
        scores = self._total.scores(self.unscored, self.late, self.skipped)
        return replace(scores, in_sample=self.in_sample)

    def rolling(self) -> Scores:
        tally = ScoreSums(self._is_regressor)
        for row in self._latest:
            tally.add(row)
        return tally.scores()

    def drift(self) -> float:
        return self._drift.standard_errors()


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

    def add_many(self, loss: Column, start: Column, known: Column) -> None:
        """`add` for the first labels, in order of `known`."""
        # No label starts after it is known, so no block ends before this place.
        latest_start = np.maximum.accumulate(start)
        edges = [0]
        while (first := edges[-1]) < len(loss):
            opened = known[first]
            last = max(first + _LEAST_IN_BLOCK - 1, int(latest_start.searchsorted(opened, "right")))
            while last < len(loss) and start[last] <= opened:
                last += 1
            if last >= len(loss):
                self._opened = int(opened)
                break
            edges.append(last + 1)
        kept = pairwise(edges[-(_EARLIER_BLOCKS + _RECENT_BLOCKS) - 1 :])
        self._blocks = [float(loss[first:stop].mean()) for first, stop in kept]
        self._sum = float(loss[edges[-1] :].sum())
        self._count = len(loss) - edges[-1]

    def standard_errors(self) -> float:
        """Above 0 where the model has got worse. NaN until there are enough blocks."""
        earlier = self._blocks[:-_RECENT_BLOCKS]
        recent = self._blocks[-_RECENT_BLOCKS:]
        if len(earlier) < _RECENT_BLOCKS or not math.isfinite(sum(self._blocks)):
            return math.nan
        error = math.sqrt(variance(earlier) / len(earlier) + variance(recent) / len(recent))
        return (fmean(recent) - fmean(earlier)) / (error or math.nan)
