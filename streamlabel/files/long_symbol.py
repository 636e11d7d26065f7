"""The windows of a symbol that has too many bars to hold, as `label_columns` would give them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import unresolved
from streamlabel.engine.columns import BarColumns, Column, FeatureSource, LabelColumns, horizon_of
from streamlabel.engine.signals import SignalTable
from streamlabel.engine.streaming import Engine
from streamlabel.engine.workspace import output_dtype
from streamlabel.kernel.signals import MAX_WAITING
from streamlabel.schema import BAR, ENDINGS, MISSING, TERMS, Features, Window

_ROW = "\0signal"
_NAME = np.dtype([("start", "i8"), ("nth", "i8")])


class LongSymbol:
    """Takes its bars in pieces. The rows come in order of resolution, and lack `complete`."""

    def __init__(self, config: Config, fields: list[str], signals: BarColumns | None) -> None:
        self._config = config
        self._fields = [name for name in fields if name not in ("complete", "signal_row")]
        self._signals = signals
        self._waiting = np.empty(0, np.int64)
        if signals is not None:
            rows = np.argsort(signals.fields["time"], kind="stable")
            self._waiting = rows[np.abs(signals.fields["side"][rows]) == 1]
        self._entered: list[Column] = []
        self._censored: list[Window] = []
        self._engine = Engine(config)
        self._engine.on_censored = self._censored.extend
        # A window with no vertical barrier is complete once it has a label, so after one bar.
        self._no_end = int(not config.exits_at_close)
        self._untouched = Engine.without_touches(
            config.replace(horizon=config.horizon or self._no_end)
        )
        self._untouched.on_censored = self._note_incomplete
        self._incomplete: list[Column] = []

    def take(self, bars: BarColumns) -> Iterator[LabelColumns]:
        time = bars.fields["time"]
        first = 0
        while first < len(bars):
            last = self._send_signals(bars.symbols[0], time)
            rows = slice(first, max(last, first + 1))
            fields = {name: values[rows] for name, values in bars.fields.items()}
            piece = BarColumns(bars.symbols, None, fields)
            if bars.features is not None:
                piece.features = partial(_shifted, bars.features, first)
            labels = self._engine.update_columns(piece, self._fields, "across")
            if "row" in labels.fields:
                labels.fields["row"][labels.fields["row"] >= 0] += first
            yield self._finished(labels, labels.fields["outcome"])
            if self._censored:
                yield self._rows_of(self._censored, bars.symbols)
                self._censored.clear()
            self._run_untouched(replace(piece, features=None))
            first = rows.stop

    def finish(self, symbol: str) -> LabelColumns:
        """The windows that are still open."""
        self._note_incomplete(self._untouched.windows())
        return self._rows_of(self._engine.windows(), [symbol])

    def unused_signals(self, symbol: str) -> LabelColumns:
        """After `finish`: the rows of the signals that opened no window."""
        nothing = self._rows_of([], [symbol])
        if self._signals is None:
            return nothing
        table = SignalTable(self._signals, [symbol], self._config)
        return unresolved.add_signals(nothing, table, np.concatenate(self._entered))

    def are_complete(self, start: Column, nth: Column) -> Column:
        """After `finish`: whether these labels' whole horizons lay within the data."""
        names = self._incomplete[0] = np.concatenate(self._incomplete)
        del self._incomplete[1:]
        complete = ~np.isin(start, names["start"])
        doubtful = np.flatnonzero(~complete)
        own = np.rec.fromarrays([start[doubtful], nth[doubtful]], _NAME)
        complete[doubtful] = ~np.isin(own, names)
        return complete

    def why_no_labels(self, empty: int, gaps: int) -> str | None:
        return self._engine.why_no_labels(empty, gaps)

    def _send_signals(self, symbol: str, time: Column) -> int:
        """Send those for the next bars, as many as may wait. Returns where those bars end."""
        if self._signals is None:
            return len(time)
        fields = self._signals.fields
        due = fields["time"][self._waiting[: MAX_WAITING // 2]]
        end = len(time)
        if len(due) < len(self._waiting):
            end = min(end, int(time.searchsorted(due[-1])) + 1)
        count = int(fields["time"][self._waiting].searchsorted(time[end - 1], "right"))
        for row in self._waiting[:count].tolist():
            terms = {name: _term(name, fields[name][row]) for name in TERMS if name in fields}
            stamp = int(fields["time"][row])
            if self._engine.take_signal(symbol, stamp, terms, {_ROW: row}) == "taken":
                if terms.get("horizon") == 0:
                    terms["horizon"] = self._no_end
                self._untouched.take_signal(symbol, stamp, terms, None)
        self._waiting = self._waiting[count:]
        return end

    def _run_untouched(self, bars: BarColumns) -> None:
        if (own := bars.fields.get("horizon")) is not None:
            bars.fields = {**bars.fields, "horizon": np.where(own == 0, self._no_end, own)}
        self._untouched.update_columns(bars, [], "across")

    def _note_incomplete(self, windows: list[Window]) -> None:
        self._incomplete.append(np.array([(window.start, window.nth) for window in windows], _NAME))

    def _rows_of(self, windows: list[Window], symbols: Any) -> LabelColumns:
        indicators = self._config.indicator_names

        def value(window: Window, name: str) -> Any:
            if name in indicators:
                return (window.features or {}).get(name, np.nan)
            own = getattr(window, name, -1 if name == "row" else 0)
            return MISSING if own is None else own

        fields = {
            name: np.array(
                [value(w, name) for w in windows], output_dtype(name) if name != "row" else int
            )
            for name in self._fields
        }
        held = np.fromiter((window.features for window in windows), object, len(windows))
        rows = LabelColumns(symbols, np.zeros(len(windows), np.int64), fields, 1, held, indicators)
        endings = [ENDINGS.index(window.reason or "open") for window in windows]
        return self._finished(rows, np.array(endings, np.int8))

    def _finished(self, rows: LabelColumns, endings: Column) -> LabelColumns:
        if self._signals is not None:
            held = [None] * len(rows) if rows.held is None else rows.held
            entered = np.array([(features or {}).get(_ROW, -1) for features in held], np.int64)
            rows.fields["signal_row"] = entered
            self._entered.append(entered)
        return unresolved.mark(rows, endings)


def _shifted(features: FeatureSource, first: int, rows: Column) -> list[Features | None]:
    return features(rows + first)


def _term(name: str, value: Any) -> Any:
    """A column's value as `take_signal` takes it."""
    if BAR[name].kind == "horizon":
        return horizon_of(int(value))
    return None if np.isnan(value) else float(value)
