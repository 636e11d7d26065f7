"""The log's lines for labels that come as columns, without a `Label` for each."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.schema import LABEL, MISSING, OUTCOMES
from streamlabel.times import DAY
from streamlabel.wire import entries
from streamlabel.wire.stamps import CLOCK_TEXTS, DATE_TEXTS

_OUTCOMES = np.array(OUTCOMES, object)


def lines_from_columns(
    labels: Mapping[str, LabelColumns], offset: int, log: str
) -> tuple[list[bytes], list[tuple[str, str]]]:
    """The lines that single bars would have given, in their order, and each one's name and symbol.

    `labels` are by the name of the rules. They came of the same bars, and have `known_row`.
    """
    order = np.argsort(
        np.concatenate([x.fields["known_row"] for x in labels.values()]), stable=True
    )
    offsets = np.empty_like(order)
    offsets[order] = np.arange(offset, offset + len(order))
    lines: list[bytes] = []
    addresses: list[tuple[str, str]] = []
    for name, own in labels.items():
        if len(own):
            lines += _lines(own, name, offsets[len(lines) : len(lines) + len(own)].tolist(), log)
            distinct = [(name, symbol) for symbol in own.symbols]
            addresses += map(distinct.__getitem__, own.codes.tolist())
    if (np.diff(order) == 1).all():
        return lines, addresses
    places = order.tolist()
    return [lines[place] for place in places], [addresses[place] for place in places]


def _lines(labels: LabelColumns, name: str, offsets: list[int], log: str) -> list[bytes]:
    fields = {field: column for field, column in labels.fields.items() if field in LABEL}
    absent = {field: _left_out(field, fields) for field in fields}
    shown = {field: column for field, column in fields.items() if not absent[field].all()}
    times = {field: column for field, column in shown.items() if LABEL[field].kind == "time"}
    shown.update(_as_text(times))
    shown["outcome"] = _OUTCOMES[fields["outcome"]]
    values: dict[str, Iterable[Any]] = {}
    for field, column in shown.items():
        if absent[field].any():
            column = column.astype(object)
            column[absent[field]] = None
        values[field] = column.tolist()
    symbols = np.array(labels.symbols, object)[labels.codes].tolist()
    places = zip(symbols, fields["start"].tolist(), values["nth"], strict=True)
    # As `label_id`, which needs a record.
    values["id"] = [f"{name}:{symbol}:{start}:{nth}" for symbol, start, nth in places]
    values.update(symbol=symbols, offset=offsets, name=repeat(name), log=repeat(log))
    return entries.column_lines(values)


def _left_out(name: str, fields: dict[str, Column]) -> Column:
    """The rows for which a message does not have this field."""
    field = LABEL[name]
    absent = np.zeros(len(fields[name]), bool)
    if field.kind == "time":
        absent |= fields[name] == MISSING
    if field.same_as:
        absent |= fields[name] == fields[field.same_as]
    return absent


def _stamp_texts(stamps: Column) -> Column:
    """As `stamp_text`. Dates and times of day recur, so each of those is written once."""
    days, day_places = np.unique(stamps // DAY, return_inverse=True)
    clocks, clock_places = np.unique(stamps % DAY, return_inverse=True)
    dates = np.array(list(map(DATE_TEXTS.__getitem__, days.tolist())), object)
    times_of_day = np.array(list(map(CLOCK_TEXTS.__getitem__, clocks.tolist())), object)
    return np.asarray(dates[day_places] + times_of_day[clock_places])


def _as_text(times: dict[str, Column]) -> dict[str, Column]:
    """Each distinct stamp is written once."""
    stamps, places = np.unique(np.concatenate(list(times.values())), return_inverse=True)
    texts = _stamp_texts(stamps)
    return dict(zip(times, texts[places].reshape(len(times), -1), strict=True))
