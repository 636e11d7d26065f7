"""The bars in a set of files: as one frame, or in chunks that hold memory down."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.bars.days import days_of
from streamlabel.bars.spec import BarSpec, check_trade_features
from streamlabel.engine.columns import BarColumns
from streamlabel.errors import BarError, InputError
from streamlabel.files import ordering
from streamlabel.files.actions import Actions
from streamlabel.files.offsets import Offsets, read_offsets
from streamlabel.files.options import ReadKeywords, ReadOptions
from streamlabel.files.ordering import FEATURE, LINES_PER_FILE, ORIGIN, RAW, with_column
from streamlabel.files.prices import fields_of, with_fields
from streamlabel.files.reader import ReadSummary, read_file
from streamlabel.files.repeats import drop_repeats
from streamlabel.files.sources import Paths, find_files, name_symbols, open_sources
from streamlabel.files.spill import sort_on_disk
from streamlabel.files.threads import map_columns
from streamlabel.names import ALIASES, OHLCV, PRICES, SIDES, listed, plain, refuse_two_spellings
from streamlabel.schema import BAR_COLUMNS, OWN_TERMS, QUOTED_CLOSES
from streamlabel.tables.cleaning import EVENTS
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.shapes import CLOSES_ONLY, RAW_STOCKS, SETTLED, WAS_ADJUSTED
from streamlabel.tables.steps import STEP_FIELDS, LastBars, clean_steps
from streamlabel.tables.table import Table
from streamlabel.times import format_stamp, parse_zone

CHUNK_ROWS = 1 << 18

#: The columns that every file gives, and then those that some do.
_ORDER = tuple(dict.fromkeys(("symbol", "time", *OHLCV, *BAR_COLUMNS)))
_OF_A_TRADE = ("symbol", "time", "close", "volume", "aggressor")
_OF_A_TICK = ("symbol", "time", *QUOTED_CLOSES, "volume")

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
        bars, session, returns: build bars from trades, as in `build_bars`. `bars` is its `spec`.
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
        self.symbols = ordering.SymbolCodes()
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
        return self._to_frame(until_settled(self._whole))

    def table(self) -> Table:
        """The same bars for `label` and its like, which need not name their columns again."""
        return self.to_table(until_settled(self._whole))

    def _whole(self) -> pa.Table:
        tables: Iterable[pa.Table] = self._read()
        if self.options.bars:
            tables = self._built(self._sort(tables))
        whole = ordering.in_chunks(tables, np.iinfo(np.int64).max)
        (table,) = self._counted(map(self._sorted, whole))
        return table

    def in_time_order(self) -> Iterator[Table]:
        """The rows of `table` in chunks. Every file is read and checked before the first."""

        def checked() -> Iterator[pa.Table]:
            tables = self._sort(self._bars_by(self._keys))
            return itertools.chain([next(tables)], tables)

        return map(self.to_table, until_settled(checked))

    def by_symbol(self, folder: Path | None = None) -> Iterator[pa.Table]:
        """Chunks by symbol then time, which wait on disk in `folder`. May raise StartAgain."""
        return self._bars_by(lambda table: self._keys(table)[::-1], folder)

    def _bars_by(self, keys: ordering.Keys, folder: Path | None = None) -> Iterator[pa.Table]:
        tables = sort_on_disk(self._read(), keys, self.chunk_rows, folder)
        return self._counted(self._built(tables) if self.options.bars else tables)

    def to_table(self, bars: pa.Table) -> Table:
        """Raises InputError."""
        symbols = self.symbols.names(bars["symbol"].to_numpy())
        table = Table(
            symbols.categories.tolist(),
            symbols.codes,
            bars["time"].to_numpy(),
            FrameClock("ns", "UTC"),
            len(bars),
            features=self._features(bars),
            library="arrow",
            naming=self._summary.naming,
            is_adjusted=self._summary.naming.is_adjusted,
            file_zone=None if self.file_zone == "UTC" else self.file_zone,
            lacks_zone=self._summary.lacks_zone,
            skipped=self._summary.skipped,
        )
        table.read_fields(
            {name: bars[name] for name in BAR_COLUMNS[1:] if name in bars.column_names}
        )
        return table

    def _features(self, bars: pa.Table) -> dict[str, pa.ChunkedArray]:
        """A price, a volume or a built bar's `vwap` is a feature as it stands."""
        present = set(bars.column_names)
        bars = _with_all_prices(bars)
        return {
            n: bars[FEATURE + n if FEATURE + n in present else n] for n in self.options.features
        }

    def _to_frame(self, bars: pa.Table) -> pd.DataFrame:
        features = self._features(bars)
        closes_only = set(PRICES[:3]).isdisjoint(bars.column_names)
        bars = _with_all_prices(bars)
        names = [name for name in _ORDER if name in bars.column_names]
        # So that `label` reads these columns as the options have said.
        settled: dict[str, str | None] = {
            name: name for name in (*OWN_TERMS, *EVENTS, "high") if self.options.fields.get(name)
        }
        for name in ALIASES.keys() - {*names, "clock", "price", "size", *SIDES}:
            if any(plain(feature) in ALIASES[name] for feature in features):
                settled[name] = None
        names += sorted({n for n in bars.column_names if n[0] != "\0"} - {*names, *features})
        own = {name: bars[name] for name in names}
        table = pa.table(
            own | {name: values for name, values in features.items() if name not in own}
        )
        columns = dict(zip(table.column_names, map_columns(_to_pandas, table), strict=True))
        arrays = [name for name in columns if isinstance(columns[name], np.ndarray)]
        for one, other in itertools.combinations(arrays, 2):
            if np.may_share_memory(columns[one], columns[other]):  # as in a file of closes
                columns[other] = columns[other].copy()
        columns["time"] = pd.DatetimeIndex(columns["time"], dtype="datetime64[ns, UTC]", copy=False)
        columns["symbol"] = self.symbols.names(columns["symbol"])
        frame = pd.DataFrame(columns, copy=False)
        # Plots then show the market's own dates, and signals are held to the same zone.
        if self.file_zone != "UTC":
            frame.attrs["timezone"] = self.file_zone
        if closes_only:
            frame.attrs[CLOSES_ONLY] = True
        if settled:
            frame.attrs[SETTLED] = settled
        if self._summary.naming.raw_stocks:
            frame.attrs[RAW_STOCKS] = self._summary.naming.raw_stocks
        if self._summary.naming.is_adjusted:
            frame.attrs[WAS_ADJUSTED] = True
        return frame

    @property
    def zone(self) -> str:
        """The zone, or the offset, in which the stamps are written."""
        return self._summary.zone or "UTC"

    @property
    def file_zone(self) -> str:
        """The same, but "" for stamps that count as UTC only because they have no zone."""
        return self._summary.zone or ""

    def offsets(self) -> Offsets | None:
        """If `zone` is only the first of several. It reads the stamps again."""
        if self.options.timezone or not self.zone.startswith(("+", "-")):
            return None
        return read_offsets(self._sources, self.options)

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
        if left := self._summary.naming.left:
            parts.append(f"left the {_plural(len(left), 'columns').split()[1]} {listed(left)}")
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
        are_quoted: set[bool] = set()
        for number, source in enumerate(self._sources):
            for table in read_file(source, self.options, self.symbols, self._summary):
                self.on_progress((before + source.size * self._summary.done) / total)
                self._rows += len(table)
                are_quoted.add("bid_close" in table.column_names)
                if self.options.bars and len(are_quoted) > 1:
                    raise InputError(
                        f"{source.name}: bars are built from trades or from quotes, and these "
                        "files hold both: read them apart"
                    )
                if number:
                    origin = pc.add(table[ORIGIN], number * LINES_PER_FILE)
                    table = table.drop_columns(ORIGIN).append_column(ORIGIN, origin)
                yield table
            before += source.size
        refuse_two_spellings(dict.fromkeys(self.symbols.by_code()))
        for name, spans in self._summary.spans.items():
            if spans.overlap():
                self.symbols.qualifiers.append(name)
                raise StartAgain

    def _built(self, trades: Iterable[pa.Table]) -> Iterator[pa.Table]:
        from streamlabel.bars.builder import BarBuilder
        from streamlabel.bars.quotes import QuoteBuilder

        assert self.options.bars
        builder: BarBuilder | QuoteBuilder = BarBuilder(self.options.bars)
        count = 0
        for table in trades:
            if self._days:
                days, inside = self._days.of(table["time"].to_numpy())
                self._summary.skipped["trades outside the session"] += int((~inside).sum())
                table = with_column(table, "time", pa.array(days)).filter(inside)
            is_quoted = "bid_close" in table.column_names
            if is_quoted and not count:
                builder = QuoteBuilder(self.options.bars)
            wanted = _OF_A_TICK if is_quoted else _OF_A_TRADE
            codes, *columns = (table[n].to_numpy() for n in wanted if n in table.column_names)
            try:
                bars = builder.update_many(self.symbols.by_code(), codes, *columns)
            except BarError as error:
                raise BarError(f"{self.place(table, error.row)}: {error}") from None
            count += len(table)
            if self._days:
                bars["time"] = self._days.starts(bars["time"])
            if len(bars["time"]):
                yield pa.table(bars | {"symbol": bars["symbol"].astype(np.int32)})
        rows = "ticks" if isinstance(builder, QuoteBuilder) else "trades"
        self._summary.notes[f"built from {_plural(count, rows)}"] = None
        self._summary.skipped[f"{rows} in unfinished bars"] = builder.waiting

    def _counted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Without repeats, and entered in the summary."""
        for table in tables:
            table = table if self.options.bars else self._without_repeats(table)
            if self._actions or not {RAW, *STEP_FIELDS}.isdisjoint(table.column_names):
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
        symbols, skipped = self.symbols.by_code(), self._summary.skipped
        table, sharing = drop_repeats(table, symbols, skipped, self.place)
        self._shared += sharing
        return table

    def _with_actions(self, table: pa.Table) -> pa.Table:
        """With the splits and dividends that were given, or else marked where one may hide."""
        codes, time, close = (table[name].to_numpy() for name in ("symbol", "time", "close"))
        symbols = self.symbols.by_code()
        if self._actions:
            zone = self.options.timezone or self._summary.market_zone or self.zone
            before = self._last_bars.previous(codes, time, close)
            table = self._actions.apply(table, symbols, before, zone)
        fields = {"time": time, "close": close, **fields_of(table, ("open", *STEP_FIELDS))}
        raw = table[RAW].fill_null(False).to_numpy() if RAW in table.column_names else None
        bars = BarColumns(symbols, codes, fields)
        try:
            confirmed = [name for name, column in self.options.fields.items() if column]
            found = clean_steps(bars, self._last_bars, raw, confirmed)
        except BarError as error:
            raise BarError(f"{self.place(table, error.row)}: {error}") from None
        self._last_bars.remember(codes, time, close)
        self._possible_splits += int(np.sum(found.get("possible_split", 0)))
        done = [name for name in (RAW, "listed_split") if name in table.column_names]
        return with_fields(table.drop_columns(done), found)


def until_settled(read: Callable[[], T]) -> T:
    while True:
        with suppress(StartAgain):
            return read()


def _with_all_prices(bars: pa.Table) -> pa.Table:
    """Closes alone serve as the other prices too. Anything else that is lacking is absent."""
    closes_only = set(PRICES[:3]).isdisjoint(bars.column_names)
    for name in set(OHLCV).difference(bars.column_names):
        is_copy = closes_only and name in PRICES
        bars = bars.append_column(name, bars["close"] if is_copy else pa.nulls(len(bars), "f8"))
    return bars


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
