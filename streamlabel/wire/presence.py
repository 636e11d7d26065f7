"""Finds out from the status topics which services there are, and which of them are alive."""

import asyncio
import secrets

from streamlabel.wire import topics
from streamlabel.wire.protocol import HEARTBEAT, Status, read_status
from streamlabel.wire.transport import Link, Message

#: Retained messages follow a subscription at once; this is how long we wait for one more.
SETTLE = 0.15
#: A service that has missed this many seconds of heartbeats is taken for dead.
SILENCE = 4 * HEARTBEAT


def new_name() -> str:
    return secrets.token_hex(8)


def status_in(message: Message) -> Status | None:
    instance, purpose = topics.control(message.topic)
    status = read_status(message.payload) if purpose == "status" else None
    return status if status and status.instance == instance else None


async def retained_statuses(link: Link, instance: str | None) -> dict[str, Status]:
    """Subscribes to the status of one instance or all, and returns the last word of each."""
    await link.subscribe([topics.status(instance)], qos=0)
    clock = asyncio.get_running_loop().time
    found: dict[str, Status] = {}
    deadline = clock() + SETTLE
    while (left := deadline - clock()) > 0 and instance not in found:
        await link.wait(left)
        for status in filter(None, map(status_in, link.take())):
            if status.instance not in found:
                deadline = clock() + SETTLE
            found[status.instance] = status
    return found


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
