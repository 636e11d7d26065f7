"""A table of signals, as the kernel takes it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange
from streamlabel.engine.chunk import Chunk, screen
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.engine.symbols import as_key
from streamlabel.engine.workspace import ABSENT_BAR, encode_rules
from streamlabel.errors import SignalError
from streamlabel.kernel.layout import Bar
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.times import format_stamp


class SignalTable:
    def __init__(self, signals: BarColumns, symbols: Sequence[Any], config: Config) -> None:
        """`symbols` are those of the bars. Raises SignalError for the first bad signal."""
        signals = arrange.in_nanoseconds(signals)
        given = arrange.group(signals)
        self.size = len(signals)
        self.fields = given.columns
        self._config = config
        self._check(np.ones(self.size), lambda row: f"in row {row}")

        known = {as_key(symbol): code for code, symbol in enumerate(symbols)}
        unknown = [symbol for symbol in signals.symbols if as_key(symbol) not in known]
        #: Those of the bars, then those that only signals have.
        self.symbols = [*symbols, *unknown]
        known = {as_key(symbol): code for code, symbol in enumerate(self.symbols)}
        own = np.array([known[as_key(symbol)] for symbol in signals.symbols], np.int64)
        #: Each row's index into `symbols`.
        self.codes = np.empty(self.size, np.int64)
        self.codes[given.rows(np.arange(self.size))] = np.repeat(own, np.diff(given.bounds))

        rows = np.lexsort((self.fields["time"], self.codes))
        rows = rows[self.is_bet[rows]]
        self._records = np.repeat(np.frombuffer(ABSENT_BAR, Bar.dtype), len(rows) + 1)
        for name, values in self.fields.items():
            self._records[name][:-1] = values[rows]
        self._records["seq"][:-1] = rows + 1
        self._bounds = np.searchsorted(self.codes[rows], np.arange(len(symbols) + 1))
        #: The fields of the kernel's job that point to them.
        self.job = {"signals": address_of(self._records), "signal_bounds": address_of(self._bounds)}

    @property
    def is_bet(self) -> Column:
        return np.asarray(np.abs(self.fields["side"]) == 1)

    @property
    def has_twins(self) -> bool:
        """Whether two bets share their symbol, time and side."""
        keys = np.stack([self.codes, self.fields["time"], self.fields["side"] > 0])[:, self.is_bet]
        return not np.diff(keys[:, np.lexsort(keys)]).any(axis=0).all()

    def check_widths(self, bars: Chunk) -> None:
        """Raise SignalError for a `profit` or `stop` that is plainly a price, by its bar's own."""
        if self.fields.keys().isdisjoint(("profit", "stop")):
            return
        bars = arrange.tidy(bars)
        time = bars.in_order("time")
        close = bars.in_order("close")
        price = np.ones(self.size)
        for symbol in np.flatnonzero(np.diff(self._bounds)).tolist():
            own = self._records[self._bounds[symbol] : self._bounds[symbol + 1]]
            first, last = bars.bounds[symbol : symbol + 2]
            if first < last:
                entries = first + time[first : last - 1].searchsorted(own["time"])
                price[own["seq"] - 1] = close[entries]
        price[~((price > 1) & (price < admission.MAX_PRICE))] = 1  # a bad bar is not their fault

        def name(row: int) -> str:
            stamp = format_stamp(int(self.fields["time"][row]))
            return f"for {self.symbols[self.codes[row]]!r:.80} at {stamp}"

        self._check(price, name)

    def _check(self, price: Column, name: Callable[[int], str]) -> None:
        """Judge each as a symbol's first bar that has this price and carries its terms."""
        each = Chunk({**self.fields, "open": price, "close": price}, np.arange(self.size + 1))
        verdicts = screen(encode_rules(self._config), each, None, np.zeros(self.size, np.int8))
        for row in np.flatnonzero(verdicts)[:1]:
            raise SignalError(
                f"the signal {name(int(row))} is refused: {admission.CAUSES[verdicts[row]]}"
            )
