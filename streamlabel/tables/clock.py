"""A frame's times as integers for the kernel, and the kernel's integers as that frame's times."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.engine.columns import Column, nanoseconds
from streamlabel.errors import InputError
from streamlabel.schema import MISSING
from streamlabel.tables.values import as_counts, kind_of
from streamlabel.times import UNITS


@dataclass(frozen=True)
class Clock:
    """How a frame counts time. With no `unit` its times are plain integers."""

    unit: str | None = "ns"
    zone: tzinfo | str | None = UTC
    #: They came as Arrow dates, and go back as such.
    dates: bool = False

    @property
    def tick(self) -> int:
        """Nanoseconds in one count."""
        return UNITS[self.unit or "ns"]

    def times(self, counts: Column) -> Any:
        if self.unit is None:
            return counts
        if self.zone is None:
            return counts.view(f"M8[{self.unit}]")
        dtype = pd.DatetimeTZDtype(self.unit, self.zone)  # type: ignore[call-overload]
        return pd.DatetimeIndex(counts, dtype=dtype, copy=False).array

    def arrow_times(self, counts: Column) -> pa.Array:
        missing = counts == MISSING
        integers = pa.array(counts, mask=missing if missing.any() else None)
        if self.unit is None:
            return integers
        times = integers.view(pa.timestamp(self.unit, self.zone))
        if self.dates and not (counts[~missing] % 86_400).any():
            return times.cast(pa.date32())
        return times

    def to_nanoseconds(self, counts: Column) -> Column:
        """Missing times stay missing."""
        return nanoseconds(counts, self.tick)

    def fit(self, stamps: Column) -> tuple[Column, "Clock"]:
        """Nanoseconds in this clock's unit, unless that would cut a stamp short."""
        if self.tick == 1:
            return stamps, self
        counts = stamps // self.tick
        if np.array_equal(counts * self.tick, stamps):
            return counts, self
        missing = stamps == MISSING
        if np.all((counts * self.tick == stamps) | missing):
            return np.where(missing, MISSING, counts), self
        return stamps, Clock("ns", self.zone)

    def from_nanoseconds(self, stamps: Column) -> Any:
        counts, clock = self.fit(stamps)
        return clock.times(counts)


def read_times(values: Any) -> tuple[Column, Clock]:
    """Counts since 1970 UTC from an index or column. A missing time is MISSING."""
    if kind_of(values) in "iuf":
        return _whole_numbers(values), Clock(None, None)
    if isinstance(values, pa.ChunkedArray):
        if pa.types.is_date(values.type):
            return as_counts(values.cast(pa.timestamp("s"))), Clock("s", None, dates=True)
        if pa.types.is_timestamp(values.type):
            return as_counts(values), Clock(values.type.unit, values.type.tz)
        values = values.to_pandas()  # text, which pandas reads in more forms
    array = values.array
    if not isinstance(array, pd.arrays.DatetimeArray):
        array = _as_datetimes(pd.Index(values)).array
    return np.ascontiguousarray(array.asi8), Clock(array.unit, array.tz)


def _whole_numbers(values: Any) -> Column:
    cause = "numeric times must be whole and none missing; or convert them to dates"
    try:
        counts = as_counts(values)
    except ValueError:
        raise InputError(cause) from None
    if counts.min(initial=0) == MISSING:
        raise InputError(cause)
    return counts


def _as_datetimes(index: Any) -> Any:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index.dtype, pd.ArrowDtype) and index.dtype.kind == "M":
        return pd.DatetimeIndex(index.array.__arrow_array__().to_pandas())
    values = index.astype(object)
    # Offsets that change with daylight saving fit no one zone, and then UTC has to do.
    for utc in (False, True):
        try:
            parsed = pd.to_datetime(values, format="ISO8601", utc=utc)
        except (ValueError, TypeError):
            continue
        if isinstance(parsed, pd.DatetimeIndex):
            return parsed
    unread = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce").isna()
    raise InputError(
        f"the time {values[(unread & values.notna()).argmax()]!r:.60} is not ISO 8601: "
        "convert the times with pandas.to_datetime, or read the file with read_bars"
    )
