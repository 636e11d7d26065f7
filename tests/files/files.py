"""Small files, and what they should read as."""

import numpy as np
import pandas as pd
import pyarrow as pa

import streamlabel as sl
from streamlabel.files.bars import until_settled
from streamlabel.files.labelling import Labelling

FIELDS = ["open", "high", "low", "close", "volume"]


def read(folder, text, name="X.csv", **options):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return sl.read_bars(path, **options)


def in_chunks(history, config, columns=None, **more):
    """The labels as the command makes them."""
    labelling = Labelling(history, config, columns, **more)
    table = pa.concat_tables(until_settled(lambda: list(labelling.tables())))
    return table.to_pandas().astype({"symbol": str})


def as_frame(tables):
    """The chunks of `History.in_time_order` as one frame."""
    frames = [
        pd.DataFrame(
            {"symbol": np.array(own.symbols)[own.codes], "time": own.clock.times(own.time)}
            | own.fields
        )
        for own in tables
    ]
    return pd.concat(frames)


def comparable(labels):
    return labels.astype({"outcome": str})


def stamps(bars):
    return [time.isoformat().removesuffix("+00:00") for time in bars.time]


def random_bars(rows, symbols=("A",), seed=0, ties=False):
    """In time order, with prices of full precision."""
    random = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(random.normal(0, 0.01, rows)))
    steps = np.full(rows, 60)
    if ties:  # as dollar bars have: on a regular grid they would be conflicts
        steps = (random.random(rows) > 0.1) * (31 + np.arange(rows) * 7 % 59)
    return pd.DataFrame(
        {
            "symbol": random.choice(symbols, rows),
            "time": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(steps.cumsum(), "s"),
            "open": close * random.uniform(0.995, 1.005, rows),
            "high": close * random.uniform(1.005, 1.02, rows),
            "low": close * random.uniform(0.98, 0.995, rows),
            "close": close,
            "volume": random.integers(1, 1000, rows).astype(float),
        }
    ).astype({"time": "datetime64[ns, UTC]"})


def assert_same(one, other):
    """To the bit, whatever the symbols' type."""
    one, other = (f.astype({"symbol": str}).reset_index(drop=True) for f in (one, other))
    pd.testing.assert_frame_equal(one, other, check_exact=True)
