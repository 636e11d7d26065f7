"""The bars in a set of files: as one frame, or in chunks that hold memory down."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.bars.spec import check_trade_features
from streamlabel.errors import BarError, InputError
from streamlabel.files import ordering
from streamlabel.files.options import ReadKeywords, ReadOptions
from streamlabel.files.ordering import LINES_PER_FILE, ORIGIN
from streamlabel.files.reader import ReadSummary, read_file
from streamlabel.files.repeats import drop_repeats
from streamlabel.files.sources import Paths, find_files, name_symbols, open_sources
from streamlabel.files.spill import sort_on_disk
from streamlabel.files.threads import map_columns
from streamlabel.names import OHLCV
from streamlabel.schema import BAR_COLUMNS
from streamlabel.times import format_stamp

CHUNK_ROWS = 1 << 17

#: The columns that every file gives, and then those that some do.
_ORDER = tuple(dict.fromkeys(("symbol", "time", *OHLCV, *BAR_COLUMNS)))
_OF_A_TRADE = ("symbol", "time", "close", "volume", "aggressor")
_NEVER = np.iinfo(np.int64).min


class OutOfOrder(Exception):
    """A chunk reaches back before the end of an earlier one, so the bars must be sorted first."""


def read_bars(source: Paths, **options: Unpack[ReadKeywords]) -> pd.DataFrame:
    """The bars in a file, several files, a folder, or "-" for standard input, in time order.

    The columns are symbol, time (UTC), open, high, low, close and volume, and any other fields of
    a `Bar` that the files have. docs/files.md explains the options.
    """
    with History(source, **options) as history:
        bars = history.frame()
        logging.getLogger("streamlabel").info("%s", history.summary())
        return bars


class History:
    """Files of bars, or of trades to build bars from. Each way of reading them starts afresh."""

    def __init__(self, source: Paths, *, chunk_rows: int = CHUNK_ROWS, **options: Any) -> None:
        self.options = ReadOptions(**options)
        if self.options.bars:
            check_trade_features(self.options.features)
        self.chunk_rows = chunk_rows
        self.files = find_files(source)
        self.symbols = ordering.Symbols()
        #: Told what share of the files has been read.
        self.on_progress: Callable[[float], None] = lambda share: None
        with ExitStack() as cleanup:
            self._sources = list(open_sources(self.files, cleanup))
            self._cleanup = cleanup.pop_all()
        name_symbols(self._sources)
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def frame(self) -> pd.DataFrame:
        """All the bars, by time then symbol."""
        tables: Iterable[pa.Table] = self._read()
        if self.options.bars:
            tables = self._built(self._sort(tables))
        elif len(self._sources) == 1:
            tables = (table.drop_columns(ORIGIN) for table in tables)
        whole = ordering.in_chunks(tables, np.iinfo(np.int64).max)
        (table,) = self._counted(map(self._sorted, whole))
        return self.to_frame(table)

    def in_time_order(self) -> Iterator[pd.DataFrame]:
        """The rows of `frame` in chunks. Every file is read and checked before the first."""
        tables = self._sort(self._read())
        if self.options.bars:
            tables = self._sort(self._built(tables))
        return map(self.to_frame, self._counted(tables))

    def tables(self, *, sort: bool) -> Iterator[pa.Table]:
        """Chunks in which each symbol's bars are in order. Unless `sort`, may raise OutOfOrder."""
        tables = self._sort(self._read()) if sort else self._as_they_come(self._read())
        return self._counted(self._built(tables) if self.options.bars else tables)

    def to_frame(self, table: pa.Table) -> pd.DataFrame:
        names = [name for name in _ORDER if name in table.column_names]
        names += sorted(set(table.column_names) - {*names, *self.options.features, ORIGIN})
        names += [name for name in self.options.features if name not in names]
        columns = dict(zip(names, map_columns(_to_pandas, table.select(names)), strict=True))
        arrays = [name for name in names if isinstance(columns[name], np.ndarray)]
        for one, other in itertools.combinations(arrays, 2):
            if np.may_share_memory(columns[one], columns[other]):  # as in a file of closes
                columns[other] = columns[other].copy()
        columns["time"] = pd.DatetimeIndex(columns["time"], dtype="datetime64[ns, UTC]", copy=False)
        columns["symbol"] = self.symbols.names(columns["symbol"])
        frame = pd.DataFrame(columns, copy=False)
        # Plots and the report then show the market's own dates.
        if self._summary.zone not in (None, "UTC"):
            frame.attrs["timezone"] = self._summary.zone
        return frame

    def place(self, table: pa.Table, row: int | None) -> str:
        """The file and line of a row, as far as they are known."""
        if row is None or ORIGIN not in table.column_names:
            return self._name
        number, line = divmod(int(table[ORIGIN][row].as_py()), LINES_PER_FILE)
        return self._sources[number].place(line)

    def summary(self) -> str:
        """One line on what was read and skipped."""
        span = (format_stamp(stamp).removesuffix("T00:00:00Z") for stamp in self._span)
        parts = [
            f"read {_plural(self._bars, 'bars')} of {_plural(len(self._seen), 'symbols')} "
            f"from {self._name}, {' to '.join(span)}",
            *self._summary.notes,
        ]
        if self._shared:
            parts.append(f"{_plural(self._shared, 'bars')} with the stamp of the one before")
        return "; ".join([*parts, self._skipped])

    @property
    def _skipped(self) -> str:
        skipped = [_plural(count, what) for what, count in self._summary.skipped.items() if count]
        return f"skipped {', '.join(skipped) or 'nothing'}"

    @property
    def _name(self) -> str:
        return self._sources[0].name if len(self._sources) == 1 else f"{len(self._sources)} files"

    def _start(self) -> None:
        self._summary = ReadSummary()
        self._bars = 0
        self._shared = 0
        self._seen: set[int] = set()
        self._span: tuple[int, ...] = ()

    def _keys(self, table: pa.Table) -> tuple[NDArray[Any], NDArray[Any]]:
        return table["time"].to_numpy(), self.symbols.ranks(table["symbol"].to_numpy())

    def _sorted(self, table: pa.Table) -> pa.Table:
        # Each later look at the keys is then free.
        for name in ("time", "symbol"):
            place = table.column_names.index(name)
            table = table.set_column(place, name, table[name].combine_chunks())
        return ordering.sort_table(table, self._keys)

    def _sort(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return sort_on_disk(tables, self._keys, self.chunk_rows)

    def _read(self) -> Iterator[pa.Table]:
        self._start()
        total = max(1, sum(source.size for source in self._sources))
        before = 0
        for number, source in enumerate(self._sources):
            for table in read_file(source, self.options, self.symbols, self._summary):
                self.on_progress((before + source.size * self._summary.done) / total)
                if number:
                    origin = pc.add(table[ORIGIN], number * LINES_PER_FILE)
                    table = table.drop_columns(ORIGIN).append_column(ORIGIN, origin)
                yield table
            before += source.size

    def _as_they_come(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        from streamlabel.engine.arrange import counting_order

        latest = np.empty(0, np.int64)
        for table in ordering.in_chunks(tables, self.chunk_rows):
            codes = table["symbol"].to_numpy()
            symbols = int(codes.max()) + 1
            latest = np.append(latest, np.full(max(0, symbols - len(latest)), _NEVER))
            order = counting_order(codes, symbols)
            codes = codes[order]
            times = table["time"].to_numpy()[order]
            starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
            earliest = np.minimum.reduceat(times, starts)
            before = latest[codes[starts]]
            # Bars that share a stamp must meet in one chunk, to be checked for repeats.
            if (earliest < before if self.options.bars else earliest <= before).any():
                raise OutOfOrder
            latest[codes[starts]] = np.maximum.reduceat(times, starts)
            rises = times[1:] > times[:-1]
            rises[starts[1:] - 1] = True
            yield table if rises.all() else self._sorted(table)

    def _built(self, trades: Iterable[pa.Table]) -> Iterator[pa.Table]:
        from streamlabel.bars.builder import BarBuilder

        assert self.options.bars
        builder = BarBuilder(self.options.bars)
        count = 0
        for table in trades:
            codes, *columns = (table[n].to_numpy() for n in _OF_A_TRADE if n in table.column_names)
            try:
                bars = builder.update_many(self.symbols.by_code(), codes, *columns)
            except BarError as error:
                raise BarError(f"{self.place(table, error.row)}: {error}") from None
            count += len(table)
            if len(bars["time"]):
                yield pa.table(bars | {"symbol": bars["symbol"].astype(np.int32)})
        self._summary.notes[f"built from {_plural(count, 'trades')}"] = None
        self._summary.skipped["trades in unfinished bars"] = builder.waiting

    def _counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Without repeats, and entered in the summary."""
        for table in tables:
            table = table if self.options.bars else self._without_repeats(table)
            times = table["time"].to_numpy()
            codes = table["symbol"].to_numpy()
            ends = (*self._span, int(times.min()), int(times.max()))
            self._span = min(ends), max(ends)
            self._seen.update(np.flatnonzero(self.symbols.occurring(codes)).tolist())
            self._bars += len(table)
            yield table
        if not self._bars:
            cause = "too few trades for one bar" if self.options.bars else "there are no bars in it"
            raise InputError(f"{self._name}: {cause}; {self._skipped}")

    def _without_repeats(self, table: pa.Table) -> pa.Table:
        kept = drop_repeats(table, self.symbols.by_code(), partial(self.place, table))
        self._summary.skipped["repeated rows"] += len(table) - len(kept.table)
        self._shared += kept.sharing
        return kept.table


def _to_pandas(column: pa.ChunkedArray) -> Any:
    """An array that the user may write to."""
    if column.type == pa.float64() or (pa.types.is_integer(column.type) and not column.null_count):
        values = column.to_numpy()
        if column.num_chunks == 1 and not column.null_count and len(column):
            # Arrow calls its arrays read-only, but nothing else will use this one.
            array = column.chunk(0)
            whole = np.frombuffer(array.buffers()[1], values.dtype, array.offset + len(array))
            values = whole[array.offset :]
        return values if values.flags.writeable else values.copy()
    # A missing seq must not turn the others into floats.
    return column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).copy()


def _plural(count: int, things: str) -> str:
    if count == 1:
        things = things.replace("s ", " ", 1) if "s " in things else things.removesuffix("s")
    return f"{count:,} {things}"
