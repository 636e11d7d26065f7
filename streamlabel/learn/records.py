"""What a learner hands out."""

import math
from typing import Any

from msgspec import Struct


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

    def __str__(self) -> str:
        form = ".1%" if self.metric == "accuracy" else ".4g"
        counts = {"unscored": self.unscored, "late": self.late, "skipped": self.skipped}
        rest = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        figures = (
            f"{self.metric} {self.model:{form}} on {self.scored:,} labels, "
            f"majority {self.majority:{form}}, last label {self.last_label:{form}}"
        )
        return (figures if self.scored else "no label scored") + (f" ({rest})" if rest else "")
