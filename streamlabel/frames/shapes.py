"""Finds the symbols, times and bar columns in a frame of any of the shapes that we take."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.core.workspace import Column
from streamlabel.errors import InputError
from streamlabel.frames.clock import Clock, read_times

#: The symbol of bars that name none.
DEFAULT_SYMBOL = "asset"

_TIME_NAMES = ("time", "timestamp", "datetime", "date", "timestamps", "opentime", "ts")
_SYMBOL_NAMES = ("symbol", "ticker", "asset", "instrument")
_CLOSE_NAMES = ("close", "adjclose", "price")
_BAR_NAMES = ("open", "high", "low", "volume", "seq", "split", "dividend", "side", "features")
_SIGNAL_NAMES = ("profit", "stop", "horizon")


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


def _key(name: object) -> str:
    return str(name).lower().replace(" ", "").replace("_", "")


class _Names:
    """Column names, looked up in any letter case."""

    def __init__(self, names: list[Any]) -> None:
        self.all = names
        self._keys = [_key(name) for name in names]

    def find(self, *candidates: str) -> Any:
        for candidate in candidates:
            if self._keys.count(candidate) > 1:
                raise InputError(f"several columns are named {candidate!r}: keep one of them")
            if candidate in self._keys:
                return self.all[self._keys.index(candidate)]
        return None

    def bar_columns(self) -> dict[str, Any]:
        found = {name: self.find(name) for name in (*_BAR_NAMES, *_SIGNAL_NAMES)}
        found["close"] = self.find(*_CLOSE_NAMES)
        if _key(found["close"]) == "adjclose" and any(found[name] for name in _BAR_NAMES[:3]):
            raise InputError(
                f"{found['close']!r} may not be on the basis of the open, high and low: "
                "rename it to close if it is, or pass it alone"
            )
        return {name: column for name, column in found.items() if column is not None}


def read_table(bars: Any, features: list[str], symbol: str | None) -> Table:
    if isinstance(bars, pd.Series):
        named = isinstance(bars.name, str) and _key(bars.name) not in _CLOSE_NAMES
        symbol = symbol or (bars.name if named else None)  # type: ignore[assignment]
        _check_features(features, [])
        return _long(bars, _Names([]), {"close": bars}, symbol)
    if not isinstance(bars, pd.DataFrame):
        raise InputError(f"bars must be a pandas DataFrame or Series, not {type(bars).__name__}")
    if isinstance(bars.columns, pd.MultiIndex):
        return _two_levels(bars, features)
    names = _Names(bars.columns.tolist())
    _check_features(features, names.all)
    columns = names.bar_columns()
    if "close" not in columns:
        return _wide(bars, names, features)
    table = _long(bars, names, {name: bars[column] for name, column in columns.items()}, symbol)
    table.features = {name: bars[name].array for name in features}
    return table


def find_columns(bars: pd.DataFrame) -> dict[str, Any]:
    """The column of a long frame that plays each role: time, symbol, close and so on."""
    names = _Names(bars.columns.tolist())
    times, untimed = _find_times(bars, bars.index, names)
    found = {"time": None if untimed else times.name, "symbol": names.find(*_SYMBOL_NAMES)}
    return {role: name for role, name in found.items() if name is not None} | names.bar_columns()


def _check_features(features: list[str], names: list[Any]) -> None:
    for name in features:
        if names.count(name) != 1:
            raise InputError(f"the feature {name!r} must be one column; found {_listed(names)}")


def _listed(names: list[Any]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:30]) or "none"


def _long(bars: Any, names: _Names, fields: dict[str, Any], symbol: str | None) -> Table:
    index, column = bars.index, names.find(*_SYMBOL_NAMES)
    symbols = None if column is None else bars[column]
    if isinstance(index, pd.MultiIndex):
        index, level = _split_levels(index)
        symbols = level if symbols is None else symbols
    elif symbols is None and _key(index.name) in _SYMBOL_NAMES:
        symbols = index
    times, untimed = _find_times(bars, index, names)
    time, clock = read_times(times)
    if symbols is None:
        return Table([symbol or DEFAULT_SYMBOL], None, time, clock, fields, untimed=untimed)
    return Table(*_number_symbols(symbols), time, clock, fields, untimed=untimed)


def _split_levels(index: pd.MultiIndex) -> tuple[Any, Any]:
    """The time level, then the symbol level."""
    if index.nlevels != 2:
        raise InputError(f"the index has {index.nlevels} levels; it may have time and symbol only")

    def timeliness(level: int) -> tuple[bool, ...]:
        name, dtype = _key(index.names[level]), index.levels[level].dtype
        return dtype.kind == "M", name in _TIME_NAMES, name not in _SYMBOL_NAMES, dtype.kind == "i"

    at = max((0, 1), key=timeliness)
    symbols = pd.Categorical.from_codes(index.codes[1 - at], index.levels[1 - at])
    return index.get_level_values(at), symbols


def _find_times(bars: Any, index: Any, names: _Names) -> tuple[Any, bool]:
    """The index or column of times, and whether it is no more than row numbers."""
    if index.dtype.kind == "M":
        return index, False
    found = [bars[column] for name in _TIME_NAMES if (column := names.find(name)) is not None]
    dated = [column for column in found if column.dtype.kind == "M"]
    if dated and dated[0] is not found[0] and found[0].dtype.kind not in "iuf":
        raise InputError(f"join {dated[0].name!r} and {found[0].name!r} into one time column")
    if found:
        return (dated or found)[0], False
    if index.dtype.kind not in "iuf" or _key(index.name) in _TIME_NAMES:
        return index, False
    dated = [bars[name] for name in names.all if bars[name].dtype.kind == "M"]
    if len(dated) > 1:
        raise InputError(f"name one of {_listed([column.name for column in dated])} 'time'")
    return (dated[0], False) if dated else (index, True)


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


def _wide(bars: pd.DataFrame, names: _Names, features: list[str]) -> Table:
    times, untimed = _find_times(bars, bars.index, names)
    closes = bars if times is bars.index else bars.drop(columns=times.name)
    if (
        features
        or closes.shape[1] == 0
        or isinstance(bars.index, pd.MultiIndex)
        or names.find("high", "volume", *_SYMBOL_NAMES) is not None  # LOW and OPEN are tickers
        or all(_key(name) in _BAR_NAMES for name in closes.columns)
        or any(dtype.kind not in "iuf" for dtype in set(closes.dtypes))
    ):
        raise InputError(f"there is no close column among {_listed(names.all)}")
    return _stacked(times, untimed, {"close": closes}, {})


def _two_levels(bars: pd.DataFrame, features: list[str]) -> Table:
    """yfinance's columns: (field, ticker) or (ticker, field)."""
    for level in range(2 if bars.columns.nlevels == 2 else 0):
        names = _Names(bars.columns.get_level_values(level).unique().tolist())
        columns = names.bar_columns()
        if "close" in columns:
            _check_features(features, names.all)
            fields = {name: bars.xs(c, axis=1, level=level) for name, c in columns.items()}
            extras = {name: bars.xs(name, axis=1, level=level) for name in features}
            return _stacked(*_find_times(bars, bars.index, _Names([])), fields, extras)
    raise InputError(f"there is no level with a close among {_listed(bars.columns.tolist())}")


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
