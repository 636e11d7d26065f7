"""Finds the table among a file's first rows: its header, if any, and where its data starts."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.formats.grid import Batch, Grid, Request, check_size
from streamlabel.files.options import ReadOptions
from streamlabel.files.sources import LineError
from streamlabel.names import ALIASES, FIELD_NAMES, Places, listed, mapping_advice, plain, spell_out
from streamlabel.tables.dates import is_stamp, match_date
from streamlabel.tables.resolver import Groups
from streamlabel.vendors import HEADERLESS, HEADERLESS_BARS, Conventions

Row = list[str]

_CLOSES = {*ALIASES["close"], *ALIASES["adj_close"], *ALIASES["bid_close"]}


@dataclass
class Layout:
    """Where a file's table lies and what its columns hold. It is a `resolver.Header`."""

    names: Row
    #: Rows above the data.
    skip: int
    #: The first rows of data, each as wide as `names`.
    sample: list[Row]
    grid: Grid
    #: The names as `plain` spells them or, without a header, as the cells suggest.
    words: Row = field(default_factory=list)
    #: A second level of the header.
    symbols: Row | None = None
    time: int = 0
    clock: int | None = None
    #: With no time column: the day in the file's name. `time` then means nothing.
    day: str | None = None
    #: Columns whose text is part of the symbol.
    qualifiers: list[int] = field(default_factory=list)
    #: The columns of each symbol that the header names or, under None, of the whole table.
    groups: Groups = field(default_factory=dict)
    #: It has a column of closes for each symbol.
    is_wide: bool = False
    features: Places = field(default_factory=dict)
    #: What the user said of each field.
    chosen: dict[str, int | None] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    #: A column, and what it holds in the rows that count.
    only: tuple[int, str] | None = None
    _values: dict[int, Row] = field(default_factory=dict)

    def values(self, place: int) -> Row:
        """The column's sampled cells that are not null."""
        if place not in self._values:
            self._values[place] = cells.without_nulls([row[place] for row in self.sample])
        return self._values[place]

    def of_numbers(self, places: Sequence[int]) -> list[int]:
        return [
            place
            for place in places
            if not self.values(place) or any(map(cells.is_number, self.values(place)))
        ]

    def unused(self) -> list[int]:
        """The columns that nothing is read from."""
        used = {self.time, self.clock, *self.qualifiers}
        used.update(place for fields in self.groups.values() for place in fields.values())
        return [place for place in range(len(self.names)) if place not in used]

    def holds_flags(self, place: int) -> bool:
        values = {cell.lower() for cell in self.values(place)}
        return bool(values) and values <= {"true", "false", "0", "1"}

    def rows(self, places: Sequence[int]) -> NDArray[np.float64]:
        """Sampled numbers, good enough to compare with each other."""
        rows = [[_rough_number(row, place) for place in places] for row in self.sample]
        return np.array(rows).reshape(-1, len(places))

    def scan(self, places: list[int]) -> Iterator[Batch]:
        """Some columns from top to bottom, for what the sample leaves open."""
        types = dict.fromkeys(places, pa.string())
        return self.grid.batches(Request(self.skip, len(self.names), types))

    def fault(self, batch: Batch, place: int, row: int | np.integer, cause: str) -> LineError:
        cell = str(batch.columns[place][int(row)].as_py())
        name = self.names[place] or place + 1
        return LineError(int(batch.lines[row]), f"{cell!r:.50} in column {name!r:.50} {cause}")

    def refusal(self, cause: str) -> InputError:
        advice = mapping_advice()
        if not all(map(str.isascii, self.names)):
            advice = f"If those are garbled, name the file's --encoding, such as big5. {advice}"
        return InputError(f"{cause}. Its columns are {listed(self.names)}. {advice}")


def find_table(grid: Grid, options: ReadOptions) -> Layout | None:
    """None if the file has no rows of data."""
    mapped = (name for name in options.fields.values() if name and not name.isdigit())
    layout = _find_rows(grid, mapped)
    if layout and not layout.words:
        layout.words = _guess_names(layout, options)
    return layout


def find_named_table(grid: Grid, names: Iterable[str]) -> Layout | None:
    """The same for a table that must have a header, which may hold these names."""
    layout = _find_rows(grid, names)
    if layout and not layout.words:
        raise InputError("it has no header: name its columns in its first line")
    return layout


def _find_rows(grid: Grid, more_names: Iterable[str]) -> Layout | None:
    """Its `words` are empty if it has no header."""
    rows = grid.head
    check_size(0, max(map(len, rows), default=0), 0)
    header = 0 if grid.named else _find_header(rows, {*FIELD_NAMES, *map(plain, more_names)})
    symbols = None if header is None or grid.named else _symbol_row(rows, header)
    below = 0 if header is None else max(header, symbols or 0) + 1
    starts = (
        number
        for number in range(below, len(rows))
        if grid.named or _starts_data(rows[number], headed=header is not None)
    )
    if (skip := next(starts, None)) is None:
        if header is None and any(map(any, rows)):
            first = " ".join(next(filter(any, rows)))[:60]
            raise InputError(
                f"it holds no table of times and prices; it begins {first!r}. "
                "If its columns are of fixed width, save it as CSV"
            )
        return None
    names = [str(n + 1) for n in range(len(rows[skip]))] if header is None else rows[header]
    if not names:
        return None
    padded = [(row + [""] * len(names))[: len(names)] for row in rows[skip:] if any(row)]
    sample = padded if grid.named else list(filter(cells.is_data, padded))
    layout = Layout(names, skip, sample or padded, grid)
    if header is not None:
        layout.words = spell_out(names)
    layout.symbols = None if symbols is None else rows[symbols]
    return layout


def _starts_data(row: Row, headed: bool) -> bool:
    if headed:
        return any(cells.is_number(cell) or is_stamp(cell) for cell in row)
    return cells.is_data(row)


def _find_header(rows: list[Row], known: set[str]) -> int | None:
    """Of the rows above the data, the one with the most known names."""
    data = (n for n, row in enumerate(rows) if cells.is_data(row) and plain(row[0]) not in known)
    early = list(itertools.islice(data, 4)) or [len(rows)]
    # A note such as "Exported,2024-05-01,rows,12" looks like data until the header follows it.
    headed = (n for n in early if n and _CLOSES.intersection(spell_out(rows[n - 1])))
    first = next(headed, early[0])
    width = len(rows[first]) if first < len(rows) else 0

    def merit(number: int) -> tuple[bool, bool, int, int]:
        row = rows[number]
        fits = 2 * sum(map(bool, row)) >= sum(map(bool, rows[first])) if width else True
        names = known.intersection(spell_out(row))
        # A row of tickers may hold more names of fields, such as LOW and DAY, but has no close.
        return fits, bool(names & _CLOSES), len(names), number

    titles = [
        number
        for number, row in enumerate(rows[:first])
        if len(row) > 1 and any(row[1:]) and not any(map(match_date, row))
    ]
    best = max(titles, key=merit, default=None)
    return best if best is not None and (merit(best)[2] or len(rows[best]) == width) else None


def _symbol_row(rows: list[Row], header: int) -> int | None:
    """The row beside the header that names each column's symbol, as yfinance writes it."""
    names = list(map(plain, rows[header]))
    closes = [place for place, name in enumerate(names) if name in _CLOSES]
    repeated = len(closes) > len({names[place] for place in closes})
    for number in (header + 1, header - 1):
        row = rows[number] if 0 <= number < len(rows) else []
        if not closes or len(row) != len(names) or not all(row[place] for place in closes):
            continue
        # A row of units has something else under the volume than under the prices.
        uniform = number > header and not row[0] and "volume" in names and len(set(row[1:])) == 1
        if plain(row[0]) in ("ticker", "symbol", "symbols") or (
            (repeated or uniform) and not cells.is_data(row)
        ):
            return number
    return None


def _guess_names(layout: Layout, options: ReadOptions) -> Row:
    """Names for the columns of a file without a header."""
    row = layout.sample[0]
    start = next((place for place, cell in enumerate(row) if is_stamp(cell) or cell.isdigit()), 0)
    names = [*["symbol", *[""] * start][:start], "date"]
    following = layout.values(start + 1) if start + 1 < len(row) else []
    # 093000 is a time of day only if the four prices follow it.
    compact = _form_a_bar(layout.rows(range(start + 2, start + 6)))
    clock = r"\d\d?:\d\d.*" + (r"|[0-2]\d[0-5]\d([0-5]\d)?" if compact else "")
    if following and all(re.fullmatch(clock, cell) for cell in following):
        names.append("time")
    if options.fields.keys() & {"close", "price", "bid", "bid_close"}:
        return (names + [""] * len(row))[: len(row)]
    kinds = "".join(
        "b" if cell.lower() in ("true", "false") else "n" for cell in row[len(names) :] if cell
    )
    if re.fullmatch(r"\d{8} \d{6} \d{7}", row[start]):
        kinds = f"f{kinds}"
    rest = HEADERLESS.get(kinds, HEADERLESS_BARS).split()
    if "open" in rest and not _form_a_bar(layout.rows(range(len(names), len(names) + 4))):
        raise layout.refusal("it has no header, and its numbers are not open, high, low and close")
    if "open" in rest and len(kinds) > 5:
        # Kraken's replies have a mean price between the close and the volume.
        with_fifth = layout.rows([len(names) + n for n in (0, 1, 2, 4)])
        if _form_a_bar(with_fifth):
            rest.insert(4, "vwap")
    return ((rest if "time" in rest else names + rest) + [""] * len(row))[: len(row)]


def _form_a_bar(rows: NDArray[np.float64]) -> bool:
    """Whether most of these rows of four numbers are an open, a high, a low and a close."""
    first, high, low, last = rows[np.isfinite(rows).all(axis=1)].T
    fitting = (low <= np.minimum(first, last)) & (np.maximum(first, last) <= high)
    return bool(2 * fitting.sum() > len(fitting))


def _rough_number(row: Row, place: int) -> float:
    with contextlib.suppress(ValueError, IndexError):
        return float(row[place])
    try:
        digits = re.sub(r"[^-+\d.,eE]|[eE](?![-+]?\d)", "", row[place])
        # The last point or comma is taken for the decimal mark.
        return float(re.sub(r"[.,](?=.*[.,])", "", digits).replace(",", "."))
    except (ValueError, IndexError):
        return np.nan
