"""Time as the rules' markets count it, without their nights, breaks and weekends."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache

import numpy as np

from streamlabel import sessions
from streamlabel.config import Config
from streamlabel.times import DAY, SECOND, duration_nanoseconds

_SATURDAY = 5
#: By so much a change of the clocks lengthens a day.
_HOUR = DAY // 24


class _Session:
    def __init__(self, name: str) -> None:
        parts = sessions.parts(name)
        self._opens = parts[:, 0].copy()
        self._closes = parts[:, 1].copy()
        self._lengths = self._closes - self._opens
        if hours := sessions.read_hours(name):
            # Plain hours do not say on which days the market is open.
            last_seconds = ((self._closes - 1) // SECOND).tolist()
            days = [datetime.fromtimestamp(last, hours.zone).weekday() for last in last_seconds]
            self._lengths[np.array(days) >= _SATURDAY] = 0
        self._before = np.cumsum(self._lengths) - self._lengths

    def has(self, moment: int) -> bool:
        return bool(self._opens[(part := self._part(moment))] <= moment < self._closes[part])

    def open_until(self, moment: int) -> int:
        """For how long it has been open in all."""
        part = self._part(moment)
        into = max(moment - int(self._opens[part]), 0)
        return int(self._before[part]) + min(into, int(self._lengths[part]))

    def _part(self, moment: int) -> int:
        """The last that has opened."""
        return max(int(self._opens.searchsorted(moment, "right")) - 1, 0)


_session = cache(_Session)


def _elapsed(config: Config, since: int, until: int) -> int:
    if config.session is None:
        return until - since
    session = _session(config.session)
    return session.open_until(until) - session.open_until(since)


class MarketHours:
    def __init__(self, configs: Sequence[Config]) -> None:
        self._configs = configs
        self._intervals = [(c, duration_nanoseconds(c.interval)) for c in configs if c.interval]
        #: The shortest `interval` of any rules, or 0.
        self.interval = min((interval for _, interval in self._intervals), default=0)

    def elapsed(self, since: int, until: int) -> int:
        """For how long the market was open meanwhile, under the rules that say the longest."""
        return max(_elapsed(config, since, until) for config in self._configs)

    def is_open(self, stamp: int) -> bool:
        """Whether a bar with this stamp counts under any rules."""
        return any(
            config.session is None
            or _session(config.session).has(stamp - (config.stamped == "close"))
            for config in self._configs
        )

    def expects_bar_between(self, earlier: int, later: int) -> bool:
        """Whether some rules have an `interval` by which one is due."""
        for config, interval in self._intervals:
            longest = interval + _HOUR if interval >= DAY else interval
            if later - earlier > longest and _elapsed(config, earlier, later) > longest:
                return True
        return False
