"""Calendars against exchange_calendars, and hours that have breaks."""

import exchange_calendars
import numpy as np
import pandas as pd
import pandas_market_calendars
import pytest

import streamlabel as sl
from streamlabel import sessions
from tests import reference_clock
from tests.markets import FIXED

YEAR = 2024
SHARED = sorted({*exchange_calendars.get_calendar_names()} - {"CFE"})
ALIASES = exchange_calendars.aliases_to_names()
SHANGHAI = "09:00-10:15,10:30-11:30,13:30-15:00 Asia/Shanghai"


def local_parts(session, first, last):
    parts = sessions.parts(session)[:, :2]
    start, end = (pd.Timestamp(day, tz=sessions.session_zone(session)) for day in (first, last))
    own = parts[(parts[:, 1] > start.value) & (parts[:, 0] < end.value)]
    return [
        " to ".join(pd.Timestamp(edge, tz=start.tz).strftime("%a %H:%M") for edge in part)
        for part in own.tolist()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_every_calendar_agrees_with_exchange_calendars(name):
    expected = np.array(reference_clock.parts_in(ALIASES.get(name, name), YEAR))
    found = sessions.parts(sessions.check_session(name))
    assert found[-1, 0] > sessions.LATEST
    within = (expected[0, 0] <= found[:, 0]) & (found[:, 0] <= expected[-1, 0])
    assert found[within].tolist() == expected.tolist()


@pytest.mark.slow
def test_every_other_calendar_is_in_order_and_shut_on_saturday_noon():
    names = {*pandas_market_calendars.get_calendar_names()} - {*SHARED}
    by_kind = {type(pandas_market_calendars.get_calendar(name)): name for name in sorted(names)}
    for name in sorted({*by_kind.values()} - {"EUREX_PrePost"}):
        parts = sessions.parts(sessions.check_session(name))
        assert (np.diff(parts[:, :2].ravel()) >= 0).all(), name
        assert local_parts(name, "2024-03-09 12:00", "2024-03-09 23:00") == [], name


@pytest.mark.parametrize(
    ("session", "first", "last", "expected"),
    [
        ("XKRX", "2024-03-04", "2024-03-05", ["Mon 09:00 to Mon 15:30"]),
        ("XKRX", "2024-11-14", "2024-11-15", ["Thu 10:00 to Thu 16:30"]),  # the day of the exam
        ("XSGO", "2024-07-01", "2024-07-02", ["Mon 09:30 to Mon 16:00"]),
        ("HKEX", "2024-12-24", "2024-12-25", ["Tue 09:30 to Tue 12:00"]),
        ("CFE", "2024-07-03", "2024-07-04", ["Wed 08:30 to Wed 12:15"]),
        ("FOREX", "2024-03-08", "2024-03-11", ["Thu 17:00 to Fri 17:00", "Sun 17:00 to Mon 17:00"]),
        (
            "21:00-02:30, 09:00-11:30 Asia/Shanghai",
            "2024-03-05",
            "2024-03-05 12:00",
            ["Mon 21:00 to Tue 02:30", "Tue 09:00 to Tue 11:30"],
        ),
    ],
)
def test_known_days(session, first, last, expected):
    assert local_parts(sl.Config(session=session).session, first, last) == expected


@pytest.mark.parametrize(
    ("session", "message"),
    [
        ("eurex_prepost", "ignores summer time"),
        ("09:00-12:00,11:00-15:00 Asia/Tokyo", "follow one another"),
        ("12:30-15:30,09:00-13:00 Asia/Tokyo", "follow one another"),
        ("21:00-02:30,01:00-05:00 Asia/Tokyo", "follow one another"),
        ("09:00-11:30,12:30-15:30", "time zone"),
        (",".join(f"{hour}:00-{hour}:30" for hour in range(13)) + " UTC", "up to 12 parts"),
    ],
)
def test_sessions_that_cannot_be_right_are_refused(session, message):
    with pytest.raises(sl.ConfigError, match=message):
        sl.Config(session=session)


def test_breaks_are_no_holes_and_end_no_window():
    minutes = pd.date_range("2024-03-04", "2024-03-06", freq="min", tz="Asia/Shanghai")
    bars = pd.Series(100.0, minutes)
    spans = [("09:01", "10:15"), ("10:31", "11:30"), ("13:31", "15:00")]
    bars = pd.concat(bars.between_time(*span) for span in spans).sort_index()
    rules = {"session": SHANGHAI, "stamped": "close", "interval": "1min", "horizon": 0, **FIXED}
    labels = sl.label(bars, **rules)
    assert len(labels) == len(bars) - 2
    assert set(labels["end"].dt.strftime("%H:%M")) == {"15:00"}

    holed = sl.label(bars.drop(pd.Timestamp("2024-03-04 10:31+08:00")), **rules, unresolved=True)
    assert (holed["reason"] == "gap").sum() == 75
