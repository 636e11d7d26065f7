"""A file of signals, whose times and numbers are read as those of bars are."""

from contextlib import ExitStack
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.errors import InputError, SignalError
from streamlabel.files import cells
from streamlabel.files.columns import Columns
from streamlabel.files.formats import open_grid
from streamlabel.files.formats.grid import Grid
from streamlabel.files.header import find_table
from streamlabel.files.layout import find_time
from streamlabel.files.numbers import as_trimmed_text, find_decimal_mark
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import concatenate
from streamlabel.files.reader import naming_faults
from streamlabel.files.sources import Paths, find_files, open_sources
from streamlabel.files.stamps import StampFormat
from streamlabel.files.zones import NO_STAMP, WallClock
from streamlabel.names import candidates, listed
from streamlabel.tables import signals
from streamlabel.tables.table import Table


class SignalFile(NamedTuple):
    rows: pa.Table
    table: Table
    #: Its times were written without a zone, and have been taken as UTC.
    lacks_zone: bool

    def check_zone(self, zone_of_bars: str) -> None:
        if self.lacks_zone and zone_of_bars != "UTC":
            raise SignalError("signals: their times have no zone, as the bars' do: give --timezone")


def read_signals(
    source: Paths, *, timezone: str | tzinfo | None = None, dayfirst: bool | None = None
) -> pd.DataFrame:
    """The signals in files, with times in UTC, for `label`. The options are as for `read_bars`."""
    options: dict[str, Any] = {"timezone": timezone, "dayfirst": dayfirst}
    frame: pd.DataFrame = read_signal_file(source, ReadOptions(**options)).rows.to_pandas()
    return frame


def read_signal_file(paths: Paths, options: ReadOptions) -> SignalFile:
    """Of the bars' `options`, the zone and the order of day and month count."""
    own = ReadOptions(dayfirst=options.dayfirst, timezone=options.timezone)
    tables: list[pa.Table] = []
    lacks_zone = False
    with ExitStack() as cleanup:
        for source in open_sources(find_files(paths), cleanup):
            with naming_faults(source):
                lacks_zone |= _read(open_grid(source, own), own, tables)
    if not tables:
        raise InputError(f"{paths}: there are no signals in it")
    rows = concatenate(tables)
    return SignalFile(rows, signals.read_signals(rows), lacks_zone)


def _read(grid: Grid, options: ReadOptions, tables: list[pa.Table]) -> bool:
    layout = find_table(grid, options)
    if layout is None:
        return False
    if not find_time(layout):
        raise InputError(f"there is no time among {listed(layout.names)}")
    times = StampFormat(layout, options)
    others = [place for place in layout.unused() if layout.names[place]]
    words = {place: layout.words[place] for place in others}
    symbols = candidates("symbol", words)[:1]
    numbers = [cell for place in others for cell in layout.values(place) if cells.is_number(cell)]
    columns = Columns(layout, find_decimal_mark([numbers]), grid.typed)
    lacks_zone = False
    for batch in layout.scan(list(range(len(layout.names)))):
        filled = [
            np.asarray(as_trimmed_text(batch.columns[p]).is_valid())
            for p in (layout.time, *symbols)
        ]
        batch = batch.filter(np.any(filled, axis=0))
        if not len(batch.lines):
            continue
        clock = None if layout.clock is None else batch.columns[layout.clock]
        stamps, zone = times.parse(batch.columns[layout.time], clock)
        lacks_zone |= zone == "" and not options.timezone
        zone = options.timezone if zone == "" else zone
        if zone and stamps.min() != NO_STAMP:
            stamps = WallClock().to_utc(stamps, zone, np.arange(len(stamps)), False, True)
        if stamps.min() == NO_STAMP:
            raise columns.fault(batch, layout.time, stamps.argmin(), times.objection)
        found = {"time": pa.array(stamps, pa.timestamp("ns", "UTC"))}
        for place in others:
            if place in symbols:
                column = pc.utf8_trim_whitespace(batch.columns[place].cast(pa.string()))
            elif words[place] == "horizon":
                column = columns.field(batch, "horizon", place)
            else:
                column = columns.feature(batch, place)
            found[layout.names[place]] = column
        tables.append(pa.table(found))
    return lacks_zone
