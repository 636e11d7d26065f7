"""RiskLabAI's sequential bootstrap."""

import numpy as np
import pandas as pd
from RiskLabAI.data.weights import sample_weights

from benchmarks.agreement import Answer
from benchmarks.inputs import Array, Market
from benchmarks.sides.job import Job


def bootstrap(market: Market) -> Job:
    lengths = market.fields["bars"][0]
    starts = np.arange(len(lengths))
    bars = np.arange((starts + lengths).max() + 1)[:, None]
    matrix = ((bars > starts) & (bars <= starts + lengths)).astype(float)

    def answer(draws: Array) -> Answer:
        uniqueness = sample_weights.calculate_average_uniqueness(pd.DataFrame(matrix))
        return {"at": np.arange(len(draws)), "uniqueness": uniqueness.to_numpy()}

    return Job(lambda: sample_weights.sequential_bootstrap(matrix, random_state=0), answer)
