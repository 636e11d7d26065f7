"""On a worker: an Arrow table as the engine's columns, with its bad rows set aside."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.arrange import counting_order
from streamlabel.engine.columns import BarColumns, Column, to_word
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError
from streamlabel.kernel.rules import admission
from streamlabel.schema import BAR, MISSING, TERMS, Position
from streamlabel.tables import cleaning
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.resolver import Naming
from streamlabel.tables.table import Table
from streamlabel.tables.values import as_counts, as_field, as_floats, factorize
from streamlabel.times import MAX_STAMP, format_stamp


class RefusedRow(NamedTuple):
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
        self._bars = bars
        self._config = config
        self._tick = tick
        self._time = time_counts(bars)
        self._codes, self._symbols = factorize(bars["symbol"])
        self._digest = np.asarray(bars["digest"])
        self._seq = as_counts(bars["seq"]) if "seq" in bars.column_names else None
        self.refusals = self._without_a_place(config, latest)
        #: For each row of `columns`, the table's.
        self.rows = self._order(len(self._symbols))
        #: Why the horizon of some of the table's rows cannot be read.
        self._unreadable: dict[int, str] = {}

    def clean(
        self,
        naming: Naming,
        last: Callable[[str], Position | None],
        first: bool,
        strict: bool,
        zero_ends: cleaning.ZeroEnds | None = None,
    ) -> None:
        """Make `columns`. The arguments are those of `Table` and its `clean`."""
        time = self._time[self.rows] * self._tick
        clock = FrameClock(None, None) if self._tick == 1 else FrameClock()
        codes = self._codes[self.rows]
        table = Table(self._symbols, codes, time, clock, len(time), self._fields(), naming=naming)
        if first:
            table.refuse_trades()
        table.clean(last, first=first, strict=strict)
        if first and strict:
            cleaning.refuse_flags(table.fields, naming.unasked_terms)
        table.zero_ends = zero_ends
        table.drop_zeros(self._config)
        if self._shares_stamps:
            table.drop_revised("never")
        # A row with an event but no close stays, for the engine to refuse.
        kept = ~np.isnan(table.fields["close"])
        for name in table.fields.keys() & cleaning.EVENTS:
            kept |= cleaning.happened(name, table.fields[name])
        rows = slice(None) if kept.all() else kept
        self.rows = self.rows[rows]
        fields = {name: values[rows] for name, values in {"time": time, **table.fields}.items()}
        self.columns = BarColumns(self._symbols, codes[rows], fields)

    def cancel_bad_signals(self, engine: Engine) -> None:
        """A bar whose own terms are impossible opens nothing, and counts for the other windows."""
        fields = self.columns.fields
        causes = self._unreadable_positions()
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
                    if "cost" in fields:  # it is judged even on a bar that opens nothing
                        fields["cost"][position] = np.nan

    def refuse_unreadable(self) -> None:
        for position, cause in self._unreadable_positions().items():
            self.refusals.append(self._refusal(int(self.rows[position]), cause))

    def _unreadable_positions(self) -> dict[int, str]:
        positions = np.flatnonzero(np.isin(self.rows, list(self._unreadable))).tolist()
        return {position: self._unreadable[self.rows[position]] for position in positions}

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

    def _without_a_place(self, config: Config, latest: int) -> list[RefusedRow]:
        """The bars that have no place in any symbol's history."""
        time = self._time
        limit = MAX_STAMP // self._tick
        faults = {
            "it has no symbol": self._codes < 0,
            "it has no time": time == MISSING,
            "its time is outside the years 1678 to 2262": (time < -limit) | (time > limit),
            "its time is further ahead of the clock than max_ahead": time > latest // self._tick,
        }
        if adjusting := {"adj_close", "adj_divisor"}.intersection(self._bars.column_names):
            prices = {name: as_floats(self._bars[name]) for name in ("close", *adjusting)}
            faults["it has no adjusted close, or a negative one"] = cleaning.unadjustable(prices)
        found: dict[int, RefusedRow] = {}
        for cause, faulty in faults.items():
            for row in np.flatnonzero(faulty).tolist():
                found[row] = found.get(row) or self._refusal(row, cause)
        if self._tick == 1 and checks.uses_clock(config):
            for row in np.flatnonzero((time > 10**9) & (time < 10**16)).tolist():
                try:
                    checks.check_first_stamp(config, int(time[row]))
                except BarError as error:
                    found[row] = RefusedRow(row, "invalid", str(error))
        return list(found.values())

    def _order(self, symbols: int) -> Column:
        """By symbol, time and seq. Then a bar comes before its revision, or the digest decides."""
        rows = np.delete(np.arange(len(self._bars)), [refusal.row for refusal in self.refusals])
        rows = rows[np.argsort(self._time[rows], kind="stable")]
        rows = rows[counting_order(self._codes[rows], symbols)]
        self._shares_stamps = _same_as_next(rows, self._codes, self._time).any()
        if self._shares_stamps:
            signs = {"low": -1, "high": 1, "volume": 1}
            growth = [
                sign * as_floats(self._bars[side + name])
                for side in ("bid_", "ask_", "")
                for name, sign in signs.items()
                if side + name in self._bars.column_names
            ]
            keys = (self._digest, *growth, self._seq, self._time, self._codes)
            rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
        return rows

    def _fields(self) -> dict[str, Column]:
        fields = {}
        for name in set(self._bars.column_names) - {"symbol", "time", "digest", "features"}:
            is_horizon = name in BAR and BAR[name].kind == "horizon"
            values = self._horizons(name) if is_horizon else as_field(name, self._bars[name])
            fields[name] = values[self.rows]
        return fields

    def _horizons(self, name: str) -> Column:
        codes, distinct = factorize(self._bars[name])
        words = np.full(len(distinct) + 1, MISSING)
        causes = {}
        for code, horizon in enumerate(distinct):
            try:
                if horizon == horizon:  # not NaN
                    words[code] = to_word(name, horizon)
            except BarError as error:
                causes[code] = str(error)
        for row in np.flatnonzero(np.isin(codes, list(causes))).tolist():
            self._unreadable[row] = causes[codes[row]]
        return words[codes]

    def _refusal(self, row: int, cause: str, kind: str = "invalid") -> RefusedRow:
        stamp = int(self._time[row]) * self._tick
        when = f" at {format_stamp(stamp)}" if abs(stamp) <= MAX_STAMP else ""
        symbol = self._bars["symbol"][row].as_py()
        whose = "" if symbol is None else f" of {symbol!r:.80}"
        return RefusedRow(row, kind, f"the bar{whose}{when} is refused: {cause}")


def _same_as_next(rows: Column, *keys: Column) -> Column:
    ordered = (key[rows] for key in keys)
    return np.asarray(np.logical_and.reduce([key[:-1] == key[1:] for key in ordered]))
