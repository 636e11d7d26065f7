"""Whether a whole table's stamps fit the session as the settings read them."""

import numpy as np
import pandas as pd

from streamlabel import sessions
from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.errors import InputError, SignalError
from streamlabel.tables.table import Table

_SAMPLE = 8192
#: Fewer stamps than this outside the session show nothing.
_FEWEST = 10
_GOLDEN = (5**0.5 - 1) / 2


def check_bars(bars: Table, config: Config) -> None:
    """Raises InputError for stamps with no zone that are plainly the market's own."""
    if (bars.clock.zone is None or bars.lacks_zone) and (doubt := doubt_of_zone(bars, config)):
        raise InputError(f"the bars' stamps have no zone, and {doubt}. {_advice(config)}")


def check_signals(signals: Table, config: Config) -> None:
    """Raises SignalError for times with no zone that are plainly the market's own."""
    if signals.clock.zone is None and (doubt := doubt_of_zone(signals, config)):
        raise SignalError(f"signals: their times have no zone, and {doubt}. {_advice(config)}")


def _advice(config: Config) -> str:
    zone = sessions.session_zone(str(config.session))
    return (
        f"Give their zone, by tz_localize('{zone}') on a frame, or for a file by "
        f"--timezone {zone} (timezone= in Python)"
    )


def sample(table: Table) -> tuple[Column, Column]:
    """Stamps in nanoseconds, and their volumes: outside its session a market trades little."""
    rows = np.arange(min(len(table.time), _SAMPLE))
    if len(table.time) > _SAMPLE:  # a fixed stride could keep meeting one time of day
        rows = np.sort((rows * _GOLDEN % 1 * len(table.time)).astype(np.int64))
    counts = table.time[rows]
    tick = table.clock.tick
    rows = rows[(sessions.EARLIEST // tick <= counts) & (counts < sessions.LATEST // tick)]
    weights = np.ones(len(rows))
    if "volume" in table.fields:
        volume = np.nan_to_num(table.fields["volume"][rows], posinf=0).clip(0)
        if volume.any():
            weights = volume
    return table.time[rows] * tick, weights


def are_outside(stamps: Column, session: str, stamped: str) -> Column:
    parts = sessions.parts(session)
    if stamped == "close":
        stamps = stamps - 1
    next_to_close = np.searchsorted(parts[:, 1], stamps, "right").clip(max=len(parts) - 1)
    return np.asarray(stamps < parts[next_to_close, 0])


def doubt_of_zone(table: Table, config: Config) -> str | None:
    """If the stamps, which count as UTC, fit the session far better on the market's own clock."""
    session, stamped = config.session, config.stamped
    if (
        session is None
        or table.clock.unit is None
        or str(table.clock.zone or "UTC").upper() != "UTC"
    ):
        return None
    stamps, weights = sample(table)
    outside = are_outside(stamps, session, stamped)
    lost = weights[outside].sum()
    if np.count_nonzero(outside) < _FEWEST or lost < 0.05 * weights.sum():
        return None
    zone = sessions.session_zone(session)
    local = pd.DatetimeIndex(stamps.view("M8[ns]")).tz_localize(
        zone, ambiguous=np.full(len(stamps), False), nonexistent="shift_forward"
    )
    if 3 * weights[are_outside(local.to_numpy("M8[ns]").view("i8"), session, stamped)].sum() > lost:
        return None
    return f"look like the time in {zone}: as UTC, {outside.mean():.0%} lie outside the session"
