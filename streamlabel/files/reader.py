"""One file's rows as bars or trades, in batches."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.bars.direction import runs_backward
from streamlabel.engine.columns import BarColumns
from streamlabel.errors import InputError
from streamlabel.files import prices
from streamlabel.files.columns import Columns
from streamlabel.files.formats import open_grid
from streamlabel.files.formats.grid import Batch, Grid, Request
from streamlabel.files.header import Layout
from streamlabel.files.layout import find_layout
from streamlabel.files.numbers import parse_numbers
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import FEATURE, ORIGIN, RAW, SymbolCodes, concatenate
from streamlabel.files.sources import DAMAGE, FileSource, LineError
from streamlabel.files.stamps import TimeColumn
from streamlabel.tables import resolver
from streamlabel.tables.cleaning import EVENTS, refuse_trades
from streamlabel.tables.instruments import Spans, spans_of
from streamlabel.tables.stamps import without_live_stamp
from streamlabel.tables.steps import are_stocks
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.values import as_floats, factorize
from streamlabel.vendors import instrument

_FEW_VALUES = pa.dictionary(pa.int32(), pa.string())


@dataclass
class ReadSummary:
    """What there is to tell the user besides the bars."""

    skipped: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    #: The share of the current file that has been read.
    done: float = 0.0
    #: The zone, or the offset, in which the first stamps were written; "" if the file does not say.
    zone: str | None = None
    #: Some stamps count as UTC only because nothing says otherwise.
    lacks_zone: bool = False
    #: By the name of a column such as an exchange.
    spans: dict[str, Spans] = field(default_factory=lambda: defaultdict(Spans))
    #: The zone of the vendor's market.
    market_zone: str | None = None
    #: What the columns of all the files together turned out to be.
    naming: resolver.Naming = field(default_factory=resolver.Naming)

    def add(self, naming: resolver.Naming) -> None:
        self.notes |= dict.fromkeys(naming._replace(left=()).notes())
        known = self.naming
        self.naming = naming._replace(
            columns={**naming.columns, **known.columns},
            left=tuple(dict.fromkeys(known.left + naming.left)),
            unasked_terms=known.unasked_terms or naming.unasked_terms,
            raw_stocks=known.raw_stocks or naming.raw_stocks,
        )


def _stacked(columns: list[pa.ChunkedArray]) -> Any:
    if len(columns) == 1:
        return columns[0]
    return pa.concat_arrays([chunk for column in columns for chunk in column.chunks])


def read_file(
    source: FileSource, options: ReadOptions, symbols: SymbolCodes, summary: ReadSummary
) -> Iterator[pa.Table]:
    """Tables whose `symbol` is a code in `symbols`, `time` UTC nanoseconds and `ORIGIN` a line."""
    with naming_faults(source):
        grid = open_grid(source, options)
        source.unit = grid.unit
        if layout := find_layout(grid, options, source.name):
            yield from _Reader(source, grid, layout, options, symbols, summary).tables()
        else:
            summary.skipped["empty files"] += 1


@contextmanager
def naming_faults(source: FileSource) -> Iterator[None]:
    """Whatever is wrong with the file becomes an InputError that names it."""
    try:
        yield
    except LineError as error:
        raise InputError(f"{source.place(error.line)}: {error}") from None
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{source.name}: name its --encoding ({error})") from None
    except OverflowError:  # from showing such a cell
        raise InputError(f"{source.name}: a time in it is outside the years 1678 to 2262") from None
    except (*DAMAGE, csv.Error, NotImplementedError) as error:
        raise InputError(f"{source.name}: it cannot be read ({error})") from None


class _Reader:
    def __init__(
        self,
        source: FileSource,
        grid: Grid,
        layout: Layout,
        options: ReadOptions,
        symbols: SymbolCodes,
        summary: ReadSummary,
    ) -> None:
        self._grid = grid
        self._layout = layout
        self._options = options
        self._symbols = symbols
        self._summary = summary
        self._groups = {
            name: prices.choose_fields(layout, fields, options)
            for name, fields in layout.groups.items()
        }
        self._own_symbol = options.symbol or source.symbol
        always, perhaps = resolver.suffix_columns(
            layout, layout.unused(), layout.chosen, layout.features.values()
        )
        perhaps *= None in self._groups and not options.bars
        layout.qualifiers = always + [p for p in perhaps if layout.names[p] in symbols.qualifiers]
        #: The columns that may yet turn out to tell instruments apart.
        self._undecided = [place for place in perhaps if place not in layout.qualifiers]
        if options.symbol and len(self._groups) == 1:
            self._groups = {None: next(iter(self._groups.values()))}
        if options.symbol and any(n or "symbol" in f for n, f in self._groups.items()):
            summary.notes["symbols are the file's own"] = None
        self._left = resolver.unused(layout, self._used())
        self._naming = resolver.describe(
            layout, next(iter(self._groups.values())), layout.chosen, self._left
        )._replace(is_wide=layout.is_wide)
        if not options.bars:
            summary.add(self._naming)
        if self._naming.is_adjusted and options.actions:
            raise InputError("its prices are adjusted already: give --no-adjust with --actions")
        alike = defaultdict(list)
        for name, fields in self._groups.items():
            alike[frozenset(fields)].append((name, fields))
        #: The symbols' columns, gathered by which fields they have.
        self._alike = list(alike.values())
        self._numeric = sorted(
            {
                place
                for fields in self._groups.values()
                for name, place in fields.items()
                if name in prices.NUMBERS
            }
        )
        self._columns = (
            Columns(layout, options.decimal)
            if options.decimal
            else Columns.of(layout, self._numeric)
        )
        self._times = TimeColumn(layout, options, (f["close"] for f in self._groups.values()))
        #: Whether the newest row comes first. The first batch decides.
        self._backward: bool | None = None
        self._has_begun = False
        #: By the code of each symbol.
        self._stocks = np.empty(0, bool)

    def _used(self) -> set[int]:
        layout = self._layout
        return set(range(len(layout.names))).difference(layout.unused()) | {
            *layout.features.values()
        }

    def tables(self) -> Iterator[pa.Table]:
        layout = self._layout
        places = [*layout.features.values(), layout.only[0] if layout.only else None]
        places += layout.qualifiers + self._undecided
        places += [place for fields in self._groups.values() for place in fields.values()]
        types = {place: pa.string() for place in places if place is not None}
        types |= {f["symbol"]: _FEW_VALUES for f in self._groups.values() if "symbol" in f}
        types |= dict.fromkeys(self._numeric, pa.float64())
        types |= self._times.types
        request = Request(layout.skip, len(layout.names), types, self._columns.decimal)
        held = None
        for batch in self._grid.batches(request):
            self._summary.done = batch.done
            table = self._convert(batch)
            if table is not None and self._backward:
                # Reversed, with the rows of one stamp kept together so that their order turns too.
                table = table.take(np.arange(len(table))[::-1])
                table = table if held is None else concatenate([table, held])
                last = pc.equal(table["time"], table["time"][0])
                held = table.filter(last)
                table = table.filter(pc.invert(last))
            if table is not None:
                yield table
        if held is not None:
            yield held
        if None in self._groups and not self._options.bars:
            fields = self._groups[None]
            resolver.refuse_unnamed_range(layout, fields, layout.chosen, self._left, self._scan)

    def _scan(self, places: list[int]) -> Iterator[list[np.ndarray]]:
        with suppress(LineError):  # a row may lack cells that are not read
            for batch in self._layout.scan(places):
                columns = (parse_numbers(batch.columns[p], self._columns.decimal) for p in places)
                yield [as_floats(values) for values, _ in columns]

    def _convert(self, batch: Batch) -> pa.Table | None:
        layout = self._layout
        if layout.only:
            place, mark = layout.only
            trades = np.asarray(
                pc.equal(as_trimmed_text(batch.columns[place]), mark).fill_null(False)
            )
            self._summary.skipped["orders"] += int((~trades).sum())
            if not len((batch := batch.filter(trades)).lines):
                return None
        count = len(batch.lines)
        batch, written = self._times.read(batch)
        self._summary.skipped["rows without a price"] += count - len(batch.lines)
        if not len(batch.lines):
            return None
        values = self._checked_numbers(batch)
        first = next(iter(self._groups.items()))
        codes = self._codes(batch, *first)
        if self._backward is None:
            self._backward = runs_backward(codes, written.values)
            if not self._options.bars:
                refuse_trades(BarColumns([], codes, {"time": written.values}), self._naming)
        ties = self._options.bars is not None
        stamps = self._times.to_utc(batch, written, codes, self._backward, ties)
        self._summary.lacks_zone |= not self._times.zone
        if self._summary.zone is None:
            self._summary.zone = self._times.zone
            self._summary.market_zone = layout.conventions.zone
        if "open" in first[1] and "seq" not in first[1]:
            stamps = without_live_stamp(stamps, codes, 1)
        for place in self._undecided:
            named = codes, [*self._symbols.by_code(), ""]
            cells = factorize(as_trimmed_text(batch.columns[place]))
            self._summary.spans[layout.names[place]].add(spans_of(named, cells, stamps))
        shared = {"time": pa.array(stamps), ORIGIN: pa.array(batch.lines)}
        shared |= {
            FEATURE + name: self._columns.feature(batch, place)
            for name, place in layout.features.items()
        }
        rows = pa.table(shared)
        tables = []
        for groups in self._alike:
            # The symbols of a wide table go one below the other.
            table = rows if len(groups) == 1 else rows.take(np.tile(range(len(rows)), len(groups)))
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for key in groups[0][1].keys() - {"symbol"}:
                parts = (
                    values[f[key]]
                    if key in prices.NUMBERS
                    else self._columns.field(batch, key, f[key])
                    for _, f in groups
                )
                columns[key] = _stacked(list(parts))
            wide = len(self._groups) > 1
            symbols = np.concatenate([self._codes(batch, *g) for g in groups]) if wide else codes
            tables.append(self._finish(pa.table(columns | {"symbol": symbols})))
        table = concatenate(tables)
        return table if len(table) else None

    def _finish(self, table: pa.Table) -> pa.Table:
        table = prices.unfixed(table, self._layout)
        if not self._options.bars:
            table = prices.cleaned(table, self._naming, is_first=not self._has_begun)
            self._has_begun = True
        else:
            table = prices.of_ticks(table, self._options)
        rows = len(table)
        table = prices.priced_rows(table)
        self._summary.skipped["rows without a price"] += rows - len(table)
        if len(table) and pc.min(table["symbol"]).as_py() < 0:
            line = table[ORIGIN][pc.index(table["symbol"], -1).as_py()].as_py()
            raise LineError(line, "it has a price but no symbol")
        if self._options.bars:
            return prices.finish_trades(table, self._options)
        if self._naming.raw_stocks and not self._options.actions:
            new = self._symbols.by_code()[len(self._stocks) :]
            self._stocks = np.append(self._stocks, are_stocks(new, self._naming.raw_stocks))
            table = table.append_column(RAW, pa.array(self._stocks[table["symbol"].to_numpy()]))
        return table

    def _checked_numbers(self, batch: Batch) -> dict[int, pa.ChunkedArray]:
        columns = self._columns
        numbers = {
            p: parse_numbers(columns.plain(batch, p), columns.decimal) for p in self._numeric
        }
        checked = {}
        for fields in self._groups.values():
            close = fields["close"]
            for name in filter(prices.NUMBERS.__contains__, fields):
                values, bad = numbers[place := fields[name]]
                if bad is not None and name not in ("close", *EVENTS):
                    # A row without a close, such as "0.24 Dividend", is no bar.
                    bad = pc.and_(bad, numbers[close][0].is_valid())
                checked[place] = self._columns.checked(batch, place, values, bad, name)
        return checked

    def _codes(self, batch: Batch, name: str | None, fields: dict[str, int]) -> np.ndarray:
        """Each row's symbol, -1 if it has none."""
        layout = self._layout
        own = name or self._own_symbol
        parts = [batch.columns[place] for place in layout.qualifiers]
        if "symbol" in fields:
            parts.insert(0, batch.columns[fields["symbol"]])
        if not parts:
            return np.full(len(batch.lines), self._symbols.code(own), np.int32)
        if not layout.qualifiers:
            return self._symbols.encode(parts[0])
        texts = [pc.utf8_trim(part.cast(pa.string()), ' \t"').fill_null("") for part in parts]
        joined = pc.binary_join_element_wise(*texts, "\0").combine_chunks().dictionary_encode()
        found = []
        for key in joined.dictionary.to_pylist():
            symbol, *others = key.split("\0")
            for other in others if symbol or "symbol" not in fields else ():
                symbol = instrument(symbol, other, layout.conventions)
            found.append(self._symbols.code(symbol or ("" if "symbol" in fields else own)))
        return np.array(found, np.int32).take(np.asarray(joined.indices))
