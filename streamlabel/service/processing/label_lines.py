"""The log's lines for labels that come as columns, without a `Label` for each."""

from collections.abc import Iterable
from itertools import count, repeat
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.schema import LABEL, OUTCOMES
from streamlabel.wire import entries
from streamlabel.wire.stamps import stamp_text

_OUTCOMES = np.array(OUTCOMES, object)


def lines_from_columns(labels: LabelColumns, name: str, offset: int, log: str) -> list[bytes]:
    """What `entries.label_lines` gives for the same labels. Their times are in nanoseconds."""
    if not len(labels.codes):
        return []
    fields = {field: column for field, column in labels.fields.items() if field in LABEL}
    times = {field: column for field, column in fields.items() if LABEL[field].kind == "time"}
    values: dict[str, Iterable[Any]] = dict(_as_text(times))
    for field, column in fields.items():
        if LABEL[field].kind == "outcome":
            values[field] = _OUTCOMES[column].tolist()
        elif field not in times:
            values[field] = column.tolist()
    symbols = np.array(labels.symbols, object)[labels.codes].tolist()
    places = zip(symbols, fields["start"].tolist(), values["nth"], strict=True)
    # As `label_id`, which needs a record.
    values["id"] = [f"{name}:{symbol}:{start}:{nth}" for symbol, start, nth in places]
    values.update(symbol=symbols, offset=count(offset), name=repeat(name), log=repeat(log))
    return entries.column_lines(values)


def _as_text(times: dict[str, Column]) -> dict[str, list[str]]:
    """Each distinct stamp is written once."""
    stamps, places = np.unique(np.concatenate(list(times.values())), return_inverse=True)
    texts = np.array([stamp_text(stamp) for stamp in stamps.tolist()], object)
    return dict(zip(times, texts[places].reshape(len(times), -1).tolist(), strict=True))
