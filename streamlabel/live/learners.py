"""The learners' latest statuses, which the broker retains."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from streamlabel.service.runner import Service
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.errors import BrokerError
from streamlabel.wire.predictions import LearnerStatus, read_learner_status
from streamlabel.wire.reconnect import Reconnector

#: The page lists no more than these, since anyone on the broker can make up others.
MAX_LEARNERS = 100
_MAX_STATUS_BYTES = 10_000


class _Heard(NamedTuple):
    status: LearnerStatus
    time: float

    def current(self) -> LearnerStatus:
        """A learner that hangs leaves no will, and nor does a broker that stops."""
        if self.status.online and time.monotonic() - self.time > presence.SILENCE:
            return replace(self.status, online=False, problem="no heartbeat comes from it")
        return self.status


@asynccontextmanager
async def following_learners(service: Service) -> AsyncIterator[Callable[[], list[LearnerStatus]]]:
    """Listen during the block, on a connection of our own. What it yields gives the statuses."""
    by_topic: dict[str, _Heard] = {}
    task = asyncio.create_task(_listen(service, by_topic))
    try:
        yield lambda: [by_topic[topic].current() for topic in sorted(by_topic)]
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _listen(service: Service, by_topic: dict[str, _Heard]) -> None:
    await service.ready.wait()
    reconnector = Reconnector()
    try:
        while True:
            async with reconnector, mqtt.connect(service.settings) as link:
                by_topic.clear()
                await link.subscribe([topics.learner(None)], qos=0)
                reconnector.connected()
                while True:
                    await link.wait(60)
                    for message in link.take():
                        _note(by_topic, message.topic, message.payload)
    except BrokerError as error:
        logging.getLogger("streamlabel").warning("the live page shows no learners: %s", error)


def _note(by_topic: dict[str, _Heard], topic: str, payload: bytes) -> None:
    """An empty message clears a status."""
    before = by_topic.pop(topic, None)
    is_full = len(by_topic) >= MAX_LEARNERS or len(payload) > _MAX_STATUS_BYTES
    if not is_full and (status := read_learner_status(payload)):
        if status.is_last_will and before and before.status.run == status.run:
            status = replace(before.status, online=False, problem="it has died, or is cut off")
        by_topic[topic] = _Heard(status, time.monotonic())
