"""Many bars of many symbols in the kernel's order, and their way through it."""

import ctypes
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.engine.workspace import Workspace, output_dtype
from streamlabel.kernel import many_bars
from streamlabel.kernel.runtime.memory import address_of

#: Threads that share a symbol each run its volatility from the start, so more gain little.
MAX_THREADS = 8

_idle_workspaces: deque[Workspace] = deque(maxlen=MAX_THREADS)


@dataclass(frozen=True)
class Chunk:
    """Symbol s has the positions from `bounds[s]` up to `bounds[s + 1]`, oldest bar first."""

    #: Contiguous arrays, as in `BarColumns.fields`.
    columns: dict[str, Column]
    bounds: Column
    #: The row of the columns at each position, if that is not the position itself.
    order: Column | None = None

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    @property
    def symbols(self) -> int:
        return len(self.bounds) - 1

    def rows(self, positions: Column) -> Column:
        return positions if self.order is None else self.order[positions]

    def in_order(self, name: str) -> Column:
        """A column by position."""
        return self.columns[name] if self.order is None else self.columns[name][self.order]

    def symbols_at(self, positions: Column) -> Column:
        return np.searchsorted(self.bounds, positions, side="right") - 1

    def within_symbols(self, steps: Column) -> Column:
        """Clears the flags of the steps from one symbol's last position to the next one's first."""
        edges = self.bounds[(self.bounds > 0) & (self.bounds < self.size)]
        steps[edges - 1] = False
        return steps

    def keep(self, wanted: Column) -> Self:
        """Only the positions where `wanted` is true."""
        positions = np.flatnonzero(wanted)
        bounds = np.searchsorted(positions, self.bounds)
        return replace(self, bounds=bounds, order=self.rows(positions))


class Written:
    """What the kernel writes for a chunk, symbol after symbol."""

    def __init__(self, chunk: Chunk, fields: Iterable[str], carried: int = 0) -> None:
        """`carried` is how many windows from before the chunk may end in it."""
        self.capacity = chunk.size + carried
        self.columns = {name: np.empty(self.capacity, output_dtype(name)) for name in fields}
        #: Rows for each symbol. They stay 0 unless the kernel has run.
        self.counts = np.zeros(chunk.symbols, np.int64)
        #: How many of the rows are censored windows.
        self.censored = 0

    def codes(self) -> Column:
        """Each row's symbol, in the narrowest type, which is the one that pandas would choose."""
        symbols = len(self.counts)
        return np.repeat(np.arange(symbols, dtype=np.min_scalar_type(-symbols - 2)), self.counts)

    def trim(self) -> None:
        size = int(self.counts.sum())
        for column in self.columns.values():
            column.resize(size, refcheck=False)


@contextmanager
def _workspace(rules: bytes, chunk: Chunk) -> Iterator[Workspace]:
    try:
        work = _idle_workspaces.pop()
    except IndexError:
        work = Workspace()
    work.set_rules(rules)
    work.read_from(chunk.columns, chunk.order)
    yield work
    _idle_workspaces.append(work)


def _address(array: Column | None) -> int:
    return 0 if array is None else address_of(array)


def screen(rules: bytes, chunk: Chunk, states: Column | None, sharing: Column) -> Column:
    """The verdict on the bar at each position. `states` holds addresses, 0 for a new symbol."""
    verdicts = np.empty(chunk.size, np.int8)
    with _workspace(rules, chunk) as work:
        tables = map(_address, (chunk.bounds, states, sharing, verdicts))
        many_bars.screen(work.address, chunk.symbols, *tables)
    return verdicts


def _run_piece(
    rules: bytes, chunk: Chunk, written: Written, counts: Column, states: Column | None, **job: int
) -> int | None:
    """Returns how many windows it censored, or None if a bar is in doubt."""
    with _workspace(rules, chunk) as work:
        work.write_to(written.columns, written.capacity)
        work.set(rows=job["open_from"], censored=0, reserved=0, left_open=0, **job)
        tables = map(_address, (chunk.bounds, states, counts))
        finished = many_bars.run(work.address, chunk.symbols, *tables)
        censored = work.get("censored")
    return censored if finished else None


def resume(
    rules: bytes, chunk: Chunk, written: Written, states: Column, tally: Column, left_open: Column
) -> None:
    """Label a screened chunk, carrying on from the states at these addresses.

    `tally` counts open windows. The positions of those that stay open fill `left_open` from its
    start, unless it is empty.
    """
    listed = address_of(left_open) if len(left_open) else 0
    job = {"tally": address_of(tally), "left_open_positions": listed}
    job.update(screened=True, open_from=0, open_until=chunk.size)
    written.censored = _run_piece(rules, chunk, written, written.counts, states, **job) or 0


def run(
    rules: bytes, chunk: Chunk, fields: Iterable[str], *, screened: bool, cuts: Sequence[int] = ()
) -> Written | None:
    """Label a chunk from nothing. Returns None if it was not `screened` and needs to be.

    One thread opens the windows between each two `cuts`.
    """
    written = Written(chunk, fields)
    edges = [0, *cuts, chunk.size]
    counts = [np.zeros_like(written.counts) for _ in cuts] + [written.counts]

    def run_piece(first: int, last: int, counts: Column) -> int | None:
        job = {"open_from": first, "open_until": last, "left_open_positions": 0}
        return _run_piece(rules, chunk, written, counts, None, screened=screened, **job)

    if cuts:
        # A pool of our own, since one that outlives the call would not survive a fork.
        with ThreadPoolExecutor(len(cuts)) as pool:
            others = pool.map(run_piece, edges[1:], edges[2:], counts[1:])
            censored = [run_piece(0, edges[1], counts[0]), *others]
            if None not in censored:
                _close_gaps(pool, written, cuts, [int(piece.sum()) for piece in counts])
                written.counts = np.sum(counts, axis=0)
    else:
        censored = [run_piece(0, chunk.size, written.counts)]
    if None in censored:
        return None
    written.censored = sum(filter(None, censored))
    written.trim()
    return written


def _close_gaps(
    pool: ThreadPoolExecutor, written: Written, cuts: Sequence[int], sizes: list[int]
) -> None:
    """Each piece wrote from the row of its own first position."""

    def close_up(columns: list[Column]) -> None:
        for column in columns:
            start = address_of(column)
            width = column.itemsize
            for target, source, size in zip(accumulate(sizes), cuts, sizes[1:], strict=False):
                ctypes.memmove(start + target * width, start + source * width, size * width)

    columns = list(written.columns.values())
    shares = [columns[first :: len(sizes)] for first in range(len(sizes))]
    others = pool.map(close_up, shares[1:])
    close_up(shares[0])
    list(others)
