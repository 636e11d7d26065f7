"""Every shape of frame gives the labels of the plain long one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamlabel as sl
from tests.markets import FIXED, assert_identical, closes, random_bars

LONG = random_bars(2, symbols=["B", "A", "C"]).drop(columns="side")
ONE = LONG.query("symbol == 'A'").drop(columns="symbol")
FIELDS = LONG.rename(columns=str.title).pivot(index="Time", columns="Symbol")


@pytest.mark.parametrize(
    "bars",
    [
        LONG.rename(columns={"time": "Date", "symbol": "TICKER", "close": "Close"}),
        LONG.set_index("time"),
        LONG.set_index("symbol"),
        LONG.set_index(["time", "symbol"]),
        LONG.set_index(["symbol", "time"]).rename_axis([None, None]),
        LONG.sample(frac=1, random_state=1),
        LONG[::-1],
        LONG.sort_values(["symbol", "time"]),
        LONG.astype({"symbol": pd.CategoricalDtype(["C", "unused", "A", "B"])}),
        LONG.astype({"symbol": object, "time": object, "close": object}),
        LONG.assign(time=LONG["time"].map(pd.Timestamp.isoformat)),
        LONG.convert_dtypes(),
        pa.Table.from_pandas(LONG).to_pandas(types_mapper=pd.ArrowDtype),
        pd.concat([LONG, LONG[::3]]),
        pd.concat([LONG, LONG[::3].assign(close=np.nan)]),
        FIELDS,
        LONG.rename(columns={"time": "timestamp"}).assign(time="09:30"),
        FIELDS.reset_index(),
        LONG.set_axis(["S", "t", "o", "h", "l", "c"], axis=1),
        LONG.set_axis(["ts_code", "trade_date", "PX_OPEN", "2. high", "Low", "PX_LAST"], axis=1),
        LONG.assign(time=LONG["time"].astype(str)).rename(columns={"time": "when"})[::-1],
        LONG.assign(**{"close(-1)": 1.0}),
        LONG.astype({"time": str}).set_index(["symbol", "time"]).rename_axis([None, None]),
        FIELDS.swaplevel(axis=1).iloc[:, ::-1],
    ],
)
def test_many_symbols(bars):
    expected, before = sl.label(LONG, horizon="7h"), bars.copy()
    assert expected["symbol"].unique().tolist() == ["A", "B", "C"]
    assert_identical(sl.label(bars, horizon="7h"), expected)
    streamed = sl.Labeler(horizon="7h").update_many(bars)
    assert streamed["end"][streamed["outcome"] != "timeout"].is_monotonic_increasing
    assert_identical(streamed.sort_values(["symbol", "start"]), expected)
    assert bars.equals(before)


@pytest.mark.parametrize(
    "bars",
    [
        FIELDS["Close"],
        FIELDS["Close"].iloc[:, ::-1].reset_index(),
        LONG.set_index(["symbol", "time"])["close"],
    ],
)
def test_closes_of_many_symbols(bars):
    assert_identical(sl.label(bars), sl.label(LONG[["symbol", "time", "close"]]))


def test_tickers_may_look_like_bar_columns():
    wide = FIELDS["Close"].set_axis(["LOW", "OPEN", "TS"], axis=1).reset_index()
    assert sl.label(wide)["symbol"].unique().tolist() == ["LOW", "OPEN", "TS"]


def test_a_series_is_named_after_its_symbol():
    series = ONE.set_index("time")["close"]
    assert_identical(sl.label(series), sl.label(ONE[["time", "close"]]))
    assert set(sl.label(series.rename("AAPL"))["symbol"]) == {"AAPL"}
    assert set(sl.label(ONE, symbol="X")["symbol"]) == {"X"}


def test_numeric_symbols_come_back_as_numbers():
    bars = LONG.assign(symbol=LONG["symbol"].map({"A": 10, "B": 9, "C": 200}))
    assert sl.label(bars)["symbol"].unique().tolist() == [9, 10, 200]


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_labels_join_to_their_frame(zone, unit):
    bars = ONE.assign(time=ONE["time"].dt.tz_convert(zone).dt.as_unit(unit))
    settings = {"horizon": "90min", "volatility": "afml"}
    labeler = sl.Labeler(**settings)
    for labels in (sl.label(bars, **settings), labeler.update_many(bars), labeler.open_windows()):
        assert labels["start"].dtype == bars["time"].dtype
        joined = labels.merge(bars, left_on="start", right_on="time")
        assert joined["close"].tolist() == labels["entry"].tolist() != []
    assert_identical(sl.label(bars, **settings)[["ret"]], sl.label(ONE, **settings)[["ret"]])


def test_rows_that_share_a_stamp_are_consecutive_bars_in_either_direction():
    bars = ONE.reset_index(drop=True)
    bars["time"] += pd.to_timedelta(bars.index % 7, "s")  # on whole minutes they would be time bars
    bars.loc[50:200:7, "time"] = bars["time"].shift()
    expected = sl.label(ONE, columns=["bars", "ret"]).drop(columns="start")
    assert_identical(sl.label(bars), expected)
    assert_identical(sl.label(bars[::-1]), expected)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_the_labels_are_an_ordinary_frame(zone):
    labels = sl.label(ONE.assign(time=ONE["time"].dt.tz_convert(zone)))
    ordinary = pd.DataFrame({name: labels[name].copy() for name in labels})
    for frame in (labels, ordinary):
        frame.loc[3, ["ret", "start"]] = [0.5, frame["end"][3]]
    pd.testing.assert_frame_equal(pd.concat([labels, labels]), pd.concat([ordinary, ordinary]))
    pd.testing.assert_frame_equal(labels.T, ordinary.T)


def test_only_the_columns_asked_for():
    assert list(sl.label(ONE, columns=["label", "uniqueness"])) == [
        *("symbol", "start", "label", "uniqueness")
    ]
    assert list(sl.label(ONE, cost=0.01))[-3:] == ["ambiguous", "meta", "net"]
    with pytest.raises(sl.ConfigError, match="'lable'"):
        sl.label(ONE, columns=["lable"])
    with pytest.raises(sl.ConfigError, match="weights=True"):
        sl.Labeler().update_many(ONE, columns=["uniqueness"])


@pytest.mark.parametrize("bars", [LONG[:0], ONE[:0], ONE[:1], ONE.assign(close=np.nan)])
def test_too_few_bars_give_an_empty_table(bars):
    for labels in (sl.label(bars), sl.Labeler().update_many(bars)):
        assert labels.empty
        assert list(labels) == list(sl.label(ONE))


@pytest.mark.parametrize(
    ("bars", "cause"),
    [
        (FIELDS["Close"].ffill().stack().dropna().droplevel(1), "most stamps repeat"),
        (ONE.drop(columns="close"), "no close column among 'time', 'open'"),
        (ONE[["time", "open", "low"]], "no close column"),
        (ONE.rename(columns={"close": "Adj Close"}), "basis"),
        (ONE.assign(Close=1.0), "several columns"),
        (ONE.assign(close="n/a"), "close column must hold numbers"),
        (closes(1, 2, -1), "2024-01-03.*difference"),
        (closes(1, np.inf), "infinite"),
        (closes(1, 2, high=[1, 1], low=[1, 2]), "high is below"),
        (closes(1, 2, symbol=["A", None]), "row 1 has no symbol"),
        (closes(1, 2).assign(time=[pd.Timestamp(0), pd.NaT]), "row 1 has no time"),
        (closes(1, 2).assign(time=["01/02/2024", "01/03/2024"]), "'01/02/2024'. Convert a frame's"),
        (closes(1, 2).assign(time=[20240101, 20240102]), "looks like a date"),
        (closes(1, 2).assign(time=[946684800, 946771200]), "epoch in seconds"),
        (closes(1, 2).assign(date="2024-01-01", time=["09:30", "09:31"]), "join the date"),
        (closes(1, 2).assign(time=[pd.Timestamp(0), pd.Timestamp.max]), "outside the years"),
        (closes(2, np.nan, 1, split=[1, 2, 1]), "row 1 has a split"),
        (pd.Series([1.0, 2.0]), "no time column"),
        ([1.0, 2.0], "DataFrame or Series"),
    ],
)
def test_a_frame_that_cannot_be_labelled(bars, cause):
    with pytest.raises(sl.InputError, match=cause):
        sl.label(bars, **FIXED, horizon="2D")


def test_a_large_panel_in_any_order_with_tickers_named_like_fields():
    tickers = ["OPEN", "LOW", "HIGH", *(f"T{number}" for number in range(120))]
    steps = np.random.default_rng(0).normal(0, 0.01, (60, len(tickers)))
    wide = pd.DataFrame(100 + steps.cumsum(0), pd.date_range("2024", periods=60), tickers)
    expected = sl.label(wide.stack())
    for bars in (wide, wide.sort_index(axis=1), wide.assign(**{"Unnamed: 0": 1.0}), wide):
        assert_identical(sl.label(bars), expected)
