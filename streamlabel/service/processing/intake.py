"""Turns messages into items for the symbols, so that each counts once however often it arrives."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service.activity import Activity
from streamlabel.service.delivery import Deliveries, Memory
from streamlabel.service.inputs import Inputs, RefusedBar
from streamlabel.service.processing.lifecycle import Lifecycle
from streamlabel.service.processing.output import LogOutput
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.processing.tally import ItemTally
from streamlabel.service.refusals import Fault
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import duration_nanoseconds, format_stamp
from streamlabel.wire import topics
from streamlabel.wire.protocol import CONFIRM, Progress, Refusal, ServiceCounts
from streamlabel.wire.stamps import Memo, read_time
from streamlabel.wire.transport import Message

#: The routes of shorter topics are remembered.
_LONG_TOPIC = 300


class Intake:
    def __init__(
        self,
        table: SymbolTable,
        settings: IntakeSettings,
        output: LogOutput,
        memory: Memory,
        notes_holes: bool = True,
    ) -> None:
        """`notes_holes` is false for the journal of a release that labelled across them."""
        self.table = table
        self.counts = ServiceCounts()
        # What recovery has replayed was counted by an earlier process.
        self.activity = Activity(table.states)
        self.activity.idle = output.activity.idle
        output.activity = self.activity
        #: For the caller to act on and clear: refused input, senders that await an answer, and
        #: what has been taken since the last commit.
        self.refusals: list[Refusal] = []
        self.faults: list[Fault] = []
        self.heard_from: set[str] = set()
        self.deliveries = Deliveries()
        #: For a repair: the senders that have flushed, and how many missed bars each has brought.
        self.flushed: set[str] = set()
        self.missed: dict[str, int] = {}
        #: Keeps those of a sender's new bars that must wait for a repair, and returns the others.
        self.defer: Callable[[str, list[Bar], int], list[Bar]] = lambda _, bars, __: bars
        #: The senders that have such bars.
        self.deferred: set[str] = set()
        self._symbols = Lifecycle(table, settings, notes_holes)
        self._unfinished: list[tuple[ItemTally, str, Progress | None]] = []
        self._memory = memory
        self._output = output
        self._max_bytes = settings.max_message_bytes
        self._inputs = Inputs(settings)
        self._routes = Memo(self._inputs.route, 2**15)
        self._own_symbols = frozenset(settings.symbols)
        #: The latest time that was read, as it was written and in nanoseconds.
        self._last_time: tuple[object, int | None] = None, None
        self._max_ahead = duration_nanoseconds(settings.max_ahead)

    @property
    def memory(self) -> Memory:
        self._memory.clock = self.table.clock
        return self._memory

    def owns(self, symbol: str) -> bool:
        return not self._own_symbols or symbol in self._own_symbols

    def progress(self, sender: str) -> Progress:
        progress = self._memory.senders.get(sender) or Progress()
        progress.held = self.table.held_by[sender] + self.missed.get(sender, 0)
        return progress

    def take_old_bars(self) -> dict[str, list[tuple[Bar, bool]]]:
        """See `Counting.old_bars`. They have been counted as skipped."""
        taken = dict(self._symbols.old_bars)
        self._symbols.old_bars.clear()
        return taken

    def count_for(self, sender: str, tally: ItemTally) -> None:
        """Note what has become of items that the sender's earlier messages brought."""
        if progress := self._memory.senders.get(sender):
            self.deliveries.senders[sender] = progress
        self._count(tally, "", progress)

    def take_deferred(self, sender: str, bars: list[Bar], came: int) -> None:
        """Apply the bars that have waited for a repair."""
        symbols = self._symbols
        symbols.now = came
        symbols.tally = ItemTally()
        symbols.apply_bars(bars, sender)
        symbols.flush()
        self._output.end_message()
        self.count_for(sender, symbols.tally)

    def take(self, message: Message, now: int) -> bool:
        """Apply a message that arrived at `now`. False if it has changed nothing at all.

        Its effects are complete after `finish`.
        """
        self.counts.messages += 1
        topic = message.topic
        route = self._routes[topic] if len(topic) < _LONG_TOPIC else self._inputs.route(topic)
        place = route.numbering if route else None
        sender = place.sender if place else ""
        if sender:
            self.heard_from.add(sender)
        if route and route.kind != "bars" and sender in self.deferred:
            return False  # it must not overtake those bars, and will be sent again
        # A retained message is an old one, shown again at every subscription.
        if not route or message.retained or not self._memory.take(message, place, self.deliveries):
            self.counts.skipped += 1
            return False
        symbols = self._symbols
        confirms = bool(sender) and message.payload == CONFIRM
        is_bars = route.kind == "bars"
        if confirms or not is_bars:
            self.finish()
        symbols.now = now
        symbols.tally = tally = ItemTally()
        progress = self._memory.senders[sender] if sender else None
        self._unfinished.append((tally, message.topic, progress))
        if confirms:
            symbols.confirm(sender)
            self.flushed.add(sender)
        has_items = False
        try:
            has_items = self._apply(message.payload, route, sender, now)
        except InputError as error:
            tally.refuse(error, route.symbol)
        if not (has_items or tally.refused or sender) and is_bars:
            # It is as harmless when it comes again, so it needs no receipt, and no commit.
            if message.packet:
                self.deliveries.receipts.pop()
            self._count(*self._unfinished.pop())
            return False
        if not symbols.has_run:
            self.finish()
        return True

    def pass_time(self, now: int) -> bool:
        """Count the bars whose wait has run out by the wall clock. False if there are none."""
        self.finish()
        symbols = self._symbols
        by_sender = defaultdict(list)
        for symbol in symbols.gate.pass_time(now):
            by_sender[self.table.states[symbol].held[0].sender].append(symbol)
        for sender, due in by_sender.items():
            if progress := self._memory.senders.get(sender):
                self.deliveries.senders[sender] = progress
            symbols.tally = ItemTally()
            self._unfinished.append((symbols.tally, "", progress))
            symbols.release(due, sender)
        self.finish()
        return bool(by_sender)

    def finish(self) -> None:
        """Finish the messages whose bars have waited to be labelled together."""
        if not self._unfinished:
            return
        self._symbols.flush()
        self._symbols.evict_idle()
        self._output.end_message()
        for tally, topic, progress in self._unfinished:
            self._count(tally, topic, progress)
        self._unfinished.clear()

    def _apply(self, payload: bytes, route: topics.Route, sender: str, now: int) -> bool:
        """A slice at a time. False if it has no news. Raises InputError if it cannot be read."""
        if len(payload) > self._max_bytes:
            raise InputError(f"the message is larger than max_message_bytes ({self._max_bytes:,})")
        symbols = self._symbols
        has_items = False
        for decoded, faults in self._inputs.slices(route, payload):
            for symbol, fault in faults:
                symbol = symbol or route.symbol
                if symbol and not self.owns(symbol):
                    symbols.tally.unowned += 1
                else:
                    symbols.tally.refuse(fault, symbol)
            items = self._prepare(decoded, route, now, symbols.tally)
            if not items:
                continue
            has_items = True
            if route.kind == "bars":
                self._apply_bars(items, sender, now)
            else:
                for item in items:
                    symbols.apply(item, sender)
        return has_items

    def _apply_bars(self, bars: list[Bar], sender: str, now: int) -> None:
        """A sender's old bars go first, since its new ones must not count across their hole."""
        symbols = self._symbols
        rest = iter(bars)
        if sender not in self.missed and sender not in symbols.old_bars:
            symbols.apply_bars(rest, sender, until_old=True)
        if not (bars := list(rest)):
            return
        old = []
        new = []
        ahead = set()
        for bar in bars:
            if bar.symbol in ahead or self.table.find(bar.symbol).precedes(bar):
                ahead.add(bar.symbol)
                new.append(bar)
            else:
                old.append(bar)
        symbols.apply_bars(old, sender)
        if new:
            symbols.flush()
            symbols.apply_bars(self.defer(sender, new, now), sender)

    def _prepare(
        self, items: list[Any], route: topics.Route, now: int, tally: ItemTally
    ) -> list[Any]:
        """Those that are meant for us, each with its symbol, and its time in nanoseconds."""
        own = self._own_symbols
        is_bar = route.kind == "bars"
        latest = now + self._max_ahead
        prepared = []
        written, time = self._last_time
        for item in items:
            if not item.symbol:
                item.symbol = route.symbol
            if own and item.symbol not in own and route.kind != "clock":
                tally.unowned += type(item) is not RefusedBar
                continue
            # The bars of a whole market share one stamp, so it is read once.
            if item.time != written:
                stamp = None
                try:
                    stamp = None if item.time is None else read_time(item.time)
                    if stamp is not None and stamp > latest and route.kind != "close":
                        raise InputError(f"{format_stamp(stamp)} is over max_ahead in the future")
                except InputError as error:
                    if type(item) is not RefusedBar:
                        reason = f"the input for {item.symbol!r:.80} is refused: {error}"
                        tally.refuse(InputError(reason), item.symbol)
                    if is_bar and stamp is not None:
                        prepared.append(RefusedBar.of(item, stamp))
                    continue
                written = item.time
                time = stamp
            item.time = time
            if is_bar and not item.closed:
                tally.skipped += type(item) is not RefusedBar
                # Only the first update of a candle is news.
                if (state := self.table.states.get(item.symbol)) and time in state.missing:
                    continue
                prepared.append(RefusedBar.of(item, item.time))
            else:
                prepared.append(item)
        if route.kind != "close":  # its time is not checked
            self._last_time = written, time
        return prepared

    def _count(self, tally: ItemTally, topic: str, progress: Progress | None) -> None:
        counts = self.counts
        counts.bars += tally.bars
        counts.trades += tally.trades
        counts.signals += tally.signals
        counts.skipped += tally.skipped + tally.unowned
        counts.revisions += tally.revisions
        if tally.faults:
            for (symbol, error), refused in tally.faults.items():
                self.activity.note_refused(symbol, error, refused)
                self.faults.append(Fault(topic[:300], symbol, error, refused))
            counts.refused += tally.refused
            self.refusals.append(Refusal(topic[:300], tally.refused, tally.reasons))
        if progress is not None:
            progress.counted += tally.accepted
            progress.repaired += tally.repaired
            progress.skipped += tally.skipped
            progress.unowned += tally.unowned
            progress.refused += tally.refused
            if tally.reasons:
                progress.reason = tally.reasons[0]
