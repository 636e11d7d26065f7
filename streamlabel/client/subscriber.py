"""`subscribe`: each label once and in order, whatever the broker drops or repeats."""

import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Literal, overload

from streamlabel.client.follower import Follower
from streamlabel.errors import ConfigError
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.entries import Address, Entry, LoggedLabel, read_labels, read_mixed
from streamlabel.wire.errors import BrokerError, DeniedError, OffsetError
from streamlabel.wire.protocol import MAX_ASKED, Extent, Fetch, Span, Status, encode, read_reply
from streamlabel.wire.transport import Backoff, Link, Message

logger = logging.getLogger("streamlabel")

Offset = int | Literal["earliest"] | Mapping[str, int] | None


@overload
def subscribe(
    broker: str | BrokerSettings = ...,
    *,
    offset: Offset = ...,
    symbols: str | Iterable[str] | None = ...,
    name: str | None = ...,
    instance: str | None = ...,
    follow: bool = ...,
    reached: dict[str, int] | None = ...,
    windows: Literal[False] = ...,
) -> AsyncGenerator[LoggedLabel, None]: ...


@overload
def subscribe(
    broker: str | BrokerSettings = ...,
    *,
    offset: Offset = ...,
    symbols: str | Iterable[str] | None = ...,
    name: str | None = ...,
    instance: str | None = ...,
    follow: bool = ...,
    reached: dict[str, int] | None = ...,
    windows: bool,
) -> AsyncGenerator[Entry, None]: ...


def subscribe(
    broker: str | BrokerSettings = DEFAULT_BROKER,
    *,
    offset: Offset = None,
    symbols: str | Iterable[str] | None = None,
    name: str | None = None,
    instance: str | None = None,
    follow: bool = True,
    reached: dict[str, int] | None = None,
    windows: bool = False,
) -> AsyncGenerator[Entry, None]:
    """The labels of every service on the broker, or of one `instance`; each once, in order.

    `offset` is where to start: None for now, "earliest", the first offset wanted, or
    `{label.log: label.offset + 1}` to resume, which also notices a replaced state file.
    A dict given as `reached` is kept at such an offset, past labels that a filter left out too.
    With `follow=False` it ends once it has reached the labels that were there at its start.
    With `windows=True`, opened and censored windows come too, for symbols that have features.
    It waits for a broker or service that is down. Raises OffsetError if labels have expired.
    """
    settings = as_broker(broker)
    if instance is not None:
        settings = BrokerSettings(**{**dict(settings), "instance": instance})
    starts = offset.values() if isinstance(offset, Mapping) else [offset]
    if offset not in (None, "earliest") and not all(_is_offset(start) for start in starts):
        raise ConfigError("offset: must be a number from 0, 'earliest', or {log: number}")
    listed = None if symbols is None else [symbols] if isinstance(symbols, str) else list(symbols)
    return _Subscription(settings, offset, listed, name, windows).entries(
        follow, {} if reached is None else reached
    )


def _is_offset(value: object) -> bool:
    return hasattr(value, "__index__") and 0 <= value.__index__() < 2**63


class _Subscription:
    def __init__(
        self,
        broker: BrokerSettings,
        offset: Offset,
        symbols: list[str] | None,
        name: str | None,
        windows: bool,
    ) -> None:
        self._broker, self._offset, self._name, self._windows = broker, offset, name, windows
        self._symbols = None if symbols is None else set(symbols)
        # A longer list would not fit a request, so we take everything and filter it here.
        self._asked_symbols = symbols if symbols and len(symbols) <= MAX_ASKED else None
        self._read = read_mixed if windows else read_labels
        self._client = presence.new_name()
        self._ready: deque[Entry] = deque()
        self._followers: dict[str, Follower] = {}
        self._statuses: dict[str, Status] = {}
        self._subscribed: set[str] = set()
        self._warned: set[str] = set()
        #: We have waited for the broker, so any service that we meet may be newer than we are.
        self._has_waited = False

    async def entries(self, follow: bool, reached: dict[str, int]) -> AsyncGenerator[Entry, None]:
        self._ends, self._began = not follow, time.monotonic()
        backoff, has_connected = Backoff(), False
        while True:
            try:
                async with mqtt.connect(self._broker) as link:
                    self._subscribed.clear()
                    instance = self._broker.instance
                    filters = [topics.reply(instance, self._client), topics.status(instance)]
                    await link.subscribe(filters, qos=0)
                    backoff.reset()
                    has_connected, self._connected_at = True, time.monotonic()
                    while True:
                        await self._turn(link)
                        while self._ready:
                            if self._wants(entry := self._ready.popleft()):
                                yield entry
                            reached[entry.log] = entry.offset + 1
                        for follower in self._followers.values():
                            if follower.has_delivered and follower.next is not None:
                                reached[follower.log] = follower.next
                        if self._ends and self._has_caught_up():
                            return
            except BrokerError as error:
                if isinstance(error, DeniedError) and not has_connected:
                    raise
                self._has_waited = True
                await backoff.pause(error)

    def _wants(self, entry: Entry) -> bool:
        return Address(entry.name, entry.symbol).matches(self._name, self._symbols)

    def _has_caught_up(self) -> bool:
        has_met_all = time.monotonic() - self._connected_at > presence.SETTLE
        done = {name for name, follower in self._followers.items() if follower.has_caught_up}
        return has_met_all and bool(done) and done == self._statuses.keys()

    async def _turn(self, link: Link) -> None:
        followers = self._online_followers()
        deadlines = [f.deadline for f in followers.values() if f.deadline is not None]
        now = time.monotonic()
        await link.wait(max(min([*deadlines, now + presence.SETTLE]) - now, 0))
        for message in link.take():
            if status := presence.status_in(message):
                self._on_status(status, message.retained)
                await self._listen(link, status)
            else:
                self._on_entries(message)
        for _, refusal in link.take_answers():
            if refusal:
                self._warn(f"cannot ask the service for missed labels: {refusal}")
        for instance, follower in self._online_followers().items():
            if follower.should_ask(time.monotonic()):
                what = self._name, self._asked_symbols, self._windows
                request = Fetch(self._client, follower.next, *what)
                link.publish(topics.request(instance), encode(request))
        link.flush()
        if now - self._connected_at > presence.SILENCE and not self._statuses:
            self._warn(f"waiting for a service to start on {self._broker.address}")

    def _online_followers(self) -> dict[str, Follower]:
        return {name: f for name, f in self._followers.items() if self._statuses[name].online}

    async def _listen(self, link: Link, status: Status) -> None:
        symbols: Iterable[str | None] = self._asked_symbols or [None]
        filters = {topics.labels(status.labels_topic, self._name, symbol) for symbol in symbols}
        if self._windows:
            filters = {topics.windows(status.instance)}
        # The labels' offsets are our guarantee, so the broker need not confirm or queue them.
        await link.subscribe(sorted(filters - self._subscribed), qos=0)
        self._subscribed |= filters

    def _on_status(self, status: Status, retained: bool) -> None:
        seen_before = status.instance in self._statuses
        self._statuses[status.instance] = status
        if not status.online:
            if retained:
                self._warn(f"waiting for the service {status.instance!r}, which is offline")
            return
        if self._name is not None and self._name not in status.names:
            self._warn(f"{status.instance!r} runs {', '.join(status.names)}, but no {self._name!r}")
        extent = status.windows if self._windows else status.labels
        follower = self._followers.get(status.instance)
        if follower is None or follower.log != extent.log:
            if follower is not None and follower.has_delivered:
                raise _replaced(follower.log, extent.log)
            was_running = retained and not seen_before and not self._has_waited
            follower = self._followers[status.instance] = self._follow(status, extent, was_running)
        follower.on_extent(extent, time.monotonic())

    def _follow(self, status: Status, extent: Extent, was_running: bool) -> Follower:
        is_newer = status.uptime < time.monotonic() - self._began
        start = None if was_running else extent.started if is_newer else extent.resumed
        offset = self._offset
        if isinstance(offset, Mapping):
            for log in offset:
                if log != extent.log and log.partition(".")[0] == status.instance:
                    raise _replaced(log, extent.log)
            offset = offset.get(extent.log, "earliest")
        elif offset not in (None, 0, "earliest") and self._followers.keys() - {status.instance}:
            raise OffsetError(
                "several services share this broker, each with its own offsets: "
                "name an instance, or give the offset as {log: number}"
            )
        if offset is not None:
            start = 0 if offset == "earliest" else int(offset)
        by_name = self._name is not None and status.names != [self._name]
        follower = Follower(extent.log, start, self._ready, by_name or bool(self._asked_symbols))
        follower.from_earliest, follower.needs_answer = offset == "earliest", self._ends
        return follower

    def _on_entries(self, message: Message) -> None:
        _, purpose = topics.control(message.topic)
        span = read_reply(message.payload) if purpose == "reply" else None
        try:
            entries = self._read(span.entries if isinstance(span, Span) else message.payload)
        except (ValueError, RecursionError):
            self._warn("ignoring messages on the labels' topics that hold no labels")
            return
        log = span.log if isinstance(span, Span) else entries[0].log if entries else ""
        follower = self._followers.get(log.partition(".")[0])
        if follower is None or follower.log != log:
            return
        if isinstance(span, Span):
            follower.on_span(span, entries, time.monotonic())
        elif self._statuses[log.partition(".")[0]].online:
            follower.on_live(entries, time.monotonic())

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s", text)


def _replaced(old: str, new: str) -> OffsetError:
    return OffsetError(
        f"the log {old} has been replaced by {new}, so its offsets mean nothing now: "
        "the service has a new state file. Start again from 'earliest'"
    )
