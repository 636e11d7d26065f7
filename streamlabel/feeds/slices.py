"""The slice of time that a feed's symbols are going through together. No clock and no I/O."""

from collections.abc import Collection, Sequence

from streamlabel.feeds.candle_finisher import PATIENCE, CandleFinisher
from streamlabel.times import SECOND

#: How long a slice waits for a symbol in trouble, so that a passing fault keeps the order of time.
LONGEST_STALL = sum(PATIENCE) + SECOND


class Slice:
    def __init__(self, finishers: Sequence[CandleFinisher], span: int) -> None:
        #: It holds the stamps after `start`, up to `start + span`.
        self.start = min(finisher.last for finisher in finishers)
        self.span = span
        self._finishers = finishers
        self._usual = span
        self._stalled_since: int | None = None
        self._bars_before = 0

    def stalled_until(self, waiting: Collection[CandleFinisher], now: int) -> int | None:
        """How long to wait for these symbols, if at all. One already left behind holds up none."""
        if not any(finisher.progress >= self.start for finisher in waiting):
            return None
        if self._stalled_since is None or len(waiting) == len(self._finishers):
            self._stalled_since = now
        until = self._stalled_since + LONGEST_STALL
        return until if now < until else None

    def move_past(self, end: int, bars: int) -> None:
        """`bars` have gone out in all. After a slice without any, the next is twice as long."""
        was_empty = end == self.start + self.span and bars == self._bars_before
        self.span = 2 * self.span if was_empty else self._usual
        self.start = max(self.start, end)
        self._bars_before = bars
        self._stalled_since = None
