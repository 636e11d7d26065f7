"""A small broker inside this process. It keeps nothing safe: the service's state file does."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.wire.access import HOST, free_port, is_secret
from streamlabel.wire.broker import DEFAULT_INSTANCE
from streamlabel.wire.topics import client_id

#: A client is disconnected when so many bytes wait for it to read them.
BACKLOG_BYTES = 2**25
#: No CONNECT of MQTT 3.1.1 is longer.
_CONNECT_BYTES = 2**19
_CONNECT_SECONDS = 60
#: How a CONNECT of MQTT 3.1.1 begins, and the CONNACKs that refuse one.
_VERSION_311 = b"\x00\x04MQTT\x04"
_WRONG_VERSION = b"\x20\x02\x00\x01"
_NOT_AUTHORIZED = b"\x20\x02\x00\x05"


@asynccontextmanager
async def embedded_broker(
    port: int | None = None, instance: str = DEFAULT_INSTANCE, secret: str | None = None
) -> AsyncIterator[str]:
    """Runs amqtt on this loopback port or a free one, and yields its URL.

    The backlog of the service `instance` has no limit, since bars that it lost could be gone.
    With a `secret`, it lets in only the clients that give it as their password.
    """
    try:
        from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
        from amqtt.broker import Broker
        from amqtt.errors import BrokerError
    except ImportError:
        raise MissingExtraError("the embedded broker", "broker") from None

    class BoundedWriter(StreamWriterAdapter):  # type: ignore[misc]
        """amqtt would wait for a client that has stopped reading, with a task for each message."""

        def __init__(self, writer: asyncio.StreamWriter) -> None:
            super().__init__(writer)
            self.transport = writer.transport

        def write(self, data: bytes) -> None:
            if self.transport.is_closing():
                return
            if self.transport.get_write_buffer_size() > BACKLOG_BYTES and not self.is_services():
                self.transport.abort()
            else:
                super().write(data)

        def is_services(self) -> bool:
            found = broker.sessions.get(client_id(instance))
            return found is not None and found[1].writer is self

        async def drain(self) -> None:
            """The backlog is the transport's buffer, where `write` can measure it."""

        async def close(self) -> None:
            if self.transport.get_write_buffer_size():
                self.transport.abort()
            else:
                self.transport.close()

    class RewoundReader(StreamReaderAdapter):  # type: ignore[misc]
        def __init__(self, first: bytes, reader: asyncio.StreamReader) -> None:
            super().__init__(reader)
            self.first = io.BytesIO(first)

        async def read(self, n: int = -1) -> Any:
            return self.first.read(n) or await super().read(n)

    class MendedBroker(Broker):  # type: ignore[misc]
        async def stream_connected(
            self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
        ) -> None:
            first = b"" if secret is None else await _admit(reader, writer, secret)
            if first is None:
                writer.close()
                return
            adapters = RewoundReader(first, reader), BoundedWriter(writer)
            await self.external_connected(*adapters, listener_name)

        async def _publish_retained_messages_for_subscription(
            self, subscription: tuple[str, int], session: Any
        ) -> None:
            """amqtt sends a new client those of everybody's filters, and fails if one is added."""
            if any(own is session for own, _ in self._subscriptions.get(subscription[0], ())):
                await super()._publish_retained_messages_for_subscription(subscription, session)

    # It logs an error for each client that offers MQTT 5 before it settles for 3.1.1.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    address = f"{HOST}:{port or free_port()}"
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listeners = {"default": {"type": "tcp", "bind": address}}
    broker = MendedBroker({"listeners": listeners, "plugins": anonymous})
    try:
        await broker.start()
    except BrokerError as error:
        raise ConfigError(f"port: cannot listen on {address}: {error.__cause__}") from None
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()


async def _admit(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, secret: str
) -> bytes | None:
    """The client's CONNECT, if it has the secret.

    amqtt's own check comes too late: by then a stranger who gives the service's client id has
    ended the service's session.
    """
    from amqtt.adapters import BufferReader, StreamReaderAdapter
    from amqtt.mqtt.connect import ConnectPacket
    from amqtt.mqtt.packet import MQTTFixedHeader

    with suppress(Exception):  # amqtt raises many kinds for a packet that it cannot parse
        async with asyncio.timeout(_CONNECT_SECONDS):
            header = await MQTTFixedHeader.from_stream(StreamReaderAdapter(reader))
            if header is None or header.remaining_length > _CONNECT_BYTES:
                return None
            body = await reader.readexactly(header.remaining_length)
        if not body.startswith(_VERSION_311):
            writer.write(_WRONG_VERSION)
            return None
        packet: bytes = header.to_bytes() + body
        if is_secret((await ConnectPacket.from_stream(BufferReader(packet))).password, secret):
            return packet
        writer.write(_NOT_AUTHORIZED)
    return None
