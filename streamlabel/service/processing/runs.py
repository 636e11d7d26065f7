"""Takes plain bars through the gate ahead of the fact, so that they can be labelled as columns."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from streamlabel.schema import Bar
from streamlabel.service.processing.gate import Gate
from streamlabel.service.processing.symbol_state import EARLIEST, Held, InputState
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.tally import ItemTally

#: Bars of one symbol in a row fill its queue this far before the gate is asked. Later bars only
#: ever end a wait, so the same ones pass, and the gate's answer is quick for all but the newest.
_JUDGED_TOGETHER = 10


class Run:
    """Bars of one sender, from one message or many, of which only the values are unchecked.

    A bar is plain if it has no features and is not `final`, its symbol `is_plain`, and it comes
    after the symbol's newest by no more than `max_jump`, and after no bar that is missing.
    """

    def __init__(self, table: SymbolTable, gate: Gate, sender: str) -> None:
        self.sender = sender
        #: Those that have passed the gate.
        self.bars: list[Bar] = []
        #: For each message: its tally, when it came, its bars, and how many passed meanwhile.
        self.parts: list[tuple[ItemTally, int, list[Bar], int]] = []
        self.size = 0
        #: Copies of the symbols' states, as far on as the gate needs them.
        self.reached: dict[str, InputState] = {}
        #: Those of them whose queues may have changed.
        self.queued: dict[str, InputState] = {}
        self._table = table
        self._gate = gate

    def gather(self, bars: Iterator[Bar], tally: ItemTally, now: int) -> Bar | None:
        """Take bars up to the first that is not plain, and return that one."""
        passed = self.bars
        reached = self.reached
        interval = self._table.hours.interval
        max_jump = self._gate.max_jump
        settle = self._gate.settle
        start = len(passed)
        taken = []
        other = None
        unjudged = None
        for bar in bars:
            state = reached.get(bar.symbol) or self._reach(bar.symbol)
            if unjudged and (state is not unjudged or len(unjudged.held) >= _JUDGED_TOGETHER):
                self._pass(unjudged)
                unjudged = None
            time: int = bar.time  # type: ignore[assignment]
            if (
                state is None
                or bar.features is not None
                or bar.final
                or (state.missing and state.missing[0] < time)
            ):
                other = bar
                break
            step = time - state.time
            # Most bars are so plainly next that the gate need not be asked.
            if bar.seq is None:
                is_next = step == (interval or state.shortest)
            else:
                follows = state.last is not None and bar.seq - 1 == state.last.seq
                is_next = follows and step <= max_jump and time <= now
            if is_next and step > 0 and not (state.held or settle):
                state.time = time
                state.last = bar
                passed.append(bar)
            elif 0 < time - (queue[-1].time if (queue := state.held) else state.time) <= max_jump:
                if not unjudged:
                    queue = self._own_queue(bar.symbol, state)
                    unjudged = state
                queue.append(Held(bar, None, self.sender, now, bar.closed is True))
            else:
                other = bar
                break
            taken.append(bar)
        if unjudged:
            self._pass(unjudged)
        if taken:
            self.size += len(taken)
            self.parts.append((tally, now, taken, len(passed) - start))
        return other

    def ends_before(self, bar: Bar) -> bool:
        """Whether all that it has of the bar's symbol is earlier."""
        state = self.reached.get(bar.symbol)
        return state is None or int(bar.time) > (state.held[-1].time if state.held else state.time)

    def release(self, symbol: str) -> None:
        """Pass the bars of a plain symbol that need not wait."""
        if state := self._reach(symbol):
            self._own_queue(symbol, state)
            self._pass(state)

    def newly_held(self) -> list[Bar]:
        """The run's own bars that are left waiting."""
        found = []
        for symbol, state in self.queued.items():
            before = self._table.states[symbol].held
            newest = before[-1].time if before else EARLIEST
            found += [held.bar for held in state.held if held.bar and held.time > newest]
        return found

    def clear(self) -> None:
        self.bars = []
        self.parts = []
        self.size = 0
        self.reached.clear()
        self.queued.clear()

    def _own_queue(self, symbol: str, state: InputState) -> list[Held]:
        if symbol not in self.queued:
            self.queued[symbol] = state
            state.held = state.held.copy()  # only now, since most symbols never need one
        return state.held

    def _pass(self, state: InputState) -> None:
        queue = state.held
        while queue and not self._gate.waits(queue, state):
            bar: Any = queue.pop(0).bar
            state.note_step(bar.time - state.time)
            state.time = bar.time
            state.last = bar
            self.bars.append(bar)

    def _reach(self, symbol: str) -> InputState | None:
        state = self._table.states.get(symbol)
        if state is None or not state.is_plain or (state.held and not self._are_plain(state)):
            return None
        state = self.reached[symbol] = replace(state)
        return state

    def _are_plain(self, state: InputState) -> bool:
        time = state.time
        for held in state.held:
            bar = held.bar
            if bar is None or bar.features is not None or bar.final or held.sender != self.sender:
                return False
            if not 0 < held.time - time <= self._gate.max_jump:
                return False
            time = held.time
        return not state.missing or state.missing[0] >= time
