"""A small broker inside this process. It keeps nothing safe: the service's state file does."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.wire.broker import DEFAULT_INSTANCE
from streamlabel.wire.topics import client_id

#: A client is disconnected when so many bytes wait for it to read them.
BACKLOG_BYTES = 2**25


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker(
    port: int | None = None, instance: str = DEFAULT_INSTANCE
) -> AsyncIterator[str]:
    """Runs amqtt on this loopback port or a free one, and yields its URL.

    The backlog of the service `instance` has no limit, since bars that it lost could be gone.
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

    class MendedBroker(Broker):  # type: ignore[misc]
        async def stream_connected(
            self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
        ) -> None:
            adapters = StreamReaderAdapter(reader), BoundedWriter(writer)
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
    address = f"127.0.0.1:{port or free_port()}"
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
