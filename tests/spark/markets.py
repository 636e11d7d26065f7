"""Seeded bars, and the comparison with `sl.label`."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.markets import assert_identical


def market(symbols=5, length=200, step="1min", start="2024-03-10 05:00", seed=0):
    """Bars in order of time. By default they span the hour that New York's clocks skip."""
    random, shape = np.random.default_rng(seed), (length, symbols)
    close = 100 * np.exp(random.normal(0, 0.01, shape).cumsum(axis=0)).ravel()
    times = pd.date_range(start, periods=length, freq=step, tz="UTC", unit="us")
    return pd.DataFrame(
        {
            "symbol": np.tile([f"S{number}" for number in range(symbols)], length),
            "time": times.repeat(symbols),
            "open": close * random.uniform(0.995, 1.005, close.size),
            "high": close * random.uniform(1, 1.01, close.size),
            "low": close * random.uniform(0.99, 1, close.size),
            "close": close,
        }
    )


def with_every_field(bars, seed=0):
    """Holes, misprints, rolls, a last bar for S0, own volatility and own terms."""
    random = np.random.default_rng(seed)

    def at_times(share, values):
        return np.where(random.random(len(bars)) < share, values, np.nan)

    bars = bars.assign(
        high=bars["high"].mask(bars.index % 199 == 100, bars["high"] * 100),
        volume=random.integers(1, 100, len(bars)).astype(float),
        volatility=at_times(0.9, random.uniform(0.005, 0.02, len(bars))),
        roll=at_times(0.005, 0.5),
        after_gap=random.random(len(bars)) < 0.005,
        final=bars.index == bars.index[bars["symbol"] == "S0"][-20],
        profit_price=at_times(0.1, bars["close"] * 1.02),
        stop_price=at_times(0.1, bars["close"] * 0.98),
        rsi=random.random(len(bars)),
    )
    return bars[bars["final"] | (random.random(len(bars)) > 0.02)]


def shuffled(bars, seed=0):
    return bars.sample(frac=1, random_state=seed).reset_index(drop=True)


def to_arrow(bars):
    return pa.Table.from_pandas(bars, preserve_index=False)


def assert_same(found, expected):
    """An Arrow table holds exactly these labels: to the bit, in their types, in any order."""
    assert len(expected) > 0
    assert found.column_names == expected.columns.tolist()
    keys = [name for name in ("symbol", "start", "nth") if name in expected]
    found = found.sort_by([(key, "ascending") for key in keys]).to_pandas(date_as_object=False)
    for name, wanted in expected.items():
        if wanted.dtype.kind in "ifb":
            assert found[name].dtype == wanted.dtype, name
    assert_identical(found, expected)
