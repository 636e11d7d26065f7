"""A service and its live page in a thread of their own, for tests that block."""

import asyncio
import json
import threading
import time
import urllib.parse
import urllib.request
from contextlib import AsyncExitStack

import streamlabel as sl
from streamlabel.live import live_page
from streamlabel.wire.access import free_port
from tests.brokers import PATIENCE
from tests.service.helpers import plain, service


class ServedPage:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.port = broker, folder, free_port()
        self._stack = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def spawn(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work):
        return self.spawn(work).result(3 * PATIENCE)

    def start(self, *configs, learners=None, **settings):
        enter = self._stack.enter_async_context
        self.service = self.run(enter(service(self.broker, self.folder, *configs, **settings)))
        self.url = self.run(enter(live_page(self.service, self.port, learners)))
        return self

    def stop(self):
        self.run(self._stack.aclose())

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def replay(self, bars, **options):
        self.run(sl.replay(bars, self.broker, **options))

    def send(self, topic, body, **options):
        async def send():
            async with plain(self.broker) as feed:
                await feed.send(topic, body, **options)

        self.run(send())

    def state(self, until=lambda state: True, **request):
        """Once the older bars have been read."""
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            address = f"{self.url}state?{urllib.parse.urlencode(request)}"
            with urllib.request.urlopen(address) as answer:
                state = json.load(answer)
            if not state.get("reading") and until(state):
                return state
            time.sleep(0.02)
        raise AssertionError("the page's state did not get there")
