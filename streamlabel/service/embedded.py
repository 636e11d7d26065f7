"""A small broker inside this process. It keeps nothing safe: the service's state file does."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from streamlabel.errors import ConfigError, MissingExtraError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker(port: int | None = None) -> AsyncIterator[str]:
    """Runs amqtt on this loopback port or a free one, and yields its URL."""
    try:
        from amqtt.broker import Broker
        from amqtt.errors import BrokerError
    except ImportError:
        raise MissingExtraError("the embedded broker", "broker") from None

    class MendedBroker(Broker):  # type: ignore[misc]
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
