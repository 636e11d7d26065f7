"""Gathers plain bars, from one message or from many, so that they can be labelled as columns."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from streamlabel.schema import Bar
from streamlabel.service.processing.doubts import Doubts
from streamlabel.service.processing.symbol_state import SymbolState
from streamlabel.service.processing.verdicts import Tally


class Run:
    """Bars of one sender, of which only the values remain to be checked.

    A bar is plain if it has no features and is not `final`, its symbol `is_plain`, and it comes
    after the one before it by no more than `max_jump`, with no hole between them.
    """

    def __init__(self, states: Mapping[str, SymbolState], doubts: Doubts, sender: str) -> None:
        self.sender = sender
        self.bars: list[Bar] = []
        #: Each message's tally, and where in `bars` its own start and stop.
        self.parts: list[tuple[Tally, int, int]] = []
        self._states = states
        self._doubts = doubts
        #: Copies of the symbols' states, as far on as their doubts need them.
        self._reached: dict[str, SymbolState] = {}

    def gather(self, bars: Iterator[Bar], tally: Tally) -> Bar | None:
        """Take bars up to the first that is not plain, and return that one."""
        taken = self.bars
        reached = self._reached
        max_jump = self._doubts.max_jump
        follows_hole = self._doubts.follows_hole
        start = len(taken)
        other = None
        for bar in bars:
            state = reached.get(bar.symbol) or self._reach(bar.symbol)
            if state is None or bar.features is not None or bar.final:
                other = bar
                break
            time: int = bar.time  # type: ignore[assignment]
            step = time - state.time
            is_in_rhythm = step == state.rhythm
            is_usual = is_in_rhythm and bar.seq is None
            if not 0 < step <= max_jump or (not is_usual and follows_hole(bar, state)):
                other = bar
                break
            if is_in_rhythm:
                state.steady += 1
            else:
                state.note_odd_step(step)
            state.time = time
            state.last = bar
            taken.append(bar)
        if len(taken) > start:
            self.parts.append((tally, start, len(taken)))
        return other

    def clear(self) -> None:
        self.bars = []
        self.parts = []
        self._reached.clear()

    def _reach(self, symbol: str) -> SymbolState | None:
        state = self._states.get(symbol)
        if state is None or not state.is_plain:
            return None
        self._reached[symbol] = replace(state)
        return self._reached[symbol]
