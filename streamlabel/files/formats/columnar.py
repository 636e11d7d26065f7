"""Parquet, and Arrow's own files and streams, which include Feather."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streamlabel.files import twins
from streamlabel.files.formats.grid import BATCH_CELLS, HEAD_ROWS, Batch, Grid, Request, in_memory
from streamlabel.files.sources import FileSource, check_expansion
from streamlabel.tables.frames import without_views


class _Columnar(Grid):
    unit = "row"
    named = typed = True

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._names = self._read_names()
        first = next(self._read(HEAD_ROWS, None, []), None)
        columns = [] if first is None else map(_sample, first[0].columns)
        self.head = [self._names, *map(list, zip(*columns, strict=True))]

    @abstractmethod
    def _read_names(self) -> list[str]: ...

    @abstractmethod
    def _read(
        self, rows: int, names: list[str] | None, coded: list[str]
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        """At least these columns, the `coded` ones perhaps as dictionaries, and the share read."""

    def batches(self, request: Request) -> Iterator[Batch]:
        names = {place: self._names[place] for place in request.types}
        row = 1
        coded = [names[p] for p, kind in request.types.items() if pa.types.is_dictionary(kind)]
        for batch, done in self._read(
            max(1, BATCH_CELLS // len(names)), list(names.values()), coded
        ):
            columns = {
                place: without_views(pa.chunked_array([batch[batch.column_names.index(name)]]))
                for place, name in names.items()
            }
            yield Batch(columns, np.arange(row, row + len(batch)), done)
            row += len(batch)


def _sample(column: pa.Array) -> list[str]:
    try:
        return [text or "" for text in without_views(column).cast(pa.string()).to_pylist()]
    except pa.ArrowException:
        return [""] * len(column)


class Parquet(_Columnar):
    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        import pyarrow.parquet

        with self._source.open() as (stream, _):
            where = in_memory(stream) if self._source.member or not stream.seekable() else None
            with pyarrow.parquet.ParquetFile(
                where or self._source.path, buffer_size=1 << 16, pre_buffer=False, **options
            ) as file:
                yield file

    def _read_names(self) -> list[str]:
        with self._open() as file:
            self._twins = twins.twinned(file.schema_arrow)
            return [name for name in file.schema_arrow.names if name not in self._twins.values()]

    def _read(
        self, rows: int, names: list[str] | None, coded: list[str]
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        if names is not None:
            names = names + [twin for name, twin in self._twins.items() if name in names]
        with self._open(read_dictionary=coded) as file:
            count = 0
            for batch in file.iter_batches(rows, columns=names):
                count += len(batch)
                yield twins.without_twins(batch), count / max(1, file.metadata.num_rows)


class Arrow(_Columnar):
    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        with self._source.open() as (stream, done):
            if not stream.read(8).startswith(b"ARROW1"):
                with self._source.open() as (again, done):
                    yield pa.ipc.open_stream(again), done
                return
        with self._source.open() as (stream, done):
            yield pa.ipc.open_file(stream if stream.seekable() else in_memory(stream)), done

    def _read_names(self) -> list[str]:
        with self._open() as (file, _):
            return list(file.schema.names)

    def _read(
        self, rows: int, names: list[str] | None, coded: list[str]
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        with self._open() as (file, done):
            batches = file
            if isinstance(file, pa.ipc.RecordBatchFileReader):
                batches = map(file.get_batch, range(file.num_record_batches))
            for batch in batches:
                # Arrow trusts the offsets in a file, and would crash on damaged ones.
                batch.validate(full=True)
                # Not `nbytes`, which older pyarrow cannot count for the views that Polars writes.
                check_expansion(batch.get_total_buffer_size(), self._source.size)
                for start in range(0, len(batch), rows):
                    yield batch.slice(start, rows), done()
