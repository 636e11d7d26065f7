"""Many bars of many symbols as columns, and their way through the kernel."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from streamlabel.core import many_bars
from streamlabel.core.memory import address_of
from streamlabel.core.workspace import (
    CENSORED,
    OPEN_COUNT,
    ROWS,
    Column,
    Workspace,
    output_dtype,
)

#: Below this many bars a thread, starting it costs more than it saves.
BARS_PER_THREAD = 50_000
#: Threads that share a symbol each run its volatility from the start, so more gain little.
MAX_THREADS = 8

_per_thread = threading.local()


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
    #: The change in the number of open windows.
    opened: int


def _workspace(rules: bytes, chunk: Chunk) -> Workspace:
    if not hasattr(_per_thread, "work"):
        _per_thread.work = Workspace()
    work: Workspace = _per_thread.work
    work.set_rules(rules)
    work.read_from(chunk.columns, chunk.order)
    return work


def screen(
    rules: bytes, chunk: Chunk, states: Column | None, share_within: bool, share_across: bool
) -> Column:
    """The verdict on the bar at each position. `states` holds addresses, 0 for a new symbol."""
    verdicts = np.empty(chunk.size, np.int8)
    many_bars.screen(
        _workspace(rules, chunk).address,
        len(chunk.bounds) - 1,
        address_of(chunk.bounds),
        0 if states is None else address_of(states),
        address_of(verdicts),
        share_within,
        share_across,
    )
    return verdicts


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
    carried: int = 0,
    cuts: Iterable[int] = (),
) -> Labelled | None:
    """Label a chunk. Returns None if it was not `screened` and needs to be.

    `states` holds the address of each symbol's state, in which `carried` windows are open. Without
    it, the work can be shared: one thread opens the windows between each two `cuts`.
    """
    columns = {name: np.empty(chunk.size + carried, output_dtype(name)) for name in fields}
    symbols = len(chunk.bounds) - 1
    pieces = list(pairwise([0, *cuts, chunk.size]))

    def run_piece(first: int, last: int) -> tuple[Column, int, int, int] | None:
        work, counts = _workspace(rules, chunk), np.zeros(symbols, np.int64)
        work.write_to(columns)
        work.begin(first, last, screened)
        table = 0 if states is None else address_of(states)
        if many_bars.run(
            work.address, symbols, address_of(chunk.bounds), table, address_of(counts)
        ):
            return counts, work.job[ROWS] - first, work.job[CENSORED], work.job[OPEN_COUNT]
        return None

    if len(pieces) == 1:
        results = [run_piece(*pieces[0])]
    else:
        # A pool of our own, since one that outlives the call would not survive a fork.
        with ThreadPoolExecutor(len(pieces) - 1) as pool:
            others = [pool.submit(run_piece, *piece) for piece in pieces[1:]]
            results = [run_piece(*pieces[0]), *(other.result() for other in others)]

    whole, size = Labelled(columns, np.zeros(symbols, np.int64), 0, 0), 0
    for (first, _), result in zip(pieces, results, strict=True):
        if result is None:
            return None
        counts, rows, censored, opened = result
        if first != size:
            for column in columns.values():
                column.data[size : size + rows] = column.data[first : first + rows]
        size += rows
        whole.counts += counts
        whole.censored += censored
        whole.opened += opened
    for column in columns.values():
        column.resize(size, refcheck=False)
    return whole
