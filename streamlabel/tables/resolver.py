"""Which columns of a table, in a frame or in a file, hold the bars of which symbol.

`names` reads the names. Here the table's shape is told: long, two-level, flattened or wide.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.names import ALIASES, CLOSES, NARROW, OHLCV, Chosen, Places, plain

#: The columns of each symbol that the header names or, under None, of the whole table.
Groups = dict[str | None, Places]

_BAR_WORD = r"adj[ _.]?close|adjusted|open|high|low|close|volume"
_FLATTENED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\('(?P<field>{_BAR_WORD})', '(?P<symbol>.+)'\)",
        rf"\('(?P<symbol>.+)', '(?P<field>{_BAR_WORD})'\)",
        rf"(?P<field>{_BAR_WORD})[ _.](?P<symbol>.+)",
        rf"(?P<symbol>.+?)[ _.](?P<field>{_BAR_WORD})",
    )
]
#: What pandas calls an index that it has saved or read back.
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__\w+__")
#: Names that are no symbol, so that a table with one of them is not a wide table of closes.
_NOT_SYMBOLS = re.compile(
    r"(?i)volum|umsatz|%|\b(change|returns?|market.?cap)\b|^(bid|ask)(?-i:[A-Z_ ]\w{3,}|)$"
)


class Header(Protocol):
    """A table's names, and a look at its values where the names leave a doubt."""

    names: list[str]
    #: As `names.spell_out` gives them.
    words: list[str]

    def holds_numbers(self, place: int) -> bool: ...

    def holds_flags(self, place: int) -> bool:
        """Whether the column has only true and false, or 0 and 1."""

    def rows(self, places: Sequence[int]) -> list[list[float]]:
        """A sample of the rows in which all these columns have a number."""

    def refusal(self, cause: str) -> InputError: ...


def form_a_bar(rows: list[list[float]]) -> bool:
    """Whether rows of four numbers are mostly an open, a high, a low and a close."""
    fitting = sum(
        low <= min(first, last) and max(first, last) <= high for first, high, low, last in rows
    )
    return fitting >= 0.8 * len(rows) > 0


def locate(header: Header, name: str) -> int:
    """The place of a column that the user named."""
    place = names.locate(header.names, name)
    if place is None:
        raise header.refusal(f"it has no column {name!r:.60}")
    return place


def locate_choices(header: Header, choices: dict[str, str | None]) -> dict[str, int | None]:
    chosen: dict[str, int | None] = dict.fromkeys(choices)
    for field, name in choices.items():
        if name is not None:
            chosen[field] = locate(header, name)
    return chosen


def find_groups(
    header: Header,
    times: Sequence[int],
    chosen: Chosen,
    features: Collection[int] = (),
    symbols: Sequence[str] | None = None,
) -> Groups:
    """The fields that `names.match` finds for each symbol.

    `times` are the places that hold the time, and `symbols` is a second level of the header.
    """
    free = [place for place in range(len(header.names)) if place not in times]
    if symbols is not None and not any(header.words[p] in ALIASES["symbol"] for p in free):
        parts = {place: (symbols[place], header.words[place]) for place in free if symbols[place]}
        if groups := _by_symbol(header, parts):
            return groups

    key = (tuple(header.names), tuple(header.words), tuple(free), tuple(chosen.items()))
    fields = dict(_match(*key, tuple(features)))
    if {"close", "adj_close"} <= fields.keys():
        # Some vendors say in a column "adjusted" whether the close is.
        place = fields["adj_close"]
        if header.words[place] == "adjusted" and header.holds_flags(place):
            del fields["adj_close"]
    if not fields.keys().isdisjoint(CLOSES):
        return {None: fields}

    flattened = fields.keys().isdisjoint((*OHLCV, "symbol"))
    if flattened and (groups := _by_symbol(header, _split_flattened(header, free))):
        return groups
    time_name = header.names[times[0]] if times else ""
    return _wide_closes(header, free, fields, time_name)


@functools.lru_cache(maxsize=8)
def _match(
    columns: tuple[str, ...],
    words: tuple[str, ...],
    free: tuple[int, ...],
    chosen: tuple[tuple[str, int | None], ...],
    features: tuple[int, ...],
) -> Places:
    """Chunk after chunk comes with the same columns."""
    return names.match(columns, {place: words[place] for place in free}, dict(chosen), features)


def _by_symbol(header: Header, parts: dict[int, tuple[str, str]]) -> Groups:
    """The symbols that have a close, given the symbol and the word of each column."""
    words: dict[str, dict[int, str]] = {}
    for place, (symbol, word) in parts.items():
        words.setdefault(symbol, {})[place] = word
    groups: Groups = {}
    for symbol, own in words.items():
        fields = names.match(header.names, own)
        if "close" in fields or "adj_close" in fields:
            groups[symbol] = fields
    return groups


def _split_flattened(header: Header, places: list[int]) -> dict[int, tuple[str, str]]:
    """The symbol and the word in each name such as "Close_AAPL" or "AAPL.Close"."""
    parts: dict[int, tuple[str, str]] = {}
    together = "".join(header.names).lower()
    if "close" not in together and "adjusted" not in together:
        return parts
    for place in places:
        for pattern in _FLATTENED:
            if found := pattern.fullmatch(header.names[place][:200]):
                parts[place] = (found["symbol"], plain(found["field"]))
                break
    return parts


def _wide_closes(header: Header, free: list[int], fields: Places, time_name: str) -> Groups:
    """A column of closes for each symbol, unless they could be the parts of one bar or quote."""
    named = [place for place in free if not _ROW_NUMBERS.fullmatch(header.names[place])]
    places = list(filter(header.holds_numbers, named))
    tickers = [header.names[place] for place in places]
    narrow = len(places) <= NARROW
    if (
        not places
        or not _are_tickers(header, fields, places, time_name)
        or (narrow and any(map(_NOT_SYMBOLS.search, tickers)))
        or (narrow and _hide_a_bar(header, places))
    ):
        raise header.refusal("it has no close column")
    if len(set(tickers)) < len(tickers):
        raise header.refusal("it has no close column, and several columns of one name")
    if len(places) == 1 and plain(tickers[0]) in ("value", "0"):
        return {None: {"close": places[0]}}
    return {ticker: {"close": place} for ticker, place in zip(tickers, places, strict=True)}


def _are_tickers(header: Header, fields: Places, places: list[int], time_name: str) -> bool:
    """Whether the columns with the names of fields, such as LOW and OPEN, hold stocks' closes."""
    doubtful = [header.names[place] for place in fields.values()]
    if not set(fields.values()) <= set(places) or any(len(name) > 5 for name in doubtful):
        return False
    # Capitals mark a ticker, but not in a short header that is all in capitals.
    all_capitals = len(places) < 4 and time_name.isupper()
    marked = not doubtful or (all(map(str.isupper, doubtful)) and not all_capitals)
    if "high" in fields:
        return marked and len(places) >= 2 * NARROW
    only_fields = 1 < len(doubtful) == len(places)
    return (marked or len(places) > NARROW) and not only_fields


def _hide_a_bar(header: Header, places: list[int]) -> bool:
    """Whether four columns stay close together, with the same one on top and the same below."""
    for four in itertools.combinations(places[:8], 4):
        rows = header.rows(four)
        if not (rows and _mostly_one_column(rows, max) and _mostly_one_column(rows, min)):
            continue
        near = sum(max(row) - min(row) <= abs(max(row)) / 3 for row in rows)
        orders = {tuple(sorted(range(4), key=row.__getitem__)) for row in rows}
        # Four stocks may keep their ranks by chance, but would not also tie as a bar's prices do.
        tickers = all(re.fullmatch(r"[A-Z\d]{1,5}", header.names[place]) for place in four)
        tied = sum(len(set(row)) < 4 for row in rows)
        if 2 * near > len(rows) and len(orders) > 1 and (not tickers or 20 * tied > len(rows)):
            return True
    return False


def _mostly_one_column(rows: list[list[float]], pick: Callable[[list[float]], float]) -> bool:
    """Real files have the odd bar whose close lies outside its range."""
    extremes = list(map(pick, rows))
    columns = zip(*rows, strict=True)
    return any(sum(map(operator.eq, column, extremes)) >= 0.95 * len(rows) for column in columns)
