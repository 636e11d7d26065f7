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

from bisect import insort
from enum import Enum

from msgspec import Struct

from streamlabel.schema import BAR_COLUMNS, Bar
from streamlabel.times import DAY
from streamlabel.wire.items import Trade

#: Earlier than any stamp.
EARLIEST = -(2**63)
#: What a bar's sender says about it. The service may set `after_gap` too.
OWN_VALUES = tuple(name for name in BAR_COLUMNS if name != "after_gap")
#: After this many equal steps, one of up to `_SHORT_SKIP` times their length looks like a hole.
_STEADY = 16
_SHORT_SKIP = 4
#: A feed that has skipped bars for good needs this many more, so that few do wait in vain.
_SKIP_PENALTY = 100
_MAX_MISSING = 100
#: A refused bar that is this far ahead of one that follows it had a stray stamp.
_STRAY = 30 * DAY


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
    #: How many that came later belong before it.
    passed: int = 0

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

    @property
    def place(self) -> tuple[int, int]:
        """What its symbol's items are in order of."""
        seq = self.item.seq
        if seq is None:
            seq = self.bar.nth if self.bar else 0
        return self.time, seq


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
    #: The usual step between its bars, and how many in a row have kept to it.
    rhythm: int = 0
    steady: int = 0
    #: In order, the stamps of refused bars after its last. Each is a hole, unless it comes again.
    missing: list[int] = []
    #: The market's clock when the symbol was last heard from, or its own stamp if that was later.
    heard: int = EARLIEST
    #: In order of their places.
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
        needs_care = self.held or self.missing or self.featured or self.reported or self.restored
        return self.bars > 0 and not needs_care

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
        names = ("close",) if self.time == self.close_only else OWN_VALUES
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

    def breaks_rhythm(self, step: int) -> bool:
        return self.steady >= _STEADY and self._is_short_skip(step)

    def _is_short_skip(self, step: int) -> bool:
        return self.rhythm < step <= _SHORT_SKIP * self.rhythm and step % self.rhythm == 0

    def note_odd_step(self, step: int) -> None:
        """One that is not the rhythm. A long pause that ends on the beat changes nothing."""
        if self._is_short_skip(step):
            self.steady = -_SKIP_PENALTY
        elif not (0 < self.rhythm < step and step % self.rhythm == 0):
            self.rhythm = step
            self.steady = 0

    def note_missing(self, time: int) -> None:
        if time > self.time and time not in self.missing:
            insort(self.missing, time)
            del self.missing[_MAX_MISSING:-1]
        elif self.previous < time < self.time and self.steady < 0:
            self.steady = _STEADY  # it had not skipped this bar after all

    def pass_missing(self, time: int) -> None:
        """A bar with this stamp has counted."""
        self.missing = [stamp for stamp in self.missing if 0 < stamp - time <= _STRAY]

    def has_lost_bars_before(self, bar: Bar) -> bool:
        """Whether one was refused, or the symbol was closed, since its last bar."""
        if not self.bars:
            return self.time != EARLIEST
        is_passed = bool(self.missing) and self.missing[0] < int(bar.time)
        return is_passed and not self.is_next_in_seq(bar)

    def note_step(self, step: int) -> None:
        self.widest = max(self.widest, -(-step // DAY))

    def close(self) -> None:
        """Keep only where it stopped."""
        self.move(Event.CLOSE)
        self.bars = 0
        self.widest = 0
        self.rhythm = 0
        self.steady = 0
        self.missing = []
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
