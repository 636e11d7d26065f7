"""Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streamlabel.files.formats.grid import BATCH_CELLS, HEAD_ROWS, Batch, Grid, Request, in_memory
from streamlabel.files.sources import Source


class Parquet(Grid):
    unit = "row"
    named = typed = True

    def __init__(self, source: Source) -> None:
        self._source = source
        with self._open() as file:
            self._names = file.schema_arrow.names
            first = next(file.iter_batches(HEAD_ROWS), None)
        columns = [] if first is None else map(self._sample, first.columns)
        self.head = [self._names, *map(list, zip(*columns, strict=True))]

    @staticmethod
    def _sample(column: pa.Array) -> list[str]:
        try:
            return [text or "" for text in column.cast(pa.string()).to_pylist()]
        except pa.ArrowException:
            return [""] * len(column)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow.parquet

        with self._source.open() as (stream, _):
            where = in_memory(stream) if self._source.member or not stream.seekable() else None
            with pyarrow.parquet.ParquetFile(
                where or self._source.path, buffer_size=1 << 16, pre_buffer=False
            ) as file:
                yield file

    def batches(self, request: Request) -> Iterator[Batch]:
        names = {place: self._names[place] for place in request.types}
        with self._open() as file:
            row = 1
            size = max(1, BATCH_CELLS // len(names))
            for batch in file.iter_batches(size, columns=list(names.values())):
                columns = {place: pa.chunked_array([batch[name]]) for place, name in names.items()}
                lines = np.arange(row, row + len(batch))
                row += len(batch)
                yield Batch(columns, lines, (row - 1) / file.metadata.num_rows)
