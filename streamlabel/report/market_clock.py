"""Stamps as the clocks at the market showed them, and a user's times as stamps."""

from datetime import timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.charts.paths import Paths
from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.files.offsets import Offsets
from streamlabel.sessions import session_zone
from streamlabel.tables.clock import FrameClock
from streamlabel.times import DAY, SECOND, parse_zone, to_nanoseconds

_HOUR = 3600 * SECOND


class MarketClock:
    """For stamps in UTC, the zone is that of the session, or else what was `written` in a file."""

    def __init__(
        self, clock: FrameClock, prices: Paths, config: Config, written: str | Offsets | None
    ) -> None:
        self.frame = clock
        #: False if the times are plain integers.
        self.is_dated = clock.unit is not None
        self.zone: tzinfo | str | Offsets | None = clock.zone
        self._time = prices.time
        self._is_daily = _is_daily(prices)
        # Midnights in UTC are plain dates, whatever the market.
        if str(self.zone) == "UTC" and (self._time % DAY).any():
            if config.session:
                self.zone = session_zone(config.session)
            elif isinstance(written, Offsets):
                self.zone = written
            elif written:
                self.zone = self._with_summer_time(parse_zone(written))
        #: How many characters of a time's ISO text are worth showing.
        self.length = self._length()

    def stamp(self, moment: Any) -> int:
        """A time that a user gave. With no zone of its own it is in the market's."""
        if not self.is_dated:
            return to_nanoseconds(moment)
        if isinstance(moment, int | np.integer):
            # A year or a row's number would pass for nanoseconds since 1970.
            if abs(int(moment)) < DAY and moment not in self._time:
                raise InputError(f"the time {moment} is a number: write a date such as '2024-01'")
            return to_nanoseconds(moment)
        try:
            parsed = pd.Timestamp(moment)
        except (TypeError, ValueError):
            raise InputError(f"the time {moment!r:.40} is not a date such as 2024-01-31") from None
        if parsed.tzinfo is not None:
            return to_nanoseconds(parsed)
        if isinstance(self.zone, Offsets):
            return self.zone.utc(to_nanoseconds(parsed))
        return to_nanoseconds(parsed.tz_localize(self.zone, True, "shift_forward"))

    def local(self, stamps: Column) -> Column:
        """Without a zone."""
        if not self.is_dated:
            return stamps
        if isinstance(self.zone, Offsets):
            return self.zone.local(stamps).view("M8[ns]")
        return wall_times(pd.Series(FrameClock("ns", self.zone).times(stamps)))

    def page_times(self, stamps: Column) -> Column:
        """Local milliseconds, which a browser's numbers hold exactly. Integers stay as given."""
        if not self.is_dated:
            return stamps
        return self.local(stamps).astype("M8[ms]").view(np.int64)

    def text(self, stamp: int) -> str:
        """With the zone, if the hour shows."""
        if not self.is_dated:
            return str(stamp)
        (time,) = self.local(np.array([stamp]))
        text = str(time).replace("T", " ")[: self.length]
        if " " in text and self.zone is not None:
            return f"{text} {self.zone}"
        return text

    def outside(self, focus: int | None, stamps: Column) -> str | None:
        """A sentence, if the stamp `focus` is not within the span of these."""
        if focus is None or stamps.min() <= focus <= stamps.max():
            return None
        side = "before the first" if focus < stamps.min() else "after the last"
        edge = self.text(int(np.clip(focus, stamps.min(), stamps.max())))
        return f"The focus, {self.text(focus)}, is {side} bar, which is that of {edge}."

    def _with_summer_time(self, zone: tzinfo) -> tzinfo:
        """A file's first offset may be winter's, by which summer's midnights are 23:00."""
        if isinstance(zone, timezone) and self._is_daily:
            offset = zone.utcoffset(None)
            since_midnight = (self._time + int(offset.total_seconds()) * SECOND) % DAY
            if (since_midnight == 23 * _HOUR).any() and (since_midnight == 0).any():
                return timezone(offset + timedelta(hours=1))
        return zone

    def _length(self) -> int:
        # Late in the UTC day it may be the next one at the market, so there the hour shows.
        is_date_sure = str(self.zone) != "UTC" or (self._time % DAY < 10 * _HOUR).all()
        if self._is_daily and is_date_sure:
            return len("2024-01-31")
        if (self._time % SECOND).any():
            return len("2024-01-31 09:30:00.000")
        if (self._time % (60 * SECOND)).any():
            return len("2024-01-31 09:30:00")
        return len("2024-01-31 09:30")


def _is_daily(prices: Paths) -> bool:
    is_far = np.diff(prices.time) > 20 * _HOUR
    starts = prices.bounds[(prices.bounds > 0) & (prices.bounds < len(prices.time))]
    is_far[starts - 1] = True
    return bool(is_far.all())


def wall_times(times: "pd.Series[Any]") -> Column:
    if isinstance(times.dtype, pd.DatetimeTZDtype):
        times = times.dt.tz_localize(None)
    return times.to_numpy()
