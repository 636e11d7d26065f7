"""Which of a frame's columns and index levels is the time, the symbol, the close and so on."""

import functools
import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from streamlabel.errors import InputError
from streamlabel.names import ALIASES, plain, spell_out

_FIELDS = ("open", "high", "low", "volume", "seq", "split", "dividend", "side", "features")
_SIGNAL_TERMS = ("profit", "stop", "horizon")
CLOSE_NAMES = (*ALIASES["close"], *ALIASES["adj_close"], *ALIASES["price"])
_TIME_NAMES = tuple(dict.fromkeys(["time", *ALIASES["time"]]))
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")


def listed(names: list[Any]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:30]) or "none"


class Names:
    """Column names, looked up in any spelling. Features are taken at their word, not as aliases."""

    def __init__(self, names: list[Any], features: Collection[str] = ()) -> None:
        self.all, self._features = names, features
        self._keys = spell_out(list(map(str, names)), lambda places: False)
        self._present = set(self._keys)
        for name in features:
            if names.count(name) != 1:
                raise InputError(f"the feature {name!r} must be one column; found {listed(names)}")

    def find_all(self, *candidates: str) -> list[Any]:
        found = []
        for candidate in filter(self._present.__contains__, candidates):
            alike = [n for n, key in zip(self.all, self._keys, strict=True) if key == candidate]
            if len(alike) > 1:  # such as "close" and "close(-1)"
                alike = [name for name in alike if str(name).strip().casefold() == candidate]
            if len(alike) != 1:
                raise InputError(f"several columns are named {candidate!r}: keep one of them")
            if candidate == candidates[0] or alike[0] not in self._features:
                found.append(alike[0])
        return found

    def find(self, *candidates: str) -> Any:
        return next(iter(self.find_all(*candidates)), None)

    @functools.cached_property
    def bar_columns(self) -> dict[str, Any]:
        found = {n: self.find(*ALIASES.get(n, (n,))) for n in (*_FIELDS, *_SIGNAL_TERMS)}
        found["close"] = self.find(*CLOSE_NAMES)
        if plain(str(found["close"])) in ALIASES["adj_close"] and any(map(found.get, _FIELDS[:3])):
            raise InputError(
                f"{found['close']!r} may not be on the basis of the open, high and low: "
                "rename it to close if it is, or pass it alone"
            )
        return {name: column for name, column in found.items() if column is not None}


@functools.lru_cache(maxsize=8)
def names_of(columns: tuple[Any, ...], features: tuple[str, ...]) -> Names:
    """Chunk after chunk comes with the same columns."""
    return Names(list(columns), features)


def is_symbol_name(name: object) -> bool:
    return plain(str(name)) in ALIASES["symbol"]


def find_columns(bars: pd.DataFrame) -> dict[str, Any]:
    """The column of a long frame that plays each role."""
    names = Names(bars.columns.tolist())
    times, untimed = find_times(bars, bars.index, names)
    found = {"time": None if untimed else times.name, "symbol": names.find(*ALIASES["symbol"])}
    return {role: name for role, name in found.items() if name is not None} | names.bar_columns


def _starts_like(pattern: re.Pattern[str], values: Any) -> bool:
    return bool(values.dtype.kind in "OU" and len(values) and pattern.match(str(values.array[0])))


def split_levels(index: pd.MultiIndex) -> tuple[Any, Any]:
    """The time level, then the symbol level."""
    if index.nlevels != 2:
        raise InputError(f"the index has {index.nlevels} levels; it may have time and symbol only")

    def timeliness(level: int) -> tuple[bool, ...]:
        name, values = index.names[level], index.levels[level]
        dated = values.dtype.kind == "M" or _starts_like(_DATE, values)
        named = plain(str(name)) in _TIME_NAMES
        return dated, named, not is_symbol_name(name), values.dtype.kind == "i"

    at = max((0, 1), key=timeliness)
    symbols = pd.Categorical.from_codes(index.codes[1 - at], index.levels[1 - at])
    return index.get_level_values(at), symbols


def find_times(bars: Any, index: Any, names: Names) -> tuple[Any, bool]:
    """The index or column of times, and whether it is no more than row numbers."""
    if index.dtype.kind == "M":
        return index, False
    named = [bars[column] for column in names.find_all(*_TIME_NAMES)]
    clocks = [c.name for c in named if c.dtype.kind == "m" or _starts_like(_TIME_OF_DAY, c)]
    named = [column for column in named if column.name not in clocks]
    if clocks and all(plain(str(column.name)).endswith(("date", "day")) for column in named):
        raise InputError(f"join the date and {clocks[0]!r} into one time column")
    if _starts_like(_DATE, index) and not any(column.dtype.kind == "M" for column in named):
        return index, False
    if named:  # datetimes before text before numbers, which may be prices of TS or DAY
        return min(named, key=lambda column: "MOUiuf".find(column.dtype.kind) % 7), False
    if index.dtype.kind not in "iuf" or plain(str(index.name)) in _TIME_NAMES:
        return index, False
    others = bars.select_dtypes(exclude="number").items() if names.all else ()
    dated = [c for _, c in others if c.dtype.kind == "M" or _starts_like(_DATE, c)]
    if len(dated) > 1:
        raise InputError(f"name one of {listed([column.name for column in dated])} 'time'")
    return (dated[0], False) if dated else (index, True)
