"""Holds back the labels of symbols with longer bars than the rest.

Most bars are stamped at their open. A daily bar then has an earlier stamp than the hourly bars
inside it, and its label would give their future away.
"""

from collections.abc import Hashable

from streamlabel.times import SECOND

#: Fewer labels might all span a weekend or a halt, and so overstate the interval.
_ENOUGH = 5


class Intervals:
    """Each symbol's interval is the least time per bar among its labels so far."""

    STORED = ("_intervals", "_counts", "_shortest")

    def __init__(self) -> None:
        self._intervals: dict[Hashable, int] = {}
        self._counts: dict[Hashable, int] = {}
        self._shortest = 2**63

    def lag(self, symbol: Hashable, time_per_bar: int) -> int:
        """How long after its `end` this label is known to the symbols with the shortest bars."""
        interval = min(time_per_bar, self._intervals.get(symbol, time_per_bar))
        self._intervals[symbol] = interval
        self._counts[symbol] = self._counts.get(symbol, 0) + 1
        self._shortest = min(self._shortest, interval)
        # Tick, volume and dollar bars keep no round interval, and are stamped at their close.
        regular = interval % SECOND == 0 and self._counts[symbol] >= _ENOUGH
        if regular and interval >= 2 * self._shortest:
            return interval - self._shortest
        return 0
