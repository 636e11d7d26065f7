"""Each bar's step from the one before, in raw stock prices that may hide a split."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.splits import LIKELY_SPLIT, moved_overnight


class Previous(NamedTuple):
    """For each row, its symbol's bar before. A first bar has its own time, and no close."""

    time: Column
    close: Column


class LastBars:
    """Remembers each symbol's last bar from one chunk to the next."""

    def __init__(self, bars: Sequence[Any] = ()) -> None:
        """`bars` has, by code, None or something with a `time` and a `close`."""
        self._time = np.array([bar.time if bar else 0 for bar in bars], np.int64)
        self._close = np.array([bar.close if bar else np.nan for bar in bars], np.float64)

    def previous(self, codes: Column, time: Column, close: Column) -> Previous:
        """The rows may be in any order, but after those of earlier calls."""
        before = Previous(time.copy(), np.full(len(time), np.nan))
        rows = np.flatnonzero(close > 0)
        if not len(rows):
            return before
        rows = rows[np.lexsort((time[rows], codes[rows]))]
        codes = codes[rows]
        new = max(0, codes[-1] + 1 - len(self._time))
        self._time = np.append(self._time, np.zeros(new, np.int64))
        self._close = np.append(self._close, np.full(new, np.nan))

        before.time[rows[1:]] = time[rows[:-1]]
        before.close[rows[1:]] = close[rows[:-1]]
        firsts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
        symbols = codes[firsts]
        is_new = np.isnan(self._close[symbols])
        before.time[rows[firsts]] = np.where(is_new, time[rows[firsts]], self._time[symbols])
        before.close[rows[firsts]] = self._close[symbols]
        # A repeat must stay one, so it takes the step of the row that it repeats.
        is_repeat = (before.time[rows] == time[rows]) & (before.close[rows] == close[rows])
        is_repeat[firsts] = False
        originals = rows[np.maximum.accumulate(np.where(is_repeat, 0, np.arange(len(rows))))]
        for column in before:
            column[rows[is_repeat]] = column[originals[is_repeat]]
        lasts = rows[np.append(firsts[1:], len(rows)) - 1]
        self._time[symbols] = time[lasts]
        self._close[symbols] = close[lasts]
        return before


def are_stocks(symbols: Sequence[Any], pattern: str) -> Column:
    return np.array([re.fullmatch(pattern, str(symbol)) is not None for symbol in symbols], bool)


def look_like_splits(time: Column, opening: Any, close: Column, before: Previous) -> Column:
    """`time` counts nanoseconds."""
    return np.asarray(
        moved_overnight(LIKELY_SPLIT, time - before.time, before.close, opening, close)
    )
