"""What the service and its clients tell each other, beside bars and labels."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamlabel.schema import Count
from streamlabel.wire.errors import OffsetError

#: The service publishes its status at least this often, in seconds.
HEARTBEAT = 1.0
#: A request names at most this many symbols, so that it and its answer fit a message.
MAX_ASKED = 150

#: A numbered message by which a sender confirms its bars that are held.
CONFIRM = b"[]"

ClientName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]


class Counts(Struct):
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
    commits: int = 0
    connections: int = 0
    #: Times that the broker had forgotten our session, and with it any bars queued there.
    sessions_lost: int = 0
    publishes_denied: int = 0


class Origin(Struct, frozen=True):
    """A process, and where it found the log to end. Whoever had read further, read another past."""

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


class Status(Struct, kw_only=True):
    """The retained message on the status topic. The last will is one with `online` false."""

    instance: str
    online: bool
    #: Differs between any two processes.
    run: str
    time: str
    #: Seconds since the process started.
    uptime: float
    #: Why the service is not healthy, if it is not.
    problem: str | None = None
    names: list[str]
    prefix: str
    labels_topic: str
    labels: Extent
    #: The log that `subscribe(windows=True)` follows.
    windows: Extent
    symbols: int
    open_windows: int
    #: Bars that leapt ahead and wait for their symbol's next.
    held: int
    counts: Counts

    @property
    def end(self) -> int:
        """How many labels the service has ever logged."""
        return self.labels.end


class Reached(Struct, frozen=True):
    """A symbol's last bar that counted."""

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
    counted: int = 0
    #: Items from a stretch of time that the service already had.
    skipped: int = 0
    refused: int = 0
    #: Items whose symbol belongs to another instance or, in a total, to none.
    unowned: int = 0
    #: Bars that leapt ahead, and wait for their symbol's next or for CONFIRM.
    held: int = 0
    #: Why the latest refused item was refused.
    reason: str | None = None

    @classmethod
    def total(cls, answers: "list[Progress]", items: int) -> "Progress":
        """Over all instances, each of which was sent the same `items`."""
        sums = ("counted", "skipped", "refused", "held")
        return cls(
            number=min((answer.number for answer in answers), default=0),
            unowned=max(items - sum(items - answer.unowned for answer in answers), 0),
            reason=next((answer.reason for answer in answers if answer.reason), None),
            **{name: sum(getattr(answer, name) for answer in answers) for name in sums},
        )


class Refusal(Struct):
    """How many items of one message were refused, and the first few reasons."""

    topic: str
    count: int
    reasons: list[str]


encode = msgspec.json.Encoder().encode
_statuses = msgspec.json.Decoder(Status)
_requests = msgspec.json.Decoder(Fetch | Locate)
_replies = msgspec.json.Decoder(Span | Located | Progress)


def _read(decoder: msgspec.json.Decoder[Any], payload: bytes) -> Any:
    try:
        return decoder.decode(payload)
    except (ValueError, RecursionError):
        return None


def read_status(payload: bytes) -> Status | None:
    return _read(_statuses, payload)  # type: ignore[no-any-return]


def read_request(payload: bytes) -> Fetch | Locate | None:
    return _read(_requests, payload)  # type: ignore[no-any-return]


def read_reply(payload: bytes) -> Span | Located | Progress | None:
    return _read(_replies, payload)  # type: ignore[no-any-return]


def check_offset(offset: int, log: str, first: int, end: int) -> None:
    if offset < first:
        raise OffsetError(
            f"offset {offset} has expired: the log {log} now starts at {first}. "
            "Resume from there or from 'earliest', and consider raising retention_mb"
        )
    if offset > end:
        raise OffsetError(
            f"offset {offset} is beyond the log {log}, which ends at {end}: "
            "it was saved from another state file, or this one was restored from an older copy"
        )
