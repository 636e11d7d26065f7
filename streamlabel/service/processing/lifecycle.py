"""Judges each item of input, and makes the changes to the symbol table that follow from it.

A bar that counts makes every older bar of its symbol stale, so one stray stamp could block a
symbol for as long as it is ahead. A bar or trade is therefore held in two cases, until the
symbol's next one sides with it or against it:

    it                          the next one is          then
    leaps far ahead             not older than it        it counts
                                older                    it is refused
    contradicts the last stamp  between it and the last  the last was a stray one: the symbol is
                                                         censored, and starts afresh from it
                                any other                it is refused
"""

from collections.abc import Iterable
from typing import cast

from msgspec.structs import astuple

from streamlabel.bars.builder import BuiltBar
from streamlabel.errors import BarError, InputError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.inputs import check_features, check_symbol
from streamlabel.service.processing.changes import Closed, is_storable
from streamlabel.service.processing.order import describe, follows, judge_stale
from streamlabel.service.processing.runs import Run
from streamlabel.service.processing.symbol_state import EARLIEST, Held, Phase, SymbolState
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.verdicts import Tally, Verdict
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import duration_nanoseconds
from streamlabel.wire.items import Clock, Close, Item, Signal, Trade

#: Fewer bars than this are labelled faster one by one than as columns.
MIN_COLUMN_BARS = 64
#: A run is labelled once it has this many, which bounds the memory that it needs.
MAX_RUN_BARS = 10_000
_FAR_AHEAD = "it is stamped far ahead of the one that followed it"


class Symbols:
    """Items come with their symbol filled in, and their time in nanoseconds.

    `sender` is the numbering sender of the item, or empty.
    """

    def __init__(self, table: SymbolTable, settings: IntakeSettings) -> None:
        #: For the caller to read and replace.
        self.tally = Tally()
        self._table = table
        self._trade_features = settings.trade_features
        self._max_symbols = settings.max_symbols
        self._max_open = settings.max_open_windows
        self._max_jump = duration_nanoseconds(settings.max_jump)
        self._run = Run(table.states, self._max_jump, sender="")

    @property
    def has_waiting_bars(self) -> bool:
        return bool(self._run.bars)

    def apply(self, item: Item, sender: str) -> Verdict:
        """Judge one item, act on the verdict, and note it in the tally."""
        if isinstance(item, Clock):
            self._clock(item)
            return Verdict.ACCEPTED
        try:
            if item.symbol not in self._table.states:
                check_symbol(item.symbol)
            if isinstance(item, Close):
                verdict = self._close(item)
            elif isinstance(item, Signal):
                verdict = self._signal(item)
            else:
                verdict = self._bar_or_trade(item, sender)
        except InputError as error:
            self.tally.refuse(error, item.symbol)
            return Verdict.REFUSED
        if verdict is Verdict.ACCEPTED:
            self.tally.accept(item)
        elif verdict is Verdict.DUPLICATE:
            self.tally.skipped += 1
        return verdict

    def apply_bars(self, bars: Iterable[Bar], sender: str) -> None:
        """As `apply` on each in turn, but plain bars wait, and are noted in the tally at `flush`.

        Call that before any other method.
        """
        run = self._run
        if sender != run.sender or len(run.bars) >= MAX_RUN_BARS:
            self.flush()
            run.sender = sender
        rest = iter(bars)
        while other := run.gather(rest, self.tally):
            self.flush()
            self.apply(other, sender)

    def flush(self) -> None:
        """Label the bars that wait: as columns if they are many and all fit, else one by one."""
        table = self._table
        run = self._run
        if not run.bars:
            return
        has_counted = (
            len(run.bars) >= MIN_COLUMN_BARS
            and not table.labelers.with_windows(self._max_open - len(run.bars))
            and table.count_together(run.bars, run.sender)
        )
        current = self.tally
        for tally, start, stop in run.parts:
            self.tally = tally
            if has_counted:
                self.tally.accept(run.bars[start], stop - start)
            else:
                for bar in run.bars[start:stop]:
                    self.apply(bar, run.sender)
        self.tally = current
        run.clear()

    def held_for(self, sender: str) -> list[str]:
        states = self._table.states
        return sorted(name for name in self._table.holding if states[name].held[0].sender == sender)

    def confirm(self, sender: str) -> None:
        """The sender has no more to send, and so nothing to set against what is held for it."""
        for symbol in self.held_for(sender):
            self._release(symbol)

    def evict_idle(self) -> None:
        table = self._table
        if table.max_idle is None:
            return
        since = table.clock - table.max_idle
        for symbol in table.idle_watch.pop_silent(since):
            state = table.states[symbol]
            if state.held and state.held[0].time <= table.clock:  # the market has borne it out
                self._release(symbol)
            if state.heard < since:
                table.set_idle(symbol)
            else:
                table.idle_watch.add(symbol)

    def _bar_or_trade(self, item: Bar | Trade, sender: str) -> Verdict:
        table = self._table
        symbol = item.symbol
        _check_size(item)
        if isinstance(item, Trade) and table.builder is None:
            raise BarError("the service builds no bars from trades: set trade_bars")
        state = table.find(symbol)
        if symbol not in table.states and follows(item, state):
            self._check_room(symbol)
            if state.phase is Phase.IDLE:
                self._check_values(item)
                state = table.wake(symbol)
        if symbol in table.holding:
            self._check_values(item)
            if any(astuple(held.item) == astuple(item) for held in state.held):
                table.hold(symbol, [Held.of(h.item, sender or h.sender) for h in state.held])
                return Verdict.HELD
            self._settle(item, state)
            state = table.find(symbol)
        if state.phase is Phase.LIVE and self._is_doubtful(item, state):
            self._check_values(item)
            table.hold(symbol, [Held.of(item, sender)])
            return Verdict.HELD
        return self._count(item, state, sender)

    def _is_doubtful(self, item: Bar | Trade, state: SymbolState) -> bool:
        time = cast(int, item.time)
        if isinstance(item, Trade) and state.has_had(item):
            return False
        if time < state.latest:
            return state.is_contradicted_by(item)
        return time - state.time > self._max_jump and state.leaps(
            time, self._table.clock, self._max_jump
        )

    def _settle(self, following: Bar | Trade, state: SymbolState) -> None:
        """Decide on what is held by the item that follows it: the table at the top."""
        symbol = following.symbol
        time = int(following.time)
        held = state.held
        if held[0].time > state.latest:
            if time >= held[0].time:
                self._release(symbol)
            elif follows(following, state):
                self._table.hold(symbol, [])
                self._drop(held, _FAR_AHEAD)
        elif held[-1].time < time < state.latest:
            self.tally.refuse(
                StaleBarError(describe(symbol, state.latest, "dropped", _FAR_AHEAD)), symbol
            )
            self._table.close(Closed(symbol, "gap", back_to=held[0].time))
            self._count_held(held)
        else:
            self._release(symbol)

    def _release(self, symbol: str) -> None:
        held = self._table.states[symbol].held
        self._table.hold(symbol, [])
        self._count_held(held)

    def _count_held(self, held: list[Held]) -> None:
        """Each counts if it follows the symbol's last, and is refused if not."""
        for one in held:
            item = one.item
            try:
                verdict = self._count(item, self._table.find(item.symbol), one.sender)
            except InputError as error:
                self.tally.refuse(error, item.symbol)
                continue
            if verdict is Verdict.ACCEPTED:
                self.tally.accept(item)
            else:
                self.tally.skipped += 1

    def _drop(self, held: list[Held], cause: str) -> None:
        for one in held:
            symbol = one.item.symbol
            self.tally.refuse(StaleBarError(describe(symbol, one.time, "dropped", cause)), symbol)

    def _count(self, item: Bar | Trade, state: SymbolState, sender: str) -> Verdict:
        if state.restored:
            state = self._after_restore(item, state)
        if not follows(item, state):
            return judge_stale(item, state, sender)
        if isinstance(item, Bar):
            self._count_bar(item, state, sender)
        elif built := self._table.count_trade(item, state, sender):
            self._count_built(built, state, sender)
        return Verdict.ACCEPTED

    def _count_built(self, built: BuiltBar, state: SymbolState, sender: str) -> None:
        try:
            self._count(built.as_bar(self._trade_features), state, sender)
        except InputError as error:
            self.tally.refuse(error, built.symbol)

    def _after_restore(self, item: Bar | Trade, state: SymbolState) -> SymbolState:
        """New input follows a hole, unless its `seq` follows on or the last has come again."""
        symbol = item.symbol
        if symbol not in self._table.states:
            return state
        is_new = follows(item, state)
        if is_new and not state.is_next_in_seq(item):
            self._check_values(item)
            self._table.close(Closed(symbol, "gap"))
        elif is_new or item.time == state.latest:
            self._table.resume(symbol)
        return self._table.find(symbol)

    def _count_bar(self, bar: Bar, state: SymbolState, sender: str) -> None:
        full = self._table.labelers.with_windows(self._max_open)
        if fault := self._table.count_bar(bar, state, sender, full):
            self.tally.refuse(fault, bar.symbol)
        elif full:
            self.tally.refuse(
                f"the bar of {bar.symbol!r} opens no window: {self._full(full[0])}", bar.symbol
            )

    def _signal(self, signal: Signal) -> Verdict:
        table = self._table
        symbol = signal.symbol
        _check_size(signal)
        state = table.find(symbol)
        if state.phase is Phase.IDLE and signal.time == state.time:
            self._check_room(symbol)
            state = table.wake(symbol)
        if symbol not in table.states:
            raise SignalError(f"the signal for {symbol!r:.80} is refused: it has no live bars")
        takers = table.labelers.takers_of(signal)
        if state.held and state.held[0].time > state.latest:
            if signal.time == state.held[0].time:
                self._release(symbol)
            elif signal.time == state.time:
                cause = "a later bar is held"
                raise LookAheadError(f"the signal for {symbol!r} is look-ahead: {cause}")
        full = table.labelers.with_windows(self._max_open)
        verdict = Verdict.DUPLICATE
        fault: InputError | None = None
        for name in takers:
            try:
                if name in full:
                    raise SignalError(f"the signal for {symbol!r} is refused: {self._full(name)}")
                if table.count_signal(signal, name):
                    verdict = Verdict.ACCEPTED
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return verdict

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
            self._release(symbol)
        if table.builder and state.trade_time != EARLIEST:
            if built := table.end_trades(symbol, time):
                self._count_built(built, state, state.sender)
            time = table.builder.complete_until(time)
        if time > state.complete:
            table.advance(symbol, time)

    def _close(self, order: Close) -> Verdict:
        symbol = order.symbol
        state = self._table.find(symbol)
        until = cast(int | None, order.time)
        if state.phase is Phase.NEW or (until is not None and state.latest > until):
            return Verdict.DUPLICATE
        if state.phase is Phase.HOLDING and not order.forget:
            is_covered = until is None or state.held[-1].time <= until
            if is_covered:
                self._release(symbol)
        self._drop(state.held, "the symbol was closed")
        self._table.close(Closed(symbol, order.reason, order.forget))
        return Verdict.ACCEPTED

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


def _check_size(item: Bar | Trade | Signal) -> None:
    if not isinstance(item, Trade) and item.features is not None:
        check_features(item.features)
    if not is_storable(item):
        raise InputError(
            f"the input for {item.symbol!r} is refused: "
            "its values must be numbers within 64 bits, and have no broken text"
        )
