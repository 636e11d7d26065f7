"""When a market is open: from an exchange's calendar, or from the same hours on every day."""

import difflib
import functools
import re
import warnings
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from streamlabel.errors import MissingExtraError
from streamlabel.times import SECOND, to_nanoseconds

#: Sessions are known for the stamps from one up to the other.
EARLIEST = to_nanoseconds("1970-01-01")
LATEST = to_nanoseconds("2100-01-01")
# A margin, so that every stamp has a session at or after it.
_FIRST_DAY = date(1969, 12, 29)
_LAST_DAY = date(2100, 2, 1)
_HOURS = re.compile(r"(\d\d?):([0-5]\d) ?[-\N{EN DASH}] ?(\d\d?):([0-5]\d)(?: +(\S+))?")
#: Zones whose names people use all year, for clocks that change.
_WINTER_TIMES = ("EST", "MST")
_EXAMPLE = "'09:30-16:00 America/New_York'"


class Hours(NamedTuple):
    #: Since the local midnight before the session opens.
    open: timedelta
    close: timedelta
    zone: ZoneInfo


def read_hours(session: str) -> Hours | None:
    """None if the text is not of that form. Raises ValueError."""
    match = _HOURS.fullmatch(session)
    if match is None:
        return None
    opens = timedelta(hours=int(match[1]), minutes=int(match[2]))
    closes = timedelta(hours=int(match[3]), minutes=int(match[4]))
    day = timedelta(days=1)
    if opens >= day or closes > day:
        raise ValueError("the hours must be from 00:00 to 24:00")
    if match[5] in _WINTER_TIMES:
        raise ValueError(f"{match[5]} has no summer time: name a place, as in {_EXAMPLE}")
    try:
        zone = ZoneInfo(match[5] or "")
    except (KeyError, ValueError, OSError):
        raise ValueError(f"the hours need their time zone, as in {_EXAMPLE}") from None
    return Hours(opens, closes if closes > opens else closes + day, zone)


def _library() -> Any:
    try:
        import pandas_market_calendars
    except ImportError:
        raise MissingExtraError("a session that names an exchange", "calendars") from None
    return pandas_market_calendars


def check_session(session: str) -> str:
    """The setting in its usual spelling. Raises ValueError."""
    session = session.strip()
    if read_hours(session):
        return session
    names = [] if ":" in session else _library().get_calendar_names()
    if session in names:
        return session
    spellings: dict[str, str] = {name.upper(): name for name in names}
    if session.upper() in spellings:
        return spellings[session.upper()]
    near = difflib.get_close_matches(session.upper(), spellings, n=1)
    hint = f" (did you mean {spellings[near[0]]!r}?)" if near else ""
    raise ValueError(
        f"{session[:60]!r} is neither a calendar such as 'XNYS'{hint} nor hours such as {_EXAMPLE}"
    )


def session_zone(session: str) -> ZoneInfo:
    """That of the market's own clocks."""
    if hours := read_hours(session):
        return hours.zone
    return ZoneInfo(str(_calendar(session).tz))


@functools.cache  # the kernel keeps the table's address, so it must never be freed
def parts(session: str) -> Any:
    """A NumPy table in nanoseconds, with a row for each stretch in which the market is open.

    Its columns are the stretch's open and close, then its session's. A break makes two stretches.
    """
    import numpy as np

    hours = read_hours(session)
    opens, pauses, resumes, closes = _from_hours(hours) if hours else _from_calendar(session)
    opens, closes = np.asarray(opens), np.asarray(closes)
    closes[:-1] = np.minimum(closes[:-1], opens[1:])
    has_break = (opens < pauses) & (np.less(pauses, resumes)) & (resumes < closes)
    before = np.column_stack([opens, np.where(has_break, pauses, closes), opens, closes])
    after = np.column_stack([resumes, closes, opens, closes])[has_break]
    table = np.concatenate([before[opens < closes], after])
    return np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable")])


def _from_hours(hours: Hours) -> tuple[Any, ...]:
    first = datetime.combine(_FIRST_DAY, time(), hours.zone)
    midnights = [first + timedelta(days) for days in range((_LAST_DAY - _FIRST_DAY).days)]
    opens = [int((midnight + hours.open).timestamp()) * SECOND for midnight in midnights]
    closes = [int((midnight + hours.close).timestamp()) * SECOND for midnight in midnights]
    return opens, closes, closes, closes


def _calendar(name: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of breaks that an exchange has since given up
        return _library().get_calendar(name)


def _from_calendar(name: str) -> tuple[Any, ...]:
    schedule = _calendar(name).schedule(_FIRST_DAY, _LAST_DAY)
    names = ("market_open", "break_start", "break_end", "market_close")
    columns = [schedule.get(name, schedule["market_close"]) for name in names]
    return tuple(column.to_numpy("M8[ns]").view("i8").copy() for column in columns)
