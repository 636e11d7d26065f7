"""A frame's times as integers for the kernel, and the kernel's integers as that frame's times."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, tzinfo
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
class FrameClock:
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

    def fit(self, stamps: Column) -> tuple[Column, "FrameClock"]:
        """Nanoseconds in this clock's unit, unless that would cut a stamp short."""
        if self.tick == 1:
            return stamps, self
        counts = stamps // self.tick
        if np.array_equal(counts * self.tick, stamps):
            return counts, self
        missing = stamps == MISSING
        if np.all((counts * self.tick == stamps) | missing):
            return np.where(missing, MISSING, counts), self
        return stamps, FrameClock("ns", self.zone)

    def from_nanoseconds(self, stamps: Column) -> Any:
        counts, clock = self.fit(stamps)
        return clock.times(counts)


def read_times(values: Any) -> tuple[Column, FrameClock]:
    """Counts since 1970 UTC from an index or column. A missing time is MISSING."""
    if kind_of(values) in "iuf":
        return _whole_numbers(values), FrameClock(None, None)
    if isinstance(values, pa.ChunkedArray):
        if pa.types.is_date(values.type):
            return as_counts(values.cast(pa.timestamp("s"))), FrameClock("s", None, dates=True)
        if pa.types.is_timestamp(values.type):
            return as_counts(values), FrameClock(values.type.unit, values.type.tz)
    try:
        if kind_of(values) in "OU" and (text := _as_text(values)) is not None:
            return _from_text(text)
        array = _as_datetimes(values)
    except InputError as error:
        cause = str(error).partition(": give --")[0]  # those options are for files
        raise InputError(f"{cause}. {_ADVICE}") from None
    return np.ascontiguousarray(array.asi8), FrameClock(array.unit, array.tz)


def _whole_numbers(values: Any) -> Column:
    cause = "numeric times must be whole and none missing; or convert them to dates"
    try:
        counts = as_counts(values)
    except ValueError:
        raise InputError(cause) from None
    if counts.min(initial=0) == MISSING:
        raise InputError(cause)
    return counts


def _as_datetimes(values: Any) -> Any:
    """pandas' array of them, from a column of dates, periods or other objects."""
    array = (values.to_pandas() if isinstance(values, pa.ChunkedArray) else values).array
    if isinstance(array, pd.arrays.DatetimeArray):
        return array
    if isinstance(array, pd.arrays.PeriodArray):
        return array.to_timestamp()
    if isinstance(array.dtype, pd.ArrowDtype) and array.dtype.kind == "M":
        return pd.DatetimeIndex(pa.array(array).to_pandas()).array
    objects = pd.Index(array).astype(object)
    for utc in (False, True):  # times of several zones come in UTC
        with contextlib.suppress(ValueError, TypeError):
            parsed = pd.to_datetime(objects, format="ISO8601", utc=utc)
            if isinstance(parsed, pd.DatetimeIndex):
                return parsed.array
    raise InputError(f"the times, such as {objects[0]!r:.60}, are not all datetimes or all text")


def _as_text(values: Any) -> pa.ChunkedArray | None:
    """None unless the column holds text, and nothing else."""
    if not isinstance(values, pa.ChunkedArray):
        are_objects = values.dtype == object
        cells = values.to_numpy() if are_objects else values.array
        # Without a type, Arrow would first look at every object to find one.
        kind = pa.string() if are_objects else None
        try:
            values = pa.table({"time": pa.array(cells, kind, from_pandas=True)})["time"]
        except (pa.ArrowException, TypeError, OverflowError):
            return None
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    is_text = values.type in (pa.string(), pa.large_string())
    return values if is_text and values.null_count < len(values) else None


def _from_text(text: pa.ChunkedArray) -> tuple[Column, FrameClock]:
    """As a file's, in microseconds if they fit, and in their own zone if all have the same."""
    filled = text.drop_null() if text[:_SAMPLE_ROWS].null_count else text
    dates = DateFormat(
        as_trimmed_text(filled[:_SAMPLE_ROWS]).drop_null().to_pylist(), lambda: [text]
    )
    if (timestamps := dates.as_timestamps(text)) is not None:
        zone = _shared_zone(text, dates) if timestamps.type.tz else None
        return as_counts(timestamps), FrameClock(timestamps.type.unit, zone)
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
    return FrameClock("us", zone).fit(stamps)


def _shared_zone(text: pa.ChunkedArray, dates: DateFormat) -> tzinfo:
    """Offsets that change with daylight saving fit no one zone, and then UTC has to do."""
    zone = parse_zone(dates.written_zone)
    is_shared = zone != UTC and pc.all(pc.ends_with(text, dates.written_zone)).as_py()
    return zone if is_shared else UTC
