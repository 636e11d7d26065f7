"""A state file in format 1 can be read as it is, and migrates all or nothing.

tests/released/ shows that each then carries on to the labels that the release gave.
"""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.cli.main import main
from streamlabel.envelope import Envelope
from streamlabel.service.storage.checkpoint import Checkpoint, load_checkpoint
from streamlabel.service.storage.reader import StateReader
from streamlabel.service.storage.store import Store
from tests.released import archive
from tests.service.helpers import FIXED, bar
from tests.service.offline import Offline


def content(path):
    with StateReader(path) as state:
        labels = [label for labels in state.labels() for label in labels]
        return repr((state.configs, labels, state.censored(), state.open_windows()))


def format_of(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def serve(path, *extra):
    with closing(Store(path, read_only=True)) as store:
        header = load_checkpoint(store).header
    return Offline(path, *header.configs, *extra, **header.intake)


@pytest.fixture(params=archive.names("service"))
def released(request, tmp_path):
    archive.unpack(request.param, tmp_path)
    return tmp_path / "state.db"


def test_format_1_is_read_unchanged_and_migrates_whole(released, caplog):
    stored = released.read_bytes()
    before = content(released)
    assert "LoggedLabel(" in before and "[Window(" in before
    with StateReader(released) as state:
        assert not list(state.bars()) and not state.expired_bars
    assert released.read_bytes() == stored
    with serve(released):
        assert format_of(released) == 2
    assert content(released) == before
    assert [record for record in caplog.records if record.levelname != "INFO"] == []


def test_the_migration_says_that_there_is_no_way_back(released, caplog):
    with caplog.at_level("INFO", "streamlabel"), serve(released):
        assert "the earlier release can no longer open it" in caplog.text


def test_export_reads_format_1(released, tmp_path):
    path = tmp_path / "labels.parquet"
    assert main(["export", "--state", str(released), "-o", str(path)]) == 0
    with StateReader(released) as state:
        assert pd.read_parquet(path)["offset"].tolist() == list(range(state.log.end)) != []
    assert format_of(released) == 1


def test_a_crash_in_the_migration_leaves_format_1(released, monkeypatch):
    before = content(released)
    put = Store.put

    def crash(store, key, value):
        put(store, key, value)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "put", crash)
        serve(released)
    assert (format_of(released), content(released)) == (1, before)
    with serve(released):
        assert (format_of(released), content(released)) == (2, before)


def test_a_file_that_is_refused_is_not_migrated(released):
    with pytest.raises(sl.StateError, match="not configured"):
        Offline(released, FIXED.replace(name="another"))
    assert format_of(released) == 1


@pytest.mark.parametrize(("cause", "labels", "censored"), [("a-symbol", 2, 0), ("idling", 0, 6)])
def test_a_file_that_the_release_called_damaged_opens(tmp_path, cause, labels, censored):
    """0.1.0 wrote these, and failed to recover: after a close with a lone surrogate, and where
    its recovery found a symbol idle that had not been. That symbol is in doubt."""
    sample = Path(__file__).with_name(f"stranded-by-{cause}.db.xz")
    path = tmp_path / "state.db"
    path.write_bytes(lzma.decompress(sample.read_bytes()))
    with serve(path) as service:
        assert len(service.labels) == labels
        assert [(w.symbol, w.reason) for w in service.censored] == [("A", "gap")] * censored


def test_settings_may_have_been_added_and_removed_since(offline):
    service = offline()
    service.send("bars/A", bar(0))
    checkpoint = service.store.get("checkpoint", Checkpoint)
    del checkpoint.header.rules[0]["cost"]
    del checkpoint.header.intake["max_jump"]
    checkpoint.header.intake["since_removed"] = 1
    with service.store.transaction():
        service.store.put("checkpoint", checkpoint)
    service.restart()
    service.send("bars/A", bar(1, 110))
    assert [label.outcome for label in service.labels] == ["profit"]


def test_a_stored_cost_that_is_now_refused_gives_way_to_the_configured_one(offline):
    service = offline()
    service.send("bars/A", bar(0))
    checkpoint = service.store.get("checkpoint", Checkpoint)
    checkpoint.header.rules[0]["cost"] = 10.0
    with service.store.transaction():
        service.store.put("checkpoint", checkpoint)
    service.restart()
    service.send("bars/A", bar(1, 110))
    assert [(label.outcome, label.meta) for label in service.labels] == [("profit", 1)]


def test_an_unfinished_bar_is_restored_by_name():
    builder = BarBuilder("tick:2")
    builder.update("A", 10**18, 5.0, 1.0)
    envelope = Envelope(b"SLTB", 2, "unfinished bar")
    stored = msgspec.msgpack.decode(envelope.unseal(builder.snapshot_symbol("A")))
    del stored["state"]["trade_id"]
    stored["state"] = dict(reversed(stored["state"].items()), since_removed=1)
    restored = BarBuilder("tick:2")
    restored.restore_symbol("A", envelope.seal(msgspec.msgpack.encode(stored)))
    assert restored.update("A", 10**18, 6.0, 1.0, 0) == builder.update("A", 10**18, 6.0, 1.0, 0)
