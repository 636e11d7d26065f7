"""Stamps and durations as integer nanoseconds."""

import operator
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from streamlabel.errors import InputError

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
#: Stamps must fit 64 bits: the years 1678 to 2262.
MAX_STAMP = 2**63 - 2

#: Nanoseconds in each unit that a column of times may count.
UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}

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
    for unit in UNITS.values():
        length = abs(number) * unit
        if length <= MAX_STAMP and (unit == SECOND or length >= 10**17):
            return unit
    raise InputError(
        f"the epoch {number} fits no unit: it is not a plausible date in seconds, "
        "milliseconds, microseconds or nanoseconds"
    )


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
