"""Answers the clients' requests, from committed state only."""

from collections.abc import Iterator

import msgspec

from streamlabel.service.storage.journal import Journal
from streamlabel.wire import entries
from streamlabel.wire.protocol import Fetch, Locate, Located, Reached, Span

#: One request reads this much of the log, so that it holds up the bars for milliseconds only.
FETCH_BYTES = 2**20
_SPAN_OVERHEAD = 300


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
