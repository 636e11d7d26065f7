"""Puts missed bars in their places among the kept ones, and marks what is left of each hole.

Where the service knew of a hole, a step stays one unless the replay has the bars at both of its
ends, or it is no longer than the symbol's shortest.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import replace

from streamlabel.engine.columns import by_field
from streamlabel.schema import Bar
from streamlabel.service.market_hours import MarketHours
from streamlabel.service.processing.changes import BarsCounted, Break, Closed, Missed
from streamlabel.service.repair.comparison import Stretch
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.store import Store

_time = attrgetter("time")


class KeptBar(Struct, gc=False):
    """Most are beside no hole, so only the stamp is decoded."""

    time: int
    run: BarsCounted
    index: int
    #: Its row in the table, its place among the bars of that, and its offset in the log.
    row: int
    place: int
    offset: int

    def decode(self) -> Bar:
        return self.run.bars_at([self.index])[0]


class Hole(Struct):
    before: KeptBar
    bars: list[Bar]
    after: KeptBar


class Splice:
    """It needs a checkpoint just before, so that the journal has no bars. It writes nothing."""

    def __init__(self, store: Store, missed: Mapping[str, list[Bar]]) -> None:
        """`missed` are by symbol, in order."""
        self._store = store
        self._missed = missed
        self.holes: dict[str, list[Hole]] = defaultdict(list)
        #: By symbol: the stamp of its oldest kept bar, and those of missed ones that it has by now.
        self.oldest: dict[str, int] = {}
        self.had: dict[str, set[int]] = defaultdict(set)
        self._shortest: dict[str, int] = {}
        self._find_holes()

    def edits(
        self, symbols: Container[str], stretches: Mapping[str, Stretch], hours: MarketHours
    ) -> bar_log.Edits:
        """What fills the holes of these symbols."""
        holes = {symbol: own for symbol, own in self.holes.items() if symbol in symbols}
        edits = bar_log.Edits()
        breaks = defaultdict(list)
        for offset, change in bar_log.breaks(self._store):
            if change.symbol in holes and isinstance(change, Missed | Closed):
                breaks[change.symbol].append((offset, change))
        by_row: dict[int, dict[int, list[Bar]]] = defaultdict(dict)
        for symbol, own in holes.items():
            for hole in own:
                shortest = self._shortest.get(symbol, 0)
                bars = _joined(hole, breaks[symbol], stretches[symbol], hours, shortest, edits)
                by_row[hole.after.row][hole.after.place] = bars
        for row, replacements in by_row.items():
            runs = bar_log.runs_in(self._store, ("bars", row))
            edits.rows[row] = list(_rewritten(runs, replacements))
        return edits

    def _find_holes(self) -> None:
        stamps = {symbol: list(map(_time, bars)) for symbol, bars in self._missed.items()}
        latest: dict[str, KeptBar] = {}
        for symbol, kept in self._kept_bars():
            time = kept.time
            before = latest.get(symbol, kept)
            latest[symbol] = kept
            step = time - before.time
            if before is kept:
                self.oldest[symbol] = time
            elif step < 0:  # it has taken this stretch of time anew
                self.holes[symbol] = [hole for hole in self.holes[symbol] if hole.after.time < time]
            own = stamps[symbol]
            start = bisect_right(own, before.time)
            stop = bisect_left(own, time)
            if stop < len(own) and own[stop] == time:
                self.had[symbol].add(time)
            if start < stop:
                self.holes[symbol].append(Hole(before, self._missed[symbol][start:stop], kept))
            elif 0 < step < self._shortest.get(symbol, step + 1):
                self._shortest[symbol] = step

    def _kept_bars(self) -> Iterator[tuple[str, KeptBar]]:
        for row, runs in bar_log.table_rows(self._store, self._missed):
            place = 0
            offset = row
            for run in runs:
                columns = zip(run.column("symbol"), run.column("time"), strict=True)
                for index, (symbol, time) in enumerate(columns):
                    if symbol in self._missed:
                        own_offset = offset if run.is_repair else offset + index
                        yield symbol, KeptBar(time, run, index, row, place + index, own_offset)
                place += run.count
                offset += run.logged


def _joined(
    hole: Hole,
    breaks: list[tuple[int, Missed | Closed]],
    stretch: Stretch,
    hours: MarketHours,
    shortest: int,
    edits: bar_log.Edits,
) -> list[Bar]:
    """The hole's bars and the one after it, with their marks. Notes the breaks that it mends."""
    bars = [hole.before.decode(), *map(replace, hole.bars), hole.after.decode()]
    first, *inner, last = bars
    stamps = set(map(_time, inner))
    is_known = bool(last.after_gap)
    last.after_gap = None
    if first.seq is not None and last.seq is not None:
        if last.seq - first.seq == len(inner) + 1:  # so a file without `seq` will do
            for seq, bar in enumerate(inner, first.seq + 1):
                bar.seq = seq
        is_known |= last.seq > first.seq + 1
    for offset, change in breaks:
        mended: Break | None = None
        if isinstance(change, Missed):
            if change.time in stamps:
                mended = change
            elif int(first.time) < change.time < int(last.time):
                bars[bisect_right(bars, change.time, key=_time)].after_gap = True
        elif hole.before.offset < offset <= hole.after.offset:
            if change.reason == "gap":
                mended = change
            else:  # it was closed on purpose
                inner[0].after_gap = True
        if mended:
            edits.mended.append((offset, mended))
            is_known = True
    for a, b in (bars[:2], bars[-2:]) if is_known else ():
        is_shown = stretch.first <= int(a.time) and int(b.time) <= stretch.last
        is_next = a.seq is not None and b.seq == a.seq + 1
        if not (is_shown or is_next or hours.elapsed(int(a.time), int(b.time)) <= shortest):
            b.after_gap = True
    return bars[1:]


def _rewritten(runs: list[BarsCounted], by_place: Mapping[int, list[Bar]]) -> Iterator[BarsCounted]:
    """The last of each list takes the place of a bar, and the others go before it."""
    start = 0
    for run in runs:
        places = range(start, start + run.count)
        start += run.count
        if by_place.keys().isdisjoint(places):
            yield run
            continue
        bars = []
        for place, kept in zip(places, run.bars(), strict=True):
            *added, own = by_place.get(place, [kept])
            bars += [(True, bar) for bar in added]
            bars.append((run.is_repair, own))
        for is_repair, some in groupby(bars, itemgetter(0)):
            part = BarsCounted.of(by_field([bar for _, bar in some]), run.sender, run.full)
            yield replace(part, is_repair=is_repair)
