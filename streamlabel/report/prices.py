"""The price paths that boxes are drawn on: the bars that counted, by symbol then time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.batch import admitted
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import InputError
from streamlabel.files.options import parse_zone
from streamlabel.tables.clock import Clock
from streamlabel.tables.table import Table
from streamlabel.times import DAY, SECOND, to_nanoseconds

_HOUR = 3600 * SECOND


@dataclass
class Prices:
    symbols: list[str]
    #: Symbol s has the rows from `bounds[s]` up to `bounds[s + 1]`.
    bounds: Column
    #: Nanoseconds, or plain integers if the clock has no unit.
    time: Column
    clock: Clock
    open: Column
    high: Column
    low: Column
    close: Column
    #: With splits or dividends, each row's prices have been multiplied and then shifted by these.
    adjustment: tuple[Column, Column] | None = field(default=None, repr=False)

    def spans(self) -> Iterator[slice]:
        return (slice(*pair) for pair in pairwise(self.bounds.tolist()))

    def has_ranges(self, rows: slice) -> bool:
        return bool((self.high[rows] > self.low[rows]).any())

    def adjusted(self, prices: Column, rows: Column | slice) -> Column:
        """Prices as they were quoted at `rows`, restated for the splits and dividends since."""
        if self.adjustment is None:
            return prices
        scale, shift = self.adjustment
        return np.asarray(prices * scale[rows] + shift[rows])

    def rows_at(self, codes: Column, stamps: Column) -> Column:
        """For each symbol code and stamp, the symbol's first row at or after the stamp."""
        order = np.argsort(codes, kind="stable")
        edges = np.searchsorted(codes[order], np.arange(len(self.bounds)))
        rows = np.empty(len(codes), np.int64)
        for span, (first, last) in zip(self.spans(), pairwise(edges.tolist()), strict=True):
            own = order[first:last]
            rows[own] = span.start + np.searchsorted(self.time[span], stamps[own])
        return rows

    def stamp(self, moment: Any) -> int:
        """A time that a user gave. With no zone of its own it is in the zone of the bars."""
        if self.clock.unit is None:
            return to_nanoseconds(moment)
        if isinstance(moment, int | np.integer):
            # A year or a row's number would pass for nanoseconds since 1970.
            if abs(int(moment)) < DAY and moment not in self.time:
                raise InputError(f"the time {moment} is a number: write a date such as '2024-01'")
            return to_nanoseconds(moment)
        try:
            parsed = pd.Timestamp(moment)
        except (TypeError, ValueError):
            raise InputError(f"the time {moment!r:.40} is not a date such as 2024-01-31") from None
        if parsed.tzinfo is None:
            parsed = parsed.tz_localize(self.clock.zone, True, "shift_forward")
        return to_nanoseconds(parsed)

    def local(self, stamps: Column) -> Column:
        """Stamps as the clock on the wall showed them, without a zone."""
        if self.clock.unit is None:
            return stamps
        return wall_times(pd.Series(Clock("ns", self.clock.zone).times(stamps)))

    @property
    def is_daily(self) -> bool:
        steps = np.diff(self.time)
        within_symbols = np.full(len(steps), True)
        starts = self.bounds[(self.bounds > 0) & (self.bounds < len(self.time))]
        within_symbols[starts - 1] = False
        return self.clock.unit is not None and bool((steps[within_symbols] > 20 * _HOUR).all())

    def show_in(self, zone: str | tzinfo | None) -> None:
        """Show times in the market's zone, unless they have a zone of their own other than UTC."""
        if zone is None or self.clock.zone is None or str(self.clock.zone) != "UTC":
            return
        shown = parse_zone(zone) if isinstance(zone, str) else zone
        # Midnights in UTC are plain dates.
        if not (self.time % DAY).any():
            return
        if isinstance(shown, timezone) and self.is_daily:
            # A file's first offset may be winter's, by which summer's midnights are 23:00.
            offset = shown.utcoffset(None)
            since_midnight = (self.time + int(offset.total_seconds()) * SECOND) % DAY
            if (since_midnight == 23 * _HOUR).any() and (since_midnight == 0).any():
                shown = timezone(offset + timedelta(hours=1))
        self.clock = Clock(self.clock.unit, shown)

    @cached_property
    def stamp_length(self) -> int:
        """How many characters of a time's ISO text are worth showing."""
        if self.is_daily:
            # Late in the UTC day it may be the next one at the market, so there the hour shows.
            is_zone_known = str(self.clock.zone) != str(UTC)
            if is_zone_known or (self.time % DAY < 10 * _HOUR).all():
                return len("2024-01-31")
        if (self.time % SECOND).any():
            return len("2024-01-31 09:30:00.000")
        if (self.time % (60 * SECOND)).any():
            return len("2024-01-31 09:30:00")
        return len("2024-01-31 09:30")

    def stamp_text(self, row: int) -> str:
        """The row's time, with its zone if the hour shows."""
        (time,) = self.local(self.time[row : row + 1])
        if self.clock.unit is None:
            return str(time)
        text = str(time).replace("T", " ")[: self.stamp_length]
        if " " in text and self.clock.zone is not None:
            return f"{text} {self.clock.zone}"
        return text


def wall_times(times: "pd.Series[Any]") -> Column:
    zoned = isinstance(times.dtype, pd.DatetimeTZDtype)
    return (times.dt.tz_localize(None) if zoned else times).to_numpy()


def counted_bars(table: Table, config: Config) -> BarColumns:
    """The table's bars that count, by symbol then time."""
    bars = in_nanoseconds(table.bar_columns(config))
    rows, bounds = admitted(bars, config)
    codes = np.repeat(np.arange(len(bars.symbols)), np.diff(bounds))
    return BarColumns(bars.symbols, codes, {name: own[rows] for name, own in bars.fields.items()})


def prices_of(table: Table, bars: BarColumns, config: Config) -> Prices:
    columns = bars.fields
    assert bars.codes is not None
    close = columns["close"]
    given = [columns[name] for name in ("open", "high", "low") if name in columns]
    high = low = close
    for values in given:
        high, low = np.fmax(high, values), np.fmin(low, values)
    first = columns.get("open", close)
    prices = Prices(
        [str(symbol) for symbol in table.symbols],
        np.searchsorted(bars.codes, np.arange(len(bars.symbols) + 1)),
        columns["time"],
        table.clock,
        np.where(np.isnan(first), close, first),
        high,
        low,
        close,
    )
    _adjust(prices, columns, config)
    return prices


def _adjust(prices: Prices, columns: dict[str, Column], config: Config) -> None:
    """The kernel rescales open windows at a split or dividend, so a box fits only adjusted bars."""
    if "split" not in columns and "dividend" not in columns:
        return
    absent = np.full(len(prices.close), np.nan)
    factor = 1 / np.nan_to_num(columns.get("split", absent), nan=1)
    cash = np.nan_to_num(columns.get("dividend", absent))
    if (factor == 1).all() and not cash.any():
        return
    if config.returns != "difference":
        factor, cash = factor - cash / np.roll(prices.close, 1), np.zeros_like(cash)
    scale, shift = np.ones_like(factor), np.zeros_like(factor)
    for span in prices.spans():
        if span.stop - span.start > 1:
            later, earlier = slice(span.start + 1, span.stop), slice(span.start, span.stop - 1)
            scale[earlier] = np.cumprod(factor[later][::-1])[::-1]
            shift[earlier] = -np.cumsum((cash[later] * scale[later])[::-1])[::-1]
    prices.adjustment = scale, shift
    for name in ("open", "high", "low", "close"):
        setattr(prices, name, prices.adjusted(getattr(prices, name), slice(None)))
