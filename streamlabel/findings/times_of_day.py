"""What the bars' times of day say of the session."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from streamlabel import sessions
from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns
from streamlabel.tables import hours
from streamlabel.tables.table import Table
from streamlabel.times import DAY, HOUR

#: So many bars show at what times of day a market trades.
_FIRST_BARS = 50_000
_HALF_HOUR = HOUR // 2


def misfit(table: Table, config: Config) -> dict[str, dict[str, Any]]:
    """The kind of finding, with its figures, if the stamps fit the session better another way."""
    if not config.session or table.clock.unit is None:
        return {}
    if doubt := hours.doubt_of_zone(table, config):
        return {"time_zone": {"doubt": doubt, "zone": sessions.session_zone(config.session)}}
    other = "close" if config.stamped == "open" else "open"
    stamps, _ = hours.sample(table)
    outside = partial(hours.are_outside, stamps, config.session)
    if len(np.unique(stamps[outside(config.stamped)])) > 1 and not outside(other).any():
        return {"stamped": {"other": other}}
    return {}


def are_regular(stamps: Iterable[int]) -> bool:
    """Whether most lie within two hours of the day. A thin market's pauses end at any hour."""
    by_hour = np.bincount([stamp // HOUR % 24 for stamp in stamps], None, 24)
    return bool(2 * (by_hour + np.roll(by_hour, 1)).max() > by_hour.sum())


class QuietHours:
    """Regular hours cannot be known without the market's name, but the volume hints at them."""

    def __init__(self) -> None:
        #: For each half hour of the day.
        self._bars, self._volume = np.zeros((2, DAY // _HALF_HOUR))

    def add(self, bars: BarColumns) -> None:
        if "volume" in bars.fields:
            first = slice(_FIRST_BARS - int(self._bars.sum()))
            halves = bars.fields["time"][first] % DAY // _HALF_HOUR
            volume = np.fmax(bars.fields["volume"][first], 0)
            self._bars += np.bincount(halves, None, len(self._bars))
            self._volume += np.bincount(halves, volume, len(self._bars))

    def words(self) -> str:
        order = np.argsort(self._volume / np.maximum(self._bars, 1))
        quiet = self._bars[order][10 * self._volume[order].cumsum() < self._volume.sum()].sum()
        if not quiet:
            return ""
        share = quiet / self._bars.sum()
        return f"; {share:.0%} lie at times of day that together have under a tenth of the volume"
