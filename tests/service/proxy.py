"""A TCP relay in front of a test's broker, which can lose data and cut its connections."""

import asyncio
from contextlib import suppress

from tests.brokers import free_port


class Proxy:
    def __init__(self, broker):
        self.port, self._target = free_port(), broker.port
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._writers, self._swallowing = set(), False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut(0)

    async def cut(self, after):
        """Swallow everything for a while, as a dying link does, then drop the connections."""
        self._swallowing = True
        await asyncio.sleep(after)
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()
        await asyncio.sleep(0.01)
        self._swallowing = False

    async def _relay(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(2**16)) and not writer.is_closing():
                if not self._swallowing:
                    writer.write(data)
        writer.close()
