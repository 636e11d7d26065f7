"""The rules that clean a table's columns, whether they came in a frame, in a file or on Spark.

A table is read, its columns are named (`resolver`), and then it passes these steps, each once:

1. `refuse_trades` and `refuse_misnamed`: its first rows must not contradict its names.
2. `clean_rows`: each row's signs, its adjusted prices, and the means of its quotes.
3. `steps.clean_steps`: splits and dividends, against each symbol's bar before.
4. `Table.mend`: zeros and revised rows. This step alone depends on the labelling rules.

A file is sorted between the second step and the third. Order, repeats, misprints and long pauses
are for the engine to judge. What only looks odd changes nothing here.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamlabel.engine.columns import BarColumns, Column, has_quoted, mean_prices
from streamlabel.errors import BarError, InputError
from streamlabel.names import OHLCV, PRICES, SIDES, listed
from streamlabel.schema import BAR, BARRIER_PRICES, HOLE_FLAGS, QUOTES
from streamlabel.tables.resolver import Naming, advice
from streamlabel.times import DAY, SECOND

Fields = dict[str, Column]

#: The fields that say that something happened, such as a split.
EVENTS = tuple(name for name, field in BAR.items() if field.values.neutral)
#: So many rows show whether a table's columns are what their names say.
_FIRST_ROWS = 10_000
#: So many prices on one side of their range, and none on the other, are no chance.
_MANY_OUTSIDE = 10


def refuse_trades(bars: BarColumns, naming: Naming) -> None:
    """A lone price is a trade's if it has a size, or comes within half a minute of the last.

    A lone bid and ask are a tick's unless they are stamped on whole minutes.
    """
    per_minute = max(60 * SECOND // bars.tick, 1)
    if naming.has_lone_quotes and (bars.fields["time"][:_FIRST_ROWS] % per_minute).any():
        raise InputError(
            "it holds ticks, not bars: build bars of quotes from them by --bars time:1min or "
            "tick:500 (bars=... or build_bars in Python). If each row is a bar after all, say so "
            f"by --map bid={naming.columns['close']!r:.40} (fields=...)"
        )
    if naming.has_lone_price and (naming.has_sizes or _shortest_step(bars) < 30 * SECOND):
        raise InputError(
            "it holds trades, not bars: build bars from them by --bars time:1min, tick:500, "
            "volume:1000 or dollar:1e6 (bars=... or build_bars in Python), and for bars of "
            "quotes add --map bid=COLUMN,ask=COLUMN. If each row is a bar "
            f"after all, say so by --map close={naming.columns['close']!r:.40} (fields=...)"
        )


def refuse_misnamed(bars: BarColumns, naming: Naming) -> None:
    """Raises InputError if the first rows show that a column is not what its name says."""
    fields = {name: values[:_FIRST_ROWS] for name, values in bars.fields.items()}
    for name in (fields.keys() & EVENTS).difference(naming.chosen, HOLE_FLAGS):
        on_most_rows = 2 * np.count_nonzero(happened(name, fields[name])) > len(fields[name])
        if on_most_rows and _shortest_step(bars) < 6 * DAY:
            raise InputError(
                f"the column {naming.columns.get(name, name)!r:.60} has a {name} on most bars. If "
                f"they are real, confirm it by --map {name}=COLUMN. {advice(name)}"
            )
    if {"high", "low"} <= fields.keys() and "high" not in naming.chosen:
        _refuse_other_basis(fields)


def is_flag(column: Column) -> bool:
    given = column[~np.isnan(column)]
    return bool(given.max(initial=0) == 1 and not given.all() and np.isin(given, (0, 1)).all())


def refuse_flags(fields: Fields, terms: Iterable[str]) -> None:
    """As a window's own width, each 0 of a flag would turn the barrier off."""
    for name in {"profit", "stop"}.intersection(terms, fields):
        if is_flag(fields[name]):
            raise InputError(
                f"the column {name} has only 0 and 1, as a flag does. If they are widths, leave "
                f"the zeros empty and set {name} to 0. If it is a flag, rename it, or leave it "
                f"out by --map {name}= (fields={{{name!r}: None}} in Python)"
            )


def _shortest_step(bars: BarColumns) -> float:
    """Nanoseconds between two of a symbol's first rows that have different stamps."""
    time = bars.fields["time"][:_FIRST_ROWS]
    codes = np.zeros(len(time)) if bars.codes is None else bars.codes[:_FIRST_ROWS]
    order = np.lexsort((time, codes))
    steps = np.diff(time[order])[np.diff(codes[order]) == 0].astype(float)
    return float(steps[steps > 0].min(initial=np.inf)) * bars.tick


def _refuse_other_basis(fields: Fields) -> None:
    """Of a close or an open that is adjusted while its range is raw, or the reverse."""
    high, low = fields["high"], fields["low"]

    def is_off(price: Column) -> bool:
        # A settlement or a renko brick may leave the range too, but on both sides.
        ranged = (low > 0) & (high > low) & (price > 0)
        counts = (np.count_nonzero(ranged & side) for side in (price > high, price < low))
        fewer, more = sorted(counts)
        return bool(more >= _MANY_OUTSIDE and not fewer)

    for name in ("close", "open"):
        if name not in fields or not is_off(fields[name]):
            continue
        cause = "One of them is adjusted and the other raw, or a column is not what its name says"
        if name == "close" and "adj_close" in fields and not is_off(fields["adj_close"]):
            cause = "Only the close is raw, so name the adjusted one by --map close=COLUMN"
        raise InputError(
            f"on many rows the {name} lies outside the range from low to high. {cause}. "
            "To label the closes alone, give --map open=,high=,low=, and to take the rows as they "
            "are, --map high=COLUMN (fields={...} in Python)"
        )


def happened(field: str, column: Column) -> Column:
    """Whether each row has this event."""
    return np.asarray(np.abs(column - BAR[field].values.neutral[0]) > 0)


def clean_rows(fields: Fields, naming: Naming) -> Fields:
    """With a vendor's marks taken off, and its adjusted prices in place of the raw ones.

    Raises BarError for a row that is `unadjustable`.
    """
    fields = dict(fields)
    if naming.conventions.signs_are_flags:
        for name in fields.keys() & PRICES:
            fields[name] = np.where(fields[name] == 0, np.nan, np.abs(fields[name]))
    if not fields.keys().isdisjoint(("adj_close", "adj_divisor")):
        if (lacking := unadjustable(fields)).any():
            error = BarError(
                "it has a close but no adjusted close, or a negative one. --no-adjust "
                "(adjust=False in Python) takes the raw prices"
            )
            error.row = int(lacking.argmax())
            raise error
        fields = _adjusted(fields)
    if naming.has_only_quotes:
        fields["close"] = np.full(len(fields["close"]), np.nan)
    return fields | {name: mean_prices(fields, name) for name in PRICES if has_quoted(fields, name)}


def unadjustable(fields: Fields) -> Column:
    """Whether each row has a price, but nothing to adjust it by."""
    known = fields["adj_close"] >= 0 if "adj_close" in fields else fields["adj_divisor"] > 0
    return np.asarray((fields["close"] > 0) & ~known)


def _adjusted(fields: Fields) -> Fields:
    """Each `adj_` column in place of its raw one. Other prices are scaled as the close was."""
    raw = fields["close"]
    with np.errstate(all="ignore"):
        close = raw / fields.pop("adj_divisor") if "adj_divisor" in fields else fields["adj_close"]
        close = fields["adj_close"] = np.where((raw > 0) | (raw * close > 0), close, raw)
        factor = np.where(raw == close, 1.0, close / raw)
        for name in fields.keys() & {"open", "high", "low", *QUOTES, *BARRIER_PRICES}:
            # A price that was the close must not end up a rounding error away from it.
            fields[name] = np.where(fields[name] == raw, close, fields[name] * factor)
    fields["close"] = fields.pop("adj_close")
    for name in OHLCV:
        if (given := fields.pop(f"adj_{name}", None)) is not None:
            fields[name] = np.where(np.isnan(given), fields.get(name, given), given)
    return fields


class ZeroEnds(dict[Any, int]):
    """The symbols whose latest close so far is 0, with its time: a halt, or a total loss."""

    def add(self, bars: BarColumns, zeros: Column) -> None:
        """`zeros` are the rows whose close of 0 was taken out. With a volume of 0 it is a halt."""
        assert bars.codes is not None
        time, priced = bars.fields["time"], ~np.isnan(bars.fields["close"])
        zeros = zeros & (bars.fields.get("volume", np.nan) != 0)
        for row in np.flatnonzero(zeros).tolist():
            symbol = bars.symbols[bars.codes[row]]
            self[symbol] = max(time[row], self.get(symbol, time[row]))
        latest = np.full(len(bars.symbols), np.iinfo(np.int64).min)
        np.maximum.at(latest, bars.codes[priced], time[priced])
        for symbol, stamp in zip(bars.symbols, latest, strict=True):
            if symbol in self and stamp >= self[symbol]:
                del self[symbol]

    def refuse(self) -> None:
        if self:
            raise BarError(
                f"the last close of {listed(list(self))} is 0. If that is a total loss, mark it in "
                "a column final; if it is a halt, remove the row or give it a volume of 0"
            )


def without_zeros(fields: Fields, zero_is_a_price: bool) -> Fields:
    """With NaN for each 0, or lower number, that stands for no value. Unchanged if none does."""
    if "volume" in fields and (unknown := fields["volume"] < 0).any():
        fields = fields | {"volume": np.where(unknown, np.nan, fields["volume"])}
    sides = fields
    for side in SIDES if has_quoted(fields) else ():
        sides = _without_zeros_in(sides, f"{side}_", zero_is_a_price)
    for name in PRICES:  # a mean goes with the quote that it was taken of
        if sides is not fields and has_quoted(fields, name):
            lost = np.isnan(sides[f"bid_{name}"] + sides[f"ask_{name}"])
            lost &= ~np.isnan(fields[f"bid_{name}"] + fields[f"ask_{name}"])
            sides[name] = np.where(lost, np.nan, mean_prices(sides, name))
    return _without_zeros_in(sides, "", zero_is_a_price)


def _without_zeros_in(fields: Fields, prefix: str, zero_is_a_price: bool) -> Fields:
    """In the bar's own prices, or in one side's."""
    prices = {name: fields[prefix + name] for name in PRICES if prefix + name in fields}
    telling = prices.keys() & {"open", "high"} if zero_is_a_price else prices
    if not any((prices[name] <= 0).any() for name in telling):
        return fields
    close = prices["close"]
    high, low = (prices.get(name, close) for name in ("high", "low"))
    # A halted day has its last close, and zeros for the rest.
    absent = {name: (price <= 0) & (high <= 0) & (close > 0) for name, price in prices.items()}
    if "open" in prices and "low" in prices:
        absent["open"] |= (prices["open"] == 0) & (low > 0)
    if not zero_is_a_price:
        untraded = np.logical_not(fields.get("volume", 0) > 0)
        placeholder = (close < 0) & (prices.get("high", np.nan) == close) & (low == close)
        for name, price in prices.items():
            absent[name] |= (price == 0) | (placeholder & untraded)
    goes_on = np.logical_not(fields.get("final", 0) > 0)
    blanked = {
        prefix + name: np.where(rows & goes_on, np.nan, prices[name])
        for name, rows in absent.items()
        if (rows & goes_on).any()
    }
    return fields | blanked if blanked else fields
