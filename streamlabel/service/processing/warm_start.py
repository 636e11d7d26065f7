"""Runs fresh engines over the bars that are kept: for rules that are new, and for a repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from streamlabel.config import Config
from streamlabel.engine.columns import by_field
from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service.processing.changes import (
    BarsCounted,
    Break,
    Closed,
    Revised,
    SignalCounted,
)
from streamlabel.service.processing.labelers import Labelers
from streamlabel.service.processing.lifecycle import MAX_RUN_BARS, MIN_COLUMN_BARS
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.symbol_state import InputState
from streamlabel.service.processing.symbol_table import SymbolTable


class WarmStart:
    def __init__(self, configs: Sequence[Config], output: LogOutput, log_bars: bool) -> None:
        self.labelers = Labelers(configs, output, log_bars)
        self._states: dict[str, InputState] = defaultdict(InputState)

    def work_through(self, history: Iterable[BarsCounted | Break]) -> Iterator[None]:
        """Yields now and then, for the caller to store the output."""
        bars: list[Bar] = []
        unstored = 0
        for change in history:
            if isinstance(change, BarsCounted):
                bars += change.bars()
                unstored += change.count
            elif not isinstance(change, SignalCounted) or change.name in self.labelers.engines:
                self._label(bars)
                bars = []
                self._break(change)
            if unstored >= MAX_RUN_BARS:
                self._label(bars)
                bars = []
                unstored = 0
                yield
        self._label(bars)
        yield

    def hand_over(self, table: SymbolTable, symbols: Iterable[str] | None = None) -> None:
        for symbol in symbols or self._states:
            table.adopt(self.labelers, symbol, self._states[symbol])

    def _break(self, change: Break) -> None:
        if isinstance(change, SignalCounted):
            with suppress(InputError):  # as when a missed bar has made it look-ahead
                self.labelers.signal(change.name, change.signal, self._states[change.symbol])
            return
        state = self._states.get(change.symbol)
        if state is None:
            return
        if isinstance(change, Closed):
            self.labelers.close(change.symbol, change.reason, state)
            del self._states[change.symbol]
        elif isinstance(change, Revised):
            self.labelers.revise(change.counted, change.bar, state)
        elif change.time <= state.time:  # a hole that lies ahead shows in the next bar
            self.labelers.censor(change.symbol, change.time, state)

    def _label(self, bars: list[Bar]) -> None:
        if self._suit_columns(bars) and self.labelers.update_together(bars, by_field(bars)):
            for bar in bars:
                self._note(bar)
            return
        for bar in bars:
            self._label_one(bar)

    def _suit_columns(self, bars: list[Bar]) -> bool:
        """The engines refuse columns that are out of order, but might skip a shared stamp."""
        for bar in bars:
            state = self._states[bar.symbol]
            if state.featured or bar.features is not None or bar.time == state.time:
                return False
        return len({(bar.symbol, bar.time) for bar in bars}) == len(bars) >= MIN_COLUMN_BARS

    def _label_one(self, bar: Bar) -> None:
        state = self._states[bar.symbol]
        try:
            self.labelers.update(bar, state, full=())
        except InputError:  # it counted under other rules only
            self.labelers.censor(bar.symbol, int(bar.time), state)
        self._note(bar)

    def _note(self, bar: Bar) -> None:
        state = self._states[bar.symbol]
        state.time = int(bar.time)
        state.last = bar
