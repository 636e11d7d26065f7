"""The recent bars and labels of the symbols that pages show.

The service keeps none at hand for other symbols. When a page turns to one, the service starts to
collect its new ones, and the older ones are read from the state file, newest first.
"""

import asyncio
import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

from streamlabel.errors import StateError
from streamlabel.live.budget import Budget
from streamlabel.schema import Bar
from streamlabel.service.activity import RECENT_BARS, RECENT_LABELS, RecentActivity
from streamlabel.service.processing import label_blocks
from streamlabel.service.processing.changes import BarsCounted
from streamlabel.service.processing.output import lines_in
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.journal import Journal
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries

#: Symbols that are watched at once. The one that was asked for longest ago makes room.
MAX_WATCHED = 8
#: Seconds after which a symbol that no page has asked for is no longer watched.
_FORGET_AFTER = 90.0
#: Seconds for which the file is read. Its write-ahead log grows meanwhile.
_LONGEST_READ = 30.0
_SLICE = 0.01


class Watcher:
    def __init__(self, journal: Journal, budget: Budget) -> None:
        self._journal = journal
        self._budget = budget
        self._watched = journal.intake.activity.watched
        self._readers: dict[str, asyncio.Task[None]] = {}
        #: The symbol that was asked for last comes last.
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def recent(self, symbol: str) -> RecentActivity:
        if symbol in self._watched:
            self._timers.pop(symbol).cancel()
        else:
            self._start(symbol)
        self._timers[symbol] = asyncio.get_running_loop().call_later(
            _FORGET_AFTER, self._stop, symbol
        )
        return self._watched[symbol]

    def is_reading(self, symbol: str) -> bool:
        return not self._readers[symbol].done()

    async def close(self) -> None:
        readers = list(self._readers.values())
        for symbol in list(self._watched):
            self._stop(symbol)
        await asyncio.gather(*readers, return_exceptions=True)

    def _start(self, symbol: str) -> None:
        if len(self._watched) >= MAX_WATCHED:
            self._stop(next(iter(self._timers)))
        # The file as it is now ends just where the collecting begins.
        store = Store(self._journal.store.path, read_only=True)
        store.freeze()
        table = self._journal.intake.table
        configs = [engine.config for engine in table.labelers.engines.values()]
        recent = self._watched[symbol] = RecentActivity(symbol, configs)
        stored = table.find(symbol).bars
        reader = self._readers[symbol] = asyncio.create_task(self._read(store, recent, stored))
        reader.add_done_callback(lambda _: store.close())

    def _stop(self, symbol: str) -> None:
        del self._watched[symbol]
        self._timers.pop(symbol).cancel()
        self._readers.pop(symbol).cancel()

    async def _read(self, store: Store, recent: RecentActivity, stored: int) -> None:
        give_up = time.monotonic() + _LONGEST_READ
        bars = _older_bars(store, recent, stored)
        labels = _older_labels(store, recent)
        steps = chain(bars, labels)
        try:
            with closing(bars), closing(labels):
                while time.monotonic() < give_up:
                    async with self._budget.turn():
                        pause_at = time.monotonic() + _SLICE
                        if not any(time.monotonic() > pause_at for _ in steps):
                            return
        except StateError as error:
            logging.getLogger("streamlabel").warning("the live page lacks older bars: %s", error)


def _older_bars(store: Store, recent: RecentActivity, stored: int) -> Generator[None, None, None]:
    """Puts them before those that `recent` has, and yields after each row of the file.

    The symbol has had `stored` bars.
    """
    for row in bar_log.rows_newest_first(store):
        for run in reversed(bar_log.runs_in(store, row, containing=recent.symbol.encode())):
            for bar in _own_bars(run, recent.symbol):
                stored -= 1
                for session in recent.sessions:
                    session.add_older(bar)
        if stored <= 0 or all(len(bars) == RECENT_BARS for bars in recent.bars.values()):
            return
        yield


def _own_bars(run: BarsCounted, symbol: str) -> Iterator[Bar]:
    """Newest first."""
    places = [place for place, own in enumerate(run.column("symbol")) if own == symbol]
    return reversed(run.bars_at(places))


def _older_labels(store: Store, recent: RecentActivity) -> Generator[None, None, None]:
    """As `_older_bars`, back to each set of rules' first label that ended before those bars."""
    since = {name: int(bars[0].time) for name, bars in recent.bars.items() if bars}
    for (value,) in store.rows("SELECT value FROM labels ORDER BY first DESC"):
        data = store.unseal(value)
        if recent.prefix in data or data.startswith(label_blocks.MARK):
            own = [line for line in lines_in(data, recent.symbol) if line.startswith(recent.prefix)]
            labels = entries.read_labels(entries.as_array(own))
            for line, label in zip(reversed(own), reversed(labels), strict=True):
                if label.name not in since:
                    continue
                if label.end < since[label.name] or len(recent.lines[label.name]) == RECENT_LABELS:
                    del since[label.name]
                else:
                    recent.lines[label.name].appendleft(line)
        if not since:
            return
        yield
