"""Turns a frame of any of the shapes that we take into one row a bar."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.names import (
    ALIASES,
    CLOSE_NAMES,
    TRADE_SIZES,
    Chosen,
    Places,
    plain,
)
from streamlabel.tables import resolver
from streamlabel.tables.choices import (
    choose_fields,
    choose_times,
    locate_features,
    locate_fields,
    read_choices,
)
from streamlabel.tables.clock import read_times
from streamlabel.tables.frames import Frame, as_frame
from streamlabel.tables.panels import (
    rank_symbols,
    read_flattened,
    read_large_panel,
    read_two_levels,
    read_wide,
)
from streamlabel.tables.stamps import (
    Times,
    find_times,
    is_symbol_name,
    split_levels,
    without_live_stamp,
)
from streamlabel.tables.table import FieldSource, Table, with_fields
from streamlabel.tables.values import factorize
from streamlabel.times import SECOND
from streamlabel.vendors import instrument

#: The symbol of bars that name none.
DEFAULT_SYMBOL = "asset"
#: In a frame's `attrs`, this says that its opens are only copies of its closes.
CLOSES_ONLY = "closes_only"


def read_table(
    bars: Any,
    features: Collection[Any] = (),
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    *,
    trades: bool = False,
    whole: bool = False,
) -> Table:
    """The bars in any frame that `label` takes. The arguments are `label`'s.

    Of `trades` only the price, the size and the side are read: see `names.choose_for_trades`.
    A `whole` table is no chunk of a stream, so its values can show that a column is misnamed.
    """
    if isinstance(bars, pd.Series):
        if isinstance(bars.name, str) and plain(bars.name) not in CLOSE_NAMES:
            symbol = symbol or bars.name
        return _series(bars, features, symbol)
    if isinstance(bars, pd.DataFrame) and isinstance(bars.columns, pd.MultiIndex):
        return read_two_levels(bars, features, read_choices(fields), adjust)

    if not (features or fields or trades) and (panel := read_large_panel(bars)):
        return panel

    frame = as_frame(bars)
    chosen = locate_fields(frame, fields)
    carried = locate_features(frame, features)
    index, symbols = split_index(frame.index)
    frame.index_symbols = symbols
    times = choose_times(frame, index, chosen, carried.values())
    taken = [] if times.place is None else [times.place]
    if trades:
        places = _trade_fields(frame, taken, chosen)
    else:
        groups, closes = resolver.find_shape(frame, taken, chosen, carried.values())
        if None not in groups:
            if symbols is not None or features:
                raise frame.refusal("it has no close column")
            if closes:
                return read_wide(frame, times, closes)
            return read_flattened(frame, times, groups, adjust)
        places = choose_fields(frame, groups[None], adjust, chosen)
        if whole:
            used = [*taken, *carried.values(), *groups[None].values()]
            resolver.refuse_unused_prices(frame, places, chosen, used)
    if "symbol" in places:
        symbols = frame.column(places.pop("symbol"))
    table = long_table(times, symbols, symbol)
    if symbols is not None and frame.conventions.series and "symbol" not in chosen:
        table = long_table(times, _instruments(frame, table), None)
    if whole and len(table.symbols) > 1:
        names.refuse_two_spellings(dict.fromkeys(table.symbols))
    if whole and "open" in places and "seq" not in places:
        table.time = without_live_stamp(table.time, table.codes, table.clock.tick)
    table.library = frame.library
    table.conventions = frame.conventions
    table.doubts_range = whole and "high" not in chosen
    for name, place in carried.items():
        column = frame.column(place)
        table.features[name] = getattr(column, "array", column)
    sources = {
        name: FieldSource(
            frame.labels[place], frame.column(place), place in carried.values(), name in chosen
        )
        for name, place in places.items()
    }
    lone_price = frame.words[places["close"]] in ALIASES["price"] and "high" not in places
    if lone_price and not trades and "close" not in chosen and "seq" not in places:
        sized = "volume" in places and frame.words[places["volume"]] in TRADE_SIZES
        _refuse_trades(table, sized)
    with_fields(table, sources)
    if isinstance(bars, pd.DataFrame) and bars.attrs.get(CLOSES_ONLY) and "open" not in chosen:
        table.drop_copied_opens()
    if isinstance(bars, pd.DataFrame):
        table.file_zone = bars.attrs.get("timezone")
    table.is_raw = bool(raw_stocks(frame, places, chosen))
    if whole:
        table.mark_possible_splits()
    return table


def raw_stocks(frame: Frame, places: Places, chosen: Chosen) -> str:
    """The symbols whose prices may hide a split, as a pattern; empty if a column tells."""
    said = {"split", "after_gap", "adj_close", "adj_divisor"} & places.keys()
    return "" if said or "after_gap" in chosen else frame.conventions.raw_stocks


def _instruments(frame: Frame, table: Table) -> Any:
    """Each row's symbol, with its series unless that is one of shares."""
    vendor = frame.conventions
    codes, series = factorize(frame.column(frame.words.index(vendor.series[0])))
    series.append(None)
    pairs, distinct = factorize(
        table.symbol_codes().astype(int) * len(series) + codes % len(series)
    )
    found = [
        instrument(table.symbols[pair // len(series)], series[pair % len(series)], vendor)
        for pair in distinct
    ]
    return np.array(found, object)[pairs]


def _refuse_trades(table: Table, sized: bool) -> None:
    """A price with a size, or one that shares an odd second with the next, is a trade's."""
    shared = table.time[1:] == table.time[:-1]
    if table.codes is not None:
        shared &= table.codes[1:] == table.codes[:-1]
    off_the_minute = table.time[1:][shared] % (60 * SECOND // table.clock.tick)
    if sized or (table.clock.unit and off_the_minute.any()):
        raise InputError(
            "these are trades, not bars: build bars from them by build_bars. If each row is a bar "
            "after all, say so by fields={'close': ...}"
        )


def _trade_fields(frame: Frame, taken: list[int], chosen: Chosen) -> Places:
    words = {place: word for place, word in enumerate(frame.words) if place not in taken}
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
    return with_fields(table, {"close": FieldSource("close", closes)})


def long_table(times: Times, symbols: Any, symbol: str | None) -> Table:
    time, clock = read_times(times.column)
    table = Table([symbol or DEFAULT_SYMBOL], None, time, clock, len(time), untimed=times.untimed)
    if symbols is not None:
        codes, distinct = factorize(symbols)
        if len(codes) and codes.min() < 0:
            raise InputError(f"row {codes.argmin()} has no symbol")
        ranking = rank_symbols(distinct)
        table.symbols = [distinct[code] for code in ranking]
        table.codes = codes
        if table.symbols != distinct:
            table.codes = np.argsort(ranking).astype(np.int32)[codes]
    return table
