"""What the service and its clients tell each other, beside bars and labels."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamlabel.schema import Count

#: The service publishes its status at least this often, in seconds.
HEARTBEAT = 1.0
#: A request names at most this many symbols, so that it and its answer fit a message.
MAX_ASKED = 150

#: The `problem` in a last will.
LOST = "the connection to the broker was lost"
#: The `problem` in the last status of a service that was told to stop.
STOPPED = "stopped"

#: A numbered message by which a sender confirms its bars that are held.
CONFIRM = b"[]"

ClientName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]


class ServiceCounts(Struct):
    """What has happened since the process started."""

    messages: int = 0
    bars: int = 0
    trades: int = 0
    signals: int = 0
    labels: int = 0
    censored: int = 0
    refused: int = 0
    #: Repeats, redeliveries, unfinished bars and retained messages.
    skipped: int = 0
    #: Other versions of bars that had come before. They are among the skipped.
    revisions: int = 0
    commits: int = 0
    connections: int = 0
    #: Times that the broker had forgotten our session, and with it any bars queued there.
    sessions_lost: int = 0
    publishes_denied: int = 0


class Origin(Struct, frozen=True):
    """A process, and the log's end at its start. An offset beyond it shows an older state file."""

    run: str
    end: int


class Extent(Struct):
    """A log holds the offsets from `first` up to, but without, `end`."""

    log: str
    first: int
    end: int
    #: The broker has confirmed every entry before this offset.
    published: int
    #: Where publishing resumed when this process started, and when this connection did.
    started: int
    resumed: int
    origin: Origin
    #: Its names before it was restored from backups, each with the offset at which they part.
    ancestors: dict[str, int] = {}


class Unlabelled(Struct):
    """A symbol that loses most of its windows, or most of its bars."""

    symbol: str
    #: The rules under which its windows are censored, or None if its bars are refused.
    name: str | None
    #: The commonest reason for that, as in the metrics.
    reason: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.symbol!r} goes without labels, as {self.cause}. {self.remedy}"


class Status(Struct, kw_only=True):
    """The retained message on the status topic. The last will is one with `online` false."""

    instance: str
    online: bool
    #: Differs between any two processes.
    run: str
    #: The number of the replica's folder that it writes to; 0 without a replica.
    term: int = 0
    time: str
    #: Seconds since the process started.
    uptime: float
    #: Seconds since it connected to the broker.
    connected: float = 0.0
    #: Why the service is not healthy, if it is not.
    problem: str | None = None
    #: The first few symbols that go without labels, and how many do.
    unlabelled: list[Unlabelled] = []
    unlabelled_symbols: int = 0
    names: list[str]
    #: These settings of each of the rules in `names`. A replay cleans its bars to suit them.
    returns: list[str] = []
    events: list[str] = []
    session: list[str | None] = []
    stamped: list[str] = []
    #: By name, JSON of the settings that are not the defaults. A learner holds its own to them.
    rules: dict[str, str] = {}
    #: Whether the learners' log has the bars.
    log_bars: bool = False
    prefix: str
    #: The symbols that it takes. None for all, or for more than fit a status.
    owns: frozenset[str] | None = None
    labels_topic: str
    labels: Extent
    #: The log that `subscribe(windows=True)` follows.
    windows: Extent
    symbols: int
    open_windows: int
    #: Bars and trades that wait at the gate.
    held: int
    counts: ServiceCounts

    @property
    def end(self) -> int:
        """How many labels the service has ever logged."""
        return self.labels.end

    @property
    def is_last_will(self) -> bool:
        """Then its figures are from when the service connected, and not from when it ended."""
        return self.problem == LOST

    def warnings(self) -> list[str]:
        """A line for each symbol that goes without labels, as far as they are named."""
        lines = list(map(str, self.unlabelled))
        if more := self.unlabelled_symbols - len({one.symbol for one in self.unlabelled}):
            lines.append(f"{more:,} more symbols go without labels: see status --symbols")
        return lines


class Reached(Struct, frozen=True):
    """A symbol's last bar that counted in the service."""

    #: Nanoseconds since 1970, UTC.
    time: int
    seq: int | None
    close: float


class Fetch(Struct, tag="fetch"):
    """Asks for labels from `offset` on; with none, only where the log ends."""

    client: ClientName
    offset: Count | None
    name: str | None = None
    symbols: list[str] | None = None
    windows: bool = False


class Locate(Struct, tag="locate"):
    """Asks where some symbols have stopped."""

    client: ClientName
    ticket: Count
    symbols: Annotated[list[str], Meta(max_length=MAX_ASKED)]


class ListSymbols(Struct, tag="symbols"):
    """Asks for the symbols that follow `after` in order, as many as fit one answer."""

    client: ClientName
    ticket: Count
    after: str = ""


class ListWindows(Struct, tag="windows"):
    """Asks for a symbol's open windows, under one set of rules or all."""

    client: ClientName
    ticket: Count
    symbol: str
    name: str | None = None


class Refused(Struct):
    """How many of a symbol's items were refused, and a recent reason."""

    count: int
    reason: str


class SymbolStatus(Struct, kw_only=True):
    """A symbol under one set of rules. Its counts are since it came into this process's memory."""

    symbol: str
    name: str
    #: Its last bar's stamp, the seconds since that, and its close. None without a bar.
    time: str | None = None
    age: float | None = None
    close: float | None = None
    #: It has left memory, since the others have moved on by `max_idle`.
    idle: bool = False
    #: Bars since it last started afresh.
    bars: int = 0
    #: None while it warms up.
    volatility: float | None = None
    open_windows: int = 0
    #: How many labels were +1, -1 and 0.
    classes: tuple[int, int, int] = (0, 0, 0)
    #: Its bars and trades that wait at the gate, and how many other versions of bars have come.
    held: int = 0
    revisions: int = 0
    #: What else is worth knowing, such as that it is taken to send forming candles.
    notes: list[str] = []
    refused: Refused | None = None
    unlabelled: Unlabelled | None = None


class OpenWindow(Struct, kw_only=True):
    """A `Window`, with its start as text, and None for a barrier that is off."""

    symbol: str
    name: str
    start: str
    nth: int
    bars: int
    side: int
    entry: float | None
    upper: float | None
    lower: float | None
    volatility: float | None


class Listed(Struct, tag="listed"):
    """Answers `ListSymbols` or `ListWindows`."""

    ticket: int
    symbols: list[SymbolStatus] = []
    windows: list[OpenWindow] = []
    #: Why there is no answer, such as a symbol that the service does not have.
    problem: str | None = None


class Span(Struct, tag="span"):
    """Answers `Fetch`: every wanted label from offset `start` up to, but without, `stop`."""

    log: str
    start: int
    stop: int
    #: The bounds of the log.
    first: int
    end: int
    origin: Origin
    #: No further span follows for this request.
    last: bool
    entries: msgspec.Raw


class Located(Struct, tag="located"):
    ticket: int
    positions: dict[str, Reached]


class Progress(Struct, tag="progress"):
    """What has become of one sender's messages. All of it is committed."""

    #: The last message that was taken.
    number: int = 0
    #: Items that the labeler took.
    counted: int = 0
    #: Items that the service already had.
    skipped: int = 0
    refused: int = 0
    #: Items whose symbol belongs to another instance or, in a total, to none.
    unowned: int = 0
    #: Items that wait, such as for a missing bar or under `settle`. A `flush` ends that.
    held: int = 0
    #: Why the latest refused item was refused.
    reason: str | None = None
    #: Those of the counted bars that have filled holes.
    repaired: int = 0

    @classmethod
    def total(cls, answers: "list[Progress]", items: int) -> "Progress":
        """Over all instances, of a sender that has sent so many `items`."""
        total = cls()
        for answer in answers:
            total.number = max(total.number, answer.number)
            total.counted += answer.counted
            total.repaired += answer.repaired
            total.skipped += answer.skipped
            total.refused += answer.refused
            total.held += answer.held
            total.unowned = max(total.unowned, answer.unowned)
            total.reason = total.reason or answer.reason
        unclaimed = items - total.counted - total.skipped - total.refused - total.held
        total.unowned = min(total.unowned, max(unclaimed, 0))
        return total


class ReplyPart(Struct, tag="part"):
    """A piece of a reply that is too large for one message."""

    #: The same for all pieces of one reply.
    reply: int
    place: int
    last: bool
    content: bytes


class Refusal(Struct):
    """How many items of one message were refused, and the first few reasons."""

    topic: str
    count: int
    reasons: list[str]


Request = Fetch | Locate | ListSymbols | ListWindows
Reply = Span | Located | Listed | Progress

encode = msgspec.json.Encoder().encode
_statuses = msgspec.json.Decoder(Status)
_requests = msgspec.json.Decoder(Request)
_replies = msgspec.json.Decoder(Reply | ReplyPart)
_reply_numbers = count()
_PART_OVERHEAD = 100


def _read(decoder: msgspec.json.Decoder[Any], payload: bytes) -> Any:
    try:
        return decoder.decode(payload)
    except (ValueError, RecursionError):
        return None


def read_status(payload: bytes) -> Status | None:
    return _read(_statuses, payload)  # type: ignore[no-any-return]


def read_request(payload: bytes) -> Request | None:
    return _read(_requests, payload)  # type: ignore[no-any-return]


def reply_payloads(answer: object, limit: int) -> Iterator[bytes]:
    """The answer as messages of at most `limit` bytes: usually one."""
    whole = encode(answer)
    if len(whole) <= limit:
        yield whole
        return
    size = (limit - _PART_OVERHEAD) // 4 * 3  # JSON holds bytes in base 64
    number = next(_reply_numbers)
    for place, start in enumerate(range(0, len(whole), size)):
        yield encode(
            ReplyPart(number, place, start + size >= len(whole), whole[start : start + size])
        )


class ReplyReader:
    """Reads replies, and joins those that come in parts. Of a lost one, the client asks again."""

    def __init__(self) -> None:
        self._parts: dict[str, list[ReplyPart]] = {}

    def read(self, instance: str, payload: bytes) -> Reply | None:
        reply: Reply | ReplyPart | None = _read(_replies, payload)
        if not isinstance(reply, ReplyPart):
            return reply
        parts = self._parts.pop(instance, [])
        if not parts or parts[0].reply != reply.reply:
            parts = []
        if reply.place != len(parts):
            return None
        parts.append(reply)
        if reply.last:
            return self.read(instance, b"".join(part.content for part in parts))
        self._parts[instance] = parts
        return None
