"""The order and the waiting, on a clock that the test turns."""

import math
import random

import pytest

import streamlabel as sl
from streamlabel.learn.reorder_buffer import ReorderBuffer
from streamlabel.wire.entries import LoggedMark
from tests.learn.cases import market


def entry(symbol, time):
    return sl.Window(symbol, time, 0, 1, 100.0, 102.0, 98.0, 0.01)


def due(buffer):
    return [record for records in iter(buffer.pop, []) for record in records]


def buffer_of(*symbols):
    buffer = ReorderBuffer()
    buffer.expect(symbols)
    return buffer


def place(record):
    is_label = isinstance(record, sl.Label)
    return record.end if is_label else record.start, not is_label, record.symbol, record.start


@pytest.mark.parametrize("events", ["every_bar", "cusum"])
@pytest.mark.parametrize("seed", range(10))
def test_any_interleaving_comes_out_in_order_and_as_soon_as_it_can(seed, events):
    labeler, logs = sl.Labeler(events=events), {}
    for bar in market(seed, 80, missing=0.3).itertuples():
        log = logs.setdefault(bar.symbol, [])
        log += labeler.update(bar.symbol, bar.time, bar.close)
        log.append([*labeler.opened(bar.symbol), LoggedMark(bar.symbol, bar.time.value)][0])
    expected = [r for log in logs.values() for r in log if not isinstance(r, LoggedMark)]
    expected.sort(key=place)
    buffer, rng, released = buffer_of(*logs), random.Random(seed), []
    reached = dict.fromkeys(logs, -1)
    while unfinished := [log for log in logs.values() if log]:
        record = rng.choice(unfinished).pop(0)
        buffer.push(record)
        released += due(buffer)
        if not isinstance(record, sl.Label):
            reached[record.symbol] = getattr(record, "time", None) or record.start
            assert len(released) >= sum(place(r)[0] <= min(reached.values()) for r in expected)
    buffer.stop_waiting()
    released += due(buffer)
    for symbol in logs:
        assert [r for r in released if r.symbol == symbol] == [
            r for r in expected if r.symbol == symbol
        ]
    # Symbols may pass each other within a stamp, but no entry passes an earlier stamp's record.
    latest_entry = 0
    for stamp, is_entry, *_ in map(place, released):
        assert stamp >= latest_entry
        latest_entry = max(latest_entry, stamp * is_entry)


def test_a_symbol_with_a_regular_step_holds_up_nobody_on_its_next_stamp():
    buffer = buffer_of("A", "B")
    for time in range(0, 600, 60):
        buffer.push(entry("A", time))
        buffer.push(entry("B", time))
    assert len(due(buffer)) == 20
    buffer.push(entry("A", 600))
    buffer.push(entry("A", 660))
    assert due(buffer) == [entry("A", 600)]


def test_a_closed_market_is_waited_for_once_and_again_when_it_is_back():
    buffer = buffer_of("A", "halted")
    assert buffer.time_left(5) == math.inf
    buffer.push(entry("A", 1))
    assert buffer.time_left(5) == 5
    buffer.waited(3, 5)
    buffer.push(entry("A", 2))
    assert (due(buffer), buffer.time_left(5)) == ([], 2)
    buffer.waited(2, 5)
    assert (due(buffer), buffer.time_left(5)) == ([entry("A", 1), entry("A", 2)], math.inf)
    buffer.push(entry("A", 3))
    assert due(buffer) == [entry("A", 3)]
    buffer.push(entry("halted", 3))
    buffer.push(entry("A", 4))
    assert (due(buffer), buffer.time_left(5)) == ([entry("halted", 3)], 5)


def test_the_trailing_clock_of_a_closed_market_delays_nobody():
    buffer = buffer_of("A", "closed")
    buffer.push(entry("A", 10))
    buffer.time_left(5)
    buffer.waited(5, 5)
    for time in range(10, 20):
        assert due(buffer) == [entry("A", time)]
        buffer.push(LoggedMark("closed", time - 3))
        buffer.push(entry("A", time + 1))


def test_unnamed_symbols_are_gathered_first():
    buffer = ReorderBuffer()
    buffer.waited(100, 5)
    for symbol, time in ("A", 2), ("B", 1):
        buffer.push(entry(symbol, time))
        buffer.waited(4, 5)
        assert due(buffer) == []
    buffer.waited(1, 5)
    assert due(buffer) == [entry("B", 1)]


def test_a_closed_symbol_is_waited_for_again_once_it_is_back():
    buffer = buffer_of("A", "B")
    buffer.push(LoggedMark("B", 1, closed=True))
    buffer.push(entry("A", 2))
    assert due(buffer) == [entry("A", 2)]
    buffer.push(LoggedMark("B", 3))
    buffer.push(entry("A", 4))
    assert due(buffer) == []
