"""purgedcv's combinatorial folds and deflated Sharpe ratio."""

from typing import Any

import numpy as np
import pandas as pd
from purgedcv import CombinatorialPurgedCV, deflated_sharpe_ratio

from benchmarks.inputs import Market
from benchmarks.sides.job import Job, fold_rows, held_returns


def folds(market: Market) -> Job:
    labels = market.labels()
    ends = labels["end"] + pd.Timedelta(1, "ns")

    def run() -> list[Any]:
        splitter = CombinatorialPurgedCV(
            6, 2, prediction_times=labels["start"], evaluation_times=ends
        )
        return list(splitter.split(labels))

    return Job(run, lambda found: fold_rows(found, len(labels)))


def deflated(market: Market, sharpes: list[float]) -> Job:
    returns = held_returns(market)
    return Job(
        lambda: deflated_sharpe_ratio(returns, len(sharpes), float(np.var(sharpes, ddof=1))),
        lambda ratio: {"at": np.zeros(1), "ratio": np.array([ratio])},
    )
