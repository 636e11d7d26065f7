"""One chunk's way through a streaming engine's kernel, and the labels that come of it."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange, pieces
from streamlabel.engine.chunk import Chunk, Written, run
from streamlabel.engine.columns import BarColumns, Column, LabelColumns, fields_written
from streamlabel.engine.symbol_state import SymbolState
from streamlabel.engine.symbols import as_key
from streamlabel.engine.workspace import kernel_names, output_dtype
from streamlabel.kernel import one_bar, packing
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.schema import ENDINGS, LABEL, MISSING, OUTCOMES, Features, Label

#: The input's rows of a label's entry bar, of its last, and of the one that showed it to be over.
ROW_COLUMNS = ("row", "end_row", "known_row")
_INTERNAL = ("position", "end_position", "moment")


class ChunkRun:
    """Each of its methods but `start` can safely run twice."""

    def __init__(
        self,
        bars: BarColumns,
        keys: list[str],
        chunk: Chunk,
        addresses: Column,
        featured: dict[int, SymbolState],
        config: Config,
    ) -> None:
        """`keys` are the symbols as text, and `addresses` those of their states.

        `featured` has the states of those that have bars here, and features.
        """
        self.keys = keys
        self._addresses = addresses
        self._featured = featured
        self._bars = bars
        self._chunk = chunk
        self._indicators = kernel_names(config)
        self._has_signals = config.takes_signals
        self._fields = [*fields_written(config), *self._indicators, "row"]
        self._has_cost = config.cost != 0
        self._seen_before = np.zeros(chunk.symbols, np.int64)
        held = np.zeros(chunk.symbols, np.int64)
        tables = map(address_of, (self._seen_before, held))
        packing.count_states(address_of(addresses), chunk.symbols, *tables)

        # Every field is written, as nobody knows what the call after an interrupt will ask for.
        outputs = [*fields_written(config), *self._indicators.values(), *_INTERNAL]
        if self._has_signals:
            outputs.append("signal")
        spare_rows = held + one_bar.SPARE_ROWS
        self.written = Written(chunk, outputs, int(spare_rows.sum()))
        if bars.features:
            self.written.left_open = np.full(self.written.capacity, MISSING)
        self._suspects = np.zeros(chunk.size, bool)
        self._threads = pieces.default_threads(chunk.size)
        self._pieces = pieces.by_symbol(chunk.bounds, self._threads, spare_rows)
        self._running = threading.Lock()
        self._is_called_off = False

    def start(self, rules: bytes, tally: Column) -> None:
        """Run the kernel. `tally` counts the open windows."""
        work = partial(run, rules, self._chunk, self.written, self._pieces, self._addresses, tally)
        work = partial(work, screened=True, suspects=address_of(self._suspects))
        if len(self._pieces) == 1:
            work()
            return

        def unless_called_off() -> None:
            with self._running:
                if not self._is_called_off:
                    work()

        # Ctrl-C strikes the main thread alone, so there it could leave some pieces undone.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(unless_called_off).result()

    def wait(self) -> None:
        """After an interrupt. On return the kernel has run on all of the chunk, or never will."""
        with self._running:
            self._is_called_off = True

    def hold_features(self) -> None:
        """Keep the features of the bars whose windows are still open, or may yet open."""
        chunk = self._chunk
        if self._bars.features is None:
            return
        to_position = chunk.bounds[:-1] - self._seen_before
        latest = [
            ordinal + to_position[code]
            for code, state in self._featured.items()
            for ordinal in state.may_open
            if ordinal >= self._seen_before[code]
        ]
        left_open = self.written.left_open
        positions = np.union1d(left_open[left_open >= 0], np.array(latest, np.int64))
        codes = chunk.symbols_at(positions)
        ordinals = (positions - to_position[codes]).tolist()
        given = self._bars.features(chunk.rows(positions))
        for code, ordinal, features in zip(codes.tolist(), ordinals, given, strict=True):
            held = self._featured[code].features
            if features is not None and held is not None:
                held.bars[ordinal] = features

    def labels(self, fields: list[str]) -> tuple[LabelColumns, list[Label]]:
        """The labels, and the censored windows."""
        # One symbol's labels have no order to see, if none of their fields is wanted.
        is_ordered = fields or self.written.censored or self._featured or self._chunk.symbols > 1
        order = self._order() if is_ordered else np.arange(self.written.counts.sum())
        if not self.written.censored:
            return self._take(order, fields), []
        is_label = self.written.columns["outcome"][order] < len(OUTCOMES)
        return self._take(order[is_label], fields), self._records(order[~is_label])

    def records(self) -> list[Label]:
        """Labels and censored windows alike."""
        return self._records(self._order())

    def bars_of(self, code: int) -> int:
        return int(self._chunk.bounds[code + 1] - self._chunk.bounds[code])

    def deciding_rows(self, earlier: Sequence[int | None]) -> dict[tuple[str, int], int]:
        """By its symbol and stamp, the row of the bar after each suspect that the chunk decided.

        `earlier` has for each symbol the stamp of the suspect that it had before, if any.
        """
        chunk = self._chunk
        positions = np.flatnonzero(self._suspects)
        stamps = chunk.columns["time"][chunk.rows(positions)].tolist()
        found = [(code, stamp, chunk.bounds[code]) for code, stamp in enumerate(earlier)]
        found += zip(chunk.symbols_at(positions).tolist(), stamps, positions + 1, strict=True)
        return {
            (self.keys[code], stamp): int(chunk.rows(after))
            for code, stamp, after in found
            if stamp is not None and after < chunk.bounds[code + 1]
        }

    def known_rows(self) -> Column:
        """The `known_row` of each of the `records`."""
        return self._take(self._order(), ["known_row"]).fields["known_row"]

    def _records(self, rows: Column) -> list[Label]:
        columns = self._take(rows, self._fields)
        columns.symbols = self.keys
        return columns.records(self._bars)

    def _order(self) -> Column:
        """Of resolution: by the time and row of the bar that showed it, then by start."""
        chunk = self._chunk
        codes = self.written.codes()
        found = self.written.columns
        rank = found["moment"][: len(codes)]
        time = chunk.columns["time"]
        if chunk.symbols > 1:
            if (time[1:] >= time[:-1]).all() and _follows_rows(chunk):
                rank = chunk.rows(rank)
            else:
                ranks = np.empty(chunk.size, np.int64)
                ranks[np.argsort(chunk.in_order("time"), kind="stable")] = np.arange(chunk.size)
                rank = ranks[rank]
        # The kernel wrote this chunk's windows in order of start, and earlier ones as they ended.
        is_new = found["position"][: len(codes)] >= chunk.bounds[codes]
        if is_new.all():
            return arrange.counting_order(rank, len(time))
        order = arrange.counting_order(2 * rank + is_new, 2 * len(time))
        places = np.flatnonzero(~is_new[order])
        rows = order[places]
        order[places] = rows[np.lexsort([found["nth"][rows], found["start"][rows], rank[rows]])]
        return order

    def _take(self, rows: Column, fields: list[str]) -> LabelColumns:
        chunk = self._chunk
        found = self.written.columns
        codes = self.written.codes()[rows]

        def column(name: str) -> Column:
            if name in ("row", "end_row"):
                positions = found["position" if name == "row" else "end_position"][rows]
                is_earlier = positions < chunk.bounds[codes]
                return np.where(is_earlier, -1, chunk.rows(np.maximum(positions, 0)))
            if name == "known_row":
                return chunk.rows(found["moment"][rows])
            return found[self._indicators.get(name, name)].take(rows)

        columns = dict(zip(fields, pieces.in_threads(column, fields, self._threads), strict=True))
        labels = LabelColumns(self._bars.symbols, codes, columns, has_cost=self._has_cost)
        labels.indicators = [name for name in self._indicators if name in columns]
        if self._featured:
            labels.held = self._held(rows, codes)
        return labels

    def _held(self, rows: Column, codes: Column) -> Column:
        """The features that came before this chunk: of a window's bar, of its signal, or both."""
        found = self.written.columns
        steps = found["position"][rows] - self._chunk.bounds[codes]
        signals = found["signal"][rows] if self._has_signals else np.zeros_like(steps)
        held = np.full(len(rows), None)
        for at in np.flatnonzero((steps < 0) | (signals > 0)).tolist():
            state = self._featured.get(codes[at])
            holder = None if state is None else state.features
            if holder is None:
                continue
            ordinal = int(self._seen_before[codes[at]] + steps[at])
            held[at] = holder.of(ordinal, int(signals[at]), self._has_signals)
            if steps[at] >= 0 and held[at] is not None:
                held[at] = {**self._given(found["position"][rows[at]]), **held[at]}
        return held

    def _given(self, position: int) -> Features:
        if self._bars.features is None:
            return {}
        return self._bars.features(self._chunk.rows(np.array([position])))[0] or {}


def _follows_rows(chunk: Chunk) -> bool:
    """Whether each symbol's bars are taken in the order of their rows."""
    order = chunk.order
    return order is None or not chunk.within_symbols(order[1:] < order[:-1]).any()


def with_earlier(kept: list[Label], labels: LabelColumns) -> LabelColumns:
    """The labels of an interrupted call, then these."""
    earlier = [label for label in kept if label.outcome in OUTCOMES]
    codes = {as_key(symbol): code for code, symbol in enumerate(labels.symbols)}
    symbols = list(labels.symbols)
    for label in earlier:
        if label.symbol not in codes:
            codes[label.symbol] = len(symbols)
            symbols.append(label.symbol)

    def value(label: Label, name: str) -> object:
        if name in labels.indicators:
            return (label.features or {})[name]
        if name == "outcome":
            return ENDINGS.index(label.outcome)
        own = getattr(label, name)
        return getattr(label, LABEL[name].same_as) if own is None else own

    def column(name: str) -> Column:
        if name in ROW_COLUMNS:
            return np.full(len(earlier), -1)
        return np.array([value(label, name) for label in earlier], output_dtype(name))

    held = np.full(len(earlier) + len(labels), None)
    held[: len(earlier)] = [label.features for label in earlier]
    held[len(earlier) :] = labels.held
    return LabelColumns(
        symbols,
        np.concatenate([np.array([codes[e.symbol] for e in earlier], np.int64), labels.codes]),
        {name: np.concatenate([column(name), own]) for name, own in labels.fields.items()},
        held=held,
        indicators=labels.indicators,
        has_cost=labels.has_cost,
    )
