"""Finds out from the status topics which services there are, and which of them are alive."""

import asyncio
import secrets

from streamlabel.wire import topics
from streamlabel.wire.broker import DEFAULT_INSTANCE
from streamlabel.wire.protocol import HEARTBEAT, Status, read_status
from streamlabel.wire.transport import Link, Message

#: Retained messages follow a subscription at once; this is how long we wait for one more.
SETTLE = 0.15
#: In this many seconds every live service sends a heartbeat. RabbitMQ shows no retained message
#: to a wildcard, so there only heartbeats tell who is running.
DISCOVERY = 2 * HEARTBEAT
#: A service that has missed this many seconds of heartbeats is taken for dead.
SILENCE = 4 * HEARTBEAT


def new_name() -> str:
    return secrets.token_hex(8)


def status_in(message: Message) -> Status | None:
    instance, purpose = topics.control(message.topic)
    if purpose != "status":
        return None
    status = read_status(message.payload)
    if status is None or status.instance != instance:
        return None
    return status


async def discover(link: Link, instance: str | None) -> dict[str, Status]:
    """Subscribes to the status of one instance or all, and returns the last word of each."""
    await link.subscribe([topics.status(instance)], qos=0)
    found: dict[str, Status] = {}
    saw_retained = await _collect(link, found, SETTLE, instance)
    if instance is None and not saw_retained:
        # A stopped service can then be seen only by its name, and we know the usual one.
        await link.subscribe([topics.status(DEFAULT_INSTANCE)], qos=0)
        await _collect(link, found, DISCOVERY, None)
    return found


async def _collect(link: Link, found: dict[str, Status], seconds: float, only: str | None) -> bool:
    """Notes statuses for so long, or until `only` is found. Says whether any was retained."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    saw_retained = False
    while (left := deadline - clock()) > 0 and only not in found:
        await link.wait(left)
        for message in link.take():
            if status := status_in(message):
                if status.instance not in found:
                    deadline = max(deadline, clock() + SETTLE)
                found[status.instance] = status
                saw_retained |= message.retained
    return saw_retained


async def heartbeats(link: Link, statuses: dict[str, Status]) -> dict[str, Status]:
    """A fresh status from each that claims to be online, if it proves to be."""
    clock = asyncio.get_running_loop().time
    awaited = {name for name, status in statuses.items() if status.online}
    fresh: dict[str, Status] = {}
    deadline = clock() + SILENCE
    while awaited - fresh.keys() and (left := deadline - clock()) > 0:
        await link.wait(left)
        for message in link.take():
            if (status := status_in(message)) and not message.retained:
                fresh[status.instance] = status
    return fresh
