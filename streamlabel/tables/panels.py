"""Frames that have columns for each symbol, as one row a bar."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.names import CLOSE_NAMES, Chosen, Places, listed
from streamlabel.tables import resolver
from streamlabel.tables.choices import choose_times, locate_features, locate_fields
from streamlabel.tables.clock import read_times
from streamlabel.tables.frames import Frame, PandasFrame
from streamlabel.tables.stamps import Times
from streamlabel.tables.table import Table

#: From so many columns on, what their names mean is kept from one call to the next.
_LARGE = 100
_DECIMAL = re.compile(r"\d+\.\d+")


def rank_symbols(symbols: list[Any]) -> list[int]:
    """The positions of the symbols, in sorted order."""
    try:
        return sorted(range(len(symbols)), key=symbols.__getitem__)
    except TypeError:
        raise InputError("symbols must be all text or all numbers") from None


def _by_turns(times: Times, symbols: list[Any], naming: resolver.Naming = resolver.WIDE) -> Table:
    """A table that has every time for the first symbol, then for the next, and so on."""
    time, clock = read_times(times.column)
    tiled = np.tile(time, len(symbols))
    return Table(symbols, None, tiled, clock, len(time), untimed=times.untimed, naming=naming)


def read_wide(frame: Frame, times: Times, closes: Sequence[int]) -> Table:
    """A column of closes for each symbol."""
    others = [place for place in range(len(frame.names)) if place != times.place]
    # Prices that were read as text would lose their symbol in silence.
    if len(closes) < len(others) and frame.of_numbers(others) != others:
        raise frame.refusal("it has no close column")
    symbols = [frame.labels[place] for place in closes]
    if times.untimed and any(isinstance(s, str) and _DECIMAL.fullmatch(s) for s in symbols):
        raise frame.refusal("its first row was read as its header, so it has no close column")
    ranking = rank_symbols(symbols)
    table = _by_turns(times, [symbols[code] for code in ranking])
    table.library = frame.library
    table.fields["close"] = frame.stacked([closes[code] for code in ranking])
    return table


def read_large_panel(bars: Any) -> Table | None:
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
    places = [closes[code] for code in rank_symbols([labels[place] for place in closes])]
    is_as_given = places == list(range(len(labels)))
    return [labels[place] for place in places], slice(None) if is_as_given else np.array(places)


def read_flattened(frame: Frame, times: Times, groups: resolver.Groups, adjust: bool) -> Table:
    """Columns such as "Close_AAPL" and "High_AAPL"."""
    symbols = sorted(groups, key=str)
    columns = [resolver.choose_fields(frame, groups[symbol], adjust, {}) for symbol in symbols]
    table = _by_turns(times, symbols, resolver.describe(frame, columns[0], {}))
    table.library = frame.library
    for name in set().union(*columns):
        if not all(name in own for own in columns):
            raise InputError(f"only some symbols have a {name} among {listed(frame.labels)}")
        try:
            table.fields[name] = frame.stacked([own[name] for own in columns])
        except ValueError as error:
            raise InputError(f"a {name} column {error}") from None
    return table


def with_sides_joined(bars: pd.DataFrame) -> pd.DataFrame:
    """Columns such as ("bid", "open") as "bid_open", since a bid and an ask are not two symbols."""
    for level in range(2 if bars.columns.nlevels == 2 else 0):
        pairs = [(pair[level], pair[1 - level]) for pair in bars.columns.tolist()]
        if {str(side).lower() for side, price in pairs if side and price} == set(names.SIDES):
            return bars.set_axis([f"{side}_{price}".strip("_") for side, price in pairs], axis=1)
    return bars


def read_two_levels(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None], adjust: bool
) -> Table:
    """yfinance's columns: (field, ticker) or (ticker, field)."""
    level, header, found, chosen = _find_level(bars, features, choices)
    carried = locate_features(header, features).values()
    places = resolver.choose_fields(header, found, adjust, chosen, carried)
    places.pop("symbol", None)
    left = resolver.unused(header, {*found.values(), *carried})

    @functools.cache
    def section(name: Any) -> Any:
        return bars.xs(name, axis=1, level=level)

    tickers = section(header.labels[places["close"]]).columns
    if not tickers.is_unique:
        raise InputError(f"several columns are named {tickers[tickers.duplicated()][0]!r}")
    symbols = tickers.tolist()
    ranking = rank_symbols(symbols)

    def stacked(name: Any) -> Any:
        frame = section(name)
        if not frame.columns.equals(tickers):
            frame = frame.reindex(columns=tickers)
        by_symbol = frame.to_numpy().T
        return (by_symbol if tickers.is_monotonic_increasing else by_symbol[ranking]).ravel()

    # reset_index leaves the dates in a column whose second level is empty.
    singles = {pair[0]: bars[pair] for pair in bars.columns.tolist() if pair[1] == ""}
    beside = PandasFrame(pd.DataFrame(singles)) if singles else Frame([], len(bars))
    chosen_time = locate_fields(beside, {key: choices[key] for key in choices.keys() & {"time"}})
    times = choose_times(beside, bars.index, chosen_time, ())
    naming = resolver.describe(header, places, chosen, left)
    table = _by_turns(times, [symbols[code] for code in ranking], naming)
    table.features = {name: stacked(name) for name in features}
    table.read_fields({name: stacked(header.labels[place]) for name, place in places.items()})
    return table


def _find_level(
    bars: pd.DataFrame, features: Collection[Any], choices: dict[str, str | None]
) -> tuple[int, Frame, Places, Chosen]:
    """The level that names the fields, with its names and the fields among them."""
    levels = range(2 if bars.columns.nlevels == 2 else 0)
    labels = (bars.columns.get_level_values(level).unique().tolist() for level in levels)
    # BID and ASK may be tickers, so quotes count only if no level has a close.
    headers = list(map(Frame, labels))
    has_close = [not CLOSE_NAMES.isdisjoint(header.words) for header in headers]
    for level, header in enumerate(headers):
        wanted = choices.get("close")
        if wanted is not None and names.locate(header.names, wanted) is None:
            continue
        if wanted is None and any(has_close) and not has_close[level]:
            continue
        chosen = resolver.locate_choices(header, {**choices, "time": None})
        carried = locate_features(header, features)
        found = names.match(header.names, dict(enumerate(header.words)), chosen, carried.values())
        if names.has_close(found):
            return level, header, found, chosen
    raise InputError(f"there is no level with a close among {listed(bars.columns.tolist())}")
