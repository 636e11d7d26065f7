"""A numbered sequence of JSON lines in the state file, which forgets its oldest."""

import secrets

from streamlabel.service.processing.output import Batch
from streamlabel.service.storage.store import Store, seal
from streamlabel.wire import entries
from streamlabel.wire.protocol import Origin

_ROW_BYTES = 2**17


class Log:
    """Holds the offsets from `first` up to, but without, `end`. All of them are committed."""

    def __init__(self, store: Store, stream: str, name: str) -> None:
        self.name = name
        self._store, self._table = store, stream
        query = f"SELECT min(first), max(first + count), total(length(value)) FROM {stream}"
        ((first, end, size),) = store.rows(query)
        self.first: int = first or 0
        self.end: int = end or 0
        self.origin = Origin(secrets.token_hex(4), self.end)
        self._bytes = int(size)
        self._written = 0
        # The last commit's entries stay at hand, since they are the next to be published.
        self._latest: tuple[list[bytes], list[tuple[str, str]]] = [], []

    def write(self, batch: Batch) -> None:
        """Within a transaction. Call `committed` if that succeeds."""
        offset, self._written = self.end, 0
        for lines in entries.runs(batch.lines, _ROW_BYTES):
            value = seal(b"\n".join(lines))
            statement = f"INSERT INTO {self._table} VALUES (?, ?, ?)"
            self._store.write(statement, offset, len(lines), value)
            offset += len(lines)
            self._written += len(value)

    def committed(self, batch: Batch) -> None:
        if batch.lines:
            self.end = batch.end
            self._bytes += self._written
            self._latest = batch.lines, batch.addresses

    def read(self, offset: int, size: int) -> list[bytes]:
        """About `size` bytes of lines, from `offset` on, which must be in the log."""
        query = (
            f"SELECT first, value FROM {self._table} WHERE first >= "
            f"(SELECT max(first) FROM {self._table} WHERE first <= ?) ORDER BY first"
        )
        lines: list[bytes] = []
        for first, value in self._store.rows(query, offset):
            if first > offset + len(lines):
                break
            text = self._store.unseal(value)
            lines += text.split(b"\n")[max(offset - first, 0) :]
            if (size := size - len(text)) <= 0:
                break
        if not lines and offset < self.end:
            raise self._store.damaged(f"offset {offset} is missing from its log")
        return lines

    def read_addressed(self, offset: int, size: int) -> tuple[list[bytes], list[tuple[str, str]]]:
        """The same, with each line's name and symbol."""
        if offset == self.end - len(self._latest[0]):
            return self._latest
        lines = self.read(offset, size)
        return lines, [(to.name, to.symbol) for to in map(entries.read_address, lines)]

    def trim(self, limit: int, keep_from: int) -> None:
        """Drop the oldest entries beyond `limit` bytes; never the newest, nor from `keep_from`."""
        if self._bytes <= limit:
            return
        first, size = self.first, self._bytes
        query = f"SELECT first + count, length(value) FROM {self._table} ORDER BY first"
        for stop, length in self._store.rows(query):
            if size <= limit or stop > keep_from or stop == self.end:
                break
            first, size = stop, size - length
        if first > self.first:
            with self._store.transaction():
                self._store.write(f"DELETE FROM {self._table} WHERE first < ?", first)
            self.first, self._bytes = first, size
