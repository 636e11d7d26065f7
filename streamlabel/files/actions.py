"""A file of splits and dividends, and the bars on which they land."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.files.columns import Columns
from streamlabel.files.formats.grid import Batch
from streamlabel.files.header import Layout
from streamlabel.files.numbers import parse_numbers
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import with_column
from streamlabel.files.side_tables import read_side_tables
from streamlabel.files.sources import find_files
from streamlabel.files.stamps import TimeColumn
from streamlabel.names import ALIASES, Places, listed
from streamlabel.tables.steps import Previous
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.values import as_floats
from streamlabel.tables.zones import day_starts
from streamlabel.times import DAY, HOUR, parse_zone

_NAMES = {
    "symbol": ALIASES["symbol"],
    "day": ("exdate", "exdividenddate", "executiondate", "effectivedate", *ALIASES["time"]),
    "split": (*ALIASES["split"], "stocksplits", "splits", "ratio"),
    "new": ("splitto", "newrate", "numerator"),
    "old": ("splitfrom", "oldrate", "denominator"),
    "dividend": (*ALIASES["dividend"], "dividends", "cashamount"),
}
_AMOUNTS = ("split", "new", "old", "dividend")
_CLOCK = r"[ T]\d\d?:\d\d.*$"
_RATIO = r"^(?P<new>[^:/]*?)(?:\s*(?:[:/]|-?for-?)\s*(?P<old>[^:/]+))?$"


class ListedAction(NamedTuple):
    #: Its ex-date, as midnight UTC.
    day: int
    split: float
    dividend: float


def _spelled(symbol: str) -> str:
    """The file nvda.csv holds NVDA. Mixed case stays, since BCpC is not BCPC."""
    return symbol.upper() if symbol.islower() else symbol


def _find_columns(layout: Layout) -> Places:
    places = {}
    for role, names in _NAMES.items():
        if word := next((name for name in names if name in layout.words), None):
            if layout.words.count(word) > 1:
                raise InputError(f"several columns are named {word!r}: keep one of them")
            places[role] = layout.words.index(word)
    has_ratio = {"new", "old"} <= places.keys()
    if "day" not in places or not (has_ratio or places.keys() & {"split", "dividend"}):
        raise InputError(
            "actions need a date, a split or a dividend, and perhaps a symbol; "
            f"its columns are {listed(layout.names)}"
        )
    return places


def _read(layout: Layout, options: ReadOptions) -> Counter[tuple[str | None, ListedAction]]:
    """How often each symbol has each action. Rows that are alike in every column count once."""
    places = _find_columns(layout)
    amounts = [places[role] for role in _AMOUNTS if role in places]
    columns = Columns(layout, options.decimal) if options.decimal else Columns.of(layout, amounts)
    # An ex-date is the day as it is written, whatever time and offset follow it.
    layout.time = places["day"]
    for sampled in layout.sample:
        sampled[layout.time] = re.sub(_CLOCK, "", sampled[layout.time])
    own = ReadOptions(dayfirst=options.dayfirst)
    days = TimeColumn(layout, own, amounts, "an action", re.compile(r"\W*\d").match)
    named = [place for place, word in enumerate(layout.words) if word not in ("", "index")]
    rows = {}
    for whole in layout.scan(named):
        text = as_trimmed_text(columns.plain(whole, layout.time))
        whole.columns[layout.time] = pc.replace_substring_regex(text, _CLOCK, "")
        batch, (stamps, _) = days.read(whole)
        splits, dividends = _amounts(batch, columns, places)
        happened = (splits != 1) | (dividends != 0)
        cells = {place: c.to_pylist() for place, c in batch.filter(happened).columns.items()}
        for number, row in enumerate(np.flatnonzero(happened).tolist()):
            symbol = None
            if "symbol" in places:
                if not (symbol := str(cells[places["symbol"]][number] or "").strip()):
                    raise layout.fault(batch, places["symbol"], row, "is no symbol")
                symbol = _spelled(symbol)
            day = int(stamps[row]) // DAY * DAY
            action = ListedAction(day, float(splits[row]), float(dividends[row]))
            rows[tuple(str(column[number]).strip() for column in cells.values())] = symbol, action
    return Counter(rows.values())


def _amounts(batch: Batch, columns: Columns, places: Places) -> tuple[Column, Column]:
    """Each row's split, which is 1 for none, and its dividend."""

    def numbers(role: str, text: pa.ChunkedArray | None = None) -> Column:
        if role not in places:
            return np.full(len(batch.lines), np.nan)
        column = columns.plain(batch, places[role]) if text is None else text
        values = columns.checked(batch, places[role], *parse_numbers(column, columns.decimal))
        columns.refuse_any(batch, places[role], pc.less(values, 0), "is below 0")
        return as_floats(values)

    new, old = numbers("new"), numbers("old")
    if "split" in places:  # 4, or 4:1
        text = as_trimmed_text(columns.plain(batch, places["split"]))
        parts = pc.extract_regex(text, _RATIO)
        new = numbers("split", pc.coalesce(pc.struct_field(parts, "new"), text))
        old = numbers("split", pc.struct_field(parts, "old"))
        old = np.where(np.isnan(old), new > 0, old)
    with np.errstate(all="ignore"):
        splits = np.where((new > 0) | (old > 0), new / old, 1)  # 0 or a blank says none
    if (bad := ~((splits > 0) & np.isfinite(splits))).any():
        row = bad.argmax()
        place = places.get("split", places.get("old" if new[row] > 0 else "new", 0))
        raise columns.layout.fault(batch, place, row, "makes no split: both sides must be above 0")
    return splits, np.nan_to_num(numbers("dividend"))


class Actions:
    def __init__(self, options: ReadOptions) -> None:
        self.files = find_files(options.actions)
        names = [name for names in _NAMES.values() for name in names]
        counts: Counter[tuple[str | None, ListedAction]] = Counter()
        for found in read_side_tables(self.files, lambda layout: [_read(layout, options)], names):
            counts |= found  # files may overlap
        #: By symbol, or under None those of a file that names none.
        self._listed: dict[str | None, Counter[ListedAction]] = defaultdict(Counter)
        for (symbol, action), count in counts.items():
            self._listed[symbol][action] = count

    def unmatched(self, symbols: Sequence[str]) -> int:
        """How many are of other symbols than these."""
        others = self._listed.keys() - {None, *map(_spelled, symbols)}
        return sum(self._listed[name].total() for name in others)

    def apply(
        self,
        table: pa.Table,
        symbols: Sequence[str],
        before: Previous,
        zone: str,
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
            own = self._listed.get(symbol, Counter()) | self._listed.get(None, Counter())
            if not own:
                continue
            actions = sorted(own.elements(), key=lambda action: (action.day, action.split == 1))
            starts = day_starts(np.array([action.day for action in actions]), parse_zone(zone))
            if re.match(r"[+-]", zone):  # an offset, which is an hour off for half of the year
                starts = starts - HOUR
            positions = time[rows].searchsorted(starts)
            for number in np.flatnonzero((positions < len(rows)) & (starts > before.time[rows[0]])):
                row = rows[positions[number]]
                _, split, dividend = actions[number]
                # A bar's dividend is per share after its split.
                splits[row] *= split
                dividends[row] = dividends[row] / split + dividend
        for name, values, none in (("split", splits, 1), ("dividend", dividends, 0)):
            if name in table.column_names:
                values = np.where(values == none, as_floats(table[name]), values)
            table = with_column(table, name, pa.array(values, from_pandas=True))
        return table
