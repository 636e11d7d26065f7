"""Keeps each symbol's queue at the gate: bars and trades join it, and leave as the gate lets."""

from msgspec.structs import replace

from streamlabel.errors import BarError, InputError
from streamlabel.schema import Bar
from streamlabel.service.processing import changes
from streamlabel.service.processing.counting import Counting
from streamlabel.service.processing.symbol_state import (
    EARLIEST,
    PRICES,
    Held,
    InputState,
    Phase,
    are_alike,
    order,
)
from streamlabel.wire.items import Trade


class Queues(Counting):
    def _bar_or_trade(self, item: Bar | Trade, sender: str) -> None:
        table = self._table
        symbol = item.symbol
        self._check_size(item)
        if isinstance(item, Trade) and table.builder is None:
            raise BarError("the service builds no bars from trades: set trade_bars")
        state = table.find(symbol)
        if not state.precedes(item):
            is_live = self._notes_holes and not state.is_resumed_by(sender)
            if is_live and isinstance(item, Bar) and self._overtakes_last(item, state):
                self._doubt_last(item, state, sender)
                return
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

    def _joined(self, new: Held, state: InputState) -> list[Held]:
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
                self._note_revised(new.bar.symbol)
                if old is queue[-1] and (state.forming or not are_alike(new.bar, old.bar, PRICES)):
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

    def _take_unfit(self, bar: Bar) -> None:
        """It is malformed or unfinished, so it has no say about a version that has counted."""
        state = self._table.find(bar.symbol)
        if state.is_in_place_of_last(bar):
            return
        if not (state.may_have_had(bar) and self._table.counted.version_of(bar)):
            self._leave_hole(bar)

    def _leave_hole(self, bar: Bar) -> None:
        """It is refused or unfinished, and so is no bar unless a sound version follows."""
        symbol = bar.symbol
        time = int(bar.time)
        state = self._table.find(symbol)
        if not bar.closed:
            if time != state.time:
                self._miss(symbol, time, is_refused=False)
            return
        self._miss(symbol, time)
        # A version that waits is out of date, and may be a candle that was still forming.
        queue = [held for held in state.held if held.bar is None or order(held.bar, bar)]
        if self._notes_holes and len(queue) < len(state.held):
            self.tally.skipped += len(state.held) - len(queue)
            self._work_through(symbol, queue)

    def _overtakes_last(self, bar: Bar, state: InputState) -> bool:
        """Whether it belongs just before the last, which no `seq`, clock or later bar bears out."""
        time = int(bar.time)
        if not (state.bars and EARLIEST < state.previous < time < state.time) or state.held:
            return False
        assert state.last is not None
        if Held(state.last).is_numbered_after(Held(bar)) or state.trade_time != EARLIEST:
            return False
        return state.complete < time and time not in state.late and not state.restored

    def _doubt_last(self, bar: Bar, state: InputState, sender: str) -> None:
        """The bar is late, unless the last was a stray. Then the symbol starts afresh with it."""
        self._check_values(bar)
        symbol = bar.symbol
        state = self._wake(symbol, state)
        if not self.gate.discredits_last(state):
            self._table.make(changes.Overtook(symbol, int(bar.time)))
            self._take_stale(bar, state, sender)
            return
        stray = state.time
        self._table.make(changes.Closed(symbol, "gap", back_to=state.previous))
        self._bar_or_trade(bar, sender)
        self._miss(symbol, stray)
        self._table.activity.note(symbol, "stray")

    def _replaces_first(self, item: Bar | Trade, state: InputState) -> bool:
        """A first bar has nothing to be judged by, so an earlier bar or other prices undo it."""
        first = state.last
        is_only = state.bars == 1 and state.previous == state.trade_time == EARLIEST
        if not (is_only and first and isinstance(item, Bar) and item.symbol in self._table.states):
            return False
        if state.complete != EARLIEST or state.close_only != EARLIEST or state.restored:
            return False
        is_same = state.is_in_place_of_last(item) and are_alike(item, first, PRICES)
        return not (is_same or self._table.labelers.has_signals(item.symbol))

    def _take_back_first(self, item: Bar | Trade, state: InputState) -> InputState:
        self._check_values(item)
        assert state.last is not None
        queue = [Held(state.last, None, state.sender, self.now), *state.held]
        self.tally.accepted -= 1  # for its sender. The service's own counts never fall
        missing = state.missing
        self._table.make(changes.Closed(item.symbol, "revised", forget=True))
        self._table.hold(item.symbol, queue)
        for time in missing:
            self._miss(item.symbol, time)
        return self._table.states[item.symbol]

    def _newest_finished(self, state: InputState) -> int:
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
