"""Runs rules that are new to a deployment over the bars that it has kept."""

from collections import defaultdict
from collections.abc import Sequence

from streamlabel.config import Config
from streamlabel.engine.columns import by_field
from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service.processing.labelers import Labelers
from streamlabel.service.processing.output import Output
from streamlabel.service.processing.symbol_state import SymbolState
from streamlabel.service.processing.symbol_table import SymbolTable


class WarmStart:
    def __init__(self, configs: Sequence[Config], output: Output) -> None:
        self._labelers = Labelers(configs, output)
        self._states: dict[str, SymbolState] = defaultdict(SymbolState)

    def label(self, bars: list[Bar]) -> None:
        if self._are_plain(bars) and self._labelers.update_together(bars, by_field(bars)):
            for bar in bars:
                self._note(bar)
            return
        for bar in bars:
            self._label_one(bar)

    def hand_over(self, table: SymbolTable) -> None:
        for symbol, state in self._states.items():
            table.adopt(self._labelers, symbol, state)

    def _are_plain(self, bars: list[Bar]) -> bool:
        reached: dict[str, int] = {}
        for bar in bars:
            state = self._states[bar.symbol]
            time = int(bar.time)
            if state.featured or bar.features is not None:
                return False
            if time <= reached.get(bar.symbol, state.time):
                return False
            reached[bar.symbol] = time
        return True

    def _label_one(self, bar: Bar) -> None:
        state = self._states[bar.symbol]
        if not state.precedes(bar):  # the symbol went back, after a stray stamp or a close
            self._labelers.close(bar.symbol, "gap", state)
        try:
            self._labelers.update(bar, state, full=())
        except InputError:  # it counted under other rules only
            self._labelers.censor(bar.symbol, int(bar.time), state)
        self._note(bar)

    def _note(self, bar: Bar) -> None:
        state = self._states[bar.symbol]
        state.time = int(bar.time)
        state.last = bar
