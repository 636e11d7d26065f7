"""Which bars and trades cannot count at once, because what follows may show that they must not."""

from streamlabel.schema import Bar
from streamlabel.service.market_hours import MarketHours
from streamlabel.service.processing.symbol_state import EARLIEST, SymbolState
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import DAY, SECOND, duration_nanoseconds
from streamlabel.wire.items import Trade

#: A step this many times the symbol's longest is unusual.
_UNUSUAL = 10
#: Prints come out of order by less than this.
_LATE_TRADE = 3600 * SECOND


class Doubts:
    def __init__(self, settings: IntakeSettings, hours: MarketHours) -> None:
        self.max_jump = duration_nanoseconds(settings.max_jump)
        self._reorder = settings.reorder
        self._hours = hours

    def patience(self, item: Bar | Trade, state: SymbolState, clock: int) -> int:
        """How many items may wait, this one first, which follows the symbol's last."""
        if isinstance(item, Bar) and item.final:  # nothing will come after it
            return 0
        if self.leaps(item, state, clock):
            return 1
        if isinstance(item, Bar) and self.follows_hole(item, state):
            return self._reorder
        return 0

    def leaps(self, item: Bar | Trade, state: SymbolState, clock: int) -> bool:
        """Whether neither the symbol's steps nor the market's progress explains its stamp."""
        time = int(item.time)
        if time - state.latest <= self.max_jump or not _has_past(state):
            return False
        step = self._hours.elapsed(state.latest, time)
        unexplained = step - max(self._hours.elapsed(state.heard, clock), 0)
        return unexplained > self.max_jump and step > _UNUSUAL * state.widest * DAY

    def follows_hole(self, bar: Bar, state: SymbolState) -> bool:
        """Whether `seq`, `interval` or a steady rhythm says that a bar before it is missing."""
        last = state.last
        if last is None or not state.bars or last.final or bar.after_gap:
            return False
        if bar.seq is not None and last.seq is not None:
            return bar.seq > last.seq + 1
        time = int(bar.time)
        step = time - state.time
        if step == state.rhythm:
            return False
        if state.breaks_rhythm(step) and self._hours.elapsed(state.time, time) > state.rhythm:
            return True
        return self._hours.expects_bar_between(state.time, time)

    def contradicts(self, item: Bar | Trade, state: SymbolState) -> bool:
        """Whether the item suggests that the last stamp was a stray one.

        It does if it would have followed the input before that, more closely than the last did.
        """
        time = int(item.time)
        elapsed = self._hours.elapsed
        if isinstance(item, Trade):
            if state.has_had(item) or not state.trade_previous <= time < state.trade_time:
                return False
            return elapsed(time, state.trade_time) > _LATE_TRADE
        if state.last is None or not state.previous < time < state.time:
            return False
        if item.seq is not None and state.last.seq is not None and item.seq < state.last.seq:
            return False
        if state.previous == EARLIEST:
            return True
        return elapsed(state.previous, time) < elapsed(time, state.time)


def _has_past(state: SymbolState) -> bool:
    """False if only a signal has brought it into memory."""
    return state.bars > 0 or state.trade_time != EARLIEST
