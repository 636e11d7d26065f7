"""Judges each item of input, and makes the changes to the symbol table that follow from it.

A bar that counts makes every older bar of its symbol stale, and its labels are final. So doubtful
input is held, until what follows sides with it or against it:

    it                          the next one is          then
    leaps far ahead             not older than it        it counts
                                older                    it is refused
    follows a hole              older                    that counts, and so does it, unless a hole
                                                         is left
                                later                    that is held too; beyond `reorder` of them,
                                                         the first counts
    contradicts the last stamp  between it and the last  the last was a stray one: the symbol is
                                                         censored, and starts afresh from it
                                any other                it is refused

A bar that is refused leaves a hole that we know of, and no window is labelled across it.
"""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import cast

from msgspec.structs import astuple, replace

from streamlabel.bars.builder import BuiltBar
from streamlabel.errors import BarError, InputError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.inputs import check_features, check_symbol
from streamlabel.service.processing.changes import Closed, is_storable
from streamlabel.service.processing.doubts import Doubts
from streamlabel.service.processing.order import describe, follows, judge_stale
from streamlabel.service.processing.runs import Run
from streamlabel.service.processing.symbol_state import EARLIEST, Held, Phase, SymbolState
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.verdicts import Tally, Verdict
from streamlabel.service.settings import IntakeSettings
from streamlabel.wire.items import Clock, Close, Item, Signal, Trade

#: Fewer bars than this are labelled faster one by one than as columns.
MIN_COLUMN_BARS = 64
#: A run is labelled once it has this many, which bounds the memory that it needs.
MAX_RUN_BARS = 10_000
#: A held bar had a stray stamp, if more than this many that came later belong before it.
_MAX_PASSED = 10
_ALL = 2**63
_FAR_AHEAD = "it is stamped far ahead of the one that followed it"


class Symbols:
    """Items come with their symbol filled in, and their time in nanoseconds.

    `sender` is the numbering sender of the item, or empty.
    """

    def __init__(self, table: SymbolTable, settings: IntakeSettings, notes_holes: bool) -> None:
        #: For the caller to read and replace.
        self.tally = Tally()
        self._table = table
        self._notes_holes = notes_holes
        self._trade_features = settings.trade_features
        self._max_symbols = settings.max_symbols
        self._max_open = settings.max_open_windows
        self._max_waiting = settings.max_waiting_signals
        self._doubts = Doubts(settings, table.hours)
        self._run = Run(table.states, self._doubts, sender="")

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
            self._refuse(item, error)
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
            run.clear()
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

    def miss(self, symbol: str, time: int) -> None:
        """Note the hole that a refused bar leaves."""
        table = self._table
        state = table.find(symbol)
        if not (self._notes_holes and state.bars and table.hours.is_open(time)):
            return
        if symbol not in table.states:
            table.wake(symbol)
        table.miss(symbol, time)

    def held_for(self, sender: str) -> list[str]:
        """The symbol of each of its items that is held."""
        states = self._table.states
        return sorted(
            symbol
            for symbol in self._table.holding
            for held in states[symbol].held
            if held.sender == sender
        )

    def confirm(self, sender: str) -> None:
        """The sender has no more to send, and so nothing to set against what is held for it."""
        for symbol in dict.fromkeys(self.held_for(sender)):
            self._release(symbol)

    def evict_idle(self) -> None:
        table = self._table
        if table.max_idle is None:
            return
        since = table.clock - table.max_idle
        for symbol in table.idle_watch.pop_silent(since):
            state = table.states[symbol]
            self._release(symbol, until=table.clock)  # the market has borne them out
            if symbol not in table.states:
                continue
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
            if any(_is_same(held.item, item) for held in state.held):
                table.hold(symbol, [replace(h, sender=sender or h.sender) for h in state.held])
                return Verdict.HELD
            if state.held[0].time < state.latest:
                self._settle_contradiction(item, state)
                state = table.find(symbol)
            elif follows(item, state):
                self._join_held(Held.of(item, sender), state)
                return Verdict.HELD
        if state.phase is Phase.LIVE and self._is_doubtful(item, state):
            self._check_values(item)
            table.hold(symbol, [Held.of(item, sender)])
            return Verdict.HELD
        return self._count(item, state, sender)

    def _is_doubtful(self, item: Bar | Trade, state: SymbolState) -> bool:
        if cast(int, item.time) < state.latest:
            return self._doubts.contradicts(item, state)
        return self._patience(item, state) > 0

    def _patience(self, item: Bar | Trade, state: SymbolState) -> int:
        patience = self._doubts.patience(item, state, self._table.clock)
        return patience if patience and follows(item, state) else 0

    def _settle_contradiction(self, following: Bar | Trade, state: SymbolState) -> None:
        symbol = following.symbol
        held = state.held
        if held[-1].time < int(following.time) < state.latest:
            self.tally.refuse(
                StaleBarError(describe(symbol, state.latest, "dropped", _FAR_AHEAD)), symbol
            )
            self._table.close(Closed(symbol, "gap", back_to=held[0].time))
            self._work_through(symbol, held, _ALL)
        else:
            self._release(symbol)

    def _join_held(self, new: Held, state: SymbolState) -> None:
        """Put it in its place among those that are ahead, and count those that need not wait."""
        place = bisect_right(state.held, new.place, key=attrgetter("place"))
        queue = [*state.held[:place], new]
        for held in state.held[place:]:
            is_leap = self._doubts.leaps(held.item, state, self._table.clock)
            if held.passed >= _MAX_PASSED or (is_leap and held.time > new.time):
                self._drop([held], _FAR_AHEAD)
            else:
                queue.append(replace(held, passed=held.passed + 1))
        is_last = new.bar is not None and new.bar.final
        self._work_through(new.item.symbol, queue, new.time if is_last else EARLIEST)

    def _release(self, symbol: str, until: int = _ALL) -> None:
        held = self._table.states[symbol].held
        if held and held[0].time <= until:
            self._work_through(symbol, held, until)

    def _work_through(self, symbol: str, queue: list[Held], until: int) -> None:
        """Count or refuse those stamped up to `until`, and then those that have no cause to wait.

        The others are held.
        """
        table = self._table
        if symbol in table.holding:
            table.hold(symbol, [])
        for place, held in enumerate(queue):
            state = table.find(symbol)
            if held.time > until and len(queue) - place <= self._patience(held.item, state):
                table.hold(symbol, queue[place:])
                return
            try:
                verdict = self._count(held.item, state, held.sender)
            except InputError as error:
                self._refuse(held.item, error)
                continue
            if verdict is Verdict.ACCEPTED:
                self.tally.accept(held.item)
            else:
                self.tally.skipped += 1

    def _refuse(self, item: Item, error: InputError) -> None:
        self.tally.refuse(error, item.symbol)
        if isinstance(item, Bar):
            self.miss(item.symbol, int(item.time))

    def _drop(self, held: list[Held], cause: str) -> None:
        for one in held:
            symbol = one.item.symbol
            self.tally.refuse(StaleBarError(describe(symbol, one.time, "dropped", cause)), symbol)

    def _count(self, item: Bar | Trade, state: SymbolState, sender: str) -> Verdict:
        if state.restored:
            state = self._after_restore(item, state)
        if not follows(item, state):
            return judge_stale(item, state, sender, self._table.counted)
        if isinstance(item, Bar):
            self._count_bar(item, state, sender)
        elif built := self._table.count_trade(item, state, sender):
            self._count_built(built, state, sender)
        return Verdict.ACCEPTED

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
        is_new = follows(item, state)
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

    def _signal(self, signal: Signal) -> Verdict:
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
        if state.held and state.held[0].time >= state.latest:
            self._signal_among_held(signal, state, takers)
        full = table.labelers.with_windows(self._max_open)
        verdict = Verdict.DUPLICATE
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
                if table.count_signal(signal, name):
                    verdict = Verdict.ACCEPTED
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return verdict

    def _signal_among_held(self, signal: Signal, state: SymbolState, takers: list[str]) -> None:
        """Its sender may have seen the bars that are held, though they have not counted."""
        table = self._table
        *earlier, newest = state.held
        before_newest = earlier[-1].time if earlier else state.time
        time = int(signal.time)
        if time <= before_newest and time != newest.time:
            if any(table.labelers.engines[name].config.late_signal != "next" for name in takers):
                cause = "a later bar is held"
                raise LookAheadError(f"the signal for {signal.symbol!r} is look-ahead: {cause}")
            self._release(signal.symbol)
        elif time == newest.time and self._doubts.leaps(newest.item, state, table.clock):
            self._release(signal.symbol)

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
        self._release(symbol, until=time)
        state = table.find(symbol)
        if symbol not in table.states or self._awaits_seq(state):
            return
        if table.builder and state.trade_time != EARLIEST:
            if built := table.end_trades(symbol, time):
                self._count_built(built, state, state.sender)
            time = table.builder.complete_until(time)
        if time > state.complete:
            table.advance(symbol, time)

    def _awaits_seq(self, state: SymbolState) -> bool:
        """Then a bar is lost or late, whatever the clock says."""
        bar = state.held[0].bar if state.held else None
        return bar is not None and bar.seq is not None and self._doubts.follows_hole(bar, state)

    def _close(self, order: Close) -> Verdict:
        symbol = order.symbol
        state = self._table.find(symbol)
        until = cast(int | None, order.time)
        if state.phase is Phase.NEW or (until is not None and state.latest > until):
            return Verdict.DUPLICATE
        if state.phase is Phase.HOLDING and not order.forget:
            self._release(symbol, _ALL if until is None else until)
            state = self._table.find(symbol)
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


def _is_same(one: Bar | Trade, other: Bar | Trade) -> bool:
    """In the fields that both have: a decoder's subclass may add some that mean nothing."""
    pairs = zip(astuple(one), astuple(other), strict=False)
    return isinstance(one, Bar) == isinstance(other, Bar) and all(a == b for a, b in pairs)


def _check_size(item: Bar | Trade | Signal) -> None:
    if not isinstance(item, Trade) and item.features is not None:
        check_features(item.features)
    if not is_storable(item):
        raise InputError(
            f"the input for {item.symbol!r} is refused: "
            "its values must be numbers within 64 bits, and have no broken text"
        )
