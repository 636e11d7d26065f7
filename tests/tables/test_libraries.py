"""Polars, Arrow and DuckDB give the labels that pandas does, in a table of their own kind."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamlabel as sl
from tests.markets import FIXED, assert_identical, random_bars

BARS = random_bars(4, symbols=["B", "A", "C"]).sample(frac=1, random_state=0, ignore_index=True)
BARS["rsi"] = np.arange(len(BARS)) / 7
BARS["regime"] = np.where(BARS["side"] > 0, "up", "down")
FEATURES = ["rsi", "regime"]

LIBRARIES = {
    "arrow": (pa.Table.from_pandas, pa.Table),
    "batch": (pa.RecordBatch.from_pandas, pa.Table),
    "polars": (pl.from_pandas, pl.DataFrame),
    "lazy": (lambda bars: pl.from_pandas(bars).lazy(), pl.DataFrame),
    "categories": (lambda b: pl.from_pandas(b).cast({"symbol": pl.Categorical}), pl.DataFrame),
    "duckdb": (duckdb.from_df, pa.Table),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_label(library):
    convert, kind = LIBRARIES[library]
    labels = sl.label(convert(BARS), features=FEATURES, horizon="9h")
    assert type(labels) is kind
    assert_identical(labels.to_pandas(), sl.label(BARS, features=FEATURES, horizon="9h"))
    assert len(sl.label(convert(BARS[:0].astype({"symbol": "string"})))) == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_update_many_holds_features_from_chunk_to_chunk(library):
    convert, kind = LIBRARIES[library]
    ours = sl.Labeler()
    theirs = sl.Labeler()
    bars = BARS.sort_values("time")
    for first in range(0, len(bars), 250):
        chunk = bars[first : first + 250].reset_index(drop=True)
        labels = ours.update_many(convert(chunk), features=FEATURES)
        assert type(labels) is kind
        assert_identical(labels.to_pandas(), theirs.update_many(chunk, features=FEATURES))


@pytest.mark.parametrize("time", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo")])
def test_labels_join_to_a_polars_frame(time):
    days = [datetime.date(2024, 1, day) for day in range(1, 29)]
    prices = [decimal.Decimal(f"{100 + 3 * (day % 4)}.10") for day in range(28)]
    bars = pl.DataFrame({"symbol": "A", "date": days, "close": prices}).cast({"date": time})
    for labels in (sl.label(bars, **FIXED), sl.Labeler(**FIXED).update_many(bars)):
        joined = labels.join(bars, left_on=["symbol", "start"], right_on=["symbol", "date"])
        assert joined["entry"].to_list() == [float(price) for price in joined["close"]]
        assert len(joined) == 27


def test_row_is_the_place_in_the_input():
    labels = sl.label(BARS, columns=["row", "entry"])
    entered = BARS.iloc[labels["row"]]
    assert entered["close"].tolist() == labels["entry"].tolist() != []
    assert entered["symbol"].tolist() == labels["symbol"].tolist()


@pytest.mark.parametrize("columns", ["close", ["close", "high", "low"]])
def test_row_of_a_frame_with_a_column_for_each_symbol(columns):
    bars = BARS.pivot(index="time", columns="symbol")[columns][::-1]
    for labels in (sl.label(bars, columns="row"), sl.Labeler().update_many(bars, columns="row")):
        assert bars.index[labels["row"]].tolist() == labels["start"].tolist() != []


def test_row_is_minus_one_for_an_entry_in_an_earlier_chunk():
    bars = BARS.sort_values("time")
    labeler = sl.Labeler()
    labeler.update_many(bars[:400])
    labels = labeler.update_many(bars[400:], columns=["row"])
    earlier = labels["start"] < bars["time"].iloc[400]
    assert set(labels["row"][earlier]) == {-1}
    later = labels[labels["row"] >= 0]
    assert bars["time"][400:].iloc[later["row"]].tolist() == later["start"].tolist() != []


def test_a_bad_bar_of_a_wide_frame_has_the_frames_row():
    bars = pd.DataFrame({"A": [1.0, 2, 3], "B": [1.0, -2, 3]}, pd.date_range("2024", periods=3))
    with pytest.raises(sl.BarError) as caught:
        sl.label(bars)
    assert caught.value.row == 1
