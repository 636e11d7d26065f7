"""Sends bars no faster than the service commits them, and again if they go missing.

Each message has a number in its topic. The service takes them in that order only, and answers with
the last that it has committed. A few are in flight at a time, so no broker's queue overflows.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, islice
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import replace

from streamlabel.errors import ConfigError, InputError
from streamlabel.schema import Bar
from streamlabel.times import to_nanoseconds
from streamlabel.wire import entries, mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import BrokerError, DeniedError, ServiceError
from streamlabel.wire.items import Close, Signal, Trade
from streamlabel.wire.protocol import (
    CONFIRM,
    MAX_ASKED,
    Locate,
    Located,
    Progress,
    Reached,
    Status,
    encode,
    read_reply,
)
from streamlabel.wire.stamps import stamp_text
from streamlabel.wire.transport import Backoff, Link, Message

logger = logging.getLogger("streamlabel")

WINDOW = 16
FIRST_RETRY, LONGEST_RETRY = 1.0, 8.0
_TICK = 0.25
_ITEMS_AT_ONCE = 5000

Item = Bar | Trade | Signal | Close


def _unwrap(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's numbers and arrays have
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


_encode = msgspec.json.Encoder(enc_hook=_unwrap).encode


def _with_wire_time(item: Item) -> Item:
    if item.time is None or isinstance(item.time, str | float):
        return item
    stamp = item.time if type(item.time) is int else to_nanoseconds(item.time)
    return replace(item, time=stamp_text(stamp))


def pack(items: Iterable[Item], limit: int) -> Iterable[bytes]:
    """JSON arrays of at most `limit` bytes. An integer time is taken as nanoseconds."""
    remaining = iter(items)
    while some := list(islice(remaining, _ITEMS_AT_ONCE)):
        try:
            lines = [_encode(_with_wire_time(item)) for item in some]
        except (TypeError, UnicodeEncodeError) as error:
            raise InputError(f"an item cannot be sent as JSON: {error}") from None
        yield from map(entries.as_array, entries.runs(lines, limit))


class Publisher:
    """Paced by every service on the broker, or by the one that the settings name as `instance`.

    It waits for a broker or service that is down: for ever, or `patience` seconds without progress,
    after which it raises ServiceError. Leaving the block waits until everything is committed.
    """

    def __init__(
        self, broker: str | BrokerSettings = DEFAULT_BROKER, *, patience: float | None = None
    ) -> None:
        self._broker, self._patience = as_broker(broker), patience
        self._name = presence.new_name()
        self._link: Link | None = None
        self._services: dict[str, Status] = {}
        self._progress: dict[str, Progress] = {}
        #: The kind and payload of each message from number `_oldest` on.
        self._unconfirmed: deque[tuple[str, bytes]] = deque()
        self._oldest, self._sent, self._items = 1, 0, 0
        #: What the broker has not confirmed yet. On a slow link, it is not lost but under way.
        self._on_the_wire: set[int] = set()
        self._tickets = count()
        self._questions: dict[int, tuple[Locate, dict[str, Located]]] = {}
        self._retry, self._retry_at = FIRST_RETRY, 0.0
        self._changed, self._turn = asyncio.Event(), asyncio.Lock()
        self._obstacle = f"cannot connect to {self._broker.address}"

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._keep_connected())
        self._task.add_done_callback(lambda _: self._changed.set())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                await self.flush()
        finally:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def send(self, bars: Iterable[Bar]) -> None:
        """Each bar must name its symbol. Those that the service already has are skipped."""
        await self._send("bars", bars)

    async def send_trades(self, trades: Iterable[Trade]) -> None:
        await self._send("trades", trades)

    async def signal(self, signal: Signal) -> None:
        await self._send("signals", [signal])

    async def close_symbol(self, symbol: str, reason: Literal["closed", "gap"] = "closed") -> None:
        """Censor the symbol's open windows. Its next bar starts it afresh."""
        await self._send("close", [Close(symbol=symbol, reason=reason)])

    async def flush(self) -> Progress:
        """Wait until all that was sent is committed, and say what became of it.

        This also confirms any bar that the service holds because its stamp leapt ahead.
        """
        await self._until(lambda: not self._unconfirmed)
        if any(answer.held for answer in self._progress.values()):
            await self._enqueue("bars", CONFIRM)
            await self._until(lambda: not self._unconfirmed)
        return Progress.total(list(self._progress.values()), self._items)

    async def positions(self, symbols: Iterable[str]) -> dict[str, Reached]:
        """Each symbol's last bar in the service, if it has one; of several, the earliest."""
        await self.flush()
        found: dict[str, Reached] = {}
        remaining = iter(symbols)
        while some := list(islice(remaining, MAX_ASKED)):
            for answer in await self._locate(some):
                for symbol, reached in answer.positions.items():
                    if symbol not in found or reached.time < found[symbol].time:
                        found[symbol] = reached
        return found

    async def _locate(self, symbols: list[str]) -> Iterable[Located]:
        await self._until(lambda: bool(self._services))
        ticket = next(self._tickets)
        answers: dict[str, Located] = {}
        self._questions[ticket] = Locate(self._name, ticket, symbols), answers
        self._retry_now()
        try:
            await self._until(lambda: answers.keys() >= self._services.keys() != set())
        finally:
            del self._questions[ticket]
        return answers.values()

    async def _send(self, kind: str, items: Iterable[Item]) -> None:
        async with self._turn:
            await self._until(lambda: bool(self._services))
            for payload in pack(self._counting(items), (self._link or self._broker).packet_bytes):
                await self._enqueue(kind, payload)

    def _counting(self, items: Iterable[Item]) -> Iterable[Item]:
        for item in items:
            self._items += 1
            yield item

    async def _enqueue(self, kind: str, payload: bytes) -> None:
        await self._until(lambda: len(self._unconfirmed) < WINDOW)
        if not self._unconfirmed:
            self._retry_at = time.monotonic() + self._retry
        self._unconfirmed.append((kind, payload))
        self._transmit()

    async def _until(self, condition: Callable[[], bool]) -> None:
        oldest, since, warned = self._oldest, time.monotonic(), False
        while not condition():
            if self._task.done():
                self._task.result()
            if self._oldest != oldest:
                oldest, since = self._oldest, time.monotonic()
            waited = time.monotonic() - since
            if self._patience is not None and waited > self._patience:
                raise ServiceError(f"gave up after {self._patience:g} s: {self._why_waiting()}")
            if waited > presence.SILENCE and self._link and not warned:
                warned = True
                logger.warning("waiting: %s", self._why_waiting())
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK):
                    await self._changed.wait()

    def _why_waiting(self) -> str:
        if self._link is None:
            return self._obstacle
        if not self._services:
            named = f" as {self._broker.instance!r}" if self._broker.instance else ""
            return (
                f"no service is running{named} on {self._broker.address}; see `streamlabel serve`"
            )
        for name, status in self._services.items():
            if not status.online:
                return (
                    f"the service {name!r} is offline; start it, name another with --instance, "
                    f"or drop it with `streamlabel status --forget {name}`"
                )
        problems = (status.problem for status in self._services.values())
        return next(filter(None, problems), "the service does not answer")

    async def _keep_connected(self) -> None:
        backoff, has_connected = Backoff(), False
        while True:
            try:
                async with mqtt.connect(self._broker) as link:
                    await link.subscribe([topics.reply(self._broker.instance, self._name)], qos=0)
                    known = await presence.retained_statuses(link, self._broker.instance)
                    for status in known.values():
                        self._on_status(status)
                    backoff.reset()
                    has_connected, self._link = True, link
                    self._on_the_wire.clear()
                    self._go_back(link)
                    await self._listen(link)
            except BrokerError as error:
                if isinstance(error, DeniedError) and (self._link or not has_connected):
                    raise
                self._link, self._obstacle = None, str(error)
                await backoff.pause(error)

    async def _listen(self, link: Link) -> None:
        while True:
            self._changed.set()
            await link.wait(_TICK)
            for packet, refusal in link.take_answers():
                self._on_the_wire.discard(packet)
                if refusal:
                    raise DeniedError(f"{self._broker.address} refused our publish: {refusal}")
            for message in link.take():
                self._on_message(message)
            is_due = time.monotonic() >= self._retry_at and not self._on_the_wire
            if is_due and (self._unconfirmed or self._questions):
                self._go_back(link)

    def _on_message(self, message: Message) -> None:
        instance, purpose = topics.control(message.topic)
        if status := presence.status_in(message):
            self._on_status(status)
        elif purpose == "status" and not message.payload:
            self._services.pop(instance, None)
        elif isinstance(reply := read_reply(message.payload), Progress):
            self._progress[instance] = reply
        elif isinstance(reply, Located) and reply.ticket in self._questions:
            self._questions[reply.ticket][1][instance] = reply
        numbers = (self._progress.get(name, Progress()).number for name in self._services)
        confirmed = min(numbers, default=0)
        while self._unconfirmed and self._oldest <= confirmed:
            self._unconfirmed.popleft()
            self._oldest += 1
            self._retry = max(0.9 * self._retry, FIRST_RETRY)
            self._retry_at = time.monotonic() + self._retry

    def _on_status(self, status: Status) -> None:
        before = self._services.get(status.instance)
        if any(other.prefix != status.prefix for other in self._services.values()):
            if before is None and self._oldest + len(self._unconfirmed) > 1:
                return  # a newcomer with another feed
            if before is None or len(self._services) > 1:
                names = ", ".join(sorted({*self._services, status.instance}))
                raise ConfigError(f"instance: {names} take different topics; name one of them")
        self._services[status.instance] = status
        if status.online and (before is None or not before.online or before.run != status.run):
            self._retry_now()

    def _retry_now(self) -> None:
        self._retry, self._retry_at = FIRST_RETRY, 0.0
        if self._link is not None:
            self._link.wake()

    def _go_back(self, link: Link) -> None:
        self._retry_at = time.monotonic() + self._retry
        self._retry = min(2 * self._retry, LONGEST_RETRY)
        # Copies would only pile up in the queue of a service that is away.
        if not all(status.online for status in self._services.values()):
            return
        self._sent = 0
        self._transmit()
        for request, answers in self._questions.values():
            for instance in self._services.keys() - answers.keys():
                link.publish(topics.request(instance), encode(request))

    def _transmit(self) -> None:
        if self._link is None or not self._services:
            return
        prefix = next(iter(self._services.values())).prefix
        for number, (kind, payload) in enumerate(self._unconfirmed, self._oldest):
            if number > self._sent:
                place = topics.Numbering(self._name, number, self._oldest)
                topic = topics.numbered(prefix, kind, place)
                self._on_the_wire.add(self._link.publish(topic, payload))
                self._sent = number
        self._link.flush()
