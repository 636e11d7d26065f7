"""Which columns of a table, in a frame, in a file or on Spark, hold the bars of which symbol.

Columns go by their names, which `names` reads. Here the table's shape is told: long, two-level,
flattened or wide. One test looks at values, `refuse_unnamed_range`, and it only ever refuses.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamlabel import names
from streamlabel.config import Config
from streamlabel.errors import InputError
from streamlabel.names import ADJUSTED, ALIASES, CLOSES, NARROW, OHLCV, SIDES, Chosen, Places, plain
from streamlabel.schema import BAR, BAR_COLUMNS, LABEL, OWN_TERMS, QUOTED_CLOSES
from streamlabel.vendors import Conventions

#: The columns of each symbol that the header names or, under None, of the whole table.
Groups = dict[str | None, Places]


class Shape(NamedTuple):
    groups: Groups
    #: A wide table has no groups, but these columns of closes, each named after its symbol.
    closes: Sequence[int] = ()


class Naming(NamedTuple):
    """What a table's columns turned out to be. It goes along with the table's bars."""

    #: The name of the column that holds each field.
    columns: Mapping[str, str] = {}
    #: The fields of which the user said which column holds them, or that none does.
    chosen: frozenset[str] = frozenset()
    #: The columns that nothing is read from.
    left: tuple[str, ...] = ()
    conventions: Conventions = Conventions()
    #: Those of a window's own terms that only a column's name speaks for.
    unasked_terms: tuple[str, ...] = ()
    #: The symbols whose prices may hide a split, as a pattern; empty if a column tells.
    raw_stocks: str = ""
    #: Its only price is called so, as a trade's is, and perhaps a trade's size stands beside it.
    has_lone_price: bool = False
    has_sizes: bool = False
    #: Its only prices are called bid and ask, as a tick's are.
    has_lone_quotes: bool = False
    #: It has a column of closes for each symbol.
    is_wide: bool = False

    @property
    def is_adjusted(self) -> bool:
        return "adj_close" in self.columns or "adj_divisor" in self.columns

    @property
    def has_only_quotes(self) -> bool:
        """Whether the bid's column is read as the close too, for want of another."""
        return "bid_close" in self.columns and self.columns["bid_close"] == self.columns["close"]

    def require_terms(self, config: Config) -> None:
        """Raises InputError for a column that would override the rules without being asked to."""
        if self.unasked_terms and not config.takes_signals:
            field = self.unasked_terms[0]
            name = self.columns[field]
            raise InputError(
                f"the column {name!r:.60} may be each window's own {field}, or something else. For "
                f"the {field}, say so by --map {field}={name:.60} (fields={{{field!r}: "
                f"{name!r:.60}}} in Python). {advice(field)}"
            )

    def notes(self) -> list[str]:
        """What the user should know of how it was read."""
        notes = ["read as a column of closes for each symbol"] * self.is_wide
        if self.is_adjusted:
            notes.append("prices adjusted")
        if self.columns.keys() >= set(QUOTED_CLOSES):
            notes.append("labelled on bids and asks")
        prices = {field.removeprefix("bid_").removeprefix("ask_") for field in self.columns}
        if prices.isdisjoint(("high", "low")):
            notes.append("no highs or lows" if "open" in prices else "only closes were used")
        if self.left:
            notes.append(f"left the column{'s' * (len(self.left) > 1)} {names.listed(self.left)}")
        return notes


#: A column of closes for each symbol.
WIDE = Naming(is_wide=True)
_READ = frozenset((*BAR_COLUMNS, *ADJUSTED, "listed_split", "symbol", "features"))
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
_TICKER = re.compile(r"[A-Z\d]{1,5}")
#: Names that are no symbol, so that a narrow table with one of them is not a wide one.
_NOT_SYMBOLS = re.compile(r"(?i)volum|umsatz|%|\b(change|returns?|market.?cap)\b")
#: A bid and an ask enclose the last price, as a low and a high do.
_QUOTED = frozenset(alias for field in (*SIDES, *QUOTED_CLOSES) for alias in ALIASES[field])


class Header(Protocol):
    """A table's names, the types of its columns, and its first rows."""

    names: list[str]
    #: As `names.spell_out` gives them.
    words: list[str]
    conventions: Conventions

    def of_numbers(self, places: Sequence[int]) -> list[int]:
        """Those of these columns that hold numbers."""

    def holds_flags(self, place: int) -> bool:
        """Whether the column has only true and false, or 0 and 1."""

    def rows(self, places: Sequence[int]) -> NDArray[np.float64]:
        """The first rows of these columns, with NaN for anything but a number."""

    def refusal(self, cause: str) -> InputError: ...


def advice(field: str) -> str:
    """For a column that may not be the field that it is named after."""
    remedy = f"leave it out by --map {field}= (fields={{{field!r}: None}} in Python)"
    if field in OWN_TERMS and field not in LABEL:
        remedy = f"name it in --features (features=[...]), or {remedy}"
    return f"If it is something else, {remedy}"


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


def find_shape(
    header: Header,
    times: Sequence[int],
    chosen: Chosen,
    features: Collection[int] = (),
    symbols: Sequence[str] | None = None,
) -> Shape:
    """The fields that `names.match` finds for each symbol.

    `times` are the places that hold the time, and `symbols` is a second level of the header.
    """
    free = list(range(len(header.names)))
    for place in set(times):
        free.remove(place)
    if symbols is not None and not any(header.words[p] in ALIASES["symbol"] for p in free):
        parts = {place: (symbols[place], header.words[place]) for place in free if symbols[place]}
        if groups := _by_symbol(header, parts):
            return Shape(groups)

    key = (tuple(header.names), tuple(header.words), tuple(free), tuple(chosen.items()))
    fields = dict(_match(*key, tuple(features)))
    if {"close", "adj_close"} <= fields.keys():
        # Some vendors say in a column "adjusted" whether the close is.
        place = fields["adj_close"]
        if header.words[place] == "adjusted" and header.holds_flags(place):
            del fields["adj_close"]
    if names.has_close(fields):
        if not features and chosen.keys().isdisjoint((*CLOSES, *SIDES, *QUOTED_CLOSES)):
            _refuse_ticker_as_price(header, free, fields)
        return Shape({None: fields})

    flattened = fields.keys().isdisjoint((*OHLCV, "symbol"))
    if flattened and (groups := _by_symbol(header, _split_flattened(header, free))):
        _refuse_sides_as_symbols(header, list(map(str, groups)), chosen)
        return Shape(groups)
    _refuse_sides_as_symbols(header, [header.names[p] for p in header.of_numbers(free)], chosen)
    return _wide_closes(header, free, fields, chosen)


def choose_fields(
    header: Header, found: Places, adjust: bool, chosen: Chosen, features: Collection[int] = ()
) -> Places:
    """The columns to read, of those that `find_shape` found."""
    wanted = {}
    for field, place in found.items():
        if field not in chosen:
            if field in OWN_TERMS and place in features:
                continue
            # Few tables mean these by their names, so a column of words is none of our business.
            is_optional = field in ("size", "listed_split") or (field in BAR and BAR[field].needs)
            if is_optional and not header.of_numbers([place]):
                continue
        wanted[field] = place
    places = names.choose(wanted, adjust, chosen)
    if "close" not in places and names.has_close(places):
        places["close"] = places["bid_close"]  # until `cleaning` puts the mean in its place
    return {field: place for field, place in places.items() if field in _READ}


def unused(header: Header, used: Collection[int | None]) -> list[int]:
    """The other columns, but for row numbers."""
    return [
        place
        for place, name in enumerate(header.names)
        if place not in used and not _ROW_NUMBERS.fullmatch(name)
    ]


def suffix_columns(
    header: Header, left: Iterable[int], chosen: Chosen, features: Collection[int]
) -> tuple[list[int], list[int]]:
    """The columns that are part of the symbol, and those that are if their values overlap."""
    series = header.conventions.series[:1] if "symbol" not in chosen else ()
    if "suffix" in chosen:
        return [place for place in [chosen["suffix"]] if place is not None], []
    # A feature of numbers may count the days to an expiry.
    free = sorted({*left, *features}.difference(header.of_numbers(list(features))))
    always = [place for place in free if header.words[place] in series]
    return always, [p for p in free if header.words[p] in ALIASES["suffix"] and p not in always]


def describe(header: Header, places: Places, chosen: Chosen, left: Sequence[int] = ()) -> Naming:
    """Of a table whose fields are read from these `places`."""
    close = header.words[places["close"]]
    tells_splits = places.keys() & {"split", "possible_split", "adj_close", "adj_divisor"}
    is_denied = not chosen.keys().isdisjoint(("possible_split", "after_gap"))
    is_raw = not (tells_splits or is_denied or close in ALIASES["adj_close"])
    is_bar = not chosen.keys().isdisjoint(("close", "bid_close"))
    is_bar |= not places.keys().isdisjoint(("high", "bid_high", "seq"))
    return Naming(
        {field: header.names[place] for field, place in places.items()},
        frozenset(chosen),
        tuple(header.names[place] for place in left),
        header.conventions,
        tuple(field for field in OWN_TERMS if field in places and field not in chosen),
        header.conventions.raw_stocks if is_raw else "",
        has_lone_price=close in ALIASES["price"] and not is_bar,
        has_sizes="volume" in places and header.words[places["volume"]] in names.TRADE_SIZES,
        has_lone_quotes=close in ALIASES["bid"] and not (is_bar or "bid" in chosen),
    )


def refuse_unnamed_range(
    header: Header,
    places: Places,
    chosen: Chosen,
    left: Sequence[int],
    scan: Callable[[list[int]], Iterable[Sequence[NDArray[Any]]]],
) -> None:
    """Raises InputError if the bars lack a high and a low, but two columns that were `left` fit.

    `scan` gives the numbers in some columns from top to bottom, in batches.
    """
    if len(left) < 2 or not {"high", "low", "bid_high"}.isdisjoint((*places, *chosen)):
        return
    close = places["close"]
    others = [place for place in header.of_numbers(left) if header.words[place] not in _QUOTED]
    # The first rows rule out most columns, which then need not be read.
    above, below, _ = _sides([header.rows([close, *others]).T], len(others))
    others = [place for place, fits in zip(others, above | below, strict=True) if fits]
    if len(others) < 2 or not (above.any() and below.any()):
        return
    above, below, meets = _sides(scan([close, *others]), len(others))
    highs, lows = above & ~below & meets, below & ~above & meets
    if highs.any() and lows.any():
        high, low = (header.names[others[fits.argmax()]] for fits in (highs, lows))
        raise InputError(
            f"there is no high or low, but {high!r:.40} and {low!r:.40} enclose the close as they "
            f"would. Say so by --map {f'high={high:.40},low={low:.40}'!r}, or deny it by "
            "--map high=,low= (fields={'high': None, 'low': None} in Python)"
        )


def _sides(batches: Iterable[Any], count: int) -> NDArray[np.bool_]:
    """Whether each column after the close is never below it, is never above it, and meets it."""
    above, below, meets = sides = np.array([[True], [True], [False]]).repeat(count, axis=1)
    for close, *columns in batches:
        for number in np.flatnonzero(above | below).tolist():
            # A halted day's 0 is no price.
            gap = (columns[number] - close)[(columns[number] != 0) & (close > 0)]
            above[number] &= not (gap < 0).any()
            below[number] &= not (gap > 0).any()
            meets[number] |= (gap == 0).any()
        if not (above.any() and below.any()):
            break
    return sides


def _refuse_ticker_as_price(header: Header, free: list[int], fields: Places) -> None:
    """LAST, PRICE or BID may be a ticker too, among nothing but numbers named in capitals."""
    if not fields.keys().isdisjoint(("close", "adj_close")) or {"high", "low"} <= fields.keys():
        return
    places = [place for place in free if not _ROW_NUMBERS.fullmatch(header.names[place])]
    is_panel = len(places) > len(fields) and all(header.names[p].isupper() for p in places)
    if is_panel and _are_tickers(header, fields) and header.of_numbers(places) == places:
        field, other = ("price", "close") if "price" in fields else ("bid", "bid")
        name = header.names[fields["price" if "price" in fields else "bid_close"]]
        raise InputError(
            f"{name!r} may be the {other}, or a ticker among others: say which by "
            f"--map {other}={name} or --map {field}= (fields={{...}} in Python)"
        )


def _refuse_sides_as_symbols(header: Header, symbols: list[str], chosen: Chosen) -> None:
    """Quotes that the user left out are no symbols, but BID and ASK may be among other tickers."""
    if "close" in chosen or chosen.keys().isdisjoint((*SIDES, *QUOTED_CLOSES)):
        return
    sides = [symbol for symbol in symbols if plain(symbol) in names.QUOTE_NAMES]
    if sides and (sides == symbols or not all(map(_TICKER.fullmatch, sides))):
        raise InputError(
            f"without its quotes it has no prices. Its columns are {names.listed(header.names)}. "
            "To label one side, name its close by --map close=COLUMN (fields={...} in Python)"
        )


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
        if names.has_close(fields, ("close", "adj_close")):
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


def _wide_closes(header: Header, free: list[int], fields: Places, chosen: Chosen) -> Shape:
    """A column of closes for each symbol, unless they could be the parts of one bar or quote."""
    unnamed = set(filter(_ROW_NUMBERS.fullmatch, header.names))
    places = [place for place in header.of_numbers(free) if header.names[place] not in unnamed]
    tickers = [header.names[place] for place in places]
    is_doubtful = not _are_tickers(header, fields)
    if len(places) <= NARROW:
        is_doubtful |= "high" in fields
        is_doubtful |= any(map(_NOT_SYMBOLS.search, tickers)) or _hide_a_bar(header, places)
    # To say that no column is the close is to say that all are.
    if not places or (is_doubtful and "close" not in chosen):
        raise header.refusal("it has no close column")
    if len(set(tickers)) < len(tickers):
        raise header.refusal("it has no close column, and several columns of one name")
    if len(places) == 1 and plain(tickers[0]) in ("value", "0"):
        return Shape({None: {"close": places[0]}})
    return Shape({}, places)


def _are_tickers(header: Header, fields: Places) -> bool:
    """Whether the columns with the names of fields are written as tickers, as LOW and OPEN are."""
    places = list(fields.values())
    are_short_capitals = all(_TICKER.fullmatch(header.names[place]) for place in places)
    return are_short_capitals and (not places or header.of_numbers(places) == places)


def _hide_a_bar(header: Header, places: list[int]) -> bool:
    """Whether, in the first rows, two of these columns enclose a third as a bar's range would."""
    if len(places) < 4:
        return False
    rows = header.rows(places)
    rows = rows[(rows != rows[:, :1]).any(axis=1)]  # series that were rebased all meet at 100
    exceeds = (rows[:, :, None] > rows[:, None, :]).any(axis=0)
    above = exceeds & ~exceeds.T
    meets = (rows[:, :, None] == rows[:, None, :]).any(axis=0)
    is_enclosed = above.any(axis=0) & above.any(axis=1)
    return bool((is_enclosed & (meets & (above | above.T)).any(axis=0)).any())
