"""Finds the symbols that have not been heard from, without looking at the others."""

import heapq
from collections.abc import Mapping

from streamlabel.service.processing.symbol_state import InputState


class IdleWatch:
    def __init__(self, states: Mapping[str, InputState]) -> None:
        self._states = states
        # Each symbol is filed no later than when it was last heard from, and refiled when due.
        self._heap: list[tuple[int, str]] = []
        self._filed: dict[str, int] = {}

    def add(self, symbol: str) -> None:
        heard = self._states[symbol].heard
        if heard < self._filed.get(symbol, heard + 1):
            self._filed[symbol] = heard
            heapq.heappush(self._heap, (heard, symbol))

    def pop_silent(self, since: int) -> list[str]:
        silent = []
        while self._heap and self._heap[0][0] < since:
            heard, symbol = heapq.heappop(self._heap)
            if self._filed.get(symbol) != heard:
                continue
            del self._filed[symbol]
            if symbol not in self._states:
                continue
            if self._states[symbol].heard < since:
                silent.append(symbol)
            else:
                self.add(symbol)
        return sorted(silent)
