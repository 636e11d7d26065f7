"""`subscribe`: each label once and in order, whatever the broker drops or repeats."""

import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Literal, overload

from streamlabel.client.follower import LogFollower
from streamlabel.errors import ConfigError
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.entries import Address, Entry, LoggedLabel, read_labels, read_mixed
from streamlabel.wire.errors import OffsetError
from streamlabel.wire.offsets import instance_of, resume_at
from streamlabel.wire.protocol import MAX_ASKED, Extent, Fetch, ReplyReader, Span, Status, encode
from streamlabel.wire.reconnect import Reconnector
from streamlabel.wire.transport import Link, Message

logger = logging.getLogger("streamlabel")

_ASKS_BEFORE_WARNING = 3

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

    It waits for a broker or service that is down.

    Args:
        broker: A URL, or `BrokerSettings` for TLS files and passwords.
        offset: Where to start: None for now, "earliest", the first offset wanted, or
            `{label.log: label.offset + 1}` to resume, which also notices a replaced state file.
        symbols: Only the labels of these symbols.
        name: Only the labels of this set of rules.
        instance: Only the labels of this service.
        follow: With False, it ends at the labels that were there at its start.
        reached: A dict that is kept at the `offset` to resume from, past filtered labels too.
        windows: With True, opened and censored windows come too, for symbols that have features.

    Raises:
        OffsetError: The labels have expired, or the log was replaced or restored beneath `offset`.
        DeniedError: The broker refuses the first login.
    """
    settings = as_broker(broker, instance)
    starts = offset.values() if isinstance(offset, Mapping) else [offset]
    if offset not in (None, "earliest") and not all(_is_offset(start) for start in starts):
        raise ConfigError("offset: must be a number from 0, 'earliest', or {log: number}")
    if isinstance(symbols, str):
        symbols = [symbols]
    listed = None if symbols is None else list(symbols)
    if reached is None:
        reached = {}
    return _Subscription(settings, offset, listed, name, windows, follow).entries(reached)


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
        follow: bool,
    ) -> None:
        self._broker = broker
        self._offset = offset
        self._name = name
        self._windows = windows
        self._ends = not follow
        self._symbols = None if symbols is None else set(symbols)
        # A longer list would not fit a request, so we take everything and filter it here.
        self._asked_symbols = symbols if symbols and len(symbols) <= MAX_ASKED else None
        self._read = read_mixed if windows else read_labels
        self._client = presence.new_name()
        self._ready: deque[Entry] = deque()
        self._followers: dict[str, LogFollower] = {}
        self._statuses: dict[str, Status] = {}
        self._subscribed: set[str] = set()
        self._warned: set[str] = set()
        self._replies = ReplyReader()
        self._reconnector = Reconnector()
        #: How long after connecting we have heard of every service.
        self._discovery = presence.SETTLE if broker.instance else presence.DISCOVERY

    async def entries(self, reached: dict[str, int]) -> AsyncGenerator[Entry, None]:
        self._began = time.monotonic()
        while True:
            async with self._reconnector, mqtt.connect(self._broker) as link:
                await self._on_connected(link)
                while True:
                    await self._turn(link)
                    while self._ready:
                        entry = self._ready.popleft()
                        if self._wants(entry):
                            yield entry
                        reached[entry.log] = entry.offset + 1
                    for follower in self._followers.values():
                        if follower.has_delivered and follower.next is not None:
                            reached[follower.log] = follower.next
                    if self._ends and self._has_caught_up():
                        return

    async def _on_connected(self, link: Link) -> None:
        self._subscribed.clear()
        instance = self._broker.instance
        await link.subscribe([topics.reply(instance, self._client), topics.status(instance)], qos=0)
        self._reconnector.connected()
        self._connected_at = time.monotonic()

    def _wants(self, entry: Entry) -> bool:
        return Address(entry.name, entry.symbol).matches(self._name, self._symbols)

    def _has_caught_up(self) -> bool:
        has_met_all = time.monotonic() - self._connected_at > self._discovery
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
                if follower.unanswered > _ASKS_BEFORE_WARNING:
                    self._warn(
                        f"{instance!r} does not answer: it may be working through a backlog. "
                        "Or, if the broker limits the size of a message, set the service's "
                        "--packet-bytes below that"
                    )
                request = Fetch(
                    self._client, follower.next, self._name, self._asked_symbols, self._windows
                )
                link.publish(topics.request(instance), encode(request))
        link.flush()
        if now - self._connected_at > presence.SILENCE and not self._statuses:
            self._warn(f"waiting for a service to start on {self._broker.address}")

    def _online_followers(self) -> dict[str, LogFollower]:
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
        if retained:
            self._discovery = presence.SETTLE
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
            offset = self._offset
            if follower is not None and follower.has_delivered and follower.next is not None:
                offset = {follower.log: follower.next}
            # After a wait for the broker, any service may be newer than we are.
            is_first_word = not seen_before and not self._reconnector.cause
            is_older = retained or status.connected > time.monotonic() - self._began
            follower = self._follow(status, extent, offset, is_first_word and is_older)
            self._followers[status.instance] = follower
        follower.on_extent(extent, time.monotonic())

    def _follow(
        self, status: Status, extent: Extent, offset: Offset, was_running: bool
    ) -> LogFollower:
        is_bare = not isinstance(offset, Mapping) and offset not in (None, 0, "earliest")
        if is_bare and self._followers.keys() - {status.instance}:
            raise OffsetError(
                "several services share this broker, each with its own offsets: "
                "name an instance, or give the offset as {log: number}"
            )
        start = None
        if offset is not None and not isinstance(offset, str):
            start = resume_at(offset, extent.log, extent.ancestors)
        from_earliest = offset is not None and start is None
        if offset is not None:
            start = int(start or 0)
        elif not was_running:
            is_newer = status.uptime < time.monotonic() - self._began
            start = extent.started if is_newer else extent.resumed
        by_name = self._name is not None and status.names != [self._name]
        follower = LogFollower(extent.log, start, self._ready, by_name or bool(self._asked_symbols))
        follower.from_earliest = from_earliest
        follower.needs_answer = self._ends
        return follower

    def _on_entries(self, message: Message) -> None:
        instance, purpose = topics.control(message.topic)
        if purpose == "reply":
            span = self._replies.read(instance, message.payload)
            if isinstance(span, Span) and (follower := self._follower_of(span.log)):
                follower.on_span(span, self._read(span.entries), time.monotonic())
            return
        try:
            entries = self._read(message.payload)
        except (ValueError, RecursionError):
            self._warn("ignoring messages on the labels' topics that hold no labels")
            return
        follower = self._follower_of(entries[0].log) if entries else None
        if follower is not None and self._statuses[instance_of(follower.log)].online:
            follower.on_live(entries, time.monotonic())

    def _follower_of(self, log: str) -> LogFollower | None:
        follower = self._followers.get(instance_of(log))
        if follower is None or follower.log != log:
            return None
        return follower

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s", text)
