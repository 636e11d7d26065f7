"""Turns a frame of any of the shapes that we take into one row a bar."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.names import CLOSE_NAMES, DEFAULT_SYMBOL, Chosen, Places, plain
from streamlabel.tables import cleaning, instruments, panels, resolver
from streamlabel.tables.choices import choose_times, locate_features, locate_fields, read_choices
from streamlabel.tables.clock import read_times
from streamlabel.tables.frames import Frame, as_frame
from streamlabel.tables.stamps import (
    Times,
    find_times,
    is_symbol_name,
    split_levels,
    without_live_stamp,
)
from streamlabel.tables.table import Table
from streamlabel.tables.values import factorize

#: In a frame's `attrs`, this says that its other prices are only copies of its closes.
CLOSES_ONLY = "closes_only"
#: And this holds the `fields` under which its columns mean what they did in their file.
SETTLED = "fields"
#: And this the pattern of the symbols whose prices the file's vendor leaves raw, for `check`.
RAW_STOCKS = "raw_stocks"
#: And this that adjusted prices have taken the place of the file's raw ones, for `check` too.
WAS_ADJUSTED = "adjusted"

log = logging.getLogger("streamlabel")


def read_table(
    bars: Any,
    features: Collection[Any] = (),
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    *,
    trades: bool = False,
    whole: bool = False,
    last: Callable[[str], Any] = lambda symbol: None,
    spans: dict[str, instruments.Spans] | None = None,
) -> Table:
    """The bars in any frame that `label` takes, named and cleaned. A `Table` is so already.

    Args:
        bars, features, symbol, fields, adjust: as for `label`.
        trades: read only the price, the size and the side; see `names.choose_for_trades`.
        whole: it is no chunk of a stream, so its values can show that a column is misnamed.
        last: for a chunk, a symbol's bar before it, as in `Table.clean`.
        spans: for a chunk, what those before it have shown of columns such as an exchange.
    """
    if isinstance(bars, Table):
        return bars
    if isinstance(bars, pd.Series):
        if isinstance(bars.name, str) and plain(bars.name) not in CLOSE_NAMES:
            symbol = symbol or bars.name
        return _series(bars, features, symbol)
    attrs = bars.attrs if isinstance(bars, pd.DataFrame) else {}
    if isinstance(bars, pd.DataFrame) and isinstance(bars.columns, pd.MultiIndex):
        bars = panels.with_sides_joined(bars)
    if isinstance(bars, pd.DataFrame) and isinstance(bars.columns, pd.MultiIndex):
        table = panels.read_two_levels(bars, features, read_choices(fields), adjust)
        table.clean(None if whole else last, first=whole, strict=whole)
    elif not (features or fields or trades) and (panel := panels.read_large_panel(bars)):
        table = panel
    else:
        frame = as_frame(bars)
        chosen = locate_fields(frame, fields, attrs.get(SETTLED))
        before = None if whole else last
        spans = {} if spans is None else spans
        table = _read_frame(frame, chosen, features, symbol, adjust, trades, before, spans)
    if attrs.get(CLOSES_ONLY):
        for name in table.fields.keys() & {"open", "high", "low"} - table.naming.chosen:
            # Real prices may since have taken the place of the copies.
            if np.array_equal(table.fields[name], table.fields["close"], True):
                del table.fields[name]
    if RAW_STOCKS in attrs:
        table.naming = table.naming._replace(raw_stocks=attrs[RAW_STOCKS])
    table.was_adjusted = WAS_ADJUSTED in attrs
    table.file_zone = attrs.get("timezone")
    table.lacks_zone = table.file_zone == ""
    table.zero_ends = None if whole else cleaning.ZeroEnds()
    if whole and log.isEnabledFor(logging.INFO) and (notes := table.naming.notes()):
        log.info("bars: %s", "; ".join(notes))
    return table


def _read_frame(
    frame: Frame,
    chosen: Chosen,
    features: Collection[Any],
    symbol: str | None,
    adjust: bool,
    trades: bool,
    last: Callable[[str], Any] | None,
    spans: dict[str, instruments.Spans],
) -> Table:
    """A frame with one level of names. It is whole if there is no `last`."""
    whole = last is None
    carried = locate_features(frame, features)
    index, symbols = split_index(frame.index)
    times = choose_times(frame, index, chosen, carried.values())
    taken = [] if times.place is None else [times.place]
    if trades:
        places = found = _trade_fields(frame, taken, chosen)
    else:
        groups, closes = resolver.find_shape(frame, taken, chosen, carried.values())
        if None not in groups:
            if symbols is not None or features:
                raise frame.refusal("it has no close column")
            if closes:
                return panels.read_wide(frame, times, closes)
            table = panels.read_flattened(frame, times, groups, adjust)
            table.clean(last, first=whole, strict=whole)
            return table
        found = groups[None]
        places = resolver.choose_fields(frame, found, adjust, chosen, carried.values())
    left = resolver.unused(frame, {*taken, *carried.values(), *found.values()})
    naming = resolver.describe(frame, places, chosen, left)

    if "symbol" in places:
        symbols = frame.column(places.pop("symbol"))
    table = long_table(times, symbols, symbol)
    always, perhaps = resolver.suffix_columns(frame, left, chosen, carried.values())
    for place in always + perhaps * (not trades):
        name = frame.names[place]
        coded = (table.symbol_codes(), table.symbols), factorize(frame.column(place))
        seen = spans.setdefault(name, instruments.Spans())
        if place in always or seen.tell_apart(name, instruments.spans_of(*coded, table.time), last):
            table.symbols, table.codes = instruments.with_suffixes(*coded, frame.conventions)
    table.library = frame.library
    table.naming = naming
    for name, place in carried.items():
        column = frame.column(place)
        table.features[name] = getattr(column, "array", column)
    if not trades:
        table.refuse_trades()
    table.read_fields({name: frame.column(place) for name, place in places.items()})
    if trades:
        return table

    if whole and "open" in places and "seq" not in places:
        table.time = without_live_stamp(table.time, table.codes, table.clock.tick)
    table.clean(last, first=whole, strict=whole)
    if whole:
        resolver.refuse_unnamed_range(frame, places, chosen, left, frame.scan)
        names.refuse_two_spellings(dict.fromkeys(table.symbols))
    return table


def _trade_fields(frame: Frame, taken: list[int], chosen: Chosen) -> Places:
    words = {place: word for place, word in enumerate(frame.words) if place not in taken}
    for place in frame.of_numbers(names.last_beside_quotes(words, chosen)):
        if not (np.abs(frame.stacked([place])) > 0).any():  # a market without trades
            del words[place]
    places = names.choose_for_trades(names.match(frame.names, words, chosen), chosen)
    if "close" not in places:
        raise frame.refusal("it has no price column")
    return places


def split_index(index: Any) -> tuple[Any, Any]:
    """What may be the times, and the symbols if the index has them."""
    if isinstance(index, pd.MultiIndex):
        return split_levels(index)
    if index is not None and index.name is not None and is_symbol_name(index.name):
        return index, index
    return index, None


def _series(closes: "pd.Series[Any]", features: Collection[Any], symbol: str | None) -> Table:
    frame = Frame([], len(closes))
    locate_features(frame, features)
    index, symbols = split_index(closes.index)
    table = long_table(find_times(frame, index), symbols, symbol)
    table.read_fields({"close": closes})
    return table


def long_table(times: Times, symbols: Any, symbol: str | None) -> Table:
    time, clock = read_times(times.column)
    table = Table([symbol or DEFAULT_SYMBOL], None, time, clock, len(time), untimed=times.untimed)
    if symbols is not None:
        codes, distinct = factorize(symbols)
        if len(codes) and codes.min() < 0:
            raise InputError(f"row {codes.argmin()} has no symbol")
        ranking = panels.rank_symbols(distinct)
        table.symbols = [distinct[code] for code in ranking]
        table.codes = codes
        if table.symbols != distinct:
            table.codes = np.argsort(ranking).astype(np.int32)[codes]
    return table
