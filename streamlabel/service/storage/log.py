"""A numbered sequence of entries in the state file, which forgets its oldest."""

import secrets
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from streamlabel.service.processing import label_blocks
from streamlabel.service.processing.output import Row, lines_in
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries
from streamlabel.wire.protocol import Origin

_CHUNK_BYTES = 2**23
#: About this many of the latest entries stay at hand, since they are the next to be published.
_RECENT_ENTRIES = 100_000
_PUBLISHED_AT_ONCE = 2000


class _Recent(NamedTuple):
    first: int
    lines: list[bytes]
    addresses: list[tuple[str, str]]


class Log:
    """Holds the offsets from `first` up to, but without, `end`. All of them are committed."""

    def __init__(self, store: Store, stream: str, name: str) -> None:
        self.name = name
        #: Its earlier names, oldest first, each with the offset up to which it is the same log.
        self.ancestors: dict[str, int] = {}
        self._store = store
        self._table = stream
        query = f"SELECT min(first), max(first + count), total(length(value)) FROM {stream}"
        ((first, end, size),) = store.rows(query)
        self.first: int = first or 0
        self.end: int = end or 0
        self.origin = Origin(secrets.token_hex(4), self.end)
        self._bytes = int(size)
        self._written: list[Row] = []
        self._recent: deque[_Recent] = deque()

    def write(self, rows: list[Row]) -> None:
        """Within a transaction. Call `committed` if that succeeds."""
        offset = self.end
        for row in rows:
            self._store.write(f"INSERT INTO {self._table} VALUES (?, ?, ?)", offset, *row)
            offset += row.entries
        self._written = rows

    def committed(
        self, lines: list[bytes] | None = None, addresses: list[tuple[str, str]] | None = None
    ) -> None:
        """`lines` are the last of what was written, and `addresses` their names and symbols."""
        for row in self._written:
            self.end += row.entries
            self._bytes += len(row.sealed)
        self._written = []
        while self._recent and self._recent[0].first < self.end - _RECENT_ENTRIES:
            self._recent.popleft()
        if lines and addresses:
            self._recent.append(_Recent(self.end - len(lines), lines, addresses))

    def read(self, offset: int, size: int) -> list[bytes]:
        """About `size` bytes of lines, from `offset` on, which must be in the log."""
        lines: list[bytes] = []
        for skipped, data in self._rows(offset):
            own = lines_in(data)[skipped:]
            length = sum(map(len, own))
            if length >= size:  # a block can hold megabytes
                return lines + own[: len(own) * size // length + 1]
            lines += own
            size -= length
        return lines

    def _rows(self, offset: int) -> Iterator[tuple[int, bytes]]:
        """From the row that has this offset, each with how many of its entries lie before that."""
        query = (
            f"SELECT first, count, value FROM {self._table} WHERE first >= "
            f"(SELECT max(first) FROM {self._table} WHERE first <= ?) ORDER BY first"
        )
        reached = offset
        for first, count, value in self._store.rows(query, offset):
            if not first <= reached < first + count:
                break
            yield reached - first, self._store.unseal(value)
            reached = first + count
        if reached == offset < self.end:
            raise self._store.damaged(f"offset {offset} is missing from its log")

    def chunks(self, offset: int) -> Iterator[list[bytes]]:
        """All lines from `offset` on."""
        while offset < self.end:
            lines = self.read(offset, _CHUNK_BYTES)
            offset += len(lines)
            yield lines

    def read_addressed(self, offset: int) -> label_blocks.Addressed:
        """Some lines from `offset` on, and the name and symbol of each, for the one publisher."""
        while self._recent and self._recent[0].first < offset:
            self._recent.popleft()
        if self._recent and self._recent[0].first == offset:
            recent = self._recent.popleft()
            return recent.lines, recent.addresses
        lines: list[bytes] = []
        addresses: list[tuple[str, str]] = []
        for skipped, data in self._rows(offset):
            if data.startswith(label_blocks.MARK):
                own, to = label_blocks.read(data)
            else:
                own = lines_in(data)
                to = [(one.name, one.symbol) for one in map(entries.read_address, own)]
            lines += own[skipped:]
            addresses += to[skipped:]
            is_at_hand = self._recent and self._recent[0].first <= offset + len(lines)
            if len(lines) >= _PUBLISHED_AT_ONCE or is_at_hand:
                break
        return lines, addresses

    def trim(self, limit: int, keep_from: int) -> None:
        """Drop the oldest entries beyond `limit` bytes; never the newest, nor from `keep_from`."""
        if self._bytes <= limit:
            return
        first = self.first
        size = self._bytes
        query = f"SELECT first + count, length(value) FROM {self._table} ORDER BY first"
        for stop, length in self._store.rows(query):
            if size <= limit or stop > keep_from or stop == self.end:
                break
            first = stop
            size -= length
        if first > self.first:
            with self._store.transaction():
                self._store.write(f"DELETE FROM {self._table} WHERE first < ?", first)
            self.first = first
            self._bytes = size
