"""What the labels say of the widths and the cost."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import LabelColumns
from streamlabel.schema import OUTCOMES
from streamlabel.times import DAY, HOUR, SECOND, duration_nanoseconds, format_duration

#: Fewer labels than this say nothing of the settings.
_FEWEST_LABELS = 100
_PROFIT, _TIMEOUT = map(OUTCOMES.index, ("profit", "timeout"))


class OutcomeCounts:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._counts: Counter[str] = Counter()
        #: Some windows have a horizon of their own, so the setting says nothing of their length.
        self.has_own_horizons = False
        horizon = config.horizon
        if config.every and isinstance(horizon, int):
            horizon = config.every * horizon
        self._is_timed = isinstance(horizon, timedelta)
        length = duration_nanoseconds(horizon) if isinstance(horizon, timedelta) else horizon
        #: A tenth of the horizon, and how many windows were touched after each unit of time in it.
        self._soon = length // 10
        units = (SECOND, 60 * SECOND, HOUR, DAY) if self._is_timed else (1, 10**3, 10**6)
        self._unit = next(unit for unit in units if self._soon // unit <= 10**5)
        self._touches = np.zeros(self._soon // self._unit + 1, np.int64)
        #: The fields that `add` reads.
        self.fields = ["outcome", *(["start", "end"] if self._is_timed else ["bars"])]
        self.fields += ["net"] * bool(config.cost)

    def add(self, labels: LabelColumns) -> None:
        outcome = labels.fields["outcome"]
        touched = outcome < _TIMEOUT
        self._counts["labels"] += int(np.count_nonzero(outcome <= _TIMEOUT))
        self._counts["touches"] += int(np.count_nonzero(touched))
        if self._config.cost:
            gains = labels.fields["net"][outcome == _PROFIT]
            self._counts["profits"] += len(gains)
            self._counts["cost"] += int(np.count_nonzero(gains <= 0))
        if self._is_timed:
            lengths = (labels.fields["end"] - labels.fields["start"]) * labels.tick
        else:
            lengths = labels.fields["bars"]
        soon = lengths.compress(touched & (lengths <= self._soon))
        self._touches += np.bincount(soon // self._unit, minlength=len(self._touches))

    def findings(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """Each kind, how many labels it concerns, and the figures that its words need."""
        counts = self._counts
        labels = counts["labels"]
        if labels < _FEWEST_LABELS:
            return
        early = int(self._touches.sum())
        if self._soon and not self.has_own_horizons and early / labels >= 0.9:
            middle = int(self._touches.cumsum().searchsorted(labels / 2)) * self._unit
            median = f"{middle:,} bar{'s' * (middle != 1)}"
            if self._is_timed:
                median = format_duration(timedelta(microseconds=middle // 1000))
            yield "narrow_widths", early, {"share": early / labels, "median": median}
        if self._config.profit and self._config.stop and not counts["touches"]:
            yield "wide_widths", labels, {}
        if 10 * counts["cost"] > counts["profits"]:
            yield "cost", counts["cost"], {"share": counts["cost"] / counts["profits"]}
