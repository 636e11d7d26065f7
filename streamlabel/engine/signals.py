"""A table of signals, as the kernel takes it."""

from collections.abc import Sequence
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


class SignalTable:
    def __init__(self, signals: BarColumns, symbols: Sequence[Any], config: Config) -> None:
        """`symbols` are those of the bars. Raises SignalError for the first bad signal."""
        signals = arrange.in_nanoseconds(signals)
        given = arrange.group(signals)
        self.size = len(signals)
        self.fields = given.columns
        self._check(config)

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

    def _check(self, config: Config) -> None:
        """Judge each as a symbol's first bar that carries its terms."""
        price = np.ones(self.size)
        each = Chunk({**self.fields, "open": price, "close": price}, np.arange(self.size + 1))
        verdicts = screen(encode_rules(config), each, None, np.zeros(self.size, np.int8))
        for row in np.flatnonzero(verdicts)[:1]:
            raise SignalError(
                f"the signal in row {row} is refused: {admission.CAUSES[verdicts[row]]}"
            )
