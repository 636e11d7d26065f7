"""What a stream takes and refuses, and what it censors."""

import datetime as dt
import enum
import gc
import math
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.kernel import many_bars
from tests.markets import FIXED, closes

HOUR = 3600 * 10**9


@pytest.fixture
def labeler():
    labeler = sl.Labeler(**FIXED)
    labeler.update("A", 10, 100.0, seq=5)
    return labeler


@pytest.mark.parametrize(
    ("bar", "error", "cause"),
    [
        ({"time": 9}, sl.StaleBarError, "older"),
        ({"time": 10, "seq": 4}, sl.StaleBarError, "older"),
        ({"time": 10, "seq": 5}, sl.StaleBarError, "differs"),
        ({"time": 10}, sl.StaleBarError, "differs"),
        ({"time": 10, "close": 100, "split": 2}, sl.StaleBarError, "differs"),
        ({"close": math.nan}, sl.BarError, "not a number"),
        ({"high": math.nan}, sl.BarError, "not a number"),
        ({"close": math.inf}, sl.BarError, "infinite"),
        ({"low": -math.inf}, sl.BarError, "infinite"),
        ({"close": 0}, sl.BarError, 'returns = "difference"'),
        ({"low": -1}, sl.BarError, 'returns = "difference"'),
        ({"high": 89, "low": 91}, sl.BarError, "high is below"),
        ({"split": 0}, sl.BarError, "split"),
        ({"dividend": 100}, sl.BarError, "dividend"),
        ({"side": 2}, sl.BarError, "side"),
        ({"close": None}, sl.BarError, "needs a close"),
        ({"close": "dear"}, sl.BarError, "numbers"),
        ({"low": "cheap"}, sl.BarError, "numbers"),
        ({"seq": 2**70}, sl.BarError, "seq"),
        ({"time": 11.5}, sl.InputError, "nanoseconds"),
        ({"time": 2**64}, sl.InputError, "outside"),
        ({"time": pd.NaT}, sl.InputError, "missing"),
        ({"features": {"x": object()}}, sl.InputError, "feature"),
        ({"symbol": "B", "close": -1}, sl.BarError, "'B'"),
        ({"symbol": 7}, sl.BarError, "text"),
    ],
)
def test_a_refused_bar_changes_nothing(labeler, bar, error, cause):
    before = labeler.snapshot()
    with pytest.raises(error, match=cause):
        labeler.update(**{"symbol": "A", "time": 11, "close": 90.0} | bar)
    assert labeler.snapshot() == before


def test_a_repeat_changes_nothing(labeler):
    before = labeler.snapshot()
    assert labeler.update("A", 10, 100.0, seq=5) == []
    assert labeler.update_many(pd.DataFrame({"symbol": "A", "time": [10], "close": 100})).empty
    assert labeler.snapshot() == before


def test_bars_may_share_a_stamp_by_seq_or_on_request(labeler):
    labeler.update("A", 10, 100.5, seq=6)
    labeler.update("A", 10, 100.7, same_stamp=True)
    assert [label.nth for label in labeler.update("A", 11, Decimal(90))] == [0, 1, 2]


@pytest.mark.parametrize(
    "time",
    [
        "2024-05-01T14:00:00+02:00",
        "2024-05-01 12:00",
        dt.datetime(2024, 5, 1, 12),
        pd.Timestamp("2024-05-01 08:00", tz="America/New_York"),
        np.datetime64("2024-05-01T12:00:00"),
        np.int64(1714564800 * 10**9),
    ],
)
def test_kinds_of_stamp(time):
    labeler = sl.Labeler()
    labeler.update("A", time, 1.0)
    assert labeler.position("A").time == 1714564800 * 10**9


def test_a_coarse_epoch_is_refused_where_it_would_stretch_a_duration():
    with pytest.raises(sl.BarError, match="milliseconds"):
        sl.Labeler(horizon="2h").update("A", 1714564800000, 1.0)


@pytest.mark.parametrize("in_chunk", [False, True])
@pytest.mark.parametrize(("time", "seq", "reason"), [(2, 4, "gap"), (2, 0, "gap"), (5, 3, "idle")])
def test_missing_bars_censor_the_open_windows(in_chunk, time, seq, reason):
    labeler, censored = sl.Labeler(**FIXED, max_idle="3h"), []
    labeler.on_censored = censored.extend
    rows = [(0, 100.0, 1, {"x": 1}), (HOUR, 100.5, 2, {"x": 2}), (time * HOUR, 50.0, seq, None)]
    if in_chunk:
        frame = pd.DataFrame(rows, columns=["time", "close", "seq", "features"])
        assert labeler.update_many(frame[:1]).empty
        assert labeler.update_many(frame[1:]).empty
    else:
        assert not any(labeler.update("asset", t, c, seq=s, features=f) for t, c, s, f in rows)
    assert [(w.start, w.bars, w.reason, w.features) for w in censored] == [
        (0, 1, reason, {"x": 1}),
        (HOUR, 0, reason, {"x": 2}),
    ]
    assert [window.entry for window in labeler.windows()] == [50]
    assert labeler.position("asset").bars == (1 if reason == "idle" else 3)


def test_label_says_that_it_censored(caplog):
    assert sl.label(closes(100, 50, seq=[1, 3]), **FIXED).empty
    assert "1 windows have no label" in caplog.text


def test_close_censors_and_forgets(labeler):
    assert [(window.start, window.reason) for window in labeler.close("A")] == [(10, "closed")]
    assert (labeler.open_count, labeler.position("A"), labeler.close("A")) == (0, None, [])


def test_a_bar_can_count_without_opening_a_window(labeler):
    assert len(labeler.update("A", 11, 90.0, opens=False)) == 1
    assert labeler.open_count == 0


def test_a_bad_chunk_changes_nothing_unless_its_good_bars_are_wanted(labeler):
    chunk = pd.DataFrame({"symbol": list("BAAA"), "time": [1, 9, 11, 12], "close": [1, 1, -1, 90]})
    before, refused = labeler.snapshot(), []
    with pytest.raises(sl.StaleBarError):
        labeler.update_many(chunk)
    assert labeler.snapshot() == before
    assert labeler.update_many(chunk, refused=refused)["end"].tolist() == [12]
    assert [error.row for error in refused] == [1, 2]


@pytest.mark.parametrize(("rule", "refusals"), [("across", 0), ("within", 1), ("never", 2)])
def test_shared_stamps_in_chunks(labeler, rule, refusals):
    chunk, refused = pd.DataFrame({"time": [10, 11, 11], "close": [99, 101, 100]}), []
    labeler.update_many(chunk, symbol="A", repeated_stamps=rule, refused=refused)
    assert (len(refused), labeler.position("A").bars) == (refusals, 4 - refusals)


@pytest.mark.slow
def test_memory_follows_the_open_windows():
    def traced():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    flat = pd.Series(100 + np.arange(200_000) * 1e-7)
    for warming_up in (True, False):
        labeler = sl.Labeler(**FIXED, horizon=0)
        tracemalloc.start()
        empty = traced()
        labeler.update_many(flat[:100_000])
        crowded = traced() - empty
        labeler.update_many(flat[100_000:] * np.tile([2, 1], 50_000))
        drained = traced() - empty
        labeler.update_many(pd.Series(100.0, range(200_000, 300_000)))
        del labeler
        left = traced() - empty
        tracemalloc.stop()
        if not warming_up:
            assert 100_000 * 128 < crowded < 100_000 * 1000
            assert max(drained, left) < 100_000


def test_opened_is_the_window_of_the_last_update(labeler):
    labeler.update("A", 11, 101.0, features={"x": 1})
    assert labeler.opened("A") == labeler.windows("A")[-1:]
    assert labeler.opened("A")[0].features == {"x": 1}
    labeler.update("B", 11, 101.0)
    assert labeler.opened("A") == []
    labeler.update("A", 11, 101.0)
    assert labeler.opened("A") == []


def test_labels_made_by_the_kernel_are_freed():
    labeler, symbol = sl.Labeler(**FIXED, weights=True), "".join(["A", "B"])

    def run(first):
        for time in range(first, first + 20_000):
            labeler.update(symbol, time, 100.0 + 10 * (time % 2))
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(symbol)

    before, after = run(0), run(20_000)
    assert after[0] - before[0] < 100
    assert after[1] == before[1]


def test_a_text_enum_is_a_symbol():
    symbols, labeler = enum.Enum("Symbols", {"APPLE": "AAPL"}, type=str), sl.Labeler(**FIXED)
    labeler.update(symbols.APPLE, 1, 100.0)
    assert len(labeler.update(symbols.APPLE, 2, 90.0)) == 1
    assert list(labeler.symbols) == ["AAPL"]


def test_a_failing_callback_loses_no_label(caplog):
    labeler = sl.Labeler(**FIXED)
    labeler.on_censored = lambda _: 1 / 0
    assert len(labeler.update_many(closes(100, 50, 100, seq=[1, 3, 4]))) == 1
    assert "ZeroDivisionError" in caplog.text


def test_an_interrupt_after_the_kernel_leaves_the_labeler_sound(monkeypatch):
    labeler, run = sl.Labeler(**FIXED, horizon=0), many_bars.run

    def interrupted(*args):
        run(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(many_bars, "run", interrupted)
        labeler.update_many(pd.Series(np.full(5000, 100.0)))
    assert labeler.open_count == 5000
    assert len(labeler.update_many(pd.Series([50.0], [5000]))) == 5000


def test_a_pause_shorter_than_the_frames_unit_is_still_idle():
    bars = closes(100, 50)
    assert sl.label(bars.assign(time=bars["time"].dt.as_unit("s")), **FIXED, max_idle="5ms").empty
