"""When a market is open: from an exchange's calendar, or from the same hours on every day."""

import contextlib
import difflib
import functools
import importlib
import re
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
_PART = re.compile(r"(\d\d?):([0-5]\d) ?[-\N{EN DASH}] ?(\d\d?):([0-5]\d)")
_HOURS = re.compile(rf"(?P<parts>{_PART.pattern}(?:, ?{_PART.pattern})*)(?: +(?P<zone>\S+))?")
_MAX_PARTS = 12
_DAY = timedelta(days=1)
#: Zones whose names people use all year, for clocks that change.
_WINTER_TIMES = ("EST", "MST")
_EXAMPLE = "'09:30-16:00 America/New_York'"

#: exchange_calendars has these too, but pandas_market_calendars knows more of their short days.
_FULLER = ("NYSE", "NASDAQ", "BATS", "CFE")
#: Names in pandas_market_calendars for what exchange_calendars has under another.
_ALIASES = {"B3": "BVMF", "XJPX": "XTKS", "TSXV": "XTSE"}
#: Calendars whose hours stand still in UTC, while the exchange's follow summer time.
_WRONG = ("EUREX_PrePost", "EUREX_Extended")
_SUNDAY = 6


class Hours(NamedTuple):
    #: Each part's open and close, since the local midnight before the session opens.
    parts: list[tuple[timedelta, timedelta]]
    zone: ZoneInfo


def read_hours(session: str) -> Hours | None:
    """None if the text is not of that form. Raises ValueError."""
    match = _HOURS.fullmatch(session)
    if match is None:
        return None
    parts: list[tuple[timedelta, timedelta]] = []
    for numbers in _PART.findall(match["parts"]):
        opens = timedelta(hours=int(numbers[0]), minutes=int(numbers[1]))
        closes = timedelta(hours=int(numbers[2]), minutes=int(numbers[3]))
        if opens >= _DAY or closes > _DAY:
            raise ValueError("the hours must be from 00:00 to 24:00")
        length = (closes - opens) % _DAY or _DAY
        if parts and opens < parts[-1][1]:
            opens += _DAY
        if parts and not parts[-1][1] <= opens <= parts[0][0] + _DAY - length:
            raise ValueError("the parts must follow one another within 24 hours")
        parts.append((opens, opens + length))
    if len(parts) > _MAX_PARTS:
        raise ValueError(f"the hours may have up to {_MAX_PARTS} parts")
    if match["zone"] in _WINTER_TIMES:
        raise ValueError(f"{match['zone']} has no summer time: name a place, as in {_EXAMPLE}")
    try:
        return Hours(parts, ZoneInfo(match["zone"] or ""))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"the hours need their time zone, as in {_EXAMPLE}") from None


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise MissingExtraError("a session that names an exchange", "calendars") from None


def _exchange_name(session: str) -> str | None:
    """The name in exchange_calendars, if that is the library to ask."""
    name = _ALIASES.get(session, session)
    is_known = name in _library("exchange_calendars").get_calendar_names()
    return name if is_known and name not in _FULLER else None


def calendar_names() -> list[str]:
    libraries = map(_library, ("exchange_calendars", "pandas_market_calendars"))
    return sorted({name for library in libraries for name in library.get_calendar_names()})


def check_session(session: str) -> str:
    """The setting in its usual spelling. Raises ValueError."""
    session = session.strip()
    if read_hours(session) or (":" not in session and _exchange_name(session)):
        return session
    names = [] if ":" in session else calendar_names()
    spellings = {name.upper(): name for name in names}
    name = session if session in names else spellings.get(session.upper())
    if name in _WRONG:
        raise ValueError(f"the calendar {name!r} ignores summer time: use 'XEUR', or give hours")
    if name:
        return name
    near = difflib.get_close_matches(session.upper(), spellings, n=1)
    hint = f" (did you mean {spellings[near[0]]!r}?)" if near else ""
    raise ValueError(
        f"{session[:60]!r} is neither a calendar such as 'XNYS'{hint} nor hours such as {_EXAMPLE}"
    )


def session_zone(session: str) -> ZoneInfo:
    """That of the market's own clocks."""
    hours = read_hours(session)
    return hours.zone if hours else _from_calendar(session)[1]


@functools.cache  # the kernel keeps the table's address, so it must never be freed
def parts(session: str) -> Any:
    """A NumPy table in nanoseconds, with a row for each stretch in which the market is open.

    Its columns are the stretch's open and close, then its session's. A break makes two stretches.
    """
    import numpy as np

    hours = read_hours(session)
    # A row for each session: its open, the start and end of each break, and its close.
    edges = np.array(_from_hours(hours) if hours else _from_calendar(session)[0])
    edges[:-1] = np.minimum(edges[:-1], edges[1:, :1])
    whole = np.repeat(edges[:, [0, -1]], edges.shape[1] // 2, axis=0)
    table = np.column_stack([edges.reshape(-1, 2), whole])
    return np.ascontiguousarray(table[table[:, 0] < table[:, 1]])


def _from_hours(hours: Hours) -> list[list[int]]:
    first = datetime.combine(_FIRST_DAY, time(), hours.zone)
    midnights = [first + timedelta(days) for days in range((_LAST_DAY - _FIRST_DAY).days)]
    edges = [edge for part in hours.parts for edge in part]
    return [[int((day + edge).timestamp()) * SECOND for edge in edges] for day in midnights]


@functools.cache
def _from_calendar(session: str) -> tuple[Any, ZoneInfo]:
    import numpy as np

    if name := _exchange_name(session):
        calendar = _exchange_calendar(name)
        schedule = calendar.schedule
    else:
        calendar = _library("pandas_market_calendars").get_calendar(session)
        schedule = calendar.schedule(_FIRST_DAY, _LAST_DAY)
        schedule = schedule.rename(columns={"market_open": "open", "market_close": "close"})
        if calendar.name == "FOREX":  # it lists a session that ends on Sunday as the week opens
            schedule = schedule[schedule.index.day_of_week != _SUNDAY]
    opens, pauses, resumes, closes = (
        schedule.get(column, schedule["close"]).to_numpy("M8[ns]").view("i8")
        for column in ("open", "break_start", "break_end", "close")
    )
    has_break = (opens < pauses) & (pauses < resumes) & (resumes < closes)
    breaks = np.where(has_break, [pauses, resumes], closes)
    return np.column_stack([opens, *breaks, closes]), ZoneInfo(str(calendar.tz))


def _exchange_calendar(name: str) -> Any:
    """Beyond the years for which holidays are recorded, it has the usual hours on every weekday."""
    library = _library("exchange_calendars")
    with contextlib.suppress(ValueError):  # it has such bounds
        return library.get_calendar(name, _FIRST_DAY, _LAST_DAY)
    recorded = type(library.get_calendar(name))
    no_bounds = dict.fromkeys(("bound_min", "bound_max"), classmethod(lambda _: None))
    return type(name, (recorded,), no_bounds)(_FIRST_DAY, _LAST_DAY)
