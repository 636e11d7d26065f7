"""Signals, own inputs and the ways in and out of a trade, on cases whose answers are plain."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import streamlabel as sl
from tests.markets import (
    FIXED,
    as_frame,
    assert_identical,
    by_start,
    closes,
    confirmed,
    feed,
    untidy_case,
)

DAYS = closes(*[100] * 6)["time"]


def test_entry_at_the_next_open():
    bars = closes(100, 107, open=[100, 105], high=[100, 107.5], low=[100, 104])
    label = sl.label(bars, **FIXED, entry="next_open").iloc[0]
    assert (label["start"], label["entry"], label["bars"]) == (DAYS[0], 105, 1)
    assert (label["outcome"], label["exit"]) == ("profit", approx(107.1))
    with pytest.raises(sl.BarError, match="no open"):
        sl.label(bars.drop(columns="open"), **FIXED, entry="next_open")


def test_a_trailing_stop_can_be_a_gain():
    bars = closes(100, 104, 103, high=[100, 105, 104], low=[100, 100, 102])
    label = sl.label(bars, **FIXED, profit=10, trail=True, columns=sl.schema.LABEL_COLUMNS).iloc[0]
    assert (label["outcome"], label["label"]) == ("stop", 1)
    assert label["exit"] == label["lower"] == approx(105 * 0.98)
    assert label["score"] == approx(0.29)


def test_a_missing_forecast_opens_nothing():
    bars = closes(100, 100, 100, 110, garch=[0.01, np.nan, 0.2, 0.01])
    labels = sl.label(bars, volatility="given", fields={"volatility": "garch"})
    assert labels[["start", "upper"]].to_numpy().tolist() == [[DAYS[0], 102]]
    with pytest.raises(sl.InputError, match="needs a volatility column"):
        sl.label(bars, volatility="given")


def test_a_column_named_volatility_is_left_alone_under_other_settings():
    bars = closes(100, 110, volatility=["low", "high"])
    assert len(sl.label(bars, **FIXED)) == 1


@pytest.mark.parametrize("events", ["every_bar", "cusum", "signal"])
def test_no_side_is_no_bet_and_own_terms_count_under_any_events(events):
    bars = closes(100, 110, 120, 130, 140, 141, side=[0, 0, np.nan, -1, 1, 0], horizon=1, stop=30)
    labels = sl.label(confirmed(bars), **FIXED, events=events, stop=1, horizon=50)
    assert labels[["side", "outcome"]].to_numpy().tolist() == [[-1, "timeout"], [1, "timeout"]]


@pytest.mark.parametrize("term", [{"stop": 4500}, {"profit": 0.02}])
def test_a_price_or_a_fraction_is_no_width(term, caplog):
    with pytest.raises(sl.BarError, match=r"stop_price.*volatility"):
        sl.label(confirmed(closes(4600, 4610, **term)))
    sl.Config(**term)
    assert "stop_price" in caplog.text or "volatility = 1" in caplog.text


def test_every_signal_comes_back():
    signals = pd.DataFrame(
        {
            "time": [DAYS[0] + pd.Timedelta(hours=hours) for hours in (0, 30, 30, 48, 72, 96, 999)],
            "side": [1, 1, 1, 0, 1, -1, 1],
            "stop_price": [None, 99, 99, None, 120, None, None],
            "confidence": range(7),
        }
    )
    bars = closes(100, 100, 100, 98, 98, 98, volatility=[np.nan, *[0.01] * 5], rsi=range(6))
    rules = {"volatility": "given", "signals": signals, "features": ["rsi"]}
    found = sl.label(bars, **rules, unresolved=True).sort_values("confidence")
    reasons = ["warmup", "", "repeat", "no_side", "crossed", "open", "waiting"]
    assert found["reason"].astype(object).fillna("").tolist() == reasons
    assert found["signal_time"].tolist() == signals["time"].tolist()
    [label] = sl.label(bars, **rules).itertuples()
    assert (label.start, label.lower, label.rsi, label.confidence) == (DAYS[2], 99, 2, 1)
    in_polars = sl.label(pl.from_pandas(bars), **rules, unresolved=True).sort("confidence")
    assert in_polars["rsi"].to_list() == [0, 2, None, None, 3, 4, None]


def test_a_series_of_sides_is_a_table_of_signals():
    labels = sl.label(closes(100, 100, 90), **FIXED, signals=pd.Series([-1], DAYS[1:2]))
    assert labels[["start", "outcome", "meta"]].to_numpy().tolist() == [[DAYS[1], "profit", 1]]


@pytest.mark.parametrize(
    ("bars", "signals", "cause"),
    [
        ({}, {"side": None}, "no side"),
        ({}, {"time": [None]}, "no time"),
        ({}, {"side": 2}, "side must be"),
        ({}, {"time": [0]}, "both dates or both integers"),
        ({"symbol": ["A", "B"]}, {}, "symbol column"),
        ({"adj_close": [50, 50]}, {"stop_price": 95}, "raw or adjusted"),
        ({"time": DAYS[:2].dt.tz_convert("Asia/Tokyo")}, {"time": ["2024-01-01"]}, "have no zone"),
    ],
)
def test_signals_that_are_in_doubt_are_refused(bars, signals, cause):
    signals = pd.DataFrame({"time": DAYS[:1], "side": 1} | signals).dropna(axis=1)
    with pytest.raises(sl.SignalError, match=cause):
        sl.label(closes(100, 101).assign(**bars), signals=signals)


@pytest.mark.parametrize("seed", range(40))
def test_signals_give_the_same_bits_early_on_time_and_in_a_table(seed):
    config, bars = untidy_case(seed, size=100)
    config = config.replace(events="signal")
    terms = bars.columns.intersection(sl.schema.TERMS)
    signals = bars[["symbol", "time", *terms]].dropna(subset="side").query("side != 0")
    signals = signals.drop_duplicates(["symbol", "time"])
    signals = signals.assign(time=signals["time"] - pd.Timedelta("10min"))
    bars = bars.drop(columns=terms)
    expected = sl.label(bars, config, signals=signals).drop(columns="signal_time")

    labeler = sl.Labeler(config)
    for signal in signals.to_dict("records"):
        labeler.signal(**{name: value for name, value in signal.items() if pd.notna(value)})
    early = sl.Labeler.restore(labeler.snapshot())
    assert_identical(by_start(as_frame(feed(early, bars))), expected)
    columns = [*expected.columns, "nth"]
    assert_identical(by_start(labeler.update_many(bars, columns=columns)), expected)


def test_a_late_signal_may_enter_on_the_next_bar():
    labeler = sl.Labeler(**FIXED, events="signal", late_signal="next")
    feed(labeler, closes(100, 100))
    assert labeler.signal("asset", DAYS[0], 1) is None
    [label] = feed(labeler, closes(100, 100, 100, 110)[2:])
    assert (label.start, label.signal_time) == (DAYS[2].value, DAYS[0].value)
