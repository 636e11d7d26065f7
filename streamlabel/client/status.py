"""Asks the broker how the services are doing."""

from msgspec.structs import replace

from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.protocol import Status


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
