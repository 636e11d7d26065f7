"""Which column of a table holds what."""

import itertools
import re
from collections.abc import Callable

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.formats.grid import Grid
from streamlabel.files.header import Fields, Layout, Row, find_table, rough_rows
from streamlabel.files.numbers import as_trimmed_text
from streamlabel.files.options import ReadOptions
from streamlabel.files.vendors import HABITS, NOT_SYMBOLS, VOLUME_IN_CURRENCY, Habits
from streamlabel.names import ALIASES, NARROW, OHLCV, plain

_BAR_WORD = r"adj[ _.]?close|adjusted|open|high|low|close|volume"
_FLAGS = {"true", "false", "0", "1"}
_JOINED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\('(?P<field>{_BAR_WORD})', '(?P<symbol>.+)'\)",
        rf"\('(?P<symbol>.+)', '(?P<field>{_BAR_WORD})'\)",
        rf"(?P<field>{_BAR_WORD})[ _.](?P<symbol>.+)",
        rf"(?P<symbol>.+?)[ _.](?P<field>{_BAR_WORD})",
    )
]


def find_layout(grid: Grid, options: ReadOptions) -> Layout | None:
    """None if the file has no rows of data."""
    if (layout := find_table(grid, options)) is None:
        return None
    meanings = layout.meanings
    layout.habits = next((HABITS[name] for name in meanings if name in HABITS), Habits())
    mapped = {key: _locate(layout, name) for key, name in options.columns.items()}
    _find_time(layout, meanings, mapped)
    _find_prices(layout, meanings, mapped, layout.symbols)
    _drop_blank_columns(layout, grid)
    if (mark := layout.habits.trade_mark) and mark[0] in meanings:
        layout.only = meanings.index(mark[0]), mark[1]
    for name in options.features:
        if name not in OHLCV:
            place = layout.features[name] = _locate(layout, name)
            if layout.names.count(layout.names[place]) > 1:
                raise InputError(f"several columns are named {name!r}, so it cannot be a feature")
    return layout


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
    if "time" not in mapped:
        # DAY, DT and TS are tickers too.
        dated = [place for place in candidates if any(map(cells.is_stamp, layout.values(place)))]
        candidates = dated or list(filter(holds_dates, range(len(meanings))))[:1] or candidates
    if not candidates and (layout.symbols or meanings[0] in ("", "index")):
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
        if key not in ("time", "clock", "nth", "features", "closed")
        and (found := next(filter(places.__contains__, aliases), ""))
    }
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
    flattened = not priced and not fields.keys() & OHLCV
    for place, name in free.items():
        if symbols is not None and symbols[place]:
            by_symbol.setdefault(symbols[place], {})[place] = name
        elif flattened and (parts := _split_name(layout.names[place])):
            by_symbol.setdefault(parts[0], {})[place] = parts[1]
    groups = {symbol: _match_fields(names) for symbol, names in by_symbol.items()}
    groups = {key: group for key, group in groups.items() if group.keys() & {"close", "adj_close"}}
    if groups and "symbol" not in fields:
        layout.groups = groups
    elif priced:
        if "close" not in mapped and sum(name == "close" for name in free.values()) > 1:
            raise layout.refusal("several columns are named close")
        if "volume" not in fields:
            fields |= _volume_in_currency(layout, fields.get("symbol"))
        layout.groups = {None: fields}
    else:
        layout.groups = _wide_closes(layout, list(free), fields)


def _volume_in_currency(layout: Layout, symbol: int | None) -> Fields:
    """Of CryptoDataDownload's "Volume BTC" and "Volume USDT", the one that leads the pair."""
    pair = "" if symbol is None else layout.sample[0][symbol].upper()
    volumes = [
        (not pair.startswith(currency := match[1].upper()), "USD" in currency, place)
        for place, name in enumerate(layout.names)
        if (match := VOLUME_IN_CURRENCY.fullmatch(name))
    ]
    return {"volume": min(volumes)[-1]} if volumes else {}


def _drop_blank_columns(layout: Layout, grid: Grid) -> None:
    """A column of symbols or of adjusted closes counts unless it is blank to the end."""
    blank = {}
    for fields in layout.groups.values():
        # NA is a ticker.
        if "symbol" in fields and not any(row[fields["symbol"]] for row in layout.sample):
            blank[fields["symbol"]] = fields, "symbol"
        if {"close", "adj_close"} <= fields.keys() and layout.values(fields["close"]):
            adjusted = {cell.lower() for cell in layout.values(fields["adj_close"])}
            if not adjusted:
                blank[fields["adj_close"]] = fields, "adj_close"
            elif layout.meanings[fields["adj_close"]] == "adjusted" and adjusted <= _FLAGS:
                del fields["adj_close"]
    for batch in layout.scan(grid, list(blank)) if blank else ():
        for place, column in batch.columns.items():
            if as_trimmed_text(column).null_count < len(column):
                blank.pop(place, None)
    for fields, name in blank.values():
        del fields[name]


def _split_name(name: str) -> tuple[str, str] | None:
    """The symbol and field in a name such as "Close_AAPL" or "AAPL.Close"."""
    for pattern in _JOINED:
        if match := pattern.fullmatch(name[:200]):
            return match["symbol"], plain(match["field"])
    return None


def _wide_closes(layout: Layout, places: list[int], fields: Fields) -> dict[str | None, Fields]:
    """A column of closes for each symbol, unless they could be the parts of one bar."""
    places = [p for p in places if not re.fullmatch(r"|Unnamed: \d+|__\w+__", layout.names[p])]
    places = [p for p in places if not (v := layout.values(p)) or any(map(cells.is_number, v))]
    names = [layout.names[place] for place in places]
    stamps = {(row[layout.time], row[layout.clock or layout.time]) for row in layout.sample}
    if (
        not places
        or not _are_tickers(layout, fields, places)
        or any(cell[-1] in "%KMB" for place in places for cell in layout.values(place)[:1])
        or len(set(names)) < len(names)
        or (len(places) <= NARROW and any(map(NOT_SYMBOLS.search, names)))
        or 2 * len(stamps) <= len(layout.sample)
        or (len(places) <= NARROW and _hide_a_bar(layout, places))
    ):
        raise layout.refusal("it has no close column")
    if len(places) == 1 and plain(names[0]) in ("value", "0"):
        return {None: {"close": places[0]}}
    return {name: {"close": place} for name, place in zip(names, places, strict=True)}


def _are_tickers(layout: Layout, fields: Fields, places: list[int]) -> bool:
    """Whether the columns with the names of fields, such as LOW and OPEN, hold stocks' closes."""
    names = [layout.names[place] for place in fields.values()]
    if not set(fields.values()) <= set(places) or any(len(name) > 5 for name in names):
        return False
    # Capitals mark a ticker, but not in a short header that is all in capitals.
    shouting = len(places) < 4 and layout.names[layout.time].isupper()
    marked = not names or (all(map(str.isupper, names)) and not shouting)
    if "high" in fields:
        return marked and len(places) >= 2 * NARROW
    return (marked or len(places) > NARROW) and not 1 < len(names) == len(places)


def _hide_a_bar(layout: Layout, places: list[int]) -> bool:
    """Whether four columns stay close together, with the same one on top and the same below."""
    for four in itertools.combinations(places[:8], 4):
        rows = rough_rows(layout, four)
        # Four stocks may keep their ranks by chance, but would not also tie as a bar's prices do.
        tickers = all(re.fullmatch(r"[A-Z\d]{1,5}", layout.names[place]) for place in four)
        if (
            rows
            and 2 * sum(max(row) - min(row) <= abs(max(row)) / 3 for row in rows) > len(rows)
            and (not tickers or 20 * sum(len(set(row)) < 4 for row in rows) > len(rows))
            and _mostly_one_column(rows, max)
            and _mostly_one_column(rows, min)
            and len({tuple(sorted(range(4), key=row.__getitem__)) for row in rows}) > 1
        ):
            return True
    return False


def _mostly_one_column(rows: list[list[float]], pick: Callable[[list[float]], float]) -> bool:
    """Real files have the odd bar whose close lies outside its range."""
    return any(sum(row[n] == pick(row) for row in rows) >= 0.95 * len(rows) for n in range(4))
