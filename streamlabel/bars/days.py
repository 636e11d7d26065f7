"""Bars of a day or more, whose days are those of a zone or a session.

The builder counts from 1970 UTC, so each trade is handed to it at the UTC midnight of its own day.
"""

from datetime import tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamlabel import sessions
from streamlabel.bars.builder import BarBuilder, BuiltBar
from streamlabel.bars.spec import BarSpec
from streamlabel.engine.columns import Column
from streamlabel.tables.zones import day_starts
from streamlabel.times import DAY, SECOND
from streamlabel.trade_sides import ABSENT


class LocalDays(NamedTuple):
    zone: tzinfo

    def of(self, times: Column) -> tuple[Column, Column]:
        """Each time's day, and whether it has one."""
        local = pd.DatetimeIndex(times, tz="UTC").tz_convert(self.zone).tz_localize(None)
        return local.to_numpy().view(np.int64) // DAY * DAY, np.full(len(times), True)

    def starts(self, days: Column) -> Column:
        """When each day begins."""
        return day_starts(days, self.zone)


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


class DayBuilder(BarBuilder):
    """Builds such bars of single trades, whose times are nanoseconds."""

    def __init__(self, spec: str, days: LocalDays | SessionDays) -> None:
        super().__init__(spec)
        self._days = days
        self._ask = lru_cache(maxsize=64)(lambda time: days.of(np.array([time])))

    def update(
        self,
        symbol: str,
        time: Any,
        price: float,
        size: float | None,
        trade_id: int | None = None,
        side: float = ABSENT,
    ) -> BuiltBar | None:
        day, is_inside = self._day_of(time)
        if not is_inside:
            return None
        return self._stamped(super().update(symbol, day, price, size, trade_id, side))

    def advance(self, symbol: str, time: int) -> BuiltBar | None:
        return self._stamped(super().advance(symbol, self._day_after(time) - 1))

    def complete_until(self, time: int) -> int:
        unfinished = super().complete_until(self._day_after(time) - 1) + 1
        return min(time, self._start_of(unfinished) - 1)

    def _day_of(self, time: int) -> tuple[int, bool]:
        # Days begin and end on whole seconds, so all later moments of a second are alike.
        rest = time % SECOND
        days, inside = self._ask(time - rest + min(rest, 1))
        return int(days[0]), bool(inside[0])

    def _day_after(self, time: int) -> int:
        """The first that can have a trade after this time."""
        day, is_inside = self._day_of(time + 1)
        return day if is_inside else day + DAY

    def _start_of(self, day: int) -> int:
        return int(self._days.starts(np.array([day]))[0])

    def _stamped(self, bar: BuiltBar | None) -> BuiltBar | None:
        if bar is not None:
            bar.time = self._start_of(bar.time)
        return bar
