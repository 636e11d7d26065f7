"""Puts a service's log, where symbols may be out of step, into order of knowledge.

Each symbol's entries and marks tell how far it has got, and a record is held until no symbol can
still send one that must come before it. Symbols know nothing of each other on the same stamp, so
where a symbol keeps a regular step, its entry clears the way for the others up to its next bar.

Waiting has limits, since a market may be closed. A symbol that has used up our patience is not
waited for again until it opens a window or has caught up. What it then sends is still passed
on, and the trainer sees whether that is late.

A moment is a stamp and a phase in one integer. The clock counts seconds spent waiting for the log,
so a slow learner with a backlog loses patience with nobody.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable

from streamlabel.learn import stored
from streamlabel.learn.knowledge import known_at
from streamlabel.learn.stored import State
from streamlabel.learn.trainer import ENTRY, LATER_RESOLUTION, PHASES, RESOLUTION
from streamlabel.schema import Label, Window
from streamlabel.wire.entries import LoggedLabel, LoggedMark, LoggedWindow

#: With more records than this on hold, the oldest wait no longer.
MAX_HELD = 250_000
#: A symbol keeps a regular step once its shortest has come so often.
_REGULAR = 8

#: Its moment, symbol, start, nth and number of arrival put a record in order.
_Held = tuple[int, str, int, int, int, Label | Window]
_STORED = ("_arrivals", "_last_entry", "_steps", "_clock", "_last_new_symbol")


class ReorderBuffer:
    def __init__(self) -> None:
        self._held: list[_Held] = []
        self._arrivals = 0
        self._reached: dict[str, float] = {}
        #: The moment up to which each symbol holds up no other.
        self._cleared: dict[str, float] = {}
        #: A heap with one item per symbol, which may understate that moment.
        self._slowest: list[tuple[float, str]] = []
        self._last_entry: dict[str, int] = {}
        #: Each symbol's shortest step, and how often it has come.
        self._steps: dict[str, tuple[int, int]] = {}
        self._given_up: set[str] = set()
        self._newest = -math.inf
        #: Records up to this moment have waited long enough.
        self._overdue = -math.inf
        self._clock = 0.0
        #: The newest moment at each reading of the clock, until patience with it runs out.
        self._waits: deque[tuple[float, float]] = deque()
        #: At first more symbols may yet appear. This is when one last did, or None after that.
        self._last_new_symbol: float | None = 0.0

    def __len__(self) -> int:
        return len(self._held)

    def state(self) -> State:
        """Moments are stored as text, since they can outgrow 64 bits."""
        return {
            **stored.attributes(self, _STORED),
            "held": stored.table([held[-1] for held in self._held], users_own=["features"]),
            "held_moments": [str(held[0]) for held in self._held],
            "held_arrivals": [held[-2] for held in self._held],
            "reached": {symbol: str(moment) for symbol, moment in self._reached.items()},
            "given_up": sorted(self._given_up),
            "newest": str(self._newest),
            "overdue": str(self._overdue),
            "waits": [(clock, str(moment)) for clock, moment in self._waits],
        }

    def restore(self, state: State) -> None:
        stored.set_attributes(self, _STORED, state)
        self._reached = {symbol: _moment(text) for symbol, text in state["reached"].items()}
        self._given_up = set(state.get("given_up", ()))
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
            elif symbol not in self._given_up or record.time * PHASES + ENTRY >= self._newest:
                # A closed market's clock trails the other symbols' bars, and must not delay them.
                self._advance(symbol, record.time * PHASES + ENTRY)
            return
        if isinstance(record, Label):
            has_no_entry = record.start > self._last_entry.get(symbol, -math.inf)
            if has_no_entry and record.bars == 1 and record.features is not None:
                self.push(_entry_of(record))
            known = known_at(record)
            phase = RESOLUTION
            if self._last_entry.get(symbol) == known:
                phase = LATER_RESOLUTION
            moment = known * PHASES + phase
            self._note_step(symbol, (record.end - record.start) // (record.bars or 1))
            # Its bar may yet resolve more, or open a window of an earlier stamp.
            if symbol not in self._reached and symbol not in self._given_up:
                self._advance(symbol, record.start * PHASES + ENTRY)
        else:
            # A censored window only has to follow its own entry, which arrived first.
            moment = record.start * PHASES + ENTRY
            if record.reason is None:
                self._enter(symbol, record.start)
        self._arrivals += 1
        self._newest = max(self._newest, moment)
        self._insert(moment, self._arrivals, record)

    def peek(self) -> Label | Window | None:
        """The earliest record, if no symbol can still send one before it."""
        held = self._held
        if not held:
            return None
        moment = held[0][0]
        if len(held) > MAX_HELD:
            self._last_new_symbol = None
            self._overdue = max(self._overdue, moment)
        is_overdue = moment <= self._overdue
        if self._last_new_symbol is not None or not (is_overdue or moment <= self._watermark()):
            return None
        return held[0][-1]

    def pop(self) -> list[Label | Window]:
        """The records of the earliest moment, as far as they are due."""
        if self.peek() is None:
            return []
        held = self._held
        moment = held[0][0]
        is_overdue = moment <= self._overdue
        due: list[Label | Window] = []
        while held and held[0][0] == moment:
            record = held[0][-1]
            is_unfinished = self._reached.get(record.symbol, math.inf) < moment
            if isinstance(record, Label) and is_unfinished and not is_overdue:
                break
            due.append(heapq.heappop(held)[-1])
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
            while self._watermark() < self._overdue:
                self._given_up.add(self._forget_slowest())

    def stop_waiting(self) -> bool:
        """Everything on hold is due. Returns whether there is anything."""
        self._last_new_symbol = None
        self._overdue = self._newest
        return bool(self._held)

    def _insert(self, moment: int, arrival: int, record: Label | Window) -> None:
        place = (moment, record.symbol, record.start, record.nth, arrival)
        heapq.heappush(self._held, (*place, record))

    def _sort_symbols(self) -> None:
        self._cleared = dict(self._reached)
        self._slowest = sorted((moment, symbol) for symbol, moment in self._cleared.items())

    def _enter(self, symbol: str, start: int) -> None:
        if symbol in self._last_entry and start != self._last_entry[symbol]:
            self._note_step(symbol, abs(start - self._last_entry[symbol]))
        self._last_entry[symbol] = max(start, self._last_entry.get(symbol, start))
        self._advance(symbol, start * PHASES + ENTRY)
        step, count = self._steps.get(symbol, (0, 0))
        if count >= _REGULAR:
            self._cleared[symbol] = max(self._cleared[symbol], (start + step) * PHASES + ENTRY)

    def _note_step(self, symbol: str, step: int) -> None:
        shortest, count = self._steps.get(symbol, (step, 0))
        if step < shortest:
            self._steps[symbol] = step, 1
        elif step == shortest:
            self._steps[symbol] = step, count + 1

    def _advance(self, symbol: str, moment: float) -> None:
        reached = self._reached.get(symbol)
        if reached is None:
            self._given_up.discard(symbol)
            heapq.heappush(self._slowest, (moment, symbol))
            if self._last_new_symbol is not None:
                self._last_new_symbol = self._clock
        elif moment < reached < math.inf:
            return
        self._reached[symbol] = moment
        if reached in (None, math.inf) or moment > self._cleared[symbol]:
            self._cleared[symbol] = moment

    def _watermark(self) -> float:
        """The moment that every symbol we wait for has cleared."""
        while self._slowest:
            moment, symbol = self._slowest[0]
            cleared = self._cleared[symbol]
            if cleared == math.inf:
                self._forget_slowest()
                self._last_entry.pop(symbol, None)
                self._steps.pop(symbol, None)
            elif cleared != moment:
                heapq.heapreplace(self._slowest, (cleared, symbol))
            else:
                return moment
        return math.inf

    def _forget_slowest(self) -> str:
        _, symbol = heapq.heappop(self._slowest)
        del self._reached[symbol]
        del self._cleared[symbol]
        return symbol


def _entry_of(label: Label) -> LoggedWindow:
    """Under `every`, the bar that shows a period's end may open a window and end it at once.

    The log then has only its label. Unless it is predicted too, the score leaves out quick touches.
    """
    terms = "symbol", "start", "side", "entry", "upper", "lower", "volatility", "nth", "features"
    return LoggedWindow(bars=0, **{name: getattr(label, name) for name in terms})


def _moment(text: str) -> float:
    return float(text) if text.endswith("inf") else int(text)
