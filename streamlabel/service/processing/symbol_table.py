"""Every symbol's state, and each change that can be made to it.

Nothing is judged here. Each change is recorded for the journal as it is made, and `replay` makes
it again by the same code, which reads no clock or limit.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import is_
from typing import cast
from zoneinfo import ZoneInfo

from streamlabel.bars.builder import BarBuilder, BuiltBar
from streamlabel.bars.spec import BarSpec
from streamlabel.config import Config
from streamlabel.engine.columns import by_field
from streamlabel.errors import InputError
from streamlabel.schema import Bar, CensorReason, Window
from streamlabel.service.activity import Activity
from streamlabel.service.market_hours import MarketHours
from streamlabel.service.processing import changes
from streamlabel.service.processing.idle import IdleWatch
from streamlabel.service.processing.labelers import Labelers
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.repeats import CountedBars
from streamlabel.service.processing.symbol_state import (
    EARLIEST,
    PRICES,
    Held,
    InputState,
    Phase,
    StoredSymbol,
    are_alike,
)
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import DAY, duration_nanoseconds
from streamlabel.wire.items import Signal, Trade
from streamlabel.wire.topics import WARMING


def _builder_for(settings: IntakeSettings) -> BarBuilder | None:
    spec = settings.trade_bars
    if spec is None:
        return None
    if settings.trade_session or settings.trade_timezone:
        from streamlabel.bars.days import DayBuilder, days_of  # it loads pandas

        zone = ZoneInfo(settings.trade_timezone or "UTC")
        if days := days_of(BarSpec.parse(spec), zone, settings.trade_session):
            return DayBuilder(spec, days)
    return BarBuilder(spec)


class SymbolTable:
    """Items come with their symbol filled in, and their time in nanoseconds."""

    def __init__(
        self,
        configs: Sequence[Config],
        settings: IntakeSettings,
        output: LogOutput,
        look_up: Callable[[str], StoredSymbol | None],
    ) -> None:
        self.labelers = Labelers(configs, output, settings.log_bars)
        self.builder = _builder_for(settings)
        self.recorder = changes.Recorder()
        self.counted = CountedBars()
        self.hours = MarketHours(configs)
        #: The symbols that are in memory.
        self.states: dict[str, InputState] = {}
        #: Those with a queue at the gate, and how many items wait: in all, and by sender.
        self.holding: set[str] = set()
        self.held_count = 0
        self.held_by: Counter[str] = Counter()
        #: The market's event time. It serves only to notice idle symbols and to excuse pauses.
        self.clock = EARLIEST
        spans = [duration_nanoseconds(config.max_idle) for config in configs if config.max_idle]
        #: None unless every set of rules has one.
        self.max_idle = max(spans) if len(spans) == len(configs) else None
        self.idle_watch = IdleWatch(self.states)
        self._small_step = (self.max_idle or 2 * DAY) // 2
        self._look_up = look_up
        self._output = output
        # Since the last checkpoint: those in memory that have changed, and those that have left
        # it. None means forgotten.
        self._changed: set[str] = set()
        self._evicted: dict[str, StoredSymbol | None] = {}

    @property
    def activity(self) -> Activity:
        return self._output.activity

    def find(self, symbol: str) -> InputState:
        """The symbol's state, in whatever phase."""
        if symbol in self.states:
            return self.states[symbol]
        stored = self._stored(symbol)
        return stored.state if stored else InputState()

    def count_bar(
        self, bar: Bar, state: InputState, sender: str, full: tuple[str, ...]
    ) -> InputError | None:
        """As `Labelers.update`. The symbol must not be IDLE."""
        fault = self.labelers.update(bar, state, full, sender.startswith(WARMING))
        if state.forming:
            state.forming -= 1
        self._note_bar(bar, state, sender, full)
        return fault

    def count_together(self, bars: list[Bar], sender: str) -> bool:
        """As `Labelers.update_together`. The symbols must be LIVE."""
        fields = by_field(bars)
        if sender.startswith(WARMING) or not self.labelers.update_together(bars, fields):
            return False
        self._note_bars(bars, sender)
        self._changed.update(fields["symbol"])
        self.recorder.add(changes.BarsCounted.of(fields, sender, ()))
        return True

    def count_trade(self, trade: Trade, state: InputState, sender: str) -> BuiltBar | None:
        """Returns the bar that it finished, which has yet to count. Raises InputError."""
        assert self.builder is not None
        symbol = trade.symbol
        time = int(trade.time)
        built = self.builder.update(
            symbol, time, trade.price, trade.size, trade.seq, trade.aggressor()
        )
        if symbol not in self.states:
            self._enter(symbol, state)
        if state.trade_time != EARLIEST:
            state.widest = max(state.widest, -((state.trade_time - time) // DAY))
        state.trade_time = time
        state.trade_seq = trade.seq
        state.heard = max(state.heard, time, self.clock)
        state.sender = sender
        self._record(changes.TradeCounted(symbol, trade, sender))
        return built

    def count_signal(self, signal: Signal, name: str) -> bool:
        """As `Labelers.signal`. The symbol must not be IDLE."""
        state = self.find(signal.symbol)
        is_new = self.labelers.signal(name, signal, state)
        if signal.symbol not in self.states:
            state.heard = max(int(signal.time), self.clock)
            self._enter(signal.symbol, state)
        if is_new:
            state.heard = max(state.heard, self.clock)
        self._record(changes.SignalCounted(signal.symbol, signal, name))
        return is_new

    def end_trades(self, symbol: str, time: int) -> BuiltBar | None:
        """Returns the time bar that the clock has finished, which has yet to count."""
        assert self.builder is not None
        built = self.builder.advance(symbol, time)
        if built:
            self._record(changes.TradesEnded(symbol, time))
        return built

    def hold(self, symbol: str, queue: list[Held]) -> None:
        """Replace the symbol's queue. Only what is new in it is recorded, since it may be long."""
        old = self.states[symbol].held if symbol in self.states else []
        skip = next((n for n, held in enumerate(old) if queue and held is queue[0]), 0)
        keep = sum(takewhile(bool, map(is_, old[skip:], queue)))
        if not keep == len(old) == len(queue):
            self.make(changes.HeldChanged(symbol, queue[keep:], skip, keep))

    def make(self, change: changes.Decided) -> InputState:
        """Make a change that needs no answer from the engines, and return the symbol's state."""
        symbol = change.symbol
        state = self.find(symbol)
        match change:
            case changes.Advanced(time=time):
                state.complete = time
                if state.missing and state.missing[0] <= time:
                    self.labelers.censor(symbol, state.missing[0], state)
                self.labelers.advance(symbol, time, state)
            case changes.Missed(time=time) if symbol in self.states:
                state.note_missing(time)  # which censors nothing while a sound bar can still come
                if time <= max(state.time, state.complete):
                    self.labelers.censor(symbol, time, state)
            case changes.Begun():
                state.note_missing(change.time)
            case changes.Overtook():
                state.late = (*state.overtakers, change.time)
            case changes.Revised(counted=counted, bar=bar):
                self.labelers.revise(counted, bar, state)
                if state.is_in_place_of_last(bar) and not state.held:
                    is_again = state.revision and state.revision.time == bar.time
                    before = cast(Bar, state.revision) if is_again else counted
                    self._note_revision(bar, state, state.previous, are_alike(bar, before, PRICES))
            case changes.Replaced():
                self._note_revision(change.bar, state, change.before, False)
            case changes.Promised():
                state.promised = change.time
            case changes.HeldChanged():
                self._change_held(change, state)
            case changes.FellIdle():
                self._evicted[symbol] = self._save(symbol)
                self._free(symbol, "idle", state)
                self.activity.note_idle(symbol, state)
                state.phase = Phase.IDLE
                state.reported = True
            case changes.Woke():
                self.restore(symbol, cast(StoredSymbol, self._stored(symbol)))
                state = self.states[symbol]
            case changes.Resumed():
                state.restored = False
            case changes.Closed():
                self._free(symbol, change.reason, state)
                state.close(change.back_to)
                self._evicted[symbol] = None if change.forget else StoredSymbol(state)
        self._record(change)
        return state

    def replay(self, change: changes.Change) -> set[str]:
        """Make a recorded change again. Returns the symbols for which that has failed."""
        if isinstance(change, changes.BarsCounted):
            return {bar.symbol for bar in change.bars() if not self._replay_bar(bar, change)}
        try:
            match change:
                case changes.TradeCounted():
                    self.count_trade(change.trade, self.find(change.symbol), change.sender)
                case changes.SignalCounted():
                    self.count_signal(change.signal, change.name)
                case changes.TradesEnded():
                    self.end_trades(change.symbol, change.time)
                case _:
                    self.make(change)
        except Exception:  # whatever the cause, one symbol must not strand the file
            return {change.symbol}
        return set()

    def abandon(
        self, symbol: str, reached: Bar | None, is_unsettled: Callable[[str, Window], bool]
    ) -> None:
        """Close a symbol whose state is in doubt. Its logged labels have come up to `reached`."""
        state = self.find(symbol)
        self.labelers.close(symbol, "gap", state, is_unsettled=is_unsettled)
        self._free(symbol, "gap", state)
        state.close()
        if reached is not None and int(reached.time) > state.time:
            state.previous = state.time
            state.last = reached
            state.time = state.close_only = int(reached.time)
        self._evicted[symbol] = StoredSymbol(state)

    def retire(self, name: str) -> None:
        for symbol, state in self.states.items():
            self.labelers.close(symbol, "closed", state, [name])
        self._changed.update(self.states)

    def adopt(self, warmed: Labelers, symbol: str, seen: InputState) -> None:
        """Take over a symbol from engines that have labelled its past, and have it as `seen`."""
        state = self.find(symbol)
        if not state.bars:
            warmed.close(symbol, "closed", seen)
            return
        if state.missing and state.missing[0] <= state.complete:
            warmed.censor(symbol, state.missing[0], seen)
        if state.complete > state.time:
            warmed.advance(symbol, state.complete, seen)
        snapshots = warmed.snapshots(symbol)
        if symbol in self.states:
            self.labelers.restore(symbol, snapshots)
            self._changed.add(symbol)
        elif stored := self._stored(symbol):
            warmed.close(symbol, "idle", seen)
            stored.snapshots.update(snapshots)
            self._evicted[symbol] = stored

    def note_repair(self, bars: list[Bar], settled: tuple[str, ...]) -> None:
        """These bars have filled holes of one symbol, which has been adopted since."""
        symbol = bars[0].symbol
        state = self.find(symbol)
        state.settled = settled
        state.previous = max(state.previous, int(bars[-1].time))
        self.counted.add(bars)

    def mark_restored(self) -> None:
        for state in self.states.values():
            state.restored = True
        self._changed.update(self.states)

    def restore(self, symbol: str, stored: StoredSymbol) -> None:
        self.labelers.restore(symbol, stored.snapshots)
        if self.builder and stored.trades:
            self.builder.restore_symbol(symbol, stored.trades)
        state = stored.state
        if not state.shortest and state.bars > 1 and state.previous != EARLIEST:
            state.shortest = state.time - state.previous  # earlier releases did not keep it
        self._enter(symbol, state)
        self._count_held(symbol, state.held, 1)

    def unsaved(self) -> dict[str, StoredSymbol | None]:
        """Each symbol that has changed since `mark_saved`. None means forgotten."""
        in_memory = {name: self._save(name) for name in self._changed if name in self.states}
        return self._evicted | in_memory

    def mark_saved(self) -> None:
        self._evicted.clear()
        self._changed.clear()

    def _note_bar(self, bar: Bar, state: InputState, sender: str, full: tuple[str, ...]) -> None:
        if bar.symbol not in self.states:
            self._enter(bar.symbol, state)
        self._note_bars((bar,), sender)
        self._changed.add(bar.symbol)
        self.recorder.add_bar(bar, sender, full)

    def _note_bars(self, bars: Sequence[Bar], sender: str) -> None:
        """Note that the engines have taken these bars. Every bar passes through this loop."""
        states = self.states
        clock = self.clock
        small_step = self._small_step
        for bar in bars:
            state = states[bar.symbol]
            time: int = bar.time  # type: ignore[assignment]
            before = state.time
            step = time - before
            if state.bars:
                if step != state.shortest:
                    state.note_step(step)
                # A stamp moves the clock only once a neighbour vouches for it.
                vouched = time if step <= small_step else before
                if vouched > clock:
                    clock = vouched
            elif state.first == EARLIEST:
                state.first = time
            if step:
                state.previous = before
            if state.missing:
                state.pass_missing(time)
            state.time = time
            state.last = bar
            state.bars += 1
            heard = time if time > clock else clock
            if heard > state.heard:
                state.heard = heard
            state.reported = False
            state.sender = sender
        self.clock = clock
        self.counted.add(bars)
        if self._output.activity.watched:
            self._output.activity.note_bars(bars)

    def _note_revision(self, bar: Bar, state: InputState, before: int, is_alike: bool) -> None:
        was_forming = state.forming
        state.note_revision(bar, before, not is_alike)
        if state.forming and not was_forming:
            self.activity.note(bar.symbol, "forming")

    def _replay_bar(self, bar: Bar, change: changes.BarsCounted) -> bool:
        state = self.find(bar.symbol)
        try:
            self.count_bar(bar, state, change.sender, change.full)
        except Exception:  # as in `replay`
            # It did count, so it must never count again.
            self._note_bar(bar, state, change.sender, change.full)
            return False
        return True

    def _record(self, change: changes.SymbolChange) -> None:
        self._changed.add(change.symbol)
        self.recorder.add(change)

    def _enter(self, symbol: str, state: InputState) -> None:
        state.phase = Phase.LIVE
        self.states[symbol] = state
        self._evicted.pop(symbol, None)
        self.activity.idle.pop(symbol, None)
        if self.max_idle is not None:
            self.idle_watch.add(symbol)

    def _change_held(self, change: changes.HeldChanged, state: InputState) -> None:
        symbol = change.symbol
        if symbol not in self.states:
            state.heard = max(change.held[0].time, self.clock)
            self._enter(symbol, state)
        old = state.held
        stop = change.skip + change.keep
        state.held = old[change.skip : stop] + change.held
        self._count_held(symbol, old[: change.skip] + old[stop:], -1)
        self._count_held(symbol, change.held, 1)

    def _count_held(self, symbol: str, items: list[Held], sign: int) -> None:
        self.held_count += sign * len(items)
        for held in items:
            self.held_by[held.sender] += sign
            if not self.held_by[held.sender]:
                del self.held_by[held.sender]
        if symbol in self.states and self.states[symbol].held:
            self.holding.add(symbol)
        else:
            self.holding.discard(symbol)

    def _free(self, symbol: str, reason: CensorReason, state: InputState) -> None:
        self.labelers.close(symbol, reason, state)
        if self.states.pop(symbol, None):
            self._count_held(symbol, state.held, -1)
        self._output.activity.forget(symbol, reason)
        if self.builder:
            self.builder.forget(symbol)

    def _save(self, symbol: str) -> StoredSymbol:
        stored = StoredSymbol(self.states[symbol], self.labelers.snapshots(symbol))
        if self.builder and symbol in self.builder.symbols:
            stored.trades = self.builder.snapshot_symbol(symbol)
        return stored

    def _stored(self, symbol: str) -> StoredSymbol | None:
        if symbol in self._evicted:
            return self._evicted[symbol]
        return self._look_up(symbol)
