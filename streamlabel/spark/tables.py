"""On a worker: Arrow tables of bars in, Arrow tables of labels out."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError, StaleBarError
from streamlabel.schema import Window
from streamlabel.spark.bars import Arrivals, RefusedRow
from streamlabel.spark.features import ROW, FeatureRows
from streamlabel.spark.rows import as_times, label_values, row_schema, row_table
from streamlabel.tables.cleaning import ZeroEnds
from streamlabel.tables.resolver import Naming
from streamlabel.times import MAX_STAMP


@dataclass(frozen=True)
class WorkerJob:
    """What the driver sends to the workers."""

    config: Config
    #: The label's own columns after `symbol`, and the indicators.
    shown: list[str]
    #: The name and Spark type of each field of the `features` struct.
    features: list[str]
    #: Nanoseconds in one count of the time column.
    tick: int
    naming: Naming = field(default_factory=Naming)


class TableLabeler:
    """An engine whose results depend on which rows a table has, and not on their order."""

    def __init__(
        self, job: WorkerJob, bars: pa.Schema, strict: bool = False, is_new: bool = True
    ) -> None:
        """With `strict`, the prices must show each split and dividend, as in `label`.

        If it `is_new`, its first rows must bear out the columns' names.
        """
        self._strict = strict
        self._is_first = is_new
        self._job = job
        self._schema = row_schema(job.shown, bars)
        self._censored: list[Window] = []
        self.engine = Engine(job.config)
        self.engine.on_censored = self._censored.extend
        self.zero_ends = ZeroEnds()
        self.features = FeatureRows()

    def feed(self, bars: pa.Table, latest: int = MAX_STAMP) -> tuple[pa.Table, list[RefusedRow]]:
        """The labels and censored windows that these bars end, and the bars that do not count.

        Unless it is strict, no single bar makes this raise. One stamped after `latest` is refused.
        """
        job = self._job
        bars = bars.combine_chunks()
        arrivals = Arrivals(bars, job.config, job.tick, latest)
        arrivals.clean(
            job.naming, self.engine.position, self._is_first, self._strict, self.zero_ends
        )
        self._is_first = False
        arrivals.cancel_bad_signals(self.engine)
        wanted = job.shown
        if job.features:
            numbers = self.features.add(bars.select(["symbol", "features"]).take(arrivals.rows))
            _number_rows(arrivals.columns, numbers)
            wanted = [*wanted, "row"]

        errors: list[BarError] = []
        labels = self.engine.update_columns(arrivals.columns, wanted, "never", errors, sort=False)
        for error in errors:
            kind = "late" if isinstance(error, StaleBarError) else "invalid"
            arrivals.refusals.append(RefusedRow(int(arrivals.rows[error.row]), kind, str(error)))
        arrivals.refuse_rival_features([error.row for error in errors if error.row is not None])

        columns = label_values(labels, job.shown, self._schema)
        if job.features:
            columns["features"] = self.features.take(_entry_numbers(labels, numbers))
        ended = pa.concat_tables([row_table(self._schema, **columns), self._take_censored()])
        self.features.trim(self.engine)
        return ended, arrivals.refusals

    def refused_rows(self, bars: pa.Table, refusals: list[RefusedRow]) -> pa.Table:
        rows, kinds, reasons = zip(*refusals, strict=True)
        own = bars.select(["symbol", "time"]).take(np.array(rows))
        return row_table(
            self._schema, symbol=own["symbol"], start=own["time"], kind=kinds, reason=reasons
        )

    def _take_censored(self) -> pa.Table:
        windows = self._censored.copy()
        self._censored.clear()
        starts = np.array([window.start for window in windows], np.int64)
        return row_table(
            self._schema,
            symbol=[window.symbol for window in windows],
            start=as_times(starts, self._schema.field("start").type),
            kind=["censored"] * len(windows),
            reason=[window.reason for window in windows],
        )


def _number_rows(bars: BarColumns, numbers: Column) -> None:
    bars.features = lambda rows: [{ROW: number} for number in numbers[rows].tolist()]


def _entry_numbers(labels: LabelColumns, numbers: Column) -> Column:
    """Where each label's features are held, whether it entered in this table or before."""
    rows = labels.fields["row"]
    earlier = rows < 0
    found = np.empty(len(rows), np.int64)
    found[~earlier] = numbers[rows[~earlier]]
    if labels.held is not None:
        found[earlier] = [features[ROW] for features in labels.held[earlier]]
    return found
