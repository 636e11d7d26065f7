"""Takes each message once, however often it is delivered: by its receipt, or its sender's number.

This says nothing about the order of bars, which is for the gate to judge.
"""

import zlib

from msgspec import Struct

from streamlabel.service.processing.symbol_state import EARLIEST
from streamlabel.wire.protocol import Progress
from streamlabel.wire.topics import Numbering
from streamlabel.wire.transport import Message

MAX_SENDERS = 1000
#: A redelivery is recognised among at least this many of the latest messages.
RECEIPTS = 20_000


class Deliveries(Struct, omit_defaults=True):
    """The messages that one commit has taken."""

    receipts: list[int] = []
    senders: dict[str, Progress] = {}


class Memory(Struct):
    """What a checkpoint holds beside the symbols."""

    clock: int = EARLIEST
    #: The one that was heard from last comes last.
    senders: dict[str, Progress] = {}
    receipts: set[int] = set()
    older_receipts: set[int] = set()

    def add_receipt(self, receipt: int) -> None:
        if len(self.receipts) >= RECEIPTS:
            self.older_receipts = self.receipts
            self.receipts = set()
        self.receipts.add(receipt)

    def add_sender(self, sender: str, progress: Progress) -> None:
        self.senders.pop(sender, None)
        self.senders[sender] = progress
        if len(self.senders) > MAX_SENDERS:
            del self.senders[next(iter(self.senders))]

    def add(self, deliveries: Deliveries) -> None:
        for receipt in deliveries.receipts:
            self.add_receipt(receipt)
        for sender, progress in deliveries.senders.items():
            self.add_sender(sender, progress)

    def take(self, message: Message, place: Numbering | None, taken: Deliveries) -> bool:
        """Whether the message is new. If so, it is remembered, and noted in `taken`."""
        if place:
            return self._take_numbered(place, taken)
        if not message.packet:
            return True
        digest = zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))
        receipt = digest << 16 | message.packet
        if message.redelivered and (receipt in self.receipts or receipt in self.older_receipts):
            return False
        self.add_receipt(receipt)
        taken.receipts.append(receipt)
        return True

    def _take_numbered(self, place: Numbering, taken: Deliveries) -> bool:
        """After a lost message we take no later one: the sender goes back and sends them again."""
        progress = self.senders.get(place.sender) or Progress()
        if not progress.number < place.number <= max(progress.number + 1, place.oldest):
            return False
        progress.number = place.number
        self.add_sender(place.sender, progress)
        taken.senders[place.sender] = progress
        return True
