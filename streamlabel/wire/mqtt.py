"""A `Link` over MQTT. Only this module and `mqtt_socket` know the client library.

aiomqtt acknowledges a message on receipt, and takes a refused publish for a success. `_Client`
mends both through the paho client beneath it, which still does the protocol. It reads a message and
a plain confirmation itself, since paho's objects for their properties would take a third of our
time. The tests check each protected name that is used here.
"""

import asyncio
import logging
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from streamlabel.wire.access import find_login
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.errors import BrokerError, DeniedError
from streamlabel.wire.mqtt_socket import BufferedClient
from streamlabel.wire.transport import Link, Message, Session

logger = logging.getLogger("streamlabel")

KEEPALIVE = 30
SESSION_SECONDS = 30 * 86_400
RECEIVE_MAXIMUM = 1000
#: Beyond this many bytes that nobody has taken, we stop reading or, without a session, drop.
INBOX_BYTES = 2**23
_MESSAGE_OVERHEAD = 200
_TOPIC_ROOM = 2000
_SMALLEST_LIMIT = 2000
#: AWS IoT takes no more.
_FILTERS_PER_PACKET = 8
_CALLS_AT_ONCE = 8
#: The answer to a subscription lies behind all that the broker has queued for the session.
_BACKLOG_SECONDS = 86_400
#: Reason codes of MQTT 5. These say: bad login, not authorized, banned, bad method of login.
_LOGIN_REFUSED = (134, 135, 138, 140)
_FAILURE = 128
_TOO_LARGE = 149
#: The flags of a PUBLISH.
_RETAIN, _QOS, _DUP = 0b0001, 0b0110, 0b1000
#: Gives a length, and how many bytes it took.
_read_length: Callable[[bytes], tuple[int, int]] = VariableByteIntegers.decode
_SUCCESS = ReasonCode(PacketTypes.PUBACK)


class _HandshakeError(BrokerError):
    """Something listens at the address, but did not accept this version of MQTT."""


class _Client(BufferedClient):
    def __init__(self, broker: BrokerSettings, session: Session | None, version5: bool) -> None:
        address, username, password = self._login = find_login(broker)
        self._broker = broker
        self._address = address
        options = _session_options(session, version5)
        if address.scheme in ("ws", "wss"):
            path = urlsplit(broker.broker)._replace(scheme="", netloc="").geturl()
            options |= {"transport": "websockets", "websocket_path": path or "/mqtt"}
        super().__init__(
            address.host,
            address.port,
            username=username,
            password=password,
            protocol=aiomqtt.ProtocolVersion.V5 if version5 else aiomqtt.ProtocolVersion.V311,
            tls_context=broker.tls_context(),
            keepalive=KEEPALIVE,
            max_inflight_messages=0,
            **options,
        )
        self.resumed = False
        self.version5 = version5
        self.packet_bytes = broker.packet_bytes
        self._durable = session is not None
        self._inbox: list[Message] = []
        self._inbox_bytes = 0
        self._answers: list[tuple[int, str | None]] = []
        #: Why the publish whose answer is being read was refused, if paho cannot say.
        self._refusal: str | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._woken = False
        paho = self._paho
        self._read_answer = paho._handle_pubackcomp
        paho._handle_pubackcomp = self._check_answer
        paho._handle_publish = self._read_message
        paho.manual_ack_set(True)
        paho.disable_logger()

    async def open(self) -> None:
        kind: type[BrokerError]
        try:
            await self.__aenter__()
        except MqttConnectError as error:
            kind = DeniedError if error.rc in _LOGIN_REFUSED else _HandshakeError
            if find_login(self._broker) != self._login:
                kind = BrokerError  # a run has started since we looked for its secret
            raise kind(f"{self._address} refused the connection: {error.rc}") from None
        except aiomqtt.MqttError as error:
            kind = BrokerError
            if isinstance(error.__context__, ssl.SSLCertVerificationError):
                kind = DeniedError
            elif self._over:
                kind = _HandshakeError
            raise kind(f"cannot connect to {self._address}: {error}") from None
        self._paho._packet_queue = self._gather
        if self._durable:
            self.timeout = _BACKLOG_SECONDS

    async def _wait_for(self, fut: Awaitable[Any], timeout: float | None) -> Any:
        """aiomqtt's uses `wait_for`, which before Python 3.12 can lose a cancellation."""
        try:
            async with asyncio.timeout(timeout or self.timeout):
                return await fut
        except TimeoutError:
            raise aiomqtt.MqttError("Operation timed out") from None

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
        subscribe = super().subscribe
        answers = await self._call(lambda some: subscribe([(f, qos) for f in some]), filters)
        codes = [code for answer in answers for code in answer]
        for name, code in zip(filters, codes, strict=True):
            if code.value >= _FAILURE or code.value < qos:
                raise DeniedError(f"{self._address} refused a subscription to {name}: {code}")

    async def unsubscribe(self, filters: Sequence[str]) -> None:  # type: ignore[override]
        await self._call(super().unsubscribe, filters)

    async def _call(
        self, call: Callable[[list[str]], Awaitable[Any]], filters: Sequence[str]
    ) -> list[Any]:
        """The answers to calls that each name a few of the filters."""
        starts = range(0, len(filters), _FILTERS_PER_PACKET)
        packets = [list(filters[start : start + _FILTERS_PER_PACKET]) for start in starts]
        answers: list[Any] = []
        for start in range(0, len(packets), _CALLS_AT_ONCE):
            if self._over:
                raise BrokerError(f"the connection to {self._address} was lost")
            try:
                answers += await asyncio.gather(*map(call, packets[start : start + _CALLS_AT_ONCE]))
            except aiomqtt.MqttError as error:
                raise BrokerError(f"{self._address} did not answer: {error}") from None
        return answers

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
            self._waiter = None
            self._woken = False

    def wake(self) -> None:
        self._woken = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def take(self) -> list[Message]:
        messages = self._inbox
        self._inbox = []
        self._inbox_bytes = 0
        if not self._reading and not self._over:
            self._start_reading()
        return messages

    def take_answers(self) -> list[tuple[int, str | None]]:
        answers = self._answers
        self._answers = []
        return answers

    def publish(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> int:  # type: ignore[override]
        return self._paho.publish(topic, payload, qos, retain).mid  # type: ignore[no-any-return]

    def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.packet:
                self._paho.ack(message.packet, 1)

    def _after_read(self) -> None:
        if self._durable and self._inbox_bytes > INBOX_BYTES and not self._over:
            self._stop_reading()
        if self._inbox or self._answers:
            self.wake()

    def _check_answer(self, command: str) -> Any:
        """Mosquitto answers "too large" beyond its `message_size_limit`, which paho cannot read."""
        packet = self._paho._in_packet["packet"]
        number = int.from_bytes(packet[:2])
        if (len(packet) == 2 or packet[2] < _FAILURE) and number in self._paho._out_messages:
            return self._paho._do_on_publish(number, _SUCCESS, None)
        if len(packet) > 2 and packet[2] == _TOO_LARGE:
            self._paho._in_packet["packet"] = packet[:2]
            size = len(self._paho._out_messages[number].payload)
            self._refusal = f"{size:,} bytes are too many: set --packet-bytes below its limit"
            if _SMALLEST_LIMIT < size <= self.packet_bytes:
                self.packet_bytes = max(size // 2, _SMALLEST_LIMIT)
                logger.warning("%s refused a message: %s", self._address, self._refusal)
        return self._read_answer(command)

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        self.resumed = flags.session_present
        if limit := getattr(properties, "MaximumPacketSize", None):
            self.packet_bytes = min(self.packet_bytes, max(limit - _TOPIC_ROOM, limit // 2))
        self._paho._max_inflight_messages = getattr(properties, "ReceiveMaximum", 0)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _read_message(self) -> int:
        """A PUBLISH of QoS 0 or 1, as we ask for no more: topic, number, properties, payload."""
        incoming = self._paho._in_packet
        flags = incoming["command"]
        packet = incoming["packet"]
        at = 2 + (packet[0] << 8 | packet[1])
        topic = packet[2:at].decode(errors="replace")
        number = 0
        if flags & _QOS:
            number = packet[at] << 8 | packet[at + 1]
            at += 2
        if self.version5:
            at += sum(_read_length(packet[at : at + 4])) if packet[at] else 1
        if self._durable or self._inbox_bytes <= INBOX_BYTES:
            is_again = bool(flags & _DUP)
            is_retained = bool(flags & _RETAIN)
            self._inbox_bytes += len(packet) + _MESSAGE_OVERHEAD
            self._inbox.append(Message(topic, bytes(packet[at:]), number, is_again, is_retained))
        return 0

    def _on_publish(
        self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any
    ) -> None:
        if reason_code.value >= _FAILURE:
            self._refusal = str(reason_code)
        self._answers.append((mid, self._refusal))
        self._refusal = None


def _session_options(session: Session | None, version5: bool) -> dict[str, Any]:
    if session is None:
        # A broker need not take an empty id, nor one of over 23 characters.
        return {"identifier": f"sl{secrets.token_hex(10)}"}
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
    version5 = session.version5 if session else broker.protocol != "3.1.1"
    client = _Client(broker, session, version5)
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
