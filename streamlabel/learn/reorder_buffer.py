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

from streamlabel.learn import stored
from streamlabel.learn.intervals import Intervals
from streamlabel.learn.stored import State
from streamlabel.learn.trainer import ENTRY, LATER_RESOLUTION, PHASES, RESOLUTION
from streamlabel.schema import Label, Window
from streamlabel.wire.entries import LoggedLabel, LoggedMark, LoggedWindow

#: With more records than this on hold, the oldest wait no longer.
MAX_HELD = 250_000

#: Its moment, symbol, start, nth and number of arrival put a record in order.
_Held = tuple[int, str, int, int, int, Label | Window]
_STORED = ("_arrivals", "_last_entry", "_clock", "_last_new_symbol")


class ReorderBuffer:
    def __init__(self) -> None:
        self._held: list[_Held] = []
        self._arrivals = 0
        self._reached: dict[str, float] = {}
        #: A heap with one item per symbol, which may understate how far it has got.
        self._slowest: list[tuple[float, str]] = []
        self._last_entry: dict[str, int] = {}
        self._intervals = Intervals()
        self._newest = -math.inf
        #: Records up to this moment have waited long enough.
        self._overdue = -math.inf
        self._clock = 0.0
        #: The newest moment at each reading of the clock, until patience with it runs out.
        self._waits: deque[tuple[float, float]] = deque()
        #: At first more symbols may yet appear. This is when one last did, or None after that.
        self._last_new_symbol: float | None = 0.0

    def state(self) -> State:
        """Moments are stored as text, since they can outgrow 64 bits."""
        return {
            **stored.attributes(self, _STORED),
            "held": stored.table([held[-1] for held in self._held], users_own=["features"]),
            "held_moments": [str(held[0]) for held in self._held],
            "held_arrivals": [held[-2] for held in self._held],
            "reached": {symbol: str(moment) for symbol, moment in self._reached.items()},
            "newest": str(self._newest),
            "overdue": str(self._overdue),
            "waits": [(clock, str(moment)) for clock, moment in self._waits],
            "intervals": stored.attributes(self._intervals, Intervals.STORED),
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        stored.set_attributes(self._intervals, Intervals.STORED, state["intervals"])
        self._reached = {symbol: _moment(text) for symbol, text in state["reached"].items()}
        self._newest = _moment(state["newest"])
        self._overdue = _moment(state["overdue"])
        self._waits = deque((clock, _moment(text)) for clock, text in state["waits"])
        self._sort_symbols()
        rows = stored.rows(state["held"])
        for row, moment, arrival in zip(
            rows, state["held_moments"], state["held_arrivals"], strict=True
        ):
            if "outcome" in row:
                self._insert(int(moment), arrival, stored.record(LoggedLabel, row))
            else:
                self._insert(int(moment), arrival, stored.record(LoggedWindow, row))

    def expect(self, symbols: Iterable[str]) -> None:
        """These are all the symbols, whether or not they have appeared."""
        self._last_new_symbol = None
        self._reached = {symbol: self._reached.get(symbol, -math.inf) for symbol in symbols}
        self._sort_symbols()

    def push(self, record: Label | Window | LoggedMark) -> None:
        symbol = record.symbol
        if isinstance(record, LoggedMark):
            if record.closed:
                self._advance(symbol, math.inf)
            else:
                self._advance(symbol, record.time * PHASES + ENTRY)
            return
        if isinstance(record, Label):
            phase = RESOLUTION
            if self._last_entry.get(symbol) == record.end:
                phase = LATER_RESOLUTION
            moment = record.end * PHASES + phase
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
                self._last_new_symbol = None
            elif self._last_new_symbol is not None or not self._is_due(moment):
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
        if self._last_new_symbol is not None:
            return self._last_new_symbol + patience - self._clock
        while self._waits and self._waits[0][1] < self._held[0][0]:
            self._waits.popleft()
        if not self._waits or self._waits[-1][1] < self._newest:
            self._waits.append((self._clock, self._newest))
        return self._waits[0][0] + patience - self._clock

    def waited(self, seconds: float, patience: float) -> None:
        self._clock += seconds
        if self._last_new_symbol is not None and self._held and self.time_left(patience) <= 0:
            self._last_new_symbol = None
        while self._waits and self._waits[0][0] + patience - self._clock <= 0:
            self._overdue = self._waits.popleft()[1]

    def stop_waiting(self) -> bool:
        """Everything on hold is due. Returns whether there is anything."""
        self._last_new_symbol = None
        self._overdue = self._newest
        return bool(self._held)

    def _hold(self, moment: int, record: Label | Window) -> None:
        self._arrivals += 1
        self._newest = max(self._newest, moment)
        self._insert(moment, self._arrivals, record)

    def _insert(self, moment: int, arrival: int, record: Label | Window) -> None:
        place = (moment, record.symbol, record.start, record.nth, arrival)
        heapq.heappush(self._held, (*place, record))

    def _sort_symbols(self) -> None:
        self._slowest = sorted((moment, symbol) for symbol, moment in self._reached.items())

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
            if self._last_new_symbol is not None:
                self._last_new_symbol = self._clock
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


def _moment(text: str) -> float:
    return float(text) if text.endswith("inf") else int(text)
