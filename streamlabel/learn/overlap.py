"""Which bars the windows of a table share.

Each symbol's time is cut into segments at every start and end. A window is then a run of whole
segments: the bars after its entry up to its end, as for the kernel's `uniqueness`.
"""

from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.batch import admitted
from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.learn.label_rows import LabelRows
from streamlabel.tables.shapes import read_table


class Segments:
    """Segment s runs from stamp s to stamp s + 1. Symbols follow one another."""

    def __init__(self, rows: LabelRows, bars: Any = None) -> None:
        count = len(rows.start)
        self._symbols = [None]
        codes = np.zeros(count, np.int64)
        if "symbol" in rows.frame:
            codes, symbols = pd.factorize(rows.frame["symbol"], use_na_sentinel=False)
            self._symbols = symbols.tolist()
        # A window that starts and ends on one stamp still has a bar.
        stamps = np.concatenate([np.minimum(rows.start, rows.end - 1), rows.end])
        owners = np.tile(codes, 2)
        order = np.lexsort((stamps, owners))
        stamps = stamps[order]
        owners = owners[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (stamps[1:] != stamps[:-1]) | (owners[1:] != owners[:-1])
        places = np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_new) - 1
        self._stamps = stamps[is_new]
        self._owners = owners[is_new]
        #: Each window has the segments from `first` up to, but without, `beyond`.
        self.first = places[:count]
        self.beyond = places[count:]
        lengths = self._infer_lengths(rows, codes) if bars is None else self._count_bars(bars)
        #: The bars in each segment.
        self.lengths = np.maximum(lengths, 1.0)
        #: The bars in each window.
        self.durations = self._sums(self.lengths)

    def concurrency(self) -> Column:
        """The number of windows that have each segment."""
        size = len(self.lengths)
        opened = np.bincount(self.first, minlength=size)
        return np.cumsum(opened - np.bincount(self.beyond, minlength=size))

    def uniqueness(self, concurrency: Column) -> Column:
        """Each window's mean, over its bars, of 1 / concurrency."""
        return np.asarray(self._sums(self.lengths / np.maximum(concurrency, 1)) / self.durations)

    def _sums(self, values: Column) -> Column:
        totals = np.append(0, np.cumsum(values))
        return np.asarray(totals[self.beyond] - totals[self.first])

    def _infer_lengths(self, rows: LabelRows, codes: Column) -> Column:
        """As many bars as fit the time, but no more than the windows' own `bars` leave room for."""
        if "bars" not in rows.frame:  # then the stamps are all the bars that are known
            return np.ones(len(self._stamps))
        elapsed = np.diff(self._stamps, append=self._stamps[-1:]).astype(np.float64)
        is_inside = np.diff(self._owners, append=-1) == 0
        steps = np.full(len(self._symbols), np.inf)
        np.minimum.at(steps, self._owners[is_inside], elapsed[is_inside])
        counts = rows.frame["bars"].to_numpy(np.float64)
        np.minimum.at(steps, codes, np.maximum(rows.end - rows.start, 1) / np.maximum(counts, 1))
        lengths: Column = np.where(is_inside, np.rint(elapsed / steps[self._owners]), 1.0)
        _cap(lengths, self.first, self.beyond, counts - (self.beyond - self.first - 1))
        return lengths

    def _count_bars(self, bars: Any) -> Column:
        table = read_table(bars).without_terms()
        config = Config(returns="difference")  # which admits any price
        order, bounds = table.run(config, lambda own: admitted(own, config))
        times = table.clock.to_nanoseconds(table.time[order])
        codes = {str(symbol): code for code, symbol in enumerate(table.symbols)}
        if len(codes) == len(self._symbols) == 1:
            codes = {str(self._symbols[0]): 0}
        seen = np.zeros(len(self._stamps))
        edges = np.searchsorted(self._owners, np.arange(len(self._symbols) + 1))
        for symbol, first, beyond in zip(self._symbols, edges, edges[1:], strict=False):
            code = codes.get(str(symbol))
            own = times[:0] if code is None else times[bounds[code] : bounds[code + 1]]
            stamps = self._stamps[first:beyond]
            if not len(own) or stamps[0] < own[0] - 1 or stamps[-1] > own[-1]:
                raise InputError(f"the bars do not cover the labels of {symbol!r:.80}")
            seen[first:beyond] = np.searchsorted(own, stamps, "right")
        return np.diff(seen, append=0)


@compiled
def _cap(lengths: Any, first: Any, beyond: Any, most: Any) -> None:
    for window in range(len(first)):
        own = lengths[first[window] : beyond[window]]
        limit = most[window]
        for segment in range(len(own)):
            own[segment] = limit if limit < own[segment] else own[segment]
