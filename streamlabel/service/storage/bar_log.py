"""The bars that counted, oldest first: the table `bars`, and then those still in the journal.

A commit may hold a single bar. So bars stay in the journal until the next checkpoint, which moves
them to the table in rows that are large enough to compress well.
"""

from collections.abc import Iterator

import msgspec

from streamlabel.service.processing.changes import BarsCounted, bar_lines
from streamlabel.service.processing.output import Row
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.recovery import Commit
from streamlabel.service.storage.sealing import seal
from streamlabel.service.storage.store import Store

_ROW_BARS = 2000
#: All go to one topic.
_NO_ADDRESS = ("", "")


def journal_rows(store: Store) -> list[Row]:
    """The journal's bars as rows for the table."""
    rows = []
    for runs in in_chunks(_in_journal(store), _ROW_BARS):
        rows.append(Row(sum(run.count for run in runs), seal(msgspec.msgpack.encode(runs))))
    return rows


def retained(store: Store, since: int = 0) -> Iterator[BarsCounted]:
    """From the run that has the bar with this offset, which counts them all from 0."""
    return (run for first, run in _numbered(store, since) if first + run.count > since)


def newest_first(store: Store, containing: bytes) -> Iterator[list[BarsCounted]]:
    """The runs of each row, or none if its bytes do not hold that text, which is quick to see."""
    for (value,) in store.rows("SELECT value FROM journal ORDER BY id DESC"):
        changes = store.unpack(value, Commit).changes if containing in store.unseal(value) else []
        yield [change for change in changes if isinstance(change, BarsCounted)]
    for (value,) in store.rows("SELECT value FROM bars ORDER BY first DESC"):
        yield store.unpack(value, list[BarsCounted]) if containing in store.unseal(value) else []


class BarLog(Log):
    """All of the bars as a log of lines, to be published. It writes nothing."""

    def __init__(self, store: Store) -> None:
        """The journal must be empty."""
        super().__init__(store, "bars", "")

    def extend(self, count: int, lines: list[bytes]) -> None:
        """So many more are committed, of which these are the last."""
        self.end += count
        self.committed(lines, [_NO_ADDRESS] * len(lines))

    def read(self, offset: int, size: int) -> list[bytes]:
        lines: list[bytes] = []
        for first, run in _numbered(self._store, offset):
            if first + run.count > offset:
                own = bar_lines(list(run.bars()))[max(offset - first, 0) :]
                lines += own
                size -= sum(map(len, own))
            if size <= 0:
                break
        if not lines:
            raise self._store.damaged(f"bar {offset} is missing from its log")
        return lines

    def _addresses(self, lines: list[bytes]) -> list[tuple[str, str]]:
        return [_NO_ADDRESS] * len(lines)


def _numbered(store: Store, since: int) -> Iterator[tuple[int, BarsCounted]]:
    """Runs with the offset of their first bar, from the row that has this offset."""
    if store.format == 1:
        return
    query = (
        "SELECT first, value FROM bars WHERE first >= "
        "coalesce((SELECT max(first) FROM bars WHERE first <= ?), 0) ORDER BY first"
    )
    offset = 0
    for offset, value in store.rows(query, since):
        for run in store.unpack(value, list[BarsCounted]):
            yield offset, run
            offset += run.count
    for run in _in_journal(store):
        yield offset, run
        offset += run.count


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
