"""Misprints and long pauses, on cases whose answers are plain."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine.batch import bar_values
from streamlabel.engine.columns import BarColumns
from streamlabel.files.bars import History
from tests.files.files import in_chunks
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
)
from tests.released import archive

DIRTY = Path(__file__).parent.parent / "files" / "dirty"
PRICES = ["open", "high", "low", "close"]
DAY = pd.Timedelta("1D")


def endings(bars, **rules):
    """What became of each window, which the table and single bars must agree on."""
    rows = sl.label(bars, **FIXED | rules, unresolved=True)
    labeler = sl.Labeler(**FIXED | rules)
    censored = []
    labeler.on_censored = censored.extend
    ended = feed(labeler, bars) + censored + labeler.windows()
    singly = [getattr(x, "outcome", None) or x.reason or "open" for x in sorted(ended, key=start)]
    assert rows["reason"].astype(object).fillna(rows["outcome"]).tolist() == singly
    return singly


def start(window):
    return window.start


@pytest.mark.parametrize(
    ("prices", "fields", "expected"),
    [
        ((100, 1, 100), {}, ["misprint", "open"]),
        ((100, 501, 100), {}, ["misprint", "open"]),
        ((100, 500, 100), {}, ["profit", "stop", "open"]),
        ((100, 100, 100), {"low": [99, 1, 99]}, ["misprint", "open"]),
        ((100, 10, 11), {}, ["stop", "profit", "open"]),
        ((100, 10, 1, 1), {}, ["stop", "stop", "open", "open"]),
        ((100, 1000, 1, 100), {}, ["misprint", "open"]),
        ((100, 1, 1, 100, 100), {}, ["stop", "profit", "profit", "open", "open"]),
        ((1, 100, 100), {}, ["profit", "open", "open"]),
        ((1, 100, 100), {"open": [100] * 3}, ["open", "open"]),
        ((1, 1, 1), {"open": [100, 1, 1]}, ["open"] * 3),
        ((100, 1, 100), {"open": [100] * 3, "final": [1, 0, 0]}, ["open"]),
        ((100, 10), {}, ["open"]),
        ((100, 10), {"final": [False, True]}, ["stop"]),
        ((100, 10, 0), {"final": [False, False, True]}, ["stop", "stop"]),
        ((100, 1, 100), {"final": [False, False, True]}, ["misprint"]),
        ((100, 100, 1, 100, 100), {"final": [0, 1, 0, 0, 0]}, ["timeout", "profit", *["open"] * 2]),
        ((100, 10, 100), {"split": [1, 10, 0.1]}, ["open"] * 3),
        ((100, 1, 10), {"split": [1, 1, 10]}, ["misprint", "open"]),
        ((100, 100, 10), {"split": [1, 10, 1]}, ["misprint", "open"]),
        ((100, 10, 10), {"roll": [0, -90, 0]}, ["open"] * 3),
        ((100, 1, 98), {"dividend": [0, 0, 2]}, ["misprint", "open"]),
    ],
)
def test_the_rule(prices, fields, expected):
    assert endings(confirmed(closes(*prices, **fields))) == expected


def test_the_setting():
    assert endings(closes(100, 130, 100), misprint=1.2) == ["misprint", "open"]
    for rules in ({"misprint": 0}, {"returns": "difference"}):
        assert endings(closes(100, 1, 100), **rules) == ["stop", "profit", "open"]
    with pytest.raises(sl.ConfigError, match="factor above 1"):
        sl.Config(misprint=0.2)


def test_a_dividend_is_judged_by_the_true_close():
    bars = closes(100, 10_000, 100, dividend=[0, 0, 150])
    with pytest.raises(sl.BarError, match="dividend"):
        sl.label(bars, **FIXED)
    with pytest.raises(sl.BarError, match="dividend"):
        feed(sl.Labeler(**FIXED), bars)


@pytest.mark.parametrize("name", ["spike_100x.csv", "spike_low.csv"])
def test_a_misprint_labels_as_a_missing_bar_does(name, caplog):
    bars = sl.read_bars(DIRTY / name)
    is_wrong = (bars["close"] > 1000) | (bars["low"] < 10)
    assert is_wrong.sum() == 1
    without = bars.assign(after_gap=is_wrong.shift(fill_value=False))[~is_wrong]
    labels = sl.label(bars, columns=ALL_COLUMNS)
    assert "is a misprint" in caplog.text
    assert_identical(labels, sl.label(without, columns=ALL_COLUMNS))
    volatility = sl.volatility(bars)
    assert volatility[is_wrong].isna().all()
    assert volatility[~is_wrong].equals(sl.volatility(without))


def test_no_trend_runs_through_a_misprint_or_a_replaced_bar():
    bars = random_bars(0, 60, "A").drop(columns="side")
    wrong = bars[30:31].assign(close=1e4)
    options = {"lengths": (3, 6)}
    holed = bars.assign(after_gap=bars.index == 31).drop(index=30)
    found = sl.label_trends(pd.concat([bars[:30], wrong, bars[31:]]), **options)
    assert_identical(found, sl.label_trends(holed, **options))
    found = sl.label_trends(pd.concat([bars[:30], wrong, bars[30:]]), **options)
    assert_identical(found, sl.label_trends(bars, **options))


def test_a_crash_is_known_when_the_next_bar_bears_it_out():
    bars = closes(100, 10, 10)
    labeler = sl.Labeler(**FIXED, horizon="36h")
    assert feed(labeler, bars[:2]) == []
    assert labeler.suspect("asset") == labeler.position("asset").time == bars["time"][1].value
    assert labeler.advance(bars["time"][2] - pd.Timedelta("1s")) == []
    labeler = sl.Labeler.restore(labeler.snapshot())
    [label] = feed(labeler, bars[2:])
    assert (label.exit, label.end, label.known) == (10, *(t.value for t in bars["time"][1:]))
    assert labeler.suspect("asset") is None


def test_known_is_a_column_by_default_once_a_bar_has_waited(tmp_path):
    """Without it, a learner would have the labels of a crash a bar before the service's."""
    bars = closes(*[100] * 50, 10, 10, 10)
    labels = sl.label(bars, **FIXED)
    crashed = labels["outcome"] == "stop"
    assert crashed.sum() == 10
    assert (labels["known"] - labels["end"]).tolist() == (crashed.astype(int) * DAY).tolist()
    assert "known" not in sl.label(bars[:50], **FIXED)
    with_open = sl.label(bars, **FIXED, unresolved=True)
    assert_identical(with_open, sl.label(bars, **FIXED, unresolved=True, columns=with_open.columns))
    assert with_open["known"].isna().any()

    labeler = sl.Labeler(**FIXED)
    assert "known" not in labeler.update_many(bars[:51])
    assert_identical(labeler.update_many(bars[51:]), labels[crashed].reset_index(drop=True))

    bars.to_parquet(tmp_path / "asset.parquet")
    for chunk_rows in (7, 100):
        with History(tmp_path / "asset.parquet", chunk_rows=chunk_rows) as history:
            assert_identical(in_chunks(history, sl.Config(**FIXED), None), labels)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_table_that_ends_on_a_far_bar_says_so(threads, caplog):
    sl.label(closes(*[100] * 9, 10), **FIXED, threads=threads)
    assert "1 symbols end on a bar" in caplog.text


@pytest.mark.parametrize("horizon", [4, "100min"])
def test_every_label_follows_from_the_bars_up_to_its_known(horizon):
    bars = random_bars(5, 80, "A")
    rules = {"misprint": 1.02, "horizon": horizon, **FIXED}
    labels = sl.label(bars, **rules, columns=["start", "end", "known", "outcome"])
    assert (labels["known"] > labels["end"])[labels["outcome"] != "timeout"].any()
    for known, own in labels.groupby("known"):
        labeler = sl.Labeler(**rules)
        so_far = bars[bars["time"] <= known]
        found = feed(labeler, so_far) + labeler.advance(known)
        # A deadline before a waiting bar has passed whatever becomes of that, but waits with it.
        is_held_up = (own["outcome"] == "timeout") & (labeler.suspect("A") is not None)
        assert set(own["start"][~is_held_up]) <= set(as_frame(found)["start"])


@pytest.mark.parametrize("how", ["single bars", "one chunk", "two chunks"])
def test_another_version_takes_the_place_of_a_waiting_bar(how):
    bars = random_bars(3, 60, "A").assign(seq=range(60))
    bars["features"] = [{"row": row} for row in bars.index]
    wrong = [bars[40:41].assign(close=close, features=[{"row": -1}]) for close in (1e4, 1)]
    sent = pd.concat([bars[:40], *wrong, bars[40:]], ignore_index=True)
    expected = feed(sl.Labeler(), bars)
    labeler = sl.Labeler()
    if how == "single bars":
        labels = feed(labeler, sent[:41]) + labeler.advance(bars["time"][40])
        assert labels + feed(labeler, sent[41:]) == expected
    else:
        cut = 41 if how == "two chunks" else 0
        found = pd.concat([labeler.update_many(sent[:cut]), labeler.update_many(sent[cut:])])
        assert_identical(as_frame(expected), found[["start", "end", "ret", "volatility"]])
        assert found["features"].tolist() == [label.features for label in expected]


@pytest.mark.parametrize("versions", [(100,), (1, 100), (1, 2, 100)])
def test_a_first_bar_waits_and_is_replaced_like_any_other(versions):
    bars = closes(100, 103, 100, open=100.0)
    sent = pd.concat([*(bars[:1].assign(close=close) for close in versions), bars[1:]])
    assert endings(sent) == ["profit", "stop", "open"]
    labeler = sl.Labeler(**FIXED)
    found = []
    for row in range(len(sent)):
        found += labeler.update_many(sent[row : row + 1])["ret"].tolist()
        labeler = sl.Labeler.restore(labeler.snapshot())
        assert labeler.position("asset").close == sent["close"].iloc[row]
    assert found == sl.label(bars, **FIXED)["ret"].tolist()


def test_a_repeat_of_a_waiting_bar_does_not_bear_it_out():
    bars = closes(100, 1, 100)
    assert endings(bars.loc[[0, 1, 1, 2]]) == ["misprint", "open"]


@pytest.mark.parametrize(("prices", "entry"), [((100, 10, 11, 20), 10), ((100, 1, 101, 200), 101)])
def test_a_signal_waits_with_its_bar(prices, entry):
    bars = closes(*prices)
    labeler = sl.Labeler(**FIXED, events="signal")
    feed(labeler, bars[:2])
    with pytest.raises(sl.LookAheadError):
        labeler.signal("asset", bars["time"][0], 1)
    assert labeler.signal("asset", bars["time"][1], 1, features={"x": 1}) is None
    [label] = feed(sl.Labeler.restore(labeler.snapshot()), bars[2:])
    assert (label.entry, label.features) == (entry, {"x": 1})
    table = sl.label(bars, **FIXED, signals=pd.Series(1, bars["time"][1:2]))
    assert table["entry"].tolist() == [entry]


def test_closing_a_symbol_drops_its_waiting_bar():
    labeler = sl.Labeler(**FIXED)
    feed(labeler, closes(100, 10))
    assert [window.reason for window in labeler.close("asset")] == ["closed"]
    assert (labeler.suspect("asset"), labeler.open_count) == (None, 0)


def test_a_misprint_outside_the_session_is_no_hole():
    time = pd.date_range("2024-03-04 12:00", periods=60, freq="1h", tz="UTC")
    bars = pd.DataFrame({"time": time, "close": 100.0})
    rules = {"session": "09:00-17:00 UTC", "overnight": "hold"}
    spiked = bars.assign(close=np.where(time.hour == 8, 1, 100))
    assert endings(spiked, **rules) == endings(bars, **rules)


def test_each_is_flagged_on_its_own_bar():
    days = np.array([0, 1, 2, 3, 4, 100, 101]) * DAY.value
    close = np.array([100, 1, 100, 10, 10, 10, 1000.0])
    found = bar_values(BarColumns(["A"], None, {"time": days, "close": close}), sl.Config()).fields
    flagged = {name: np.flatnonzero(found[name]).tolist() for name in ("suspect", "misprint")}
    assert flagged == {"suspect": [1, 3, 6], "misprint": [1]}
    assert np.flatnonzero(found["long_pause"]).tolist() == [5]


def on_days(*days, **fields):
    time = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"time": time, "close": 100.0, **fields})


@pytest.mark.parametrize(
    ("days", "holes"),
    [
        ((0, 1, 31), 0),
        ((0, 1, 32), 2),
        ((0, 7, 77), 0),
        ((0, 7, 78), 2),
        ((0, 700, 701), 0),
        ((0, 31, 59, 90), 0),
        ((0, 1, 50, 51, 100), 2),
    ],
)
def test_a_long_pause(days, holes):
    assert endings(on_days(*days)).count("gap") == holes


def test_a_symbol_that_starts_afresh_forgets_its_steps():
    bars = on_days(0, 20, 40, 41, 42, 90, final=[0, 0, 1, 0, 0, 0])
    assert endings(bars) == ["timeout", "timeout", "gap", "gap", "open"]


def test_a_long_pause_stays_out_of_volatility():
    bars = random_bars(0, 80, "A")
    later = bars.index >= 50
    paused = bars.assign(time=bars["time"] + later * 730 * DAY)
    paused.loc[later, PRICES] *= 2
    columns = ["outcome", "bars", "ret", "volatility"]
    assert_close(sl.label(paused), sl.label(bars.assign(after_gap=bars.index == 50))[columns])


@pytest.mark.parametrize("horizon", ["7D", "60D", 10])
def test_the_clock_finds_the_same_long_pause(horizon):
    bars = on_days(0, 1, 2, 700, 701)
    labeler = sl.Labeler(**FIXED, horizon=horizon)
    labels = feed(labeler, bars[:3])
    for day in range(3, 40):
        labels += labeler.advance(bars["time"][0] + day * DAY)
    assert labeler.open_count == 0
    labels += feed(labeler, bars[3:])
    assert len(labels) == (2 if horizon == "7D" else 0)
    assert_identical(by_start(as_frame(labels)), sl.label(bars, **FIXED, horizon=horizon))


@pytest.mark.parametrize("first_pause", [0, 20])
def test_threads_that_start_late_find_the_same_holes(first_pause):
    bars = random_bars(2, 60_000, "A").drop(columns="side")
    bars.loc[5:, "time"] += first_pause * DAY
    bars.loc[50_000:, "time"] += 100 * DAY
    bars.loc[[19_999, 30_000, 40_000], "close"] *= 100
    expected = sl.label(bars, threads=1)
    assert (bars["time"][49_999] == expected["start"]).any() == bool(first_pause)
    assert_identical(sl.label(bars, threads=3), expected)


@pytest.mark.parametrize("release", ["", "0.2.0/"])
@pytest.mark.parametrize("fault", ["misprint", "gap"])
def test_a_released_snapshot_takes_both_rules_at_its_next_bar(release, fault, tmp_path):
    archive.unpack(f"{release}labeler-ewm", tmp_path)
    labeler = sl.Labeler.restore((tmp_path / "snapshot.bin").read_bytes())
    censored = []
    labeler.on_censored = censored.extend
    window = labeler.windows()[0]
    last = labeler.position(window.symbol)
    if fault == "misprint":
        assert labeler.update(window.symbol, last.time + 1, last.close * 100) == []
    pause = 730 * DAY.value if fault == "gap" else 2
    assert labeler.update(window.symbol, last.time + pause, last.close) == []
    assert [window.reason for window in censored] == [fault] * last.open_windows
