"""Bars of a day or more, whose days are those of a zone or a session.

The builder counts from 1970 UTC, so each trade is handed to it at the UTC midnight of its own day.
"""

from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamlabel import sessions
from streamlabel.bars.spec import BarSpec
from streamlabel.engine.columns import Column
from streamlabel.times import DAY


class LocalDays(NamedTuple):
    zone: tzinfo

    def of(self, times: Column) -> tuple[Column, Column]:
        """Each time's day, and whether it has one."""
        local = pd.DatetimeIndex(times, tz="UTC").tz_convert(self.zone).tz_localize(None)
        return local.to_numpy().view(np.int64) // DAY * DAY, np.full(len(times), True)

    def starts(self, days: Column) -> Column:
        """When each day begins."""
        earlier = np.full(len(days), True)
        local = pd.DatetimeIndex(days).tz_localize(self.zone, earlier, "shift_forward")
        return np.asarray(local.tz_convert(None).to_numpy().view(np.int64))


class SessionDays:
    """The same for sessions, which are numbered. A time outside them has no day."""

    def __init__(self, session: str) -> None:
        self._opens, self._closes = np.unique(sessions.parts(session)[:, 2:], axis=0).T

    def of(self, times: Column) -> tuple[Column, Column]:
        numbers = np.searchsorted(self._opens, times, "right") - 1
        # The closing auction is stamped at the close itself.
        return numbers * DAY, (numbers >= 0) & (times <= self._closes[numbers])

    def starts(self, days: Column) -> Column:
        return np.asarray(self._opens[days // DAY])


def days_of(
    spec: BarSpec, zone: tzinfo | None, session: str | None
) -> LocalDays | SessionDays | None:
    """Whose days such bars follow, unless those of UTC."""
    if spec.kind != "time" or spec.size % DAY:
        return None
    if session and spec.size == DAY:
        return SessionDays(session)
    return LocalDays(zone) if zone else None
