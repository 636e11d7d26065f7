"""Many bars of many symbols as columns, and their way through the kernel."""

import ctypes
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.engine.workspace import (
    CENSORED,
    Workspace,
    output_dtype,
)
from streamlabel.kernel import many_bars
from streamlabel.kernel.runtime.memory import address_of

#: Below this many bars a thread, starting it costs more than it saves.
BARS_PER_THREAD = 50_000
#: Threads that share a symbol each run its volatility from the start, so more gain little.
MAX_THREADS = 8

_idle_workspaces: deque[Workspace] = deque(maxlen=MAX_THREADS)


@dataclass(frozen=True)
class Chunk:
    """Symbol s has the positions from `bounds[s]` up to `bounds[s + 1]`, oldest bar first."""

    #: Contiguous int64 or float64 arrays, named and typed as in `layout.BARS`.
    columns: dict[str, Column]
    bounds: Column
    #: The row of the columns at each position, if that is not the position itself.
    order: Column | None = None

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def rows(self, positions: Column) -> Column:
        return positions if self.order is None else self.order[positions]

    def symbols_at(self, positions: Column) -> Column:
        return np.searchsorted(self.bounds, positions, side="right") - 1

    def keep(self, wanted: Column) -> Self:
        """Only the positions where `wanted` is true."""
        positions = np.flatnonzero(wanted)
        return replace(
            self, bounds=np.searchsorted(positions, self.bounds), order=self.rows(positions)
        )


@dataclass
class Labelled:
    """What the kernel wrote, symbol after symbol."""

    columns: dict[str, Column]
    #: Rows for each symbol.
    counts: Column
    #: How many of the rows are censored windows, whose outcome is GAP or IDLE.
    censored: int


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


def screen(
    rules: bytes, chunk: Chunk, states: Column | None, share_within: bool, share_across: bool
) -> Column:
    """The verdict on the bar at each position. `states` holds addresses, 0 for a new symbol."""
    verdicts = np.empty(chunk.size, np.int8)
    with _workspace(rules, chunk) as work:
        where = _addresses(chunk, states)
        many_bars.screen(work.address, *where, address_of(verdicts), share_within, share_across)
    return verdicts


def _addresses(chunk: Chunk, states: Column | None) -> tuple[int, int, int]:
    table = 0 if states is None else address_of(states)
    return len(chunk.bounds) - 1, address_of(chunk.bounds), table


def default_threads(bars: int) -> int:
    if bars < 2 * BARS_PER_THREAD:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS, bars // BARS_PER_THREAD)


def run(
    rules: bytes,
    chunk: Chunk,
    fields: Iterable[str],
    *,
    screened: bool,
    states: Column | None = None,
    tally: Column | None = None,
    cuts: Iterable[int] = (),
) -> Labelled | None:
    """Label a chunk. Returns None if it was not `screened` and needs to be.

    `states` holds the address of each symbol's state, and `tally` counts open windows. Without
    them, the work can be shared: one thread opens the windows between each two `cuts`.
    """
    carried = 0 if tally is None else int(tally[0])
    columns = {name: np.empty(chunk.size + carried, output_dtype(name)) for name in fields}
    edges = [0, *cuts, chunk.size]

    def run_piece(first: int, last: int) -> Labelled | None:
        counts = np.zeros(len(chunk.bounds) - 1, np.int64)
        with _workspace(rules, chunk) as work:
            work.write_to(columns)
            work.count_in(tally)
            work.begin(first, last, screened)
            finished = many_bars.run(work.address, *_addresses(chunk, states), address_of(counts))
            piece = Labelled(columns, counts, work.job[CENSORED])
        return piece if finished else None

    if len(edges) == 2:
        whole = run_piece(*edges)
    else:
        # A pool of our own, since one that outlives the call would not survive a fork.
        with ThreadPoolExecutor(len(edges) - 1) as pool:
            whole = _join(pool, edges, list(pool.map(run_piece, edges, edges[1:])))
    if whole is not None:
        size = int(whole.counts.sum())
        for column in columns.values():
            column.resize(size, refcheck=False)
    return whole


def _join(
    pool: ThreadPoolExecutor, edges: list[int], results: list[Labelled | None]
) -> Labelled | None:
    """Close the gaps between pieces that each wrote from the row of their own edge."""
    pieces = [piece for piece in results if piece is not None]
    if len(pieces) < len(results):
        return None
    sizes = [int(piece.counts.sum()) for piece in pieces]

    def close_gaps(column: Column) -> None:
        start, width = address_of(column), column.itemsize
        for target, source, size in zip(accumulate(sizes), edges[1:-1], sizes[1:], strict=False):
            ctypes.memmove(start + target * width, start + source * width, size * width)

    list(pool.map(close_gaps, pieces[0].columns.values()))
    counts = np.sum([piece.counts for piece in pieces], axis=0)
    return Labelled(pieces[0].columns, counts, sum(piece.censored for piece in pieces))
