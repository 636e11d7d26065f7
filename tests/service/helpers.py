"""Services in this process and in their own, plain MQTT clients, and comparing labels."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import aiomqtt
import pandas as pd

import streamlabel as sl
from streamlabel.schema import WEIGHT_COLUMNS
from streamlabel.service.runner import running
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire.broker import as_broker
from tests.brokers import PATIENCE, eventually
from tests.markets import ALL_COLUMNS, as_frame, assert_identical, by_start

FIXED = sl.Config(volatility=0.01, horizon=2)
NO_DELAY = socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
COMMAND = [sys.executable, "-m", "streamlabel"]


def service(url, folder, *configs, **settings):
    state = folder / f"{settings.get('instance', 'state')}.db"
    return running(
        ServiceSettings(**{"broker": url, "state": state, **settings}), configs or [FIXED]
    )


def minute(number):
    return (pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(minutes=number)).isoformat()


def bar(number, close=100.0, **fields):
    return {"time": minute(number), "close": close, **fields}


def expected_labels(bars, config):
    unasked = WEIGHT_COLUMNS * (not config.weights) + ("mae", "mfe") * (not config.excursions)
    columns = [name for name in ALL_COLUMNS if name not in unasked]
    return by_start(sl.label(bars, config, columns=columns))


def assert_right(labels, expected):
    """The labels of a whole log: each once, in order, and equal to `expected` to the bit."""
    assert len(expected)
    assert [label.offset for label in labels] == list(range(len(expected)))
    assert len({label.id for label in labels}) == len(labels)
    assert_identical(by_start(as_frame(labels)), expected)


async def take(count, labels, pause=0.0, patience=PATIENCE):
    found = []
    async with asyncio.timeout(patience), aclosing(labels):
        async for label in labels:
            found.append(label)
            if len(found) == count:
                break
            if pause and len(found) % 1000 == 1:
                await asyncio.sleep(pause)
    return found


async def whole_log(url, **options):
    return await take(None, sl.subscribe(url, offset=0, follow=False, **options))


class Plain:
    """An ordinary MQTT client that knows nothing of streamlabel."""

    def __init__(self, client):
        self.client, self.messages = client, []

    async def send(self, topic, body, **options):
        payload = body if isinstance(body, bytes) else json.dumps(body)
        await self.client.publish(topic, payload, qos=1, timeout=PATIENCE, **options)

    def on(self, prefix):
        return [json.loads(m.payload) for m in self.messages if m.topic.value.startswith(prefix)]

    def items(self, prefix):
        return [item for array in self.on(prefix) for item in array]

    async def _listen(self):
        async for message in self.client.messages:
            self.messages.append(message)


@asynccontextmanager
async def plain(url, *filters, **options):
    broker = as_broker(url)
    options |= {"username": broker.login, "password": broker.read_password()}
    async with aiomqtt.Client(
        *broker.address[1:], timeout=PATIENCE, socket_options=[NO_DELAY], **options
    ) as client:
        for name in filters:
            await client.subscribe(name, qos=1)
        listener = Plain(client)
        task = asyncio.create_task(listener._listen())
        try:
            yield listener
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


def streamlabel(*words, **options):
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


class Served:
    """`streamlabel serve` in a process of its own."""

    def __init__(self, url, folder, *flags, env=None):
        self.state, self.log = folder / "state.db", folder / "serve.log"
        self.command = [*COMMAND, "serve", "--broker", url, "--state", self.state, *map(str, flags)]
        self.env, self.process = {**os.environ, **(env or {})}, None
        self.log.touch()

    def launch(self):
        self._connections = self.output.count("connected to")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env)

    async def start(self):
        self.launch()
        await eventually(lambda: self.is_connected or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    @property
    def output(self):
        return self.log.read_text()

    @property
    def is_connected(self):
        return self.output.count("connected to") > self._connections

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await asyncio.to_thread(self.process.wait, PATIENCE)

    async def kill(self):
        await self.stop(signal.SIGKILL)

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        await self.kill()
