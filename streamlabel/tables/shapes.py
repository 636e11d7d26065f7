"""Turns a frame of any of the shapes that we take into one row a bar."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.names import ALIASES, OHLCV, plain
from streamlabel.tables.clock import Clock, read_times
from streamlabel.tables.roles import (
    CLOSE_NAMES,
    Names,
    find_times,
    is_symbol_name,
    listed,
    names_of,
    split_levels,
)

#: The symbol of bars that name none.
DEFAULT_SYMBOL = "asset"


@dataclass
class Table:
    """Bars as one row each, in the order in which they were given."""

    symbols: list[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    time: Column
    clock: Clock
    #: `close`, and those of the other bar and signal columns that are there, not yet converted.
    fields: dict[str, Any]
    #: The columns that the caller named as features.
    features: dict[str, Any] = field(default_factory=dict)
    #: The times are only an index of row numbers.
    untimed: bool = False


def read_table(bars: Any, features: list[str], symbol: str | None) -> Table:
    if isinstance(bars, pd.Series):
        named = isinstance(bars.name, str) and plain(bars.name) not in CLOSE_NAMES
        symbol = symbol or (bars.name if named else None)  # type: ignore[assignment]
        return _long(bars, names_of((), tuple(features)), {"close": bars}, symbol)
    if not isinstance(bars, pd.DataFrame):
        raise InputError(f"bars must be a pandas DataFrame or Series, not {type(bars).__name__}")
    if isinstance(bars.columns, pd.MultiIndex):
        return _two_levels(bars, features)
    names = names_of(tuple(bars.columns.tolist()), tuple(features))
    columns = names.bar_columns
    if "close" not in columns:
        return _wide(bars, names, features)
    table = _long(bars, names, {name: bars[column] for name, column in columns.items()}, symbol)
    table.features = {name: bars[name].array for name in features}
    return table


def _long(bars: Any, names: Names, fields: dict[str, Any], symbol: str | None) -> Table:
    index, column = bars.index, names.find(*ALIASES["symbol"])
    symbols = None if column is None else bars[column]
    if isinstance(index, pd.MultiIndex):
        index, level = split_levels(index)
        symbols = level if symbols is None else symbols
    elif symbols is None and is_symbol_name(index.name):
        symbols = index
    times, untimed = find_times(bars, index, names)
    time, clock = read_times(times)
    if symbols is None:
        return Table([symbol or DEFAULT_SYMBOL], None, time, clock, fields, untimed=untimed)
    return Table(*_number_symbols(symbols), time, clock, fields, untimed=untimed)


def _number_symbols(column: Any) -> tuple[list[Any], Column]:
    """The symbols in sorted order, and each row's index among them."""
    array = getattr(column, "array", column)
    if isinstance(array, pd.Categorical):
        codes, uniques = array.codes, array.categories
    else:
        codes, uniques = array.factorize()
    if len(codes) and codes.min() < 0:
        raise InputError(f"row {codes.argmin()} has no symbol")
    symbols, ranking = _ranked(uniques.tolist())
    return symbols, codes if ranking is None else np.argsort(ranking).astype(np.int32)[codes]


def _ranked(symbols: list[Any]) -> tuple[list[Any], list[int] | None]:
    """The symbols sorted and, if that moved any, the index that each had before."""
    try:
        ordered = sorted(symbols)
    except TypeError:
        raise InputError("symbols must be all text or all numbers") from None
    if ordered == symbols:
        return symbols, None
    return ordered, sorted(range(len(symbols)), key=symbols.__getitem__)


def _wide(bars: pd.DataFrame, names: Names, features: list[str]) -> Table:
    times, untimed = find_times(bars, bars.index, names)
    closes = bars if times is bars.index else bars.drop(columns=times.name)
    if (
        features
        or closes.shape[1] == 0
        or isinstance(bars.index, pd.MultiIndex)
        or names.find(*ALIASES["high"], "volume", "symbol", "permno") is not None
        or all(plain(str(name)) in OHLCV for name in closes.columns)  # LOW and OPEN are tickers
        or closes.select_dtypes(exclude="number").shape[1]
    ):
        raise InputError(f"there is no close column among {listed(names.all)}")
    return _stacked(times, untimed, {"close": closes}, {})


def _two_levels(bars: pd.DataFrame, features: list[str]) -> Table:
    """yfinance's columns: (field, ticker) or (ticker, field)."""
    for level in range(2 if bars.columns.nlevels == 2 else 0):
        names = Names(bars.columns.get_level_values(level).unique().tolist())
        columns = names.bar_columns
        if "close" in columns:
            names = Names(names.all, features)
            fields = {name: bars.xs(c, axis=1, level=level) for name, c in columns.items()}
            extras = {name: bars.xs(name, axis=1, level=level) for name in features}
            # reset_index leaves the dates in a column whose second level is empty.
            singles = Names([pair[0] for pair in bars.columns if pair[1] == ""])
            return _stacked(*find_times(bars, bars.index, singles), fields, extras)
    raise InputError(f"there is no level with a close among {listed(bars.columns.tolist())}")


def _stacked(times: Any, untimed: bool, fields: dict[str, Any], features: dict[str, Any]) -> Table:
    """A table from frames that have one column a symbol."""
    tickers = fields["close"].columns
    if not tickers.is_unique:
        raise InputError(f"several columns are named {tickers[tickers.duplicated()][0]!r}")
    symbols, ranking = _ranked(tickers.tolist())

    def stack(frame: pd.DataFrame) -> Column:
        if not frame.columns.equals(tickers):
            frame = frame.reindex(columns=tickers)
        by_symbol = frame.to_numpy().T
        return (by_symbol if ranking is None else by_symbol[ranking]).ravel()

    time, clock = read_times(times)
    return Table(
        symbols,
        None,
        np.tile(time, len(symbols)),
        clock,
        {name: stack(frame) for name, frame in fields.items()},
        {name: stack(frame) for name, frame in features.items()},
        untimed,
    )
