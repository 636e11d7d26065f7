"""No call crashes the interpreter or loses a label: not with threads, and not with Ctrl-C."""

import signal
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine import pieces
from tests.markets import FIXED, as_frame, assert_identical, by_start, feed, random_bars

BARS = random_bars(5, size=150, symbols="ABC").drop(columns="side")


def test_a_symbol_without_bars_between_two_others():
    wide = pd.DataFrame({"A": 1.0, "B": np.nan, "C": 1.0}, pd.date_range("2024", periods=2))
    labeler = sl.Labeler(**FIXED)
    assert labeler.update_many(wide).empty
    assert list(labeler.symbols) == ["A", "C"]
    assert sl.Labeler.restore(labeler.snapshot()).open_count == 4


def test_a_symbol_whose_bars_are_all_refused():
    refused = []
    bars = BARS.assign(close=BARS["close"].where(BARS["symbol"] != "B", -1))
    labels = sl.Labeler().update_many(bars, refused=refused)
    assert len(refused) == 150
    assert_identical(by_start(labels), sl.label(BARS[BARS["symbol"] != "B"]))


def test_threads_on_one_symbol_take_turns():
    """Whichever comes second with a bar is refused, or repeats the first."""
    closes = random_bars(1, size=6000, symbols="A")[["symbol", "time", "close"]]
    labeler, singles, chunks, snapshots = sl.Labeler(), [], [], []

    def one_by_one():
        for bar in closes.itertuples():
            with suppress(sl.StaleBarError):
                singles.extend(labeler.update("A", bar.time, bar.close))

    def in_chunks():
        for first in range(0, len(closes), 50):
            chunks.append(labeler.update_many(closes[first : first + 50], refused=[]))

    def save():
        snapshots.extend(labeler.snapshot() for _ in range(200))

    threads = [threading.Thread(target=job) for job in (one_by_one, in_chunks, save)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    parts = [part.astype({"outcome": str}) for part in (as_frame(singles), *chunks) if len(part)]
    assert_identical(by_start(pd.concat(parts)), sl.label(closes))
    assert len([sl.Labeler.restore(data) for data in snapshots]) == 200


@contextmanager
def ctrl_c_at(call):
    """Interrupt at the nth of the product's functions to be called. Yields if it did."""
    seen = []

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("streamlabel"):
            return None
        if event == "call":
            seen.append(None)
            if len(seen) == call:
                raise KeyboardInterrupt
        return None

    interrupted = []
    sys.settrace(trace)
    try:
        yield interrupted
    except KeyboardInterrupt:
        interrupted.append(True)
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("way", ["bars", "chunks", "threads"])
@pytest.mark.slow
def test_ctrl_c_anywhere_loses_no_label(way, monkeypatch):
    in_chunks = way != "bars"
    if way == "threads":
        monkeypatch.setattr(pieces, "BARS_PER_THREAD", 2)
    bars = BARS[:36].assign(features=[{"n": n} for n in range(36)])
    expected = sl.label(bars, **FIXED, horizon=3)

    def send(labeler, some):
        if in_chunks:
            return labeler.update_many(some, refused=[]).astype({"symbol": str, "outcome": str})
        return as_frame(feed(labeler, some))

    last = 30 if in_chunks else 21
    for call in range(1, 10_000):
        labeler = sl.Labeler(**FIXED, horizon=3)
        parts = [send(labeler, bars[:20])]
        with ctrl_c_at(call) as interrupted:
            parts.append(send(labeler, bars[20:last]))
        labeler = sl.Labeler.restore(labeler.snapshot()) if call % 2 else labeler
        parts.append(send(labeler, bars[20:]))
        assert_identical(by_start(pd.concat(filter(len, parts))), expected)
        if not interrupted:
            break
    assert call > 5


def test_ctrl_c_in_the_kernel_is_a_keyboard_interrupt():
    closes = pd.Series(100 + np.random.default_rng(0).normal(0, 0.01, 400_000).cumsum())
    sl.label(closes[:50])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.0005, 0.01, 20):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    sl.label(closes, threads=1)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_features_are_fetched_once_a_bar_however_long_windows_stay_open():
    labeler = sl.Labeler(volatility=0.5, horizon=0)
    bars = pd.DataFrame({"time": range(3000), "close": 100.0, "n": range(3000)})
    for first in range(0, 3000, 100):
        assert labeler.update_many(bars[first : first + 100], features=["n"]).empty
    labels = labeler.update("asset", 3000, 400.0)
    assert [label.features["n"] for label in labels] == list(range(3000))


def test_a_datetime_in_january_1970_is_no_epoch():
    labeler = sl.Labeler(**FIXED, horizon="1D")
    labeler.update("A", pd.Timestamp("1970-01-05"), 100)
    [label] = labeler.update("A", pd.Timestamp("1970-01-06"), 100)
    assert label.end == pd.Timestamp("1970-01-06").value


def test_a_seq_must_be_whole():
    with pytest.raises(sl.BarError, match="seq must be a whole number"):
        sl.Labeler().update("A", 1, 100, seq=2.7)
    with pytest.raises(sl.InputError, match="whole numbers"):
        sl.label(pd.DataFrame({"close": [1.0], "seq": [2.7]}))
