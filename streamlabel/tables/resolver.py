"""Which columns of a table, in a frame or in a file, hold the bars of which symbol.

`names` reads the names. Here the table's shape is told: long, two-level, flattened or wide.
"""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.names import ALIASES, CLOSES, NARROW, OHLCV, PRICES, Chosen, Places, plain
from streamlabel.tables import ranges

#: The columns of each symbol that the header names or, under None, of the whole table.
Groups = dict[str | None, Places]


class Shape(NamedTuple):
    groups: Groups
    #: A wide table has no groups, but these columns of closes, each named after its symbol.
    closes: Sequence[int] = ()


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
#: Names that are no symbol, so that a table with one of them is not a wide table of closes.
_NOT_SYMBOLS = re.compile(
    r"(?i)volum|umsatz|%|\b(change|returns?|market.?cap)\b|^(bid|ask)(?-i:[A-Z_ ]\w{3,}|)$"
)
#: Capitals that stand beside a close more often as its indicators than as tickers.
_INDICATORS = re.compile(
    r"([SEW]MA|MA\d|RSI|ATR|ADX|CCI|MACD|VWAP|OBV|OI|RET|CHG|PE|PB|EPS|NAV|DIV)\d*"
    r"|VALUE|YIELD|COUNT"
)
#: A bar's high and low in one table, and a channel's in another.
_EXTREMES = ("highest", "lowest", "max", "min")
_ANY_TICKER = re.compile(r"\^?[A-Z\d]{1,5}([-.=/][A-Z]{1,4}|USDT?)?|[A-Z\d&]+\.[A-Z]{1,2}")


class Header(Protocol):
    """A table's names, and a look at its values where the names leave a doubt."""

    names: list[str]
    #: As `names.spell_out` gives them.
    words: list[str]

    def of_numbers(self, places: Sequence[int]) -> list[int]:
        """Those of these columns that hold numbers."""

    def holds_flags(self, place: int) -> bool:
        """Whether the column has only true and false, or 0 and 1."""

    def rows(self, places: Sequence[int]) -> NDArray[np.float64]:
        """The first rows of these columns, with NaN for anything but a number."""

    def later_rows(self, places: Sequence[int], symbol: int | None) -> NDArray[np.float64]:
        """Likewise some later rows, all of one symbol. `symbol` is the place of its column."""

    def refusal(self, cause: str) -> InputError: ...


def form_a_bar(rows: NDArray[np.float64]) -> bool:
    """Whether rows of four numbers are mostly an open, a high, a low and a close."""
    first, high, low, last = _complete(rows).T
    fitting = (low <= np.minimum(first, last)) & (np.maximum(first, last) <= high)
    return bool(fitting.sum() >= 0.8 * len(fitting) > 0)


def _complete(rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(rows[np.isfinite(rows).all(axis=1)])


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
    _drop_channel(header, fields, chosen)
    time_name = header.names[times[0]] if times else ""
    if not fields.keys().isdisjoint(CLOSES):
        is_settled = features or not chosen.keys().isdisjoint(CLOSES)
        if not is_settled and (closes := _panel_around_a_close(header, free, fields, time_name)):
            return Shape({}, closes)
        return Shape({None: fields})

    flattened = fields.keys().isdisjoint((*OHLCV, "symbol"))
    if flattened and (groups := _by_symbol(header, _split_flattened(header, free))):
        return Shape(groups)
    return _wide_closes(header, free, fields, time_name)


def _drop_channel(header: Header, fields: Places, chosen: Chosen) -> None:
    """Takes from `fields` a high or low that is the highest or lowest of several bars."""
    close = fields.get("close", fields.get("price"))
    doubtful = [
        field
        for field in ("high", "low")
        if field in fields.keys() - chosen and plain(header.names[fields[field]]) in _EXTREMES
    ]
    if doubtful and close is not None:
        places = [close, *(fields[field] for field in doubtful)]
        closes, *columns = header.later_rows(places, fields.get("symbol")).T
        if all(ranges.is_running_extreme(column, closes) for column in columns):
            for field in doubtful:
                del fields[field]


def refuse_unused_prices(
    header: Header, fields: Places, chosen: Chosen, taken: Collection[int]
) -> None:
    """Raises InputError if a column that is not `taken` behaves like a price that `fields` lack."""
    known = {name: fields[name] for name in PRICES if name in fields}
    if "close" not in known or not set(PRICES).difference(known, chosen):
        return
    used = {*taken, *fields.values()}
    unused = [place for place in range(len(header.names)) if place not in used]
    places = unused and header.of_numbers(unused)
    if not places:
        return

    def split(rows: NDArray[np.float64]) -> tuple[dict[str, Any], dict[str, Any]]:
        others = zip(places, rows.T[len(known) :], strict=True)
        return dict(zip(known, rows.T, strict=False)), {header.names[p]: c for p, c in others}

    # Old rows may lack a range, and a panel's first rows do not show how a column moves.
    first = split(header.rows([*known.values(), *places]))
    later = split(header.later_rows([*known.values(), *places], fields.get("symbol")))
    found = ranges.lookalikes(*first, later) or ranges.lookalikes(*later, later)
    if found := {field: name for field, name in found.items() if field not in chosen}:
        pairs = ",".join(f"{field}={name:.40}" for field, name in found.items())
        raise InputError(
            f"there is no column named {' or '.join(found)}, but {names.listed([*found.values()])} "
            f"behave{'s' * (len(found) == 1)} so. Say so by --map {pairs!r}, or deny it by "
            f"--map {'=,'.join(found)}= (fields={{{next(iter(found))!r}: None, ...}} in Python)"
        )


def _panel_around_a_close(
    header: Header, free: list[int], fields: Places, time_name: str
) -> Sequence[int]:
    """The columns of closes, if the one named LAST, PRICE or CLOSE is a ticker among others."""
    if len(free) < 2 or not all(_TICKER.fullmatch(header.names[p]) for p in fields.values()):
        return ()
    others = [
        place
        for place in free
        if place not in fields.values() and not _ROW_NUMBERS.fullmatch(header.names[place])
    ]
    tickers = [header.names[place] for place in others]
    is_wide = len(others) >= 2 * NARROW
    if not others or not all(name.isupper() for name in tickers):
        return ()
    if "symbol" in fields and not header.of_numbers([fields["symbol"]]):
        return ()
    if {"high", "low"} <= fields.keys():
        return ()
    indicators = sum(
        bool(_INDICATORS.fullmatch(name) or _NOT_SYMBOLS.search(name)) for name in tickers
    )
    short = sum(bool(_ANY_TICKER.fullmatch(name)) for name in tickers)
    if 5 * indicators > len(others) * is_wide or short < 0.8 * len(others):
        return ()
    if header.of_numbers(others) != others or (not is_wide and (header.rows(others) <= 0).any()):
        return ()
    places = sorted([*others, *fields.values()])
    if not is_wide and _hide_a_bar(header, places):
        return ()
    field = next(field for field in CLOSES if field in fields)
    close, *columns = header.rows([fields[field], *others[: 2 * NARROW]]).T
    if all(map(ranges.is_indicator, tickers, columns, itertools.repeat(close))):
        return ()
    if is_wide or (len(others) > 1 and not time_name.isupper()):
        return places
    name = header.names[fields[field]]
    raise InputError(
        f"{name!r} may be the close, or a ticker like {names.listed(tickers)}: say which by "
        f"--map close={name} or --map {field}= (fields={{...}} in Python)"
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


def _wide_closes(header: Header, free: list[int], fields: Places, time_name: str) -> Shape:
    """A column of closes for each symbol, unless they could be the parts of one bar or quote."""
    unnamed = set(filter(_ROW_NUMBERS.fullmatch, header.names))
    places = [place for place in header.of_numbers(free) if header.names[place] not in unnamed]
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
        return Shape({None: {"close": places[0]}})
    return Shape({}, places)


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
    """Whether four of the first columns are a bar's prices under names that we do not know."""
    if len(places) < 4:
        return False
    places = places[:8]
    rows = header.rows(places)
    # Real files have the odd bar whose close lies outside its range.
    under = (rows[:, :, None] < rows[:, None, :]).sum(axis=0) > 0.05 * len(rows)
    stays_above = (~under).tolist()
    for high, low in itertools.permutations(range(len(places)), 2):
        if not stays_above[high][low]:
            continue
        others = set(range(len(places))) - {high, low}
        between = [n for n in others if stays_above[high][n] and stays_above[n][low]]
        for middle in itertools.combinations(between, 2):
            four = [high, low, *middle]
            tickers = all(_TICKER.fullmatch(header.names[places[n]]) for n in four)
            if _move_as_a_bar(_complete(rows[:, four]), tickers):
                return True
    return False


def _move_as_a_bar(rows: NDArray[np.float64], named_as_tickers: bool) -> bool:
    """Of a column on top, one below and two between. Stocks may keep such ranks by chance."""
    high, low, one, other = rows.T
    turns = np.count_nonzero(np.diff(one > other))
    if not turns or 2 * np.count_nonzero(high - low <= np.abs(high) / 3) <= len(rows):
        return False
    tied = (np.diff(np.sort(rows)) == 0).any(axis=1)
    if named_as_tickers and 20 * tied.sum() <= len(rows):
        return False
    # A bar often opens at the last close. Its range is about as wide as a step, and its open and
    # close keep changing places. Any of these will do.
    follows = (one[1:] == other[:-1]) | (other[1:] == one[:-1])
    if follows.sum() >= max(2, len(rows) / 5):
        return True
    as_wide_as_steps = (high - low).mean() <= 6 * np.abs(np.diff(one)).mean()
    return bool(as_wide_as_steps or turns >= max(5, len(rows) / 3))
