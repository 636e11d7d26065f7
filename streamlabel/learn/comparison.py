"""Two learners on the labels that both predicted."""

import json
import math

import numpy as np
import pandas as pd
from msgspec import Struct

from streamlabel.errors import InputError
from streamlabel.learn.evidence import Evidence
from streamlabel.learn.spans import read_known, read_spans, require_columns
from streamlabel.verdicts import Verdict, judge

_KEY = ["symbol", "start", "nth"]


class Comparison(Struct, frozen=True):
    """What `compare` found: both scores, and the margin between them."""

    #: "accuracy", or "rmse" where a prediction is a fraction.
    metric: str
    first: float
    second: float
    #: The labels that both predicted, out of sample.
    scored: int
    #: By how much the first is better, and the standard error of that, as in `Scores`.
    margin: float
    error: float

    @property
    def verdict(self) -> Verdict:
        """On the first learner, with the second as its baseline."""
        return judge(self.margin, self.error)

    def __str__(self) -> str:
        form = ".2%" if self.metric == "accuracy" else ".4g"
        text = (
            f"{self.metric} {self.first:{form}} against {self.second:{form}} "
            f"on {self.scored:,} labels\n{self.verdict}"
        )
        if math.isnan(self.error):
            return text
        margin = f"{self.margin:+{form}}"
        return f"{text}: a margin of {margin}, with a standard error of {self.error:{form}}"


def compare(
    first: pd.DataFrame, second: pd.DataFrame, labels: pd.DataFrame | None = None
) -> Comparison:
    """Score two learners on the labels that both predicted, and say whether the first is better.

    Args:
        first: what `Learner.run` returned, or one learner's rows of `export --predictions`.
        second: the same of the other learner.
        labels: the windows' labels, from `label` or `export`. Stored predictions need them.
    """
    sides = []
    targets = []
    for predictions in first, second:
        require_columns(predictions, ("start", "prediction"))
        targets.append(_target_of(predictions))
        sides.append(_answers(predictions, labels, targets[-1]))
    if targets[0] != targets[1]:
        raise InputError(f"one learner predicts {targets[0]!r}, and the other {targets[1]!r}")
    both = sides[0].merge(sides[1], on=_KEY, suffixes=("", "_2"))
    if both.empty:
        raise InputError("no label has a prediction of both learners that can be scored")
    if (both["y"] != both["y_2"]).any():
        raise InputError("the two learners had different labels for one window: use the same rules")
    answers = both[["prediction", "prediction_2"]].to_numpy()
    truth = both[["y"]].to_numpy()
    is_regressor = answers.dtype.kind == "f" and bool((answers % 1).any())
    # Evidence takes more for better, so squared errors go in with their sign changed.
    gains = -((answers - truth) ** 2) if is_regressor else (answers == truth).astype(float)
    evidence = Evidence(is_regressor=False)
    times = both["start"].tolist(), both["known"].tolist()
    for (own, other), start, known in zip(gains.tolist(), *times, strict=True):
        evidence.add(own, other, other, start, known)
    margin, error, count = evidence.margin()
    if not is_regressor:
        own, other = gains.mean(axis=0).tolist()
        return Comparison("accuracy", own, other, count, margin, error)
    own, other = np.sqrt(-gains.mean(axis=0)).tolist()
    return Comparison("rmse", own, other, count, other - own, error / (own + other or 1))


def _target_of(predictions: pd.DataFrame) -> str:
    if "made_at" not in predictions:
        require_columns(predictions, ("end", "scored"))
        # `run` puts the target just before its own columns.
        return str(predictions.columns[list(predictions).index("prediction") - 1])
    require_columns(predictions, ("model", "name", "target", "classes", "in_sample"))
    if len(predictions[["model", "name", "target"]].drop_duplicates()) != 1:
        raise InputError("give the stored predictions of one model under one set of rules")
    return str(predictions["target"].iloc[0])


def _answers(predictions: pd.DataFrame, labels: pd.DataFrame | None, target: str) -> pd.DataFrame:
    """The predictions that count, each with its window's key, `known` and target `y`."""
    said = predictions["prediction"].to_numpy()
    if "made_at" not in predictions:
        scored = predictions["scored"].to_numpy(bool)
        return _outcomes(predictions, target).assign(prediction=said).loc[scored]
    if labels is None:
        raise InputError("stored predictions hold no labels: give those of `streamlabel export`")
    if "name" in labels:
        labels = labels[labels["name"] == predictions["name"].iloc[0]]
    windows = _windows(predictions.assign(end=predictions["start"])).drop(columns="known")
    answers = windows.assign(prediction=said)[~predictions["in_sample"].to_numpy(bool)]
    answers = answers.merge(_outcomes(labels, target), on=_KEY).dropna()
    classes = predictions["classes"].iloc[0]
    return answers if pd.isna(classes) else answers[answers["y"].isin(json.loads(classes))]


def _outcomes(labels: pd.DataFrame, target: str) -> pd.DataFrame:
    require_columns(labels, ("start", "end", target))
    # A window that is open or censored has no end, and no label to be scored on.
    ended = labels.assign(end=labels["end"].fillna(labels["start"]))
    return _windows(ended).assign(y=labels[target].to_numpy())


def _windows(table: pd.DataFrame) -> pd.DataFrame:
    start, end, _ = read_spans(table)
    symbols = table["symbol"].astype(str).to_numpy() if "symbol" in table else ""
    windows = pd.DataFrame({"symbol": symbols, "start": start, "known": read_known(table, end)})
    if "nth" in table:
        return windows.assign(nth=table["nth"].to_numpy())
    return windows.assign(nth=windows.groupby(["symbol", "start"]).cumcount())
