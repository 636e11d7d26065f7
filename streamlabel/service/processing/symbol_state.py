"""What the service knows of a symbol, beside its engines' state."""

from bisect import insort
from enum import Enum
from typing import Any

from msgspec import Struct

from streamlabel.schema import BAR_COLUMNS, QUOTES, Bar
from streamlabel.times import DAY
from streamlabel.wire.items import Trade

#: Earlier than any stamp.
EARLIEST = -(2**63)
#: What a bar's sender says about it. The service may set `after_gap` too.
OWN_VALUES = tuple(name for name in BAR_COLUMNS if name != "after_gap")
PRICES = ("open", "high", "low", "close", *QUOTES)
#: A symbol is taken to send forming candles until so many bars in a row have not been revised.
_FORMING_BARS = 10
_MAX_MISSING = 100
#: A refused bar that is this far ahead of one that follows it had a stray stamp.
_STRAY = 30 * DAY


class Phase(Enum):
    #: Nothing is known of it.
    NEW = "new"
    #: It is in memory.
    LIVE = "live"
    #: The others have moved on without it. Its windows have been reported as censored, but its
    #: engines' state is stored. If its feed only lagged it carries on, so its labels depend on its
    #: own bars alone, however the symbols were interleaved.
    IDLE = "idle"
    #: Only the place where it stopped is stored, so that no old bar counts again.
    CLOSED = "closed"

    @classmethod
    def _missing_(cls, value: object) -> "Phase | None":
        return cls.LIVE if value == "holding" else None  # as 0.2.0 stored it


class Held(Struct, omit_defaults=True, gc=False):
    """A bar or a trade that waits at the gate. Times are in nanoseconds."""

    bar: Bar | None = None
    trade: Trade | None = None
    #: The numbering sender, if any, that can confirm it.
    sender: str = ""
    #: When its first version came, by the wall clock. Earlier releases left 0: it is not timed.
    came: int = 0
    #: Its sender has said in so many words that it is finished.
    closed: bool = False
    #: How many that came later belong before it.
    passed: int = 0

    @classmethod
    def of(cls, item: Bar | Trade, sender: str, now: int) -> "Held":
        if isinstance(item, Bar):
            return cls(item, None, sender, now, item.closed is True)  # see `inputs.SentBar`
        return cls(None, item, sender, now)

    @property
    def item(self) -> Bar | Trade:
        return self.bar or self.trade  # type: ignore[return-value]

    @property
    def time(self) -> int:
        return (self.bar or self.trade).time  # type: ignore[union-attr, return-value]

    @property
    def place(self) -> tuple[int, int]:
        """What its symbol's items are in order of."""
        seq = self.item.seq
        if seq is None:
            seq = self.bar.nth if self.bar else 0
        return self.time, seq

    def is_version_of(self, other: "Held") -> bool:
        """Trades without a `seq` may share a stamp and a price, and still be two."""
        if self.bar and other.bar:
            return order(self.bar, other.bar) == 0
        return self.item.seq is not None and self.trade == other.trade

    def is_numbered_after(self, other: "Held") -> bool:
        return None not in (self.item.seq, other.item.seq) and self.place[1] > other.place[1]


class InputState(Struct, omit_defaults=True, gc=False):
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
    trade_seq: int | None = None
    #: No bar stamped at or before this is still to come.
    complete: int = EARLIEST
    #: A clock that says so of a later time, and applies once the bars that it covers have settled.
    promised: int = EARLIEST
    #: The numbering sender, if any, of its last input.
    sender: str = ""
    #: The longest step between two of its bars or trades, in days, rounded up.
    widest: int = 0
    #: The shortest step between two of its bars, or 0.
    shortest: int = 0
    #: The latest revision of what was then its newest bar.
    revision: Bar | None = None
    #: The stamp of the latest bar whose prices were revised while it was the newest.
    repriced: int = EARLIEST
    #: For so many more bars it is taken to send forming candles.
    forming: int = 0
    #: In order, the stamps of refused or unfinished bars after its last. Each is a hole, unless
    #: a sound bar takes its place.
    missing: list[int] = []
    #: The stamps of late bars that belonged just before what was then its last.
    late: tuple[int, ...] = ()
    #: The market's clock when the symbol was last heard from, or its own stamp if that was later.
    heard: int = EARLIEST
    #: Its queue at the gate, in order of place.
    held: list[Held] = []
    #: Its bars or signals have carried features.
    featured: bool = False
    #: Its open windows have been reported as censored, because it seemed idle.
    reported: bool = False
    #: The file is a restored backup, so input that counted after its last may have been lost.
    restored: bool = False
    #: The ids of windows that a repair has opened again, though they have had their labels.
    settled: tuple[str, ...] = ()
    #: The stamp of its last bar whose labels another instance has published.
    warmed: int = EARLIEST

    @property
    def has_windows(self) -> bool:
        """Whether its engines have state for it, in memory or stored."""
        return self.phase not in (Phase.NEW, Phase.CLOSED)

    @property
    def has_past(self) -> bool:
        """False if nothing has counted since it was new or closed."""
        return self.bars > 0 or (self.has_windows and self.trade_time != EARLIEST)

    @property
    def is_plain(self) -> bool:
        """Whether a bar that passes the gate needs nothing but to be labelled."""
        needs_care = self.featured or self.reported or self.restored or self.forming
        return self.bars > 0 and not (needs_care or self.settled)

    @property
    def latest(self) -> int:
        return max(self.time, self.trade_time)

    @property
    def overtakers(self) -> tuple[int, ...]:
        """The stamps of the bars that came after its last, and belong just before that."""
        return tuple(time for time in self.late if self.previous < time < self.time)

    def precedes(self, item: Bar | Trade) -> bool:
        """Whether the bar or trade comes after this symbol's last."""
        time: int = item.time  # type: ignore[assignment]
        if isinstance(item, Bar):
            if time != self.time or self.last is None:
                return time > self.time
            return order(item, self.last) > 0
        if self.has_had(item) or time <= self.complete:
            return False
        if time == self.trade_time:
            # Trades may share a stamp, but one without a seq cannot bring a closed symbol back.
            return item.seq is not None or self.has_windows
        return time > self.trade_time

    def is_resumed_by(self, sender: str) -> bool:
        """Whether it is a new numbering sender, which may go over old ground."""
        return sender not in ("", self.sender)

    def is_in_place_of_last(self, bar: Bar) -> bool:
        return self.last is not None and order(bar, self.last) == 0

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

    def note_revision(self, bar: Bar, before: int, is_repriced: bool) -> None:
        """Its newest bar is revised, and the one before that has this stamp.

        Two revisions of prices with no other bar between them, or one of its first bar, show
        forming candles. Any revision shows that they still are.
        """
        if self.forming or (is_repriced and self.repriced >= before):
            self.forming = _FORMING_BARS + 1
        if is_repriced:
            self.repriced = int(bar.time)
        self.revision = bar

    def note_missing(self, time: int) -> None:
        if time > self.time and time not in self.missing:
            insort(self.missing, time)
            del self.missing[_MAX_MISSING:-1]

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
        if step > self.widest * DAY:
            self.widest = -(-step // DAY)
        if 0 < step < self.shortest or not self.shortest:
            self.shortest = step

    def close(self, back_to: int | None = None) -> None:
        """Keep only where it stopped, or that it goes on from an earlier time."""
        if back_to is not None and self.time > back_to:
            self.last = None
            self.time = self.previous
            self.first = min(self.first, self.previous)
        if back_to is not None and self.trade_time > back_to:
            self.trade_time = back_to - 1
            self.trade_seq = None
        self.phase = Phase.CLOSED
        self.bars = 0
        self.widest = 0
        self.shortest = 0
        self.missing = []
        self.heard = EARLIEST
        self.complete = EARLIEST
        self.promised = EARLIEST
        self.held = []
        self.featured = False
        self.reported = False
        self.restored = False
        self.settled = ()


class StoredSymbol(Struct, omit_defaults=True):
    """A symbol as the state file holds it."""

    state: InputState
    #: Its engines' state, by the name of the rules.
    snapshots: dict[str, bytes] = {}
    #: The bar that its trades have not finished yet.
    trades: bytes | None = None


def order(bar: Bar, other: Bar) -> int:
    """Above 0 if the bar comes after the other, and 0 if they are versions of one bar."""
    if bar.time != other.time:
        return int(bar.time) - int(other.time)
    if bar.seq is not None and other.seq is not None:
        return bar.seq - other.seq
    return bar.nth - other.nth


def are_alike(bar: Bar, other: Bar, names: tuple[str, ...] = OWN_VALUES) -> bool:
    """Whether two versions of a bar say the same."""
    return all(_value(bar, name) == _value(other, name) for name in names if name != "seq")


def _value(bar: Bar, name: str) -> Any:
    """NaN and None both mean that the value is absent."""
    value = getattr(bar, name)
    return value if value == value else None
