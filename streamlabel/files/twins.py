"""Stamps for readers that go no finer than microseconds, such as Spark and databases.

A stamp such as `start` is rounded down, and its twin `start_ns` has the exact count of nanoseconds.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

_SUFFIX = "_ns"
#: Marks a twin's field, so that nobody's own column is taken for one.
_MARK = {b"streamlabel": b"twin"}


def twin_of(name: str) -> str:
    return name + _SUFFIX


def fine_stamps(schema: pa.Schema) -> list[str]:
    """The columns of stamps in nanoseconds."""
    return [f.name for f in schema if pa.types.is_timestamp(f.type) and f.type.unit == "ns"]


def with_twins(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Rounds these stamps down to microseconds, and adds their twins as the last columns."""
    for name in names:
        exact = table[name]
        rounded = pc.floor_temporal(exact.cast(pa.timestamp("ns")), unit="microsecond")
        rounded = rounded.cast(pa.timestamp("us", exact.type.tz))
        table = table.set_column(table.column_names.index(name), name, rounded)
        twin = pa.field(twin_of(name), pa.int64(), metadata=_MARK)
        table = table.append_column(twin, exact.cast(pa.timestamp("ns")).cast(pa.int64()))
    return table


def twinned(schema: pa.Schema) -> dict[str, str]:
    """The name of each stamp that `with_twins` gave a twin, and the twin's."""
    twins = [f.name for f in schema if _MARK.items() <= (f.metadata or {}).items()]
    return {name: twin_of(name) for name in schema.names if twin_of(name) in twins}


def without_twins(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Gives the stamps their nanoseconds back."""
    for name, twin in twinned(batch.schema).items():
        exact = batch[twin].cast(pa.timestamp("ns", batch[name].type.tz))
        batch = batch.set_column(batch.column_names.index(name), name, exact).drop_columns(twin)
    return batch
