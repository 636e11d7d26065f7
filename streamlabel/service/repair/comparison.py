"""Sets a new sender's old bars against those that are kept, and holds the ones that were missed.

Half of a hole must not be taken for all of it. So they wait in the state file until their sender
flushes, or brings a new bar of their symbol. That bar then waits with them for the repair.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from streamlabel.engine.columns import by_field
from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service.inputs import RefusedBar
from streamlabel.service.processing.changes import BarsCounted, Missed, is_storable
from streamlabel.service.processing.counting import stale_error
from streamlabel.service.processing.intake import Intake
from streamlabel.service.processing.symbol_state import PRICES, order
from streamlabel.service.processing.tally import ItemTally
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.store import Store
from streamlabel.times import MAX_STAMP

#: One sender may bring so many missed bars before it flushes, and so many senders may have some.
MAX_MISSED = 1_000_000
MAX_SENDERS = 16
NOT_KEPT = "the bars of its time are no longer kept, so it can be neither compared nor labelled"
_KEY = "missed/"
_prices = attrgetter(*PRICES)


class Stretch(Struct, gc=False):
    """The old bars that one sender has sent of a symbol."""

    first: int
    last: int
    #: What the latest was: "kept", "missed" or "other", which is a kept bar with other prices.
    verdict: str
    #: A missed bar lies next to one with other prices, as in a file that was adjusted since.
    is_doubtful: bool = False
    #: How many of them were missed.
    count: int = 0
    #: The offer's count when it began. The symbol's bars in earlier rows have had their repair.
    start: int = 0


class Offer(Struct):
    """What a sender has brought since it last flushed."""

    #: How many of its bars were missed. They are in rows of their own.
    count: int = 0
    stretches: dict[str, Stretch] = {}
    is_flushed: bool = False
    #: New bars of symbols with missed ones, and when they came by the wall clock.
    deferred: list[Bar] = []
    came: int = 0

    @property
    def waiting(self) -> int:
        """How many of the missed bars have had no repair yet."""
        return sum(stretch.count for stretch in self.stretches.values())

    @property
    def due(self) -> set[str]:
        """The symbols to repair now."""
        if self.is_flushed or (self.deferred and self.count > MAX_MISSED):
            return set(self.stretches)
        return {bar.symbol for bar in self.deferred}


class MissedBars:
    def __init__(self, store: Store, intake: Intake) -> None:
        self._store = store
        self._intake = intake
        self._offers = {
            key.removeprefix(_KEY): store.unpack(value, Offer)
            for key, value in store.rows("SELECT key, value FROM meta WHERE key GLOB ?", _KEY + "*")
            if key.count("/") == 1
        }
        intake.missed = {sender: offer.waiting for sender, offer in self._offers.items()}
        intake.deferred = {sender for sender, offer in self._offers.items() if offer.deferred}
        intake.defer = self._defer
        #: What `write` has to put and to delete.
        self._unwritten: dict[str, Offer | BarsCounted] = {}
        self._dropped: list[str] = []
        #: The earliest and latest stamp in each row of the file that has been read.
        self._spans: dict[tuple[str, int], tuple[int, int]] = {}

    @property
    def due(self) -> str | None:
        """A sender whose bars are ready for a repair."""
        offers = self._offers.items()
        return next((name for name, offer in offers if offer.is_flushed or offer.deferred), None)

    def stretches(self, sender: str) -> dict[str, Stretch]:
        return self._offers[sender].stretches

    def compare(self) -> None:
        """Judge the old bars that have come since the last call."""
        intake = self._intake
        self._compare_old()
        for sender in intake.flushed & intake.missed.keys():
            self._offers[sender].is_flushed = True
            self._unwritten[_KEY + sender] = self._offers[sender]
        intake.flushed.clear()
        while len(self._offers) > MAX_SENDERS:
            sender = min(self._offers, key=intake.missed.__contains__)
            self._offers[sender].is_flushed = True
            self.refuse(sender, f"over {MAX_SENDERS} senders have brought missed bars at once")

    def bars(self, sender: str) -> Iterator[Bar]:
        """Those that are committed and due. Raises InputError if there were too many to keep."""
        offer = self._offers[sender]
        if offer.count > MAX_MISSED:
            raise InputError(f"the limit is {MAX_MISSED:,}, so replay fewer symbols at a time")
        since = {symbol: offer.stretches[symbol].start for symbol in offer.due}
        query = "SELECT key, value FROM meta WHERE key GLOB ? ORDER BY rowid"
        for key, value in self._store.rows(query, f"{_KEY}{sender}/*"):
            end = int(key.rpartition("/")[2])
            bars = self._store.unpack(value, BarsCounted).bars()
            yield from (bar for bar in bars if since.get(bar.symbol, end) < end)

    def refuse(self, sender: str, reason: str) -> None:
        tally = ItemTally()
        offer = self._offers[sender]
        if count := sum(offer.stretches[symbol].count for symbol in offer.due):
            tally.refuse(f"{count:,} missed bars are refused: {reason}", count=count)
        self.finish(sender, tally)

    def finish(self, sender: str, tally: ItemTally) -> None:
        """The tally says what has become of those that were due."""
        intake = self._intake
        offer = self._offers[sender]
        for symbol in offer.due:
            del offer.stretches[symbol]
        if intake.missed.pop(sender, 0):
            intake.count_for(sender, tally)
        if offer.waiting:
            intake.missed[sender] = offer.waiting
            self._unwritten[_KEY + sender] = offer
        else:
            self._drop(sender)
        if bars := offer.deferred:
            offer.deferred = []
            intake.deferred.remove(sender)
            intake.take_deferred(sender, bars, offer.came)

    def write(self) -> None:
        """Within a transaction. Call `committed` if that succeeds."""
        for sender in self._dropped:
            key = _KEY + sender
            self._store.write("DELETE FROM meta WHERE key = ? OR key GLOB ?", key, key + "/*")
        for key, value in self._unwritten.items():
            self._store.put(key, value)

    def committed(self) -> None:
        self._unwritten.clear()
        self._dropped.clear()

    def forget_rows(self, is_edited: bool) -> None:
        """A checkpoint has emptied the journal, and may have edited the rows of bars."""
        spans = self._spans.items()
        self._spans = {row: span for row, span in spans if row[0] == "bars" and not is_edited}

    def _drop(self, sender: str) -> None:
        """Its rows go. Until it flushes, its stretches may still show the edge of a hole."""
        offer = self._offers[sender]
        offer.count = 0
        for stretch in offer.stretches.values():
            stretch.start = 0
        if offer.is_flushed:
            del self._offers[sender]
        self._dropped.append(sender)
        rows = self._unwritten.items()
        self._unwritten = {key: value for key, value in rows if key.split("/")[1] != sender}

    def _defer(self, sender: str, bars: list[Bar], now: int) -> list[Bar]:
        """See `Intake.defer`. Unfit bars give no label, so they need not wait."""
        self._compare_old()
        if sender not in self._intake.missed:
            return bars
        offer = self._offers[sender]
        others = []
        for bar in bars:
            stretch = offer.stretches.get(bar.symbol)
            if stretch and stretch.count and type(bar) is not RefusedBar and is_storable(bar):
                offer.deferred.append(bar)
            else:
                others.append(bar)
        if len(others) < len(bars):
            offer.came = now
            self._intake.deferred.add(sender)
            self._unwritten[_KEY + sender] = offer
        return others

    def _compare_old(self) -> None:
        for sender, bars in self._intake.take_old_bars().items():
            self._compare(sender, bars)

    def _compare(self, sender: str, bars: list[tuple[Bar, bool]]) -> None:
        offer = self._offers[sender] = self._offers.pop(sender, Offer())  # the latest comes last
        kept, oldest = self._look_up([bar for bar, is_judged in bars if not is_judged])
        tally = ItemTally()
        missed = []
        for bar, is_judged in bars:
            time = int(bar.time)
            verdict = "kept"
            if versions := kept.get((bar.symbol, time)):
                if not any(_agree(bar, version) for version in versions):
                    verdict = "other"
                    cause = "it differs from the bar that counted, which stands"
                    tally.refuse(stale_error(bar, "refused", cause), bar.symbol)
            elif is_judged:
                last = self._intake.table.find(bar.symbol).last
                if last and last.time == time and not _agree(bar, last):
                    verdict = "other"
            elif time < oldest:
                tally.refuse(stale_error(bar, "refused", NOT_KEPT), bar.symbol)
            elif self._is_fit(bar, tally):
                verdict = "missed"
                missed.append(bar)
            first = Stretch(time, time, verdict, start=offer.count)
            stretch = offer.stretches.setdefault(bar.symbol, first)
            stretch.count += verdict == "missed"
            stretch.is_doubtful |= {verdict, stretch.verdict} == {"missed", "other"}
            stretch.last = time
            stretch.verdict = verdict
        tally.skipped = -tally.refused - len(missed)  # so far they were taken for repeats
        self._intake.count_for(sender, tally)
        offer.count += len(missed)
        if missed and offer.count <= MAX_MISSED:
            run = BarsCounted.of(by_field(missed), sender, ())
            self._unwritten[f"{_KEY}{sender}/{offer.count}"] = run
        if offer.count:
            self._intake.missed[sender] = offer.waiting
            self._unwritten[_KEY + sender] = offer

    def _is_fit(self, bar: Bar, tally: ItemTally) -> bool:
        """If not, it is refused, and leaves a hole of its own."""
        table = self._intake.table
        try:
            table.labelers.check(bar)
        except InputError as error:
            tally.refuse(error, bar.symbol)
            if table.hours.is_open(int(bar.time)):
                table.make(Missed(bar.symbol, int(bar.time)))
            return False
        return True

    def _look_up(self, bars: list[Bar]) -> tuple[dict[tuple[str, int], list[Bar]], int]:
        """The kept bars with their symbols and stamps and, if any has none, the oldest stamp."""
        found: dict[tuple[str, int], list[Bar]] = defaultdict(list)
        oldest = MAX_STAMP
        if not bars:
            return found, oldest
        wanted = {(bar.symbol, int(bar.time)) for bar in bars}
        since = min(time for _, time in wanted)
        until = max(time for _, time in wanted)
        uncommitted = self._intake.table.recorder.bars()
        rows = chain([(_span(uncommitted), uncommitted)], self._rows(since, until))
        for (first, last), runs in rows:
            if len(found) == len(wanted) and last < since:
                break
            oldest = min(oldest, first)
            for run in runs:
                places = list(zip(run.column("symbol"), run.column("time"), strict=True))
                for bar in run.bars_at([n for n, place in enumerate(places) if place in wanted]):
                    found[bar.symbol, int(bar.time)].append(bar)
        return found, oldest

    def _rows(self, since: int, until: int) -> Iterator[tuple[tuple[int, int], list[BarsCounted]]]:
        """Newest first, the span of each row, and its runs if that meets this one."""
        for row in bar_log.rows_newest_first(self._store):
            runs = []
            if row not in self._spans:
                runs = bar_log.runs_in(self._store, row)
                self._spans[row] = _span(runs)
            first, last = span = self._spans[row]
            if first <= until and last >= since:
                yield span, runs or bar_log.runs_in(self._store, row)
            elif first <= last:
                yield span, []


def _span(runs: list[BarsCounted]) -> tuple[int, int]:
    times = [time for run in runs for time in run.column("time")]
    return min(times, default=MAX_STAMP), max(times, default=-MAX_STAMP)


def _agree(bar: Bar, kept: Bar) -> bool:
    """In their place, and in the prices that both have."""
    if _prices(bar) == _prices(kept):
        return order(bar, kept) == 0
    pairs = zip(_prices(bar), _prices(kept), strict=True)
    differ = (a < b or a > b for a, b in pairs if a is not None and b is not None)  # NaN is absent
    return order(bar, kept) == 0 and not any(differ)
