"""Asks the broker how the services and the learners are doing."""

import asyncio
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.predictions import LearnerStatus, read_learner_status
from streamlabel.wire.protocol import (
    Listed,
    ListSymbols,
    ListWindows,
    OpenWindow,
    ReplyReader,
    Status,
    SymbolStatus,
    encode,
)
from streamlabel.wire.transport import Link

#: A question is asked this often, and each time waits this many seconds for its answer.
_ATTEMPTS = 5
_PATIENCE = 4.0


async def statuses(broker: str | BrokerSettings = DEFAULT_BROKER) -> list[Status]:
    """A fresh status from each live service, and the last word of each other."""
    settings = as_broker(broker)
    async with mqtt.connect(settings) as link:
        known = await presence.discover(link, settings.instance)
        fresh = await presence.heartbeats(link, known)
    for name, status in known.items():
        if status.online and name not in fresh:
            known[name] = replace(status, online=False, problem="it sends no heartbeat")
    return [status for _, status in sorted((known | fresh).items())]


async def learner_statuses(broker: BrokerSettings) -> list[LearnerStatus]:
    """The last word of each learner, which the broker retains."""
    found: dict[str, LearnerStatus] = {}
    async with mqtt.connect(broker) as link:
        await link.subscribe([topics.learner(None)], qos=0)
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * presence.SETTLE):
                while True:
                    await link.wait(presence.SETTLE)
                    for message in link.take():
                        if status := read_learner_status(message.payload):
                            found[message.topic] = status
    return [status for _, status in sorted(found.items())]


async def symbol_statuses(broker: BrokerSettings, instance: str) -> list[SymbolStatus]:
    """Each symbol of a running service, in order, under each set of rules."""
    client = presence.new_name()
    found: list[SymbolStatus] = []
    async with mqtt.connect(broker) as link:
        await link.subscribe([topics.reply(instance, client)], qos=0)
        for ticket in count():
            after = found[-1].symbol if found else ""
            listed = await _ask(link, instance, ListSymbols(client, ticket, after))
            if not listed.symbols:
                break
            found += listed.symbols
    return found


async def open_windows(broker: BrokerSettings, symbol: str, name: str | None) -> list[OpenWindow]:
    """From the running services that have the symbol. Raises ServiceError if none has."""
    running = [status.instance for status in await statuses(broker) if status.online]
    if not running:
        raise ServiceError(f"no service is running on {broker.address}")
    request = ListWindows(presence.new_name(), 0, symbol, name)
    async with mqtt.connect(broker) as link:
        await link.subscribe([topics.reply(None, request.client)], qos=0)
        answers = {instance: await _ask(link, instance, request) for instance in running}
    if all(listed.problem for listed in answers.values()):
        causes = (f"the service {who!r}: {listed.problem}" for who, listed in answers.items())
        raise ServiceError("; ".join(causes))
    return [window for listed in answers.values() for window in listed.windows]


async def _ask(link: Link, instance: str, request: ListSymbols | ListWindows) -> Listed:
    reader = ReplyReader()
    for _ in range(_ATTEMPTS):
        link.publish(topics.request(instance), encode(request), qos=0)
        link.flush()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                return await _await_answer(link, reader, instance, request.ticket)
    raise ServiceError(f"the service {instance!r} does not answer")


async def _await_answer(link: Link, reader: ReplyReader, instance: str, ticket: int) -> Listed:
    while True:
        await link.wait(_PATIENCE)
        for message in link.take():
            if topics.control(message.topic) == (instance, "reply"):
                reply = reader.read(instance, message.payload)
                if isinstance(reply, Listed) and reply.ticket == ticket:
                    return reply


async def forget(broker: BrokerSettings, instance: str) -> None:
    """Clear the retained status of a service that is gone for good, so that nobody waits for it."""
    found = await statuses(as_broker(broker, instance))
    if not found:
        raise ServiceError(f"{instance!r} is not on this broker")
    if found[0].online:
        raise ServiceError(f"{instance!r} is still running")
    async with mqtt.connect(broker) as link:
        link.publish(topics.status(instance), b"", retain=True)
        while not (answers := link.take_answers()):
            await link.wait(1)
    if refusal := answers[0][1]:
        raise DeniedError(f"{broker.address} refused our publish: {refusal}")
