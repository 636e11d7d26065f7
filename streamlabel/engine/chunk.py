"""Many bars of many symbols in the kernel's order, and their way through it."""

import ctypes
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.engine.pieces import MAX_THREADS, Piece, default_threads, in_threads, symbol_edges
from streamlabel.engine.workspace import Workspace, output_dtype
from streamlabel.kernel import many_bars
from streamlabel.kernel.layout import Setup
from streamlabel.kernel.runtime.memory import address_of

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
        #: How many of those had to wait as suspects, and how many symbols end on one that waits.
        self.waited = 0
        self.left_waiting = 0
        #: If not empty, the kernel lists here the positions of the windows that it leaves open.
        self.left_open = np.empty(0, np.int64)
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

    def judge(symbols: tuple[int, int]) -> None:
        first, last = symbols
        tables = [None if own is None else own[first:] for own in (chunk.bounds, states, sharing)]
        with _workspace(rules, chunk) as work:
            many_bars.screen(work.address, last - first, *map(_address, (*tables, verdicts)))

    threads = default_threads(chunk.size)
    edges = [0, chunk.symbols] if threads == 1 else symbol_edges(chunk.bounds, threads)
    in_threads(judge, list(pairwise(edges)), threads)
    return verdicts


#: The job's fields as a run finds them, unless it says otherwise.
_FRESH_JOB = dict.fromkeys(
    [
        *("censored", "reserved", "counted", "lists_open", "signals", "opens_nothing"),
        *("shows_open", "keeps_repeats"),
        *("period_estimates", "factors", "has_skipped", "variant_count"),
        *("suspects", "misprints", "long_pauses", "waited", "left_waiting"),
    ],
    0,
)


class _Done(NamedTuple):
    """What came of a piece."""

    censored: int
    counted: int
    waited: int
    left_waiting: int
    #: Volatility's sums where it began, if it had a lead-in, and where it ended.
    assumed: bytes | None
    reached: bytes


def _run_piece(
    rules: bytes,
    chunk: Chunk,
    written: Written,
    piece: Piece,
    counts: Column,
    states: Column | None,
    job: dict[str, int],
) -> _Done | None:
    """None if a bar is in doubt."""
    listed = address_of(written.left_open) if len(written.left_open) else 0
    with _workspace(rules, chunk) as work:
        work.write_to(written.columns, written.capacity)
        work.write_bars_to(written.bar_columns)
        job = {**job, "open_from": piece.first, "open_until": piece.last, "rows": piece.row}
        work.set(**{**_FRESH_JOB, **job}, left_open_positions=listed, left_open=piece.row)
        work.set(lead_in=piece.lead_in)
        variants = [_variant(*own, chunk, written.capacity, job) for own in written.variants]
        if variants:
            addresses = np.array([variant.address for variant in variants], np.int64)
            work.set(variants=address_of(addresses), variant_count=len(variants))
        tables = map(_address, (chunk.bounds, states, counts))
        if not many_bars.run(work.address, chunk.symbols, *tables):
            return None
        assumed = work.record("sums_from") if work.get("has_skipped") else None
        totals = map(work.get, ("censored", "counted", "waited", "left_waiting"))
        return _Done._make((*totals, assumed, work.record("sums_until")))


def _variant(
    rules: bytes, columns: dict[str, Column], chunk: Chunk, capacity: int, job: dict[str, int]
) -> Workspace:
    variant = Workspace(Setup)
    variant.set_rules(rules)
    variant.read_from(chunk.columns, chunk.order)
    variant.write_to(columns, capacity)
    variant.set(is_variant=True, **job)
    return variant


def run(
    rules: bytes,
    chunk: Chunk,
    written: Written,
    pieces: Sequence[Piece],
    states: Column | None = None,
    tally: Column | None = None,
    **job: int,
) -> bool:
    """Label a chunk. Returns False if the job is not `screened` and needs to be.

    Symbols start from nothing, or carry on from the `states` at these addresses. Then `tally`
    counts their open windows.
    """
    # The kernel itself writes the first piece's results, so that no interrupt can lose them.
    counts = [written.counts, *(np.zeros_like(written.counts) for _ in pieces[1:])]
    tallies = [tally, *(np.zeros(1, np.int64) for _ in pieces[1:])]

    def run_piece(at: int) -> _Done | None:
        own = {**job, "tally": _address(tallies[at])}
        return _run_piece(rules, chunk, written, pieces[at], counts[at], states, own)

    results = in_threads(run_piece, range(len(pieces)), len(pieces))
    done = [result for result in results if result is not None]
    if len(done) < len(pieces):
        return False
    if any(later.assumed not in (None, earlier.reached) for earlier, later in pairwise(done)):
        from_the_start = [replace(piece, lead_in=0) for piece in pieces]
        return run(rules, chunk, written, from_the_start, states, tally, **job)
    if len(pieces) > 1:
        _close_gaps(written, pieces, [int(own.sum()) for own in counts])
        written.counts = np.sum(counts, axis=0)
        if tally is not None:
            tally += np.sum(tallies[1:])  # type: ignore[arg-type]
    written.censored = sum(result.censored for result in done)
    written.counted = sum(result.counted for result in done)
    written.waited = sum(result.waited for result in done)
    written.left_waiting = sum(result.left_waiting for result in done)
    return True


def _close_gaps(written: Written, pieces: Sequence[Piece], sizes: list[int]) -> None:
    """Move each piece's rows up to those of the piece before."""
    targets = np.cumsum([0, *sizes[:-1]]).tolist()
    moves = [
        (target, piece.row, size)
        for target, piece, size in zip(targets, pieces, sizes, strict=True)
        if target != piece.row
    ]

    def close_up(column: Column) -> None:
        start = address_of(column)
        width = column.itemsize
        for target, source, size in moves:
            ctypes.memmove(start + target * width, start + source * width, size * width)

    columns = written.all_columns()
    moved = sum(size for *_, size in moves) * len(columns)
    if moved:
        in_threads(close_up, columns, default_threads(moved // 20))
