"""What the service knows of a symbol, beside its engines' state.

A symbol is in one of five phases:

    NEW       Nothing is known of it.
    LIVE      It is in memory, and its next bar counts at once.
    HOLDING   It is in memory, and doubtful input waits for what follows to bear it out.
    IDLE      The other symbols have moved on without it. Its windows have been reported as
              censored, but its engines' state is stored. If its feed only lagged, it carries on,
              so its labels depend on its own bars alone, however the symbols were interleaved.
    CLOSED    Only the place where it stopped is stored, so that no old bar counts again.

`TRANSITIONS` has every way from one phase to another. Whatever the phase, a bar counts only if it
follows the symbol's last, and that is decided here, once for all sets of rules.
"""

from enum import Enum

from msgspec import Struct

from streamlabel.schema import BAR_COLUMNS, Bar
from streamlabel.times import DAY, SECOND
from streamlabel.wire.items import Trade

#: Earlier than any stamp.
EARLIEST = -(2**63)
#: A step this many times the symbol's longest is unusual.
_UNUSUAL = 10
#: Prints come out of order by less than this.
_LATE_TRADE = 3600 * SECOND


class Phase(Enum):
    NEW = "new"
    LIVE = "live"
    HOLDING = "holding"
    IDLE = "idle"
    CLOSED = "closed"


class Event(Enum):
    #: Input has counted, or is about to.
    ARRIVE = "arrive"
    HOLD = "hold"
    #: What was held has counted, or is refused.
    SETTLE = "settle"
    FALL_SILENT = "fall silent"
    CLOSE = "close"


TRANSITIONS = {
    Phase.NEW: {
        Event.ARRIVE: Phase.LIVE,
        Event.CLOSE: Phase.CLOSED,
    },
    Phase.LIVE: {
        Event.HOLD: Phase.HOLDING,
        Event.FALL_SILENT: Phase.IDLE,
        Event.CLOSE: Phase.CLOSED,
    },
    Phase.HOLDING: {
        Event.HOLD: Phase.HOLDING,
        Event.SETTLE: Phase.LIVE,
        Event.FALL_SILENT: Phase.IDLE,
        Event.CLOSE: Phase.CLOSED,
    },
    Phase.IDLE: {
        Event.ARRIVE: Phase.LIVE,
        Event.CLOSE: Phase.CLOSED,
    },
    Phase.CLOSED: {
        Event.ARRIVE: Phase.LIVE,
        Event.CLOSE: Phase.CLOSED,
    },
}


class Held(Struct, omit_defaults=True):
    """A bar or a trade that has not counted yet. Its time is in nanoseconds."""

    bar: Bar | None = None
    trade: Trade | None = None
    #: The numbering sender, if any, that can confirm it.
    sender: str = ""

    @classmethod
    def of(cls, item: Bar | Trade, sender: str) -> "Held":
        if isinstance(item, Bar):
            return cls(bar=item, sender=sender)
        return cls(trade=item, sender=sender)

    @property
    def item(self) -> Bar | Trade:
        item = self.bar or self.trade
        assert item is not None
        return item

    @property
    def time(self) -> int:
        return int(self.item.time)


class SymbolState(Struct, omit_defaults=True, gc=False):
    """The last input that counted, and what is needed to judge the next. Stored by name."""

    phase: Phase = Phase.NEW
    #: Its last bar, and the stamps of that one, of the one before, and of its first.
    last: Bar | None = None
    time: int = EARLIEST
    previous: int = EARLIEST
    first: int = EARLIEST
    #: The stamp of a last bar of which only the close and the place are known.
    close_only: int = EARLIEST
    #: How many bars have counted since it was new or closed.
    bars: int = 0
    trade_time: int = EARLIEST
    trade_previous: int = EARLIEST
    trade_seq: int | None = None
    #: No bar stamped at or before this is still to come.
    complete: int = EARLIEST
    #: The numbering sender, if any, of its last input.
    sender: str = ""
    #: The longest step between two of its bars or trades, in days, rounded up.
    widest: int = 0
    #: The market's clock when the symbol was last heard from, or its own stamp if that was later.
    heard: int = EARLIEST
    #: Oldest first.
    held: list[Held] = []
    #: Its bars or signals have carried features.
    featured: bool = False
    #: Its open windows have been reported as censored, because it seemed idle.
    reported: bool = False
    #: The file is a restored backup, so input that counted after its last may have been lost.
    restored: bool = False

    def move(self, event: Event) -> None:
        self.phase = TRANSITIONS[self.phase][event]

    @property
    def has_windows(self) -> bool:
        """Whether its engines have state for it, in memory or stored."""
        return self.phase not in (Phase.NEW, Phase.CLOSED)

    @property
    def is_plain(self) -> bool:
        """Whether a later bar that is near its last needs nothing but to be labelled."""
        return self.bars > 0 and not (self.held or self.featured or self.reported or self.restored)

    @property
    def latest(self) -> int:
        return max(self.time, self.trade_time)

    def precedes(self, bar: Bar) -> bool:
        """Whether the bar comes after this symbol's last."""
        if bar.time != self.time or self.last is None:
            return int(bar.time) > self.time
        if bar.seq is not None and self.last.seq is not None:
            return bar.seq > self.last.seq
        return bar.nth > self.last.nth

    def is_in_place_of_last(self, bar: Bar) -> bool:
        """Whether a bar that does not follow the last either repeats it or conflicts with it."""
        if bar.time != self.time or self.last is None:
            return False
        if bar.seq is not None and self.last.seq is not None:
            return bar.seq == self.last.seq
        return bar.nth == self.last.nth

    def has_values_of_last(self, bar: Bar) -> bool:
        names = ("close",) if self.time == self.close_only else BAR_COLUMNS
        return all(_value(bar, name) == _value(self.last, name) for name in names if name != "seq")

    def may_have_had(self, bar: Bar) -> bool:
        """False if this older bar cannot be one that counted."""
        return bar.time == self.time or self.first <= int(bar.time) <= self.previous

    def is_next_in_seq(self, item: Bar | Trade) -> bool:
        last = self.trade_seq
        if isinstance(item, Bar):
            last = self.last.seq if self.last else None
        return last is not None and item.seq == last + 1

    def has_had(self, trade: Trade) -> bool:
        return trade.seq is not None and self.trade_seq is not None and trade.seq <= self.trade_seq

    def leaps(self, time: int, clock: int, max_jump: int) -> bool:
        """Whether neither the symbol's rhythm nor the market's progress explains this stamp."""
        step = time - self.latest
        unexplained = step - max(clock - self.heard, 0)
        return unexplained > max_jump and step > _UNUSUAL * self.widest * DAY

    def is_contradicted_by(self, item: Bar | Trade) -> bool:
        """Whether the item suggests that the last stamp was a stray one.

        It does if it would have followed the input before that, more closely than the last did.
        """
        time = int(item.time)
        if isinstance(item, Trade):
            return self.trade_previous <= time < self.trade_time - _LATE_TRADE
        if self.last is None or not self.previous < time < self.time:
            return False
        if item.seq is not None and self.last.seq is not None and item.seq < self.last.seq:
            return False
        return self.previous == EARLIEST or time - self.previous < self.time - time

    def note_step(self, step: int) -> None:
        self.widest = max(self.widest, -(-step // DAY))

    def close(self) -> None:
        """Keep only where it stopped."""
        self.move(Event.CLOSE)
        self.bars = 0
        self.widest = 0
        self.heard = EARLIEST
        self.complete = EARLIEST
        self.held = []
        self.featured = False
        self.reported = False
        self.restored = False

    def step_back(self, time: int) -> None:
        """Forget the last bar and trade, as far as they are stamped after `time`."""
        if self.time > time:
            self.last = None
            self.time = self.previous
        if self.time == EARLIEST:
            self.first = EARLIEST
        if self.trade_time > time:
            self.trade_time = self.trade_previous
            self.trade_seq = None


class StoredSymbol(Struct, omit_defaults=True):
    """A symbol as the state file holds it."""

    state: SymbolState
    #: Its engines' state, by the name of the rules.
    snapshots: dict[str, bytes] = {}
    #: The bar that its trades have not finished yet.
    trades: bytes | None = None

    @property
    def is_in_memory(self) -> bool:
        return self.state.phase in (Phase.LIVE, Phase.HOLDING)


def _value(bar: Bar | None, name: str) -> object:
    """NaN and None both mean that the value is absent."""
    value = getattr(bar, name)
    return value if value == value else None
