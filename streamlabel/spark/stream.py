"""A streaming frame: each micro-batch restores its symbols from Spark's keyed state.

Spark builds several pandas frames for each key, which costs milliseconds, and pandas changes nulls,
large integers and zones. So the key is one of GROUPS groups of symbols, and bars and labels pass
the stateful step as parcels: Arrow tables in a binary column.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from streamlabel.config import Duration, Settings
from streamlabel.engine.arrange import counting_order
from streamlabel.files.ordering import in_chunks
from streamlabel.spark import ipc
from streamlabel.spark import state as saved
from streamlabel.spark.columns import Plan
from streamlabel.spark.tables import TableLabeler, WorkerJob
from streamlabel.times import MAX_STAMP, duration_nanoseconds

#: A change would move symbols away from their state, and so needs a new format of it.
GROUPS = 64
_PARCELS = pa.schema({"group": pa.int32(), "parcel": pa.binary()})


class _Limits(Settings):
    max_ahead: Duration


def label(plan: Plan, max_ahead: Any) -> DataFrame:
    job = plan.job
    ahead = duration_nanoseconds(_Limits(max_ahead=max_ahead).max_ahead)
    rows = (
        plan.bars.mapInArrow(_pack_bars, "group int, parcel binary")
        .groupBy("group")
        .applyInPandasWithState(
            lambda _, frames, state: _label_group(job, ahead, frames, state),
            "parcel binary",
            "state binary",
            "append",
            GroupStateTimeout.NoTimeout,
        )
        .mapInArrow(ipc.unpack_rows, plan.schema)
    )
    # Spark adds up observed metrics over the tasks that succeed, so a retry counts once.
    kinds = {"labels": "label", "late": "late", "invalid": "invalid", "censored": "censored"}
    counts = (sql.count_if(rows["kind"] == kind).alias(name) for name, kind in kinds.items())
    return rows.observe(f"streamlabel_{job.config.name}", *counts)


def group_of(symbol: str) -> int:
    return zlib.crc32(symbol.encode()) % GROUPS


def _pack_bars(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    # Group 0 takes part in every micro-batch, so changed settings are noticed whatever arrives.
    yield pa.record_batch([[0], [None]], _PARCELS)
    for chunk in in_chunks((pa.Table.from_batches([batch]) for batch in batches), ipc.CHUNK_ROWS):
        bars = chunk.combine_chunks()
        symbols = bars["symbol"].combine_chunks().fill_null("").dictionary_encode()
        by_code = np.array([group_of(name) for name in symbols.dictionary.to_pylist()], np.int64)
        groups = by_code[symbols.indices.to_numpy()]
        order = counting_order(groups, GROUPS)
        bars = bars.take(order)
        bounds = np.searchsorted(groups[order], np.arange(GROUPS + 1)).tolist()
        keys = []
        packed = []
        for group, (first, last) in enumerate(pairwise(bounds)):
            own = ipc.as_parcels(bars[first:last])
            keys += [group] * len(own)
            packed += own
        yield pa.record_batch([keys, packed], _PARCELS)


def _label_group(
    job: WorkerJob, ahead: int, frames: Iterable[pd.DataFrame], state: GroupState
) -> Iterator[pd.DataFrame]:
    group = saved.load(state.get[0] if state.exists else None, job)
    # A shuffle keeps no order, so the group's whole micro-batch is needed before any of it counts.
    tables = [ipc.unpack(parcel) for frame in frames for parcel in frame["parcel"].dropna()]
    if tables:
        bars = pa.concat_tables(tables)
        labeler = TableLabeler(job, bars.schema, is_new=not group.snapshots)
        group.restore(labeler, bars["symbol"].unique().to_pylist())
        # The micro-batch's own time, which Spark logs and uses again on a retry.
        now = state.getCurrentProcessingTimeMs() * 10**6
        rows, refusals = labeler.feed(bars, min(now + ahead, MAX_STAMP))
        if refusals:
            rows = pa.concat_tables([rows, labeler.refused_rows(bars, refusals)])
        group.save(labeler)
        packed = ipc.as_parcels(rows)
        for first in range(0, len(packed), 1000):
            yield pd.DataFrame({"parcel": packed[first : first + 1000]})
    state.update((group.dump(),))
