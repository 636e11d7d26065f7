"""What the service knows of a symbol, beside its labelers' state."""

from msgspec import Struct

from streamlabel.schema import Bar
from streamlabel.service.inputs import Trade
from streamlabel.times import DAY

#: Earlier than any stamp.
NEVER = -(2**63)
_UNUSUAL = 10
# Until a symbol has shown its rhythm, it may be a series of yearly bars.
_FIRST_STEP = 400 * DAY


class Track(Struct, gc=False):
    """The last bar that counted, and what is needed to judge the next."""

    time: int = NEVER
    seq: int | None = None
    nth: int = 0
    close: float = 0.0
    bars: int = 0
    #: The stamps of its first bar, and of the one before its last.
    first: int = NEVER
    previous: int = NEVER
    #: The numbering senders, if any, of its last input and of what is held.
    sender: str = ""
    held_for: str = ""
    trade_time: int = NEVER
    trade_seq: int | None = None
    #: The longest step between two of its bars or trades, in days, rounded up.
    widest: int = 0
    #: The market's clock when the symbol was last heard from, or its own stamp if that was later.
    heard: int = NEVER
    #: Where it stood when it was closed. Nothing up to there counts again.
    floor: int = NEVER
    #: A bar or trade that leapt ahead, with its time in nanoseconds.
    held_bar: Bar | None = None
    held_trade: Trade | None = None
    #: Its bars or signals have carried features.
    featured: bool = False
    #: Its open windows have been reported as censored, because it seemed idle.
    reported: bool = False

    @property
    def held(self) -> Bar | Trade | None:
        return self.held_bar or self.held_trade

    @property
    def latest(self) -> int:
        return max(self.time, self.trade_time)

    def precedes(self, time: int, bar: Bar) -> bool:
        """Whether the bar, whose stamp is `time`, comes after this symbol's last."""
        if time != self.time:
            return time > self.time
        if bar.seq is not None and self.seq is not None:
            return bar.seq > self.seq
        return bar.nth > self.nth

    def may_have_had(self, time: int, bar: Bar) -> bool:
        """False if this stale bar cannot be one that counted."""
        if time == self.time:
            return (bar.seq, bar.nth) != (self.seq, self.nth)
        return self.first <= time <= self.previous

    def repeats(self, trade: Trade) -> bool:
        return trade.seq is not None and self.trade_seq is not None and trade.seq <= self.trade_seq

    def gravestone(self) -> "Track":
        """What is remembered of a closed symbol."""
        kept = ("time", "seq", "nth", "close", "first", "previous", "trade_time", "trade_seq")
        return Track(**{name: getattr(self, name) for name in kept}, floor=self.latest)

    def leaps(self, time: int, clock: int, max_jump: int) -> bool:
        """Whether neither the symbol's rhythm nor the market's progress explains this stamp."""
        step = time - self.latest
        unexplained = step - max(clock - self.heard, 0)
        usual = _UNUSUAL * self.widest * DAY or _FIRST_STEP
        return self.latest != NEVER and unexplained > max_jump and step > usual

    def note_step(self, step: int) -> None:
        self.widest = max(self.widest, -(-step // DAY))


class Saved(Struct):
    """A symbol as the state file holds it."""

    track: Track
    #: It is in memory. Otherwise it is closed or, if it still has snapshots, idle.
    live: bool
    #: By the name of the rules.
    snapshots: dict[str, bytes] = {}
    #: The bar that its trades have not finished yet.
    trades: bytes | None = None
