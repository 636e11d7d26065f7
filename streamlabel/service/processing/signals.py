"""Passes signals to the rules that take them, unless they could have seen a later bar."""

from streamlabel.errors import InputError, LookAheadError, SignalError
from streamlabel.service.processing.queues import Queues
from streamlabel.service.processing.symbol_state import InputState
from streamlabel.wire.items import Signal


class Signals(Queues):
    def _signal(self, signal: Signal) -> bool:
        table = self._table
        symbol = signal.symbol
        self._check_size(signal)
        takers = table.labelers.takers_of(signal)
        time = int(signal.time)
        state = table.find(symbol)
        if not state.bars and time <= state.time:
            raise SignalError(f"the signal for {symbol!r} is refused: the symbol was closed since")
        if symbol not in table.states:
            self._check_room(symbol)
            state = self._wake(symbol, state)
        if state.held:
            self._signal_among_held(signal, state, takers)
        full = table.labelers.with_windows(self._settings.max_open_windows)
        limit = self._settings.max_waiting_signals
        is_new = False
        fault: InputError | None = None
        for name in takers:
            try:
                if name in full:
                    raise SignalError(f"the signal for {symbol!r} is refused: {self._full(name)}")
                if time > state.time and table.labelers.waiting_reach(name, limit):
                    raise SignalError(
                        f"the signal for {symbol!r} is refused: {name!r} has reached "
                        f"max_waiting_signals ({limit:,})"
                    )
                is_new |= table.count_signal(signal, name)
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return is_new

    def _signal_among_held(self, signal: Signal, state: InputState, takers: list[str]) -> None:
        """Its sender may have seen the bars that are held, though they have not counted."""
        table = self._table
        time = int(signal.time)
        newest = state.held[-1]
        until = self._newest_finished(state)
        earlier = max([state.time, *(held.time for held in state.held if held.time < until)])
        if until > state.time and time <= earlier:
            if any(table.labelers.engines[name].config.late_signal != "next" for name in takers):
                cause = "a later bar is held"
                raise LookAheadError(f"the signal for {signal.symbol!r} is look-ahead: {cause}")
            self._release(signal.symbol, until)
        elif time == newest.time and self.gate.leaps(newest, state) and not self.gate.settle:
            self._release(signal.symbol, until)
