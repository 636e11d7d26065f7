"""Finds the header among a file's first rows, and which column holds what."""

import itertools
import re
from dataclasses import dataclass, field

from streamlabel.errors import InputError
from streamlabel.history import cells
from streamlabel.history.formats.grid import MAX_COLUMNS, Grid
from streamlabel.history.options import ReadOptions
from streamlabel.history.vendors import (
    ALIASES,
    HABITS,
    HEADERLESS,
    HEADERLESS_BARS,
    LETTERS,
    Habits,
    plain,
)

Row = list[str]
#: Column positions by field.
Fields = dict[str, int]

_KNOWN = {alias for aliases in ALIASES.values() for alias in aliases}
_CLOSES = {*ALIASES["close"], *ALIASES["adj_close"]}
_BAR_WORD = r"adj[ _.]?close|adjusted|open|high|low|close|volume"
_JOINED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\('(?P<field>{_BAR_WORD})', '(?P<symbol>.+)'\)",
        rf"\('(?P<symbol>.+)', '(?P<field>{_BAR_WORD})'\)",
        rf"(?P<field>{_BAR_WORD})[ _.](?P<symbol>.+)",
        rf"(?P<symbol>.+?)[ _.](?P<field>{_BAR_WORD})",
    )
]
_NARROW = 12


@dataclass
class Layout:
    names: Row
    #: Rows above the data.
    skip: int
    #: The first rows of data, each as wide as `names`.
    sample: list[Row]
    time: int = 0
    clock: int | None = None
    #: The columns of each symbol that the header names or, under None, of the whole table.
    groups: dict[str | None, Fields] = field(default_factory=dict)
    features: Fields = field(default_factory=dict)
    habits: Habits = field(default_factory=Habits)

    def values(self, place: int) -> Row:
        return [row[place] for row in self.sample if not cells.is_null(row[place])]

    def refusal(self, cause: str) -> InputError:
        shown = ", ".join(repr(name[:40]) for name in self.names[:30])
        return InputError(
            f"{cause}. Its columns are {shown}{', ...' if len(self.names) > 30 else ''}. "
            "Say which is which, by name or number: --map time=COLUMN,close=COLUMN "
            "(columns={...} in Python)"
        )


def find_layout(grid: Grid, options: ReadOptions) -> Layout | None:
    """None if the file has no rows of data."""
    rows = grid.head
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    header = 0 if grid.named else _find_header(rows, options)
    below = 0 if header is None else header + 1
    symbols = None if header is None or grid.named else _symbol_row(rows, header)
    starts = (
        number
        for number in range(max(below, (symbols or 0) + 1 if symbols else 0), len(rows))
        if grid.named or _starts_data(rows[number], headed=header is not None)
    )
    if (skip := next(starts, None)) is None:
        if header is None and any(map(any, rows)):
            first = " ".join(next(filter(any, rows)))[:60]
            raise InputError(f"it holds no table of times and prices; it begins {first!r}")
        return None
    names = [str(n + 1) for n in range(len(rows[skip]))] if header is None else rows[header]
    padded = [(row + [""] * len(names))[: len(names)] for row in rows[skip:] if any(row)]
    layout = Layout(names, skip, padded if grid.named else list(filter(cells.is_data, padded)))
    layout.sample = layout.sample or padded
    meanings = _guess_names(layout, options) if header is None else _spell_out(names)
    layout.habits = next((HABITS[name] for name in meanings if name in HABITS), Habits())
    mapped = {key: _locate(layout, name) for key, name in options.columns.items()}
    _find_time(layout, meanings, mapped)
    _find_prices(layout, meanings, mapped, None if symbols is None else rows[symbols])
    for name in options.features:
        if not any(name in fields for fields in layout.groups.values()):
            layout.features[name] = _locate(layout, name)
    return layout


def _starts_data(row: Row, headed: bool) -> bool:
    if headed:
        return any(cells.is_number(cell) or cells.is_stamp(cell) for cell in row)
    return cells.is_data(row)


def _find_header(rows: list[Row], options: ReadOptions) -> int | None:
    known = _KNOWN | {plain(name) for name in options.columns.values() if not name.isdigit()}
    first = next(
        (n for n, row in enumerate(rows) if cells.is_data(row) and plain(row[0]) not in known),
        len(rows),
    )
    width = len(rows[first]) if first < len(rows) else 0

    def merit(number: int) -> tuple[bool, int, int]:
        row = rows[number]
        fits = 2 * sum(map(bool, row)) >= sum(map(bool, rows[first])) if width else True
        return fits, len(known.intersection(_spell_out(row))), number

    titles = [
        number
        for number, row in enumerate(rows[:first])
        if len(row) > 1 and any(row[1:]) and not any(map(cells.stamp_pattern, row))
    ]
    best = max(titles, key=merit, default=None)
    return best if best is not None and (merit(best)[1] or len(rows[best]) == width) else None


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


def _spell_out(names: Row) -> Row:
    if len(names) <= _NARROW and {"o", "h", "l", "c"} <= {name.lower() for name in names}:
        exact = "t" in names
        return [LETTERS.get(name if exact else name.lower(), plain(name)) for name in names]
    return list(map(plain, names))


def _guess_names(layout: Layout, options: ReadOptions) -> Row:
    """Names for the columns of a file without a header."""
    row = layout.sample[0]
    start = next(place for place, cell in enumerate(row) if cells.is_stamp(cell) or cell.isdigit())
    names = [*["symbol", *[""] * start][:start], "date"]
    following = layout.values(start + 1) if start + 1 < len(row) else []
    # 093000 is a time of day only if the four prices follow it.
    compact = _are_ohlc(layout, *range(start + 2, start + 6))
    clock = r"\d\d?:\d\d.*" + (r"|[0-2]\d[0-5]\d([0-5]\d)?" if compact else "")
    if following and all(re.fullmatch(clock, cell) for cell in following):
        names.append("time")
    if options.columns.keys() & {"close", "price"}:
        return (names + [""] * len(row))[: len(row)]
    kinds = "".join(
        "b" if cell.lower() in ("true", "false") else "n" for cell in row[len(names) :] if cell
    )
    rest = HEADERLESS.get(kinds, HEADERLESS_BARS).split()
    if "open" in rest and not _are_ohlc(layout, *range(len(names), len(names) + 4)):
        raise layout.refusal("it has no header, and its numbers are not open, high, low and close")
    return ((rest if "time" in rest else names + rest) + [""] * len(row))[: len(row)]


def _rough_rows(layout: Layout, places: tuple[int, ...]) -> list[list[float]]:
    """Sampled numbers, good enough to compare with each other."""
    rows = []
    for row in layout.sample:
        try:
            texts = (re.sub(r"[^-\d.,]", "", row[place]) for place in places)
            rows.append([float(re.sub(r"[.,](?=.*[.,])", "", t).replace(",", ".")) for t in texts])
        except (ValueError, IndexError):
            continue
    return rows


def _are_ohlc(layout: Layout, *places: int) -> bool:
    rows = _rough_rows(layout, places)
    fitting = sum(low <= min(o, c) and max(o, c) <= high for o, high, low, c in rows)
    return fitting >= 0.8 * len(rows) > 0


def _locate(layout: Layout, name: str) -> int:
    for spell in (str, str.casefold, plain):
        if spell(name) in (names := list(map(spell, layout.names))) and spell(name):
            return names.index(spell(name))
    if name.isdecimal() and 1 <= int(name) <= len(layout.names):
        return int(name) - 1
    raise layout.refusal(f"it has no column {name!r}")


def _find_time(layout: Layout, meanings: Row, mapped: Fields) -> None:
    def named(key: str) -> list[int]:
        return [meanings.index(alias) for alias in ALIASES[key] if alias in meanings]

    def is_clock(place: int) -> bool:
        values = layout.values(place)
        # A spreadsheet's day numbers have five digits too, but come without a second time column.
        return bool(values) and all(map(cells.is_time_of_day, values))

    def holds_dates(place: int) -> bool:
        values = layout.values(place)[:3]
        return bool(values) and all(cells.stamp_pattern(v) and not v.isdigit() for v in values)

    candidates = [mapped["time"]] if "time" in mapped else named("time")
    clocks = [place for place in named("clock") if is_clock(place) and candidates != [place]]
    layout.clock = mapped.get("clock", clocks[0] if clocks else None)
    candidates = [place for place in candidates if place != layout.clock]
    if not candidates:
        candidates = list(filter(holds_dates, range(len(meanings))))[:1]
    if not candidates and meanings[0] in ("", "price", "ticker", "index"):
        candidates = [0]
    if not candidates:
        raise layout.refusal("it has no time column")
    # The finest one: a date may stand beside an epoch, or an epoch be rounded by a spreadsheet.
    layout.time = max(candidates, key=lambda place: len(set(layout.values(place))))
    if "clock" not in mapped and not all(map(_lacks_clock, layout.values(layout.time))):
        layout.clock = None


def _lacks_clock(stamp: str) -> bool:
    if stamp.isdigit():
        return len(stamp) <= 8
    return ":" not in stamp or re.search(r"[ T]00:00(:00(\.0+)?)?$", stamp) is not None


def _match_fields(meanings: dict[int, str]) -> Fields:
    places = {name: place for place, name in reversed(meanings.items())}
    fields = {
        key: places[found]
        for key, aliases in ALIASES.items()
        if key not in ("time", "clock")
        and (found := next(filter(places.__contains__, aliases), ""))
    }
    # CryptoDataDownload names the currency: "Volume BTC", then "Volume USDT".
    volumes = [place for place, name in meanings.items() if re.fullmatch("volume[a-z]{3,6}", name)]
    if volumes:
        fields.setdefault("volume", volumes[0])
    # Yahoo's "Dividends" are not in its close only when there is an adjusted close beside it.
    if "dividends" in places and "adj_close" in fields:
        fields.setdefault("dividend", places["dividends"])
    return fields


def _find_prices(layout: Layout, meanings: Row, mapped: Fields, symbols: Row | None) -> None:
    taken = {layout.time, layout.clock, *mapped.values()}
    free = {place: name for place, name in enumerate(meanings) if place not in taken}
    chosen = {key: place for key, place in mapped.items() if key not in ("time", "clock")}
    fields = _match_fields(free) | chosen
    if chosen.keys() & {"close", "price"}:
        # The user's choice is not to be replaced by the file's own close, adjusted or not.
        rivals = {"close", "price", "adj_close"} - chosen.keys()
        if "close" in chosen and meanings[chosen["close"]] in ALIASES["close"]:
            rivals.discard("adj_close")
        fields = {key: place for key, place in fields.items() if key not in rivals}
    by_symbol: dict[str | None, dict[int, str]] = {}
    priced = fields.keys() & {"close", "price", "adj_close"}
    for place, name in free.items():
        if symbols is not None and symbols[place]:
            by_symbol.setdefault(symbols[place], {})[place] = name
        elif not priced and (parts := _split_name(layout.names[place])):
            by_symbol.setdefault(parts[0], {})[place] = parts[1]
    groups = {symbol: _match_fields(names) for symbol, names in by_symbol.items()}
    groups = {key: group for key, group in groups.items() if group.keys() & {"close", "adj_close"}}
    if groups and "symbol" not in fields:
        layout.groups = groups
    elif priced:
        if "close" not in mapped and sum(name == "close" for name in free.values()) > 1:
            raise layout.refusal("several columns are named close")
        if "symbol" in fields and "symbol" not in mapped and not layout.values(fields["symbol"]):
            del fields["symbol"]
        layout.groups = {None: fields}
    else:
        layout.groups = _wide_closes(layout, list(free), fields)


def _split_name(name: str) -> tuple[str, str] | None:
    """The symbol and field in a name such as "Close_AAPL" or "AAPL.Close"."""
    for pattern in _JOINED:
        if match := pattern.fullmatch(name[:200]):
            return match["symbol"], plain(match["field"]).replace("adjusted", "adjclose")
    return None


def _wide_closes(layout: Layout, places: list[int], fields: Fields) -> dict[str | None, Fields]:
    """A column of closes for each symbol, unless they could be the parts of one bar."""
    places = [p for p in places if not re.fullmatch(r"|Unnamed: \d+|__\w+__", layout.names[p])]
    names = [layout.names[place] for place in places]
    # LOW and OPEN are tickers too, but only among many.
    bar_words = [p for p in fields.values() if len(places) < 4 or not layout.names[p].isupper()]
    if (
        not places
        or bar_words
        or len(fields) > 1 + len(places) // _NARROW
        or len(set(names)) < len(names)
        or {"volume", "bid", "ask", "bidprice", "askprice"} & set(map(plain, names))
        or not all(cells.is_number(cell) for place in places for cell in layout.values(place)[:3])
        or (len(places) <= _NARROW and _hide_a_bar(layout, places))
    ):
        raise layout.refusal("it has no close column")
    if len(places) == 1 and plain(names[0]) in ("value", "0"):
        return {None: {"close": places[0]}}
    return {name: {"close": place} for name, place in zip(names, places, strict=True)}


def _hide_a_bar(layout: Layout, places: list[int]) -> bool:
    """Whether four columns stay close together, with the same one on top and the same below."""
    for four in itertools.combinations(places[:8], 4):
        rows = _rough_rows(layout, four)
        if (
            rows
            and 2 * sum(max(row) - min(row) <= 0.15 * abs(max(row)) for row in rows) > len(rows)
            and any(all(row[top] == max(row) for row in rows) for top in range(4))
            and any(all(row[bottom] == min(row) for row in rows) for bottom in range(4))
            and len({tuple(sorted(range(4), key=row.__getitem__)) for row in rows}) > 1
        ):
            return True
    return False
