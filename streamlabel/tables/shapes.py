"""Turns a frame of any of the shapes that we take into one row a bar."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import (
    ADJUSTED,
    ALIASES,
    CLOSE_NAMES,
    TRADE_SIZES,
    Chosen,
    Places,
    listed,
    plain,
)
from streamlabel.schema import BAR_COLUMNS
from streamlabel.tables import resolver
from streamlabel.tables.clock import read_times
from streamlabel.tables.frames import Frame, PandasFrame, as_frame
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
_READ = frozenset((*BAR_COLUMNS, *ADJUSTED, "symbol", "features"))
#: From so many columns on, their names alone tell a table's shape.
_LARGE = 100
_DECIMAL = re.compile(r"\d+\.\d+")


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
        return _two_levels(bars, features, _read_choices(fields), adjust)

    if not (features or fields or trades) and (panel := _large_panel(bars)):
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
            return (
                _wide(frame, times, closes) if closes else _flattened(frame, times, groups, adjust)
            )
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


def _read_choices(fields: Mapping[str, Any] | None) -> dict[str, str | None]:
    try:
        return names.read_choices(fields)
    except ValueError as error:
        raise ConfigError(f"fields: {error}") from None


def locate_fields(frame: Frame, fields: Mapping[str, Any] | None) -> Chosen:
    return {} if fields is None else resolver.locate_choices(frame, _read_choices(fields))


def locate_features(frame: Frame, features: Collection[Any]) -> dict[Any, int]:
    for name in features:
        if frame.labels.count(name) != 1:
            found = listed(frame.labels)
            raise InputError(f"the feature {name!r:.80} must be one column; found {found}")
    return {name: frame.labels.index(name) for name in features}


def choose_times(frame: Frame, index: Any, chosen: Chosen, features: Collection[int]) -> Times:
    if chosen.get("clock") is not None:
        raise InputError("join the date and the time of day into one time column")
    place = chosen.get("time")
    if place is None:
        return find_times(frame, index, features)
    return Times(frame.column(place), place)


def choose_fields(frame: Frame, found: Places, adjust: bool, chosen: Chosen) -> Places:
    """The columns to read, as `names.choose` has them."""
    found = dict(found)
    if "size" in found and "size" not in chosen and not frame.of_numbers([found["size"]]):
        del found["size"]
    places = names.choose(found, adjust, chosen)
    return {name: place for name, place in places.items() if name in _READ}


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
        ranking = _ranking(distinct)
        table.symbols = [distinct[code] for code in ranking]
        table.codes = codes
        if table.symbols != distinct:
            table.codes = np.argsort(ranking).astype(np.int32)[codes]
    return table


def _ranking(symbols: list[Any]) -> list[int]:
    """The positions of the symbols, in sorted order."""
    try:
        return sorted(range(len(symbols)), key=symbols.__getitem__)
    except TypeError:
        raise InputError("symbols must be all text or all numbers") from None


def _by_turns(times: Times, symbols: list[Any]) -> Table:
    """A table that has every time for the first symbol, then for the next, and so on."""
    time, clock = read_times(times.column)
    tiled = np.tile(time, len(symbols))
    return Table(symbols, None, tiled, clock, len(time), untimed=times.untimed)


def _wide(frame: Frame, times: Times, closes: Sequence[int]) -> Table:
    """A column of closes for each symbol."""
    others = [place for place in range(len(frame.names)) if place != times.place]
    # Prices that were read as text would lose their symbol in silence.
    if len(closes) < len(others) and frame.of_numbers(others) != others:
        raise frame.refusal("it has no close column")
    symbols = [frame.labels[place] for place in closes]
    if times.untimed and any(isinstance(s, str) and _DECIMAL.fullmatch(s) for s in symbols):
        raise frame.refusal("its first row was read as its header, so it has no close column")
    ranking = _ranking(symbols)
    table = _by_turns(times, [symbols[code] for code in ranking])
    table.library = frame.library
    table.fields["close"] = frame.stacked([closes[code] for code in ranking])
    return table


def _large_panel(bars: Any) -> Table | None:
    """Reading thousands of names takes longer than labelling a few bars of each, so it is kept."""
    if not isinstance(bars, pd.DataFrame) or bars.shape[1] < _LARGE or bars.index.dtype.kind != "M":
        return None
    if bars.dtypes.to_numpy().tolist().count(np.dtype(float)) < bars.shape[1]:
        return None
    symbols, places = _symbols_of_panel(tuple(bars.columns.tolist()), bars.columns.dtype)
    if not symbols:
        return None
    table = _by_turns(Times(bars.index), list(symbols))
    table.fields["close"] = bars.to_numpy().T[places].ravel()
    return table


@functools.lru_cache(maxsize=8)
def _symbols_of_panel(labels: tuple[Any, ...], _dtype: Any) -> tuple[list[Any], Any]:
    """In order, and their places; none if the columns are not closes. 1 and 1.0 hash alike."""
    closes = resolver.find_shape(Frame(list(labels)), [], {}).closes
    places = [closes[code] for code in _ranking([labels[place] for place in closes])]
    is_as_given = places == list(range(len(labels)))
    return [labels[place] for place in places], slice(None) if is_as_given else np.array(places)


def _flattened(frame: Frame, times: Times, groups: resolver.Groups, adjust: bool) -> Table:
    """Columns such as "Close_AAPL" and "High_AAPL"."""
    symbols = sorted(groups, key=str)
    columns = [choose_fields(frame, groups[symbol], adjust, {}) for symbol in symbols]
    table = _by_turns(times, symbols)
    table.library = frame.library
    sources = {}
    for name in set().union(*columns):
        if not all(name in own for own in columns):
            raise InputError(f"only some symbols have a {name} among {listed(frame.labels)}")
        try:
            sources[name] = FieldSource(name, frame.stacked([own[name] for own in columns]))
        except ValueError as error:
            raise InputError(f"a {name} column {error}") from None
    return with_fields(table, sources)


def _two_levels(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None], adjust: bool
) -> Table:
    """yfinance's columns: (field, ticker) or (ticker, field)."""
    level, header, found, chosen = _find_level(bars, features, choices)
    places = choose_fields(header, found, adjust, chosen)

    @functools.cache
    def section(name: Any) -> Any:
        return bars.xs(name, axis=1, level=level)

    tickers = section(header.labels[places["close"]]).columns
    if not tickers.is_unique:
        raise InputError(f"several columns are named {tickers[tickers.duplicated()][0]!r}")
    symbols = tickers.tolist()
    ranking = _ranking(symbols)

    def stacked(name: Any) -> Any:
        frame = section(name)
        if not frame.columns.equals(tickers):
            frame = frame.reindex(columns=tickers)
        by_symbol = frame.to_numpy().T
        return (by_symbol if tickers.is_monotonic_increasing else by_symbol[ranking]).ravel()

    # reset_index leaves the dates in a column whose second level is empty.
    singles = {pair[0]: bars[pair] for pair in bars.columns.tolist() if pair[1] == ""}
    beside = PandasFrame(pd.DataFrame(singles)) if singles else Frame([], len(bars))
    chosen_time = resolver.locate_choices(beside, {"time": choices.get("time")})
    times = choose_times(beside, bars.index, chosen_time, ())
    table = _by_turns(times, [symbols[code] for code in ranking])
    table.features = {name: stacked(name) for name in features}
    sources = {}
    for name, place in places.items():
        label = header.labels[place]
        if name != "symbol":
            sources[name] = FieldSource(label, stacked(label), label in features, name in chosen)
    return with_fields(table, sources)


def _find_level(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None]
) -> tuple[int, Frame, Places, Chosen]:
    """The level that names the fields, with its names and the fields among them."""
    for level in range(2 if bars.columns.nlevels == 2 else 0):
        labels = bars.columns.get_level_values(level).unique().tolist()
        header = Frame(labels)
        wanted = choices.get("close")
        if wanted is not None and names.locate(header.names, wanted) is None:
            continue
        if wanted is None and CLOSE_NAMES.isdisjoint(header.words):
            continue
        chosen = resolver.locate_choices(header, {**choices, "time": None})
        carried = locate_features(header, features)
        found = names.match(header.names, dict(enumerate(header.words)), chosen, carried.values())
        if not found.keys().isdisjoint(names.CLOSES):
            return level, header, found, chosen
    raise InputError(f"there is no level with a close among {listed(bars.columns.tolist())}")
