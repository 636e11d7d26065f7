"""When a replay's bars are due, and the clock of the symbols that are silent meanwhile.

The clock is told only what the history itself shows: that a symbol's next bar lies further ahead,
with none missing before it. Of a symbol whose bars have run out, another file may hold the rest.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator

from streamlabel.errors import ConfigError
from streamlabel.schema import Bar
from streamlabel.times import SECOND

#: A symbol's next bar is looked for among so many.
_LOOK_AHEAD = 200_000
#: Seconds between two clocks of a symbol, unless that makes more than so many clocks a second.
_TICK = 0.25
_CLOCKS_A_SECOND = 100

Due = tuple[list[Bar], dict[str, int]]


def check_speed(speed: float | None) -> None:
    if speed is not None and not 0 < speed < float("inf"):
        raise ConfigError("speed: must be a number above 0")


async def when_due(pieces: Iterator[list[Bar]], speed: float | None) -> AsyncIterator[Due]:
    """Bars as they fall due, and after them the clocks by symbol. Flat out, nothing is silent."""
    check_speed(speed)
    if speed is None:
        while piece := await read_piece(pieces):
            yield piece, {}
        return

    schedule = _Schedule()
    await schedule.fill(pieces)
    began = time.monotonic()
    origin = int(schedule.bars[0].time) if schedule.bars else 0
    next_tick = began + _TICK
    while schedule.bars:
        first = int(schedule.bars[0].time)
        first_due = began + (first - origin) / SECOND / speed
        await asyncio.sleep(min(first_due, next_tick) - time.monotonic())
        now = time.monotonic()
        stamp = origin + int((now - began) * speed * SECOND)
        bars = schedule.take(max(stamp, first) if first_due <= now else stamp)
        await schedule.fill(pieces)
        clocks = {}
        if now >= next_tick:
            clocks = dict.fromkeys(schedule.silent(stamp), stamp)
            next_tick = now + max(_TICK, len(clocks) / _CLOCKS_A_SECOND)
        if bars or clocks:
            yield bars, clocks


async def read_piece(pieces: Iterator[list[Bar]]) -> list[Bar] | None:
    """Reading a file blocks, and the connection must stay alive meanwhile."""
    return await asyncio.to_thread(next, pieces, None)


class _Schedule:
    def __init__(self) -> None:
        #: Those that are read and not yet due, in order of time.
        self.bars: deque[Bar] = deque()
        self._coming: dict[str, deque[Bar]] = defaultdict(deque)
        self._last: dict[str, Bar] = {}
        self._steps: dict[str, int] = {}
        self._is_read = False

    async def fill(self, pieces: Iterator[list[Bar]]) -> None:
        while not self._is_read and len(self.bars) < _LOOK_AHEAD:
            piece = await read_piece(pieces) or []
            self._is_read = not piece
            self.bars += piece
            for bar in piece:
                self._coming[bar.symbol].append(bar)

    def take(self, stamp: int) -> list[Bar]:
        """The bars up to this stamp."""
        due = []
        while self.bars and int(self.bars[0].time) <= stamp:
            bar = self.bars.popleft()
            self._coming[bar.symbol].popleft()
            if last := self._last.get(bar.symbol):
                step = int(bar.time) - int(last.time)
                self._steps[bar.symbol] = min(step, self._steps.get(bar.symbol, step))
            self._last[bar.symbol] = bar
            due.append(bar)
        return due

    def silent(self, stamp: int) -> Iterator[str]:
        """The symbols whose next bar is overdue by their shortest step, and is after `stamp`."""
        for symbol, last in self._last.items():
            coming = self._coming[symbol]
            is_overdue = stamp > int(last.time) + self._steps.get(symbol, 0)
            if is_overdue and coming and int(coming[0].time) > stamp and _follows(coming[0], last):
                yield symbol


def _follows(bar: Bar, last: Bar) -> bool:
    """A bar after a hole would censor the windows that the clock times out."""
    is_jump = bar.seq is not None and last.seq is not None and bar.seq != last.seq + 1
    return not (is_jump or bar.after_gap)
