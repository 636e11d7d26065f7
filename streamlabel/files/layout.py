"""Which column of a table holds what."""

import contextlib
import re
from datetime import datetime
from pathlib import PurePath

import pyarrow.compute as pc

from streamlabel.errors import InputError
from streamlabel.files import cells
from streamlabel.files.formats.grid import Grid
from streamlabel.files.header import Layout, find_table
from streamlabel.files.options import ReadOptions
from streamlabel.names import OHLCV, Places, candidates, last_beside_quotes
from streamlabel.tables import resolver
from streamlabel.tables.dates import is_plain_date, is_stamp
from streamlabel.tables.text import as_trimmed_text
from streamlabel.vendors import VOLUME_IN_CURRENCY, recognise


def find_layout(grid: Grid, options: ReadOptions, file_name: str) -> Layout | None:
    """None if the file has no rows of data."""
    layout = find_table(grid, options)
    if layout is None:
        return None
    vendor = layout.conventions = recognise(layout.words)
    layout.words = ["" if word in vendor.ignored else word for word in layout.words]
    layout.chosen = resolver.locate_choices(layout, options.fields)
    for name in options.features:
        if name not in OHLCV and not options.bars:
            layout.features[name] = resolver.locate(layout, name)
            if layout.names.count(layout.names[layout.features[name]]) > 1:
                raise InputError(f"several columns are named {name!r}, so it cannot be a feature")
    if not find_time(layout):
        _take_day_from_name(layout, file_name, options.date_format)
    _ignore_unused_last(layout)
    _find_prices(layout)
    _drop_blank_columns(layout)
    mark = vendor.trade_mark
    if mark and mark[0] in layout.words:
        layout.only = (layout.words.index(mark[0]), mark[1])
    return layout


def _take_day_from_name(layout: Layout, file_name: str, date_format: str | None) -> None:
    """An exchange's file of one day may have that day only in its name."""
    name = PurePath(file_name).name
    if date_format:
        # strptime would take "1324" for a day too, so the longest part that fits counts.
        for length in range(len(name), 3, -1):
            for start in range(len(name) - length + 1):
                with contextlib.suppress(ValueError, re.error):
                    day = datetime.strptime(name[start : start + length], date_format)
                    layout.day = day.isoformat()
                    layout.time = -1
                    return
    raise layout.refusal(
        "it has no time column. If its name holds the day, give that day's --date-format, "
        "such as %d%m%y"
    )


def find_time(layout: Layout) -> bool:
    """False if no column holds it."""
    words = dict(enumerate(layout.words))
    chosen = layout.chosen.get("time")
    places = candidates("time", words) if chosen is None else [chosen]
    # A spreadsheet's day numbers have five digits too, but come without a second time column.
    clocks = [p for p in candidates("clock", words) if places != [p] and _is_clock(layout, p)]
    layout.clock = layout.chosen.get("clock", next(iter(clocks), None))
    places = [place for place in places if place != layout.clock]
    if chosen is None:
        # DAY, DT and TS are tickers too.
        dated = [place for place in places if any(map(is_stamp, layout.values(place)))]
        places = dated or [place for place in words if _holds_dates(layout, place)][:1] or places
    if not places and (layout.symbols or words[0] in ("", "index")):
        places = [0]
    if not places:
        return False
    # The finest one: a date may stand beside an epoch, or an epoch be rounded by a spreadsheet.
    layout.time = max(places, key=lambda place: len(set(layout.values(place))))
    if "clock" not in layout.chosen and not all(map(_lacks_clock, layout.values(layout.time))):
        layout.clock = None
    return True


def _is_clock(layout: Layout, place: int) -> bool:
    values = layout.values(place)
    return bool(values) and all(map(cells.is_time_of_day, values))


def _holds_dates(layout: Layout, place: int) -> bool:
    values = layout.values(place)[:3]
    return bool(values) and all(map(is_plain_date, values))


def _lacks_clock(stamp: str) -> bool:
    if stamp.isdigit():
        return len(stamp) <= 8
    return ":" not in stamp or re.search(r"[ T]00:00(:00(\.0+)?)?$", stamp) is not None


def _ignore_unused_last(layout: Layout) -> None:
    """A market without trades has a last price that is empty or 0 to the end, as in MetaTrader."""
    for place in last_beside_quotes(dict(enumerate(layout.words)), layout.chosen):
        texts = (as_trimmed_text(batch.columns[place]) for batch in layout.scan([place]))
        if not any(pc.any(pc.match_substring_regex(own, "[1-9]")).as_py() for own in texts):
            layout.words[place] = ""


def _find_prices(layout: Layout) -> None:
    times = [place for place in (layout.time, layout.clock) if place is not None and place >= 0]
    features = layout.features.values()
    shape = resolver.find_shape(layout, times, layout.chosen, features, layout.symbols)
    layout.groups = shape.groups
    if shape.closes:
        layout.is_wide = True
        layout.groups = {layout.names[place]: {"close": place} for place in shape.closes}
    fields = layout.groups.get(None)
    if fields is not None and "volume" not in fields and "volume" not in layout.chosen:
        fields |= _volume_in_currency(layout, fields.get("symbol"))


def _volume_in_currency(layout: Layout, symbol: int | None) -> Places:
    """Of CryptoDataDownload's "Volume BTC" and "Volume USDT", the one that leads the pair."""
    pair = "" if symbol is None else layout.sample[0][symbol].upper()
    volumes = [
        (not pair.startswith(currency := match[1].upper()), "USD" in currency, place)
        for place, name in enumerate(layout.names)
        if (match := VOLUME_IN_CURRENCY.fullmatch(name))
    ]
    return {"volume": min(volumes)[-1]} if volumes else {}


def _drop_blank_columns(layout: Layout) -> None:
    """A column of symbols or of adjusted closes counts unless it is blank to the end."""
    blank = {}
    for fields in layout.groups.values():
        # NA is a ticker.
        if "symbol" in fields and not any(row[fields["symbol"]] for row in layout.sample):
            blank[fields["symbol"]] = fields, "symbol"
        priced = {"close", "adj_close"} <= fields.keys() and layout.values(fields["close"])
        if priced and not layout.values(fields["adj_close"]):
            blank[fields["adj_close"]] = fields, "adj_close"
    for batch in layout.scan(list(blank)) if blank else ():
        for place, column in batch.columns.items():
            if as_trimmed_text(column).null_count < len(column):
                blank.pop(place, None)
    for fields, name in blank.values():
        del fields[name]
