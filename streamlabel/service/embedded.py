"""A small broker inside this process, for demonstrations and quick tests. It keeps nothing safe."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamlabel.errors import MissingExtraError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[str]:
    """Runs amqtt on a free loopback port, and yields its URL."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise MissingExtraError("the embedded broker", "demo") from None

    # It logs an error for each client that offers MQTT 5 before it settles for 3.1.1.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    address = f"127.0.0.1:{free_port()}"
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listeners = {"default": {"type": "tcp", "bind": address}}
    broker = Broker({"listeners": listeners, "plugins": anonymous})
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()
