"""Labels as the rows of a sink. The columns follow from the label's fields."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from streamlabel.files import twins
from streamlabel.schema import LABEL
from streamlabel.wire.entries import LoggedLabel
from streamlabel.wire.offsets import instance_of

_TYPES = {
    "time": pa.timestamp("ns", "UTC"),
    "count": pa.int64(),
    "sign": pa.int64(),
    "number": pa.float64(),
    "flag": pa.bool_(),
}
_KINDS: dict[str, str] = {name: field.kind for name, field in LABEL.items()}
_KINDS |= {"name": "other", "id": "other", "offset": "count", "log": "other", "instance": "other"}
SCHEMA = pa.schema({name: _TYPES.get(kind, pa.string()) for name, kind in _KINDS.items()})
#: What makes a label the same one. Two instances may give one name to different rules.
KEY = ("instance", "id")


def as_rows(labels: Sequence[LoggedLabel]) -> pa.Table:
    """Features are JSON text, and NaN is null."""
    columns = [pa.array(_values(labels, f.name), f.type, from_pandas=True) for f in SCHEMA]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def as_stored(rows: pa.Table) -> pa.Table:
    """Spark's stamps and a database's go no finer than microseconds, so each gets an exact twin."""
    return twins.with_twins(rows, twins.fine_stamps(rows.schema))


STORED_SCHEMA = as_stored(SCHEMA.empty_table()).schema


def _values(labels: Sequence[LoggedLabel], name: str) -> list[Any]:
    if name == "instance":
        return [instance_of(label.log) for label in labels]
    values = list(map(attrgetter(name), labels))
    if name == "features":
        return [None if each is None else msgspec.json.encode(each) for each in values]
    return values
