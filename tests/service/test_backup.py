"""`backup` and `restore`: whole copies, and no offset or id that quietly means something else."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.service.storage.backup import back_up, restore
from streamlabel.service.storage.reader import StateReader
from streamlabel.wire.offsets import resume_at
from tests.markets import random_bars
from tests.released import archive
from tests.service.helpers import (
    assert_right,
    bar,
    expected_labels,
    service,
    take,
    whole_log,
)
from tests.service.offline import Offline
from tests.sinks.labels import unpack_released

CONFIG = sl.Config(min_periods=5)
BARS = random_bars(4, 150, ["A", "B"]).drop(columns="side")


def run(*words):
    return main([str(word) for word in words])


def labels_in(path):
    with StateReader(path) as state:
        return [label for chunk in state.labels() for label in chunk]


async def test_offsets_and_ids_keep_their_meaning(mosquitto, tmp_path):
    url, state, copy = mosquitto.url, tmp_path / "state.db", tmp_path / "copy.db"
    async with service(url, tmp_path, CONFIG) as running:
        await sl.replay(BARS[:100], url)
        parting = running.status().end
        assert run("backup", copy, "--state", state) == 0
        await sl.replay(BARS[:200], url)
        before = await whole_log(url)
        following = sl.subscribe(url, offset=len(before) - 1)
        old = (await anext(following)).log
        assert run("restore", copy, "--state", state) == 1
    assert run("restore", copy, "--state", state) == 0
    async with service(url, tmp_path, CONFIG):
        await sl.replay(BARS, url)
        after = await whole_log(url)
        new = after[-1].log
        assert_right(after, expected_labels(BARS, CONFIG))
        for offset in ({old: parting - 3}, parting, {old: parting, new: parting + 5}):
            first = max(offset.values()) if isinstance(offset, dict) else offset
            assert await take(None, sl.subscribe(url, offset=offset, follow=False)) == after[first:]
        for labels, words in [
            (following, f"from offset {len(before)} to {parting}"),
            (sl.subscribe(url, offset={old: parting + 1}), f"to {parting}"),
            (sl.subscribe(url, offset=parting + 1), "ambiguous"),
        ]:
            with pytest.raises(sl.OffsetError, match=words):
                await take(1, labels)
    returns = {label.id: label.ret for label in after}
    assert all(returns[label.id] == label.ret for label in before)

    export = "export", "--state", state, "-o", tmp_path / "out.parquet", "--offset"
    assert [run(*export, at) for at in (parting + 1, f"{old}:{parting + 1}", "x.1:0")] == [1, 1, 1]
    assert run(*export, f"{old}:{parting - 1}") == 0
    assert pd.read_parquet(tmp_path / "out.parquet")["log"][:2].tolist() == [old, new]


def test_no_window_is_labelled_across_the_bars_that_were_lost(tmp_path):
    state, copy = tmp_path / "state.db", tmp_path / "copy.db"
    with Offline(state) as live:
        live.send("bars/A", bar(0))
        back_up(state, copy)
        live.send("bars/A", bar(1, 90))
        (lost,) = live.labels
    restore(copy, state)
    with Offline(state) as again:
        again.send("bars/A", bar(2, 110))
        assert not again.labels
        assert [(window.id, window.reason) for window in again.censored] == [(lost.id, "gap")]


def test_a_stale_write_ahead_log_goes_with_the_file_that_it_belongs_to(tmp_path):
    state, copy = tmp_path / "state.db", tmp_path / "copy.db"
    with Offline(tmp_path / "live.db") as live:
        live.send("bars/A", [bar(n) for n in range(10)])
        back_up(live.path, copy)
        live.send("bars/A", [bar(n) for n in range(10, 500)])
        for suffix in ("", "-wal", "-shm"):  # as kill -9 leaves them
            shutil.copy(f"{live.path}{suffix}", f"{state}{suffix}")
    untouched = copy.read_bytes()
    kept = restore(copy, state)
    with Offline(state) as again:
        assert len(again.labels) == 8
    assert len(labels_in(kept)) == 498
    assert copy.read_bytes() == untouched and [*tmp_path.glob("*copy.db*")] == [copy]


async def test_a_backup_finishes_while_the_service_commits(tmp_path):
    with Offline(tmp_path / "state.db") as live:
        live.send("bars/A", [bar(n) for n in range(2000)])
        copying = asyncio.create_task(asyncio.to_thread(back_up, live.path, tmp_path / "copy.db"))
        for number in range(2000, 50_000):
            live.send("bars/A", bar(number))
            await asyncio.sleep(0)
            if copying.done():
                break
        copying.result()
        copied = labels_in(tmp_path / "copy.db")
        assert len(copied) >= 1998 and copied == live.labels[: len(copied)]


def test_nothing_good_is_replaced_by_mistake(tmp_path):
    state, copy, notes = tmp_path / "state.db", tmp_path / "copy.db", tmp_path / "notes.txt"
    notes.write_text("mine")
    with Offline(state) as live:
        live.send("bars/A", [bar(n) for n in range(10)])
    back_up(state, copy)
    back_up(state, copy)
    for source, target in [(state, notes), (state, state), (copy, state)]:
        with pytest.raises(sl.StateError, match="is not a backup"):
            back_up(source, target)
    with closing(sqlite3.connect(copy)) as database, database:
        database.execute("UPDATE labels SET value = zeroblob(9)")
    for source, words in [(copy, "copy.db is damaged"), (notes, "notes"), (tmp_path / "x", "no")]:
        with pytest.raises(sl.StateError, match=words):
            restore(source, state)
    assert notes.read_text() == "mine" and len(labels_in(state)) == 8


def test_tables_of_other_programs_are_copied_as_they_are(tmp_path):
    state, copy = tmp_path / "state.db", tmp_path / "copy.db"
    with Offline(state) as live:
        live.send("bars/A", [bar(n) for n in range(10)])
    with closing(sqlite3.connect(state)) as database:
        database.executescript("""
            CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER);
            CREATE TABLE "my notes" AS SELECT 'mine' AS value;
            ANALYZE;
        """)
    back_up(state, copy)
    restore(copy, state)
    with Offline(state) as again:
        assert len(again.labels) == 8
        assert [*again.store.rows('SELECT value FROM "my notes"')] == [("mine",)]


def test_the_last_releases_backup_is_restored(tmp_path):
    unpack_released(tmp_path)
    restore(tmp_path / "backup.db", tmp_path / "state.db")
    with Offline(tmp_path / "state.db") as again:
        assert len(again.labels) == 8


@pytest.mark.parametrize("variable", ["PASSWORD", "CA_FILE", "KEY_FILE", "BROKER"])
def test_commands_on_the_file_need_no_settings_of_a_broker(tmp_path, monkeypatch, variable):
    state, copy = tmp_path / "state.db", tmp_path / "copy.db"
    with Offline(state) as live:
        live.send("bars/A", [bar(n) for n in range(10)])
    monkeypatch.setenv(f"STREAMLABEL_{variable}", "x")
    assert run("backup", copy, "--state", state) == 0
    assert run("restore", copy, "--state", state) == 0
    assert run("export", "-o", tmp_path / "labels.csv", "--state", state) == 0
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 8


def test_restoring_one_backup_twice_does_not_join_the_two_futures():
    with pytest.raises(sl.OffsetError, match="replaced"):
        resume_at({"main.a": 5, "main.b": 9}, "main.c", {"main.a": 5})
    assert resume_at({"main.a": 5, "main.b": 9}, "main.c", {"main.a": 5, "main.b": 9}) == 9
    assert resume_at({"other.a": 5}, "main.c", {}) is None


def test_a_copy_of_the_first_releases_file_is_restored_whole(tmp_path):
    archive.unpack("service-killed", tmp_path)
    (old,) = tmp_path.rglob("*.db")
    state = tmp_path / "elsewhere" / "state.db"
    restore(old, state)
    with StateReader(old) as reader:
        configs, log = reader.configs, reader.log
    with Offline(state, *configs) as again:
        assert repr(again.labels) == repr(labels_in(old))
        assert again.journal.logs["labels"].ancestors == {log.name: log.end}
