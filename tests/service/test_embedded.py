"""The embedded broker, with a subscriber that has stopped reading."""

import asyncio
import socket
import tracemalloc
from contextlib import asynccontextmanager

import pytest

from streamlabel.service import embedded
from streamlabel.wire.broker import as_broker
from tests.brokers import PATIENCE, embedded_broker, eventually
from tests.service.helpers import plain

MESSAGE = bytes(2**18)
#: Far more than the system's own buffers take.
COUNT = 120


@pytest.fixture(autouse=True)
def small_backlog(monkeypatch):
    monkeypatch.setattr(embedded, "BACKLOG_BYTES", 2**20)


def packet(kind, *parts):
    body = b"".join(parts)
    return bytes([kind, len(body)]) + body


def text(word):
    return len(word).to_bytes(2) + word.encode()


@asynccontextmanager
async def suspended(url, client_id):
    """A client of MQTT 3.1.1 that subscribes to `big`, and then reads only when the test does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", as_broker(url).address.port)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    writer.write(packet(0x10, text("MQTT"), bytes([4, 2, 0, 30]), text(client_id)))
    await reader.readexactly(4)
    writer.write(packet(0x82, bytes([0, 1]), text("big"), bytes([0])))
    await reader.readexactly(5)
    yield reader, writer


async def flood(url):
    """Another subscriber, which reads, gets every message."""
    async with plain(url, "big") as client:
        for _ in range(COUNT):
            await client.send("big", MESSAGE)
            await eventually(lambda: client.messages)
            client.messages.clear()


@pytest.mark.slow
async def test_it_is_dropped_and_costs_little_memory():
    async with embedded_broker() as url, suspended(url, "tail") as (reader, writer):
        tracemalloc.start()
        try:
            await flood(url)
            assert tracemalloc.get_traced_memory()[0] < COUNT * len(MESSAGE) / 4
        finally:
            tracemalloc.stop()
        assert len(await asyncio.wait_for(reader.read(), PATIENCE)) < COUNT * len(MESSAGE) / 2
        writer.close()


@pytest.mark.slow
async def test_the_service_is_waited_for_but_holds_up_no_shutdown():
    async with asyncio.timeout(PATIENCE):
        async with embedded_broker(instance="x") as url, suspended(url, "streamlabel-x") as streams:
            await flood(url)
            await streams[0].readexactly(COUNT * len(MESSAGE) // 2)
        streams[1].close()
