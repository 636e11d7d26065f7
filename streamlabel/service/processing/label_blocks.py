"""Labels that come as columns stay so in the log, and become lines when they are read.

A block takes no more room than its lines do compressed, and costs next to nothing to write.
"""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.schema import LABEL, MISSING, OUTCOMES
from streamlabel.wire import entries
from streamlabel.wire.stamps import stamp_texts

#: What a block begins with. A line begins with a brace.
MARK = b"\0"
_OUTCOMES = np.array(OUTCOMES, object)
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
    columns: dict[str, Any] = {"name": repeat(part.name), "log": repeat(block.log)}
    times = [name for name in LABEL if name in fields and LABEL[name].kind == "time"]
    # Symbols and stamps recur, so each is written once.
    stamps, index = np.unique(np.stack([fields[name] for name in times]), return_inverse=True)
    places = dict(zip(times, index.reshape(len(times), -1), strict=True))
    texts = np.array(stamp_texts(stamps.astype(np.int64)), object)
    for name in fields.keys() & LABEL.keys():
        column = texts[places[name]] if name in places else fields[name]
        if LABEL[name].kind == "outcome":
            column = _OUTCOMES[column]
        elif LABEL[name].kind == "flag":
            column = column.astype(bool)
        elif name != "nth" and not (rows := _present(name, fields)).all():
            column = np.where(rows, column.astype(object), np.array(None))
        columns[name] = column.tolist()
    columns["symbol"] = np.array(part.symbols, object)[fields["code"]].tolist()
    # As `label_id`.
    heads = np.array([f"{part.name}:{symbol}:" for symbol in part.symbols], object)
    tails = np.array([f"{stamp}:0" for stamp in stamps.tolist()], object)[places["start"]]
    for row in np.flatnonzero(fields.get("nth", 0)):
        tails[row] = f"{fields['start'][row]}:{fields['nth'][row]}"
    columns["id"] = (heads[fields["code"]] + tails).tolist()
    columns["offset"] = (fields["place"].astype(np.int64) + block.offset).tolist()
    return entries.column_lines(columns)
