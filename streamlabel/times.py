"""Single stamps and durations as integer nanoseconds, and the names of zones."""

import operator
import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from streamlabel.errors import InputError

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
#: Stamps must fit 64 bits: the years 1678 to 2262.
MAX_STAMP = 2**63 - 2

#: Nanoseconds in each unit that a column of times may count.
UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
#: An epoch has the unit that puts it between March 1973, which is so many seconds, and 2262.
FIRST_EPOCH = 10**8
#: The smallest and the largest epoch of each unit, by its nanoseconds.
EPOCH_SIZES = {unit: (FIRST_EPOCH * SECOND // unit, MAX_STAMP // unit) for unit in UNITS.values()}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {
    "D": DAY,
    "h": HOUR,
    "min": 60 * SECOND,
    "s": SECOND,
    "ms": 10**6,
    "us": 10**3,
}
# "M" is left out: it means minutes to some and months to others.
_SPELLINGS = {
    **_UNITS,
    **dict.fromkeys(["w", "W", "week", "weeks"], WEEK),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["H", "hour", "hours"], _UNITS["h"]),
    **dict.fromkeys(["m", "minute", "minutes"], _UNITS["min"]),
    **dict.fromkeys(["S", "second", "seconds"], SECOND),
}
_DURATION_PART = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?([A-Za-z]+) ?")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_LIKE_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d[0-5]\d)?")
_OFFSET = re.compile(r"(?:GMT|UTC)?([+-])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
#: Abbreviations that name one offset. CET and EET name zones, with their summer time.
_ZONE_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "BST": 1,
    "CEST": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "PST": -8,
    "PDT": -7,
}


def parse_zone(name: str) -> tzinfo:
    """A zone from its IANA name, a common abbreviation or an offset. Raises ValueError."""
    if name.upper() in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name.upper()]))
    try:
        if offset := _OFFSET.fullmatch(name):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-shift if offset[1] == "-" else shift)
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r:.40} is not a zone such as America/New_York or +02:00") from None


def is_zone(name: str) -> bool:
    try:
        parse_zone(name)
    except ValueError:
        return False
    return True


def parse_duration(text: str) -> timedelta:
    """Read "90s", "2h", "7D" or "1h30min"."""
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(u not in _SPELLINGS for _, u in parts):
        raise InputError(f"{text[:40]!r} is not a duration such as '30s', '5min', '2h' or '7D'")
    nanoseconds = sum(int(Decimal(amount) * _SPELLINGS[unit]) for amount, unit in parts)
    if nanoseconds > MAX_STAMP:
        raise InputError(f"{text[:40]!r} is longer than the limit of 292 years")
    return timedelta(microseconds=nanoseconds // 1000)


def format_duration(duration: timedelta) -> str:
    """The inverse of `parse_duration`, in the largest unit that is exact."""
    length = duration_nanoseconds(duration)
    return next(f"{length // size}{unit}" for unit, size in _UNITS.items() if length % size == 0)


def duration_nanoseconds(duration: timedelta) -> int:
    return duration // _MICROSECOND * 1000


def epoch_unit(number: float) -> int:
    """Nanoseconds per unit of an epoch number in seconds, milli-, micro- or nanoseconds.

    Seconds may be any date; finer units are told apart by size, which rules out 1967 to 1973.
    """
    size = abs(number)
    for unit, (smallest, largest) in EPOCH_SIZES.items():
        if size <= largest and (size >= smallest or unit == SECOND):
            return unit
    raise InputError(
        f"the epoch {number} fits no unit: it is not a plausible date in seconds, "
        "milliseconds, microseconds or nanoseconds"
    )


def read_epoch(number: int | float | str) -> int:
    """Nanoseconds from one epoch of any unit. A number such as 20240102 is refused."""
    exact = number if type(number) is int else Decimal(str(number))
    if exact != exact or not -MAX_STAMP < exact < MAX_STAMP:
        raise InputError("the time is not a plausible epoch number")
    has_a_dates_length = exact < 10**8 or 10**11 <= exact < 10**12
    if has_a_dates_length and _LIKE_A_DATE.fullmatch(str(exact)):
        raise InputError(f"the time {exact} could be a date or an epoch: write it in ISO 8601")
    return int(exact * epoch_unit(int(exact)))


def to_nanoseconds(time: Any) -> int:
    """A stamp from integer nanoseconds, ISO 8601 text or a date object. No zone means UTC."""
    if isinstance(time, str):
        stamp = _parse_iso(time)
    elif time != time:
        raise InputError("the time is missing")
    elif isinstance(time, datetime):
        zoned = time if time.tzinfo else time.replace(tzinfo=UTC)
        whole = datetime.__sub__(zoned, _EPOCH)  # pandas' own subtraction is ten times slower
        stamp = duration_nanoseconds(whole) + getattr(time, "nanosecond", 0)
    elif isinstance(time, date):
        stamp = (time - _EPOCH.date()).days * DAY
    elif getattr(getattr(time, "dtype", None), "kind", "") == "M":
        stamp = _parse_iso(str(time))
    else:
        try:
            stamp = operator.index(time)
        except TypeError:
            raise InputError(
                f"the time {time!r:.40} is not integer nanoseconds, ISO 8601 text or a datetime"
            ) from None
    if abs(stamp) > MAX_STAMP:
        raise InputError(f"the time {time!s:.40} is outside the years 1678 to 2262")
    return stamp


def _parse_iso(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"the time {text[:40]!r} is not ISO 8601") from None
    stamp = duration_nanoseconds((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH)
    if len(text) > 22 and (rest := _BELOW_MICROSECONDS.search(text)):
        stamp += int(rest[1].ljust(3, "0"))
    return stamp


def format_stamp(stamp: int) -> str:
    """ISO 8601 in UTC, with as many decimals as the stamp needs."""
    seconds, fraction = divmod(stamp, SECOND)
    text = (_EPOCH + timedelta(0, seconds)).isoformat()[:19]
    return f"{text}.{fraction:09d}".rstrip("0") + "Z" if fraction else text + "Z"
