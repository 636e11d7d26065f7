"""pandas' resampling, which a user would otherwise run before labelling."""

import numpy as np
import pandas as pd

from benchmarks.agreement import Answer
from benchmarks.inputs import MINUTE, Market
from benchmarks.sides.job import SPAN, Job

_HORIZON = 10
_PARTS = {"open": "first", "high": "max", "low": "min", "close": "last"}


def hourly(market: Market, **_: bool) -> Job:
    bars = market.frame()

    def answer(hours: pd.DataFrame) -> Answer:
        ends = hours.index.to_numpy(np.int64) + 60 * MINUTE
        found = {
            "at": market.time.searchsorted(ends) - 1,
            "entry": hours["close"].to_numpy(),
            "volatility": hours["close"].pct_change().ewm(span=SPAN).std().to_numpy(),
        }
        # Nothing shows that the last hour is over.
        return {name: values[SPAN : -_HORIZON - 1] for name, values in found.items()}

    return Job(lambda: bars.resample("1h").agg(_PARTS), answer)  # type: ignore[arg-type]
