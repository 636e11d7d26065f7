"""The bars in a set of files: as one frame, or in chunks that hold memory down."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.bars.days import days_of
from streamlabel.bars.spec import BarSpec, check_trade_features
from streamlabel.errors import BarError, InputError
from streamlabel.files import ordering
from streamlabel.files.actions import Actions
from streamlabel.files.instruments import telling_column
from streamlabel.files.options import ReadKeywords, ReadOptions
from streamlabel.files.ordering import LINES_PER_FILE, ORIGIN, RAW, with_column
from streamlabel.files.reader import ReadSummary, read_file
from streamlabel.files.repeats import drop_repeats
from streamlabel.files.sources import Paths, find_files, name_symbols, open_sources
from streamlabel.files.spill import sort_on_disk
from streamlabel.files.threads import map_columns
from streamlabel.names import OHLCV, refuse_two_spellings
from streamlabel.schema import BAR_COLUMNS
from streamlabel.tables.overnight import LastBars, look_like_splits
from streamlabel.tables.shapes import CLOSES_ONLY
from streamlabel.times import format_stamp, parse_zone

CHUNK_ROWS = 1 << 18

#: The columns that every file gives, and then those that some do.
_ORDER = tuple(dict.fromkeys(("symbol", "time", *OHLCV, *BAR_COLUMNS)))
_OF_A_TRADE = ("symbol", "time", "close", "volume", "aggressor")

T = TypeVar("T")


class StartAgain(Exception):
    """The rows have shown that they are to be read in another way, as the next pass will."""


def read_bars(source: Paths, **options: Unpack[ReadKeywords]) -> pd.DataFrame:
    """The bars in a file, several files, a folder, or "-" for standard input, in time order.

    The columns are symbol, time (UTC), open, high, low, close and volume, and any other fields of
    a `Bar` that the files have.

    Args:
        symbol: the symbol of a file that names none; otherwise it comes from the file's name.
        fields: the column that holds a field, such as `{"close": "px"}`, or None if none does.
        timezone: the zone of stamps that have none; otherwise UTC.
        dayfirst, date_format, decimal, encoding, sheet: how the file is written.
        adjust: False takes raw prices, though the file has adjusted ones.
        actions: files of splits and dividends, for raw prices.
        bars, session: build bars from trades, as `spec` and `session` do in `build_bars`.
        features: other columns to carry along.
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
        self._actions = Actions(self.options) if self.options.actions else None
        #: Every file that is read, the actions' too.
        self.inputs = self.files + (self._actions.files if self._actions else [])
        self._days = None
        if self.options.bars:
            zone = parse_zone(self.options.timezone) if self.options.timezone else None
            self._days = days_of(BarSpec.parse(self.options.bars), zone, self.options.session)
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
        frame = self.to_frame(until_settled(self._whole))
        # Such a file has no opens, and `label` must know that these are none.
        if self._summary.closes_only == {True}:
            frame["open"] = frame["close"].copy()
            frame.attrs[CLOSES_ONLY] = True
        return frame

    def _whole(self) -> pa.Table:
        tables: Iterable[pa.Table] = self._read()
        if self.options.bars:
            tables = self._built(self._sort(tables))
        whole = ordering.in_chunks(tables, np.iinfo(np.int64).max)
        (table,) = self._counted(map(self._sorted, whole))
        return table

    def in_time_order(self) -> Iterator[pd.DataFrame]:
        """The rows of `frame` in chunks. Every file is read and checked before the first."""

        def checked() -> Iterator[pa.Table]:
            tables = self._sort(self._bars_by(self._keys))
            return itertools.chain([next(tables)], tables)

        return map(self.to_frame, until_settled(checked))

    def by_symbol(self, folder: Path | None = None) -> Iterator[pa.Table]:
        """Chunks by symbol then time, which wait on disk in `folder`. May raise StartAgain."""
        return self._bars_by(lambda table: self._keys(table)[::-1], folder)

    def _bars_by(self, keys: ordering.Keys, folder: Path | None = None) -> Iterator[pa.Table]:
        tables = sort_on_disk(self._read(), keys, self.chunk_rows, folder)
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
        # Plots then show the market's own dates, and signals are held to the same zone.
        if self.file_zone != "UTC":
            frame.attrs["timezone"] = self.file_zone
        return frame

    @property
    def zone(self) -> str:
        """The zone, or the offset, in which the stamps are written."""
        return self._summary.zone or "UTC"

    @property
    def file_zone(self) -> str:
        """The same, but "" for stamps that count as UTC only because they have no zone."""
        return self._summary.zone or ""

    @property
    def lacks_zone(self) -> bool:
        return self._summary.lacks_zone

    @property
    def is_adjusted(self) -> bool:
        return "prices adjusted" in self._summary.notes

    @property
    def share_done(self) -> float:
        """How many of the rows that were read have been handed out."""
        return self._bars / max(1, self._rows)

    def place(self, table: pa.Table, row: int | None) -> str:
        """The file and line of a row, as far as they are known."""
        if row is None or ORIGIN not in table.column_names:
            return self._name
        number, line = divmod(int(table[ORIGIN][row].as_py()), LINES_PER_FILE)
        return self._sources[number].place(line)

    def summary(self) -> str:
        """One line on what was read and skipped."""
        span = (format_stamp(stamp).removesuffix("T00:00:00Z") for stamp in self._span)
        if self._actions and (unmatched := self._actions.unmatched(self.symbols.by_code())):
            self._summary.skipped["actions of other symbols"] = unmatched
        parts = [
            f"read {_plural(self._bars, 'bars')} of {_plural(len(self._seen), 'symbols')} "
            f"from {self._name}, {' to '.join(span)}",
            *self._summary.notes,
        ]
        if self.symbols.qualifiers:
            parts.append(f"instruments told apart by {', '.join(self.symbols.qualifiers)}")
        if self._shared:
            parts.append(f"{_plural(self._shared, 'bars')} with the stamp of the one before")
        if self._possible_splits:
            parts.append(
                f"{_plural(self._possible_splits, 'steps')} of split size in raw prices, "
                "not labelled (see --actions)"
            )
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
        self._rows = 0
        self._bars = 0
        self._shared = 0
        self._possible_splits = 0
        self._last_bars = LastBars()
        self.symbols.forget()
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
                self._rows += len(table)
                if number:
                    origin = pc.add(table[ORIGIN], number * LINES_PER_FILE)
                    table = table.drop_columns(ORIGIN).append_column(ORIGIN, origin)
                yield table
            before += source.size
        refuse_two_spellings(dict.fromkeys(self.symbols.by_code()))

    def _built(self, trades: Iterable[pa.Table]) -> Iterator[pa.Table]:
        from streamlabel.bars.builder import BarBuilder

        assert self.options.bars
        builder = BarBuilder(self.options.bars)
        count = 0
        for table in trades:
            if self._days:
                days, inside = self._days.of(table["time"].to_numpy())
                self._summary.skipped["trades outside the session"] += int((~inside).sum())
                table = with_column(table, "time", pa.array(days)).filter(inside)
            codes, *columns = (table[n].to_numpy() for n in _OF_A_TRADE if n in table.column_names)
            try:
                bars = builder.update_many(self.symbols.by_code(), codes, *columns)
            except BarError as error:
                raise BarError(f"{self.place(table, error.row)}: {error}") from None
            count += len(table)
            if self._days:
                bars["time"] = self._days.starts(bars["time"])
            if len(bars["time"]):
                yield pa.table(bars | {"symbol": bars["symbol"].astype(np.int32)})
        self._summary.notes[f"built from {_plural(count, 'trades')}"] = None
        self._summary.skipped["trades in unfinished bars"] = builder.waiting

    def _counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Without repeats, and entered in the summary."""
        for table in tables:
            table = table if self.options.bars else self._without_repeats(table)
            if self._actions or RAW in table.column_names:
                table = self._with_actions(table)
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
        symbols = self.symbols.by_code()
        kept = drop_repeats(
            table, symbols, partial(self.place, table), partial(self._tell_apart, table)
        )
        self._summary.skipped["repeated rows"] += len(table) - len(kept.table) - kept.revised
        self._summary.skipped["rows since revised"] += kept.revised
        self._shared += kept.sharing
        return kept.table

    def _tell_apart(self, table: pa.Table, *rows: int) -> None:
        """Raises StartAgain if a column shows that these rows are of two instruments."""
        numbers, lines = np.divmod(table[ORIGIN].take(list(rows)).to_numpy(), LINES_PER_FILE)
        if numbers[0] == numbers[1]:
            known = self.symbols.qualifiers
            if name := telling_column(
                self._sources[numbers[0]], self.options, lines.tolist(), known
            ):
                known.append(name)
                raise StartAgain

    def _with_actions(self, table: pa.Table) -> pa.Table:
        """With the splits and dividends that were given, or else marked where one may hide."""
        codes, time, close = (table[name].to_numpy() for name in ("symbol", "time", "close"))
        before = self._last_bars.previous(codes, time, close)
        if self._actions:
            zone = self.options.timezone or self._summary.market_zone or self.zone
            place = partial(self.place, table)
            table = self._actions.apply(table, self.symbols.by_code(), before, zone, place)
        else:
            steps = look_like_splits(time, table["open"].to_numpy(), close, before)
            steps &= table[RAW].fill_null(False).to_numpy()
            self._possible_splits += int(steps.sum())
            if steps.any():
                table = with_column(table, "after_gap", pa.array(steps.astype(float)))
        return table.drop_columns([RAW] * (RAW in table.column_names))


def until_settled(read: Callable[[], T]) -> T:
    while True:
        with suppress(StartAgain):
            return read()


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
