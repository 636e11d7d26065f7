"""Gathers plain bars, from one message or from many, so that they can be labelled as columns."""

from collections.abc import Iterator, Mapping

from streamlabel.schema import Bar
from streamlabel.service.processing.symbol_state import SymbolState
from streamlabel.service.processing.verdicts import Tally


class Run:
    """Bars of one sender, of which only the values remain to be checked.

    A bar is plain if it has no features, its symbol `is_plain`, and it comes after the one before
    it by no more than `max_jump`.
    """

    def __init__(self, states: Mapping[str, SymbolState], max_jump: int, sender: str) -> None:
        self.sender = sender
        self.bars: list[Bar] = []
        #: Each message's tally, and where in `bars` its own start and stop.
        self.parts: list[tuple[Tally, int, int]] = []
        self._states = states
        self._max_jump = max_jump
        self._reached: dict[str, int] = {}

    def gather(self, bars: Iterator[Bar], tally: Tally) -> Bar | None:
        """Take bars up to the first that is not plain, and return that one."""
        taken = self.bars
        reached = self._reached
        max_jump = self._max_jump
        start = len(taken)
        other = None
        for bar in bars:
            symbol = bar.symbol
            time: int = bar.time  # type: ignore[assignment]
            before = reached.get(symbol)
            if before is None and (state := self._states.get(symbol)) and state.is_plain:
                before = state.time
            if before is None or not 0 < time - before <= max_jump or bar.features is not None:
                other = bar
                break
            reached[symbol] = time
            taken.append(bar)
        if len(taken) > start:
            self.parts.append((tally, start, len(taken)))
        return other

    def clear(self) -> None:
        self.bars = []
        self.parts = []
        self._reached.clear()
