"""Local times to UTC."""

import re
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.files.options import parse_zone
from streamlabel.schema import MISSING
from streamlabel.times import DAY

Ints = NDArray[np.int64]
#: Stands for a stamp that is missing or cannot be read. It is NumPy's NaT.
NO_STAMP = MISSING


class Stamps(NamedTuple):
    values: Ints
    #: The zone whose wall clock the values show, "" if unsaid, or None if they are UTC.
    zone: str | None


def zone_in_name(column: str) -> str | None:
    """The zone in a column name such as "Time (EET)" or "Europe/Amsterdam"."""
    match = re.search(r"\(([^()]+)\)$|^[A-Z]\w+/[A-Z]\w+$", column[:100])
    if match is None:
        return None
    try:
        parse_zone(name := match[1] or match[0])
    except ValueError:
        return None
    return name


def zone_of_stamps(column: Any, example: str) -> str:
    """The zone of a column's type, or else the offset that its `example` ends in, or else UTC."""
    if offset := re.search(r":\d\d(?:\.\d+)? ?(?:GMT|UTC)?([+-]\d\d(?::?\d\d)?)$", example):
        written = offset[1]
    else:
        written = "UTC"
    typed = getattr(column.type, "tz", None)
    return written if typed in (None, "UTC") else str(typed)


def _localize(local: Ints, zone: tzinfo, summer: bool) -> Ints:
    index = pd.DatetimeIndex(local.view("M8[ns]"))
    zoned = index.tz_localize(zone, np.full(len(local), summer), "NaT")
    return zoned.tz_convert(None).to_numpy().view(np.int64)


def apply_zones(values: Ints, zones: Any) -> Stamps:
    """Take off each stamp's offset. A zone with daylight saving is left to the caller."""
    known = values != NO_STAMP
    names = pc.unique(zones.filter(known)).to_pylist()
    if len(names) == 1 and (not names[0] or "/" in names[0]):
        return Stamps(values, names[0])
    for name in names:
        rows = known & np.asarray(pc.equal(zones, name).fill_null(False))
        try:
            zone = parse_zone(name)
        except ValueError:
            values[rows] = NO_STAMP
            continue
        # Summer time has an abbreviation of its own.
        values[rows] = _localize(values[rows], zone, summer=False)
    return Stamps(values, None)


class WallClock:
    """Turns local times to UTC. The order of rows tells the repeated hour of autumn apart."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, bool]] = {}

    def to_utc(self, local: Ints, zone: str, symbols: Any, backward: bool, ties: bool) -> Ints:
        """NO_STAMP for a time that the clocks skipped. `ties`: rows may share a stamp."""
        one, other = (_localize(local, parse_zone(zone), summer) for summer in (True, False))
        earlier = np.minimum(one, other)
        later = np.maximum(one, other)
        result, second_pass = (later, earlier) if backward else (earlier, later)
        for row in np.flatnonzero(one != other):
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
