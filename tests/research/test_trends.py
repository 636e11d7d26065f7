import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import linregress

import streamlabel as sl
from streamlabel.learn import PurgedKFold, uniqueness
from tests.markets import assert_close, assert_identical, closes, random_bars


def by_scipy(bars, shortest, longest, log=False, by=("symbol",)):
    rows = []
    for key, own in bars.groupby(list(by)):
        prices = (np.log(own["close"]) if log else own["close"]).to_numpy()
        for first in range(len(own) - longest + 1):
            lengths = range(shortest, longest + 1)
            fits = [linregress(range(n), prices[first : first + n]) for n in lengths]
            t_values = [fit.slope / fit.stderr for fit in fits]
            best = np.abs(t_values).argmax()
            start, end = own["time"].iloc[[first, first + longest - 1]]
            rows.append(
                (key[0], start, end, lengths[best], np.sign(t_values[best]), t_values[best])
            )
    return pd.DataFrame(rows, columns=["symbol", "start", "end", "bars", "label", "t_value"])


@pytest.mark.parametrize("lengths", [(3, 3), (5, 20), (4, 6)])
@pytest.mark.parametrize("returns", ["simple", "log"])
def test_scipy_agrees(lengths, returns):
    bars = random_bars(0, size=50)
    found = sl.label_trends(bars.sample(frac=1, random_state=0), lengths, returns=returns)
    assert_close(found, by_scipy(bars, *lengths, log=returns == "log"), 1e-6)


def test_a_label_needs_the_bars_up_to_its_end_and_no_others():
    bars = random_bars(1, size=1500, symbols=["A"])
    whole = sl.label_trends(bars)
    for first, beyond in (0, 20), (500, 1100), (1017, 1500):
        assert_identical(sl.label_trends(bars[first:beyond]), whole[first : beyond - 19])
    assert sl.label_trends(bars[:19]).empty
    assert sl.label_trends(bars[:0]).empty


def test_no_line_spans_a_night_or_a_hole():
    bars = random_bars(2, size=150, symbols=["A"])
    bars["time"] = pd.date_range("2024-03-04", periods=150, freq="30min", tz="UTC")
    bars["seq"] = np.arange(150) + (np.arange(150) >= 70)
    inside = bars[bars["time"].dt.hour.between(8, 15)]
    inside = inside.assign(day=inside["time"].dt.day, piece=inside.index >= 70)
    expected = by_scipy(inside, 3, 5, by=("symbol", "day", "piece"))
    assert_close(sl.label_trends(bars, (3, 5), session="08:00-16:00 UTC"), expected, 1e-6)


@pytest.mark.parametrize(
    ("action", "returns", "restate"),
    [
        ({"split": 4}, "simple", lambda close: close / 4),
        ({"split": 4}, "log", lambda close: close / 4),
        ({"roll": 7}, "difference", lambda close: close + 7),
    ],
)
def test_a_split_or_roll_is_no_trend(action, returns, restate):
    bars = random_bars(3, size=60, symbols=["A"])[["time", "close"]]
    raw = bars.copy()
    raw.loc[30:, "close"] = restate(raw.loc[30:, "close"])
    raw.loc[30, list(action)] = list(action.values())
    expected = sl.label_trends(bars, returns=returns)
    assert_close(sl.label_trends(raw, returns=returns), expected, 1e-7)


def test_flat_and_perfect_lines_and_high_prices():
    assert sl.label_trends(closes(*[7] * 6), (3, 6))[["label", "t_value"]].values.tolist() == [
        [0, 0]
    ]
    line = sl.label_trends(closes(*np.arange(9, 3, -1)), (3, 6)).iloc[0]
    assert (line["label"], line["bars"]) == (-1, 6)
    assert -np.inf < line["t_value"] < -1e5
    prices = random_bars(4, symbols=["A"])["close"]
    assert_close(sl.label_trends(prices + 1e8), sl.label_trends(prices), 1e-5)


def test_events_and_features_are_those_of_label():
    bars = random_bars(5).drop(columns="side").assign(guess=lambda bars: bars.index)
    options = {"events": "cusum", "features": ["guess"]}
    trends = sl.label_trends(pl.from_pandas(bars), **options).to_pandas()
    labels = sl.label(bars, profit=0, stop=0, horizon=19, **options)
    assert 20 < len(labels) < 200
    assert_identical(trends, labels[["symbol", "start", "end", "guess"]])


def test_folds_and_weights_go_by_all_the_bars_that_a_label_saw():
    bars = random_bars(6).drop(columns="side")
    bars["time"] = bars.groupby("symbol").cumcount() * 100
    bars.loc[bars["symbol"] == "B", "time"] += 97
    trends = sl.label_trends(bars, events="cusum")
    windows = sl.label(bars, profit=0, stop=0, horizon=19, events="cusum")
    np.testing.assert_allclose(uniqueness(trends, bars), uniqueness(windows))
    trends = sl.label_trends(bars)
    for train, test in PurgedKFold(trends).split():
        start, closed = trends["start"].to_numpy(), trends["end"].to_numpy() + 100
        assert ((closed[train] <= start[test].min()) | (start[train] >= closed[test].max())).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"lengths": bad}, "lengths: ") for bad in [(2, 5), (9, 5), 5, (5.5, 9), (5, 10**9)]),
        ({"profit": 2}, "has no 'profit'"),
        ({"events": "signal"}, "events: "),
        ({"features": ["label"]}, "rename it"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(sl.ConfigError, match=message):
        sl.label_trends(random_bars(0), **settings)
