"""A batch frame: Spark shares out the symbols and sorts by time, and we label chunk by chunk."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from streamlabel.engine.checks import report_unwatched
from streamlabel.errors import BarError
from streamlabel.spark.bars import time_counts
from streamlabel.spark.columns import Plan
from streamlabel.spark.tables import TableLabeler, WorkerJob

CHUNK_ROWS = 100_000


def label(plan: Plan, audit: bool) -> DataFrame:
    # On one key of 64 bits Spark sorts by radix, and the labeler takes symbols interleaved.
    ordered = plan.bars.repartition("symbol").sortWithinPartitions("time")
    return ordered.mapInArrow(partial(label_partition, plan.job, audit), plan.schema)


def label_partition(
    job: WorkerJob, audit: bool, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    labeler = None
    censored: Counter[str] = Counter()
    has_labels = False
    for bars in _chunks(batches):
        labeler = labeler or TableLabeler(job, bars.schema, strict=not audit)
        rows, refusals = labeler.feed(bars)
        if refusals and not audit:
            raise BarError(f"{min(refusals).reason}. Pass audit=True to list such bars and go on")
        censored.update(rows["reason"].drop_null().to_pylist())
        has_labels |= rows["reason"].null_count > 0
        if refusals:
            rows = pa.concat_tables([rows, labeler.refused_rows(bars, refusals)])
        yield from (batch for batch in rows.to_batches() if len(batch))
    if labeler and not audit:
        labeler.zero_ends.refuse()
        report_unwatched(censored)
    counts = censored["empty"], censored["gap"]
    if labeler and not has_labels and (cause := labeler.engine.why_no_labels(*counts)):
        logging.getLogger("streamlabel").warning("there are no labels: %s", cause)


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """About CHUNK_ROWS each. Rows that share a stamp stay together, to be put in order."""
    pending: list[pa.RecordBatch] = []
    size = 0
    last = None
    for batch in filter(len, batches):
        time = time_counts(batch)
        if size >= CHUNK_ROWS and time[-1] != last:
            cut = int(np.searchsorted(time, time[-1]))
            yield pa.Table.from_batches([*pending, batch[:cut]])
            pending = []
            size = 0
            batch = batch[cut:]
        pending.append(batch)
        size = size + len(batch)
        last = time[-1]
    if pending:
        yield pa.Table.from_batches(pending)
