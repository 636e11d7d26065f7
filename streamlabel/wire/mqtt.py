"""The only module that knows the MQTT client.

aiomqtt acknowledges a message on receipt, takes a refused publish for a success, and spends a task
and several system calls on each message. `_Client` mends these through the paho client beneath it,
which still does all of the protocol. The tests check each protected name that is used here.
"""

import asyncio
import io
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.client import PUBLISH
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.errors import BrokerError, DeniedError
from streamlabel.wire.transport import Link, Message, Session

KEEPALIVE = 30
SESSION_SECONDS = 30 * 86_400
RECEIVE_MAXIMUM = 1000
#: Beyond this many bytes that nobody has taken, we stop reading or, without a session, drop.
INBOX_BYTES = 2**23
_MESSAGE_OVERHEAD = 200
_READ_BYTES = 2**18
_BYTES_PER_WAKE = 2**20
_TOPIC_ROOM = 2000
_FILTERS_PER_PACKET = 100


class _HandshakeError(BrokerError):
    """Something listens at the address, but did not accept this version of MQTT."""


class _Client(aiomqtt.Client):
    def __init__(self, broker: BrokerSettings, session: Session | None, version5: bool) -> None:
        address = self._address = broker.address
        options = _session_options(session, version5)
        if address.scheme in ("ws", "wss"):
            path = urlsplit(broker.broker)._replace(scheme="", netloc="").geturl()
            options |= {"transport": "websockets", "websocket_path": path or "/mqtt"}
        super().__init__(
            address.host,
            address.port,
            username=broker.login,
            password=broker.read_password(),
            protocol=aiomqtt.ProtocolVersion.V5 if version5 else aiomqtt.ProtocolVersion.V311,
            tls_context=broker.tls_context(),
            keepalive=KEEPALIVE,
            max_inflight_messages=0,
            **options,
        )
        self.resumed, self.version5, self.packet_bytes = False, version5, broker.packet_bytes
        self._durable = session is not None
        self._inbox: list[Message] = []
        self._inbox_bytes = 0
        self._answers: list[tuple[int, str | None]] = []
        self._waiter: asyncio.Future[None] | None = None
        self._woken = self._reading = self._writing = self._flushing = self._over = False
        self._fd = -1
        self._unread = io.BytesIO()
        self._unread_size = self._allowance = 0
        self._unsent: list[bytes] = []
        paho: Any = self._client
        self._paho, self._receive, self._enqueue = paho, paho._sock_recv, paho._packet_queue
        paho._sock_recv = self._receive_buffered
        paho.manual_ack_set(True)
        paho.disable_logger()
        self._disconnected.add_done_callback(self._on_ended)

    async def open(self) -> None:
        kind: type[BrokerError]
        try:
            await self.__aenter__()
        except MqttConnectError as error:
            kind = DeniedError if error.rc in (134, 135, 138, 140) else _HandshakeError
            raise kind(f"{self._address} refused the connection: {error.rc}") from None
        except aiomqtt.MqttError as error:
            untrusted = isinstance(error.__context__, ssl.SSLCertVerificationError)
            kind = DeniedError if untrusted else _HandshakeError if self._over else BrokerError
            raise kind(f"cannot connect to {self._address}: {error}") from None
        self._paho._packet_queue = self._gather

    async def close(self, cleanly: bool) -> None:
        """Without a clean end, the broker publishes the last will."""
        try:
            if cleanly and not self._over:
                self.flush()
                self._paho._packet_queue = self._enqueue
                self.timeout = 2
                with suppress(aiomqtt.MqttError):
                    await self.__aexit__(None, None, None)
        finally:
            self._over = True
            self._paho._sock_close()

    async def subscribe(self, filters: Sequence[str], qos: int) -> None:  # type: ignore[override]
        for start in range(0, len(filters), _FILTERS_PER_PACKET):
            some = filters[start : start + _FILTERS_PER_PACKET]
            codes = await self._call(super().subscribe([(name, qos) for name in some]))
            for name, code in zip(some, codes, strict=True):
                if code.value >= 128 or code.value < qos:
                    raise DeniedError(f"{self._address} refused a subscription to {name}: {code}")

    async def unsubscribe(self, filters: Sequence[str]) -> None:  # type: ignore[override]
        for start in range(0, len(filters), _FILTERS_PER_PACKET):
            await self._call(super().unsubscribe([*filters[start : start + _FILTERS_PER_PACKET]]))

    async def _call(self, call: Any) -> Any:
        self._paho._packet_queue = self._enqueue
        try:
            return await call
        except aiomqtt.MqttError as error:
            raise BrokerError(f"{self._address} did not answer: {error}") from None
        finally:
            self._paho._packet_queue = self._gather

    async def wait(self, timeout: float) -> None:
        if self._over and not (self._inbox or self._answers):
            raise BrokerError(f"the connection to {self._address} was lost")
        self._waiter = self._loop.create_future()
        ready = self._inbox or self._answers or self._woken
        # Even with work waiting, the loop gets a turn: for signals, keep-alives and other tasks.
        timer = self._loop.call_later(0 if ready else timeout, self.wake)
        try:
            await self._waiter
        finally:
            timer.cancel()
            self._waiter, self._woken = None, False

    def wake(self) -> None:
        self._woken = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def take(self) -> list[Message]:
        messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
        if not self._reading and not self._over:
            self._start_reading()
        return messages

    def take_answers(self) -> list[tuple[int, str | None]]:
        answers, self._answers = self._answers, []
        return answers

    def publish(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> int:  # type: ignore[override]
        return self._paho.publish(topic, payload, qos, retain).mid  # type: ignore[no-any-return]

    def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.packet:
                self._paho.ack(message.packet, 1)

    def flush(self) -> None:
        if self._over:
            return
        self._flushing = True
        try:
            if self._unsent:
                self._enqueue(PUBLISH, b"".join(self._unsent), 0, 1)
                self._unsent.clear()
            self._paho.loop_write()
        finally:
            self._flushing = False
        if not self._over and self._writing != self._paho.want_write():
            self._writing = not self._writing
            if self._writing:
                self._loop.add_writer(self._fd, self.flush)
            else:
                self._loop.remove_writer(self._fd)

    def _gather(self, command: int, packet: bytes, *_: Any, **__: Any) -> int:
        """Stands in for paho's queue, so that many small packets leave in one system call."""
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(packet)
        return 0

    def _receive_buffered(self, size: int) -> bytes:
        """Stands in for paho's read, which would make three system calls for each packet."""
        if data := self._unread.read(size):
            return data
        self._unread_size = 0
        if self._allowance <= 0 and not self._pending():
            raise BlockingIOError
        block = self._receive(_READ_BYTES)
        self._allowance -= len(block)
        self._unread, self._unread_size = io.BytesIO(block), len(block)
        return self._unread.read(size)

    def _start_reading(self) -> None:
        self._reading = True
        self._loop.add_reader(self._fd, self._read)

    def _read(self) -> None:
        self._allowance = _BYTES_PER_WAKE
        try:
            self._paho.loop_read()
            while not self._over and self._has_more():
                self._paho.loop_read()
        except Exception:  # paho raises many kinds for a packet that it cannot parse
            self._paho._sock_close()
        if self._durable and self._inbox_bytes > INBOX_BYTES and not self._over:
            self._reading = False
            self._loop.remove_reader(self._fd)
        if self._inbox or self._answers:
            self.wake()
        self._loop.call_soon(self._hasten_ack)  # after whoever was woken

    def _hasten_ack(self) -> None:
        # A broker without TCP_NODELAY holds its next packet until our delayed ACK, 40 ms later.
        if hasattr(socket, "TCP_QUICKACK") and not self._over:
            self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _has_more(self) -> bool:
        return self._unread.tell() < self._unread_size or bool(self._pending())

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        # paho calls this on the thread that connects.
        self._tcp = getattr(sock, "_socket", sock)
        self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._pending = getattr(sock, "pending", bool)

    def _client_connect(self) -> None:
        self._flushing = True
        super()._client_connect()
        self._loop.call_soon_threadsafe(self._attach)

    def _attach(self) -> None:
        if self._over:
            self._tcp.close()
            return
        self._fd = self._tcp.fileno()
        self._start_reading()
        self._misc_task = self._loop.create_task(self._misc_loop())
        self.flush()

    def _on_socket_close(self, client: Any, userdata: Any, sock: Any) -> None:
        self._over = True
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
            self._fd = -1
            self._loop.call_soon(self._on_closed)

    def _on_closed(self) -> None:
        if self._misc_task is not None:
            self._misc_task.cancel()
        calls: list[asyncio.Future[Any]] = [self._connected, *self._pending_subscribes.values()]
        for future in calls:
            if not future.done():
                future.set_exception(aiomqtt.MqttError("the broker closed the connection"))
                future.exception()
        self.wake()

    def _on_ended(self, ended: asyncio.Future[None]) -> None:
        if not ended.cancelled():
            ended.exception()  # `wait` reports it; this keeps asyncio from logging it too

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        if not self._flushing:
            self._loop.call_soon(self.flush)

    def _on_socket_unregister_write(self, client: Any, userdata: Any, sock: Any) -> None:
        pass

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        self.resumed = flags.session_present
        if limit := getattr(properties, "MaximumPacketSize", None):
            self.packet_bytes = min(self.packet_bytes, max(limit - _TOPIC_ROOM, limit // 2))
        self._paho._max_inflight_messages = getattr(properties, "ReceiveMaximum", 0)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        if self._durable or self._inbox_bytes <= INBOX_BYTES:
            topic, payload = message._topic.decode(errors="replace"), bytes(message.payload)
            self._inbox_bytes += len(topic) + len(payload) + _MESSAGE_OVERHEAD
            packet = message.mid if message.qos else 0
            self._inbox.append(Message(topic, payload, packet, message.dup, message.retain))

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any
    ) -> None:
        self._answers.append((mid, str(reason_code) if reason_code.value >= 128 else None))


def _session_options(session: Session | None, version5: bool) -> dict[str, Any]:
    if session is None:
        return {}
    will = aiomqtt.Will(session.will_topic, session.will, qos=1, retain=True)
    options = {"identifier": session.client_id, "will": will}
    if not version5:
        return options | {"clean_session": False}
    properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = SESSION_SECONDS
    properties.ReceiveMaximum = RECEIVE_MAXIMUM
    return options | {"clean_start": False, "properties": properties}


@asynccontextmanager
async def connect(broker: BrokerSettings, session: Session | None = None) -> AsyncIterator[Link]:
    """A connection to the broker. Raises BrokerError, or DeniedError where retrying is no use."""
    client = _Client(broker, session, session.version5 if session else broker.protocol != "3.1.1")
    cleanly = False
    try:
        try:
            await client.open()
        except _HandshakeError:
            if session or broker.protocol != "auto":
                raise
            await client.close(cleanly=False)
            client = _Client(broker, session, version5=False)
            await client.open()
        cleanly = session is None
        yield client
        cleanly = True
    finally:
        await client.close(cleanly)
