import copy
import pickle

import pytest

import streamlabel as sl
from tests.markets import feed, random_bars

CONFIG = sl.Config(volatility="afml", horizon="9h", weights=True)
BARS = random_bars(0, size=60).assign(features=[{"x": row} for row in range(120)])


@pytest.fixture
def labeler():
    labeler = sl.Labeler(CONFIG)
    feed(labeler, BARS[:80])
    return labeler


def test_one_symbol_moves_to_another_labeler(labeler):
    other, rest = sl.Labeler(CONFIG), BARS[80:].query("symbol == 'A'")
    other.restore_symbol("A", labeler.snapshot_symbol("A"))
    assert list(other.symbols) == ["A"]
    assert feed(other, rest) == feed(labeler, rest) != []


def test_other_settings_are_refused(labeler):
    with pytest.raises(sl.StateError, match="other settings"):
        sl.Labeler(CONFIG, profit=3).restore_symbol("A", labeler.snapshot_symbol("A"))


def test_any_damage_is_refused(labeler):
    data = labeler.snapshot()
    for at in range(0, len(data), 7):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            with pytest.raises(sl.StateError):
                sl.Labeler.restore(damaged)


def test_a_newer_format_is_refused(labeler):
    with pytest.raises(sl.StateError, match="format 3"):
        sl.Labeler.restore(b"SLAB\x03" + labeler.snapshot()[5:])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent(labeler, clone):
    other = clone(labeler)
    assert feed(labeler, BARS[80:]) == feed(other, BARS[80:]) != []
