"""Bars and labels as NumPy columns: what every adapter hands to the engine, and gets back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import repeat
from typing import Any, Self

import numpy as np
from msgspec import structs
from msgspec.structs import astuple

from streamlabel.config import Config, parse_horizon
from streamlabel.engine.features import freeze
from streamlabel.errors import BarError, InputError
from streamlabel.schema import (
    BAR,
    BAR_COLUMNS,
    ENDINGS,
    LABEL,
    MISSING,
    QUOTED_CLOSES,
    Bar,
    Features,
    Label,
)
from streamlabel.times import MAX_STAMP, duration_nanoseconds, format_duration

Column = np.ndarray[Any, Any]

#: Gives the features of the bars at these rows, None where a bar has none.
FeatureSource = Callable[[Column], list[Features | None]]

BAR_DEFAULTS = {field.name: field.default for field in structs.fields(Bar)}
#: The fields of a label that the kernel writes.
LABEL_FIELDS = tuple(name for name, field in LABEL.items() if field.kind != "other")


@dataclass
class BarColumns:
    """Bars of any number of symbols, one row each, in any order."""

    symbols: Sequence[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    #: `time`, `close` and any other of `schema.BAR_COLUMNS`, typed as in `bar_dtype`. An absent
    #: value is NaN or MISSING. A horizon is as `horizon_word` gives it.
    fields: dict[str, Column]
    #: Nanoseconds in one count of `time`.
    tick: int = 1
    features: FeatureSource | None = None

    def __len__(self) -> int:
        return len(self.fields["time"])

    @classmethod
    def from_bars(cls, bars: Sequence[Bar], symbols: Sequence[str], times: Sequence[int]) -> Self:
        """From records, with each one's symbol and its time in nanoseconds. Raises InputError."""
        return cls.from_fields({**by_field(bars), "symbol": symbols, "time": times})

    @classmethod
    def from_fields(cls, given: dict[str, Any]) -> Self:
        """The same from what `by_field` gives."""
        symbols = given["symbol"]
        numbers = {symbol: code for code, symbol in enumerate(dict.fromkeys(symbols))}
        codes = np.fromiter(map(numbers.__getitem__, symbols), np.int64, len(symbols))
        fields = {"time": np.array(given["time"], np.int64)}
        for name in BAR_COLUMNS[1:]:
            if name == "close" or name in given:
                fields[name] = _column(name, given.get(name, []))
        if "features" not in given:
            return cls(list(numbers), codes, fields)
        frozen = [None if features is None else freeze(features) for features in given["features"]]
        return cls(list(numbers), codes, fields, 1, lambda rows: [frozen[r] for r in rows.tolist()])


def by_field(bars: Sequence[Bar]) -> dict[str, list[Any]]:
    """The bars' values, for each field in which any of them differs from the default."""
    # Slicing one flat list is four times as fast as getting each attribute.
    flat: list[Any] = []
    for values in map(astuple, bars):
        flat += values
    if len(flat) > len(bars) * len(BAR_DEFAULTS):  # some are of a subclass with further fields
        flat = []
        for values in map(astuple, bars):
            flat += values[: len(BAR_DEFAULTS)]
    columns = {}
    for place, (name, default) in enumerate(BAR_DEFAULTS.items()):
        column = flat[place :: len(BAR_DEFAULTS)]
        if column and (column[0] != default or column.count(default) < len(column)):
            columns[name] = column
    return columns


def _column(name: str, values: list[Any]) -> Column:
    if BAR[name].is_float:
        return np.array(values, np.float64)
    return np.array([MISSING if v is None else to_word(name, v) for v in values], np.int64)


@dataclass
class LabelColumns:
    """Labels, one row each."""

    symbols: Sequence[Any]
    #: Each row's index into `symbols`.
    codes: Column
    #: Those that were asked for. Beside a label's own there is `row`: the entry bar's row in the
    #: input, or -1 if that came in an earlier call. An `outcome` is an index into `schema.ENDINGS`.
    fields: dict[str, Column]
    #: Nanoseconds in one count of a time.
    tick: int = 1
    #: For each row, the features that the engine has held for it since an earlier call, or None.
    held: Column | None = None
    #: Those of `fields` that are indicators.
    indicators: Sequence[str] = ()
    #: If some rows are not labels: for each field, the rows that have no value. `outcome` then
    #: indexes `schema.ALL_OUTCOMES`, and the field `reason` indexes `schema.REASONS`.
    missing: dict[str, Column] | None = None
    #: A bar had to wait as a possible misprint, so a label's `known` may be later than its `end`.
    has_waited: bool = False
    #: The rules have a cost. Otherwise only a `Label` with a cost of its own has a `net`.
    has_cost: bool = True

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Column) -> "LabelColumns":
        fields = {name: values[rows] for name, values in self.fields.items()}
        held = None if self.held is None else self.held[rows]
        return LabelColumns(
            self.symbols, self.codes[rows], fields, self.tick, held, self.indicators
        )

    def features(self, bars: BarColumns) -> list[Features | None]:
        """Each label's features, whether held or among the `bars` that it came of. Needs `row`."""
        found = np.full(len(self), None) if self.held is None else self.held.copy()
        if bars.features is not None:
            given = (self.fields["row"] >= 0) & np.equal(found, np.array(None))
            found[given] = bars.features(self.fields["row"][given])
        return found.tolist()  # type: ignore[no-any-return]

    def records(self, bars: BarColumns) -> list[Label]:
        """The rows as `Label`s. Needs the fields that `update_columns` gives by default."""
        values: dict[str, Any] = dict.fromkeys(LABEL, repeat(None))
        values.update({name: self.fields[name].tolist() for name in LABEL if name in self.fields})
        if "net" in self.fields and not self.has_cost:
            net = self.fields["net"]
            is_own = net.view(np.int64) != self.fields["ret"].view(np.int64)
            values["net"] = (
                np.where(is_own, net, np.array(None)).tolist() if is_own.any() else repeat(None)
            )
        values["symbol"] = map(self.symbols.__getitem__, self.codes.tolist())
        values["outcome"] = map(ENDINGS.__getitem__, values["outcome"])
        values["features"] = self.features(bars)
        if self.indicators:
            rows = zip(*(self.fields[name].tolist() for name in self.indicators), strict=True)
            values["features"] = [
                dict(zip(self.indicators, row, strict=True), **(own or {}))
                for row, own in zip(rows, values["features"], strict=True)
            ]
        return list(map(Label, *values.values()))


def fields_under(config: Config) -> list[str]:
    """The fields of a label that have a value under these rules, but for the indicators."""
    needs = {name: LABEL[name].needs for name in LABEL_FIELDS}
    return [name for name, setting in needs.items() if not setting or getattr(config, setting)]


def fields_written(config: Config) -> list[str]:
    """The same with `net`, since in a stream any window may bring a cost of its own."""
    return list(dict.fromkeys([*fields_under(config), "net"]))


def has_quoted(fields: Mapping[str, Column], price: str = "close") -> bool:
    """Whether there are quotes, with a column of this price for both sides."""
    return fields.keys() >= {f"bid_{price}", f"ask_{price}", *QUOTED_CLOSES}


def mean_prices(fields: Mapping[str, Column], price: str) -> Column:
    """The bars' `open`, `high`, `low` or `close`: the mean of bid and ask, or else their own."""
    if not has_quoted(fields, price):
        return fields[price] if price in fields else np.full(len(fields["close"]), np.nan)
    mean = (fields[f"bid_{price}"] + fields[f"ask_{price}"]) / 2
    lacking = np.isnan(mean)
    if price != "close":
        lacking |= np.isnan(fields["bid_close"]) | np.isnan(fields["ask_close"])
    return np.where(lacking, fields.get(price, np.nan), mean) if lacking.any() else mean


def bar_dtype(name: str) -> np.dtype[Any]:
    """The type of a column of bars. Each value is one 8-byte word."""
    return np.dtype(np.float64 if BAR[name].is_float else np.int64)


def nanoseconds(counts: Column, tick: int) -> Column:
    """From stamps that count `tick` nanoseconds. Missing ones stay missing. Raises InputError."""
    if tick == 1:
        return counts
    limit = MAX_STAMP // tick
    if counts.min(initial=0) >= -limit and counts.max(initial=0) <= limit:
        return counts * tick
    given = counts != MISSING
    if np.abs(counts).max(initial=0, where=given) > limit:
        raise InputError("a time is outside the years 1678 to 2262")
    return np.where(given, counts * tick, MISSING)


def horizon_word(horizon: int | timedelta) -> int:
    """A horizon as one integer: a count of bars, or a duration as negative nanoseconds."""
    return -duration_nanoseconds(horizon) if isinstance(horizon, timedelta) else horizon


def horizon_of(word: int) -> int | str | None:
    """The inverse of `horizon_word`, as a `Bar` has it."""
    if word == MISSING:
        return None
    return word if word >= 0 else format_duration(timedelta(microseconds=-word // 1000))


def to_word(name: str, value: Any) -> int | float:
    """One value of a bar's field as its column would hold it. Raises BarError."""
    kind = BAR[name].kind
    try:
        if kind == "horizon":
            return horizon_word(parse_horizon(value))
        if BAR[name].is_float:
            return float(value)
        if value != int(value) or not MISSING < value < -MISSING:
            raise ValueError
        return int(value)
    except (TypeError, ValueError, OverflowError):
        wanted = {"horizon": "a count of bars or a duration", "count": "a whole number of 64 bits"}
        raise BarError(
            f"{name} must be {wanted.get(kind, 'a number')}, not {value!r:.40}"
        ) from None
