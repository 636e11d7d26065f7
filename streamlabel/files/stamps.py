"""The times of a file's rows, whether those are bars, trades, signals or actions."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.files import cells
from streamlabel.files.formats.grid import Batch
from streamlabel.files.header import Layout
from streamlabel.files.options import ReadOptions
from streamlabel.files.sources import LineError
from streamlabel.names import OHLCV, plain
from streamlabel.schema import MISSING
from streamlabel.tables.dates import DateFormat
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.zones import Stamps, WallClock
from streamlabel.times import is_zone

_TOTALS = re.compile(r"(?i)(grand )?(totals?|sum|average|mean|highest|lowest)\b")
#: As in "Time (EET)" or "Europe/Amsterdam".
_ZONE_IN_NAME = re.compile(r"(?<=\()[^()]+(?=\)$)|^[A-Z]\w+/[A-Z]\w+$")


class TimeColumn:
    """Reads a table's times, batch by batch, and leaves out the rows that are only notes.

    A row needs a time if it has a `value`, such as "a price": a cell at one of the `places` for
    which `is_value` holds.
    """

    def __init__(
        self,
        layout: Layout,
        options: ReadOptions,
        places: Iterable[int],
        value: str = "a price",
        is_value: Callable[[str], object] = cells.is_number,
    ) -> None:
        self._layout = layout
        self._timezone = options.timezone
        self._places = list(places)
        self._value = value
        self._is_value = is_value
        self._format = DateFormat(
            [layout.day] if layout.day else layout.values(layout.time),
            lambda: (batch.columns[layout.time] for batch in layout.scan([layout.time])),
            options.dayfirst,
            None if layout.day else options.date_format,
            layout.conventions.day,
        )
        self._wall_clock = WallClock()
        #: The columns to ask the grid for.
        self.types = {} if layout.day else {layout.time: self._format.type}
        self._clock_digits = 0
        if layout.clock is not None:
            self.types[layout.clock] = pa.string()
            self._clock_digits = _clock_digits(layout.values(layout.clock))
        #: The zone or offset of the times: "" if they have none, and None until some are read.
        self.zone: str | None = None

    def read(self, batch: Batch) -> tuple[Batch, Stamps]:
        """The rows that have a time, and those times as they are written."""
        layout = self._layout
        if layout.day:
            batch.columns[layout.time] = pa.chunked_array([pa.repeat(layout.day, len(batch.lines))])
        column = batch.columns[layout.time]
        if layout.clock is None:
            stamps = self._format.parse(column)
        else:
            clock = batch.columns[layout.clock]
            stamps = self._format.parse_apart(column, clock, self._clock_digits)
        if stamps.values.min(initial=0) != MISSING:
            return batch, stamps
        timed = stamps.values != MISSING
        self._refuse_other_header(batch.filter(~timed))
        self._refuse_values(batch.filter(~timed))
        return batch.filter(timed), Stamps(stamps.values[timed], stamps.zone)

    def to_utc(
        self, batch: Batch, stamps: Stamps, symbols: Column, backward: bool, ties: bool
    ) -> Column:
        """Times with no zone stay as they are. The other arguments are `WallClock.to_utc`'s."""
        place = self._layout.time
        values, zone = stamps
        if zone == "":
            named = _ZONE_IN_NAME.search(self._layout.names[place][:100])
            zone = self._timezone or (named[0] if named and is_zone(named[0]) else "")
        if self.zone is None:
            self.zone = self._timezone or (self._written_zone(batch) if zone is None else zone)
        if zone:
            values = self._wall_clock.to_utc(values, zone, symbols, backward, ties)
            if values.min() == MISSING:
                cause = f"does not exist in {zone}, where the clocks skipped it"
                raise self._layout.fault(batch, place, values.argmin(), cause)
        return values

    def _written_zone(self, batch: Batch) -> str:
        typed = getattr(batch.columns[self._layout.time].type, "tz", None)
        return self._format.written_zone if typed in (None, "UTC") else str(typed)

    def _refuse_values(self, untimed: Batch) -> None:
        """Blank rows, notes and totals are skipped. Any other value needs a time."""
        layout = self._layout
        has_value = np.zeros(len(untimed.lines), bool)
        for place in self._places:
            has_value |= _cells_where(untimed.columns[place], self._is_value)
        for row in np.flatnonzero(has_value):
            texts = {p: str(column[row].as_py()).strip() for p, column in untimed.columns.items()}
            if any(map(_TOTALS.match, texts.values())):
                continue
            if cells.is_null(texts[layout.time]):
                raise LineError(int(untimed.lines[row]), f"it has {self._value} but no time")
            cause = self._format.objection
            if layout.clock is not None:
                cause = f"with {texts[layout.clock]!r:.30} {cause}"
            raise layout.fault(untimed, layout.time, row, cause)

    def _refuse_other_header(self, untimed: Batch) -> None:
        """Files that were pasted together repeat their header, perhaps in another order."""
        layout = self._layout
        names = {*OHLCV, *filter(None, layout.words)}
        for place, column in untimed.columns.items():
            if column.type == pa.string() and place not in self.types:
                own = {plain(layout.names[place]), layout.words[place]}
                for cell in column.drop_null().unique().to_pylist():
                    if plain(cell) in names and plain(cell) not in own:
                        row = pc.index(column, cell).as_py()
                        raise layout.fault(untimed, place, row, "begins a table with other columns")


def _cells_where(column: pa.ChunkedArray, holds: Callable[[str], object]) -> Column:
    text = as_trimmed_text(column)
    found = list(filter(holds, text.drop_null().unique().to_pylist()))
    return np.asarray(pc.is_in(text, pa.array(found, pa.string())))


def _clock_digits(sample: list[str]) -> int:
    """The full length of times of day without a colon: 6, 4 or 2. Otherwise 0."""
    if not sample or not all(map(str.isdigit, sample)):
        return 0
    longest = max(map(len, sample))
    return min(6, longest + longest % 2)
