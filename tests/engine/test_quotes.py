"""Bids and asks, the trailing stop's certain hit, and a window's own cost, by worked cases."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamlabel as sl
from streamlabel.schema import Bar
from tests import reference
from tests.markets import (
    ALL_COLUMNS,
    FIXED,
    as_frame,
    assert_close,
    assert_identical,
    by_start,
    closes,
    confirmed,
    feed,
    random_bars,
    untidy_case,
)

POINTS = {"volatility": 1, "returns": "difference"}
NAN = math.nan


def quoted(bids, asks, **columns):
    return closes(*bids, ask_close=asks, **columns).rename(columns={"close": "bid_close"})


def with_spread(bars, spread=0.004):
    quotes = {
        f"{quote}_{name}": bars[name] * (1 + way * spread / 2)
        for quote, way in (("bid", -1), ("ask", 1))
        for name in reference.PRICES
    }
    return bars.drop(columns=reference.PRICES).assign(**quotes)


def first(bars, **settings):
    """The first window's label, which a stream must give too."""
    labels = sl.label(confirmed(bars), columns=ALL_COLUMNS, **settings)
    streamed = by_start(as_frame(feed(sl.Labeler(**settings, weights=True, excursions=True), bars)))
    assert_identical(streamed, labels)
    assert labels["start"][0] == bars["time"][0]
    return labels.iloc[0]


@pytest.mark.parametrize(
    ("bars", "settings", "answer"),
    [
        # The ask reaches a long's target a bar before the bid does.
        (quoted([99, 101, 102], [100, 102, 103]), {}, {"entry": 100, "exit": 102, "bars": 2}),
        (quoted([99, 96, 96], [100, 98, 97], side=-1), {}, {"entry": 99, "exit": 97, "bars": 2}),
        (
            quoted([99, 99], [100, 100]),
            {"horizon": 1},
            {"outcome": "timeout", "ret": -1, "mae": -1},
        ),
        (quoted([99, 99], [100, 100], side=-1), {"horizon": 1}, {"exit": 100, "ret": -1, "mfe": 0}),
        # A spread that is wider than the stop ends the trade at once.
        (quoted([97, 97], [100, 100]), {}, {"outcome": "stop", "exit": 97, "gapped": True}),
        (quoted([101, 101], [100, 100]), {"horizon": 1}, {"ret": 1}),
        (
            quoted([99, 99], [100, 100], bid_open=[99, 98.5], ask_open=[100, 99.5]),
            {"entry": "next_open", "horizon": 1},
            {"entry": 99.5, "exit": 99},
        ),
        # A bar without both closes has no quotes, and its own prices serve for both.
        (quoted([99, 50], [100, NAN]).assign(close=[NAN, 103]), {}, {"entry": 100, "exit": 103}),
        (quoted([NAN, 97], [NAN, 99]).assign(close=[100, NAN]), {}, {"entry": 100, "exit": 97}),
        # Its own low stands half the closing spread above the bid's.
        (
            quoted([99, 99], [100, 100], high=[100, 100], low=[99, 98.5]).assign(close=99.25),
            {},
            {"outcome": "stop", "exit": 98},
        ),
        (quoted([99, 51], [100, 52], split=[NAN, 2]), {}, {"entry": 50, "exit": 51}),
    ],
)
def test_a_trade_pays_the_spread(bars, settings, answer):
    assert first(bars, **POINTS, **settings)[list(answer)].to_dict() == answer


def test_quotes_without_a_spread_change_no_label():
    bars = random_bars(3)
    rules = {"events": "cusum", "indicators": "standard", "columns": ALL_COLUMNS}
    assert_identical(sl.label(with_spread(bars, 0), **rules), sl.label(bars, **rules))


def test_volatility_events_and_indicators_come_of_the_means():
    bars = random_bars(4)
    rules = {"events": "cusum", "volatility": "atr", "indicators": "standard", "unresolved": True}
    names = ["start", "volatility", *sl.Config(indicators="standard").indicator_names]
    assert_close(sl.label(with_spread(bars), **rules), sl.label(bars, **rules)[names])


@pytest.mark.parametrize("settings", [{}, {"trail": True}, {"every": "5h", "trail": True}])
def test_many_open_windows_of_both_sides_through_rolls(settings):
    bars = random_bars(5, size=420, symbols=["A"])
    bars = pd.concat([bars[:120], with_spread(bars[120:], 0.03)])
    bars["roll"] = np.where(bars.index % 37 == 36, 0.5, NAN)
    config = sl.Config(profit=25, stop=20, horizon=0, **FIXED, **settings)
    columns = [name for name in ALL_COLUMNS if name not in ("mae", "mfe")]
    expected = reference.label(bars, config)
    assert expected["bars"].max() > 100
    assert_close(sl.label(bars, config, columns=columns), expected)
    streamed = as_frame(feed(sl.Labeler(config, weights=True), bars))
    assert_close(by_start(streamed), expected)


def test_a_signal_enters_at_the_quote_of_its_side():
    labeler = sl.Labeler(events="signal", **POINTS)
    labeler.update("A", 1, bid_close=99, ask_close=100)
    assert [labeler.signal("A", 1, side).entry for side in (1, -1)] == [100, 99]
    assert labeler.position("A").close == 99.5


@pytest.mark.parametrize(
    ("bids", "reason"), [([100, 10, 100, 100], "misprint"), ([10, 10, 10, 10], "")]
)
def test_a_bid_is_a_misprint_by_the_bids_around_it(bids, reason):
    windows = sl.label(quoted(bids, [101] * 4), **FIXED, unresolved=True)
    assert windows["reason"].astype(object).fillna("")[0] == reason


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bid_close": 99}, "needs a close, or a bid_close and an ask_close"),
        ({"bid_close": 0, "ask_close": 1}, "at or below zero"),
        ({"bid_close": 99, "ask_close": math.inf}, "infinite"),
        ({"bid_close": "x", "ask_close": 1}, "must be numbers"),
        ({"bid_close": 9, "ask_close": 9, "bid_high": 8, "bid_low": 9}, "high is below its low"),
    ],
)
def test_unfit_quotes_are_refused(fields, cause):
    labeler = sl.Labeler()
    labeler.update("A", 0, 100)
    before = labeler.snapshot()
    with pytest.raises(sl.BarError, match=cause):
        labeler.update("A", 1, **fields)
    assert labeler.snapshot() == before


@pytest.mark.parametrize(
    ("revision", "sides"),
    [({"ask_close": 100.5}, [1, 1]), ({"bid_close": 98.5}, [-1, -1]), ({"bid_low": 90}, [])],
)
def test_a_revised_quote_censors_only_the_side_that_entered_at_it(revision, sides):
    labeler, censored = sl.Labeler(events="signal", **POINTS), []
    labeler.on_censored = censored.extend
    bar = {"symbol": "A", "time": 1, "bid_close": 99, "ask_close": 100}
    labeler.update(**bar)
    for side in (1, -1):
        labeler.signal("A", 1, side)
    labeler.revise(Bar(**bar), Bar(**bar | revision), 1)
    for side in (1, -1):
        labeler.signal("A", 1, side, stop=3)
    assert [window.side for window in censored] == sides


def test_the_file_whose_bar_closes_through_its_trailing_stop():
    bars = sl.read_bars(Path(__file__).parent.parent / "files/dirty/trail_close_through.csv")
    label = first(bars, trail=True, profit=0, stop=4, **POINTS)
    answer = {"outcome": "stop", "bars": 1, "exit": 54, "lower": 54, "label": 1, "mfe": 8}
    assert label[list(answer)].to_dict() == answer


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("close", "horizon", "answer"),
    [
        (4, 9, {"outcome": "stop", "bars": 1, "ret": 4, "mfe": 8, "mae": 0, "gapped": False}),
        (-1, 1, {"outcome": "stop", "bars": 1, "ret": 4, "mfe": 8, "mae": 0}),
        (4.5, 1, {"outcome": "timeout", "bars": 1, "ret": 4.5, "mfe": 8, "mae": -2}),
        (4.5, 9, {"outcome": "stop", "bars": 2, "ret": 0, "gapped": True}),
    ],
)
def test_a_close_at_or_beyond_the_moved_stop_is_a_hit(side, close, horizon, answer):
    ends = 50 + side * np.array([[0, 8, 0], [0, -2, 0]])
    bars = closes(50, 50 + side * close, 50, open=50, high=ends.max(0), low=ends.min(0), side=side)
    label = first(bars, trail=True, profit=0, stop=4, horizon=horizon, **POINTS)
    assert label[list(answer)].to_dict() == answer


def test_an_own_cost_goes_before_the_setting():
    bars = closes(100, 101, 102.01, 103.0301, cost=[0.02, NAN, 0, NAN])
    labels = sl.label(confirmed(bars), **FIXED, horizon=1, cost=0.001)
    assert labels["net"].tolist() == approx([-0.01, 0.009, 0.01])
    assert labels["meta"].tolist() == [0, 1, 1]
    streamed = feed(sl.Labeler(**FIXED, horizon=1), bars)
    assert [label.net for label in streamed] == [approx(-0.01), None, None]
    with pytest.raises(sl.InputError, match="each window's own cost"):
        sl.label(bars, **FIXED)


def test_a_signal_without_a_cost_takes_its_bars():
    bars = closes(100, 101, cost=[0.002, NAN])
    signals = pd.DataFrame({"time": bars["time"][0], "side": 1, "cost": [0.02, NAN, 0.002]})
    labels = sl.label(bars, signals=signals, **FIXED, horizon=1)
    assert labels["net"].tolist() == approx([-0.01, 0.008])
    labeler = sl.Labeler(**FIXED, events="signal", horizon=1)
    labeler.update("A", 1, 100, cost=0.002)
    for cost in (0.02, None, 0.002):
        labeler.signal("A", 1, 1, cost=cost)
    labels = sl.Labeler.restore(labeler.snapshot()).update_many(
        pd.Series([101], [2]), symbol="A", columns=["net"]
    )
    assert labels["net"].tolist() == approx([-0.01, 0.008])


def test_a_cost_in_basis_points_is_refused():
    with pytest.raises(sl.ConfigError, match=r"10 basis points are 0\.001"):
        sl.Config(cost=10)
    with pytest.raises(sl.ConfigError, match="cost"):
        sl.Config(cost=10, **POINTS).replace(returns="log")
    labeler = sl.Labeler(events="signal")
    with pytest.raises(sl.BarError, match="cost must be a fraction"):
        labeler.update("A", 1, 100, cost=1)
    with pytest.raises(sl.SignalError, match="cost must be a fraction"):
        labeler.signal("A", 1, 1, cost=-0.1)
    assert first(closes(100, 103, cost=10), **POINTS, cost=5)["net"] == -7


def test_a_state_that_was_stored_with_such_a_cost_opens():
    old = sl.Config.from_stored(sl.Config(**FIXED).model_dump(mode="json") | {"cost": 10.0})
    labeler = sl.Labeler(old)
    labeler.update("A", 1, 100)
    [label] = sl.Labeler.restore(labeler.snapshot()).update("A", 2, 103)
    assert label.net == label.ret - 10
    assert old.replace(weights=True).cost == 10
    assert not old.differences(sl.Config(**FIXED, cost=0.001))


@pytest.mark.parametrize("seed", range(30))
def test_a_sweep_agrees_with_label_on_quotes_and_costs(seed):
    config, bars = untidy_case(seed, 80)
    if seed % 2:
        bars = confirmed(bars.assign(cost=np.where(bars.index % 3, 0.003, NAN)))
    config = config.replace(horizon=6, profit=1, stop=1, weights=False)
    grid = sl.sweep(bars, config, profit=[1, 2, 3], stop=[1, 2])
    assert ("mean_net" in grid) == (config.cost > 0 or "cost" in bars)
    for row in grid.itertuples():
        labels = sl.label(bars, config, profit=row.profit, stop=row.stop, complete=True)
        assert row.labels == len(labels)
        for name in {"ret", "net"}.intersection(labels):
            assert getattr(row, f"mean_{name}") == approx(labels[name].mean(), nan_ok=True)
