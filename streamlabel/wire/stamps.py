"""Stamps to and from the wire. Converting one afresh would cost more than labelling its bar.

Stamps recur across symbols and labels, and their dates and times of day recur within one symbol,
so each is converted once and then looked up.
"""

from collections.abc import Callable
from operator import add
from typing import Any, TypeVar

from streamlabel.errors import InputError
from streamlabel.times import DAY, MAX_STAMP, format_stamp, read_epoch, to_nanoseconds

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """A function's results, by argument. It starts afresh when it is full."""

    def __init__(self, function: Callable[[K], V], size: int) -> None:
        self._function = function
        self._size = size

    def __missing__(self, key: K) -> V:
        if len(self) >= self._size:
            self.clear()
        value = self[key] = self._function(key)
        return value


_DATE_TEXTS = Memo[int, str](lambda days: format_stamp(days * DAY + DAY - 1)[:10], 2**12)
_CLOCK_TEXTS = Memo[int, str](lambda rest: format_stamp(rest)[10:], 2**15)
_DATES = Memo[str, int](to_nanoseconds, 2**12)
#: It has room for every second of a day.
_CLOCKS = Memo[str, int](lambda text: to_nanoseconds("1970-01-01" + text), 90_000)


def stamp_text(stamp: int) -> str:
    """What `format_stamp` gives."""
    return _DATE_TEXTS[stamp // DAY] + _CLOCK_TEXTS[stamp % DAY]


def stamp_texts(stamps: Any) -> list[str]:
    """`stamp_text` of each in an array of 64-bit integers."""
    dates = map(_DATE_TEXTS.__getitem__, (stamps // DAY).tolist())
    return list(map(add, dates, map(_CLOCK_TEXTS.__getitem__, (stamps % DAY).tolist())))


def read_time(time: int | float | str) -> int:
    """Nanoseconds from ISO 8601 text or an epoch number. Raises InputError."""
    if type(time) is str:
        if 10 < len(time) < 64 and time[7] == "-":
            try:
                stamp = _DATES[time[:10]] + _CLOCKS[time[10:]]
                if -MAX_STAMP <= stamp <= MAX_STAMP:
                    return stamp
            except InputError:
                pass  # the whole text gets the better message, below
        # Eight digits are an ISO date; more are an epoch that a vendor has quoted.
        if not 8 < len(time) < 64 or not time.replace(".", "", 1).isdecimal():
            return to_nanoseconds(time[:64])
    return read_epoch(time)
