"""pymlfinance, whose functions are written in Rust."""

from typing import Any

import numpy as np
from pymlfinance import labeling, sampling

from benchmarks.agreement import Answer
from benchmarks.inputs import Market
from benchmarks.sides.job import Job


def trends(market: Market, shortest: int, longest: int) -> Job:
    close = market.close[0]

    def answer(found: list[Any]) -> Answer:
        whole = found[: len(close) - longest + 1]  # it also labels windows that are cut short
        return {
            "at": np.arange(len(whole)),
            "t_value": np.array([trend.t_stat for trend in whole]),
            "label": np.array([trend.label for trend in whole]),
            "bars": np.array([trend.best_window for trend in whole]),
        }

    return Job(lambda: labeling.trend_scanning_labels(close, None, longest, shortest), answer)


def bootstrap(market: Market) -> Job:
    lengths = market.fields["bars"][0].tolist()
    events = [(row + 1, row + length) for row, length in enumerate(lengths)]
    bars = len(events) + max(lengths)
    matrix = sampling.get_indicator_matrix(events, bars)

    def answer(draws: list[int]) -> Answer:
        uniqueness = np.asarray(sampling.average_uniqueness(events, bars))
        return {"at": np.arange(len(draws)), "uniqueness": uniqueness}

    return Job(lambda: sampling.seq_bootstrap(matrix, len(events), 0), answer)
