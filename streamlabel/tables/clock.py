"""A frame's times as integers for the kernel, and the kernel's integers as that frame's times."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column, nanoseconds
from streamlabel.errors import InputError
from streamlabel.schema import MISSING
from streamlabel.tables.dates import DateFormat
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.values import as_counts, kind_of
from streamlabel.tables.zones import readings
from streamlabel.times import UNITS, parse_zone

_SAMPLE_ROWS = 120
_ADVICE = "Convert a frame's times with pandas.to_datetime, or read the file with read_bars"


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
    if not isinstance(values, pa.ChunkedArray):
        array: Any = values.array
        if values.dtype == object and isinstance(next(iter(array), None), datetime):
            array = pd.Index(list(array)).array  # of datetimes if they share a zone
        if isinstance(array, pd.arrays.PeriodArray):
            array = array.to_timestamp()
        if isinstance(array, pd.arrays.DatetimeArray):
            return np.ascontiguousarray(array.view("i8")), Clock(array.unit, array.tz)
        values = _as_arrow(values)
        if pa.types.is_date(values.type):  # only Arrow's own dates go back as dates
            values = values.cast(pa.timestamp("s"))
    if pa.types.is_date(values.type):
        return as_counts(values.cast(pa.timestamp("s"))), Clock("s", None, dates=True)
    if pa.types.is_timestamp(values.type):
        return as_counts(values), Clock(values.type.unit, values.type.tz)
    try:
        return _from_text(values if values.type == pa.large_string() else values.cast(pa.string()))
    except (InputError, pa.ArrowException) as error:
        cause = str(error).partition(": give --")[0]  # those options are for files
        raise InputError(f"{cause}. {_ADVICE}") from None


def _whole_numbers(values: Any) -> Column:
    cause = "numeric times must be whole and none missing; or convert them to dates"
    try:
        counts = as_counts(values)
    except ValueError:
        raise InputError(cause) from None
    if counts.min(initial=0) == MISSING:
        raise InputError(cause)
    return counts


def _as_arrow(values: Any) -> pa.ChunkedArray:
    try:
        column = pa.array(
            values.to_numpy() if values.dtype == object else values.array, from_pandas=True
        )
    except (pa.ArrowException, OverflowError):
        column = None
    # Arrow would cut pandas' stamps to microseconds, and take a time with no zone for UTC.
    if column is None or (values.dtype == object and pa.types.is_timestamp(column.type)):
        column = pa.array(list(map(str, values)), pa.string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _from_text(text: pa.ChunkedArray) -> tuple[Column, Clock]:
    """As a file's, in microseconds if they fit, and in their own zone if all have the same."""
    filled = text.drop_null() if text[:_SAMPLE_ROWS].null_count else text
    dates = DateFormat(
        as_trimmed_text(filled[:_SAMPLE_ROWS]).drop_null().to_pylist(), lambda: [text]
    )
    if (timestamps := dates.as_timestamps(text)) is not None:
        zone = _shared_zone(text, dates) if timestamps.type.tz else None
        return as_counts(timestamps), Clock(timestamps.type.unit, zone)
    stamps, name = dates.parse(text)
    unread = (stamps == MISSING) & np.asarray(as_trimmed_text(text).is_valid())
    cause = dates.objection
    zone = _shared_zone(text, dates) if name is None else None
    if name and not unread.any():
        zone = parse_zone(name)
        earlier, later = readings(stamps, zone)
        unread = (earlier != later) | ((earlier == MISSING) & (stamps != MISSING))
        cause = "lies in an hour that the clocks skip or repeat"
        stamps = earlier
    if unread.any():
        raise InputError(f"the time {text[int(unread.argmax())].as_py()!r:.60} {cause}")
    return Clock("us", zone).fit(stamps)


def _shared_zone(text: pa.ChunkedArray, dates: DateFormat) -> tzinfo:
    """Offsets that change with daylight saving fit no one zone, and then UTC has to do."""
    zone = parse_zone(dates.written_zone)
    is_shared = zone != UTC and pc.all(pc.ends_with(text, dates.written_zone)).as_py()
    return zone if is_shared else UTC
