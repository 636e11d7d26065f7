"""Puts one log's entries in order, each once, and says when to ask for those that are missing."""

from collections import deque
from collections.abc import Iterable

from streamlabel.backoff import Backoff
from streamlabel.wire.entries import Entry
from streamlabel.wire.errors import OffsetError
from streamlabel.wire.offsets import check_offset
from streamlabel.wire.protocol import Extent, Origin, Span

#: How many entries are kept while earlier ones are missing. The rest are fetched in their turn.
MAX_EARLY = 50_000
#: A commit's labels go out by topic, so a hole usually fills itself within this many seconds.
GRACE = 0.1


class LogFollower:
    def __init__(self, log: str, start: int | None, ready: deque[Entry], filtered: bool) -> None:
        self.log = log
        #: The offset that is due. None until we learn where the log ends now.
        self.next = start
        #: Start at the oldest entry that is left, if `next` has expired.
        self.from_earliest = False
        self.has_delivered = False
        #: Where the log ended when the service first answered, and whether we must find out.
        self.first_end: int | None = None
        self.needs_answer = False
        self._ready = ready
        # Behind a filter, holes are other people's labels, and only the service can say so.
        self._grace = 0.0 if filtered else GRACE
        self._early: dict[int, Entry] = {}
        self._end = 0
        self._origin: Origin | None = None
        self._ask_at: float | None = 0.0
        self._backoff = Backoff(first=1.0, longest=16.0)

    @property
    def unanswered(self) -> int:
        """How often in a row we have asked in vain."""
        return self._backoff.failures

    @property
    def deadline(self) -> float | None:
        """When `should_ask` will next be true, unless something arrives."""
        return self._ask_at

    @property
    def has_caught_up(self) -> bool:
        return self.next is not None and self.first_end is not None and self.next >= self.first_end

    def should_ask(self, now: float) -> bool:
        if self._ask_at is None or now < self._ask_at:
            return False
        if self.next is None and self._early and self.unanswered:
            # No answer, as for a login that may only read: start with what has come.
            self.next = min(self._early)
            self._advance(now)
            return False
        self._ask_at = now + self._backoff.fail()
        return True

    def on_extent(self, extent: Extent, now: float) -> None:
        """A heartbeat shows a hole even when no later label follows it."""
        self._check_origin(extent.origin)
        self._end = max(self._end, extent.end)
        self._advance(now)

    def on_live(self, entries: Iterable[Entry], now: float) -> None:
        before = self.next
        for entry in entries:
            self._end = max(self._end, entry.offset + 1)
            if entry.offset == self.next:
                self._ready.append(entry)
                self.next += 1
            elif entry.offset >= (self.next or 0) and len(self._early) < MAX_EARLY:
                self._early[entry.offset] = entry
        self._advance(now, moved=self.next != before)

    def on_span(self, span: Span, entries: Iterable[Entry], now: float) -> None:
        """Raises OffsetError if what we need is not in the log."""
        self._check_origin(span.origin)
        if self.first_end is None:
            self.first_end = span.end
        if self.next is None:
            self.next = min([span.end, *self._early])
        elif span.start == self.next:
            if self.from_earliest and not self.has_delivered:
                self.next = max(self.next, span.first)
            check_offset(self.next, span.log, span.first, span.end)
        self._end = max(self._end, span.end)
        is_awaited = span.start <= self.next < span.stop or span.start == self.next
        if span.start <= self.next < span.stop:
            self._ready.extend(entry for entry in entries if entry.offset >= self.next)
            self.next = span.stop
            self.has_delivered = True
            self._early = {n: entry for n, entry in self._early.items() if n >= span.stop}
        self._advance(now)
        if span.last and is_awaited:
            self._backoff.reset()
            self._ask_at = now if self.next < self._end else None
        elif self.unanswered:
            # Answers are still arriving. Asking again now would only crowd a slow link.
            self._ask_at = now + self._backoff.delay

    def _check_origin(self, origin: Origin) -> None:
        """A service that has restarted must still have all that we have read."""
        if self._origin not in (None, origin):
            if (self.next or 0) > origin.end:
                raise OffsetError(
                    f"the log {self.log} has gone back from offset {self.next} to {origin.end}: "
                    f"its state file was restored from an older copy. Resume from {origin.end}"
                )
            self._early.clear()
            self._end = min(self._end, origin.end)
        self._origin = origin

    def _advance(self, now: float, moved: bool = False) -> None:
        if self.next is None:
            return
        while self.next in self._early:
            self._ready.append(self._early.pop(self.next))
            self.next += 1
            moved = True
        self.has_delivered |= moved
        if self.needs_answer and self.first_end is None:
            return
        if self.next == self._end and moved:
            self._ask_at = None
            self._backoff.reset()
        elif self.next < self._end and not self.unanswered and (moved or self._ask_at is None):
            self._ask_at = now + self._grace
