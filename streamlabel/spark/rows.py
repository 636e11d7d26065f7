"""The workers' output. A row's `kind` is "label", "censored", "late" or "invalid"."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.schema import LABEL, MISSING
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.results import arrow_columns
from streamlabel.times import DAY

_NANOSECONDS = FrameClock(None, None)


def row_schema(shown: list[str], bars: pa.Schema, signals: pa.Schema | None = None) -> pa.Schema:
    time = bars.field("time").type
    types = {"symbol": pa.string()}
    for name in shown:
        if name in ("outcome", "reason"):
            types[name] = pa.string()
        elif name not in LABEL:  # an indicator
            types[name] = pa.float64()
        elif LABEL[name].kind == "time":
            types[name] = time
        else:
            types[name] = pa.from_numpy_dtype(LABEL[name].dtype)
    if "known" in types and pa.types.is_date(time):
        types["known"] = pa.timestamp("us")  # a deadline may lie within a day
    if "signal_time" in types and signals is not None:
        types["signal_time"] = signals.field("time").type
    for name, source in (("features", bars), ("signal_features", signals)):
        if source is not None and "features" in source.names:
            types[name] = source.field("features").type
    return pa.schema({**types, "kind": pa.string(), "reason": pa.string()})


def label_values(labels: LabelColumns, shown: list[str], schema: pa.Schema) -> dict[str, Any]:
    """For `row_table`. The labels' stamps are nanoseconds."""
    columns = arrow_columns(labels, shown, _NANOSECONDS)
    for name in shown:
        if name in LABEL and LABEL[name].kind == "time":
            stamps = np.asarray(columns[name].fill_null(MISSING))
            columns[name] = as_times(stamps, schema.field(name).type)
    columns["symbol"] = pa.array(labels.symbols, pa.string()).take(labels.codes)
    columns["kind"] = pa.repeat(pa.scalar("label", pa.string()), len(labels))
    return columns


def as_times(stamps: Column, kind: pa.DataType) -> pa.Array:
    """Nanoseconds in one of Spark's types of time."""
    counts = stamps
    if pa.types.is_date(kind):
        counts = (stamps // DAY).astype(np.int32)
    elif pa.types.is_timestamp(kind):
        counts = stamps // 1000
    return pa.array(counts, mask=stamps == MISSING).view(kind)


def row_table(schema: pa.Schema, **columns: Any) -> pa.Table:
    """The columns that are not given are null."""
    size = len(columns["symbol"])
    arrays = [
        columns[column.name] if column.name in columns else pa.nulls(size, column.type)
        for column in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)
