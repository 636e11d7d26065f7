"""When one symbol's label may be known to another symbol. Learners and splitters both go by it.

A stamp does not say when its bar closed. Most bars are stamped at their open, and New York's and
Tokyo's daily bars share a date though they close hours apart. All that is sure is that a bar has
closed one bar's length after its stamp. From then on, and never on the stamp itself, other symbols
may know its labels. A symbol's own bars follow one another, so it knows its labels at once.

The length is read from the symbol's labels: the least time per bar of a window, or between two
ends. Nights and holes can only overstate it, which holds a label back for longer.
"""

from collections.abc import Hashable
from functools import lru_cache

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.learn.spans import read_known, read_spans
from streamlabel.schema import Label
from streamlabel.times import DAY, HOUR, MAX_STAMP

#: Days, weeks, months and quarters vary, with the clocks and the calendar: the least and the most.
_PERIODS = ((23 * HOUR, DAY), (6 * DAY, 7 * DAY), (26 * DAY, 31 * DAY), (87 * DAY, 92 * DAY))


def known_at(label: Label) -> int:
    """The stamp at which the label's own symbol knows it."""
    return max(label.known, label.end)


@lru_cache(maxsize=1024)
def longest_bar(least_step: int) -> int:
    """How long after its stamp a bar has closed, if its symbol's stamps can be this near."""
    for least, most in _PERIODS:
        if least <= least_step <= most:
            return most
    return max(least_step, 1)


class BarLengths:
    """The rule for labels that come one at a time. It uses none but those so far."""

    STORED = ("_steps", "_ends")

    def __init__(self) -> None:
        self._steps: dict[Hashable, int] = {}
        self._ends: dict[Hashable, int] = {}

    def of(self, symbol: Hashable) -> int:
        return longest_bar(self._steps.get(symbol, 0))

    def closed_by(self, symbol: Hashable, start: int, end: int, bars: int, known: int) -> int:
        """The first stamp at which other symbols may know this label."""
        # This runs for every label, and a comparison is several times faster than `min`.
        step = self._steps.get(symbol, MAX_STAMP)
        per_bar = (end - start) // (bars or 1)
        if per_bar < step:
            step = per_bar
        since_last = abs(end - self._ends.get(symbol, end))
        if 0 < since_last < step:
            step = since_last
        self._steps[symbol] = step
        self._ends[symbol] = end
        closed = known + longest_bar(step)
        return closed if closed < MAX_STAMP else MAX_STAMP

    def closed_by_many(
        self, symbols: list[str], codes: Column, per_bar: Column, end: Column, known: Column
    ) -> Column:
        """`closed_by` for the first labels that it sees: by symbol, each in the order they came."""
        since_last = np.abs(np.diff(end, prepend=end[0]))
        lasts = last_of_each(codes)
        since_last[lasts[:-1] + 1] = 0
        steps = np.where(since_last > 0, np.minimum(per_bar, since_last), per_bar)
        steps = pd.Series(steps).groupby(codes).cummin().to_numpy()
        names = [symbols[code] for code in codes[lasts].tolist()]
        self._steps.update(zip(names, steps[lasts].tolist(), strict=True))
        self._ends.update(zip(names, end[lasts].tolist(), strict=True))
        places, found = pd.factorize(steps)
        lengths = np.array([longest_bar(step) for step in found.tolist()])[places]
        closed: Column = np.minimum(known, MAX_STAMP - lengths) + lengths
        return closed


def last_of_each(values: Column) -> Column:
    """The place at which each run of equal values ends."""
    return np.flatnonzero(np.append(values[1:] != values[:-1], len(values) > 0))


def unknown_until(labels: pd.DataFrame) -> Column:
    """Each label's last nanosecond that other rows of the table must treat as its future.

    With one symbol that is `known`, or `end`. With several it is the last moment at which the
    label's bar may still be open.
    """
    start, end, _ = read_spans(labels)
    known = read_known(labels, end)
    if "symbol" not in labels:
        return known
    codes, symbols = pd.factorize(labels["symbol"], use_na_sentinel=False)
    if len(symbols) < 2:
        return known
    steps = np.full(len(symbols), MAX_STAMP)
    np.minimum.at(steps, codes, (end - start) // read_bar_counts(labels))
    since_last = np.abs(np.diff(end))
    follows = (codes[1:] == codes[:-1]) & (since_last > 0)
    np.minimum.at(steps, codes[1:][follows], since_last[follows])
    lengths = np.array([longest_bar(step) for step in steps.tolist()])[codes]
    until: Column = np.minimum(known, MAX_STAMP - lengths) + lengths - 1
    return until


def read_bar_counts(labels: pd.DataFrame) -> Column:
    """Each window's bars. Where the table does not say, it may have had only one."""
    if "bars" not in labels:
        return np.ones(len(labels), np.int64)
    counts: Column = np.maximum(labels["bars"].to_numpy(np.int64, na_value=1), 1)
    return counts
