"""Local times to UTC."""

from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.schema import MISSING
from streamlabel.times import DAY, parse_zone


class Stamps(NamedTuple):
    #: Nanoseconds. MISSING, which is NumPy's NaT, where there is none or it cannot be read.
    values: Column
    #: The zone whose wall clock the values show, "" if unsaid, or None if they are UTC.
    zone: str | None


def _localize(local: Column, zone: tzinfo, summer: bool, skipped: Any = "NaT") -> Column:
    index = pd.DatetimeIndex(local.view("M8[ns]"))
    zoned = index.tz_localize(zone, np.full(len(local), summer), skipped)
    return np.asarray(zoned.tz_convert(None).to_numpy().view(np.int64))


def day_starts(days: Column, zone: tzinfo) -> Column:
    """The first instant of each day, also where the clocks skip midnight or repeat it."""
    return _localize(days, zone, True, "shift_forward")


def readings(local: Column, zone: tzinfo) -> tuple[Column, Column]:
    """The earlier and the later instant that each time may mean. MISSING if it was skipped."""
    if not (local[local != MISSING] % DAY).any():  # plain dates
        return day_starts(local, zone), day_starts(local, zone)
    one, other = (_localize(local, zone, summer) for summer in (True, False))
    return np.minimum(one, other), np.maximum(one, other)


def apply_zones(values: Column, zones: Any) -> Stamps:
    """Take off each stamp's offset. A zone with daylight saving is left to the caller."""
    known = values != MISSING
    names = pc.unique(zones.filter(known)).to_pylist()
    if names == [""]:
        return Stamps(values, "")
    for name in names:
        rows = known & np.asarray(pc.equal(zones, name).fill_null(False))
        try:
            zone = parse_zone(name)
        except ValueError:
            values[rows] = MISSING
            continue
        if names == [name] and "/" in name:
            return Stamps(values, name)
        # Summer time has an abbreviation of its own.
        values[rows] = _localize(values[rows], zone, summer=False)
    return Stamps(values, None)


class WallClock:
    """Turns local times to UTC. The order of rows tells the repeated hour of autumn apart."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, bool]] = {}

    def to_utc(self, local: Column, zone: str, symbols: Any, backward: bool, ties: bool) -> Column:
        """MISSING for a time that the clocks skipped. `ties`: rows may share a stamp."""
        earlier, later = readings(local, parse_zone(zone))
        result, second_pass = (later, earlier) if backward else (earlier, later)
        for row in np.flatnonzero(earlier != later):
            symbol = int(symbols[row])
            time = int(-local[row] if backward else local[row])
            last, turned = self._last.get(symbol, (time - DAY, False))
            if abs(time - last) >= DAY:
                turned = False
            elif time < last or (time == last and not ties):
                turned = True
            self._last[symbol] = time, turned
            if turned:
                result[row] = second_pass[row]
        return result
