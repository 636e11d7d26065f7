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
from streamlabel.kernel.layout import Setup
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

    def __init__(self, chunk: Chunk, fields: Iterable[str], more: int = 0) -> None:
        """Beside a window for each bar, so many `more` may need a row."""
        self.capacity = chunk.size + more
        self.columns = {name: np.empty(self.capacity, output_dtype(name)) for name in fields}
        #: Rows for each symbol. They stay 0 unless the kernel has run.
        self.counts = np.zeros(chunk.symbols, np.int64)
        #: How many of the rows are censored windows.
        self.censored = 0
        #: How many bars were inside the session.
        self.counted = 0
        #: Columns of `layout.Bars` for the kernel to fill, by position.
        self.bar_columns: dict[str, Column] = {}
        #: Other rules, which open the same windows, and the same columns for each.
        self.variants: list[tuple[bytes, dict[str, Column]]] = []

    def add_variant(self, rules: bytes) -> None:
        columns = {name: np.empty_like(column) for name, column in self.columns.items()}
        self.variants.append((rules, columns))

    def tables(self) -> list[dict[str, Column]]:
        return [self.columns, *(columns for _, columns in self.variants)]

    def all_columns(self) -> list[Column]:
        return [column for table in self.tables() for column in table.values()]

    def codes(self) -> Column:
        """Each row's symbol, in the narrowest type, which is the one that pandas would choose."""
        symbols = len(self.counts)
        return np.repeat(np.arange(symbols, dtype=np.min_scalar_type(-symbols - 2)), self.counts)

    def trim(self) -> None:
        size = int(self.counts.sum())
        for column in self.all_columns():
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


#: The job's fields as a run finds them, unless it says otherwise.
_FRESH_JOB = dict.fromkeys(
    [
        *("censored", "reserved", "counted", "left_open", "left_open_positions", "lists_open"),
        *("signals", "opens_nothing", "period_estimates", "factors", "variant_count"),
    ],
    0,
)


def _run_piece(
    rules: bytes, chunk: Chunk, written: Written, counts: Column, states: Column | None, **job: int
) -> tuple[int, int] | None:
    """Returns how many windows it censored and how many bars counted; None if a bar is in doubt."""
    with _workspace(rules, chunk) as work:
        work.write_to(written.columns, written.capacity)
        work.write_bars_to(written.bar_columns)
        work.set(**{**_FRESH_JOB, "rows": job["open_from"], **job})
        variants = [_variant(*own, chunk, written.capacity, job) for own in written.variants]
        if variants:
            addresses = np.array([variant.address for variant in variants], np.int64)
            work.set(variants=address_of(addresses), variant_count=len(variants))
        tables = map(_address, (chunk.bounds, states, counts))
        finished = many_bars.run(work.address, chunk.symbols, *tables)
        tallies = work.get("censored"), work.get("counted")
    return tallies if finished else None


def _variant(
    rules: bytes, columns: dict[str, Column], chunk: Chunk, capacity: int, job: dict[str, int]
) -> Workspace:
    variant = Workspace(Setup)
    variant.set_rules(rules)
    variant.read_from(chunk.columns, chunk.order)
    variant.write_to(columns, capacity)
    variant.set(rows=job["open_from"], is_variant=True, **job)
    return variant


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
    tallies = _run_piece(rules, chunk, written, written.counts, states, **job)
    assert tallies is not None
    written.censored, written.counted = tallies


def run(rules: bytes, chunk: Chunk, written: Written, cuts: Sequence[int], **job: int) -> bool:
    """Label a chunk from nothing. Returns False if the job is not `screened` and needs to be.

    One thread opens the windows between each two `cuts`.
    """
    edges = [0, *cuts, chunk.size]
    counts = [np.zeros_like(written.counts) for _ in cuts] + [written.counts]

    def run_piece(first: int, last: int, counts: Column) -> tuple[int, int] | None:
        piece = {"open_from": first, "open_until": last, **job}
        return _run_piece(rules, chunk, written, counts, None, **piece)

    if cuts:
        # A pool of our own, since one that outlives the call would not survive a fork.
        with ThreadPoolExecutor(len(cuts)) as pool:
            others = pool.map(run_piece, edges[1:], edges[2:], counts[1:])
            tallies = [run_piece(0, edges[1], counts[0]), *others]
            if None not in tallies:
                _close_gaps(pool, written, cuts, [int(piece.sum()) for piece in counts])
                written.counts = np.sum(counts, axis=0)
    else:
        tallies = [run_piece(0, chunk.size, written.counts)]
    if None in tallies:
        return False
    written.censored = sum(piece[0] for piece in tallies if piece)
    written.counted = sum(piece[1] for piece in tallies if piece)
    written.trim()
    return True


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

    columns = written.all_columns()
    shares = [columns[first :: len(sizes)] for first in range(len(sizes))]
    others = pool.map(close_up, shares[1:])
    close_up(shares[0])
    list(others)
