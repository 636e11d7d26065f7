"""A file of signals, whose times and numbers are read as those of bars are."""

from collections.abc import Collection
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.columns import Columns
from streamlabel.files.header import Layout
from streamlabel.files.layout import find_time
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import concatenate
from streamlabel.files.side_tables import read_side_tables
from streamlabel.files.sources import Paths, find_files
from streamlabel.files.stamps import TimeColumn
from streamlabel.names import listed
from streamlabel.schema import BAR
from streamlabel.tables import signals
from streamlabel.tables.table import Table
from streamlabel.times import parse_zone

_SIDE_WORDS = dict(BAR["side"].values.words)


class SignalFile(NamedTuple):
    rows: pa.Table
    table: Table

    def rows_without(self, symbols: Collection[str]) -> pa.Table:
        codes = [code for code, symbol in enumerate(self.table.symbols) if symbol in symbols]
        if not codes:
            return self.rows
        return self.rows.filter(~np.isin(self.table.symbol_codes(), codes))


def read_signals(
    source: Paths, *, timezone: str | tzinfo | None = None, dayfirst: bool | None = None
) -> pd.DataFrame:
    """The signals in files, for `label`. Their times keep the file's zone, or its lack of one.

    Args:
        timezone: the zone of times that have none.
        dayfirst: whether 01/02/2024 is in February, where the file does not show.
    """
    options: dict[str, Any] = {"timezone": timezone, "dayfirst": dayfirst}
    frame: pd.DataFrame = read_signal_file(source, ReadOptions(**options)).rows.to_pandas()
    return frame


def read_signal_file(paths: Paths, options: ReadOptions, timezone: str | None = None) -> SignalFile:
    """The bars' `options` settle what the file leaves open. `timezone` is the signals' own."""
    own = ReadOptions(dayfirst=options.dayfirst, timezone=timezone or options.timezone)
    tables = read_side_tables(find_files(paths), lambda layout: _read(layout, own, options.decimal))
    if not tables:
        raise InputError(f"{paths}: there are no signals in it")
    kinds = [table["time"].type for table in tables]
    if len({kind.tz is None for kind in kinds}) > 1:
        raise InputError(f"{paths}: only some of the times have a zone; give --signals-timezone")
    rows = concatenate([t.set_column(0, "time", t["time"].cast(kinds[0])) for t in tables])
    return SignalFile(rows, signals.read_signals(rows))


def _read(layout: Layout, options: ReadOptions, decimal: str | None) -> list[pa.Table]:
    if not find_time(layout):
        raise InputError(f"there is no time among {listed(layout.names)}")
    words = {place: layout.words[place] for place in layout.unused() if layout.names[place]}
    fields, features = signals.find_signal_fields(layout.names, words)
    if any(layout.names[place] == "time" for place in features):
        raise InputError("it has a second time column, named 'time': keep one of them")
    times = TimeColumn(layout, options, [fields["side"]], "a side", _is_side)
    columns = Columns.of(layout, layout.of_numbers(list(words)), in_doubt=decimal)
    tables = []
    for whole in layout.scan([*times.types, *words]):
        batch, stamps = times.read(whole)
        if not len(batch.lines):
            continue
        utc = times.to_utc(batch, stamps, np.arange(len(batch.lines)), backward=False, ties=True)
        kind = pa.timestamp("ns", parse_zone(times.zone) if times.zone else None)
        found = {place: columns.feature(batch, place) for place in features}
        for name, place in fields.items():
            if name == "symbol":
                found[place] = pc.utf8_trim_whitespace(
                    columns.plain(batch, place).cast(pa.string())
                )
            else:
                found[place] = columns.term(batch, name, place)
        named = {layout.names[place]: found[place] for place in words}
        tables.append(pa.table({"time": pa.array(utc, kind), **named}))
    return tables


def _is_side(cell: str) -> bool:
    return cells.is_number(cell) or cell.lower() in _SIDE_WORDS
