import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from tests.markets import FIXED, as_frame, assert_identical, by_start, closes, feed, random_bars


@pytest.fixture
def labeler():
    labeler = sl.Labeler(**FIXED, events="signal", cost=0.015)
    labeler.update("A", 1, 100.0)
    labeler.update("A", 2, 100.0, features={"rsi": 30, "lags": np.array([1.0, 2.0])})
    return labeler


def test_a_signal_opens_a_window_with_its_own_terms_and_the_bars_features(labeler):
    window = labeler.signal("A", 2, -1, profit=1, stop=5, features={"p": 0.7})
    assert (window.side, window.lower, window.upper) == (-1, 99, 105)
    labeler = sl.Labeler.restore(labeler.snapshot())
    assert labeler.signal("A", 2, -1, profit=1, stop=5) is None
    assert labeler.signal("A", 2, -1, profit=2).nth == 1
    near, far = labeler.update("A", 3, 98.0, open=100.0)
    assert near.features == {"rsi": 30, "lags": [1.0, 2.0], "p": 0.7}
    assert far.features == {"rsi": 30, "lags": [1.0, 2.0]}
    assert [(label.label, label.meta) for label in (near, far)] == [(1, 0), (1, 1)]
    assert labeler.signal("A", 3, 1).features is None


@pytest.mark.parametrize(
    ("signal", "error", "cause"),
    [
        ({"time": 1}, sl.LookAheadError, "look-ahead"),
        ({"symbol": "B", "stop": -1}, sl.SignalError, "stop"),
        ({"side": 0}, sl.SignalError, "side"),
        ({"stop": -1}, sl.SignalError, "stop"),
        ({"horizon": "soon"}, sl.SignalError, "horizon"),
        ({"profit": 0, "stop": 0, "horizon": 0}, sl.SignalError, "never end"),
    ],
)
def test_a_refused_signal_changes_nothing(labeler, signal, error, cause):
    before = labeler.snapshot()
    with pytest.raises(error, match=cause):
        labeler.signal(**{"symbol": "A", "time": 2, "side": 1} | signal)
    assert labeler.snapshot() == before


def test_signals_on_one_bar_are_limited(labeler):
    for horizon in range(1, 101):
        labeler.signal("A", 2, 1, horizon=horizon)
    with pytest.raises(sl.SignalError, match="at most 100"):
        labeler.signal("A", 2, -1)


def test_signals_need_their_setting_and_a_side():
    with pytest.raises(sl.SignalError, match="events"):
        sl.Labeler().signal("A", 1, 1)
    with pytest.raises(sl.InputError, match="side column"):
        sl.label(closes(1, 2), events="signal")


def test_features_are_frozen_at_entry():
    labeler, features = sl.Labeler(**FIXED), {"x": 1.0, "lags": [1]}
    labeler.update("A", 1, 100.0, features=features)
    features["x"] = 2.0
    features["lags"].append(2)
    labeler.windows()[0].features.clear()
    assert labeler.update("A", 2, 90.0, features=features)[0].features == {"x": 1.0, "lags": [1]}


@pytest.mark.parametrize("events", ["every_bar", "cusum", "signal"])
def test_features_come_back_alike_through_every_way_in(events):
    bars, names = random_bars(4), ["row", "noise", "regime"]
    bars = bars.assign(row=bars.index, noise=np.sin(bars.index), regime=bars["side"].map(str))
    dicts = bars.drop(columns=names).assign(features=bars[names].to_dict("records"))
    whole = sl.label(bars.sample(frac=1, random_state=0), events=events, features=names)
    assert bars["time"][whole["row"]].tolist() == whole["start"].tolist()
    expected = whole[names].to_dict("records")
    assert sl.label(dicts, events=events)["features"].tolist() == expected
    assert (
        by_start(as_frame(feed(sl.Labeler(events=events), dicts)))["features"].tolist() == expected
    )

    for source, options in ((bars, {"features": names}), (dicts, {})):
        labeler, parts = sl.Labeler(events=events), []
        for first in range(0, len(bars), 37):
            parts.append(labeler.update_many(source[first : first + 37], **options))
            labeler = sl.Labeler.restore(labeler.snapshot())
        chunked = by_start(pd.concat(parts))
        if options:
            assert_identical(chunked, whole)
        else:
            assert chunked["features"].tolist() == expected


def test_a_signal_after_a_chunk_takes_the_last_rows_features():
    labeler, bars = sl.Labeler(**FIXED, events="signal"), closes(100, 101, x=[1.0, 2.0])
    labeler.update_many(bars, features=["x"])
    assert labeler.signal("asset", bars["time"][1], 1).features == {"x": 2.0}


def test_a_feature_may_not_hide_a_column_of_the_labels():
    with pytest.raises(sl.ConfigError, match="rename"):
        sl.label(closes(1, 2, ret=[0, 1]), features=["ret"])


def test_fixed_horizon_labels():
    prices = random_bars(5, symbols=["A"]).set_index("time")["close"]
    labels = sl.label(prices, profit=0, stop=0, horizon=5, threshold=0.01, volatility=1)
    ahead = (prices.shift(-5) / prices - 1).dropna()
    assert labels["label"].tolist() == (np.sign(ahead) * (ahead.abs() > 0.01)).tolist()


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"stop": [1, -1]}, "01-02.*stop"),
        ({"profit": 0, "stop": 0, "horizon": [1, 0]}, "01-02.*never"),
    ],
)
def test_impossible_terms_in_a_frame(terms, cause):
    with pytest.raises(sl.BarError, match=cause):
        sl.label(closes(1, 2, side=1, **terms), events="signal")


@pytest.mark.parametrize("seed", range(6))
def test_waiting_signals_enter_in_order_and_once_however_they_come(seed):
    rng = np.random.default_rng(seed)
    labeler = sl.Labeler(events="signal", volatility=0.01, horizon=1000)
    day, sent = 86_400 * 10**9, {}
    for today in range(20_000, 20_030):
        for _ in range(rng.choice([0, 3, 150])):
            ahead = rng.integers(8 if seed % 2 else 2)
            time, side, stop = (today + ahead) * day, rng.choice([1, -1]), rng.integers(1, 12)
            terms = {"side": side, "stop": stop, "profit": rng.choice([None, 0.0, -0.0])}
            key = int(time), int(side), int(stop), terms["profit"]
            verdict = labeler.take_signal("A", int(time), terms, {"number": len(sent)})
            assert verdict == ("repeat" if key in sent else "taken")
            sent.setdefault(key, len(sent))
        if rng.random() < 0.3:
            labeler = sl.Labeler.restore(labeler.snapshot())
        labeler.update("A", today * day, 100.0)
    windows = labeler.windows("A") + labeler.waiting("A")
    in_order = sorted((key[0], number) for key, number in sent.items())
    assert [(own.signal_time, own.features["number"]) for own in windows] == in_order
