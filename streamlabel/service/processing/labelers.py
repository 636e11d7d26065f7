"""Runs each named set of rules on one feed, and passes what they produce to the output."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, LabelColumns, by_field
from streamlabel.engine.streaming import Engine
from streamlabel.errors import InputError, SignalError
from streamlabel.kernel.rules.admission import ACCEPTED
from streamlabel.schema import TERMS, Bar, CensorReason, Label, Window, label_id
from streamlabel.service.processing import traces
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.symbol_state import InputState
from streamlabel.wire.items import Signal

T = TypeVar("T", Label, Window)


class Labelers:
    """Stamps are in nanoseconds here, and the order of a symbol's bars is already settled."""

    def __init__(self, configs: Sequence[Config], output: LogOutput, log_bars: bool) -> None:
        self.engines = {config.name: Engine(config) for config in configs}
        self._output = output
        self.log_bars = log_bars
        followed = [config for config in configs if config.indicators or log_bars]
        #: The rules under which the learners' log follows every symbol.
        self._followed = {config.name for config in followed}
        self._can_trace = all(map(traces.suits, followed))
        #: By name, no fewer than the signals that wait. It is exact until the next bar.
        self._waiting: dict[str, int] = {}
        self._exact: set[str] = set()
        self._censored: list[Window] = []
        for engine in self.engines.values():
            engine.on_censored = self._censored.extend

    @property
    def open_count(self) -> int:
        return sum(engine.open_count for engine in self.engines.values())

    def with_windows(self, count: int) -> tuple[str, ...]:
        """The rules that have at least this many windows open."""
        found: tuple[str, ...] = ()
        for name, engine in self.engines.items():
            if engine.open_count >= count:
                found += (name,)
        return found

    def has_waiting(self, symbol: str) -> bool:
        return any(engine.waiting_count(symbol) for engine in self.engines.values())

    def has_signals(self, symbol: str) -> bool:
        """Whether one waits, or has a window open."""
        takers = [engine for engine in self.engines.values() if engine.config.takes_signals]
        return any(engine.waiting_count(symbol) or engine.windows(symbol) for engine in takers)

    def has_suspect(self, symbol: str) -> bool:
        """Whether its last bar may be a misprint, so that another version can take its place."""
        return any(engine.suspect(symbol) is not None for engine in self.engines.values())

    def waiting_reach(self, name: str, count: int) -> bool:
        """Whether at least this many signals wait. They are counted only if they might."""
        if self._waiting.get(name, count) >= count and name not in self._exact:
            engine = self.engines[name]
            self._waiting[name] = sum(map(engine.waiting_count, engine.symbols))
            self._exact.add(name)
        return self._waiting[name] >= count

    def check(self, bar: Bar) -> None:
        """Raise InputError if the bar's own values are unfit for all rules. Changes nothing."""
        faults = []
        for engine in self.engines.values():
            try:
                engine.check_bar(bar, int(bar.time))
            except InputError as error:
                faults.append(error)
        if len(faults) == len(self.engines):
            raise faults[0]

    def are_fit(self, bars: list[Bar]) -> bool:
        """Whether all rules would take these bars, which have no features. Changes nothing."""
        try:
            columns = BarColumns.from_fields(by_field(bars))
            return all((one.check(columns) == ACCEPTED).all() for one in self.engines.values())
        except (InputError, OverflowError):
            return False

    def update(
        self, bar: Bar, state: InputState, full: Sequence[str], only_warms: bool = False
    ) -> InputError | None:
        """Raises InputError if no rules take the bar, and returns it if only some do."""
        faults = {}
        self._exact.clear()
        time = cast(int, bar.time)
        replaced = state.last if time == state.time and state.is_in_place_of_last(bar) else None
        shares_stamp = time == state.time and replaced is None
        for name, engine in self.engines.items():
            if replaced and bar.symbol in engine.symbols and engine.suspect(bar.symbol) is None:
                self.revise(replaced, bar, state, [name])
                continue
            try:
                labels = engine.update_bar(bar, time, name not in full, shares_stamp)
            except InputError as error:
                faults[name] = error
                continue
            if self.log_bars:
                self._output.counted(name, bar, replaced is not None)
            if bar.features is not None:
                state.featured = True
            if only_warms:
                state.warmed = time
                self._censored.clear()
                continue
            self._pass_on(name, labels, state)
            self._note_reached(name, bar.symbol, time, state)
        if not faults:
            return None
        *_, fault = faults.values()
        if len(faults) == len(self.engines):
            raise fault
        self.censor(bar.symbol, time, state, faults)
        return fault

    def censor(
        self, symbol: str, time: int, state: InputState, names: Iterable[str] | None = None
    ) -> None:
        """Censor the open windows that a bar with this stamp lies in, under these rules or all."""
        for name in names or self.engines:
            self.engines[name].censor(symbol, np.int64(time))
            self._pass_on(name, [], state)

    def revise(
        self, counted: Bar, bar: Bar, state: InputState, names: Iterable[str] | None = None
    ) -> None:
        """Censor the open windows that this version of a bar changes."""
        for name in names or self.engines:
            engine = self.engines[name]
            try:
                engine.revise(counted, bar, int(bar.time))
            except InputError:  # it is fit for other rules only
                engine.censor(bar.symbol, np.int64(bar.time))
            self._pass_on(name, [], state)

    def advance(self, symbol: str, time: int, state: InputState) -> None:
        for name, engine in self.engines.items():
            if symbol in engine.symbols:
                # A plain integer would be checked for being an epoch in another unit.
                self._pass_on(name, engine.advance(np.int64(time), symbol), state)
                self._note_reached(name, symbol, time, state)

    def is_featured(self, name: str, state: InputState) -> bool:
        """Whether the learners' log follows the symbol under these rules."""
        return state.featured or name in self._followed

    def update_together(self, bars: list[Bar], fields: dict[str, list[Any]]) -> bool:
        """Take bars without features, and their `by_field`. If any is unfit, take none: False."""
        self._exact.clear()
        first, *others = self.engines.values()
        try:
            columns = BarColumns.from_fields(fields)
            if any((engine.check(columns) != ACCEPTED).any() for engine in others):
                return False
            if self._followed:
                return self._can_trace and self._trace(bars, columns)
            # The first needs no check, since it takes all of the bars or none.
            labels = {first.config.name: self._update_columns(first, columns)}
        except (InputError, OverflowError):
            return False
        for engine in others:
            labels[engine.config.name] = self._update_columns(engine, columns)
        self._output.labelled_columns(labels)
        return True

    def takers_of(self, signal: Signal) -> list[str]:
        """The rules that the signal is meant for. Raises SignalError if there are none."""
        takers = [
            name
            for name, engine in self.engines.items()
            if engine.config.events == "signal" and signal.name in (None, name)
        ]
        if not takers:
            named = f" named {signal.name!r:.80}" if signal.name else ""
            raise SignalError(f'the service runs no rules{named} with events = "signal"')
        return takers

    def signal(self, name: str, signal: Signal, state: InputState) -> bool:
        """Whether it is new to these rules. Raises InputError."""
        engine = self.engines[name]
        terms = {term: getattr(signal, term) for term in TERMS}
        verdict = engine.take_signal(signal.symbol, int(signal.time), terms, signal.features)
        if verdict == "repeat":
            return False
        state.featured = state.featured or signal.features is not None
        state.reported = False
        self._exact.discard(name)
        if name in self._waiting:
            self._waiting[name] += 1
        if self.is_featured(name, state) and (opened := engine.opened(signal.symbol)):
            self._output.reached(name, signal.symbol, opened[0].start, opened)
        self._pass_on(name, engine.take_kept(), state)
        return True

    def close(
        self,
        symbol: str,
        reason: CensorReason,
        state: InputState,
        names: Iterable[str] | None = None,
        is_unsettled: Callable[[str, Window], bool] = lambda *_: True,
    ) -> None:
        """Free the symbol under these rules, or under all, and censor its windows."""
        for name in names or self.engines:
            engine = self.engines[name]
            if symbol not in engine.symbols:
                continue
            self._exact.discard(name)
            windows = [w for w in engine.close(symbol, reason) if is_unsettled(name, w)]
            self._report(name, _unsettled(name, windows, state), state)
            if self.is_featured(name, state):
                self._output.closed(name, symbol, state.time)

    def snapshots(self, symbol: str) -> dict[str, bytes]:
        return {
            name: engine.snapshot_symbol(symbol)
            for name, engine in self.engines.items()
            if symbol in engine.symbols
        }

    def restore(self, symbol: str, snapshots: dict[str, bytes]) -> None:
        for name, engine in self.engines.items():
            if name in snapshots:
                engine.restore_symbol(symbol, snapshots[name])
                if name in self._waiting:
                    self._waiting[name] += engine.waiting_count(symbol)

    def _update_columns(self, engine: Engine, columns: BarColumns) -> LabelColumns:
        labels = engine.update_columns(columns, repeated_stamps="never", sort=False)
        self._output.censored(engine.config.name, self._censored, featured=False)
        self._censored.clear()
        return labels

    def _trace(self, bars: list[Bar], columns: BarColumns) -> bool:
        if traces.restates(columns):
            return False
        found = {name: engine.trace(columns) for name, engine in self.engines.items()}
        traces.write(self._output, bars, found, self._followed, self.log_bars)
        return True

    def _pass_on(self, name: str, labels: list[Label], state: InputState) -> None:
        """What an engine's last call has resolved, and what it has censored."""
        if state.settled and (labels or self._censored):
            ended = {label_id(name, one) for one in (*labels, *self._censored)}  # type: ignore[arg-type]
            labels = _unsettled(name, labels, state)
            self._censored[:] = _unsettled(name, self._censored, state)
            state.settled = tuple(one for one in state.settled if one not in ended)
        if labels:
            self._output.labelled(name, labels, self.is_featured(name, state))
        if self._censored:
            self._report(name, self._censored, state)
            self._censored.clear()

    def _note_reached(self, name: str, symbol: str, time: int, state: InputState) -> None:
        if self.is_featured(name, state):
            self._output.reached(name, symbol, time, self.engines[name].opened(symbol))

    def _report(self, name: str, windows: list[Window], state: InputState) -> None:
        if not state.reported:
            self._output.censored(name, windows, self.is_featured(name, state))
        elif revised := [window for window in windows if window.reason == "revised"]:
            self._output.censored(name, revised, featured=False)  # an export goes by these


def _unsettled(name: str, ended: list[T], state: InputState) -> list[T]:
    settled = set(state.settled)
    return [one for one in ended if label_id(name, one) not in settled] if settled else ended
