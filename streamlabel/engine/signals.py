"""A table of signals, as the kernel takes it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange
from streamlabel.engine.chunk import Chunk, screen
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.engine.symbols import as_key
from streamlabel.engine.workspace import ABSENT_BAR, encode_rules
from streamlabel.errors import SignalError
from streamlabel.kernel.layout import BarRecord
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.schema import BAR, MISSING

#: With fewer signals than these, columns of terms cost more than they save.
_BARS_PER_SIGNAL = 30
_SIGNALS_PER_SYMBOL = 5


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

        self._rows = np.lexsort((self.fields["time"], self.codes))
        self._symbols_of_bars = len(symbols)

    @cached_property
    def job(self) -> dict[str, int]:
        """The fields of the kernel's job that point to them."""
        rows = self._rows[self.is_bet[self._rows]]
        self._records = np.repeat(np.frombuffer(ABSENT_BAR, BarRecord.dtype), len(rows) + 1)
        for name, values in self.fields.items():
            self._records[name][:-1] = values[rows]
        self._records["seq"][:-1] = rows + 1
        self._bounds = np.searchsorted(self.codes[rows], np.arange(self._symbols_of_bars + 1))
        return {"signals": address_of(self._records), "signal_bounds": address_of(self._bounds)}

    def as_terms(self, chunk: Chunk) -> tuple[Chunk, Column] | None:
        """The bars with these as their own terms, and each signal's position among them.

        None unless each has the stamp of a bar to itself and no deadline, and they are many.
        """
        if self.size < chunk.size / _BARS_PER_SIGNAL + chunk.symbols * _SIGNALS_PER_SYMBOL:
            return None
        horizons = self.fields.get("horizon", np.empty(0))
        if len(self.symbols) > chunk.symbols or ((horizons < 0) & (horizons != MISSING)).any():
            return None
        stamps = chunk.in_order("time")
        codes = self.codes[self._rows]
        time = self.fields["time"][self._rows]
        edges = np.searchsorted(codes, np.arange(chunk.symbols + 1)).tolist()
        found = np.empty(self.size, np.int64)
        for code, (first, last) in enumerate(pairwise(chunk.bounds.tolist())):
            own = slice(edges[code], edges[code + 1])
            found[own] = first + stamps[first:last].searchsorted(time[own])
        if (found == chunk.bounds[codes + 1]).any() or (stamps[found] != time).any():
            return None
        if (found[1:] == found[:-1]).any():
            return None

        positions = np.empty_like(found)
        positions[self._rows] = found
        rows = chunk.rows(positions)
        columns = dict(chunk.columns)
        for name in self.fields.keys() - {"time"}:
            absent = np.nan if BAR[name].is_float else MISSING
            columns[name] = np.full(len(columns["time"]), absent)
            columns[name][rows] = self.fields[name]
        return replace(chunk, columns=columns), positions

    @property
    def is_bet(self) -> Column:
        return np.asarray(np.abs(self.fields["side"]) == 1)

    @property
    def has_twins(self) -> bool:
        """Whether two bets share their symbol, time and side."""
        keys = np.stack([self.codes, self.fields["time"], self.fields["side"] > 0])[:, self.is_bet]
        return not np.diff(keys[:, np.lexsort(keys)]).any(axis=0).all()

    def _check(self, config: Config) -> None:
        """Judge each as a bar that carries its terms. Their order does not matter."""
        price = np.ones(self.size)
        bars = Chunk({**self.fields, "open": price, "close": price}, np.array([0, self.size]))
        verdicts = screen(encode_rules(config), bars, None, np.zeros(1, np.int8))
        is_unfit = (verdicts > admission.REPEAT) & ~np.isin(verdicts, admission.STALE)
        for row in np.flatnonzero(is_unfit)[:1]:
            raise SignalError(
                f"the signal in row {row} is refused: {admission.CAUSES[verdicts[row]]}"
            )
