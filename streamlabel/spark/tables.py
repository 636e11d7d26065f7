"""On a worker: Arrow tables of bars in, Arrow tables of labels out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError, StaleBarError
from streamlabel.schema import LABEL, MISSING, Window
from streamlabel.spark.bars import Arrivals, Refusal
from streamlabel.spark.features import ROW, HeldFeatures
from streamlabel.tables.clock import Clock
from streamlabel.tables.results import arrow_columns
from streamlabel.times import DAY, MAX_STAMP

_NANOSECONDS = Clock(None, None)


@dataclass(frozen=True)
class Job:
    """What the driver sends to the workers."""

    config: Config
    #: The label's own columns after `symbol`.
    shown: list[str]
    #: The name and Spark type of each field of the `features` struct.
    features: list[str]
    #: Nanoseconds in one count of the time column.
    tick: int
    #: The prices are the frame's adjusted ones.
    adjusted: bool = False
    #: The fields whose column the caller named outright.
    chosen: frozenset[str] = field(default_factory=frozenset)
    #: The fields whose column is a feature too, and so counts only if it can be that field.
    doubtful: frozenset[str] = field(default_factory=frozenset)


def row_schema(shown: list[str], time: pa.DataType, features: pa.DataType | None) -> pa.Schema:
    """The workers' output. A row's `kind` is "label", "censored", "late" or "invalid"."""
    by_kind = {"time": time, "outcome": pa.string()}
    types = {"symbol": pa.string()}
    for name in shown:
        types[name] = by_kind.get(LABEL[name].kind) or pa.from_numpy_dtype(LABEL[name].dtype)
    if features is not None:
        types["features"] = features
    return pa.schema({**types, "kind": pa.string(), "reason": pa.string()})


class TableLabeler:
    """An engine whose results depend on which rows a table has, and not on their order."""

    def __init__(self, job: Job, bars: pa.Schema) -> None:
        self._job = job
        features = bars.field("features").type if job.features else None
        self._schema = row_schema(job.shown, bars.field("time").type, features)
        self._censored: list[Window] = []
        self._not_fields: set[str] = set()
        self.engine = Engine(job.config)
        self.engine.on_censored = self._censored.extend
        self.features = HeldFeatures()

    def feed(self, bars: pa.Table, latest: int = MAX_STAMP) -> tuple[pa.Table, list[Refusal]]:
        """The labels and censored windows that these bars end, and the bars that do not count.

        No single bar makes this raise. One stamped after `latest` is refused.
        """
        job = self._job
        bars = bars.drop_columns(list(self._not_fields)).combine_chunks()
        arrivals = Arrivals(bars, job.config, job.tick, latest)
        self._not_fields |= arrivals.check_fields(job.chosen, job.doubtful)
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
            arrivals.refusals.append(Refusal(int(arrivals.rows[error.row]), kind, str(error)))
        arrivals.refuse_rival_features([error.row for error in errors if error.row is not None])

        columns = self._label_columns(labels)
        if job.features:
            columns["features"] = self.features.take(_entry_numbers(labels, numbers))
        ended = pa.concat_tables([self._table(**columns), self._take_censored()])
        self.features.trim(self.engine)
        return ended, arrivals.refusals

    def refused_rows(self, bars: pa.Table, refusals: list[Refusal]) -> pa.Table:
        rows, kinds, reasons = zip(*refusals, strict=True)
        own = bars.select(["symbol", "time"]).take(np.array(rows))
        return self._table(symbol=own["symbol"], start=own["time"], kind=kinds, reason=reasons)

    def _label_columns(self, labels: LabelColumns) -> dict[str, Any]:
        columns = arrow_columns(labels, self._job.shown, _NANOSECONDS)
        for name in self._job.shown:
            if LABEL[name].kind == "time":
                columns[name] = self._as_times(labels.fields[name])
        columns["symbol"] = pa.array(labels.symbols, pa.string()).take(labels.codes)
        columns["kind"] = pa.repeat(pa.scalar("label", pa.string()), len(labels))
        return columns

    def _take_censored(self) -> pa.Table:
        windows = self._censored.copy()
        self._censored.clear()
        return self._table(
            symbol=[window.symbol for window in windows],
            start=self._as_times(np.array([window.start for window in windows], np.int64)),
            kind=["censored"] * len(windows),
            reason=[window.reason for window in windows],
        )

    def _as_times(self, stamps: Column) -> pa.Array:
        counts = (stamps // self._job.tick).astype(np.int32 if self._job.tick == DAY else np.int64)
        return pa.array(counts, mask=stamps == MISSING).view(self._schema.field("start").type)

    def _table(self, **columns: Any) -> pa.Table:
        """The columns that are not given are null."""
        size = len(columns["symbol"])
        arrays = [
            columns[column.name] if column.name in columns else pa.nulls(size, column.type)
            for column in self._schema
        ]
        return pa.Table.from_arrays(arrays, schema=self._schema)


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
