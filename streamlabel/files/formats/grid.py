"""What every format gives: its first rows as text, and then its columns in batches."""

import io
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import date, time
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamlabel.errors import InputError

BATCH_CELLS = 1_000_000
MAX_COLUMNS = 100_000
MAX_IN_MEMORY_BYTES = 1 << 30
#: A table may have this many cells for each that holds something, beyond `_FREE_CELLS`.
MAX_SPARSENESS = 100
_FREE_CELLS = 1_000_000
#: The header must be among these, with enough data below it to judge the columns.
HEAD_ROWS = 120


class Batch(NamedTuple):
    #: By position in the file's rows.
    columns: dict[int, pa.ChunkedArray]
    lines: NDArray[np.int64]
    #: The share of the file that has been read.
    done: float

    def filter(self, keep: NDArray[np.bool_]) -> "Batch":
        columns = {place: column.filter(keep) for place, column in self.columns.items()}
        return Batch(columns, self.lines[keep], self.done)


class Request(NamedTuple):
    """Which part of the grid to read."""

    #: Rows above the data.
    skip: int
    width: int
    #: The type that each wanted column probably has. It may come as another, or as text.
    types: dict[int, pa.DataType]
    decimal: str = "."


class Grid(ABC):
    head: list[list[str]]
    #: What the user calls a row.
    unit = "line"
    #: The first row of `head` holds the names, and is no row of the file.
    named = False
    #: Its columns have types of their own.
    typed = False

    @abstractmethod
    def batches(self, request: Request) -> Iterator[Batch]: ...


def as_text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value).strip()


def as_column(values: list[Any]) -> pa.ChunkedArray:
    """Of one type if they have one, or else as text."""
    try:
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    except (pa.ArrowException, OverflowError):
        return pa.chunked_array([list(map(as_text, values))])


def check_size(rows: int, columns: int, filled: int) -> None:
    """A few bytes of JSON or xlsx can describe a huge table that is nearly all blank."""
    if columns > MAX_COLUMNS:
        raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    if rows * columns > max(_FREE_CELLS, MAX_SPARSENESS * (rows + filled)):
        raise InputError(
            f"of its {columns:,} columns, a row fills fewer than one in {MAX_SPARSENESS}, "
            "which is the limit; save it with one row for each symbol and time"
        )


def batch_rows(
    rows: Iterable[tuple[int, list[str]]], request: Request, done: float
) -> Iterator[Batch]:
    rows = iter(rows)
    count = filled = 0
    while part := list(itertools.islice(rows, max(1, BATCH_CELLS // 2 // request.width))):
        count += len(part)
        filled += sum(len(row) - row.count("") for _, row in part)
        check_size(count, len(request.types), filled)
        columns = {
            place: pa.chunked_array(
                [[row[place] if place < len(row) else "" for _, row in part]], pa.string()
            )
            for place in request.types
        }
        yield Batch(columns, np.array([line for line, _ in part]), done)


def in_memory(stream: IO[bytes]) -> IO[bytes]:
    data = stream.read(MAX_IN_MEMORY_BYTES + 1)
    if len(data) > MAX_IN_MEMORY_BYTES:
        raise InputError(f"it is over {MAX_IN_MEMORY_BYTES >> 30} GiB; unpack it first")
    return io.BytesIO(data)
