"""The labels of a `History`, as `label` gives them, in bounded memory.

The bars are sorted by symbol on disk, and then labelled a few whole symbols at a time.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine.batch import computing, require_columns
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.engine.signals import SignalTable
from streamlabel.errors import InputError, SignalError
from streamlabel.files.bars import History, StartAgain
from streamlabel.files.long_symbol import LongSymbol
from streamlabel.files.ordering import concatenate, with_column
from streamlabel.files.signals import SignalFile
from streamlabel.files.spill import sort_on_disk
from streamlabel.files.tally import Tally
from streamlabel.findings.checker import Checker
from streamlabel.schema import OUTCOMES
from streamlabel.tables import hours, results
from streamlabel.tables.batch import label_table
from streamlabel.tables.cleaning import ZeroEnds, refuse_flags
from streamlabel.tables.feature_function import FeatureFunction
from streamlabel.tables.features import ChunkFeatures, at_entry, of_signals
from streamlabel.tables.signals import signal_columns
from streamlabel.tables.table import Table

#: A symbol with more chunks of bars than this is not held whole.
_MOST_CHUNKS = 3
#: What is kept of each row beside its columns, until it has been counted.
_OWN = {name: f"\0{name}" for name in ("start", "nth", "outcome", "reason", "complete")}


class Labelling:
    def __init__(
        self,
        history: History,
        config: Config,
        columns: Sequence[str] | None,
        *,
        function: FeatureFunction | None = None,
        signals: SignalFile | None = None,
        unresolved: bool = False,
        complete: bool = False,
    ) -> None:
        self._history = history
        self._features = list(history.options.features)
        self._function = function
        self._rules = config.replace(events="signal") if signals else config
        self._columns = columns
        self._signals = signals
        self._unresolved = unresolved
        self._complete = complete
        self._needs_known = bool(signals and signals.table.has_deadlines)
        self._has_costs = bool(signals and "cost" in signals.table.fields)
        self._has_checked_hours = False
        self._start()
        self._choose_columns()

    def _start(self) -> None:
        self._has_begun = False
        self._bets: BarColumns | None = None
        self._is_cancelled = False
        self.tally = Tally()
        self.checker = Checker(self._rules)

    def _choose_columns(self) -> None:
        self._shown = results.choose_columns(
            self._rules,
            self._columns,
            [*self._features, *(self._signals.table.features if self._signals else ())],
            needs_known=self._needs_known,
            has_costs=self._has_costs,
            has_signals=self._signals is not None,
            unresolved=self._unresolved,
        )
        results.refuse_row(self._shown, "files are read in chunks")
        self._config = computing(self._rules, self._shown)
        wanted = dict.fromkeys([*self._shown, *self.checker.fields, "complete"])
        wanted.pop("reason", None)
        self._fields = [*wanted, *["row"] * bool(self._features)]
        self._fields += ["signal_row"] * bool(self._signals)

    def _add_known(self) -> bool:
        """Says whether the columns have changed. Raises StartAgain if earlier rows lack it."""
        if self._columns is not None or "known" in self._shown:
            return False
        self._needs_known = True
        self._add_columns()
        return True

    def _add_columns(self) -> None:
        shown = self._shown
        self._choose_columns()
        if self._has_begun and self._shown != shown:
            raise StartAgain

    def tables(self, folder: Path | None = None) -> Iterator[pa.Table]:
        """By symbol then start; at least one table. After StartAgain, call it again."""
        self._start()
        chunks = self._history.by_symbol(folder)
        for long_symbol, group in itertools.groupby(self._gathered(chunks), lambda item: item[0]):
            pieces = (bars for _, bars in group)
            if long_symbol is None:
                yield from map(self._label_whole, pieces)
            else:
                yield from self._label_long(pieces, folder)
        if self._bets is not None:
            yield self._signals_without_bars(self._bets)

    def cancel(self) -> None:
        """From another thread: a long symbol is to stop at its next piece."""
        self._is_cancelled = True

    def _gathered(self, chunks: Iterator[pa.Table]) -> Iterator[tuple[int | None, pa.Table]]:
        """Tables of whole symbols under None, and the pieces of a long symbol under its code."""
        waiting: list[pa.Table] = []
        long_symbol = None
        for chunk in chunks:
            codes = chunk["symbol"].to_numpy()
            if long_symbol == codes[0]:
                count = np.count_nonzero(codes == long_symbol)
                yield long_symbol, chunk.slice(0, count)
                chunk = chunk.slice(count)
                codes = codes[count:]
                if not len(chunk):
                    continue
            # The last symbol may go on in the next chunk.
            last = int(np.argmax(codes == codes[-1]))
            if last or (waiting and waiting[0]["symbol"][0].as_py() != codes[0]):
                yield None, concatenate([*waiting, chunk.slice(0, last)])
                waiting = []
            waiting.append(chunk.slice(last))
            if sum(map(len, waiting)) > _MOST_CHUNKS * self._history.chunk_rows:
                long_symbol = int(codes[-1])
                yield from ((long_symbol, piece) for piece in waiting)
                waiting = []
        if waiting:
            yield None, concatenate(waiting)

    def _label_whole(self, bars: pa.Table) -> pa.Table:
        with self._placing_faults(bars):
            table = self._read(bars)
            self._add_features(table)
            rows, bets = self._bets_on(table.symbols)
            self.checker.add_bars(table, bets)
            options: dict[str, Any] = {"signals": bets, "with_unresolved": True}
            options["on_no_labels"] = self.tally.causes.append
            labels = label_table(table, self._config, self._fields, 1, **options)
            if labels.has_waited and self._add_known():
                labels = label_table(table, self._config, self._fields, 1, **options)
        features = at_entry(table, labels.fields["row"], False) if self._features else {}
        return self._counted_rows(self._as_table(labels, table, features, rows))

    def _label_long(self, pieces: Iterator[pa.Table], folder: Path | None) -> Iterator[pa.Table]:
        """Its windows come as they resolve, and wait on disk to be put in order."""
        first = next(pieces)
        with self._placing_faults(first):
            table = self._read(first)
            refuse_flags(table.fields, table.naming.unasked_terms * self._config.takes_signals)
            table.zero_ends = ZeroEnds()
            self._add_features(table)  # for their names and types
            table.zero_ends = zero_ends = ZeroEnds()
            rows, bets = self._bets_on(table.symbols)
            require_columns(self._config, table.bar_columns(self._config), bets is not None)
        (symbol,) = table.symbols
        stream = LongSymbol(self._config, [*dict.fromkeys([*self._fields, "nth"])], bets)

        def as_table(labels: LabelColumns, table: Table) -> pa.Table:
            return self._as_table(labels, table, ChunkFeatures(table).columns(labels), rows)

        def resolved() -> Iterator[pa.Table]:
            for bars in itertools.chain([first], pieces):
                if self._is_cancelled:
                    raise CancelledError
                with self._placing_faults(bars):
                    piece = self._read(bars)
                    piece.zero_ends = zero_ends
                    self.checker.add_bars(piece, bets, is_piece=True)
                    piece.drop_zeros(self._config)
                    self._add_features(piece, continues=bars is not first)
                    columns = piece.bar_columns(self._config)
                    columns.features = ChunkFeatures(piece) or None
                    yield from (as_table(labels, piece) for labels in stream.take(columns))
            zero_ends.refuse()
            yield as_table(stream.finish(symbol), table)

        def keys(windows: pa.Table) -> tuple[Column, Column]:
            return windows[_OWN["start"]].to_numpy(), windows[_OWN["nth"]].to_numpy()

        for windows in sort_on_disk(resolved(), keys, self._history.chunk_rows, folder):
            is_label = windows[_OWN["outcome"]].to_numpy() < len(OUTCOMES)
            complete = pa.array(is_label & stream.are_complete(*keys(windows)))
            yield self._counted_rows(with_column(windows, _OWN["complete"], complete))
        unused = stream.unused_signals(symbol)
        features = at_entry(table, np.full(len(unused), -1), False)
        yield self._counted_rows(self._as_table(unused, table, features, rows))
        if cause := stream.why_no_labels(self.tally.censored["empty"], self.tally.censored["gap"]):
            self.tally.causes.append(cause)

    def _signals_without_bars(self, bets: BarColumns) -> pa.Table:
        known = set(self._history.symbols.by_code())
        rows, others = self._bets_on([name for name in bets.symbols if name not in known])
        table = self._read(self._no_bars)
        self._add_features(table)
        labels = label_table(
            table, self._config, self._fields, signals=others, with_unresolved=True
        )
        features = at_entry(table, np.full(len(labels), -1), False)
        return self._counted_rows(self._as_table(labels, table, features, rows))

    @contextmanager
    def _placing_faults(self, bars: pa.Table) -> Iterator[None]:
        try:
            yield
        except SignalError:
            raise
        except InputError as error:
            place = self._history.place(bars, getattr(error, "row", None))
            raise type(error)(f"{place}: {error}") from None

    def _read(self, bars: pa.Table) -> Table:
        self._no_bars: pa.Table = bars.schema.empty_table()
        table = self._history.to_table(bars)
        if table.has_deadlines:
            self._add_known()
        if "cost" in table.fields and not self._has_costs:
            self._has_costs = True
            self._add_columns()
        if not self._has_checked_hours:
            hours.check_bars(table, self._config)
            self._has_checked_hours = True
        if self._signals and self._bets is None:
            self._bets = self._all_bets(self._signals, table)
        return table

    def _add_features(self, table: Table, continues: bool = False) -> None:
        if self._function is not None:
            self._features = self._function.add_to(table, self._config, continues)
            self._choose_columns()

    def _all_bets(self, signals: SignalFile, first: Table) -> BarColumns:
        history = self._history
        whole = Table(history.symbols.by_code(), None, first.time, first.clock, first.height)
        whole.is_adjusted = first.is_adjusted
        whole.fields, whole.naming = first.fields, first.naming
        whole.file_zone = history.file_zone
        bets = signal_columns(signals.table, whole, self._config)
        SignalTable(bets, [], self._config)  # refuses a bad one, by its row in the file
        return bets

    def _bets_on(self, symbols: Sequence[str]) -> tuple[Column, BarColumns | None]:
        """These symbols' signals, and where they stand among all."""
        bets = self._bets
        if bets is None:
            return np.empty(0, np.int64), None
        wanted = set(symbols)
        own = [code for code, name in enumerate(bets.symbols) if name in wanted]
        codes = np.zeros(len(bets), np.int64) if bets.codes is None else bets.codes
        rows = np.flatnonzero(np.isin(codes, own))
        fields = {name: values[rows] for name, values in bets.fields.items()}
        names = [bets.symbols[code] for code in own]
        return rows, BarColumns(names, np.searchsorted(own, codes[rows]), fields)

    def _as_table(
        self, labels: LabelColumns, bars: Table, features: dict[Any, Any], signal_rows: Column
    ) -> pa.Table:
        self._has_begun = True
        if labels.has_waited:
            self._add_known()
        self.checker.add_labels(labels)
        own = {_OWN[name]: labels.fields[name] for name in _OWN if name in labels.fields}
        own.setdefault(_OWN["complete"], np.zeros(len(labels), bool))
        if not self._unresolved and labels.missing is not None:
            labels.missing = {}  # the rows that lack a value are about to go
        if self._signals:
            rows = np.append(signal_rows, -1)[labels.fields["signal_row"]]
            features = features | of_signals(self._signals.table, rows, "arrow")
        names = pa.array(labels.symbols, pa.string())
        symbols = pa.DictionaryArray.from_arrays(labels.codes.astype(np.int32), names, safe=False)
        columns = results.arrow_columns(labels, self._shown, bars.clock, coded=True)
        return pa.table({"symbol": symbols, **columns, **features, **own})

    def _counted_rows(self, windows: pa.Table) -> pa.Table:
        """Those that are to be written."""
        outcome, reason, complete = (
            windows[_OWN[name]].to_numpy() for name in ("outcome", "reason", "complete")
        )
        kept = (outcome < len(OUTCOMES)) | self._unresolved
        if self._complete:
            kept &= complete
        self.tally.add(outcome, reason, complete, kept)
        shown = [name for name in windows.column_names if name not in _OWN.values()]
        # A column copies whole runs of rows, where a table would pick them one by one.
        mask = pa.array(kept)
        return pa.table({name: windows[name].filter(mask) for name in shown})
