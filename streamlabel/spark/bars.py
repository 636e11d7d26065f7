"""On a worker: an Arrow table as the engine's columns, with its bad rows set aside."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.arrange import counting_order
from streamlabel.engine.columns import BarColumns, Column, to_word
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError, InputError
from streamlabel.kernel.rules import admission
from streamlabel.names import ADJUSTED
from streamlabel.schema import BAR, BAR_COLUMNS, MISSING, TERMS, Position
from streamlabel.tables import adjust, overnight, plausible
from streamlabel.tables.values import as_counts, as_field, as_floats, factorize
from streamlabel.times import MAX_STAMP, format_stamp


class Refusal(NamedTuple):
    #: The row of the table that was fed.
    row: int
    #: "late" or "invalid".
    kind: str
    reason: str


def time_counts(bars: pa.Table | pa.RecordBatch) -> Column:
    """Counts since 1970 UTC, whatever the session's zone. A null is MISSING."""
    time = bars["time"]
    if pa.types.is_date(time.type):
        time = time.cast(pa.int32())
    return np.asarray(time.cast(pa.int64()).fill_null(MISSING))


class Arrivals:
    """A table's bars. Spark keeps no order, so they get one that follows from their values."""

    def __init__(self, bars: pa.Table, config: Config, tick: int, latest: int) -> None:
        self._bars = _with_adjusted_close(bars)
        self._tick = tick
        self._time = time_counts(bars)
        self._codes, symbols = factorize(bars["symbol"])
        self._digest = np.asarray(bars["digest"])
        self._seq = as_counts(bars["seq"]) if "seq" in bars.column_names else None
        self.refusals = self._without_a_place(config, latest)
        #: For each row of `columns`, the table's.
        self.rows = self._order(len(symbols))
        #: The positions of the bars whose own horizon cannot be read, and why.
        self._unreadable: dict[int, str] = {}
        self.columns = BarColumns(symbols, self._codes[self.rows], self._fields())

    def check_fields(self, chosen: Collection[str], doubtful: Collection[str]) -> set[str]:
        """Drops and returns the `doubtful` fields that are none. Raises InputError for others."""
        fields = self.columns.fields
        dropped = set()
        if self._unreadable and "horizon" in doubtful:
            self._unreadable.clear()
            dropped.add("horizon")
        for name, values in fields.items():
            if name in chosen or name not in plausible.CHECKED:
                continue
            bars = (name, values, self.columns.codes, fields["time"], 1)
            if name in doubtful and plausible.objection(*bars, strict=True):
                dropped.add(name)
            elif cause := plausible.crowding(*bars):
                raise InputError(
                    f"a column cannot be the {name}: it {cause}. {plausible.advice(name)}"
                )
        for name in dropped:
            del fields[name]
        for name, values in fields.items():
            fields[name] = plausible.with_one_neutral(name, values)
        return dropped

    def mark_possible_splits(self, stocks: str, last: Callable[[str], Position | None]) -> None:
        """As `label` does in raw prices. `last` gives a symbol's bar before this table."""
        bars = self.columns
        codes = self._codes[self.rows]
        time = bars.fields["time"]
        close = bars.fields["close"]
        known = {code: bar for code, symbol in enumerate(bars.symbols) if (bar := last(symbol))}
        before = overnight.LastBars().previous(
            np.append(codes, np.array([*known], np.int64)),
            np.append(time, np.array([bar.time for bar in known.values()], np.int64)),
            np.append(close, [bar.close for bar in known.values()]),
        )
        # A repeat must stay one, so it takes the step of the row that it repeats.
        is_repeat = np.append(False, _same_as_next(self.rows, self._digest))[: len(time)]
        firsts = np.maximum.accumulate(np.where(is_repeat, 0, np.arange(len(time))))
        before = overnight.Previous(before.time[firsts], before.close[firsts])
        steps = overnight.look_like_splits(time, bars.fields.get("open", np.nan), close, before)
        steps &= overnight.are_stocks(bars.symbols, stocks)[codes]
        bars.fields["after_gap"] = steps.astype(float)

    def cancel_bad_signals(self, engine: Engine) -> None:
        """A bar whose own terms are impossible opens nothing, and counts for the other windows."""
        fields = self.columns.fields
        causes = dict(self._unreadable)
        if fields.keys() & set(TERMS) - {"side"}:
            verdicts = engine.check(self.columns)
            for position in np.flatnonzero(np.isin(verdicts, admission.TERM_FAULTS)).tolist():
                causes[position] = admission.CAUSES[verdicts[position]]
        if causes:
            side = fields.setdefault("side", np.ones(len(self.rows)))
            for position, cause in causes.items():
                if abs(side[position]) == 1:
                    self.refusals.append(self._refusal(int(self.rows[position]), cause))
                    side[position] = 0

    def refuse_unreadable(self) -> None:
        for position, cause in self._unreadable.items():
            self.refusals.append(self._refusal(int(self.rows[position]), cause))

    def refuse_rival_features(self, refused: list[int]) -> None:
        """The engine takes for a repeat a row that differs only in its features."""
        if not self._shares_stamps:
            return
        rows = np.delete(self.rows, refused)
        rivals = _same_as_next(rows, self._codes, self._time) & ~_same_as_next(rows, self._digest)
        if self._seq is not None:
            rivals &= _same_as_next(rows, self._seq) | (self._seq[rows[:-1]] == MISSING)
        cause = admission.CAUSES[admission.CONFLICT]
        self.refusals += [self._refusal(row, cause, "late") for row in rows[1:][rivals].tolist()]

    def _without_a_place(self, config: Config, latest: int) -> list[Refusal]:
        """The bars that have no place in any symbol's history."""
        time = self._time
        limit = MAX_STAMP // self._tick
        faults = {
            "it has no symbol": self._codes < 0,
            "it has no time": time == MISSING,
            "its time is outside the years 1678 to 2262": (time < -limit) | (time > limit),
            "its time is further ahead of the clock than max_ahead": time > latest // self._tick,
        }
        if "adj_close" in self._bars.column_names:
            faults["it has no adjusted close"] = np.isnan(as_floats(self._bars["adj_close"]))
        found: dict[int, Refusal] = {}
        for cause, faulty in faults.items():
            for row in np.flatnonzero(faulty).tolist():
                found[row] = found.get(row) or self._refusal(row, cause)
        if self._tick == 1 and checks.uses_clock(config):
            for row in np.flatnonzero((time > 10**9) & (time < 10**16)).tolist():
                try:
                    checks.check_first_stamp(config, int(time[row]))
                except BarError as error:
                    found[row] = Refusal(row, "invalid", str(error))
        return list(found.values())

    def _order(self, symbols: int) -> Column:
        """By symbol, time and seq. The digest decides which of two rivals comes first."""
        rows = np.delete(np.arange(len(self._bars)), [refusal.row for refusal in self.refusals])
        rows = rows[np.argsort(self._time[rows], kind="stable")]
        rows = rows[counting_order(self._codes[rows], symbols)]
        self._shares_stamps = _same_as_next(rows, self._codes, self._time).any()
        if self._shares_stamps:
            keys = (self._digest, self._seq, self._time, self._codes)
            rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
        return rows

    def _fields(self) -> dict[str, Column]:
        fields = {"time": self._time[self.rows] * self._tick}
        for name in self._bars.column_names:
            if name in ADJUSTED:
                fields[name] = as_floats(self._bars[name])[self.rows]
            elif name in BAR_COLUMNS and BAR[name].kind == "horizon":
                fields[name] = self._horizons(name)
            elif name in BAR_COLUMNS and name != "time":
                fields[name] = as_field(name, self._bars[name])[self.rows]
        return adjust.adjusted(fields) if "adj_close" in fields else fields

    def _horizons(self, name: str) -> Column:
        codes, distinct = factorize(self._bars[name])
        codes = codes[self.rows]
        words = np.full(len(distinct) + 1, MISSING)
        causes = {}
        for code, horizon in enumerate(distinct):
            try:
                if horizon == horizon:  # not NaN
                    words[code] = to_word(name, horizon)
            except BarError as error:
                causes[code] = str(error)
        for position in np.flatnonzero(np.isin(codes, list(causes))).tolist():
            self._unreadable[position] = causes[codes[position]]
        return words[codes]

    def _refusal(self, row: int, cause: str, kind: str = "invalid") -> Refusal:
        stamp = int(self._time[row]) * self._tick
        when = f" at {format_stamp(stamp)}" if abs(stamp) <= MAX_STAMP else ""
        symbol = self._bars["symbol"][row].as_py()
        whose = "" if symbol is None else f" of {symbol!r:.80}"
        return Refusal(row, kind, f"the bar{whose}{when} is refused: {cause}")


def _with_adjusted_close(bars: pa.Table) -> pa.Table:
    if "adj_divisor" not in bars.column_names:
        return bars
    given = {name: as_floats(bars[name]) for name in ("close", "adj_divisor")}
    close = pa.array(adjust.with_adjusted_close(given)["adj_close"])
    return bars.drop_columns("adj_divisor").append_column("adj_close", close)


def _same_as_next(rows: Column, *keys: Column) -> Column:
    ordered = (key[rows] for key in keys)
    return np.asarray(np.logical_and.reduce([key[:-1] == key[1:] for key in ordered]))
