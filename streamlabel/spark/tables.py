"""On a worker: Arrow tables of bars in, Arrow tables of labels out."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.arrange import counting_order
from streamlabel.engine.columns import Column
from streamlabel.engine.workspace import output_dtype
from streamlabel.errors import BarError, SignalError, StaleBarError
from streamlabel.kernel.rules import admission
from streamlabel.schema import MISSING, Window
from streamlabel.spark.features import ROW, HeldFeatures
from streamlabel.tables import Labeler
from streamlabel.times import DAY, MAX_STAMP, format_stamp

SIGNAL_TERMS = ("profit", "stop", "horizon")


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


class Refusal(NamedTuple):
    #: The row of the table that was fed.
    row: int
    kind: Literal["late", "invalid"]
    reason: str


def row_schema(shown: list[str], time: pa.DataType, features: pa.DataType | None) -> pa.Schema:
    """The workers' output. A row's `kind` is "label", "censored", "late" or "invalid"."""
    text = pa.string()
    special = {"start": time, "end": time, "outcome": text}
    own = {name: special.get(name) or pa.from_numpy_dtype(output_dtype(name)) for name in shown}
    held = {} if features is None else {"features": features}
    return pa.schema({"symbol": text, **own, **held, "kind": text, "reason": text})


def time_counts(bars: pa.Table | pa.RecordBatch) -> Column:
    """Counts since 1970 UTC, whatever the session's zone. A null is MISSING."""
    time = bars["time"].cast(pa.int32()) if pa.types.is_date(bars["time"].type) else bars["time"]
    return np.asarray(time.cast(pa.int64()).fill_null(MISSING))


class TableLabeler:
    """A `Labeler` whose results depend on which rows a table has, and not on their order."""

    def __init__(self, job: Job, bars: pa.Schema) -> None:
        self._job = job
        time = bars.field("time").type
        features = bars.field("features").type if job.features else None
        self._schema = row_schema(job.shown, time, features)
        self._censored: list[Window] = []
        self.labeler = Labeler(job.config)
        self.labeler.on_censored = self._censored.extend
        self.features = HeldFeatures()

    def feed(self, bars: pa.Table, latest: int = MAX_STAMP) -> tuple[pa.Table, list[Refusal]]:
        """The labels and censored windows that these bars end, and the bars that do not count.

        No bar makes this raise. One stamped after `latest` is refused.
        """
        bars = bars.combine_chunks()
        symbols, time = bars["symbol"].combine_chunks().dictionary_encode(), time_counts(bars)
        codes = np.asarray(symbols.indices.fill_null(-1), np.int64)
        seq = np.asarray(bars["seq"].fill_null(MISSING)) if "seq" in bars.schema.names else None
        refusals = self._unplaceable(bars, codes, time, latest)
        rows = np.delete(np.arange(len(bars)), [refusal.row for refusal in refusals])

        digest = np.asarray(bars["digest"])
        rows = rows[np.argsort(time[rows], kind="stable")]
        rows = rows[counting_order(codes[rows], len(symbols.dictionary))]
        if shares_stamps := _same_as_next(rows, codes, time).any():
            keys = (digest, time, codes) if seq is None else (digest, seq, time, codes)
            rows = rows[np.lexsort([key[rows] for key in keys])]

        stamps = time[rows] * self._job.tick
        frame = {
            "symbol": pd.Categorical.from_codes(codes[rows], symbols.dictionary.to_pylist()),
            "time": stamps if self._job.tick == 1 else stamps.view("M8[ns]"),
            **self._values(bars, rows, seq),
        }
        refusals += self._cancel_bad_signals(frame, rows)
        errors: list[BarError] = []
        labels = self.labeler.update_many(
            pd.DataFrame(frame, copy=False),
            columns=self._job.shown,
            features=[ROW] if ROW in frame else None,
            repeated_stamps="never",
            refused=errors,
        )
        places = np.array([error.row for error in errors], np.int64)
        for row, error in zip(rows[places].tolist(), errors, strict=True):
            late = isinstance(error, StaleBarError)
            refusals.append(Refusal(row, "late" if late else "invalid", str(error)))
        if shares_stamps:
            # The labeler takes for a repeat a row that differs only in its side, split or features.
            rows = np.delete(rows, places)
            tied = _same_as_next(rows, codes, time) & ~_same_as_next(rows, digest)
            if seq is not None:
                tied &= _same_as_next(rows, seq) | (seq[rows[:-1]] == MISSING)
            conflict = admission.CAUSES[admission.CONFLICT]
            refusals += [self._refuse(bars, row, conflict, "late") for row in rows[1:][tied]]
        ended = pa.concat_tables([self._as_rows(labels), self._take_censored()])
        self.features.trim(self.labeler)
        return ended, refusals

    def refused_rows(self, bars: pa.Table, refusals: list[Refusal]) -> pa.Table:
        rows, kinds, reasons = zip(*refusals, strict=True)
        own = bars.select(["symbol", "time"]).take(np.array(rows))
        return self._table(symbol=own["symbol"], start=own["time"], kind=kinds, reason=reasons)

    def _unplaceable(
        self, bars: pa.Table, codes: Column, time: Column, latest: int
    ) -> list[Refusal]:
        """The bars that have no place in any symbol's history."""
        tick, limit = self._job.tick, MAX_STAMP // self._job.tick
        faults = {
            "it has no symbol": codes < 0,
            "it has no time": time == MISSING,
            "its time is outside the years 1678 to 2262": (time < -limit) | (time > limit),
            "its time is further ahead of the clock than max_ahead": time > latest // tick,
        }
        found: dict[int, Refusal] = {}
        for cause, faulty in faults.items():
            for row in np.flatnonzero(faulty).tolist():
                found[row] = found.get(row) or self._refuse(bars, row, cause)
        if tick == 1 and checks.uses_clock(self._job.config):
            for row in np.flatnonzero((time > 10**9) & (time < 10**16)).tolist():
                try:
                    checks.check_first_stamp(self._job.config, int(time[row]))
                except BarError as error:
                    found[row] = Refusal(row, "invalid", str(error))
        return list(found.values())

    def _refuse(
        self, bars: pa.Table, row: int, cause: str, kind: Literal["late", "invalid"] = "invalid"
    ) -> Refusal:
        stamp = int(time_counts(bars.slice(row, 1))[0]) * self._job.tick
        when = f" at {format_stamp(stamp)}" if abs(stamp) <= MAX_STAMP else ""
        symbol = bars["symbol"][row].as_py()
        whose = "" if symbol is None else f" of {symbol!r:.80}"
        return Refusal(row, kind, f"the bar{whose}{when} is refused: {cause}")

    def _values(self, bars: pa.Table, rows: Column, seq: Column | None) -> dict[str, Any]:
        others = set(bars.schema.names) - {"symbol", "time", "seq", "digest", "features"}
        values: dict[str, Any] = {name: bars[name].to_numpy()[rows] for name in others}
        if seq is not None:
            values["seq"] = pd.arrays.IntegerArray(seq[rows], seq[rows] == MISSING)
        if "features" in bars.schema.names:
            values[ROW] = self.features.add(bars.select(["symbol", "features"]).take(rows))
        return values

    def _cancel_bad_signals(self, frame: dict[str, Any], rows: Column) -> list[Refusal]:
        """A bar whose signal has impossible terms still counts for the other windows."""
        if not any(name in frame for name in SIGNAL_TERMS):
            return []
        places = np.flatnonzero(np.abs(frame["side"]) == 1)
        given = pd.DataFrame({name: frame[name][places] for name in SIGNAL_TERMS if name in frame})
        given = given.reindex(columns=list(SIGNAL_TERMS)).astype(object)
        alike: dict[tuple[Any, ...], list[int]] = {}
        for place, *terms in given.where(given.notna(), None).set_axis(places).itertuples():
            alike.setdefault(tuple(terms), []).append(place)
        refusals = []
        for own, faulty in alike.items():
            try:
                checks.signal_words(self._job.config, *own)
            except SignalError as error:
                frame["side"][faulty] = 0
                refusals += [Refusal(row, "invalid", str(error)) for row in rows[faulty].tolist()]
        return refusals

    def _as_rows(self, labels: pd.DataFrame) -> pa.Table:
        columns = {"kind": pa.repeat(pa.scalar("label", pa.string()), len(labels))}
        for name, values in labels.items():
            if name in ("start", "end"):
                columns[name] = self._as_times(values.to_numpy().view(np.int64))
            elif name == ROW:
                columns["features"] = self.features.take(values.to_numpy(np.int64))
            elif isinstance(values.dtype, pd.CategoricalDtype):
                words = pa.array(values.cat.categories.tolist(), pa.string())
                columns[str(name)] = pc.take(words, values.cat.codes.to_numpy())
            else:
                columns[str(name)] = pa.array(values.to_numpy())
        return self._table(**columns)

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
        return pa.array(counts).view(self._schema.field("start").type)

    def _table(self, **columns: Any) -> pa.Table:
        """The columns that are not given are null."""
        schema, size = self._schema, len(columns["symbol"])
        arrays = [columns[f.name] if f.name in columns else pa.nulls(size, f.type) for f in schema]
        return pa.Table.from_arrays(arrays, schema=schema)


def _same_as_next(rows: Column, *keys: Column) -> Column:
    ordered = (key[rows] for key in keys)
    return np.logical_and.reduce([key[:-1] == key[1:] for key in ordered])  # type: ignore[no-any-return]
