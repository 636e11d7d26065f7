"""Runs each named set of rules on one feed, and passes what they produce to the output."""

from collections.abc import Sequence

from streamlabel.config import Config
from streamlabel.engine.streaming import Engine
from streamlabel.errors import InputError, SignalError
from streamlabel.schema import Bar, CensorReason, Window
from streamlabel.service.inputs import Signal
from streamlabel.service.processing.output import Output
from streamlabel.service.processing.symbol_state import Track


class Labelers:
    def __init__(self, configs: Sequence[Config], max_open: int, output: Output) -> None:
        self.engines = {config.name: Engine(config) for config in configs}
        self._trials = [Engine(config) for config in configs]
        self._max_open = max_open
        self._output = output
        self._censored: list[Window] = []
        for engine in self.engines.values():
            engine.on_censored = self._censored.extend

    @property
    def open_count(self) -> int:
        return sum(engine.open_count for engine in self.engines.values())

    def check(self, symbol: str, time: int, bar: Bar) -> None:
        """Raise InputError if the bar's own values are unfit for all rules. Changes nothing."""
        prices = bar.close, bar.open, bar.high, bar.low, bar.volume
        rest = bar.seq, bar.split, bar.dividend, bar.side, bar.features
        for trial in self._trials:
            try:
                trial.update(symbol, time, *prices, *rest, opens=False)
            except InputError:
                if trial is self._trials[-1]:
                    raise
            else:
                trial.close(symbol)
                return

    def update(self, symbol: str, time: int, bar: Bar, track: Track) -> InputError | None:
        """Raises InputError if no rules take the bar; returns it if only some do, or in part."""
        fault, taken = None, False
        featured = track.featured or bar.features is not None
        same_stamp = bar.nth > track.nth and time == track.time
        has_terms = bar.side and (bar.profit, bar.stop, bar.horizon) != (None, None, None)
        for name, engine in self.engines.items():
            opens = engine.open_count < self._max_open
            as_signal = has_terms and engine.config.events == "signal"
            try:
                labels = engine.update(
                    symbol, time, bar.close, bar.open, bar.high, bar.low, bar.volume, bar.seq,
                    bar.split, bar.dividend, None if as_signal else bar.side, bar.features,
                    opens=opens, same_stamp=same_stamp,
                )  # fmt: skip
            except InputError as error:
                fault = error
                continue
            taken = True
            if labels:
                self._output.labelled(name, labels, featured)
            if self._censored:
                self._report(name, self._censored, track)
                self._censored.clear()
            if featured and track.precedes(time, bar):
                if windows := engine.opened(symbol):
                    self._output.opened(name, windows[0])
                else:
                    self._output.reached(name, symbol, time)
            if as_signal and opens and track.precedes(time, bar):
                try:
                    self._open(name, symbol, time, bar, featured)
                except InputError as error:
                    fault = error
            if not opens:
                fault = InputError(f"the bar of {symbol!r} opens no window: {self._full(name)}")
        if fault and not taken:
            raise fault
        track.featured = featured
        return fault

    def signal(self, symbol: str, time: int, signal: Signal, track: Track) -> bool:
        """Whether it opened a window. Raises InputError if any of its rules refuse it."""
        takers = [
            (name, engine)
            for name, engine in self.engines.items()
            if engine.config.events == "signal" and signal.name in (None, name)
        ]
        if not takers:
            named = f" named {signal.name!r:.80}" if signal.name else ""
            raise SignalError(f'the service runs no rules{named} with events = "signal"')
        fault, opened = None, False
        featured = track.featured or signal.features is not None
        for name, engine in takers:
            try:
                if engine.open_count >= self._max_open:
                    raise SignalError(f"the signal for {symbol!r} is refused: {self._full(name)}")
                opened |= self._open(name, symbol, time, signal, featured)
                track.featured = featured
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return opened

    def close(self, symbol: str, reason: CensorReason, track: Track) -> None:
        for name in self.engines:
            self.close_under(name, symbol, reason, track)

    def close_under(self, name: str, symbol: str, reason: CensorReason, track: Track) -> None:
        engine = self.engines[name]
        if symbol in engine.symbols:
            self._report(name, engine.close(symbol, reason), track)
            if track.featured:
                self._output.closed(name, symbol, track.time)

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

    def _open(self, name: str, symbol: str, time: int, bet: Bar | Signal, featured: bool) -> bool:
        assert bet.side is not None
        window = self.engines[name].signal(
            symbol, time, bet.side, profit=bet.profit, stop=bet.stop, horizon=bet.horizon,
            features=bet.features,
        )  # fmt: skip
        if window is not None and featured:
            self._output.opened(name, window)
        return window is not None

    def _report(self, name: str, windows: list[Window], track: Track) -> None:
        if not track.reported:
            self._output.censored(name, windows, track.featured)

    def _full(self, name: str) -> str:
        return f"{name!r} has reached max_open_windows ({self._max_open:,})"
