"""Puts a service's log, where symbols may be out of step, into order of knowledge.

Each symbol's own records come in order, and each tells how far that symbol has got. A record is
held until every symbol has got as far as it. Waiting has limits, since a symbol may be halted. What
comes after it was given up on is still passed on, and the trainer sees that it is late.

A moment is a stamp and a phase in one integer. The clock counts seconds spent waiting for the log,
so a slow learner with a backlog loses patience with nobody.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable

from streamlabel.learn.intervals import Intervals
from streamlabel.learn.trainer import ENTRY, LATER_RESOLUTION, PHASES, RESOLUTION
from streamlabel.schema import Label, Window
from streamlabel.wire.entries import LoggedMark

#: With more records than this on hold, the oldest wait no longer.
MAX_HELD = 250_000

_Held = tuple[int, str, int, int, int, Label | Window]


class Sequencer:
    def __init__(self) -> None:
        self._held: list[_Held] = []
        self._arrivals = 0
        self._reached: dict[str, float] = {}
        #: A heap with one item per symbol, which may understate how far it has got.
        self._slowest: list[tuple[float, str]] = []
        self._last_entry: dict[str, int] = {}
        self._intervals = Intervals()
        self._newest = self._overdue = -math.inf
        self._clock = 0.0
        #: The newest moment at each reading of the clock, until patience with it runs out.
        self._waits: deque[tuple[float, float]] = deque()
        #: At first any symbol may be yet to speak. This is when a new one last did, or None after.
        self._gathering: float | None = 0.0

    def expect(self, symbols: Iterable[str]) -> None:
        """These are all the symbols, whether or not they have spoken."""
        self._gathering = None
        self._reached = {symbol: self._reached.get(symbol, -math.inf) for symbol in symbols}
        self._slowest = sorted((moment, symbol) for symbol, moment in self._reached.items())

    def push(self, record: Label | Window | LoggedMark) -> None:
        symbol = record.symbol
        if isinstance(record, LoggedMark):
            self._advance(symbol, math.inf if record.closed else record.time * PHASES + ENTRY)
            return
        if isinstance(record, Label):
            later = self._last_entry.get(symbol) == record.end
            moment = record.end * PHASES + (LATER_RESOLUTION if later else RESOLUTION)
            self._advance(symbol, record.end * PHASES - 1)  # the same bar may resolve more
        elif record.reason is None:
            moment = record.start * PHASES + ENTRY
            self._last_entry[symbol] = record.start
            self._advance(symbol, moment)
        else:  # censored, which only has to follow its own entry
            moment = record.start * PHASES + LATER_RESOLUTION
        self._hold(moment, record)

    def pop(self) -> list[Label | Window]:
        """The records of the earliest moment, if it is due."""
        held = self._held
        due: list[Label | Window] = []
        while held and not due:
            moment = held[0][0]
            if len(held) > MAX_HELD:
                self._gathering = None
            elif self._gathering is not None or not self._is_due(moment):
                break
            while held and held[0][0] == moment:
                record = heapq.heappop(held)[-1]
                if lag := self._lag(moment, record):
                    self._hold(moment + lag * PHASES, record)
                else:
                    due.append(record)
        return due

    def time_left(self, patience: float) -> float:
        """How long to wait for another record before giving up on some symbol."""
        if not self._held:
            self._waits.clear()
            return math.inf
        if self._gathering is not None:
            return self._gathering + patience - self._clock
        while self._waits and self._waits[0][1] < self._held[0][0]:
            self._waits.popleft()
        if not self._waits or self._waits[-1][1] < self._newest:
            self._waits.append((self._clock, self._newest))
        return self._waits[0][0] + patience - self._clock

    def waited(self, seconds: float, patience: float) -> None:
        self._clock += seconds
        if self._gathering is not None and self._held and self.time_left(patience) <= 0:
            self._gathering = None
        while self._waits and self._waits[0][0] + patience - self._clock <= 0:
            self._overdue = self._waits.popleft()[1]

    def stop_waiting(self) -> bool:
        """Everything on hold is due. Returns whether there is anything."""
        self._gathering, self._overdue = None, self._newest
        return bool(self._held)

    def _hold(self, moment: int, record: Label | Window) -> None:
        self._arrivals += 1
        self._newest = max(self._newest, moment)
        place = moment, record.symbol, record.start, record.nth, self._arrivals
        heapq.heappush(self._held, (*place, record))

    def _lag(self, moment: int, record: Label | Window) -> int:
        """Asked when a label first falls due, so that the order of arrival plays no part."""
        if not isinstance(record, Label) or moment // PHASES != record.end:
            return 0
        return self._intervals.lag(record.symbol, (record.end - record.start) // record.bars)

    def _is_due(self, moment: int) -> bool:
        return moment <= self._overdue or moment <= self._watermark()

    def _advance(self, symbol: str, moment: float) -> None:
        reached = self._reached.get(symbol)
        if reached is None:
            heapq.heappush(self._slowest, (moment, symbol))
            if self._gathering is not None:
                self._gathering = self._clock
        elif moment < reached < math.inf:
            return
        self._reached[symbol] = moment

    def _watermark(self) -> float:
        """The moment that every open symbol has reached."""
        while self._slowest:
            moment, symbol = self._slowest[0]
            reached = self._reached[symbol]
            if reached == math.inf:
                heapq.heappop(self._slowest)
                del self._reached[symbol]
                self._last_entry.pop(symbol, None)
            elif reached != moment:
                heapq.heapreplace(self._slowest, (reached, symbol))
            else:
                return moment
        return math.inf
