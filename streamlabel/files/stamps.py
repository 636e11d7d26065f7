"""Dates and times as people write them, to nanoseconds. One format holds for a whole file."""

import re
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.header import Layout
from streamlabel.files.numbers import as_trimmed_text, is_numeric
from streamlabel.files.options import ReadOptions
from streamlabel.files.zones import NO_STAMP, Ints, Stamps, apply_zones
from streamlabel.tables.values import as_counts
from streamlabel.times import DAY, MAX_STAMP, SECOND, UNITS, epoch_unit

_MONTHS = pa.array(
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
)
_SPREADSHEET_1970 = 25_569
#: Microseconds first: older Arrow wraps a year such as 9999 round when it reads nanoseconds.
_ISO_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_SIX_DIGITS = re.compile(r"\d\d[01]\d[0-3]\d")


class StampFormat:
    """Judged from a sample, or from the whole column if day and month are in doubt."""

    def __init__(self, layout: Layout, options: ReadOptions) -> None:
        sample = [layout.day] if layout.day else layout.values(layout.time)
        self._strptime = None if layout.day else options.date_format
        if not self._strptime and sample and all(map(_SIX_DIGITS.fullmatch, sample)):
            self._strptime = _six_digit_format(layout)
        self.example = next(filter(cells.is_stamp, sample), sample[0] if sample else "")
        self._pattern = cells.stamp_pattern(self.example)
        #: The type that a CSV reader can convert the column to by itself.
        self.type = pa.string()
        self._dayfirst = options.dayfirst
        self._spreadsheet = False
        #: Why a stamp that could not be read is refused.
        self.objection = f"is not a valid time like {self.example!r:.50}"
        clocks = [] if layout.clock is None else layout.values(layout.clock)
        self._clock_digits = _clock_digits(clocks)
        if self._strptime:
            self.objection = f"does not follow the format {self._strptime!r}"
        if self._strptime or not sample:
            return
        if re.fullmatch(cells.GROUPED_EPOCH, self.example):
            self._judge_numbers([re.sub(r"\D", "", cell) for cell in sample])
        elif cells.is_number(self.example) and not re.search(r"[.,].*[.,]| ", self.example):
            self._judge_numbers(sample)
        elif self._pattern is None:
            raise InputError(
                f"{self.example[:40]!r} is not a known form of date: give --date-format"
            )
        elif "<first>" in self._pattern:
            self._refuse_year_first(sample)
            if self._dayfirst is None:
                self._dayfirst = self._find_dayfirst(layout)
            self.objection += f", with the {'day' if self._dayfirst else 'month'} first"
        else:
            self.type = next((t for t in _ISO_TYPES if _casts(self.example, t)), pa.string())

    def _judge_numbers(self, sample: list[str]) -> None:
        if all(len(cell) in (8, 12, 14, 17) and cells.stamp_pattern(cell) for cell in sample):
            return
        self._pattern = None
        numbers = pd.to_numeric(pd.Series(sample).str.replace(",", "."), errors="coerce").abs()
        self._spreadsheet = bool(numbers.min() >= 10_000 and numbers.max() < 80_000)
        if not self._spreadsheet and numbers.max() < 10**8:
            raise InputError(
                f"the time {self.example!r} is neither a date nor a plausible epoch: "
                "give --date-format, or another column by --map time=COLUMN"
            )
        if not self._spreadsheet:
            self.objection = "fits no unit: it is not a plausible epoch in s, ms, us or ns"
        if all(re.fullmatch(r"\d\.\d{1,5}E\+\d\d", cell) for cell in sample):
            raise InputError(
                f"a spreadsheet has rounded its epochs, such as {self.example}: download it again"
            )
        if self.example.lstrip("-").isdigit():
            self.type = pa.int64()

    def _refuse_year_first(self, sample: list[str]) -> None:
        assert self._pattern
        found = [match for cell in sample if (match := re.match(self._pattern, cell))]
        days = {(match["first"], match["second"]) for match in found}
        firsts, years = ({match[part] for match in found} for part in ("first", "year"))
        if len(found[0]["year"]) == 2 and len(firsts) <= 2 < len(years) > len(days):
            raise InputError(
                f"{self.example!r} may begin with its year: give --date-format, such as %y/%m/%d"
            )

    def _find_dayfirst(self, layout: Layout) -> bool:
        for batch in layout.scan([layout.time]):
            parts = pc.extract_regex(as_trimmed_text(batch.columns[layout.time]), self._pattern)
            first, second = (_integers(parts, name) > 12 for name in ("first", "second"))
            if (telling := first | second).any():
                return bool(first[telling.argmax()])
        usual = layout.conventions.day
        if not usual or self.example[2] != usual[1]:
            raise InputError(
                f"day and month cannot be told apart in dates such as {self.example!r}: "
                "give --dayfirst or --no-dayfirst (dayfirst=True or False in Python)"
            )
        return usual[0] == "d"

    def parse(self, column: pa.ChunkedArray, clock: pa.ChunkedArray | None) -> Stamps:
        if clock is not None:
            return self._parse_apart(column, clock)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _from_timestamps(column)
        if self._strptime:
            return self._by_strptime(as_trimmed_text(column))
        if self._pattern is None:
            return self._from_numbers(column)
        text = as_trimmed_text(column)
        if pa.types.is_timestamp(self.type):
            try:
                return self.parse(text.cast(self.type), None)
            except pa.ArrowInvalid:
                pass
        return self._from_parts(pc.extract_regex(text, self._pattern))

    def _parse_apart(self, days: pa.ChunkedArray, clock: pa.ChunkedArray) -> Stamps:
        text = as_trimmed_text(clock)
        if self._strptime:
            joined = pc.binary_join_element_wise(as_trimmed_text(days), text, " ")
            if re.search("%[HIT]", self._strptime):
                return self._by_strptime(joined)
        if self._clock_digits:  # 93000 has lost its leading zero
            text = pc.utf8_lpad(text, self._clock_digits, "0")
            text = pc.if_else(pc.equal(pc.utf8_length(text), self._clock_digits), text, "?")
        midnights = self.parse(days, None)
        # Both have few distinct values, so reading each once is far quicker.
        codes = text.fill_null("").combine_chunks().dictionary_encode()
        on_first_day = pc.binary_join_element_wise("1970-01-01", codes.dictionary, " ")
        times = self._from_parts(pc.extract_regex(on_first_day, cells.STAMPS[0]))
        since = times.values[codes.indices.to_numpy()]
        missing = (since == NO_STAMP) | (midnights.values == NO_STAMP)
        return Stamps(np.where(missing, NO_STAMP, midnights.values + since), times.zone)

    def _by_strptime(self, text: pa.ChunkedArray) -> Stamps:
        assert self._strptime
        try:
            read = pd.to_datetime(
                text.to_pandas(), format=self._strptime, errors="coerce", utc=True
            )
            values = read.dt.tz_localize(None).dt.as_unit("ns").to_numpy().view(np.int64)
        except (ValueError, re.error) as error:
            raise InputError(f"the date format {self._strptime!r} fails: {error}") from None
        return Stamps(values, None if "%z" in self._strptime.lower() else "")

    def _from_numbers(self, column: pa.ChunkedArray) -> Stamps:
        if pa.types.is_integer(column.type):
            whole = as_counts(column)
            nanoseconds = None
        else:
            if is_numeric(column.type):
                column = pc.round(column.cast(pa.float64()), 9 if self._spreadsheet else 6)
            whole, nanoseconds = _split_decimals(as_trimmed_text(column))
        known = whole != NO_STAMP
        if not known.any():
            return Stamps(whole, None)
        if self._spreadsheet:
            # A double holds a day's fraction to about a microsecond, and is often shown shorter.
            seconds = 0 if nanoseconds is None else np.rint(nanoseconds * 86_400 / SECOND)
            values = (whole - _SPREADSHEET_1970) * DAY + np.int64(seconds) * SECOND
            return Stamps(np.where(known & (whole > 0) & (whole < 10**5), values, NO_STAMP), "")
        units = _epoch_units(whole if known.all() else np.where(known, whole, whole[known][0]))
        values = whole * units
        if nanoseconds is None and known.all() and np.all(units):
            return Stamps(values, None)
        if nanoseconds is not None:
            values += nanoseconds * units // SECOND
        return Stamps(np.where(known & (units > 0), values, NO_STAMP), None)

    def _from_parts(self, parts: Any) -> Stamps:
        names = [part.name for part in parts.type]
        year = _integers(parts, "year")
        # A year of two digits is in the past.
        century = np.where(year > date.today().year % 100 + 1, 1900, 2000)
        digits = as_counts(pc.utf8_length(pc.struct_field(parts, "year")))
        year = np.where(digits == 2, year + century, year)
        if "first" in names:
            order = ("first", "second") if self._dayfirst else ("second", "first")
            day, month = (_integers(parts, name) for name in order)
        else:
            day = _integers(parts, "day") if "day" in names else np.ones_like(year)
            month = _months(parts)
        hour, minute, second = (_integers(parts, name) for name in ("hour", "minute", "sec"))
        half = pc.ascii_lower(pc.struct_field(parts, "half")).fill_null("")
        hour = np.where(_equal(half, "a") & (hour == 12), 0, hour)
        hour = np.where(_equal(half, "p") & (hour < 12), hour + 12, hour)
        fraction = as_counts(pc.utf8_rpad(pc.struct_field(parts, "fraction"), 9, "0"))
        months = (year - 1970) * 12 + month - 1
        first_day, next_first = (
            m.astype("M8[M]").astype("M8[D]").view(np.int64) for m in (months, months + 1)
        )
        seconds = hour * 3600 + minute * 60 + second
        valid = np.asarray(parts.is_valid()) & (year > 1677) & (year < 2262)
        valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_first - first_day)
        valid &= (seconds <= 86_400) & (minute < 60) & (second < 60)
        values = (first_day + day - 1) * DAY + seconds * SECOND + fraction
        return apply_zones(np.where(valid, values, NO_STAMP), pc.struct_field(parts, "zone"))


def _six_digit_format(layout: Layout) -> str | None:
    """Year first, if only then are the days near each other. 240313 may also be in 2013."""
    days: set[str] = set()
    for batch in layout.scan([layout.time]):
        days.update(as_trimmed_text(batch.columns[layout.time]).drop_null().unique().to_pylist())
        if len(days) > 1000:
            break
    texts = pd.Series(sorted(filter(_SIX_DIGITS.fullmatch, days)))

    def usual_step(date_format: str) -> float:
        read = pd.to_datetime(texts, format=date_format, errors="coerce")
        if read.isna().any():
            return np.inf
        return float(read.sort_values().diff().dt.days.median()) if len(read) > 1 else 0.0

    own, *rivals = map(usual_step, ("%y%m%d", "%d%m%y", "%m%d%y"))
    may_be_months = texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])").all()
    return "%y%m%d" if 4 * own < min(rivals) and own < 40 and not may_be_months else None


def _from_timestamps(column: pa.ChunkedArray) -> Stamps:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    counts = as_counts(column)
    unit = UNITS[column.type.unit]
    values = counts * unit
    most = np.iinfo(np.int64).max // unit
    values[(counts < -most) | (counts > most)] = NO_STAMP
    return Stamps(values, None if column.type.tz else "")


def _clock_digits(sample: list[str]) -> int:
    """The full length of times of day without a colon: 6, 4 or 2. Otherwise 0."""
    if not sample or not all(map(str.isdigit, sample)):
        return 0
    longest = max(map(len, sample))
    return min(6, longest + longest % 2)


def _casts(text: str, kind: pa.DataType) -> bool:
    try:
        pa.array([text]).cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _equal(text: Any, value: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(text, value))


def _integers(parts: Any, name: str) -> Ints:
    """A part of each stamp, 0 where it is absent."""
    return as_counts(pc.utf8_lpad(pc.struct_field(parts, name).fill_null(""), 1, "0"))


def _months(parts: Any) -> Ints:
    text = pc.struct_field(parts, "month")
    if pc.all(pc.ascii_is_decimal(text), min_count=0).as_py():
        return _integers(parts, "month")
    short = pc.ascii_lower(pc.utf8_slice_codeunits(text, 0, 3))
    return as_counts(pc.index_in(short, _MONTHS).fill_null(-1)) + 1


def _split_decimals(text: pa.ChunkedArray) -> tuple[Ints, Ints]:
    """The whole part and the billionths of each number, which a double could not hold."""
    scientific = pc.match_substring_regex(text, r"^\d([.,]\d{1,20})?[eE]\+?(0?\d|1[0-8])$")
    if pc.any(scientific).as_py():
        doubles = pc.replace_substring(pc.if_else(scientific, text, None), ",", ".").cast(
            pa.float64()
        )
        text = pc.coalesce(doubles.cast(pa.decimal128(28, 6)).cast(pa.string()), text)
    grouped = pc.match_substring_regex(text, f"^{cells.GROUPED_EPOCH}$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    pattern = r"^(?P<whole>-?(?:[1-8]\d{18}|\d{1,18}))(?:[.,](?P<part>\d{0,9})\d*)?$"
    parts = pc.extract_regex(text, pattern)
    whole = as_counts(pc.struct_field(parts, "whole"))
    billionths = as_counts(pc.utf8_rpad(pc.struct_field(parts, "part").fill_null(""), 9, "0"))
    return whole, np.where(whole < 0, -billionths, billionths)


def _epoch_units(epochs: Ints) -> Any:
    """Nanoseconds per unit, or 0 where none fits. Some vendors change the unit within a file."""
    least = int(epochs.min())
    most = int(epochs.max())
    if least < 10**8:  # near 1970 a number's size says nothing of its unit
        return epoch_unit(max(most, -least))
    units = list(UNITS.values())
    for unit in units:
        if unit * least >= 10**17 and unit * most <= MAX_STAMP:
            return unit
    fits = [(epochs >= 10**17 // unit) & (epochs <= MAX_STAMP // unit) for unit in units]
    return np.select(fits, units, 0)
