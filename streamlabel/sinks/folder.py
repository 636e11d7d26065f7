"""A folder of Parquet files. The newest file's footer holds the offsets.

A commit replaces the newest file by a longer one, or begins the next. That is one rename, so
neither a crash nor a reader ever meets a label twice, and no small files pile up.
"""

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

from streamlabel.saving import replace_file
from streamlabel.sinks.rows import KEY, SCHEMA
from streamlabel.sinks.sink import Offsets, OutageError, SinkError, advanced

#: A file with this many rows, or bytes before compression, is full and takes no more.
FILE_ROWS = 50_000
FILE_BYTES = 2**24
_FILE_NAME = re.compile(r"labels-(\d{9})\.parquet")
_FOOTER_KEY = b"streamlabel"
_LOCK_SECONDS = 60


class _Footer(msgspec.Struct):
    #: By the name of the rules that a writer takes, or "" for all.
    offsets: dict[str, Offsets] = {}
    #: The least and the greatest `start` in the file.
    starts: tuple[int, int] = (0, -1)


class _File(NamedTuple):
    """One version of a file, so that what we have read of it can be kept."""

    path: Path
    size: int
    modified: int


class Folder:
    commit_seconds = 10.0

    def __init__(self, path: Path, name: str | None) -> None:
        self._path = path
        self._name = name or ""
        self._footers: dict[_File, _Footer] = {}
        self._symbols_in = lru_cache(maxsize=1024)(_symbols_in)

    def __str__(self) -> str:
        return str(self._path)

    def open(self) -> Offsets:
        with self._locked():
            for file, footer in self._footers.items():
                # Readers take a folder's columns from its first file.
                if not set(SCHEMA.names) <= set(pq.read_schema(file.path).names):
                    self._write(file.path, [_read(file.path)], footer.offsets)
            return self._offsets().get(self._name, {})

    def commit(self, rows: pa.Table, before: Offsets, after: Offsets) -> int:
        with self._locked():
            offsets = self._offsets()
            offsets[self._name] = advanced(offsets.get(self._name, {}), before, after)
            rows = self._without_repeats(rows)
            path, earlier = self._newest()
            self._write(path, [*earlier, rows], offsets)
        return len(rows)

    def close(self) -> None:
        self._footers.clear()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps other writers out, and learns what they have written."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path / ".lock", timeout=_LOCK_SECONDS):
                known = self._footers
                self._footers = {f: known.get(f) or _read_footer(f.path) for f in self._files()}
                yield
        except OSError as error:
            raise OutageError(str(error)) from None
        except pa.ArrowException as error:
            raise SinkError(f"a file is damaged: {error}") from None

    def _files(self) -> Iterator[_File]:
        for path in sorted(self._path.glob("*.parquet")):
            status = path.stat()
            yield _File(path, status.st_size, status.st_mtime_ns)

    def _offsets(self) -> dict[str, Offsets]:
        return dict(next(reversed(self._footers.values()), _Footer()).offsets)

    def _newest(self) -> tuple[Path, list[pa.Table]]:
        """The file that takes the next rows, and what it holds."""
        number = 0
        if self._footers:
            path = next(reversed(self._footers)).path
            metadata = pq.read_metadata(path)
            if metadata.num_rows < FILE_ROWS and metadata.row_group(0).total_byte_size < FILE_BYTES:
                return path, [_read(path)]
            number = int(path.stem.removeprefix("labels-")) + 1
        return self._path / f"labels-{number:09}.parquet", []

    def _without_repeats(self, rows: pa.Table) -> pa.Table:
        """Only a file that has one of these starts and one of these symbols is read."""
        starts = sorted(rows["start"].cast(pa.int64()).unique().to_pylist())
        symbols = rows["symbol"].unique()
        seen: set[tuple[str, ...]] = set()
        for file, footer in self._footers.items():
            least, greatest = footer.starts
            if bisect_left(starts, least) >= bisect_left(starts, greatest + 1):
                continue
            if pc.any(pc.is_in(self._symbols_in(file), symbols)).as_py():
                held = _read(file.path, list(KEY))
                seen.update(_keys(held.filter(pc.is_in(held["id"], rows["id"]))))
        is_new = []
        for key in _keys(rows):
            is_new.append(key not in seen)
            seen.add(key)
        return rows.filter(pa.array(is_new, pa.bool_()))

    def _write(self, path: Path, parts: list[pa.Table], offsets: dict[str, Offsets]) -> None:
        table = pa.concat_tables([SCHEMA.empty_table(), *parts], promote_options="default")
        footer = _Footer(offsets)
        if len(table):
            starts = table["start"].cast(pa.int64())
            footer.starts = pc.min(starts).as_py(), pc.max(starts).as_py()
        table = table.replace_schema_metadata({_FOOTER_KEY: msgspec.json.encode(footer)})
        content = pa.BufferOutputStream()
        few = ["symbol", "outcome", "name", "log", "instance"]
        pq.write_table(table, content, compression="zstd", use_dictionary=few)
        replace_file(path, content.getvalue().to_pybytes(), draft_name=".draft")


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns)


def _read_footer(path: Path) -> _Footer:
    try:
        if _FILE_NAME.fullmatch(path.name):
            return msgspec.json.decode(pq.read_metadata(path).metadata[_FOOTER_KEY], type=_Footer)
    except (pa.ArrowInvalid, msgspec.DecodeError, KeyError, TypeError):
        pass
    raise SinkError(f"{path.name} is damaged, or export --follow did not write it: move it away")


def _symbols_in(file: _File) -> pa.Array:
    return _read(file.path, ["symbol"])["symbol"].unique()


def _keys(rows: pa.Table) -> Iterator[tuple[str, ...]]:
    return zip(*(rows[name].to_pylist() for name in KEY), strict=True)
