"""One JSON object on each line."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from streamlabel.files.formats.grid import (
    HEAD_ROWS,
    Batch,
    Grid,
    Request,
    as_column,
    as_text,
    check_size,
)
from streamlabel.files.formats.text import BLOCK_BYTES, Text
from streamlabel.files.sources import LineError
from streamlabel.names import CLOSE_NAMES, SIDE_OF_CLOSE, spell_out, unnested

_OF_A_FINISHED_BAR = frozenset((*CLOSE_NAMES, *SIDE_OF_CLOSE, "split", "dividend"))


class JsonLines(Grid):
    named = True

    def __init__(self, text: Text) -> None:
        self._text = text
        # A key such as `split` may first appear on any line.
        names: dict[str, Any] = {}
        sample: list[dict[str, Any]] = []
        rows = filled = 0
        for records, _, _ in self._records():
            sample += records[: HEAD_ROWS - len(sample)]
            for record in records:
                names.update(record)
            rows += len(records)
            filled += sum(map(len, records))
            check_size(rows, len(names), filled)
        self._names = list(names)
        self.head = [self._names, *([as_text(row.get(name)) for name in names] for row in sample)]

    def _records(self) -> Iterator[tuple[list[dict[str, Any]], list[int], float]]:
        number = 0
        for block, done in self._text.blocks(BLOCK_BYTES):
            records = []
            lines = []
            for line in bytes(block).splitlines():
                number += 1
                if line.strip():
                    records.append(flattened(_decode_object(line, number)))
                    lines.append(number)
            yield records, lines, done

    def batches(self, request: Request) -> Iterator[Batch]:
        for records, lines, done in self._records():
            columns = {}
            for place in request.types:
                values = [record.get(self._names[place]) for record in records]
                columns[place] = as_column(values)
            if records:
                yield Batch(columns, np.array(lines), done)


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    # Databento keeps the stamp in a header, and our own bars their features.
    for key in ("hd", "features"):
        if isinstance(record.get(key), dict):
            record = record.pop(key) | record
    record = unnested(record)
    if record.get("closed", record.get("complete")) is False:  # not a bar yet
        words = zip(record, spell_out(list(record)), strict=True)
        record |= {key: None for key, word in words if word in _OF_A_FINISHED_BAR}
    return record


def _decode_object(line: bytes, number: int) -> dict[str, Any]:
    try:
        record = from_json(line, cache_strings="keys")
    except ValueError as error:
        raise LineError(number, f"this is not a JSON object ({error})") from None
    if not isinstance(record, dict):
        raise LineError(number, "this is not a JSON object")
    return record
