"""The bars that counted, oldest first: the table `bars`, and then those still in the journal.

A commit may hold a single bar. So bars stay in the journal until the next checkpoint, which moves
them to the table in rows that are large enough to compress well.
"""

from collections.abc import Iterator

import msgspec

from streamlabel.service.processing.changes import BarsCounted
from streamlabel.service.processing.output import Row
from streamlabel.service.storage.recovery import Commit
from streamlabel.service.storage.sealing import seal
from streamlabel.service.storage.store import Store

_ROW_BARS = 2000


def journal_rows(store: Store) -> list[Row]:
    """The journal's bars as rows for the table."""
    rows = []
    for runs in in_chunks(_in_journal(store), _ROW_BARS):
        rows.append(Row(sum(run.count for run in runs), seal(msgspec.msgpack.encode(runs))))
    return rows


def retained(store: Store) -> Iterator[BarsCounted]:
    if store.format > 1:
        for (value,) in store.rows("SELECT value FROM bars ORDER BY first"):
            yield from store.unpack(value, list[BarsCounted])
    yield from _in_journal(store)


def newest_first(store: Store, containing: bytes) -> Iterator[list[BarsCounted]]:
    """The runs of each row, or none if its bytes do not hold that text, which is quick to see."""
    for (value,) in store.rows("SELECT value FROM journal ORDER BY id DESC"):
        changes = store.unpack(value, Commit).changes if containing in store.unseal(value) else []
        yield [change for change in changes if isinstance(change, BarsCounted)]
    for (value,) in store.rows("SELECT value FROM bars ORDER BY first DESC"):
        yield store.unpack(value, list[BarsCounted]) if containing in store.unseal(value) else []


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


def _in_journal(store: Store) -> Iterator[BarsCounted]:
    if store.format > 1:
        for commit in store.journal(Commit):
            yield from (change for change in commit.changes if isinstance(change, BarsCounted))
