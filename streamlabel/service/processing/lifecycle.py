"""Takes each item of input, singly or in a run, and ends the symbols that close or fall idle."""

from collections.abc import Iterable
from typing import cast

from streamlabel.errors import InputError, StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.inputs import RefusedBar, check_symbol
from streamlabel.service.processing import changes
from streamlabel.service.processing.runs import Run
from streamlabel.service.processing.signals import Signals
from streamlabel.service.processing.symbol_state import Phase
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.settings import IntakeSettings
from streamlabel.wire.items import ClockMessage, Close, Item, Signal

#: Fewer bars than this are labelled faster one by one than as columns.
MIN_COLUMN_BARS = 64
#: A run is labelled once it has this many, which bounds the memory that it needs.
MAX_RUN_BARS = 10_000
_ALL = 2**63


class Lifecycle(Signals):
    def __init__(self, table: SymbolTable, settings: IntakeSettings, notes_holes: bool) -> None:
        super().__init__(table, settings, notes_holes)
        self._run = Run(table, self.gate, sender="")

    @property
    def has_run(self) -> bool:
        return bool(self._run.parts)

    def apply(self, item: Item, sender: str) -> None:
        """Judge one item, act on that, and note it in the tally."""
        if isinstance(item, ClockMessage):
            self._clock(item)
            return
        if type(item) is RefusedBar:
            self._take_unfit(item)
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
            self.tally.refuse(error, item.symbol)
            if isinstance(item, Bar) and isinstance(error, StaleBarError):
                self._leave_hole(item)
            elif isinstance(item, Bar):
                self._take_unfit(item)

    def apply_bars(self, bars: Iterable[Bar], sender: str, until_old: bool = False) -> None:
        """As `apply` on each in turn, but plain bars join a run, and are in the tally at `flush`.

        Call that before any other method. With `until_old` it stops after one of `old_bars`.
        """
        if sender != self._run.sender or self._run.size >= MAX_RUN_BARS:
            self.flush()
            self._run.sender = sender
        rest = iter(bars)
        while other := self._run.gather(rest, self.tally, self.now):
            if other.closed or not self._run.ends_before(other):
                self.flush()
            self.apply(other, sender)
            if until_old and sender in self.old_bars:
                return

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
                table.make(changes.FellIdle(symbol))
            else:
                table.idle_watch.add(symbol)

    def _count_run(self) -> bool:
        """False, and nothing has changed, if the run's bars cannot be taken as columns."""
        table = self._table
        run = self._run
        waiting = run.newly_held()
        if waiting and not (changes.is_storable(waiting) and table.labelers.are_fit(waiting)):
            return False
        if table.labelers.with_windows(self._settings.max_open_windows - len(run.bars)):
            return False
        if run.bars and not table.count_together(run.bars, run.sender):
            return False
        for symbol, state in run.queued.items():
            table.hold(symbol, state.held)
        return True

    def _clock(self, clock: ClockMessage) -> None:
        """Symbols that are not in memory have no use for it."""
        states = self._table.states
        for symbol in states.keys() & {clock.symbol} if clock.symbol else list(states):
            self._advance(symbol, int(clock.time))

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
        self._table.make(changes.Closed(symbol, order.reason, order.forget))
        return True
