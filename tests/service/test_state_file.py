"""A state file is never mixed with other rules, shared, or overwritten when it is unfit."""

import sqlite3
from contextlib import closing

import pytest

import streamlabel as sl
from streamlabel.service.storage import store
from streamlabel.service.storage.reader import StateReader, is_state_file
from streamlabel.wire.errors import OffsetError
from tests.markets import random_bars
from tests.service.helpers import FIXED, assert_right, bar, expected_labels
from tests.service.offline import Offline, records


@pytest.fixture
def used(tmp_path):
    """The file of a service that died with a checkpoint, a journal and open windows."""
    with Offline(tmp_path / "used.db") as service:
        service.send("bars/A", [bar(n) for n in range(500)])
        service.restart(checkpoint=True)
        service.send("bars/B", [bar(n) for n in range(5)])
    return service.path


def alter(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_two_services_cannot_share_a_file_by_any_name(used):
    alias = used.with_name("alias.db")
    alias.symlink_to(used)
    with Offline(used), pytest.raises(sl.StateError, match="another service is using"):
        Offline(alias)
    with Offline(alias) as service:
        assert len(service.labels) == 501


@pytest.mark.parametrize(
    ("configs", "settings", "words"),
    [
        ([FIXED.replace(profit=3)], {}, r"profit was 2.0 and is now 3.0.*--retire default"),
        ([FIXED.replace(name="new")], {}, "'default', which is not configured"),
        ([FIXED], {"instance": "other"}, "belongs to the instance 'main'"),
        ([FIXED], {"retire": ["default"]}, "is retired"),
    ],
)
def test_changed_settings_are_refused_with_advice(used, configs, settings, words):
    before = used.read_bytes()
    with pytest.raises(sl.StateError, match=words):
        Offline(used, *configs, **settings)
    assert used.read_bytes() == before


def test_a_file_that_has_seen_no_input_takes_any_rules(tmp_path):
    for profit in (2, 3):
        with Offline(tmp_path / "unused.db", FIXED.replace(profit=profit)) as service:
            assert service.table.labelers.engines["default"].config.profit == profit


def test_windows_from_before_strict_deadlines_say_how_to_carry_on(tmp_path):
    timed = FIXED.replace(horizon="2h")
    with Offline(tmp_path / "state.db", timed.replace(deadline="next_bar")) as service:
        service.send("bars/A", bar(0))
    with pytest.raises(sl.StateError, match='set deadline = "next_bar"'):
        Offline(service.path, timed)


def test_the_kind_of_bar_built_from_trades_cannot_change(used):
    with Offline(used, trade_bars="tick:5"):
        pass
    with pytest.raises(sl.StateError, match="trade_bars = 'tick:5', not 'tick:6'"):
        Offline(used, trade_bars="tick:6")


def test_new_rules_start_warm_and_retired_ones_are_censored_for_good(used):
    new = FIXED.replace(name="new", profit=3)
    with Offline(used, new, retire=["default"]) as service:
        assert [window.name for window in service.censored] == ["default"] * 4
        service.send("bars/A", [bar(500, 110), bar(501, 120)])
        service.restart()
        assert [(label.name, label.entry) for label in service.labels[-2:]] == [
            ("new", 100),
            ("new", 110),
        ]
    with pytest.raises(sl.StateError, match="'default' is retired"):
        Offline(used, new, FIXED)


def test_the_journal_is_recovered_under_the_limits_that_it_was_written_with(used):
    with Offline(used, max_symbols=1, prefix="eu/") as service:
        assert set(service.table.states) == {"A", "B"}
        assert "max_symbols" in service.send("eu/bars/C", bar(0))[0]


def flip(path, found):
    data = bytearray(path.read_bytes())
    data[data.rindex(found) + 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("time,close\n" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:100].ljust(300_000, b"x")), "damaged"),
        (lambda path: alter(path, "UPDATE journal SET value = x'00000001'"), "checksum"),
        (lambda path: alter(path, "UPDATE symbols SET value = x'00000001'"), "checksum"),
        (lambda path: alter(path, "DELETE FROM meta"), "no settings"),
        (lambda path: alter(path, "PRAGMA user_version = 3"), "format 3.*upgrade"),
        (lambda path: alter(path, "PRAGMA application_id = 7"), "not a streamlabel state file"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_and_left_alone(used, spoil, words):
    spoil(used)
    before = used.read_bytes()
    with pytest.raises(sl.StateError, match=words):
        Offline(used)
    assert used.read_bytes() == before


def test_a_damaged_label_is_never_handed_out(used):
    flip(used, b'"default:B:1704067200000000000:0"')
    with StateReader(used) as state, pytest.raises(sl.StateError, match="checksum"):
        list(state.labels())


def test_a_checkpoint_writes_only_the_symbols_that_changed(offline):
    service = offline()
    service.send("bars", [bar(0, symbol=f"S{n}") for n in range(50)])
    service.journal.checkpoint()
    before = set(service.store.rows("SELECT rowid, symbol FROM symbols"))
    service.send("bars/S7", bar(1))
    service.journal.checkpoint()
    after = set(service.store.rows("SELECT rowid, symbol FROM symbols"))
    assert [symbol for _, symbol in after - before] == ["S7"]
    assert not list(service.store.rows("SELECT * FROM journal"))


def test_only_so_many_closed_symbols_are_remembered(offline, monkeypatch):
    monkeypatch.setattr(store, "MAX_REMEMBERED", 2)
    service = offline()
    service.send("bars", [bar(0, symbol=name) for name in "ABCDE"])
    for name in "ABCD":
        service.send(f"close/{name}", {})
        service.journal.checkpoint()
    assert [name for name in "ABCDE" if service.table.find(name).last] == ["C", "D", "E"]


def test_labels_expire_by_size_but_not_before_they_are_published(offline):
    service = offline(retention_mb=0.02)
    for start in range(0, 3000, 100):
        service.send("bars/A", [bar(start + n) for n in range(100)])
    log, nothing = service.journal.logs["labels"], dict(service.journal.published)
    service.journal.note_published(nothing)
    assert log.first == 0
    service.journal.note_published(nothing | {"labels": log.end})
    ((size,),) = service.store.rows("SELECT total(length(value)) FROM labels")
    assert 0 < size <= 0.02 * 2**20
    with StateReader(service.path) as state:
        assert next(state.labels())[0].offset == log.first > 0
        with pytest.raises(OffsetError, match=f"offset 3 has expired.*starts at {log.first}"):
            next(state.labels(3))


def test_a_reader_sees_a_running_service_as_it_was(offline):
    bars, config = random_bars(10), sl.Config()
    service, labeler = offline(config), sl.Labeler(config)
    service.send("bars", records(bars[:200]))
    service.journal.checkpoint()
    service.send("bars", records(bars[200:400]))
    service.send("close/B", {})
    labeler.update_many(bars[:400])
    assert is_state_file(service.path) and not is_state_file(__file__)
    with StateReader(service.path) as state:
        service.send("bars", records(bars[400:]))
        service.journal.checkpoint()
        assert state.configs == [config]
        assert_right(
            [x for some in state.labels() for x in some], expected_labels(bars[:400], config)
        )
        assert state.open_windows() == labeler.windows("A") != []
        assert [w.start for w in state.censored()] == [w.start for w in labeler.windows("B")] != []
