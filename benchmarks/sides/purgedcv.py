"""purgedcv's combinatorial folds."""

from typing import Any

import pandas as pd
from purgedcv import CombinatorialPurgedCV

from benchmarks.inputs import Market
from benchmarks.sides.job import Job, fold_rows


def folds(market: Market) -> Job:
    labels = market.labels()
    ends = labels["end"] + pd.Timedelta(1, "ns")

    def run() -> list[Any]:
        splitter = CombinatorialPurgedCV(
            6, 2, prediction_times=labels["start"], evaluation_times=ends
        )
        return list(splitter.split(labels))

    return Job(run, lambda found: fold_rows(found, len(labels)))
