"""Turns a frame of any of the shapes that we take into one row a bar."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, ConfigError, InputError
from streamlabel.names import ADJUSTED, ALIASES, CLOSE_NAMES, Chosen, Places, listed, plain
from streamlabel.schema import BAR, BAR_COLUMNS, Values
from streamlabel.tables import adjust as adjusting
from streamlabel.tables import plausible, resolver
from streamlabel.tables.clock import Clock, read_times
from streamlabel.tables.frames import Frame, Library, PandasFrame, as_frame
from streamlabel.tables.stamps import Times, find_times, is_symbol_name, split_levels
from streamlabel.tables.values import as_field, as_floats, factorize
from streamlabel.times import SECOND

#: The symbol of bars that name none.
DEFAULT_SYMBOL = "asset"
_DECIMAL = re.compile(r"\d+\.\d+")


@dataclass
class Table:
    """Bars as one row each, in the order in which they were given."""

    symbols: list[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    time: Column
    clock: Clock
    #: The rows of the caller's frame. A wide one has a bar of every symbol in each.
    height: int
    #: `close` and the other fields that are there, as `BarColumns` takes them.
    fields: dict[str, Column] = field(default_factory=dict)
    #: The columns that the caller named as features, as the caller has them.
    features: dict[Any, Any] = field(default_factory=dict)
    #: The column `features`, with a dict for each bar.
    feature_dicts: Any = None
    #: The times are only an index of row numbers.
    untimed: bool = False
    library: Library = "pandas"
    #: The fields that a feature is named after, but cannot be.
    not_fields: set[str] = field(default_factory=set)

    def bar_columns(self, config: Config) -> BarColumns:
        """For the engine. Raises InputError if the rules need times that the table lacks."""
        if self.clock.unit is None and len(self.time):
            self._check_numeric_times(config)
        fields = {"time": self.time, **self.fields}
        return BarColumns(self.symbols, self.codes, fields, self.clock.tick)

    def _check_numeric_times(self, config: Config) -> None:
        # It loads the compiled code, which reading a file does not need.
        from streamlabel.engine import checks

        if self.untimed and checks.uses_clock(config):
            raise InputError("these settings measure time, but the bars have no time column")
        checks.check_first_stamp(config, int(self.time[0]))

    def locate(self, error: BarError) -> None:
        """Make the error's row that of the caller's frame."""
        if self.height < len(self.time) and error.row is not None:
            error.row %= self.height

    def symbol_codes(self) -> Column:
        if self.codes is None:
            return np.repeat(np.arange(len(self.symbols)), self.height)
        return self.codes

    def input_rows(self, rows: Column) -> Column:
        """Where these bars stand in the caller's frame. -1 stays."""
        if self.height == len(self.time):
            return rows
        return np.where(rows < 0, rows, rows % self.height)


@dataclass
class _Source:
    """A column on its way to being a field."""

    name: Any
    column: Any
    #: The caller named it as a feature, so it is the field only if it can be.
    is_feature: bool = False
    #: The caller said that it is the field.
    is_chosen: bool = False


def read_table(
    bars: Any,
    features: Collection[Any] = (),
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    *,
    trades: bool = False,
) -> Table:
    """The bars in any frame that `label` takes. The arguments are `label`'s.

    Of `trades` only the price and the size are read, as the close and the volume.
    """
    if isinstance(bars, pd.Series):
        if isinstance(bars.name, str) and plain(bars.name) not in CLOSE_NAMES:
            symbol = symbol or bars.name
        return _series(bars, features, symbol)
    if isinstance(bars, pd.DataFrame) and isinstance(bars.columns, pd.MultiIndex):
        return _two_levels(bars, features, _read_choices(fields), adjust)

    frame = as_frame(bars)
    chosen = locate_fields(frame, fields)
    carried = locate_features(frame, features)
    index, symbols = _split_index(frame.index)
    times = choose_times(frame, index, chosen, carried.values())
    taken = [] if times.place is None else [times.place]
    if trades:
        places = _trade_fields(frame, taken, chosen)
    else:
        groups = resolver.find_groups(frame, taken, chosen, carried.values())
        if None not in groups:
            if symbols is not None or features:
                raise frame.refusal("it has no close column")
            return _wide(frame, times, groups, adjust)
        places = choose_fields(frame, groups[None], adjust, chosen)
    if "symbol" in places:
        symbols = frame.column(places.pop("symbol"))
    table = _long(times, symbols, symbol)
    table.library = frame.library
    for name, place in carried.items():
        column = frame.column(place)
        table.features[name] = getattr(column, "array", column)
    sources = {
        name: _Source(
            frame.labels[place], frame.column(place), place in carried.values(), name in chosen
        )
        for name, place in places.items()
    }
    lone_price = frame.words[places["close"]] in ALIASES["price"] and "high" not in places
    if lone_price and not trades and "close" not in chosen and "seq" not in places:
        _refuse_trades(table)
    return _filled(table, sources)


def _refuse_trades(table: Table) -> None:
    """A price that shares its stamp with the next, at an odd second, is a trade's."""
    shared = table.time[1:] == table.time[:-1]
    if table.codes is not None:
        shared &= table.codes[1:] == table.codes[:-1]
    if table.clock.unit and (table.time[1:][shared] % (60 * SECOND // table.clock.tick)).any():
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
    if "size" in found and "size" not in chosen and not frame.holds_numbers(found["size"]):
        del found["size"]
    wanted = (*BAR_COLUMNS, *ADJUSTED, "symbol", "features")
    places = names.choose(found, adjust, chosen)
    return {name: place for name, place in places.items() if name in wanted}


def _trade_fields(frame: Frame, taken: list[int], chosen: Chosen) -> Places:
    words = {place: word for place, word in enumerate(frame.words) if place not in taken}
    places = names.choose_for_trades(names.match(frame.names, words, chosen), chosen)
    if "close" not in places:
        raise frame.refusal("it has no price column")
    return places


def _split_index(index: Any) -> tuple[Any, Any]:
    """What may be the times, and the symbols if the index has them."""
    if isinstance(index, pd.MultiIndex):
        return split_levels(index)
    if index is not None and index.name is not None and is_symbol_name(index.name):
        return index, index
    return index, None


def _series(closes: "pd.Series[Any]", features: Collection[Any], symbol: str | None) -> Table:
    frame = Frame([], len(closes))
    locate_features(frame, features)
    index, symbols = _split_index(closes.index)
    table = _long(find_times(frame, index), symbols, symbol)
    return _filled(table, {"close": _Source("close", closes)})


def _long(times: Times, symbols: Any, symbol: str | None) -> Table:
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


def _wide(frame: Frame, times: Times, groups: resolver.Groups, adjust: bool) -> Table:
    """A column of closes for each symbol, or columns such as "Close_AAPL" and "High_AAPL"."""
    columns = list(groups.values())
    symbols = list(groups)
    if all(frame.names[own.get("close", 0)] == symbol for symbol, own in groups.items()):
        if len(groups) + (times.place is not None) < len(frame.names):
            _refuse_text(frame, times)
        symbols = [frame.labels[own["close"]] for own in columns]
        if times.untimed and any(isinstance(s, str) and _DECIMAL.fullmatch(s) for s in symbols):
            raise frame.refusal("its first row was read as its header, so it has no close column")
    else:
        columns = [choose_fields(frame, own, adjust, {}) for own in columns]
    ranking = _ranking(symbols)
    table = _by_turns(times, [symbols[code] for code in ranking])
    table.library = frame.library
    sources = {}
    for name in set().union(*columns):
        if not all(name in own for own in columns):
            raise InputError(f"only some symbols have a {name} among {listed(frame.labels)}")
        try:
            sources[name] = _Source(name, frame.stacked([columns[code][name] for code in ranking]))
        except ValueError as error:
            raise InputError(f"a {name} column {error}") from None
    return _filled(table, sources)


def _refuse_text(frame: Frame, times: Times) -> None:
    """Prices that were read as text would lose their symbol in silence."""
    for place in range(len(frame.names)):
        if place != times.place and not frame.holds_numbers(place):
            raise frame.refusal("it has no close column")


def _two_levels(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None], adjust: bool
) -> Table:
    """yfinance's columns: (field, ticker) or (ticker, field)."""
    level, header, found, chosen = _find_level(bars, features, choices)
    places = choose_fields(header, found, adjust, chosen)
    tickers = bars.xs(header.labels[places["close"]], axis=1, level=level).columns
    if not tickers.is_unique:
        raise InputError(f"several columns are named {tickers[tickers.duplicated()][0]!r}")
    ranking = _ranking(tickers.tolist())

    def stacked(name: Any) -> Column:
        frame = bars.xs(name, axis=1, level=level)
        if not frame.columns.equals(tickers):
            frame = frame.reindex(columns=tickers)
        by_symbol = frame.to_numpy().T
        return (by_symbol if tickers.is_monotonic_increasing else by_symbol[ranking]).ravel()

    # reset_index leaves the dates in a column whose second level is empty.
    singles = PandasFrame(pd.DataFrame({pair[0]: bars[pair] for pair in bars if pair[1] == ""}))
    chosen_time = resolver.locate_choices(singles, {"time": choices.get("time")})
    table = _by_turns(choose_times(singles, bars.index, chosen_time, ()), tickers[ranking].tolist())
    table.features = {name: stacked(name) for name in features}
    sources = {}
    for name, place in places.items():
        label = header.labels[place]
        if name != "symbol":
            sources[name] = _Source(label, stacked(label), label in features, name in chosen)
    return _filled(table, sources)


def _find_level(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None]
) -> tuple[int, Frame, Places, Chosen]:
    """The level that names the fields, with its names and the fields among them."""
    for level in range(2 if bars.columns.nlevels == 2 else 0):
        labels = bars.columns.get_level_values(level).unique().tolist()
        header = PandasFrame(pd.DataFrame(np.empty((0, len(labels))), columns=labels))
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


def _filled(table: Table, sources: dict[str, _Source]) -> Table:
    """The table with its fields, converted, checked and adjusted."""
    if "features" in sources:
        table.feature_dicts = sources.pop("features").column
    for name, source in sources.items():
        try:
            table.fields[name] = _convert(table, name, source)
        except ValueError as error:
            if name == "close" or source.is_chosen:
                raise InputError(f"the {name} column {error}") from None
            if not source.is_feature:
                raise InputError(
                    f"the column {source.name!r:.60} cannot be a bar's {name}: it {error}. "
                    + plausible.advice(name)
                ) from None
            table.not_fields.add(name)
    if "adj_close" in table.fields:
        row = adjusting.first_unadjusted(table.fields)
        if row is not None:
            raise InputError(
                f"row {row % table.height} has a close but no adjusted close; "
                "adjust=False takes the raw prices"
            )
        table.fields = adjusting.adjusted(table.fields)
    return table


def _convert(table: Table, name: str, source: _Source) -> Column:
    """Raises ValueError, which says why the column is not this field."""
    if name in ADJUSTED:
        return as_floats(source.column)
    column = as_field(name, source.column)
    if BAR[name].values == Values():
        return column
    if not source.is_chosen:
        codes = table.symbol_codes() if len(table.symbols) > 1 else None
        objection = plausible.objection(
            name, column, codes, table.time, table.clock.tick, strict=source.is_feature
        )
        if objection:
            raise ValueError(objection)
    return plausible.with_one_neutral(name, column)
