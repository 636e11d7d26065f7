"""Which of a frame's columns and index levels holds the time."""

import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.names import ALIASES, FIELD_NAMES, candidates, listed, plain
from streamlabel.tables.dates import is_plain_date, match_date
from streamlabel.tables.frames import Frame
from streamlabel.tables.values import as_floats, first_text, kind_of
from streamlabel.times import DAY, HOUR

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
#: Datetimes before text before numbers, which may be the prices of the tickers TS or DAY.
_PREFERENCE = {"M": 0, "O": 1, "U": 1, "i": 2, "u": 2, "f": 3}


class Times(NamedTuple):
    column: Any
    #: None for the index.
    place: int | None = None
    #: They are no more than row numbers.
    untimed: bool = False


def without_live_stamp(time: Column, codes: Column | None, tick: int) -> Column:
    """Yahoo may end daily bars with the last day again, stamped at the time of the download.

    That row gets its day's stamp, and so is a revision or a conflict, not another bar.
    """
    for rows in (slice(-5, None), slice(4, None, -1)):  # the newest row may come first
        if len(time) < 5 or (codes is not None and len(set(codes[rows].tolist())) > 1):
            continue
        *days, live = time[rows].tolist()
        steps = [(later - day) * tick for day, later in itertools.pairwise(days)]
        is_daily = all(step >= DAY - HOUR and (step + HOUR) % DAY <= 2 * HOUR for step in steps)
        if is_daily and 0 < (live - days[-1]) * tick < 20 * HOUR:
            time = time.copy()
            time[rows][-1] = days[-1]
    return time


def is_symbol_name(name: object) -> bool:
    return plain(str(name)) in ALIASES["symbol"]


def split_levels(index: pd.MultiIndex) -> tuple[Any, Any]:
    """The time level, then the symbol level."""
    if index.nlevels != 2:
        raise InputError(f"the index has {index.nlevels} levels; it may have time and symbol only")

    def evidence(level: int) -> tuple[bool, ...]:
        name = index.names[level]
        values = index.levels[level]
        named = plain(str(name)) in ALIASES["time"]
        return _holds_dates(values), named, not is_symbol_name(name), values.dtype.kind == "i"

    level = max((0, 1), key=evidence)
    symbols = pd.Categorical.from_codes(index.codes[1 - level], index.levels[1 - level])
    return index.get_level_values(level), symbols


def find_times(
    frame: Frame, index: Any, features: Collection[int] = (), may_be_untimed: bool = False
) -> Times:
    """From the index, which is None where the frame has none, or else from a column."""
    if index is not None and index.dtype.kind == "M":
        return Times(index)
    named = _named_times(frame, features)
    best = min(named, key=_rank, default=None)
    dated_index = index is not None and _holds_dates(index)
    if best is not None and (not dated_index or kind_of(best.column) == "M"):
        return best
    if index is None:
        index = pd.RangeIndex(frame.height)
    if index.dtype.kind not in "iuf" or plain(str(index.name)) in ALIASES["time"]:
        return Times(index)
    others = [place for place, kind in enumerate(frame.kinds) if kind not in "iuf"]
    dated = [place for place in others if _holds_dates(frame.column(place))]
    if len(dated) > 1:
        rivals = listed([frame.labels[place] for place in dated])
        raise InputError(f"say which of {rivals} is the time, by fields={{'time': ...}}")
    if dated:
        return Times(frame.column(dated[0]), dated[0])
    for place, kind in enumerate(frame.kinds):
        is_free = not (may_be_untimed or place in features or frame.words[place] in FIELD_NAMES)
        if is_free and _may_be_times(frame.column(place), kind):
            raise InputError(
                f"there is no time column, but {frame.labels[place]!r:.60} looks like one. Say so "
                "by fields={'time': ...}, or take the rows in their order by fields={'time': None}"
            )
    return Times(index, untimed=True)


def _may_be_times(column: Any, kind: str) -> bool:
    """Dates in eight digits, or large whole numbers that fall as stamps may."""
    if kind not in "iu":
        return match_date(first_text(column)) is not None
    numbers = as_floats(column)
    if len(numbers) < 2 or not numbers.min() >= 10**4:
        return False
    year, month, day = numbers // 10**4, numbers // 100 % 100, numbers % 100
    are_dates = (year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12) & (day <= 31)
    return bool(are_dates.all() or (numbers[1:] < numbers[:-1]).all())


def _rank(times: Times) -> int:
    return _PREFERENCE.get(kind_of(times.column), len(_PREFERENCE))


def _holds_dates(column: Any) -> bool:
    return kind_of(column) == "M" or is_plain_date(first_text(column))


def _named_times(frame: Frame, features: Collection[int]) -> list[Times]:
    """The columns with a time's name. Raises InputError if a day and its time stand apart."""
    places = candidates("time", dict(enumerate(frame.words)), features)
    named = []
    clocks = []
    for place in places:
        column = frame.column(place)
        beside_others = len(places) > 1 and frame.words[place] in ALIASES["clock"]
        if _holds_times_of_day(column, beside_others):
            clocks.append(frame.labels[place])
        else:
            named.append(Times(column, place))
    days = [place for place in places if frame.words[place].endswith(("date", "day"))]
    if clocks and len(days) == len(named):
        raise InputError(f"join the date and {clocks[0]!r} into one time column")
    return named


def _holds_times_of_day(column: Any, as_digits: bool) -> bool:
    kind = kind_of(column)
    if kind in "iu" and as_digits and len(column):  # such as 93000
        return bool(as_floats(column).max() <= 240_000)
    return kind == "m" or _TIME_OF_DAY.match(first_text(column)) is not None
