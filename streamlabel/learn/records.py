"""What a learner hands out."""

import math
from typing import Any

from msgspec import Struct

from streamlabel.verdicts import Verdict, judge


class Prediction(Struct, gc=False):
    """What the model and the baselines said when a window opened. None means no answer yet."""

    symbol: str
    start: int
    nth: int = 0
    side: int = 1
    entry: float = math.nan
    upper: float = math.nan
    lower: float = math.nan
    prediction: Any = None
    #: Of the class 1, which is a profit for `label` and a winning bet for `meta`.
    probability: float = math.nan
    #: The commonest target known at entry; for a regressor, the mean.
    majority: Any = None
    #: The symbol's latest target known at entry, or else any symbol's.
    last_label: Any = None
    #: The model already knew a label from after `start`, so this prediction is never scored.
    late: bool = False
    #: The window's. It places the stop under `entry="next_open"`, where the prices are still NaN.
    volatility: float = math.nan
    #: Which fit said it. Under `refit`, that is the fit's time, and otherwise when it went live.
    version: str | None = None
    #: When it was first made, in nanoseconds by the wall clock.
    made_at: int | None = None
    #: The fit may have been trained on this window, so this prediction is never scored.
    in_sample: bool = False


class Scores(Struct, frozen=True):
    """The model beside two baselines, all on the same windows and all as known at entry."""

    #: "accuracy", or "rmse" for a regressor.
    metric: str
    model: float
    majority: float
    last_label: float
    scored: int
    #: Learned only: the model had no answer yet, or the entry was not seen.
    unscored: int
    #: Learned only: the entry came after a later label had been learned.
    late: int
    #: Neither learned nor scored: features were missing, or the target is not among `classes`.
    skipped: int
    #: By how much the model beats the better baseline, in the metric's units. Above 0 is better.
    margin: float = math.nan
    #: The margin's standard error, which allows for windows that overlap and for symbols that move
    #: together. NaN while the labels cover too little time.
    error: float = math.nan
    #: The labels behind the margin: all that were scored, but for those of release 0.2.0 or before.
    judged: int = 0
    #: Not scored, since the model may have been fitted on them, and the rule for that in words.
    in_sample: int = 0
    reason: str | None = None

    @property
    def verdict(self) -> Verdict:
        """One of "skill", "could be luck", "worse than luck" and "too little evidence"."""
        return judge(self.margin, self.error)

    def __str__(self) -> str:
        if not self.in_sample:
            return self._summary()
        return f"{self._summary()}\n{self.in_sample:,} labels are left out: {self.reason}"

    def _summary(self) -> str:
        form = ".1%" if self.metric == "accuracy" else ".4g"
        counts = {"unscored": self.unscored, "late": self.late, "skipped": self.skipped}
        rest = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        figures = (
            f"{self.metric} {self.model:{form}} on {self.scored:,} labels, "
            f"majority {self.majority:{form}}, last label {self.last_label:{form}}"
        )
        rest = f" ({rest})" if rest else ""
        if not self.scored:
            return f"no label scored{rest}"
        return f"{figures}{rest}\n{self.verdict}: {self._grounds()}"

    def _grounds(self) -> str:
        labels = "the labels"
        if self.judged < self.scored:
            labels = f"the {self.judged:,} labels since the upgrade"
        if math.isnan(self.error):
            return f"{labels} cover too little time to tell skill from luck"
        margin = f"{abs(self.margin):.3g}"
        error = f"{self.error:.3g}"
        if self.metric == "accuracy":
            margin = f"{100 * abs(self.margin):.2f} points"
            error = f"{100 * self.error:.2f}"
        place = "behind" if self.margin < 0 else "ahead of"
        grounds = f"{margin} {place} the better baseline, with a standard error of {error}"
        return grounds if self.judged == self.scored else f"{grounds}, on {labels}"
