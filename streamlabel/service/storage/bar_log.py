"""The bars that counted, oldest first: the table `bars`, and then those still in the journal.

A commit may hold a single bar. So bars stay in the journal until the next checkpoint, which moves
them to the table in rows that are large enough to compress well. The breaks between them go to a
table of their own, each with the offset of the bar that came next. A repair rewrites rows, and
leaves all offsets as they are.
"""

import heapq
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any

import msgspec

from streamlabel.engine.columns import BAR_DEFAULTS, by_field
from streamlabel.service.processing.changes import BarsCounted, Break
from streamlabel.service.processing.output import Row
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.recovery import Commit
from streamlabel.service.storage.sealing import seal
from streamlabel.service.storage.store import Store

_ROW_BARS = 2000
#: So many of the latest stay at hand, packed, since they are the next to be published.
_RECENT_BARS = 500_000


@dataclass
class Edits:
    """What a repair changes: rows of bars, by their first offset, and breaks that are no more."""

    rows: dict[int, list[BarsCounted]] = field(default_factory=dict)
    mended: list[tuple[int, Break]] = field(default_factory=list)

    def write(self, store: Store) -> None:
        """Within a transaction."""
        for first, runs in self.rows.items():
            store.write("UPDATE bars SET value = ? WHERE first = ?", _sealed(runs), first)
        for row, value in list(store.rows("SELECT id, value FROM breaks")) if self.mended else ():
            old = store.unpack(value, list[tuple[int, Break]])
            if len(new := list(self.unmended(old))) < len(old):
                store.write("UPDATE breaks SET value = ? WHERE id = ?", _sealed(new), row)

    def unmended(self, found: Iterable[tuple[int, Break]]) -> Iterator[tuple[int, Break]]:
        mended = set(map(msgspec.msgpack.encode, self.mended))
        return (one for one in found if msgspec.msgpack.encode(one) not in mended)


def keep_journal(store: Store, log: Log) -> None:
    """Write the journal's bars and breaks to their tables, within a transaction."""
    counted = []
    found: list[tuple[int, Break]] = []
    offset = log.end
    for change in _in_journal(store):
        if isinstance(change, BarsCounted):
            counted.append(change)
            offset += change.count
        elif (offset, change) not in found[-1:]:
            found.append((offset, change))
    chunks = in_chunks(iter(counted), _ROW_BARS)
    log.write([Row(sum(run.count for run in runs), _sealed(runs)) for runs in chunks])
    store.write("DELETE FROM breaks WHERE last <= ?", log.first)
    if found:
        store.write("INSERT INTO breaks (last, value) VALUES (?, ?)", found[-1][0], _sealed(found))


def breaks(store: Store) -> Iterator[tuple[int, Break]]:
    """Those up to the last checkpoint, each with the offset of the bar that came next."""
    for (value,) in store.rows("SELECT value FROM breaks ORDER BY id"):
        yield from store.unpack(value, list[tuple[int, Break]])


def history(store: Store) -> Iterator[BarsCounted | Break]:
    """The bars that are kept, and the breaks among them, in the order in which they came."""
    if store.format == 1:
        return
    # A break goes before a run of the same offset, as `merge` prefers its first input.
    merged: Iterable[tuple[int, BarsCounted | Break]]
    merged = heapq.merge(breaks(store), _in_table(store, 0), key=itemgetter(0))
    yield from (change for _, change in merged)
    yield from _in_journal(store)


def history_of(
    store: Store, symbols: Collection[str], edits: Edits
) -> Iterator[BarsCounted | Break]:
    """The `history` of these symbols up to the last checkpoint, as it will be after the edits."""

    def own_runs() -> Iterator[tuple[int, BarsCounted]]:
        for offset, runs in table_rows(store, symbols):
            for run in edits.rows.get(offset, runs):
                places = [n for n, symbol in enumerate(run.column("symbol")) if symbol in symbols]
                if len(places) == run.count:
                    yield offset, run
                elif places:
                    yield offset, BarsCounted.of(by_field(run.bars_at(places)), "", ())
                offset += run.logged

    own_breaks = edits.unmended(one for one in breaks(store) if one[1].symbol in symbols)
    merged: Iterable[tuple[int, BarsCounted | Break]]
    merged = heapq.merge(own_breaks, own_runs(), key=itemgetter(0))
    return (change for _, change in merged)


def table_rows(store: Store, symbols: Collection[str]) -> Iterator[tuple[int, list[BarsCounted]]]:
    """Those that may have bars of these symbols, each with its first offset."""
    for first, value in store.rows("SELECT first, value FROM bars ORDER BY first"):
        data = store.unseal(value)
        if any(symbol.encode() in data for symbol in symbols):
            yield first, msgspec.msgpack.decode(data, type=list[BarsCounted])


def rows_newest_first(store: Store) -> Iterator[tuple[str, int]]:
    """The table and number of each row that may have bars."""
    for table in ("journal", "bars"):
        for (number,) in store.rows(f"SELECT rowid FROM {table} ORDER BY rowid DESC"):
            yield table, number


def runs_in(store: Store, row: tuple[str, int], containing: bytes = b"") -> list[BarsCounted]:
    """None if its bytes do not hold that text, which is quick to see."""
    table, number = row
    ((value,),) = store.rows(f"SELECT value FROM {table} WHERE rowid = ?", number)
    if containing and containing not in store.unseal(value):
        return []
    if table == "bars":
        return store.unpack(value, list[BarsCounted])
    return [one for one in store.unpack(value, Commit).changes if isinstance(one, BarsCounted)]


def retained(store: Store, since: int = 0) -> Iterator[BarsCounted]:
    """From the run that has the bar with this offset, which counts them all from 0."""
    return (run for first, run in _numbered(store, since) if first + run.count > since)


class BarLog:
    """The bars as an outbox takes them. Their offsets count them all from 0."""

    def __init__(self, store: Store, end: int) -> None:
        self.end = end
        self._store = store
        self._recent: deque[tuple[int, BarsCounted]] = deque()

    def extend(self, committed: list[BarsCounted]) -> None:
        for run in committed:
            self._recent.append((self.end, run))
            self.end += run.count
        while self._recent and self._recent[0][0] < self.end - _RECENT_BARS:
            self._recent.popleft()

    def read_addressed(self, offset: int) -> tuple[list[bytes], list[tuple[str, str]]]:
        while self._recent and self._recent[0][0] < offset:
            self._recent.popleft()
        runs: Iterable[tuple[int, BarsCounted]] = self._recent
        if not self._recent or self._recent[0][0] > offset:
            runs = _numbered(self._store, offset)
        lines: list[bytes] = []
        for first, run in runs:
            if run.logged and first + run.count > offset:
                lines += _lines(run)[max(offset - first, 0) :]
            if len(lines) >= _ROW_BARS:
                break
        if not lines:
            raise self._store.damaged(f"bar {offset} is missing from its log")
        return lines, [("", "")] * len(lines)  # all go to one topic


def _sealed(value: object) -> bytes:
    return seal(msgspec.msgpack.encode(value))


def _lines(run: BarsCounted) -> list[bytes]:
    names = tuple(run.columns)
    return list(map(msgspec.json.encode, map(_record(names), *map(run.column, names))))


@lru_cache
def _record(names: tuple[str, ...]) -> Any:
    """A bar with just these fields, which is made faster than a `Bar` is from keywords."""
    defaults = {name: x for name, x in BAR_DEFAULTS.items() if x is not msgspec.NODEFAULT}
    fields = [(name, Any, defaults.get(name)) for name in names]
    return msgspec.defstruct("Record", fields, omit_defaults=True, gc=False)


def _numbered(store: Store, since: int) -> Iterator[tuple[int, BarsCounted]]:
    """Runs with the offset of their first bar, from the row that has this offset."""
    if store.format == 1:
        return
    end = 0
    for offset, run in _in_table(store, since):
        yield offset, run
        end = offset + run.logged
    for change in _in_journal(store):
        if isinstance(change, BarsCounted):
            yield end, change
            end += change.count


def _in_table(store: Store, since: int) -> Iterator[tuple[int, BarsCounted]]:
    query = (
        "SELECT first, value FROM bars WHERE first >= "
        "coalesce((SELECT max(first) FROM bars WHERE first <= ?), 0) ORDER BY first"
    )
    for offset, value in store.rows(query, since):
        for run in store.unpack(value, list[BarsCounted]):
            yield offset, run
            offset += run.logged


def in_chunks(runs: Iterator[BarsCounted], bars: int) -> Iterator[list[BarsCounted]]:
    """Lists of at least this many bars, but for the last."""
    chunk = []
    count = 0
    for run in runs:
        chunk.append(run)
        count += run.count
        if count >= bars:
            yield chunk
            chunk = []
            count = 0
    if chunk:
        yield chunk


def _in_journal(store: Store) -> Iterator[BarsCounted | Break]:
    for commit in store.journal(Commit):
        yield from (change for change in commit.changes if isinstance(change, BarsCounted | Break))
