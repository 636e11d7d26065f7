"""One JSON document: a list of rows or of objects, or a frame in any of pandas' orients."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from streamlabel.errors import InputError
from streamlabel.files.formats.grid import (
    HEAD_ROWS,
    Batch,
    Grid,
    Request,
    as_column,
    as_text,
    check_size,
)
from streamlabel.files.formats.json_lines import flattened
from streamlabel.files.formats.text import BLOCK_BYTES, Text
from streamlabel.names import CLOSE_NAMES, spell_out
from streamlabel.tables.dates import is_stamp

#: A document is read whole, and then takes about ten times its size.
MAX_DOCUMENT_BYTES = 256 << 20
_MAX_CELLS = 100_000_000
_MAX_WRAPPERS = 4

#: Each column's name, which is None without a header, and its values.
Columns = list[tuple[str | None, list[Any]]]


class _Document(Grid):
    unit = "row"

    def __init__(self, columns: Columns) -> None:
        self._columns = [values for _, values in columns]
        self.named = all(name is not None for name, _ in columns)
        firsts = zip(*(values[:HEAD_ROWS] for values in self._columns), strict=True)
        self.head = [list(map(as_text, row)) for row in firsts]
        if self.named:
            self.head.insert(0, [name or "" for name, _ in columns])

    def batches(self, request: Request) -> Iterator[Batch]:
        skip = 0 if self.named else request.skip
        columns = {place: as_column(self._columns[place][skip:]) for place in request.types}
        yield Batch(columns, np.arange(skip, len(self._columns[0])) + 1, 1.0)


def read_document(text: Text) -> Grid:
    data = bytearray()
    for block, _ in text.blocks(BLOCK_BYTES, whole_lines=False):
        data += block
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"it is one JSON document of over {MAX_DOCUMENT_BYTES >> 20} MiB; "
                "save it as JSON Lines or Parquet"
            )
    try:
        document = from_json(data, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"it is not valid JSON ({error})") from None
    columns = _find_table(document, _MAX_WRAPPERS)
    if len({len(values) for _, values in columns}) > 1:
        raise InputError("its JSON lists differ in length")
    return _Document(columns)


def _find_table(document: Any, depth: int) -> Columns:
    if isinstance(document, list):
        return _from_rows(document)
    if not isinstance(document, dict) or not depth:
        raise InputError("its JSON holds no table of bars")
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    if {"columns", "data"} <= lists.keys():  # the orient "split"
        named = zip(map(str, lists["columns"]), _from_rows(lists["data"]), strict=False)
        columns: Columns = [(name, values) for name, (_, values) in named]
        return [("index", lists["index"]), *columns] if "index" in lists else columns
    if "schema" in tables and "data" in lists:  # the orient "table"
        return _from_rows(lists["data"])
    if tables and len(tables) == len(document) and not _holds_tables(tables):
        first = next(iter(tables.values()))
        # In the orient "index" the outer keys are the times.
        is_record = _has_close(first) or not all(key[:1].isdigit() for key in first)
        if is_record and all(key[:1].isdigit() for key in tables):
            return [("index", list(tables)), *_from_rows(list(tables.values()))]
        index = list(dict.fromkeys(key for table in tables.values() for key in table))
        _check_size(len(index), len(tables), tables.values())
        return [("index", index), *((name, [*map(t.get, index)]) for name, t in tables.items())]
    if len(lists) > 1 and not _holds_tables(lists):
        return list(lists.items())
    if document and not (lists or tables) and all(map(is_stamp, document)):  # a Series
        return [("time", list(document)), ("close", list(document.values()))]
    if _has_close(document) and not lists:
        return _from_rows([document])
    # An API wraps its table in an object with a status and the like.
    inner = [key for key in document if (lists.get(key)) or _wraps(document[key])]
    if len(inner) > 1:
        raise InputError(f"its JSON holds several tables ({', '.join(inner)[:100]}); keep one")
    return _find_table(document[inner[0]] if inner else None, depth - 1)


def _wraps(member: Any) -> bool:
    return isinstance(member, dict) and any(isinstance(v, list | dict) for v in member.values())


def _has_close(record: dict[str, Any]) -> bool:
    return not CLOSE_NAMES.isdisjoint(spell_out(list(record)))


def _holds_tables(members: dict[str, Any]) -> bool:
    """Whether the first value within any of these members is a list or an object itself."""
    for member in members.values():
        values = member.values() if isinstance(member, dict) else member
        if isinstance(member, list | dict) and isinstance(next(iter(values), None), list | dict):
            return True
    return False


def _from_rows(rows: list[Any]) -> Columns:
    if all(isinstance(row, dict) for row in rows):
        records = list(map(flattened, rows))
        names = dict.fromkeys(name for record in records for name in record)
        _check_size(len(rows), len(names), records)
        return [(name, [record.get(name) for record in records]) for name in names]
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(rows[0]):
            raise InputError(f"row {number} of its JSON is not a list as long as the first")
    return [(None, list(values)) for values in zip(*rows, strict=True)]


def _check_size(rows: int, columns: int, objects: Iterable[dict[str, Any]]) -> None:
    check_size(rows, columns, sum(map(len, objects)))
    if rows * columns > _MAX_CELLS:
        raise InputError(f"its JSON has over {_MAX_CELLS:,} cells; save it as Parquet")
