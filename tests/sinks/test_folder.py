"""A sink's folder as other programs read it, and merging its files."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest

from streamlabel.cli.main import main
from streamlabel.sinks import folder
from streamlabel.sinks.rows import as_rows
from tests.sinks.labels import RELEASED, at, label, unpack_released, write
from tests.sinks.targets import Parquet

READERS = {
    "pandas": lambda path: pd.read_parquet(path, columns=["offset"]),
    "polars": lambda path: pl.read_parquet(path, columns=["offset"]),
    "polars by pattern": lambda path: pl.read_parquet(path / "*.parquet", columns=["offset"]),
    "duckdb": lambda path: duckdb.connect().read_parquet(f"{path}/*.parquet").df(),
}


@pytest.fixture
def target(tmp_path):
    return Parquet(tmp_path / "labels")


def contents(target):
    return {path.name: path.read_bytes() for path in target.path.iterdir()}


def fill(target, count):
    labels = [label(number) for number in range(count)]
    with closing(target.sink()) as sink:
        sink.open()
        for number in range(count):
            sink.commit(as_rows([labels[number]]), at(number), at(number + 1))
    return labels


@pytest.mark.parametrize("reader", READERS)
def test_it_can_be_read_while_it_is_written(target, reader):
    write(target, [label(0)])
    is_reading = threading.Event()

    def keep_writing():
        is_reading.wait()
        fill(target, 30)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(keep_writing)
        while not writing.done():
            is_reading.set()
            offsets = list(READERS[reader](target.path)["offset"])
            assert len(set(offsets)) == len(offsets) > 0
        writing.result()
    assert sorted(READERS[reader](target.path)["offset"]) == list(range(30))


def test_a_commit_changes_no_file_and_its_draft_lies_outside(target, monkeypatch):
    write(target, [label(0)])
    before = contents(target)
    midway = []
    monkeypatch.setattr(os, "fsync", lambda _: midway.append(contents(target)))
    write(target, [label(1)], 1)
    assert midway == [before]
    assert before.items() < contents(target).items()
    assert [*target.path.parent.iterdir()] == [target.path]


def test_the_draft_lies_inside_if_it_cannot_lie_beside(target):
    (target.path.parent / ".labels.draft").mkdir()
    target.assert_holds(fill(target, 2))


def test_merging_keeps_every_label_and_a_writer_goes_on(target, monkeypatch, capsys):
    monkeypatch.setattr(folder, "FILE_ROWS", 4)
    labels = fill(target, 9)
    with closing(target.sink()) as sink:
        assert sink.commit(as_rows(labels[:2]), sink.open(), at(9)) == 0
        assert main(["export", "--merge", "-o", target.output]) == 0
        assert sink.commit(as_rows([labels[1], label(9)]), at(9), at(10)) == 1
    assert "merged 10 files into 3" in capsys.readouterr().err
    assert pd.read_parquet(target.path)["offset"].tolist() == list(range(10))
    target.assert_holds([*labels, label(9)])


@pytest.mark.parametrize("removed", [0, 2])
def test_the_next_writer_finishes_a_merge_that_was_cut_short(target, removed, monkeypatch):
    labels = fill(target, 5)
    unlink = Path.unlink

    def die(path, **options):
        if path.name == f"labels-{removed:09}.parquet":
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", die)
        target.sink().merge()
    assert target.count() > 5
    assert target.sink().open() == at(5)
    target.assert_holds(labels)


def test_the_last_releases_files_can_be_merged(target, tmp_path):
    unpack_released(tmp_path)
    assert target.sink().merge() == (2, 1)
    assert target.sink().open() == at(6)
    target.assert_holds(RELEASED)
