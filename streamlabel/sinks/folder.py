"""A folder of Parquet files. The newest file's footer holds the offsets.

A commit adds one file, by one rename, and touches no other. Readers list a folder first and open
its files later, some of them twice, so only a file that never changes can be read at any time.
Files change only when an older release's are brought up to date, and when the user asks to `merge`.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from streamlabel.files import twins
from streamlabel.saving import replace_file
from streamlabel.sinks.rows import KEY, STORED_SCHEMA, as_stored
from streamlabel.sinks.sink import Offsets, OutageError, SinkError, advanced

#: `merge` makes files of up to this many rows, and bytes before compression.
FILE_ROWS = 500_000
FILE_BYTES = 2**27
#: The memory that a file takes once it is read, however few its rows.
_LEAST_BYTES = 2**16
#: Up to this many rows, opening a file costs more than keeping its keys in memory.
_SMALL_ROWS = 1000
_FILE_NAME = re.compile(r"labels-(\d{9})\.parquet")
_FOOTER_KEY = b"streamlabel"
_LOCK_SECONDS = 60


class _Footer(msgspec.Struct):
    #: By the name of the rules that a writer takes, or "" for all.
    offsets: dict[str, Offsets] = {}
    #: The least and the greatest `start` in the file.
    starts: tuple[int, int] = (0, -1)
    #: The numbers of the files that were merged into this one, which a crash may have left.
    merged: list[int] = []


class _File(NamedTuple):
    """One version of a file, so that what we have read of it can be kept."""

    name: str
    size: int
    modified: int


class _Summary(NamedTuple):
    footer: _Footer
    rows: int
    #: Before compression.
    size: int
    has_every_column: bool


class Folder:
    commit_seconds = 10.0

    def __init__(self, path: Path, name: str | None) -> None:
        self._path = path
        self._name = name or ""
        #: Oldest first.
        self._files: dict[_File, _Summary] = {}
        #: Those of the small files that the last commit looked at. The next needs much the same.
        self._small_keys: dict[_File, pa.Table] = {}
        self._symbols_in = lru_cache(maxsize=1024)(self._read_symbols)

    def __str__(self) -> str:
        return str(self._path)

    def open(self) -> Offsets:
        with self._locked():
            (self._path / ".draft").unlink(missing_ok=True)
            for file, summary in self._files.items():
                # Readers take a folder's columns from its first file.
                if not summary.has_every_column:
                    self._write(file.name, [self._read_rows(file)], summary.footer.offsets)
            return self._offsets().get(self._name, {})

    def commit(self, rows: pa.Table, before: Offsets, after: Offsets) -> int:
        with self._locked():
            offsets = self._offsets()
            offsets[self._name] = advanced(offsets.get(self._name, {}), before, after)
            rows = self._without_repeats(rows)
            number = _number(next(reversed(self._files)).name) + 1 if self._files else 0
            self._write(_file_name(number), [as_stored(rows)], offsets)
        return len(rows)

    def close(self) -> None:
        self._files.clear()
        self._small_keys.clear()

    def merge(self) -> tuple[int, int]:
        """Join neighbouring files into large ones. Returns how many there were, and are now.

        Each takes the name of the last that it joins, so the newest still holds the offsets.
        """
        with self._locked():
            runs = self._runs()
            for run in runs:
                if len(run) > 1:
                    offsets = self._files[run[-1]].footer.offsets
                    merged = [_number(file.name) for file in run[:-1]]
                    self._write(run[-1].name, [*map(self._read_rows, run)], offsets, merged)
                    self._remove(merged)
            return len(self._files), len(runs)

    def _runs(self) -> list[list[_File]]:
        runs: list[list[_File]] = []
        rows = size = 0
        for file, summary in self._files.items():
            if not runs or rows + summary.rows > FILE_ROWS or size + summary.size > FILE_BYTES:
                runs.append([])
                rows = size = 0
            runs[-1].append(file)
            rows += summary.rows
            size += max(summary.size, _LEAST_BYTES)
        return runs

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps other writers out, and learns what they have written."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path / ".lock", timeout=_LOCK_SECONDS):
                self._survey()
                yield
        except OSError as error:
            raise OutageError(str(error)) from None
        except pa.ArrowException as error:
            raise SinkError(f"a file is damaged: {error}") from None

    def _survey(self) -> None:
        """Reads the footers of the files that are new, and finishes a merge that was cut short."""
        new = {file: self._summarise(file) for file in self._list() if file not in self._files}
        for summary in new.values():
            self._remove(summary.footer.merged)
        known = self._files | new
        self._files = {file: known[file] for file in self._list()}

    def _list(self) -> list[_File]:
        with os.scandir(self._path) as entries:
            found = [entry for entry in entries if entry.name.endswith(".parquet")]
        return sorted(_File(e.name, e.stat().st_size, e.stat().st_mtime_ns) for e in found)

    def _remove(self, numbers: list[int]) -> None:
        for number in numbers:
            (self._path / _file_name(number)).unlink(missing_ok=True)

    def _summarise(self, file: _File) -> _Summary:
        try:
            if _FILE_NAME.fullmatch(file.name):
                metadata = pq.read_metadata(self._path / file.name)
                groups = map(metadata.row_group, range(metadata.num_row_groups))
                return _Summary(
                    msgspec.json.decode(metadata.metadata[_FOOTER_KEY], type=_Footer),
                    metadata.num_rows,
                    sum(group.total_byte_size for group in groups),
                    set(STORED_SCHEMA.names) <= set(metadata.schema.names),
                )
        except (pa.ArrowInvalid, msgspec.DecodeError, KeyError, TypeError):
            pass
        raise SinkError(
            f"{file.name} is damaged, or export --follow did not write it: move it away"
        )

    def _offsets(self) -> dict[str, Offsets]:
        return dict(next(reversed(self._files.values())).footer.offsets) if self._files else {}

    def _without_repeats(self, rows: pa.Table) -> pa.Table:
        seen = set(_keys(self._held(rows)))
        is_new = []
        for key in _keys(rows):
            is_new.append(key not in seen)
            seen.add(key)
        return rows.filter(pa.array(is_new, pa.bool_()))

    def _held(self, rows: pa.Table) -> pa.Table:
        """The folder's keys with these ids. Only a file whose starts span one of theirs is read."""

        def among_rows(keys: pa.Table) -> pa.Table:
            return keys.filter(pc.is_in(keys["id"], rows["id"]))

        starts = sorted(rows["start"].cast(pa.int64()).unique().to_pylist())
        symbols = rows["symbol"].unique()
        small = {}
        held = [STORED_SCHEMA.empty_table().select(KEY)]
        for file, summary in self._files.items():
            least, greatest = summary.footer.starts
            if bisect_left(starts, least) >= bisect_left(starts, greatest + 1):
                continue
            if summary.rows <= _SMALL_ROWS:
                small[file] = self._small_keys.get(file) or self._read(file, list(KEY))
            elif pc.any(pc.is_in(self._symbols_in(file), symbols)).as_py():
                held.append(among_rows(self._read(file, list(KEY))))
        self._small_keys = small
        return among_rows(pa.concat_tables([*held, *small.values()]))

    def _read(self, file: _File, columns: list[str] | None = None) -> pa.Table:
        with pq.ParquetFile(self._path / file.name) as opened:
            return opened.read(columns, use_threads=False)

    def _read_symbols(self, file: _File) -> pa.Array:
        return self._read(file, ["symbol"])["symbol"].unique()

    def _read_rows(self, file: _File) -> pa.Table:
        """Release 0.2.0 wrote stamps in nanoseconds, with no twins."""
        return as_stored(self._read(file))

    def _write(
        self,
        name: str,
        parts: list[pa.Table],
        offsets: dict[str, Offsets],
        merged: list[int] | None = None,
    ) -> None:
        table = pa.concat_tables([STORED_SCHEMA.empty_table(), *parts], promote_options="default")
        footer = _Footer(offsets, merged=merged or [])
        if len(table):
            starts = table[twins.twin_of("start")]
            footer.starts = pc.min(starts).as_py(), pc.max(starts).as_py()
        table = table.replace_schema_metadata({_FOOTER_KEY: msgspec.json.encode(footer)})
        stream = pa.BufferOutputStream()
        few = ["symbol", "outcome", "name", "log", "instance"]
        pq.write_table(table, stream, compression="zstd", use_dictionary=few)
        content = stream.getvalue().to_pybytes()
        folder = self._path.resolve()
        try:
            # Beside the folder, since Polars reads every file in it, a hidden one too.
            replace_file(folder / name, content, folder.parent / f".{folder.name}.draft")
        except OSError:  # the parent is not ours to write, or is on another disk
            replace_file(folder / name, content, folder / ".draft")


def _file_name(number: int) -> str:
    return f"labels-{number:09}.parquet"


def _number(name: str) -> int:
    return int(name.removeprefix("labels-").removesuffix(".parquet"))


def _keys(rows: pa.Table) -> Iterator[tuple[str, ...]]:
    return zip(*(rows[name].to_pylist() for name in KEY), strict=True)
