"""Gives the windows in a service's log the features of a user's function.

The function runs here, behind the log, and not in the service. So it sees the bars that counted in
the order in which they did, and can neither hold up a label nor lose one.
"""

import asyncio
import logging
import math
import struct
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import InputError
from streamlabel.schema import Label, Window
from streamlabel.tables.feature_function import BARS, FeatureFunction
from streamlabel.tasks import in_background
from streamlabel.times import SECOND
from streamlabel.wire.entries import Entry, LoggedBar, LoggedMark

#: So many records are read ahead. The more there are of a backlog, the fewer calls it takes.
_MAX_CHUNK = 200_000
#: Bars this old are history. They are gathered until a pause, or for so many seconds at most.
_OLD = 2 * 3600 * SECOND
_PAUSE = 0.5
_GATHERING = 5.0
#: A window may open this many bars after its own, as when that had to wait as a possible misprint.
_LATE_BARS = 4
_BAR = struct.Struct("=q6d")
_TIME = struct.Struct("=q")
_log = logging.getLogger(__name__)


class FeatureBars:
    """Each symbol's latest bars, packed as `BARS`."""

    def __init__(self, packed: dict[str, bytes] | None = None) -> None:
        self._packed = {symbol: bytearray(bars) for symbol, bars in (packed or {}).items()}

    def __bool__(self) -> bool:
        return bool(self._packed)

    def state(self) -> dict[str, bytes]:
        return {symbol: bytes(bars) for symbol, bars in self._packed.items()}

    def add(self, bar: LoggedBar) -> None:
        bars = self._packed.setdefault(bar.symbol, bytearray())
        if bar.replaces:
            del bars[-_BAR.size :]
        elif bars and bar.time < _time(bars, len(bars) // _BAR.size - 1):
            # The symbol has started afresh. Earlier windows of the chunk keep the old bars.
            earlier = np.searchsorted(np.frombuffer(bytes(bars), BARS)["time"], bar.time)
            bars = self._packed[bar.symbol] = bars[: earlier * _BAR.size]
        values = bar.open, bar.high, bar.low, bar.close, bar.volume, bar.split
        bars += _BAR.pack(bar.time, *(math.nan if value is None else value for value in values))

    def trim(self, symbol: str, count: int) -> None:
        del self._packed[symbol][: -(count + _LATE_BARS) * _BAR.size]

    def find(self, symbol: str, stamp: int) -> tuple[bytearray, int] | None:
        """The symbol's bars, and the row of the last with this stamp, if it has one."""
        bars = self._packed.get(symbol, bytearray())
        for row in reversed(range(len(bars) // _BAR.size)):
            if _time(bars, row) <= stamp:
                return (bars, row) if _time(bars, row) == stamp else None
        return None


class LiveFeatures:
    """A window for which the function has failed is passed on with None for its features."""

    def __init__(self, function: FeatureFunction, earlier: FeatureBars, name: str | None) -> None:
        self.function = function
        #: Why each symbol's latest windows have no features, and how many have had none.
        self.faults: dict[str, str] = {}
        self.failed = 0
        #: The function's first error. Unlike a lack of bars, a restart may find it mended.
        self.error: str | None = None
        #: Records that have been read, and are not passed on yet.
        self.waiting = 0
        self._bars = FeatureBars(earlier.state())
        self._name = name
        self._latest = math.inf

    async def added_to(self, records: AsyncGenerator[Entry, None]) -> AsyncGenerator[Entry, None]:
        """All that arrives while the function works on one chunk is the next chunk."""
        queue: asyncio.Queue[Entry | Exception | None] = asyncio.Queue(_MAX_CHUNK)
        reader = asyncio.create_task(self._read(records, queue))
        try:
            while True:
                taken = [await queue.get()]
                await self._gather_history(queue)
                taken += [queue.get_nowait() for _ in range(queue.qsize())]
                chunk = [record for record in taken if isinstance(record, Entry)]
                self._note(await in_background(partial(self._fill, chunk)))
                for record in taken:
                    if record is None:
                        return
                    if isinstance(record, Exception):
                        raise record
                    yield record
                    self.waiting -= 1
        finally:
            reader.cancel()
            await asyncio.wait([reader])

    async def _gather_history(self, queue: asyncio.Queue[Any]) -> None:
        """A replay comes a few bars a symbol at a time, which would take a call for each few."""
        deadline = time.monotonic() + _GATHERING
        count = -1
        while count < queue.qsize() and self._latest < time.time_ns() - _OLD:
            if queue.full() or time.monotonic() > deadline:
                return
            count = queue.qsize()
            await asyncio.sleep(_PAUSE)

    async def _read(self, records: AsyncGenerator[Entry, None], queue: asyncio.Queue[Any]) -> None:
        try:
            async with aclosing(records):
                async for record in records:
                    self.waiting += 1
                    if isinstance(record, LoggedBar):
                        self._latest = record.time
                    await queue.put(record)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    def _fill(self, chunk: list[Entry]) -> dict[str, str | None]:
        """One call for each symbol with a new window. Returns its fault, or None."""
        wanted: dict[int, tuple[bytearray, list[int], list[Window | Label]]] = {}
        faults: dict[str, str | None] = {}
        grown = set()
        for record in chunk:
            if isinstance(record, LoggedMark) or self._name not in (None, record.name):
                continue
            self._name = record.name
            if isinstance(record, LoggedBar):
                self._bars.add(record)
                grown.add(record.symbol)
            elif not _may_be_entry(record):
                continue
            elif found := self._bars.find(record.symbol, record.start):
                _, rows, windows = wanted.setdefault(id(found[0]), (found[0], [], []))
                rows.append(found[1])
                windows.append(record)
            elif isinstance(record, Window):
                faults[record.symbol] = (
                    f"features: the log has no bars of {record.symbol!r:.80} for the function; "
                    "unless they have filled a hole, start the service with --log-bars"
                )
                self._fail([record])
        for bars, rows, windows in wanted.values():
            faults[windows[0].symbol] = self._compute(bars, rows, windows)
        for symbol in grown:
            self._bars.trim(symbol, self.function.bars_to_keep)
        return faults

    def _compute(
        self, packed: bytearray, rows: list[int], windows: list[Window | Label]
    ) -> str | None:
        since = min(rows)
        bars = np.frombuffer(packed[: (max(rows) + 1) * _BAR.size], BARS)
        try:
            features = self.function.compute(windows[0].symbol, bars, since)
        except InputError as error:
            self._fail(windows)
            self.error = self.error or str(error)
            return str(error)
        names = features.columns.tolist()
        values = features.to_numpy(object).tolist()
        for row, window in zip(rows, windows, strict=True):
            own = (None if value is pd.NA else value for value in values[row - since])
            window.features = {**dict(zip(names, own, strict=True)), **(window.features or {})}
        return None

    def _fail(self, windows: list[Window | Label]) -> None:
        for window in windows:
            window.features = None
            self.failed += isinstance(window, Window)

    def _note(self, faults: dict[str, str | None]) -> None:
        for symbol, fault in faults.items():
            if fault is None:
                self.faults.pop(symbol, None)
                continue
            if not self.faults:
                _log.warning("%s. Its windows get no predictions meanwhile", fault)
            self.faults[symbol] = fault


def _may_be_entry(record: Window | Label) -> bool:
    """Under `every`, a window that its first bar ends is in the log only as a label."""
    return record.bars == 1 if isinstance(record, Label) else record.reason is None


def _time(bars: bytearray, row: int) -> int:
    return int(_TIME.unpack_from(bars, row * _BAR.size)[0])
