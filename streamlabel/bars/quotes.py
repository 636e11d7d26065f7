"""Ticks of a bid and an ask to bars of quotes.

Their means are built into bars as trades would be. That says how many ticks each bar takes, and
those give each side's prices.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlabel.bars.builder import BarBuilder
from streamlabel.engine.columns import Column, mean_prices
from streamlabel.errors import BarError
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.names import PRICES
from streamlabel.schema import QUOTES

_OPEN, _HIGH, _LOW, _CLOSE = range(4)


class QuoteBuilder:
    """Builds bars of one kind for any number of symbols, whose codes stay the same."""

    def __init__(self, spec: str) -> None:
        self._means = BarBuilder(spec)
        self.spec = self._means.spec
        #: By symbol and side: the latest quote, and the prices of the unfinished bar.
        self._latest = np.empty((0, 2))
        self._prices = np.empty((0, 2, len(PRICES)))
        self._ticks = np.empty(0, np.int64)

    @property
    def waiting(self) -> int:
        """The number of ticks in bars that are not finished."""
        return self._means.waiting

    def update_many(
        self, names: Sequence[str], codes: Any, times: Any, bids: Any, asks: Any, sizes: Any
    ) -> dict[str, Column]:
        """As `BarBuilder.update_many`. A side that a tick lacks stays as it was.

        Ticks count once both sides are known.
        """
        self._make_room(len(names))
        codes = np.array(codes, np.int64)
        quotes = np.column_stack([bids, asks]).astype(float, copy=False)
        latest = self._latest.copy()
        _carry_over(latest, codes, quotes)
        means = (quotes[:, 0] + quotes[:, 1]) / 2
        is_known = ~np.isnan(means)
        rows = slice(None) if is_known.all() else is_known
        try:
            bars = self._means.update_many(
                names, codes[rows], times[rows], means[rows], sizes[rows]
            )
        except BarError as error:
            error.row = int(np.flatnonzero(is_known)[error.row or 0])
            raise
        self._latest = latest
        order = np.argsort(bars["symbol"], kind="stable")
        bounds = np.searchsorted(bars["symbol"][order], np.arange(len(names) + 1))
        made = np.empty((len(order), 2, len(PRICES)))
        lengths = bars["trades"][order]
        _gather(self._prices, self._ticks, codes[rows], quotes[rows], bounds, lengths, made)
        for name, values in zip(QUOTES, made.reshape(-1, len(QUOTES)).T, strict=True):
            bars[name] = np.empty(len(order))
            bars[name][order] = values
        return bars | {name: mean_prices(bars, name) for name in PRICES}

    def _make_room(self, symbols: int) -> None:
        if (new := symbols - len(self._ticks)) > 0:
            self._latest = np.concatenate([self._latest, np.full((new, 2), np.nan)])
            self._prices = np.concatenate([self._prices, np.empty((new, 2, len(PRICES)))])
            self._ticks = np.append(self._ticks, np.zeros(new, np.int64))


@compiled
def _carry_over(latest: Any, codes: Any, quotes: Any) -> None:
    for row in range(len(codes)):
        for side in range(2):
            if np.isnan(quotes[row, side]):
                quotes[row, side] = latest[codes[row], side]
            latest[codes[row], side] = quotes[row, side]


@compiled
def _gather(
    prices: Any, ticks: Any, codes: Any, quotes: Any, bounds: Any, lengths: Any, made: Any
) -> None:
    """Symbol s finishes the bars from `bounds[s]` up to `bounds[s + 1]`, of `lengths` ticks."""
    places = bounds[:-1].copy()
    # A time bar may be finished by a tick that is not its own, so each is looked at before the
    # symbol's next tick, and once more after the last row.
    for row in range(len(codes) + len(places)):
        symbol = codes[row] if row < len(codes) else row - len(codes)
        place = places[symbol]
        if place < bounds[symbol + 1] and ticks[symbol] == lengths[place]:
            for side in range(2):
                for price in range(4):
                    made[place, side, price] = prices[symbol, side, price]
            places[symbol] += 1
            ticks[symbol] = 0
        if row >= len(codes):
            continue
        for side in range(2):
            quote = quotes[row, side]
            if not ticks[symbol]:
                prices[symbol, side, _OPEN] = quote
                prices[symbol, side, _HIGH] = quote
                prices[symbol, side, _LOW] = quote
            prices[symbol, side, _HIGH] = max(prices[symbol, side, _HIGH], quote)
            prices[symbol, side, _LOW] = min(prices[symbol, side, _LOW], quote)
            prices[symbol, side, _CLOSE] = quote
        ticks[symbol] += 1
