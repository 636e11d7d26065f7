"""The streaming labeler, for chunks of columns as well as single bars."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np

from streamlabel.engine import arrange
from streamlabel.engine.arrange import Sharing
from streamlabel.engine.chunk import Chunk, Written, resume
from streamlabel.engine.columns import BarColumns, Column, LabelColumns, fields_under
from streamlabel.engine.single_bars import SingleBars
from streamlabel.engine.symbols import SymbolState, as_key
from streamlabel.engine.workspace import encode_rules, output_dtype
from streamlabel.errors import BarError, ConfigError
from streamlabel.schema import ENDINGS, LABEL, MISSING, OUTCOMES, Label

T = TypeVar("T")
_INTERNAL = ("position", "end_position", "ordinal", "signal")


class Engine(SingleBars):
    """Labels bars as they arrive. Threads take turns."""

    def check(self, bars: BarColumns, repeated_stamps: Sharing = "never") -> Column:
        """The `admission` verdict on each row, if they came in this order. Changes nothing."""
        chunk = arrange.group(arrange.in_nanoseconds(bars))
        with self._exclusively():
            states = self._known_states(bars)
            found = arrange.judge(encode_rules(self._config), chunk, states, repeated_stamps)
        verdicts = np.empty_like(found)
        verdicts[chunk.rows(np.arange(chunk.size))] = found
        return verdicts

    @overload
    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = ...,
        repeated_stamps: Sharing = ...,
        refused: list[BarError] | None = ...,
        sort: bool = ...,
    ) -> LabelColumns: ...

    @overload
    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = ...,
        repeated_stamps: Sharing = ...,
        refused: list[BarError] | None = ...,
        sort: bool = ...,
        *,
        convert: Callable[[LabelColumns], T],
    ) -> T: ...

    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = None,
        repeated_stamps: Sharing = "within",
        refused: list[BarError] | None = None,
        sort: bool = True,
        *,
        convert: Callable[[LabelColumns], Any] = lambda labels: labels,
    ) -> Any:
        """Take a chunk of bars, and return the labels that it resolved, in order of resolution.

        `fields` are a label's, `row` or `end_row`; by default, all. A bad bar raises `BarError`
        and nothing has changed, unless `refused` is a list to take the errors. Without `sort`, rows
        are taken as they stand. An adapter builds its result in `convert`, so that the labels are
        kept for the next call if that is interrupted.
        """
        available = [*fields_under(self._config), "row", "end_row"]
        fields = available if fields is None else list(fields)
        for name in set(fields).difference(available):
            raise ConfigError(f"columns: {name} needs a Labeler made with {LABEL[name].needs}=True")
        bars = arrange.in_nanoseconds(bars)
        handed_over = None
        try:
            with self._lock:
                self._begin()
                run = self._run(bars, repeated_stamps, refused, sort)
                labels, censored = run.labels(fields)
                if self._kept:
                    labels = _with_earlier(self._kept, labels)
                result = convert(labels)
                censored[:0] = [label for label in self._kept if label.outcome not in OUTCOMES]
                handed_over = self._kept, self._unfinished
                self._kept, self._unfinished = [], None
                self._end()
            self._report_censored(censored)
            return result
        except BaseException:
            if handed_over is not None:
                with self._lock:
                    self._kept, self._unfinished = handed_over
                    self._end()
            raise

    def _known_states(self, bars: BarColumns) -> Column:
        addresses = self._addresses
        return np.array([addresses.get(as_key(symbol), 0) for symbol in bars.symbols], np.int64)

    def _run(
        self, bars: BarColumns, sharing: Sharing, refused: list[BarError] | None, sort: bool
    ) -> "_Run":
        rules = encode_rules(self._config)
        addresses = self._known_states(bars)
        errors: list[BarError] | None = None if refused is None else []
        chunk = arrange.admit(rules, bars, addresses, sharing, errors, sort)

        keys = list(map(as_key, bars.symbols))
        if len(set(keys)) < len(keys):
            raise BarError("two of the symbols are the same when written as text")
        busy = np.flatnonzero(np.diff(chunk.bounds)).tolist()
        new = [code for code in busy if not addresses[code]]
        for code in new:
            self._check_symbol(keys[code])
        for code in new:
            addresses[code] = self._state(keys[code]).address
        states = {code: self._states[keys[code]] for code in busy}
        for state in states.values() if bars.features or self._has_features else ():
            if bars.features or state.features:
                self._holder(state).bars.pop(state.seen, None)

        # Every field is written, as nobody knows what the call after an interrupt will ask for.
        carried = sum(state.live for state in states.values())
        written = Written(chunk, [*fields_under(self._config), *_INTERNAL], carried)
        run = _Run(bars, keys, chunk, states, written, self._config.events == "signal")
        self._unfinished = partial(self._finish_run, run)
        resume(rules, chunk, written, addresses, self._tally, run.left_open)
        run.hold_features()
        if refused is not None and errors:
            refused += errors
        return run

    def _finish_run(self, run: "_Run") -> list[Label]:
        run.hold_features()
        records = run.resolved([*fields_under(self._config), "row"]).records(run.bars)
        for label in records:
            label.symbol = as_key(label.symbol)
        for code in run.states:
            self._drop_if_empty(run.keys[code])
        return records


class _Run:
    """One chunk's way through the kernel. Each of its methods can safely run twice."""

    def __init__(
        self,
        bars: BarColumns,
        keys: list[str],
        chunk: Chunk,
        states: dict[int, SymbolState],
        written: Written,
        has_signals: bool,
    ) -> None:
        self.bars = bars
        self.keys = keys
        self.states = states
        self._chunk = chunk
        self._written = written
        self._has_signals = has_signals
        self._seen_before = {code: state.seen for code, state in states.items()}
        #: The kernel lists here the positions of the windows that it opens and leaves open.
        self.left_open = np.full(written.capacity if bars.features else 0, MISSING)

    def hold_features(self) -> None:
        """Keep the features of the bars whose windows are still open, and of each latest bar."""
        chunk = self._chunk
        has_run = any(self.states[code].seen != seen for code, seen in self._seen_before.items())
        if self.bars.features is None or not has_run:
            return
        latest = chunk.bounds[1:][list(self.states)] - 1
        positions = np.union1d(self.left_open[self.left_open != MISSING], latest)
        codes = chunk.symbols_at(positions)
        steps = (positions - chunk.bounds[codes]).tolist()
        given = self.bars.features(chunk.rows(positions))
        for code, step, features in zip(codes.tolist(), steps, given, strict=True):
            held = self.states[code].features
            if features is not None and held is not None:
                held.bars[self._seen_before[code] + step] = features

    def labels(self, fields: list[str]) -> tuple[LabelColumns, list[Label]]:
        """The labels, and the censored windows."""
        if not self._written.censored:
            return self.resolved(fields), []
        every = self.resolved([*self._written.columns, "row", "end_row"])
        is_label = every.fields["outcome"] < len(OUTCOMES)
        censored = every.take(~is_label)
        censored.symbols = self.keys
        every.fields = {name: every.fields[name] for name in fields}
        return every.take(is_label), censored.records(self.bars)

    def resolved(self, fields: list[str]) -> LabelColumns:
        """All rows, in order of resolution."""
        chunk = self._chunk
        codes = self._written.codes()
        found = {name: values[: len(codes)] for name, values in self._written.columns.items()}
        earlier = found["position"] < chunk.bounds[codes]
        order = _by_resolution(chunk, found["end_position"], earlier)
        if "row" in fields:
            entered = chunk.rows(np.where(earlier, 0, found["position"]))
            found["row"] = np.where(earlier, -1, entered)
        if "end_row" in fields:
            found["end_row"] = chunk.rows(found["end_position"])
        labels = LabelColumns(self.bars.symbols, codes, {name: found[name] for name in fields})
        if any(state.features for state in self.states.values()):
            labels.held = np.full(len(codes), None)
            labels.held[earlier] = self._held(codes[earlier], found, earlier)
        return labels.take(order)

    def _held(self, codes: Column, found: dict[str, Column], rows: Column) -> list[Any]:
        signals = found["signal"][rows] * self._has_signals
        keys = zip(codes.tolist(), found["ordinal"][rows].tolist(), signals.tolist(), strict=True)
        holders = {code: state.features for code, state in self.states.items() if state.features}
        return [
            holders[code].of(ordinal, signal, self._has_signals) if code in holders else None
            for code, ordinal, signal in keys
        ]


def _by_resolution(chunk: Chunk, position: Column, earlier: Column) -> Column:
    """The order of the labels: by the time and row of the bar that resolved them, then by start."""
    time = chunk.columns["time"]
    if chunk.symbols == 1:
        rank = position
    elif (time[1:] >= time[:-1]).all() and _follows_rows(chunk):
        rank = chunk.rows(position)
    else:
        positions = np.arange(chunk.size)
        rank = np.empty_like(positions)
        rank[np.argsort(chunk.in_order("time"), kind="stable")] = positions
        rank = rank[position]
    # The kernel wrote both kinds in order of start, and those from earlier chunks start first.
    return arrange.counting_order(2 * rank + ~earlier, 2 * len(time))


def _follows_rows(chunk: Chunk) -> bool:
    """Whether each symbol's bars are taken in the order of their rows."""
    order = chunk.order
    return order is None or not chunk.within_symbols(order[1:] < order[:-1]).any()


def _with_earlier(kept: list[Label], labels: LabelColumns) -> LabelColumns:
    """The labels of an interrupted call, then these."""
    earlier = [label for label in kept if label.outcome in OUTCOMES]
    codes = {as_key(symbol): code for code, symbol in enumerate(labels.symbols)}
    symbols = list(labels.symbols)
    for label in earlier:
        if label.symbol not in codes:
            codes[label.symbol] = len(symbols)
            symbols.append(label.symbol)

    def column(name: str) -> Column:
        if name in ("row", "end_row"):
            return np.full(len(earlier), -1)
        values = [getattr(label, name) for label in earlier]
        values = list(map(ENDINGS.index, values)) if name == "outcome" else values
        return np.array(values, output_dtype(name))

    held = np.full(len(earlier) + len(labels), None)
    held[: len(earlier)] = [label.features for label in earlier]
    held[len(earlier) :] = labels.held
    return LabelColumns(
        symbols,
        np.concatenate([np.array([codes[e.symbol] for e in earlier], np.int64), labels.codes]),
        {name: np.concatenate([column(name), own]) for name, own in labels.fields.items()},
        held=held,
    )
