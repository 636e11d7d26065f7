"""A file of bars to a file of labels, as a user of Polars and ml4t-engineer would write it."""

import sys

import polars as pl
from ml4t.engineer.config import LabelingConfig
from ml4t.engineer.labeling import triple_barrier_labels

source, target = sys.argv[1:]
is_csv = source.endswith(".csv")
bars = pl.read_csv(source, try_parse_dates=True) if is_csv else pl.read_parquet(source)
deviation = pl.col("close").pct_change().ewm_std(span=20, min_samples=20)
widths = (deviation * 2).fill_null(0).clip(1e-12).over("symbol")
labels = triple_barrier_labels(
    bars.with_columns(width=widths),
    LabelingConfig.triple_barrier(
        upper_barrier="width", lower_barrier="width", max_holding_period=10
    ),
    price_col="close",
    open_col="open",
    high_col="high",
    low_col="low",
    timestamp_col="time",
    group_col="symbol",
)
if is_csv:
    # CSV has no type for a duration.
    labels.drop(pl.selectors.duration()).write_csv(target)
else:
    labels.write_parquet(target)
