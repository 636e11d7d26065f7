"""Keeps each symbol's queue at the gate: bars and trades join it, and leave as the gate lets."""

from msgspec.structs import replace

from streamlabel.errors import BarError, InputError
from streamlabel.schema import Bar
from streamlabel.service.processing import changes
from streamlabel.service.processing.counting import Counting
from streamlabel.service.processing.symbol_state import (
    EARLIEST,
    Held,
    Phase,
    SymbolState,
    are_alike,
)
from streamlabel.wire.items import Trade

_PRICES = ("open", "high", "low", "close")


class Queues(Counting):
    def _bar_or_trade(self, item: Bar | Trade, sender: str) -> None:
        table = self._table
        symbol = item.symbol
        self._check_size(item)
        if isinstance(item, Trade) and table.builder is None:
            raise BarError("the service builds no bars from trades: set trade_bars")
        state = table.find(symbol)
        if not state.precedes(item):
            if not (self._notes_holes and self._replaces_first(item, state)):
                self.tally.note(item, self._count(item, state, sender))
                return
            state = self._take_back_first(item, state)
        if symbol not in table.states:
            self._check_room(symbol)
            if state.phase is Phase.IDLE:
                self._check_values(item)
                state = table.make(changes.Woke(symbol))
        new = Held.of(item, sender, self.now)
        if state.held or self.gate.waits([new], state):
            self._check_values(item)
            self._work_through(symbol, self._joined(new, state))
        else:
            self.tally.note(item, self._count(item, state, sender))

    def _joined(self, new: Held, state: SymbolState) -> list[Held]:
        """The symbol's queue with the new item in its place, or in that of an earlier version."""
        queue = state.held
        for place in reversed(range(len(queue))):
            old = queue[place]
            if old.time < new.time:
                break
            if not new.is_version_of(old):
                continue
            self.tally.skipped += new.sender in ("", old.sender)  # else it is the new sender's now
            if new.bar and old.bar and not are_alike(new.bar, old.bar):
                self.tally.revisions += 1
                if old is queue[-1]:
                    before = queue[place - 1].time if place else state.time
                    self._table.make(changes.Replaced(new.bar.symbol, new.bar, before))
            new = replace(new, came=old.came, passed=old.passed, sender=new.sender or old.sender)
            return [*queue[:place], new, *queue[place + 1 :]]
        queue, strays = self.gate.insert(new, queue)
        self._drop(strays, "it is stamped ahead of too many that followed it")
        for stray in strays:
            if stray.bar:
                self._miss(stray.bar.symbol, stray.time)
        return queue

    def _replaces_first(self, item: Bar | Trade, state: SymbolState) -> bool:
        """A first bar has nothing to be judged by, so an earlier bar or other prices undo it."""
        first = state.last
        is_only = state.bars == 1 and state.previous == state.trade_time == EARLIEST
        if not (is_only and first and isinstance(item, Bar) and item.symbol in self._table.states):
            return False
        if state.complete != EARLIEST or state.close_only != EARLIEST or state.restored:
            return False
        is_same = state.is_in_place_of_last(item) and are_alike(item, first, _PRICES)
        return not (is_same or self._table.labelers.has_signals(item.symbol))

    def _take_back_first(self, item: Bar | Trade, state: SymbolState) -> SymbolState:
        self._check_values(item)
        assert state.last is not None
        queue = [Held(state.last, None, state.sender, self.now), *state.held]
        self.tally.accepted -= 1  # for its sender. The service's own counts never fall
        self._table.make(changes.Closed(item.symbol, "revised", forget=True))
        self._table.hold(item.symbol, queue)
        return self._table.states[item.symbol]

    def _newest_finished(self, state: SymbolState) -> int:
        """The stamp of the newest item that waits and is no forming candle, or else the last's."""
        queue = state.held
        if queue and self.gate.is_forming(queue[-1], state):
            queue = queue[:-1]
        return queue[-1].time if queue else state.time

    def _release(self, symbol: str, until: int = EARLIEST) -> None:
        state = self._table.states.get(symbol)
        if state and (state.held or state.promised != EARLIEST):
            self._work_through(symbol, state.held.copy(), until)

    def _work_through(self, symbol: str, queue: list[Held], until: int = EARLIEST) -> None:
        """Count those stamped up to `until`, and then those that the gate lets. Hold the rest."""
        table = self._table
        while queue:
            state = table.find(symbol)
            head = queue[0]
            if head.time > until and state.precedes(head.item) and self.gate.waits(queue, state):
                break
            del queue[0]
            try:
                self.tally.note(head.item, self._count(head.item, state, head.sender))
            except InputError as error:
                self._refuse(head.item, error)
        table.hold(symbol, queue)
        state = table.find(symbol)
        if state.promised != EARLIEST and not (queue and queue[0].time <= state.promised):
            time = state.promised
            table.make(changes.Promised(symbol, EARLIEST))
            self._advance(symbol, time)

    def _advance(self, symbol: str, time: int) -> None:
        table = self._table
        state = table.states[symbol]
        # After a restore, input up to this time may have been lost.
        if time < state.latest or state.restored:
            return
        if state.held and state.held[0].time <= time:
            table.make(changes.Promised(symbol, max(time, state.promised)))
            self._release(symbol)  # which comes back here once they have counted
            return
        head = state.held[0].bar if state.held else None
        if head and head.seq is not None and self.gate.shows_hole(head, state):
            return  # a bar is lost or late, whatever the clock says
        if table.builder and state.trade_time != EARLIEST:
            if built := table.end_trades(symbol, time):
                self._count_built(built, state, state.sender)
            time = table.builder.complete_until(time)
        if time > state.complete:
            table.make(changes.Advanced(symbol, time))
