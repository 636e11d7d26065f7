"""Sorting tables that may not fit in memory. Symbols are codes here, and stamps integers."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.errors import InputError

#: A column that tells where each row came from: its file's number times this, plus its line.
ORIGIN, LINES_PER_FILE = "\0origin", 1 << 40
MAX_SYMBOL_LENGTH = 256

#: The major and minor sort key of each row.
Keys = Callable[[pa.Table], tuple[NDArray[Any], NDArray[Any]]]

_BLOCKS_PER_RUN = 128


class Symbols:
    """Numbers symbols as they appear."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._ranks = np.empty(0, np.int32)
        self._sorted: list[str] = []

    def code(self, name: str) -> int:
        if len(name) > MAX_SYMBOL_LENGTH:
            raise InputError(f"the symbol {name[:40]!r}... is over {MAX_SYMBOL_LENGTH} characters")
        return self._codes.setdefault(name, len(self._codes)) if name else -1

    def encode(self, column: pa.ChunkedArray) -> NDArray[np.int32]:
        """Each row's code, -1 where it is blank."""
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.string()).dictionary_encode()
        joined = column.combine_chunks()
        # Undo the apostrophe that keeps a spreadsheet from running a symbol.
        text = pc.utf8_trim(joined.dictionary.cast(pa.string()), ' \t"').fill_null("")
        names = pc.replace_substring_regex(text, "^'([=+@-])", r"\1").to_pylist()
        codes = np.array([*map(self.code, names), -1], np.int32)
        return codes.take(joined.indices.fill_null(-1) if joined.null_count else joined.indices)

    def by_code(self) -> list[str]:
        return list(self._codes)

    def ranks(self, codes: Any) -> NDArray[np.int32]:
        """Each code's place in alphabetical order. A later symbol may shift all of them."""
        if len(self._ranks) != len(self._codes):
            self._sorted = sorted(self._codes)
            self._ranks = np.argsort([self._codes[name] for name in self._sorted]).astype(np.int32)
        if len(self._ranks) == 1:
            return np.zeros(len(codes), np.int32)
        return self._ranks.take(codes)

    def names(self, codes: Any) -> pd.Categorical:
        """With only the categories that occur, in alphabetical order."""
        ranks = self.ranks(codes)
        used = np.ones(len(self._sorted), bool)
        if len(used) > 1:
            used = np.bincount(ranks, minlength=len(used)) > 0
        if not used.all():
            ranks = (np.cumsum(used, dtype=np.int32) - 1).take(ranks)
        categories = pd.Index([self._sorted[rank] for rank in np.flatnonzero(used)], dtype=str)
        return pd.Categorical.from_codes(ranks, categories, validate=False)  # type: ignore[arg-type]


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
            waiting, count = [joined.slice(rows)], count - rows
    if count:
        yield concatenate(waiting)


def sort_order(major: NDArray[Any], minor: NDArray[Any]) -> NDArray[np.intp] | None:
    """A stable order by two keys, or None if they are in order already."""
    if (major[1:] > major[:-1]).all():
        return None
    ties = major[1:] == major[:-1]
    if not ((major[1:] < major[:-1]) | (ties & (minor[1:] < minor[:-1]))).any():
        return None
    order = _argsort(major)
    ordered, within = major[order], minor[order]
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
    return table if order is None else table.take(order)


class _Block(NamedTuple):
    offset: int
    size: int


def sort_on_disk(
    tables: Iterable[pa.Table], keys: Keys, rows: int, folder: Path | None = None
) -> Iterator[pa.Table]:
    """A stable sort that holds about `rows` in memory. Rows with equal keys come out together.

    Sorted runs are written in small blocks, and the blocks read back in order of their first rows.
    Whatever sorts before the first row of the next block is then final.
    """
    chunks = in_chunks(tables, rows)
    run = next(chunks, None)
    if run is None or len(run) < rows:
        yield from [] if run is None else [sort_table(run, keys)]
        return
    with tempfile.TemporaryFile(dir=folder) as spill:
        blocks, heads, step = [], [], max(1, rows // _BLOCKS_PER_RUN)
        while run is not None:
            run = sort_table(run, keys).combine_chunks()
            starts = np.arange(0, len(run), step)
            blocks += [_write_block(spill, run.slice(start, step)) for start in starts]
            heads.append(run.take(starts))
            run = next(chunks, None)
        yield from _merge(spill, blocks, concatenate(heads), keys)


def _write_block(spill: IO[bytes], table: pa.Table) -> _Block:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return _Block(spill.tell(), spill.write(sink.getvalue()))


def _merge(
    spill: IO[bytes], blocks: list[_Block], heads: pa.Table, keys: Keys
) -> Iterator[pa.Table]:
    majors, minors = keys(heads)
    order = np.lexsort((minors, majors)).tolist()
    # By block number, which is the order of arrival among equal keys.
    loaded: dict[int, pa.Table] = {}
    for start in range(0, len(order), _BLOCKS_PER_RUN):
        for number in order[start : start + _BLOCKS_PER_RUN]:
            spill.seek(blocks[number].offset)
            loaded[number] = pa.ipc.open_stream(spill.read(blocks[number].size)).read_all()
        following = order[start + _BLOCKS_PER_RUN : start + _BLOCKS_PER_RUN + 1]
        final = [heads.slice(0, 0)]  # so that every chunk has every column
        for number in sorted(loaded):
            block = loaded.pop(number)
            count = len(block)
            for bound in following:
                major, minor = keys(block)
                low, high = (major.searchsorted(majors[bound], side) for side in ("left", "right"))
                count = int(low + minor[low:high].searchsorted(minors[bound]))
            final.append(block.slice(0, count))
            if count < len(block):
                loaded[number] = block.slice(count)
        if len(table := concatenate(final)):
            yield sort_table(table, keys)
