"""The gate between the wire and the engines. It decides when a bar counts.

A bar that counts moves its symbol's watermark, in event time, and its labels are final. So a bar
that may be out of order, stray or unfinished first waits. Each symbol has a queue of these, in
order of stamp, and a later version replaces one that waits. Only the head is judged. It counts
once every row that applies lets it:

    the bar                                         waits
    is provably next: by `seq`, by `interval`, or   not at all
        as its step is the shortest so far
    follows a hole that `seq` or `interval` shows   for the missing bar, or `reorder` later ones
    follows any other longer step, or is the        likewise, but for two seconds at most
        symbol's second
    leaps in time                                   for a later bar
    is one of a run of bars that are revised:       for a later bar, or `"closed": true`
        a forming candle
    comes under `settle`                            for that long after it first came

A clock that reaches the bar, or a `final` bar, ends every wait but the last. A later bar that was
overtaken bears nothing out. It takes `reorder` later bars if they are ahead of the wall clock, or
the leap was overtaken. A bar that is overtaken by more than `reorder` earlier ones had a stray
stamp: it is dropped or, if it has counted, its symbol starts afresh. Trades have no step to go by,
so they wait only after a leap, or a pause of an hour.

Input at or behind the watermark never waits. It is a repeat, which changes nothing; a revision of
a bar that counted, which censors the open windows that it changes; or late, and then a hole.

Nothing here changes a symbol, and the wall clock is only compared with what `Held` records. The
journal holds what was decided, so recovery does not come here. Redeliveries are dropped before the
gate, and a possible misprint waits behind it, in the engine.
"""

from bisect import bisect_right
from operator import attrgetter

from msgspec.structs import replace

from streamlabel.schema import HOLE_FLAGS, Bar
from streamlabel.service.processing.symbol_state import Held, InputState
from streamlabel.service.processing.symbol_table import SymbolTable
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import DAY, SECOND, duration_nanoseconds

#: How long a bar waits for an earlier one that may not exist.
PATIENCE = 2 * SECOND
#: With more bars waiting, for one symbol or for all, `settle` is cut short.
MAX_SETTLING = 1000
MAX_SETTLING_IN_ALL = 500_000
#: A leap is this many times the symbol's longest step.
_UNUSUAL = 10
#: By so much a publisher's clock may be ahead of ours.
_SKEW = 60 * SECOND
_TRADE_PAUSE = 3600 * SECOND
_hole_flags = attrgetter(*HOLE_FLAGS)


class Gate:
    def __init__(self, settings: IntakeSettings, table: SymbolTable) -> None:
        #: The wall clock at the last `pass_time`. It stands still while messages are read, so that
        #: a backlog's corrections and missing bars are seen before any wait runs out.
        self.now = 0
        self.settle = duration_nanoseconds(settings.settle) if settings.settle else 0
        self.max_jump = duration_nanoseconds(settings.max_jump)
        self._reorder = settings.reorder
        self._table = table
        self._hours = table.hours

    def insert(self, new: Held, queue: list[Held]) -> tuple[list[Held], list[Held]]:
        """The queue with this one in its place, and the strays that have left it."""
        place = bisect_right(queue, new.place, key=attrgetter("place"))
        kept = [*queue[:place], new]
        strays = []
        for held in queue[place:]:
            if held.is_numbered_after(new):
                kept.append(held)
            elif held.passed < self._reorder or self._is_settling(held, queue):
                kept.append(replace(held, passed=held.passed + 1))
            else:
                strays.append(held)
        return kept, strays

    def waits(self, queue: list[Held], state: InputState) -> bool:
        """Whether the head of the queue, which follows the symbol's last, cannot count yet."""
        head = queue[0]
        if self.settle and self._is_settling(head, queue):
            return True
        time = head.time
        newest = queue[-1].bar
        if time <= state.promised or (newest is not None and newest.final):
            return False
        may_leap = time > head.came or time - state.time > self.max_jump
        leaps = may_leap and self.leaps(head, state)
        needs_later = leaps or (state.forming and self.is_forming(head, state))
        if needs_later and not self._is_borne_out(queue, state, leaps):
            return True
        if len(queue) > self._reorder:
            return False
        if head.bar is None:
            is_longer = state.has_past and time - state.latest > _TRADE_PAUSE
        elif (is_missing := self.shows_hole(head.bar, state)) is not None:
            return is_missing
        else:
            is_longer = time - state.time > state.shortest
        return is_longer and not leaps and (self.now < head.came + PATIENCE or not head.came)

    def pass_time(self, now: int) -> list[str]:
        """Move the wall clock. Returns the symbols whose head has had a wait run out."""
        since = self.now
        self.now = now
        table = self._table
        heads = ((symbol, table.states[symbol].held[0].came) for symbol in table.holding)
        return sorted(
            symbol
            for symbol, came in heads
            if since < came + PATIENCE <= now or since < came + self.settle <= now
        )

    def is_timed(self, held: Held) -> bool:
        """Whether the wall clock may yet end its wait."""
        return held.came > 0 and self.now < held.came + max(PATIENCE, self.settle)

    def is_forming(self, held: Held, state: InputState) -> bool:
        return state.forming > 0 and held.bar is not None and not held.closed

    def shows_hole(self, bar: Bar, state: InputState) -> bool | None:
        """Whether a bar before this one is still to come, or None if nothing tells."""
        last = state.last
        if last is None or not state.bars or last.final or True in _hole_flags(bar):
            return False
        if bar.seq is not None and last.seq is not None:
            return bar.seq > last.seq + 1
        if self._hours.interval:
            return self._hours.expects_bar_between(state.time, int(bar.time))
        return None

    def leaps(self, held: Held, state: InputState) -> bool:
        """Whether it is ahead of the wall clock, or far ahead of its symbol and of the market."""
        time = held.time
        step = time - state.latest
        usual = self._hours.interval or state.shortest
        if held.came and min(step, time - held.came) > usual + _SKEW:
            return True
        if step <= max(usual, self.max_jump) or not state.has_past:
            return False
        step = self._hours.elapsed(state.latest, time)
        unexplained = step - max(self._hours.elapsed(state.heard, self._table.clock), 0)
        return unexplained > self.max_jump and step > _UNUSUAL * state.widest * DAY

    def discredits_last(self, state: InputState) -> bool:
        """Whether one more bar that overtakes the symbol's last shows that to be a stray."""
        return len(state.overtakers) >= max(self._reorder, 1)

    def _is_borne_out(self, queue: list[Held], state: InputState, leaps: bool) -> bool:
        later = [held for held in queue[1:] if not held.passed]
        if not later or len(later) >= self._reorder:
            return bool(later)
        usual = self._hours.interval or state.shortest
        is_ahead = later[0].came and later[0].time - later[0].came > usual + _SKEW
        return not (is_ahead or (leaps and queue[0].passed))

    def _is_settling(self, held: Held, queue: list[Held]) -> bool:
        if not self.settle or held.bar is None or len(queue) > MAX_SETTLING:
            return False
        is_crowded = len(queue) > 1 and self._table.held_count > MAX_SETTLING_IN_ALL
        return self.now < held.came + self.settle and not is_crowded
