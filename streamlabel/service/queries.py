"""Answers the clients' requests, from committed state only."""

import heapq
import math
from collections.abc import Iterator, Set

import msgspec

from streamlabel.service.losses import Account
from streamlabel.service.storage.journal import Journal
from streamlabel.times import SECOND
from streamlabel.wire import entries
from streamlabel.wire.protocol import (
    Fetch,
    Listed,
    ListSymbols,
    ListWindows,
    Locate,
    Located,
    OpenWindow,
    Reached,
    Span,
    SymbolStatus,
)
from streamlabel.wire.stamps import stamp_text

#: One request reads this much of the log, so that it holds up the bars for milliseconds only.
FETCH_BYTES = 2**20
_SPAN_OVERHEAD = 300
#: One answer lists this many symbols, or this many of a symbol's newest windows for each name.
LISTED_SYMBOLS = 2000
LISTED_WINDOWS = 10_000


def answer(
    journal: Journal, request: Locate | ListSymbols | ListWindows, now: int
) -> Located | Listed:
    if isinstance(request, Locate):
        return locate(journal, request)
    if isinstance(request, ListWindows):
        return _list_windows(journal, request)
    following = (symbol for symbol in known_symbols(journal) if symbol > request.after)
    rows = [
        symbol_status(journal, symbol, name, now)
        for symbol in heapq.nsmallest(LISTED_SYMBOLS, following)
        for name in journal.intake.table.labelers.engines
    ]
    return Listed(request.ticket, symbols=rows)


def known_symbols(journal: Journal) -> Set[str]:
    """Those in memory, and the others that are idle, refused or without labels."""
    activity = journal.intake.activity
    others = activity.idle.keys() | activity.refused.keys() | activity.losses.symbols
    return journal.intake.table.states.keys() | others


def newest_stamp(journal: Journal) -> int | None:
    states = journal.intake.table.states.values()
    return max((state.time for state in states if state.bars), default=None)


def symbol_status(journal: Journal, symbol: str, name: str, now: int) -> SymbolStatus:
    intake = journal.intake
    status = SymbolStatus(symbol=symbol, name=name, refused=intake.activity.refused.get(symbol))
    describe = intake.activity.losses.describe
    status.unlabelled = describe(Account(symbol, None)) or describe(Account(symbol, name))
    if state := intake.table.states.get(symbol):
        status.held = len(state.held)
        status.revisions = intake.activity.revisions[symbol]
        kinds = [kind for kind in intake.activity.notes.get(symbol, ()) if kind != "forming"]
        if state.forming:
            kinds = ["forming", *(kind for kind in kinds if kind != "revised")]
        status.notes = [intake.activity.describe(symbol, kind) for kind in kinds]
    if classes := intake.activity.by_symbol[name].get(symbol):
        status.classes = classes[1], classes[-1], classes[0]
    if position := intake.table.labelers.engines[name].position(symbol):
        status.time = stamp_text(position.time)
        status.age = (now - position.time) / SECOND
        status.close = position.close
        status.bars = position.bars
        if position.bars and not math.isnan(position.volatility):
            status.volatility = position.volatility
        status.open_windows = position.open_windows
    elif symbol in intake.activity.idle:
        time, status.close = intake.activity.idle[symbol]
        status.time = stamp_text(time)
        status.age = (now - time) / SECOND
        status.idle = True
    return status


def _list_windows(journal: Journal, request: ListWindows) -> Listed:
    table = journal.intake.table
    engines = table.labelers.engines
    if request.name is not None and request.name not in engines:
        problem = f"it runs {', '.join(engines)}, but no {request.name!r:.80}"
        return Listed(request.ticket, problem=problem)
    if request.symbol not in table.states:
        return Listed(request.ticket, problem=f"it has no live bars of {request.symbol!r:.80}")
    shared = [field for field in OpenWindow.__struct_fields__ if field not in ("name", "start")]
    windows = []
    for name in engines if request.name is None else [request.name]:
        for window in engines[name].windows(request.symbol)[-LISTED_WINDOWS:]:
            values = {field: getattr(window, field) for field in shared}
            windows.append(OpenWindow(name=name, start=stamp_text(window.start), **values))
    return Listed(request.ticket, windows=windows)


def locate(journal: Journal, request: Locate) -> Located:
    positions = {}
    for symbol in filter(journal.intake.owns, request.symbols):
        state = journal.intake.table.find(symbol)
        if state.last is not None:
            positions[symbol] = Reached(state.time, state.last.seq, state.last.close)
    return Located(request.ticket, positions)


def fetch(journal: Journal, request: Fetch, packet_bytes: int) -> Iterator[Span]:
    """Spans that follow one another. An empty one tells the bounds of the log."""
    log = journal.logs["windows" if request.windows else "labels"]
    start = log.end if request.offset is None else request.offset
    lines = log.read(start, FETCH_BYTES) if log.first <= start < log.end else []
    end = start + len(lines)
    wanted = dict(enumerate(lines, start))
    if request.name is not None or request.symbols is not None:
        symbols = None if request.symbols is None else set(request.symbols)
        addresses = zip(wanted, map(entries.read_address, lines), strict=True)
        wanted = {n: wanted[n] for n, to in addresses if to.matches(request.name, symbols)}
    offsets = list(wanted)
    done = 0
    for run in list(entries.runs(list(wanted.values()), packet_bytes - _SPAN_OVERHEAD)) or [[]]:
        done += len(run)
        last = done == len(offsets)
        stop = end if last else offsets[done]
        array = msgspec.Raw(entries.as_array(run))
        yield Span(log.name, start, stop, log.first, log.end, log.origin, last, array)
        start = stop
