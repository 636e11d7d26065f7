"""Lines of JSON from columns, without an object for each row."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.kernel.text import join_rows

_encode_lines = msgspec.json.Encoder().encode_lines
_NEWLINE = ord("\n")
#: The pieces that every line has: none at all, and its end.
_NOTHING, _END = 0, 1


class JsonLines:
    """Each call adds a piece to the lines. msgspec encodes every value, a column at a time."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._texts = [b"\n", b"}\0\n"]
        self._pieces = 2
        self._firsts = [_END]
        self._columns: list[Column | int] = []
        self._constant = b"{"
        self._separator = b""

    def key(self, name: str, present: Column | None = None) -> None:
        """Begin a field, in all rows or in those where it is `present`."""
        text = b'%b"%b":' % (self._separator, name.encode())
        self._separator = b","
        if present is None:
            self.text(text)
        else:
            self._add(text + b"\n", 1, np.zeros(self._rows, np.int64), present)

    def text(self, text: bytes) -> None:
        """The same in every row."""
        self._constant += text

    def values(
        self, values: Sequence[Any], index: Column | None = None, present: Column | None = None
    ) -> None:
        """One for each row, or those that `index` chooses."""
        if len(values) == 1 and present is None:
            self.text(_encode_lines(values)[:-1])
        else:
            chosen = np.arange(self._rows) if index is None else index
            self._add(_encode_lines(values), len(values), chosen, present)

    def lines(self) -> list[bytes]:
        self._end_constant()
        text = np.frombuffer(b"".join(self._texts), np.uint8)
        bounds = np.append(0, np.flatnonzero(text == _NEWLINE) + 1)
        table = np.empty((len(self._columns) + 1, self._rows), np.int64)
        for place, column in enumerate([*self._columns, _END]):
            table[place] = column
        # Each column has pieces of its own, so no row is longer than the longest of each.
        longest = np.maximum.reduceat(np.diff(bounds), self._firsts)
        target = np.empty(self._rows * int(longest.sum()), np.uint8)
        written = join_rows(
            address_of(text),
            address_of(bounds),
            self._pieces,
            address_of(table),
            *table.shape,
            address_of(target),
        )
        return target[: written - 1].tobytes().split(b"\0")

    def _add(self, text: bytes, count: int, index: Column, present: Column | None) -> None:
        self._end_constant()
        pieces = np.add(index, self._pieces, dtype=np.int64)
        self._columns.append(pieces if present is None else np.where(present, pieces, _NOTHING))
        self._note(text, count)

    def _end_constant(self) -> None:
        if self._constant:
            self._columns.append(self._pieces)
            self._note(self._constant + b"\n", 1)
            self._constant = b""

    def _note(self, text: bytes, count: int) -> None:
        self._texts.append(text)
        self._firsts.append(self._pieces)
        self._pieces += count
