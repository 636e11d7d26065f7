"""What the live page shows, as plain values."""

import heapq
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from streamlabel.charts.paths import LEVELS, as_columns, box_columns, place_logged
from streamlabel.engine.columns import BarColumns
from streamlabel.engine.streaming import Engine
from streamlabel.schema import OUTCOMES, Bar, Label, Window
from streamlabel.service import queries
from streamlabel.service.activity import RECENT_BARS, RecentActivity
from streamlabel.service.processing.symbol_state import EARLIEST
from streamlabel.service.storage.journal import Journal
from streamlabel.service.storage.marks import place_of
from streamlabel.wire import entries

#: Rows in the table of symbols. A search finds the others.
ROWS = 50
_MILLISECOND = 10**6
_MEASURES = ("ret", "score", "volatility", "uniqueness", "mae", "mfe", "nth")


class PageChoices(Struct):
    """What a page has chosen. Empty text leaves the choice to us."""

    name: str = ""
    symbol: str = ""
    find: str = ""
    sort: str = "symbol"
    reverse: bool = False
    #: Differs between any two open pages.
    page: Annotated[str, Meta(max_length=40)] = ""
    #: A hidden tab wants the status alone, for its title.
    hidden: bool = False


def totals(journal: Journal, name: str) -> dict[str, Any]:
    """Over all symbols. Triples are by class (+1, -1, 0) or by outcome."""
    activity = journal.intake.activity
    counts = np.array([activity.by_outcome[name][outcome] for outcome in OUTCOMES])
    return {
        "classes": counts.sum(axis=0)[[1, -1, 0]].tolist(),
        "outcomes": counts.sum(axis=1).tolist(),
        "censored": sum(count for (own, _), count in activity.censored.items() if own == name),
        "open": journal.intake.table.labelers.engines[name].open_count,
        "idle": len(activity.idle),
    }


def symbol_rows(journal: Journal, name: str, request: PageChoices, now: int) -> dict[str, Any]:
    symbols = list(queries.known_symbols(journal))
    if find := request.find.strip().casefold():
        symbols = [symbol for symbol in symbols if find in symbol.casefold()]
    first = heapq.nlargest if request.reverse else heapq.nsmallest
    shown = first(ROWS, symbols, key=_sort_key(journal, name, request.sort))
    if find:
        exact = [symbol for symbol in symbols if symbol.casefold() == find]
        exact.sort(key=lambda symbol: symbol != request.find.strip())
        shown = list(dict.fromkeys(exact + shown))[:ROWS]
    rows = [queries.symbol_status(journal, symbol, name, now) for symbol in shown]
    return {"rows": rows, "found": len(symbols)}


def _sort_key(journal: Journal, name: str, sort: str) -> Callable[[str], Any]:
    """What deserves a look comes first: the oldest bar, the most refusals, the least balance."""
    states = journal.intake.table.states
    classes = journal.intake.activity.by_symbol[name]
    refused = journal.intake.activity.refused
    idle = journal.intake.activity.idle

    def stamp(symbol: str) -> tuple[int, str]:
        if symbol in idle:
            return idle[symbol][0], symbol
        return states[symbol].time if symbol in states else EARLIEST, symbol

    def labels(symbol: str) -> tuple[int, str]:
        return -sum(classes.get(symbol, ())), symbol

    def balance(symbol: str) -> tuple[float, str]:
        counts = classes.get(symbol)
        return -max(counts) / sum(counts) if counts else 0, symbol

    def refusals(symbol: str) -> tuple[int, str]:
        return -refused[symbol].count if symbol in refused else 0, symbol

    keys = {"age": stamp, "labels": labels, "class balance": balance, "refused": refusals}
    return keys.get(sort, str)


def chart(recent: RecentActivity, engine: Engine) -> dict[str, Any] | None:
    """A symbol's candles, and the labels and open windows that began on them. None without bars."""
    config = engine.config
    bars: list[Bar] = []
    for bar in recent.bars[config.name]:
        while bars and place_of(bars[-1]) >= place_of(bar):  # as a misprint is, they were replaced
            bars.pop()
        bars.append(bar)
    if not bars:
        return None
    times = [int(bar.time) for bar in bars]
    records: list[Label | Window] = []
    records += entries.read_labels(entries.as_array(recent.lines[config.name]))
    records += recent.labels[config.name].records()
    records += engine.windows(recent.symbol)[-RECENT_BARS:]
    shown = [record for record in records if record.start >= times[0]]
    shown.sort(key=lambda record: (record.start, record.nth))

    labels = as_columns(shown)
    labels["symbol"] = np.zeros(len(shown), np.int64)
    labels["end"][labels["outcome"] == len(OUTCOMES)] = times[-1]
    columns = BarColumns.from_bars(bars, [recent.symbol] * len(bars), times)
    if config.session and "seq" in columns.fields:  # the bars that are left out are no holes
        columns.fields["seq"] = np.arange(len(bars))
    paths = place_logged(labels, columns, config)
    if not len(paths.time):
        return None
    candle = paths.columns()
    candle["time"] = paths.time // _MILLISECOND
    box = box_columns(labels, 0) | {name: labels[name] for name in (*LEVELS, *_MEASURES)}
    box["duration"] = labels["end"] // _MILLISECOND - labels["start"] // _MILLISECOND
    box["wait"] = (labels["known"] - labels["end"]) // _MILLISECOND
    has_ranges = paths.has_ranges(slice(None))
    return {
        "ranges": has_ranges,
        "quoted": paths.has_quotes(slice(None)),
        "closesOnly": config.touch == "close" or not has_ranges,
        "adjusted": paths.adjustment is not None,
        "candle": {name: values.tolist() for name, values in candle.items()},
        "box": {name: values.tolist() for name, values in box.items()},
    }
