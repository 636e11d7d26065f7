import math

import pandas as pd
import pytest
from pytest import approx

import streamlabel as sl
from tests.markets import FIXED, as_frame, assert_identical, by_start, closes, feed


def two_bars(first, high, low):
    return closes(100, 100, open=[100, first], high=[100, high], low=[100, low])


@pytest.mark.parametrize(
    ("bars", "settings", "answer"),
    [
        (closes(100, 97, 103), {}, {"outcome": "stop", "bars": 1, "exit": 97}),
        (closes(100, 98.5, 104), {"profit": 3, "stop": 1}, {"outcome": "stop", "bars": 1}),
        (
            closes(100, 101.5, 101.5),
            {"horizon": 2},
            {"outcome": "timeout", "label": 0, "score": approx(0.75)},
        ),
        (
            closes(100, 102),
            {"horizon": 1, "profit": 3, "stop": 1},
            {"outcome": "timeout", "score": approx(2 / 3)},
        ),
        (two_bars(100, 101, 97), {}, {"outcome": "stop", "exit": 98}),
        (two_bars(95, 103, 94), {}, {"outcome": "stop", "exit": 95, "ambiguous": False}),
        (
            closes(0, -0.05, 0.12),
            {"returns": "difference", "volatility": 0.05},
            {"outcome": "profit", "bars": 2},
        ),
        (two_bars(100, 102, 98), {}, {"outcome": "stop", "exit": 98, "ambiguous": True}),
        (two_bars(100, 102, 98), {"tie": "profit"}, {"outcome": "profit", "exit": 102}),
        (two_bars(100, 102, 98), {"touch": "close", "horizon": 1}, {"outcome": "timeout"}),
        (closes(100, 97, side=[-1, 0]), {}, {"outcome": "profit", "ret": approx(0.03)}),
        (closes(100, 99.5), {"horizon": 1, "timeout": "sign"}, {"label": -1, "outcome": "timeout"}),
        (closes(100, 99), {"horizon": 1, "stop": 0}, {"score": approx(-0.5)}),
        (closes(100, 99), {"horizon": 1, "stop": 0, "profit": 0}, {"score": -1}),
        (closes(100, 100), {"horizon": 1, "stop": 0, "profit": 0}, {"score": 0}),
        (closes(100, 100, 101, 100), {"horizon": "36h"}, {"bars": 1, "exit": 100}),
        (closes(100, 100, 101), {"horizon": "36h", "deadline": "next_bar"}, {"exit": 101}),
        (closes(100, 100, 100), {"horizon": "1D"}, {"bars": 1}),
    ],
)
def test_the_first_window(bars, settings, answer):
    labels = sl.label(bars, **FIXED | settings)
    assert labels["start"][0] == bars["time"][0]
    assert labels.iloc[0][list(answer)].to_dict() == answer
    assert_identical(by_start(as_frame(feed(sl.Labeler(**FIXED | settings), bars))), labels)


def test_a_barrier_that_is_off_is_nan():
    label = sl.label(closes(100, 50), **FIXED, profit=0).iloc[0]
    assert math.isnan(label["upper"])
    assert label["lower"] == 98


def test_an_unresolved_window_stays_open_and_is_no_timeout():
    labeler = sl.Labeler(**FIXED)
    assert labeler.update_many(closes(100, 101, 100)).empty
    assert labeler.open_windows()["bars"].tolist() == [2, 1, 0]


def test_uniqueness_of_three_overlapping_windows():
    labeler, labels = sl.Labeler(**FIXED, events="signal", weights=True), []
    for time, horizons in enumerate([[2, 3], [], [2], [], []]):
        labels += labeler.update("A", time, 100)
        for horizon in horizons:
            labeler.signal("A", time, 1, horizon=horizon)
    assert [(label.start, label.end) for label in labels] == [(0, 2), (0, 3), (2, 4)]
    assert [label.uniqueness for label in labels] == [1 / 2, 1 / 2, 3 / 4]


def counts(labels):
    return labels["outcome"].value_counts(sort=False).tolist()


CLOSES = {"touch": "close", "min_periods": 2}
SPY = {"session": "XNYS", "stamped": "close"}


@pytest.fixture
def aapl(market_data):
    bars = pd.read_csv(market_data / "aapl_daily.csv")
    return bars[bars["Date"] < "2010-12-30"]


@pytest.mark.parametrize(
    ("settings", "answer"),
    [
        (CLOSES, [1268, 861, 625]),
        (CLOSES | {"profit": 3, "stop": 1}, [799, 1450, 505]),
        (CLOSES | {"profit": 2, "stop": 0, "horizon": 11}, [1385, 0, 1368]),
        ({}, [1344, 1024, 369]),
        ({"volatility": "atr", "span": 14}, [1119, 764, 859]),
        ({"entry": "next_open"}, [1298, 1071, 367]),
        ({"trail": True, "profit": 4, "stop": 1}, [218, 2514, 10]),
        ({"profit": 1, "stop": 1, "tie": "path"}, [1441, 1294, 7]),
        ({"horizon": "10D"}, [1140, 903, 696]),
        ({"horizon": "10D", "deadline": "next_bar"}, [1192, 927, 620]),
    ],
)
def test_aapl(aapl, settings, answer):
    assert counts(sl.label(aapl, **settings)) == answer


def test_aapl_beyond_the_outcomes(aapl):
    means = sl.label(aapl, columns=["mae", "mfe"])[["mae", "mfe"]].mean()
    assert means.tolist() == approx([-0.036092, 0.038685], abs=5e-7)
    assert (sl.label(aapl, trail=True, profit=4, stop=1)["label"] == 1).sum() == 1146
    signs = sl.label(aapl, profit=0, stop=0, horizon=5)["label"]
    assert signs.value_counts().to_dict() == {1: 1547, -1: 1190, 0: 4}


@pytest.mark.parametrize(
    ("name", "settings", "answer"),
    [
        ("spy_1m", SPY, [3879, 3877, 1172]),
        ("spy_1m", SPY | {"profit": 5, "stop": 5, "horizon": "30min"}, [2678, 2939, 3311]),
        ("btc_perp_1m", {"every": "1h", "profit": 1, "stop": 1}, [346, 371, 10]),
    ],
)
def test_minutes(market_data, name, settings, answer):
    assert counts(sl.label(sl.read_bars(market_data / f"{name}.csv"), **settings)) == answer


@pytest.mark.parametrize(
    ("side", "answer", "mean"),
    [(1, [2333, 4449, 1197], -4.786135e-5), (-1, [2396, 4363, 1219], -4.717391e-5)],
)
def test_gbpusd_quotes(market_data, side, answer, mean):
    labels = sl.label(sl.read_bars(market_data / "gbpusd_quotes_1m.csv").assign(side=side))
    assert counts(labels) == answer
    assert labels["ret"].mean() == approx(mean, abs=5e-12)


def test_gbpusd_mid_prices(market_data):
    bars = sl.read_bars(market_data / "gbpusd_quotes_1m.csv")
    assert counts(sl.label(bars[["time", "open", "high", "low", "close"]])) == [3259, 3344, 1375]


def test_spy(market_data):
    bars = pd.read_csv(market_data / "spy_daily.csv", index_col="Date", parse_dates=True)
    labels = sl.label(
        bars["2017-06-13":"2018-07-13"],
        adjust=False,
        volatility="afml",
        min_periods=2,
        tie="profit",
    )
    assert counts(labels) == [127, 70, 69]
    window = labels.set_index("start").loc["2018-01-05"]
    assert window["upper"] == approx(276.5147, abs=5e-5)
    assert (window["outcome"], window["end"]) == ("profit", pd.Timestamp("2018-01-12"))
