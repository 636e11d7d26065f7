"""Labels that come as columns stay so in the log, and become lines when they are read.

A block takes no more room than its lines do compressed, and costs next to nothing to write.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import Raw, Struct

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.schema import LABEL, MISSING, OUTCOMES
from streamlabel.service.processing.json_lines import JsonLines
from streamlabel.times import DAY
from streamlabel.wire.stamps import CLOCK_TEXTS, DATE_TEXTS

#: What a block begins with. A line begins with a brace.
MARK = b"\0"
_encode = msgspec.json.Encoder().encode
Addressed = tuple[list[bytes], list[tuple[str, str]]]


class _Part(Struct):
    """The labels of one set of rules."""

    name: str
    symbols: list[str]
    #: With their NumPy types: a label's fields, its symbol's `code`, and its `place` in the block.
    columns: dict[str, tuple[str, bytes]]


class _Block(Struct):
    log: str
    offset: int
    parts: list[_Part]


def pack(labels: Mapping[str, LabelColumns], offset: int, log: str) -> bytes:
    """`labels` are by the name of the rules. They came of the same bars, and have `known_row`."""
    rows = np.concatenate([own.fields["known_row"] for own in labels.values()])
    places = np.empty(len(rows), np.int64)
    places[np.argsort(rows, stable=True)] = np.arange(len(rows))  # as single bars would give them
    parts = []
    for name, own in labels.items():
        fields = own.fields
        columns = {f: fields[f] for f in LABEL if f in fields and _present(f, fields).any()}
        columns |= {"code": own.codes, "place": places[: len(own)]}
        places = places[len(own) :]
        if len(own):
            stored = {field: _narrowed(column) for field, column in columns.items()}
            parts.append(_Part(name, list(own.symbols), stored))
    return MARK + msgspec.msgpack.encode(_Block(log, offset, parts))


def read(data: bytes, symbol: str | None = None) -> Addressed:
    """The lines of a block, or those of one symbol, and the name and symbol of each."""
    block = msgspec.msgpack.decode(memoryview(data)[len(MARK) :], type=_Block)
    lines: list[bytes] = []
    addresses: list[tuple[str, str]] = []
    places = [np.zeros(0, np.int64)]
    for part in block.parts:
        fields = {field: np.frombuffer(raw, kind) for field, (kind, raw) in part.columns.items()}
        if symbol is not None:
            is_own = np.array([own == symbol for own in part.symbols])[fields["code"]]
            fields = {field: column[is_own] for field, column in fields.items()}
        if len(fields["code"]):
            lines += _lines(block, part, fields)
            distinct = [(part.name, own) for own in part.symbols]
            addresses += map(distinct.__getitem__, fields["code"].tolist())
            places.append(fields["place"])
    given = np.concatenate(places)
    if (np.diff(given) > 0).all():
        return lines, addresses
    order = np.argsort(given).tolist()
    return [lines[place] for place in order], [addresses[place] for place in order]


def _narrowed(column: Column) -> tuple[str, bytes]:
    if column.dtype.kind == "i" and column.min() >= 0:
        column = column.astype(np.min_scalar_type(-int(column.max()) - 1))
    return column.dtype.str, column.tobytes()


def _present(name: str, fields: Mapping[str, Column]) -> Column:
    """The rows whose line has this field."""
    field = LABEL[name]
    column = fields[name]
    if field.same_as:
        return np.asarray(column != fields[field.same_as])
    if field.kind == "time":
        return np.asarray(column.astype(np.int64) != MISSING)
    return np.asarray(column != 0) if name == "nth" else np.ones(len(column), bool)


def _lines(block: _Block, part: _Part, fields: dict[str, Column]) -> list[bytes]:
    """The very bytes that `entries.label_lines` gives."""
    codes = fields["code"]
    lines = JsonLines(len(codes))
    lines.key("symbol")
    lines.values(part.symbols, codes)
    for name, field in LABEL.items():
        if name not in fields:
            continue
        rows = _present(name, fields)
        present = None if rows.all() else rows
        lines.key(name, present)
        if field.kind == "time":
            _add_stamps(lines, fields[name], present)
        elif field.kind == "outcome":
            lines.values(OUTCOMES, fields[name], present)
        elif field.kind == "flag":
            lines.values((False, True), fields[name], present)
        elif field.kind == "number":
            lines.values(fields[name].tolist(), None, present)
        else:
            lines.values(*_distinct(fields[name]), present)

    lines.key("id")  # as `label_id`
    lines.values([Raw(_encode(f"{part.name}:{own}:")[:-1]) for own in part.symbols], codes)
    lines.values(*_distinct(fields["start"]))
    lines.text(b":")
    lines.values(*_distinct(fields.get("nth", codes[:1] * 0)))
    lines.text(b'"')
    lines.key("offset")
    lines.values((fields["place"].astype(np.int64) + block.offset).tolist())
    for key, value in (("name", part.name), ("log", block.log)):
        lines.key(key)
        lines.values([value])
    return lines.lines()


def _distinct(column: Column) -> tuple[list[int], Column]:
    """Values among which are all of these integers, and the index of each."""
    least = int(column.min())
    span = int(column.max()) - least + 1
    if span <= len(column):
        return list(range(least, least + span)), column.astype(np.int64) - least
    values, index = np.unique(column, return_inverse=True)
    return values.tolist(), index


def _add_stamps(lines: JsonLines, stamps: Column, present: Column | None) -> None:
    """As `stamp_text`. Dates and times of day recur, so each of those is encoded once."""
    known = stamps.astype(np.int64) if present is None else np.where(present, stamps, np.int64(0))
    days, index = _distinct(known // DAY)
    lines.values([Raw(f'"{DATE_TEXTS[day]}') for day in days], index, present)
    clocks, index = _distinct(known % DAY)
    lines.values([Raw(f'{CLOCK_TEXTS[clock]}"') for clock in clocks], index, present)
