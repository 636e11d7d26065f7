"""Columns of dates and times as people write them, in files and frames alike.

One format holds for a whole column. The first cell that is a time shows which, and a cell that
does not follow it is read as missing, for the caller to refuse.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.schema import MISSING
from streamlabel.tables.epochs import GROUPED_EPOCH, read_day_numbers, read_epochs
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.values import as_counts
from streamlabel.tables.zones import Stamps, apply_zones
from streamlabel.times import DAY, MAX_STAMP, SECOND, UNITS, is_zone, parse_zone

_WEEKDAY = r"(?:[A-Za-z]{3,9},? )?"
#: The ways to write a day. `first` and `second` are the day and the month, in either order.
_DAYS = (
    r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[日일]?",
    r"(?P<year>(?:1[89]|2[01])\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)",
    r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    _WEEKDAY + r"(?P<day>\d\d?)[-/. ]*(?P<month>[A-Za-z]{3,9})[-/., ]*(?P<year>\d{4}|\d\d)",
    _WEEKDAY + r"(?P<month>[A-Za-z]{3,9})[-/. ]+(?P<day>\d\d?)[-/, ]+(?P<year>\d{4}|\d\d)",
    r"(?P<year>\d{4})[-/](?P<month>[A-Za-z]{3,9})[-/](?P<day>\d\d?)",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<sec>\d\d)"
    r"(?:[.,: ]?(?P<fraction>\d{1,9}))?)?)?(?:[- ]?(?P<half>[AaPp])\.?[Mm]\.?)?"
)
_ZONE = r"(?P<zone>(?:GMT|UTC)?[+-]\d\d?(?::?\d\d)?|[A-Z][A-Za-z_]*(?:/[A-Za-z_+-]+)*)"
_STAMPS = [re.compile(rf"^{day}(?:(?:[TD_-]|,? +|){_CLOCK})?(?: ?{_ZONE})?$") for day in _DAYS]
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d\d?)?|" + GROUPED_EPOCH)
_DAY_NUMBER = re.compile(r"-?\d{5,19}(?:[.,]\d+)?|\d[.,]\d+[eE]\+?\d\d|" + GROUPED_EPOCH)
#: A day whose year has two digits, and so may stand first or last.
_THREE_PAIRS = re.compile(r"\d{6}$|\d\d([-/.])\d\d\1\d\d(?!\d)")
_TWO_PARTS = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.]")
_LONGEST = 64
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
#: Microseconds first: older Arrow wraps a year such as 9999 round when it reads nanoseconds.
_ISO_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]

#: Gives the whole column in pieces, for what its first cells leave open.
Scan = Callable[[], Iterable[pa.ChunkedArray]]


def match_date(cell: str) -> re.Match[str] | None:
    """The parts of a date in words or digits, with perhaps a time and a zone."""
    return next(filter(None, (stamp.match(cell[:_LONGEST]) for stamp in _STAMPS)), None)


def is_plain_date(cell: str) -> bool:
    """A date that cannot be a number. It shows a time column, whatever that is called."""
    return match_date(cell) is not None and not cell.isdigit()


def is_stamp(cell: str) -> bool:
    """A date, an epoch, or a spreadsheet's day number."""
    return bool(match_date(cell) or _DAY_NUMBER.fullmatch(cell[:_LONGEST]))


class DateFormat:
    """How a column writes its times. Raises InputError if that is in doubt.

    `sample` holds its first cells that are not null. `usual` is its vendor's way to write a day,
    such as "d.m", which counts if no date shows the order.
    """

    def __init__(
        self,
        sample: list[str],
        scan: Scan,
        dayfirst: bool | None = None,
        strptime: str | None = None,
        usual: str = "",
    ) -> None:
        self.example = next(filter(is_stamp, sample), sample[0] if sample else "")
        #: The type that a CSV reader can convert the column to by itself.
        self.type = pa.string()
        #: Why a cell that could not be read is refused.
        self.objection = f"is not a valid time like {self.example!r:.50}"
        self._dayfirst = dayfirst
        self._strptime = strptime
        self._counts_days = False
        self._match = match_date(self.example)
        days = partial(_distinct_days, sample, scan)
        if not strptime and _THREE_PAIRS.match(self.example):
            self._judge_short_year(days())
        if self._strptime:
            self.objection = f"does not follow the format {self._strptime!r}"
        elif _NUMBER.fullmatch(self.example[:_LONGEST]):
            self._judge_numbers([cell for cell in sample if _NUMBER.fullmatch(cell[:_LONGEST])])
        elif self._match and "first" in self._match.re.groupindex:
            if dayfirst is None:
                self._dayfirst = self._find_dayfirst(days(), usual)
            self.objection += f", with the {'day' if self._dayfirst else 'month'} first"
        elif self._match:
            example = pa.chunked_array([[self.example]])
            self.type = next((t for t in _ISO_TYPES if _cast(example, t) is not None), self.type)
        elif sample:
            raise InputError(
                f"{self.example[:40]!r} is not a known form of date: give --date-format"
            )

    @property
    def written_zone(self) -> str:
        """The zone that the example ends in, or its offset, or else UTC."""
        name = (self._match and self._match["zone"]) or "UTC"
        if offset := re.search(r"[+-]\d.*", name):
            return offset[0] if is_zone(name) else "UTC"
        return (str(parse_zone(name)).removeprefix("UTC") if is_zone(name) else "") or "UTC"

    def _judge_short_year(self, days: Iterable[str]) -> None:
        if self.example.isdigit():
            if _year_comes_first(days):
                self._strptime = "%y%m%d"
        elif self._dayfirst is None and _year_comes_first(days):
            raise InputError(
                f"{self.example!r} may begin with its year: give --date-format, such as %y/%m/%d, "
                "or else --dayfirst or --no-dayfirst"
            )

    def _judge_numbers(self, sample: list[str]) -> None:
        """They are dates such as 20240305, or days of five digits, or else epochs."""
        if all(len(cell) in (8, 12, 14, 17) and match_date(cell) for cell in sample):
            return
        self._match = None
        if self.example.lstrip("-").isdigit():
            self.type = pa.int64()
        self._counts_days = all(re.fullmatch(r"\d{5}([.,]\d+)?", cell) for cell in sample)
        if self._counts_days:
            return
        self.objection = "fits no unit: it is not a plausible epoch in s, ms, us or ns"
        if all(re.fullmatch(r"\d[.,]\d{1,5}E\+\d\d", cell) for cell in sample):
            raise InputError(
                f"a spreadsheet has rounded its epochs, such as {self.example}: download it again"
            )
        if all(re.fullmatch(r"-?\d{1,8}([.,]\d+)?", cell) for cell in sample):
            raise InputError(
                f"the time {self.example!r} is neither a date nor a plausible epoch: "
                "give --date-format, or another column by --map time=COLUMN"
            )

    def _find_dayfirst(self, days: Iterable[str], usual: str) -> bool:
        for parts in filter(None, map(_TWO_PARTS.match, days)):
            if max(int(parts[1]), int(parts[2])) > 12:
                return int(parts[1]) > 12
        if not usual or self.example[2] != usual[1]:
            raise InputError(
                f"day and month cannot be told apart in dates such as {self.example!r}: "
                "give --dayfirst or --no-dayfirst (dayfirst=True or False in Python)"
            )
        return usual[0] == "d"

    def as_timestamps(self, text: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """The quick way, if every cell is ISO 8601."""
        return _cast(text, self.type) if pa.types.is_timestamp(self.type) else None

    def parse(self, column: pa.ChunkedArray) -> Stamps:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _from_timestamps(column)
        if self._strptime:
            return _by_strptime(as_trimmed_text(column), self._strptime)
        if self._counts_days:
            return Stamps(read_day_numbers(column), "")
        if self._match is None:
            return Stamps(read_epochs(column), None)
        text = as_trimmed_text(column)
        if (timestamps := self.as_timestamps(text)) is not None:
            return _from_timestamps(timestamps)
        return _from_parts(pc.extract_regex(text, self._match.re.pattern), self._dayfirst)

    def parse_apart(self, days: pa.ChunkedArray, clock: pa.ChunkedArray, digits: int) -> Stamps:
        """With the time of day in its own column, which has so many `digits` if it has no colon."""
        text = as_trimmed_text(clock)
        if self._strptime and re.search("%[HIT]", self._strptime):
            joined = pc.binary_join_element_wise(as_trimmed_text(days), text, " ")
            return _by_strptime(joined, self._strptime)
        if digits:  # 93000 has lost its leading zero
            text = pc.utf8_lpad(text, digits, "0")
            text = pc.if_else(pc.equal(pc.utf8_length(text), digits), text, "?")
        midnights = self.parse(days).values
        # There are few distinct times of day, so reading each once is far quicker.
        codes = text.fill_null("").combine_chunks().dictionary_encode()
        on_first_day = pc.binary_join_element_wise("1970-01-01", codes.dictionary, " ")
        times = _from_parts(pc.extract_regex(on_first_day, _STAMPS[0].pattern), None)
        since = times.values[codes.indices.to_numpy()]
        missing = (since == MISSING) | (midnights == MISSING)
        return Stamps(np.where(missing, MISSING, midnights + since), times.zone)


def _distinct_days(sample: list[str], scan: Scan) -> Iterator[str]:
    """How each cell begins. The column is read only as far as the caller asks."""
    seen = set()
    pieces = (pc.utf8_slice_codeunits(as_trimmed_text(c), 0, 8).unique().tolist() for c in scan())
    for day in itertools.chain(
        (cell[:8] for cell in sample), itertools.chain.from_iterable(pieces)
    ):
        if day and day not in seen:
            seen.add(day)
            yield day


def _year_comes_first(starts: Iterable[str]) -> bool:
    """Whether days such as 240313 or 24/03/13 are in best order when the year is first.

    The best order has them in sequence, and then closest together. 201001 may be a month.
    """
    # Over a month of days shows as much as all do.
    days = list(itertools.islice(filter(_THREE_PAIRS.match, starts), 40))
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", day) for day in days):
        return False
    disorder = {}
    for order in ("%y%m%d", "%d%m%y", "%m%d%y"):
        with contextlib.suppress(ValueError):
            read = [datetime.strptime(re.sub(r"\D", "", day), order) for day in days]
            turns = len({one < next_one for one, next_one in itertools.pairwise(read)}) > 1
            disorder[order] = turns, max(read) - min(read)
    own = disorder.pop("%y%m%d", None)
    return own is not None and all(own < other for other in disorder.values())


def _cast(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _from_timestamps(column: pa.ChunkedArray) -> Stamps:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    counts = as_counts(column)
    unit = UNITS[column.type.unit]
    values = counts * unit
    values[(counts < -(MAX_STAMP // unit)) | (counts > MAX_STAMP // unit)] = MISSING
    return Stamps(values, None if column.type.tz else "")


def _by_strptime(text: pa.ChunkedArray, form: str) -> Stamps:
    try:
        read = pd.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True)
        values = read.dt.tz_localize(None).dt.as_unit("ns").to_numpy().view(np.int64)
    except (ValueError, re.error) as error:
        raise InputError(f"the date format {form!r} fails: {error}") from None
    return Stamps(values, None if "%z" in form.lower() else "")


def _from_parts(parts: Any, dayfirst: bool | None) -> Stamps:
    names = [part.name for part in parts.type]
    year = _integers(parts, "year")
    # A year of two digits is next year at the latest.
    century = np.where(year > date.today().year % 100 + 1, 1900, 2000)
    digits = as_counts(pc.utf8_length(pc.struct_field(parts, "year")))
    year = np.where(digits == 2, year + century, year)
    if "first" in names:
        order = ("first", "second") if dayfirst else ("second", "first")
        day, month = (_integers(parts, name) for name in order)
    else:
        day = _integers(parts, "day") if "day" in names else np.ones_like(year)
        month = _months(parts)
    hour, minute, second = (_integers(parts, name) for name in ("hour", "minute", "sec"))
    half = pc.ascii_lower(pc.struct_field(parts, "half")).fill_null("")
    hour = np.where(np.asarray(pc.equal(half, "a")) & (hour == 12), 0, hour)
    hour = np.where(np.asarray(pc.equal(half, "p")) & (hour < 12), hour + 12, hour)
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
    return apply_zones(np.where(valid, values, MISSING), pc.struct_field(parts, "zone"))


def _integers(parts: Any, name: str) -> Column:
    """A part of each stamp, 0 where it is absent."""
    return as_counts(pc.utf8_lpad(pc.struct_field(parts, name).fill_null(""), 1, "0"))


def _months(parts: Any) -> Column:
    text = pc.struct_field(parts, "month")
    if pc.all(pc.ascii_is_decimal(text), min_count=0).as_py():
        return _integers(parts, "month")
    short = pc.ascii_lower(pc.utf8_slice_codeunits(text, 0, 3))
    return as_counts(pc.index_in(short, pa.array(_MONTHS)).fill_null(-1)) + 1
