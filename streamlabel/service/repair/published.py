"""Which windows have had their labels, by the log."""

from collections.abc import Iterable, Mapping

import msgspec

from streamlabel.service.processing.output import lines_in
from streamlabel.service.repair.relabelling import Series
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries
from streamlabel.wire.stamps import read_time


class _Line(msgspec.Struct, gc=False):
    id: str
    name: str
    symbol: str
    end: str
    volatility: float | None = None
    known: str | None = None


_read = msgspec.json.Decoder(list[_Line]).decode


def published_since(
    store: Store, since: Mapping[Series, int], repairs: Iterable[tuple[int, int]]
) -> tuple[dict[str, float | None], set[Series]]:
    """By id, the volatility of each label known since then; and the series that may have lost some.

    A series is in the log in order of knowledge, but between the offsets of earlier `repairs`.
    """
    found = {}
    unfinished = set(since)
    symbols = {symbol for _, symbol in since}
    only = min(symbols) if len(symbols) == 1 else None
    first = 0
    for first, value in store.rows("SELECT first, value FROM labels ORDER BY first DESC"):
        if not unfinished:
            break
        is_repair = any(start <= first < stop for start, stop in repairs)
        for line in reversed(_read(entries.as_array(lines_in(store.unseal(value), only)))):
            series = line.name, line.symbol
            if series in unfinished:
                found[line.id] = line.volatility
                if not is_repair and read_time(line.known or line.end) < since[series]:
                    unfinished.remove(series)
    return found, unfinished if first else set()
