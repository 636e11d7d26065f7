"""The order and the waiting, on a clock that the test turns."""

import math
import random

import pytest

import streamlabel as sl
from streamlabel.learn.sequencer import Sequencer
from streamlabel.wire.entries import LoggedMark
from tests.learn.cases import market


def entry(symbol, time):
    return sl.Window(symbol, time, 0, 1, 100.0, 102.0, 98.0, 0.01)


def due(sequencer):
    return [record for records in iter(sequencer.pop, []) for record in records]


def sequencer_of(*symbols):
    sequencer = Sequencer()
    sequencer.expect(symbols)
    return sequencer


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
        log.append(labeler.opened(bar.symbol) or LoggedMark(bar.symbol, bar.time.value))
    expected = [r for log in logs.values() for r in log if not isinstance(r, LoggedMark)]
    expected.sort(key=place)
    sequencer, rng, released = sequencer_of(*logs), random.Random(seed), []
    reached = dict.fromkeys(logs, -1)
    while unfinished := [log for log in logs.values() if log]:
        record = rng.choice(unfinished).pop(0)
        sequencer.push(record)
        released += due(sequencer)
        if not isinstance(record, sl.Label):
            reached[record.symbol] = getattr(record, "time", None) or record.start
            assert len(released) >= sum(place(r)[0] <= min(reached.values()) for r in expected)
    sequencer.stop_waiting()
    assert released + due(sequencer) == expected


def test_each_record_waits_its_own_patience_for_a_halted_symbol():
    sequencer = sequencer_of("A", "halted")
    assert sequencer.time_left(5) == math.inf
    sequencer.push(entry("A", 1))
    assert sequencer.time_left(5) == 5
    sequencer.waited(3, 5)
    sequencer.push(entry("A", 2))
    assert (due(sequencer), sequencer.time_left(5)) == ([], 2)
    sequencer.waited(2, 5)
    assert (due(sequencer), sequencer.time_left(5)) == ([entry("A", 1)], 3)
    sequencer.waited(3, 5)
    assert (due(sequencer), sequencer.time_left(5)) == ([entry("A", 2)], math.inf)


def test_unnamed_symbols_are_gathered_first():
    sequencer = Sequencer()
    sequencer.waited(100, 5)
    for symbol, time in ("A", 2), ("B", 1):
        sequencer.push(entry(symbol, time))
        sequencer.waited(4, 5)
        assert due(sequencer) == []
    sequencer.waited(1, 5)
    assert due(sequencer) == [entry("B", 1)]


def test_a_closed_symbol_is_waited_for_again_once_it_is_back():
    sequencer = sequencer_of("A", "B")
    sequencer.push(LoggedMark("B", 1, closed=True))
    sequencer.push(entry("A", 2))
    assert due(sequencer) == [entry("A", 2)]
    sequencer.push(LoggedMark("B", 3))
    sequencer.push(entry("A", 4))
    assert due(sequencer) == []
