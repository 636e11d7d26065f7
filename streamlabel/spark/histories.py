"""A batch frame with `signals`, `unresolved` or `complete`, which need a symbol's whole history."""

from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from streamlabel.engine.batch import label_columns
from streamlabel.engine.columns import BarColumns
from streamlabel.errors import BarError, SignalError
from streamlabel.spark import ipc
from streamlabel.spark.bars import Arrivals
from streamlabel.spark.columns import Plan
from streamlabel.spark.rows import label_values, row_schema, row_table
from streamlabel.spark.tables import WorkerJob
from streamlabel.tables.features import at_rows
from streamlabel.tables.signals import read_signals, terms_of
from streamlabel.times import MAX_STAMP


class Wanted(NamedTuple):
    unresolved: bool
    complete: bool


def label(plan: Plan, wanted: Wanted) -> DataFrame:
    def packed(bars: pa.Table, signals: pa.Table | None) -> pa.Table:
        # This step of Spark's gives stamps in the session's zone, and takes them only in UTC.
        parcels = ipc.as_parcels(label_symbol(job, wanted, bars, signals))
        return pa.table({"parcel": pa.array(parcels, pa.binary())})

    job = plan.job
    symbols = plan.bars.groupBy("symbol")
    if plan.signals is None:
        rows = symbols.applyInArrow(lambda bars: packed(bars, None), "parcel binary")
    else:
        rows = symbols.cogroup(plan.signals.groupBy("symbol")).applyInArrow(packed, "parcel binary")
    return rows.mapInArrow(ipc.unpack_rows, plan.schema)


def label_symbol(
    job: WorkerJob, wanted: Wanted, bars: pa.Table, signals: pa.Table | None
) -> pa.Table:
    """Either table may be empty. Raises BarError or SignalError."""
    bars = bars.combine_chunks()
    arrivals = Arrivals(bars, job.config, job.tick, MAX_STAMP)
    arrivals.clean(job.naming, lambda _: None, first=True, strict=True)
    arrivals.refuse_unreadable()
    arrivals.refuse_rival_features([])
    if arrivals.refusals:
        raise BarError(min(arrivals.refusals).reason)

    fields = [*(name for name in job.shown if name != "reason"), "row"]
    given = None
    if signals is not None:
        # Spark keeps no order, and those of one time are numbered by theirs.
        signals = signals.sort_by([("time", "ascending"), ("digest", "ascending")])
        given = _signal_columns(signals, job)
        fields.append("signal_row")
    try:
        labels = label_columns(
            arrivals.columns,
            job.config,
            fields,
            threads=1,
            signals=given,
            with_unresolved=wanted.unresolved,
            only_complete=wanted.complete,
        )
    except SignalError as error:
        raise SignalError(f"among the signals of {given and given.symbols}: {error}") from None

    schema = row_schema(job.shown, bars.schema, None if signals is None else signals.schema)
    values = label_values(labels, job.shown, schema)
    if job.features:
        values["features"] = at_rows(bars["features"].take(arrivals.rows), labels.fields["row"])
    if signals is not None and "features" in signals.column_names:
        values["signal_features"] = at_rows(signals["features"], labels.fields["signal_row"])
    return row_table(schema, **values)


def _signal_columns(signals: pa.Table, job: WorkerJob) -> BarColumns:
    terms = signals.select([n for n in signals.column_names if n not in ("digest", "features")])
    table = read_signals(terms)
    return BarColumns(table.symbols, table.codes, terms_of(table, job.naming), table.clock.tick)
