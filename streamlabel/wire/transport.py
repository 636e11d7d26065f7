"""What the service and its clients need from a connection to a broker."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Message(Struct, gc=False):
    topic: str
    payload: bytes
    #: The broker's number for this delivery; 0 if it wants no acknowledgement.
    packet: int = 0
    redelivered: bool = False
    #: The broker kept it from before we subscribed.
    retained: bool = False


class Session(Struct, frozen=True):
    """A session that the broker keeps for us. Its messages are acknowledged by hand."""

    client_id: str
    will_topic: str
    will: bytes
    #: As an earlier connection found out. A 3.1.1 broker may hang on a will in MQTT 5's layout.
    version5: bool


class Link(Protocol):
    """One connection. Once it has ended, `wait` raises and what is sent goes nowhere."""

    #: The broker still had our session.
    resumed: bool
    #: It speaks MQTT 5, and not 3.1.1.
    version5: bool
    #: The largest payload to publish.
    packet_bytes: int

    async def subscribe(self, filters: Sequence[str], qos: int) -> None: ...

    async def unsubscribe(self, filters: Sequence[str]) -> None: ...

    async def wait(self, timeout: float) -> None:
        """Until there is something to take, `wake` is called or time is up. Raises BrokerError."""

    def wake(self) -> None: ...

    def take(self) -> list[Message]:
        """The messages that have arrived."""

    def take_answers(self) -> list[tuple[int, str | None]]:
        """The publishes that the broker has answered, each with the reason if it refused."""

    def publish(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> int:
        """Queue a message, and return the number by which the broker will answer."""

    def acknowledge(self, messages: Sequence[Message]) -> None: ...

    def flush(self) -> None:
        """Send what is queued."""
