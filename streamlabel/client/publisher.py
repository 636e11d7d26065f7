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
from typing import Any, Literal, NamedTuple, Self

from streamlabel.backoff import Backoff
from streamlabel.client.packing import pack
from streamlabel.client.services import Services
from streamlabel.schema import Bar
from streamlabel.times import to_nanoseconds
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.items import ClockMessage, Close, Item, Signal, Trade
from streamlabel.wire.protocol import (
    CONFIRM,
    MAX_ASKED,
    Locate,
    Located,
    Progress,
    Reached,
    ReplyReader,
    Status,
    encode,
)
from streamlabel.wire.reconnect import Reconnector
from streamlabel.wire.transport import Link, Message

logger = logging.getLogger("streamlabel")

#: How many messages may wait for the service's commit.
WINDOW = 16
_TICK = 0.25


class _Outgoing(NamedTuple):
    kind: str
    payload: bytes
    symbols: set[str]


class _Question(NamedTuple):
    request: Locate
    symbols: set[str]
    #: By instance.
    answers: dict[str, Located]


class Publisher:
    """Sends bars, trades and signals to the service, at its pace, and loses none.

    Use it in `async with`. Leaving the block waits until everything is committed. It waits for a
    broker that is down, and for a stopped service unless that owns none of the symbols.

    Args:
        broker: A URL, or `BrokerSettings`, which may name the one `instance` to deal with.
        patience: Raise ServiceError after so many seconds without progress; by default, never.
        warm: Its bars only warm their symbols: another instance has published their labels.
    """

    def __init__(
        self,
        broker: str | BrokerSettings = DEFAULT_BROKER,
        *,
        patience: float | None = None,
        warm: bool = False,
    ) -> None:
        self._broker = as_broker(broker)
        self._patience = patience
        self._name = topics.WARMING * warm + presence.new_name()
        self._link: Link | None = None
        self._reconnector = Reconnector()
        self._services = Services()
        self._replies = ReplyReader()
        #: Each message from number `_oldest` on.
        self._unconfirmed: deque[_Outgoing] = deque()
        self._oldest = 1
        self._sent = 0
        self._items = 0
        #: What the broker has not confirmed yet. On a slow link, it is not lost but under way.
        self._on_the_wire: set[int] = set()
        #: By symbol, the clocks that wait to leave in one message.
        self._clocks: dict[str, int] = {}
        self._tickets = count()
        self._questions: dict[int, _Question] = {}
        self._backoff = Backoff(first=1.0, longest=8.0)
        self._retry_at = 0.0
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()

    def __repr__(self) -> str:
        waiting = len(self._unconfirmed)
        return f"<Publisher to {self._broker.address}: {self._items} items, {waiting} in flight>"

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
        """Send bars, each with its symbol. Those that the service already has are skipped."""
        await self._send("bars", bars)

    async def send_trades(self, trades: Iterable[Trade]) -> None:
        """Send trades, to a service that builds its bars from them by `trade_bars`."""
        await self._send("trades", trades)

    async def signal(self, signal: Signal) -> None:
        """Open a window under the rules that have `events="signal"`."""
        await self._send("signals", [signal])

    async def advance(self, time: Any, symbol: str | None = None) -> None:
        """Say that no bar or trade stamped at or before `time` is still to come.

        It holds for one symbol or, without one, for all that the service has. It does not wait for
        the service, and calls that follow one another leave as one message.
        """
        stamp = to_nanoseconds(time)
        key = symbol or ""
        async with self._turn:
            self._clocks[key] = max(stamp, self._clocks.get(key, stamp))
        if self._link is not None:
            self._link.wake()

    async def close_symbol(self, symbol: str, reason: Literal["closed", "gap"] = "closed") -> None:
        """Censor the symbol's open windows. Its next bar starts it afresh."""
        await self._send("close", [Close(symbol=symbol, reason=reason)])

    async def flush(self) -> Progress:
        """Wait until all that was sent is committed, and say what became of it.

        This also confirms the bars that the service holds, after a hole or a leap in their stamps,
        and has it fill holes with those that it had missed.
        """
        await self._until(lambda: not (self._unconfirmed or self._clocks))
        if any(answer.held for answer in self._services.progress.values()):
            await self._enqueue(_Outgoing("bars", CONFIRM, set()))
            await self._until(lambda: not self._unconfirmed)
        return Progress.total(list(self._services.progress.values()), self._items)

    async def statuses(self) -> list[Status]:
        """The last status of each service. It waits until one is known."""
        await self._until(lambda: bool(self._services.statuses))
        return list(self._services.statuses.values())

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
        ticket = next(self._tickets)
        question = _Question(Locate(self._name, ticket, symbols), set(symbols), {})
        self._questions[ticket] = question
        self._retry_now()
        try:
            await self._until(lambda: bool(question.answers) and not self._yet_to_answer(question))
        finally:
            del self._questions[ticket]
        return question.answers.values()

    def _yet_to_answer(self, question: _Question) -> list[Status]:
        awaited = self._services.awaited(question.symbols)
        return [status for status in awaited if status.instance not in question.answers]

    async def _send(self, kind: str, items: Iterable[Item]) -> None:
        async with self._turn:
            await self._until(lambda: bool(self._services.statuses) and not self._clocks)
            for payload, some in pack(items, (self._link or self._broker).packet_bytes):
                self._items += len(some)
                await self._enqueue(_Outgoing(kind, payload, {str(item.symbol) for item in some}))

    async def _enqueue(self, message: _Outgoing) -> None:
        await self._until(lambda: len(self._unconfirmed) < WINDOW)
        self._post(message)

    def _post_clocks(self, link: Link) -> None:
        if self._clocks and self._services.statuses and len(self._unconfirmed) < WINDOW:
            clocks = [
                ClockMessage(symbol=symbol, time=stamp) for symbol, stamp in self._clocks.items()
            ]
            self._clocks = {}
            for payload, some in pack(clocks, link.packet_bytes):
                self._post(_Outgoing("clock", payload, {str(item.symbol) for item in some}))

    def _post(self, message: _Outgoing) -> None:
        if not self._unconfirmed:
            self._retry_at = time.monotonic() + self._backoff.delay
        self._unconfirmed.append(message)
        self._transmit()

    async def _until(self, condition: Callable[[], bool]) -> None:
        oldest = self._oldest
        since = time.monotonic()
        warned = False
        while not condition():
            if self._task.done():
                self._task.result()
            if self._oldest != oldest:
                oldest = self._oldest
                since = time.monotonic()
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
        address = self._broker.address
        if self._link is None and self._reconnector.cause:
            return self._reconnector.cause
        if not self._services.statuses:
            named = f" as {self._broker.instance!r}" if self._broker.instance else ""
            return f"no service is running{named} on {address}; see `streamlabel serve`"
        symbols = set[str]().union(*(question.symbols for question in self._questions.values()))
        if self._unconfirmed:
            symbols |= self._unconfirmed[0].symbols
        return self._services.obstacle(symbols)

    async def _keep_connected(self) -> None:
        refusal = None
        while refusal is None:
            async with self._reconnector, mqtt.connect(self._broker) as link:
                await link.subscribe([topics.reply(self._broker.instance, self._name)], qos=0)
                for status in (await presence.discover(link, self._broker.instance)).values():
                    self._on_status(status)
                self._reconnector.connected()
                self._on_the_wire.clear()
                self._link = link
                try:
                    refusal = await self._listen(link)
                finally:
                    self._link = None
        raise DeniedError(f"{self._broker.address} refused our publish: {refusal}")

    async def _listen(self, link: Link) -> str:
        """Until the broker refuses a publish; returns why."""
        self._go_back(link)
        while True:
            self._changed.set()
            await link.wait(_TICK)
            for packet, refusal in link.take_answers():
                self._on_the_wire.discard(packet)
                if refusal:
                    return refusal
            for message in link.take():
                self._on_message(message)
            self._drop_committed()
            self._post_clocks(link)
            is_due = time.monotonic() >= self._retry_at and not self._on_the_wire
            if is_due and (self._unconfirmed or self._questions):
                self._go_back(link)

    def _on_message(self, message: Message) -> None:
        instance, purpose = topics.control(message.topic)
        if status := presence.status_in(message):
            self._on_status(status)
        elif purpose == "status" and not message.payload:
            self._services.statuses.pop(instance, None)
        elif isinstance(reply := self._replies.read(instance, message.payload), Progress):
            self._services.progress[instance] = reply
        elif isinstance(reply, Located) and reply.ticket in self._questions:
            self._questions[reply.ticket].answers[instance] = reply

    def _drop_committed(self) -> None:
        while self._unconfirmed:
            if not self._services.have_committed(self._oldest, self._unconfirmed[0].symbols):
                return
            self._unconfirmed.popleft()
            self._oldest += 1
            # A slow link keeps its longer wait for as long as messages are in flight.
            if not self._unconfirmed:
                self._backoff.reset()
            self._retry_at = time.monotonic() + self._backoff.delay

    def _on_status(self, status: Status) -> None:
        has_sent = self._oldest > 1 or bool(self._unconfirmed)
        if self._services.note(status, has_sent):
            self._retry_now()

    def _retry_now(self) -> None:
        self._backoff.reset()
        self._retry_at = 0.0
        if self._link is not None:
            self._link.wake()

    def _go_back(self, link: Link) -> None:
        """Send again whatever has had no answer."""
        self._retry_at = time.monotonic() + self._backoff.fail()
        for question in self._questions.values():
            for status in self._yet_to_answer(question):
                if status.online:
                    link.publish(topics.request(status.instance), encode(question.request))
        if not self._unconfirmed:
            return
        # Copies would only pile up in the queue of a service that is away.
        if all(status.online for status in self._services.awaited(self._unconfirmed[0].symbols)):
            self._sent = 0
            self._transmit()

    def _transmit(self) -> None:
        if self._link is None or not self._services.statuses:
            return
        for number, message in enumerate(self._unconfirmed, self._oldest):
            if number > self._sent:
                place = topics.Numbering(self._name, number, self._oldest)
                topic = topics.numbered(self._services.prefix, message.kind, place)
                self._on_the_wire.add(self._link.publish(topic, message.payload))
                self._sent = number
        self._link.flush()
