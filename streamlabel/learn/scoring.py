"""Scores the predictions that were made at entry: in total, by fit, of late, and for drift."""

import math
from collections import deque
from statistics import fmean, variance
from typing import Any

from msgspec.structs import replace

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


class Tally:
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
        self.versions: dict[str, Tally] = {}
        self.restart()

    def restart(self) -> None:
        """Begin afresh, but for the scores of each version."""
        self._total = Tally(self._is_regressor)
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
        """Count it only for the fit that made it. Returns its row of a `Tally`, if it has one."""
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

    def tally(self, version: str) -> Tally:
        if version not in self.versions:
            self.versions[version] = Tally(self._is_regressor)
            if len(self.versions) > MOST_VERSIONS:
                del self.versions[next(iter(self.versions))]
        return self.versions[version]

    def total(self) -> Scores:
        scores = self._total.scores(self.unscored, self.late, self.skipped)
        return replace(scores, in_sample=self.in_sample)

    def rolling(self) -> Scores:
        tally = Tally(self._is_regressor)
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

    def standard_errors(self) -> float:
        """Above 0 where the model has got worse. NaN until there are enough blocks."""
        earlier = self._blocks[:-_RECENT_BLOCKS]
        recent = self._blocks[-_RECENT_BLOCKS:]
        if len(earlier) < _RECENT_BLOCKS or not math.isfinite(sum(self._blocks)):
            return math.nan
        error = math.sqrt(variance(earlier) / len(earlier) + variance(recent) / len(recent))
        return (fmean(recent) - fmean(earlier)) / (error or math.nan)
