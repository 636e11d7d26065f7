"""Takes each item of input through the gate, and makes the changes that follow from it.

A bar that is refused leaves a hole that we know of, and no window is labelled across it.
"""

from collections.abc import Iterable
from typing import cast

from msgspec.structs import replace

from streamlabel.bars.builder import BuiltBar
from streamlabel.errors import BarError, InputError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.inputs import check_features, check_symbol
from streamlabel.service.processing.changes import Closed, is_storable
from streamlabel.service.processing.gate import Gate
from streamlabel.service.processing.runs import Run
from streamlabel.service.processing.symbol_state import (
    EARLIEST,
    OWN_VALUES,
    Held,
    Phase,
    SymbolState,
    are_alike,
)
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.tally import Tally
from streamlabel.service.settings import IntakeSettings
from streamlabel.wire.items import Clock, Close, Item, Signal, Trade
from streamlabel.wire.stamps import stamp_text

#: Fewer bars than this are labelled faster one by one than as columns.
MIN_COLUMN_BARS = 64
#: A run is labelled once it has this many, which bounds the memory that it needs.
MAX_RUN_BARS = 10_000
_ALL = 2**63
_PRICES = ("open", "high", "low", "close")


class Lifecycle:
    """Items come with their symbol filled in, and their time in nanoseconds.

    `sender` is the numbering sender of the item, or empty.
    """

    def __init__(self, table: SymbolTable, settings: IntakeSettings, notes_holes: bool) -> None:
        #: For the caller to read and replace.
        self.tally = Tally()
        #: When the items came, by the wall clock. For the caller to set.
        self.now = 0
        self.gate = Gate(settings, table)
        self._table = table
        self._notes_holes = notes_holes
        self._trade_features = settings.trade_features
        self._max_symbols = settings.max_symbols
        self._max_open = settings.max_open_windows
        self._max_waiting = settings.max_waiting_signals
        self._run = Run(table, self.gate, sender="")

    @property
    def has_run(self) -> bool:
        return bool(self._run.parts)

    def apply(self, item: Item, sender: str) -> None:
        """Judge one item, act on that, and note it in the tally."""
        if isinstance(item, Clock):
            self._clock(item)
            return
        try:
            if item.symbol not in self._table.states:
                check_symbol(item.symbol)
            if isinstance(item, Close):
                self.tally.note(item, self._close(item))
            elif isinstance(item, Signal):
                self.tally.note(item, self._signal(item))
            else:
                self._bar_or_trade(item, sender)
        except InputError as error:
            self._refuse(item, error)

    def apply_bars(self, bars: Iterable[Bar], sender: str) -> None:
        """As `apply` on each in turn, but plain bars join a run, and are in the tally at `flush`.

        Call that before any other method.
        """
        if sender != self._run.sender or self._run.size >= MAX_RUN_BARS:
            self.flush()
            self._run.sender = sender
        rest = iter(bars)
        while other := self._run.gather(rest, self.tally, self.now):
            self.flush()
            self.apply(other, sender)

    def flush(self) -> None:
        """Finish the run: as columns if its bars are many and all fit, else one by one."""
        run = self._run
        has_counted = run.size >= MIN_COLUMN_BARS and self._count_run()
        current = self.tally, self.now
        for self.tally, self.now, bars, passed in run.parts:
            if has_counted:
                self.tally.accept(bars[0], passed)
            else:
                for bar in bars:
                    self.apply(bar, run.sender)
        self.tally, self.now = current
        run.clear()

    def release(self, symbols: list[str], sender: str) -> None:
        """Count what need wait no longer in the queues of these symbols."""
        run = self._run
        run.sender = sender
        for symbol in symbols:
            run.release(symbol)
        if len(run.bars) >= MIN_COLUMN_BARS and self._count_run():
            self.tally.accept(run.bars[0], len(run.bars))
        run.clear()
        for symbol in symbols:
            self._release(symbol)

    def miss(self, symbol: str, time: int) -> None:
        """Note the hole that a refused bar leaves."""
        table = self._table
        state = table.find(symbol)
        if not (self._notes_holes and state.bars and table.hours.is_open(time)):
            return
        if symbol not in table.states:
            table.wake(symbol)
        table.miss(symbol, time)

    def confirm(self, sender: str) -> None:
        """The sender has no more to send, and so nothing to set against what waits for it."""
        for symbol in sorted(self._table.holding):
            state = self._table.states[symbol]
            if any(held.sender == sender for held in state.held):
                self._release(symbol, until=self._newest_finished(state))

    def evict_idle(self) -> None:
        table = self._table
        if table.max_idle is None:
            return
        since = table.clock - table.max_idle
        for symbol in table.idle_watch.pop_silent(since):
            state = table.states[symbol]
            is_timed = any(map(self.gate.is_timed, state.held))
            if not is_timed:
                self._release(symbol, until=table.clock)  # the market has borne them out
            if symbol not in table.states:
                continue
            if state.heard < since and not is_timed:
                table.set_idle(symbol)
            else:
                table.idle_watch.add(symbol)

    def _count_run(self) -> bool:
        """False, and nothing has changed, if the run's bars cannot be taken as columns."""
        table = self._table
        run = self._run
        waiting = run.newly_held()
        if waiting and not (is_storable(waiting) and table.labelers.are_fit(waiting)):
            return False
        if table.labelers.with_windows(self._max_open - len(run.bars)):
            return False
        if run.bars and not table.count_together(run.bars, run.sender):
            return False
        for symbol, state in run.queued.items():
            table.hold(symbol, state.held)
        return True

    def _bar_or_trade(self, item: Bar | Trade, sender: str) -> None:
        table = self._table
        symbol = item.symbol
        _check_size(item)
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
                state = table.wake(symbol)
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
                    self._table.note_replaced(new.bar, before)
            new = replace(new, came=old.came, passed=old.passed, sender=new.sender or old.sender)
            return [*queue[:place], new, *queue[place + 1 :]]
        queue, strays = self.gate.insert(new, queue)
        self._drop(strays, "it is stamped ahead of too many that followed it")
        for stray in strays:
            if stray.bar:
                self.miss(stray.bar.symbol, stray.time)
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
        self._table.close(Closed(item.symbol, "revised", forget=True))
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
            table.promise(symbol, EARLIEST)
            self._advance(symbol, time)

    def _refuse(self, item: Item, error: InputError) -> None:
        self.tally.refuse(error, item.symbol)
        if isinstance(item, Bar):
            self.miss(item.symbol, int(item.time))

    def _drop(self, queue: list[Held], cause: str) -> None:
        for held in queue:
            self.tally.refuse(_stale(held.item, "dropped", cause), held.item.symbol)

    def _count(self, item: Bar | Trade, state: SymbolState, sender: str) -> bool:
        """Whether it is new. Raises InputError."""
        if state.restored:
            state = self._after_restore(item, state)
        if not state.precedes(item):
            self._take_stale(item, state, sender)
            return False
        if isinstance(item, Bar):
            self._count_bar(item, state, sender)
        elif built := self._table.count_trade(item, state, sender):
            self._count_built(built, state, sender)
        return True

    def _take_stale(self, item: Bar | Trade, state: SymbolState, sender: str) -> None:
        """Skip a repeat, and apply a revision. Raises StaleBarError for what is late."""
        resumes = sender not in ("", state.sender)  # a new sender goes over old ground
        cause = "it is older than the symbol's last"
        if state.phase is Phase.CLOSED:
            cause = "it is older than the last before the symbol was closed"
        if isinstance(item, Trade):
            if resumes or state.has_had(item) or item.time == state.trade_time:
                return
            if int(item.time) > state.trade_time:
                cause = "the clock had already said that no trade with this stamp was still to come"
            raise _stale(item, "refused", cause)
        counted = None
        if state.is_in_place_of_last(item):
            if _repeats_last(item, state):
                return
            if resumes and not self._table.labelers.has_suspect(item.symbol):
                cause = "it has the stamp of the symbol's last bar but differs from it"
                raise _stale(item, "refused", cause)  # as in a file that was adjusted since
            counted = state.last
        elif state.may_have_had(item):
            if resumes:
                return
            counted = self._table.counted.version_of(item)
            if counted and are_alike(item, counted):
                return
        time = int(item.time)
        if counted is None and state.phase is Phase.CLOSED and self._table.hours.is_open(time):
            self._table.miss(item.symbol, time)
        if counted is None or not state.bars or not self._notes_holes:
            raise _stale(item, "refused", cause)
        self._check_values(item)
        if item.symbol not in self._table.states:
            state = self._table.wake(item.symbol)
        self.tally.revisions += 1
        if state.is_in_place_of_last(item) and self._table.labelers.has_suspect(item.symbol):
            self._table.note_replaced(item, state.previous)
            self._count_bar(item, state, sender)
        else:
            self._table.revise(counted, item)

    def _count_built(self, built: BuiltBar, state: SymbolState, sender: str) -> None:
        bar = built.as_bar(self._trade_features)
        try:
            self._count(bar, state, sender)
        except InputError as error:
            self._refuse(bar, error)

    def _after_restore(self, item: Bar | Trade, state: SymbolState) -> SymbolState:
        """New input follows a hole, unless its `seq` follows on or the last has come again."""
        symbol = item.symbol
        if symbol not in self._table.states:
            return state
        is_new = state.precedes(item)
        if is_new and not state.is_next_in_seq(item):
            self._check_values(item)
            self._table.close(Closed(symbol, "gap"))
        elif is_new or item.time == state.latest:
            self._table.resume(symbol)
        return self._table.find(symbol)

    def _count_bar(self, bar: Bar, state: SymbolState, sender: str) -> None:
        if state.has_lost_bars_before(bar):
            bar.after_gap = True  # which the log of bars keeps, so that it gives the same labels
        full = self._table.labelers.with_windows(self._max_open)
        if fault := self._table.count_bar(bar, state, sender, full):
            self.tally.refuse(fault, bar.symbol)
        elif full:
            self.tally.refuse(
                f"the bar of {bar.symbol!r} opens no window: {self._full(full[0])}", bar.symbol
            )
        if bar.final and not self._table.labelers.has_waiting(bar.symbol):
            self._table.close(Closed(bar.symbol, "closed"))

    def _signal(self, signal: Signal) -> bool:
        table = self._table
        symbol = signal.symbol
        _check_size(signal)
        takers = table.labelers.takers_of(signal)
        time = int(signal.time)
        state = table.find(symbol)
        if not state.bars and time <= state.time:
            raise SignalError(f"the signal for {symbol!r} is refused: the symbol was closed since")
        if symbol not in table.states:
            self._check_room(symbol)
            if state.phase is Phase.IDLE:
                state = table.wake(symbol)
        if state.held:
            self._signal_among_held(signal, state, takers)
        full = table.labelers.with_windows(self._max_open)
        is_new = False
        fault: InputError | None = None
        for name in takers:
            try:
                if name in full:
                    raise SignalError(f"the signal for {symbol!r} is refused: {self._full(name)}")
                if time > state.time and table.labelers.waiting_reach(name, self._max_waiting):
                    raise SignalError(
                        f"the signal for {symbol!r} is refused: {name!r} has reached "
                        f"max_waiting_signals ({self._max_waiting:,})"
                    )
                is_new |= table.count_signal(signal, name)
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return is_new

    def _signal_among_held(self, signal: Signal, state: SymbolState, takers: list[str]) -> None:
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

    def _clock(self, clock: Clock) -> None:
        """Symbols that are not in memory have no use for it."""
        states = self._table.states
        for symbol in states.keys() & {clock.symbol} if clock.symbol else list(states):
            self._advance(symbol, int(clock.time))

    def _advance(self, symbol: str, time: int) -> None:
        table = self._table
        state = table.states[symbol]
        # After a restore, input up to this time may have been lost.
        if time < state.latest or state.restored:
            return
        if state.held and state.held[0].time <= time:
            table.promise(symbol, max(time, state.promised))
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
            table.advance(symbol, time)

    def _close(self, order: Close) -> bool:
        symbol = order.symbol
        state = self._table.find(symbol)
        until = cast(int | None, order.time)
        if state.phase is Phase.NEW or (until is not None and state.latest > until):
            return False
        if symbol in self._table.holding and not order.forget:
            self._release(symbol, _ALL if until is None else until)
            state = self._table.find(symbol)
        self._drop(state.held, "the symbol was closed")
        self._table.close(Closed(symbol, order.reason, order.forget))
        return True

    def _check_values(self, item: Bar | Trade) -> None:
        """Raise InputError if the item is unfit in itself, so that it has no say about others."""
        if isinstance(item, Bar):
            self._table.labelers.check(item)
        elif builder := self._table.builder:
            builder.check(item.symbol, item.price, item.size, item.aggressor())

    def _check_room(self, symbol: str) -> None:
        if len(self._table.states) >= self._max_symbols:
            raise BarError(f"{symbol!r} is refused: max_symbols ({self._max_symbols:,}) is reached")

    def _full(self, name: str) -> str:
        return f"{name!r} has reached max_open_windows ({self._max_open:,})"


def _repeats_last(bar: Bar, state: SymbolState) -> bool:
    """Whether it says the same as the symbol's last bar, or as the latest revision of that."""
    names = ("close",) if state.time == state.close_only else OWN_VALUES
    versions = [one for one in (state.last, state.revision) if one and one.time == bar.time]
    return state.is_in_place_of_last(bar) and any(are_alike(bar, one, names) for one in versions)


def _stale(item: Bar | Trade, fate: str, cause: str) -> StaleBarError:
    stamp = stamp_text(int(item.time))
    return StaleBarError(f"the input for {item.symbol!r} at {stamp} is {fate}: {cause}")


def _check_size(item: Bar | Trade | Signal) -> None:
    if not isinstance(item, Trade) and item.features is not None:
        check_features(item.features)
    if not is_storable(item):
        raise InputError(
            f"the input for {item.symbol!r} is refused: "
            "its values must be numbers within 64 bits, and have no broken text"
        )
