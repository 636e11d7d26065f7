"""Restores the order of messages that a broker resends on a timer.

MQTT 5 obliges a broker to resend unacknowledged messages first, on reconnection. NATS, which speaks
3.1.1 only, resends them after its `ack_wait`, behind newer ones. The older bars would then be
refused as stale, and the newer labelled across the hole.
"""

from collections.abc import Callable

from streamlabel.wire.transport import Message

_MAX_BYTES = 2**26


class Reorderer:
    """Until a deadline it holds messages back, and then hands out the resent ones first."""

    def __init__(self, deadline: float, needs_order: Callable[[Message], bool]) -> None:
        self._deadline = deadline
        self._needs_order = needs_order
        self._held: list[Message] = []
        self._seen: set[tuple[int, bytes]] = set()
        self._bytes = 0
        self.is_done = False

    def pass_on(self, messages: list[Message], now: float) -> list[Message]:
        passed = []
        for message in messages:
            if not (message.packet and self._needs_order(message)):
                passed.append(message)
            elif (key := (message.packet, message.payload)) not in self._seen:
                # What we hold is resent too, under the same number, and is acknowledged once.
                self._seen.add(key)
                self._held.append(message)
                self._bytes += len(message.payload)
        if now < self._deadline and self._bytes < _MAX_BYTES:
            return passed
        self.is_done = True
        resent = [message for message in self._held if message.redelivered]
        # Their timers fire in any order, but their numbers rise, and wrap at 2**16.
        origin = resent[0].packet - 2**15 if resent else 0
        resent.sort(key=lambda message: (message.packet - origin) % 2**16)
        return [*resent, *(message for message in self._held if not message.redelivered), *passed]
