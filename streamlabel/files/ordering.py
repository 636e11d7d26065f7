"""Tables on their way through: symbols are codes here, and stamps integers."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.errors import InputError
from streamlabel.files.threads import map_columns

#: A column that tells where each row came from: its file's number times this, plus its line.
ORIGIN = "\0origin"
#: A column that is true where a bar's prices are those of a stock, and not adjusted for splits.
RAW = "\0raw"
#: A feature's column has this before its name, which may be that of a field too.
FEATURE = "\0feature "
LINES_PER_FILE = 1 << 40
MAX_SYMBOL_LENGTH = 256

#: The major and minor sort key of each row.
Keys = Callable[[pa.Table], tuple[NDArray[Any], NDArray[Any]]]


class SymbolCodes:
    """Numbers symbols as they appear."""

    def __init__(self) -> None:
        #: The names of columns that have turned out to tell one symbol's instruments apart.
        self.qualifiers: list[str] = []
        self.forget()

    def forget(self) -> None:
        self._codes: dict[str, int] = {}
        self._ranks = np.empty(0, np.int32)
        self._sorted: list[str] = []
        self._in_order = True

    def code(self, name: str) -> int:
        if len(name) > MAX_SYMBOL_LENGTH:
            raise InputError(f"the symbol {name[:40]!r}... is over {MAX_SYMBOL_LENGTH} characters")
        return self._codes.setdefault(name, len(self._codes)) if name else -1

    def encode(self, column: pa.ChunkedArray) -> NDArray[np.int32]:
        """Each row's code, -1 where it is blank."""
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.string()).dictionary_encode()
        joined = column.combine_chunks()
        # Undo the apostrophe that keeps a spreadsheet from running a symbol, or cutting its zeros.
        text = pc.utf8_trim(joined.dictionary.cast(pa.string()), ' \t"').fill_null("")
        names = pc.replace_substring_regex(text, r"^'([=+@\d-])", r"\1").to_pylist()
        codes = np.array([*map(self._codes.get, names, itertools.repeat(-1)), -1], np.int32)
        for place in np.flatnonzero(codes[:-1] < 0).tolist():
            codes[place] = self.code(names[place])
        indices = joined.indices.fill_null(-1) if joined.null_count else joined.indices
        return codes.take(np.asarray(indices))

    def by_code(self) -> list[str]:
        return list(self._codes)

    def ranks(self, codes: Any) -> NDArray[np.int32]:
        """Each code's place in alphabetical order. A later symbol may shift all of them."""
        if len(self._ranks) != len(self._codes):
            self._sorted = sorted(self._codes)
            self._ranks = np.argsort([self._codes[name] for name in self._sorted]).astype(np.int32)
            self._in_order = self._sorted == self.by_code()
        # Symbols mostly appear in alphabetical order.
        return np.asarray(codes) if self._in_order else self._ranks.take(codes)

    def occurring(self, codes: NDArray[Any]) -> NDArray[np.bool_]:
        # A thin sample mostly shows them all.
        for part in (codes[::101], codes):
            if (found := np.bincount(part, minlength=len(self._codes)) > 0).all():
                break
        return found

    def names(self, codes: Any) -> Any:
        """With only the categories that occur, in alphabetical order."""
        ranks = self.ranks(codes)
        used = self.occurring(ranks)
        if not used.all():
            ranks = (np.cumsum(used, dtype=np.int32) - 1).take(ranks)
        categories = pd.Index([self._sorted[rank] for rank in np.flatnonzero(used)], dtype=str)
        return pd.Categorical.from_codes(ranks, categories, validate=False)


def with_column(table: pa.Table, name: str, column: Any) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def concatenate(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the files disagree on a column's type: {error}") from None


def in_chunks(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows, `rows` at a time."""
    waiting: list[pa.Table] = []
    count = 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        while count >= rows:
            joined = concatenate(waiting)
            yield joined.slice(0, rows)
            waiting = [joined.slice(rows)]
            count = count - rows
    if count:
        yield concatenate(waiting)


def sort_order(major: NDArray[Any], minor: NDArray[Any]) -> NDArray[np.intp] | None:
    """A stable order by two keys, or None if they are in order already."""
    if (major[1:] > major[:-1]).all():
        return None
    ties = major[1:] == major[:-1]
    if not ((major[1:] < major[:-1]) | (ties & (minor[1:] < minor[:-1]))).any():
        return None
    if (minor[1:] >= minor[:-1]).all():  # as in a file that is grouped by symbol
        return _argsort(major)
    order = _argsort(major)
    ordered = major[order]
    within = minor[order]
    if not ((ordered[1:] == ordered[:-1]) & (within[1:] < within[:-1])).any():
        return order
    order = _argsort(minor)
    return order[_argsort(major[order])]


def _argsort(keys: NDArray[Any]) -> NDArray[np.intp]:
    # NumPy sorts 16-bit keys by radix, several times faster.
    small = keys.dtype == np.int32 and keys.max() < 1 << 15
    return np.argsort(keys.astype(np.int16) if small else keys, kind="stable")


def sort_table(table: pa.Table, keys: Keys) -> pa.Table:
    order = sort_order(*keys(table))
    if order is None:
        return table
    columns = map_columns(lambda column: pc.take(column, order, boundscheck=False), table)
    return pa.table(columns, schema=table.schema)
