"""A file of splits and dividends, and the bars on which they land."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.bars.days import LocalDays
from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.files.columns import Columns
from streamlabel.files.formats import open_grid
from streamlabel.files.formats.grid import Batch, Grid
from streamlabel.files.header import Layout, find_table
from streamlabel.files.numbers import as_trimmed_text, find_decimal_mark, parse_numbers
from streamlabel.files.options import ReadOptions, parse_zone
from streamlabel.files.ordering import with_column
from streamlabel.files.reader import naming_faults
from streamlabel.files.sources import find_files, open_sources
from streamlabel.files.stamps import StampFormat
from streamlabel.files.zones import NO_STAMP
from streamlabel.names import ALIASES, listed
from streamlabel.splits import LIKELY_SPLIT, NIGHT, moved_overnight
from streamlabel.tables.overnight import Previous
from streamlabel.tables.values import as_floats
from streamlabel.times import DAY, HOUR

_NAMES = {
    "symbol": ALIASES["symbol"],
    "day": ("exdate", "exdividenddate", "executiondate", "effectivedate", *ALIASES["time"]),
    "split": (*ALIASES["split"], "stocksplits", "splits", "ratio"),
    "new": ("splitto", "newrate", "numerator"),
    "old": ("splitfrom", "oldrate", "denominator"),
    "dividend": (*ALIASES["dividend"], "dividends", "cashamount"),
}
_CLOCK = r"[ T]\d\d?:\d\d.*$"
_RATIO = r"^(?P<new>[^:/]*?)(?:\s*(?:[:/]|-?for-?)\s*(?P<old>[^:/]+))?$"


class Action(NamedTuple):
    #: Its ex-date, as midnight UTC.
    day: int
    split: float
    dividend: float


def _spelled(symbol: str) -> str:
    """The file nvda.csv holds NVDA. Mixed case stays, since BCpC is not BCPC."""
    return symbol.upper() if symbol.islower() else symbol


class Actions:
    def __init__(self, options: ReadOptions) -> None:
        #: By symbol, or under None those of a file that names none.
        self._listed: dict[str | None, set[Action]] = defaultdict(set)
        with ExitStack() as cleanup:
            self.files = find_files(options.actions)
            for source in open_sources(self.files, cleanup):
                with naming_faults(source):
                    self._read(open_grid(source, ReadOptions()), options)

    def _read(self, grid: Grid, options: ReadOptions) -> None:
        layout = find_table(grid, ReadOptions(fields={"close": "1", "time": "ex date"}))
        if layout is None:
            return
        places = {
            role: min(found, key=lambda place: names.index(layout.words[place]))
            for role, names in _NAMES.items()
            if (found := [place for place, word in enumerate(layout.words) if word in names])
        }
        has_ratio = {"new", "old"} <= places.keys()
        if "day" not in places or not (has_ratio or places.keys() & {"split", "dividend"}):
            raise InputError(
                "actions need a date, a split or a dividend, and perhaps a symbol; "
                f"its columns are {listed(layout.names)}"
            )
        layout.time = places["day"]
        for row in layout.sample:
            row[layout.time] = re.sub(_CLOCK, "", row[layout.time])
        days = StampFormat(layout, ReadOptions(dayfirst=options.dayfirst))
        for batch in layout.scan(list(places.values())):
            self._add(batch, layout, places, days, options.decimal)

    def _add(
        self,
        batch: Batch,
        layout: Layout,
        places: dict[str, int],
        days: StampFormat,
        decimal: str | None,
    ) -> None:
        texts = {role: as_trimmed_text(batch.columns[place]) for role, place in places.items()}
        amounts = [
            texts[role].drop_null().to_pylist() for role in ("split", "dividend") if role in texts
        ]
        columns = Columns(layout, decimal or find_decimal_mark(amounts), typed=False)

        def numbers(role: str, text: pa.ChunkedArray | None = None) -> Column:
            if role not in places:
                return np.full(len(batch.lines), np.nan)
            values, bad = parse_numbers(texts[role] if text is None else text, columns.decimal)
            found = as_floats(columns.checked(batch, places[role], values, bad))
            columns.refuse_any(batch, places[role], pa.array(found < 0), "is below 0")
            return found

        new, old = numbers("new"), numbers("old")
        if "split" in texts:  # 4, or 4:1
            parts = pc.extract_regex(texts["split"], _RATIO)
            new = numbers("split", pc.coalesce(pc.struct_field(parts, "new"), texts["split"]))
            old = numbers("split", pc.struct_field(parts, "old"))
        splits = np.where(new > 0, new / np.where(old > 0, old, 1), 1)
        dividends = np.nan_to_num(numbers("dividend"))
        stamps = days.parse(pc.replace_substring_regex(texts["day"], _CLOCK, ""), None).values
        symbols = batch.columns[places["symbol"]].to_pylist() if "symbol" in places else None
        for row in np.flatnonzero((splits != 1) | (dividends != 0)).tolist():
            if stamps[row] == NO_STAMP:
                raise columns.fault(batch, layout.time, row, days.objection)
            symbol = None if symbols is None else _spelled(str(symbols[row]).strip())
            day = int(stamps[row]) // DAY * DAY
            self._listed[symbol].add(Action(day, float(splits[row]), float(dividends[row])))

    def unmatched(self, symbols: Sequence[str]) -> int:
        """How many are of other symbols than these."""
        others = self._listed.keys() - {None, *map(_spelled, symbols)}
        return sum(len(self._listed[name]) for name in others)

    def apply(
        self,
        table: pa.Table,
        symbols: Sequence[str],
        before: Previous,
        zone: str,
        place: Callable[[int], str],
    ) -> pa.Table:
        """Each goes to its symbol's first bar on or after its day, as that is in `zone`."""
        if None in self._listed and len(symbols) > 1:
            raise InputError("the bars have several symbols, so the actions need a symbol column")
        codes = table["symbol"].to_numpy()
        time = table["time"].to_numpy()
        splits = np.ones(len(table))
        dividends = np.zeros(len(table))
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            symbol = _spelled(symbols[codes[rows[0]]])
            own = {*self._listed.get(symbol, ()), *self._listed.get(None, ())}
            if not own:
                continue
            actions = sorted(own, key=lambda action: (action.day, action.split == 1))
            starts = LocalDays(parse_zone(zone)).starts(
                np.array([action.day for action in actions])
            )
            if re.match(r"[+-]", zone):  # an offset, which is an hour off for half of the year
                starts = starts - HOUR
            positions = time[rows].searchsorted(starts)
            for number in np.flatnonzero((positions < len(rows)) & (starts > before.time[rows[0]])):
                row = rows[positions[number]]
                _, split, dividend = actions[number]
                # A bar's dividend is per share after its split.
                splits[row] *= split
                dividends[row] = dividends[row] / split + dividend
        _refuse_absent_splits(table, splits, before.close, place)
        for name, values, none in (("split", splits, 1), ("dividend", dividends, 0)):
            if name in table.column_names:
                values = np.where(values == none, as_floats(table[name]), values)
            table = with_column(table, name, pa.array(values, from_pandas=True))
        return table


def _refuse_absent_splits(
    table: pa.Table, splits: Column, before: Column, place: Callable[[int], str]
) -> None:
    """Upside down, or on prices that have it in them already, a split makes a jump of its own."""
    prices = as_floats(table["open"]), as_floats(table["close"])
    stayed = ~moved_overnight(LIKELY_SPLIT**0.5, NIGHT, before, *prices)
    is_inverse = ~moved_overnight(LIKELY_SPLIT**0.5, NIGHT, before * splits, *prices)
    jumps = moved_overnight(LIKELY_SPLIT, NIGHT, before / splits, *prices)
    for row in np.flatnonzero(jumps & (stayed | is_inverse)):
        cause = "moves the other way. A split is new shares per old"
        if stayed[row]:
            cause = "does not move. It is adjusted already, or its days need a --timezone"
        raise InputError(
            f"{place(int(row))}: the actions have a split of {splits[row]:g} here, but the "
            f"price {cause}"
        )
