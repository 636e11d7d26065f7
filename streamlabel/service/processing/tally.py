"""What has become of the items of one message."""

from msgspec import Struct

from streamlabel.schema import Bar
from streamlabel.wire.items import Signal, Trade
from streamlabel.wire.protocol import Refused

MAX_REASONS = 5


class ItemTally(Struct):
    """Items that wait at the gate are in the tally of the message that ends their wait."""

    accepted: int = 0
    #: Those of them that were bars, trades and signals.
    bars: int = 0
    trades: int = 0
    signals: int = 0
    #: Those of the bars that have filled holes.
    repaired: int = 0
    #: No fault, and no new bar: repeats, revisions, and orders that are out of date.
    skipped: int = 0
    #: Those of them that were another version of a bar.
    revisions: int = 0
    #: Items of symbols that belong to other instances.
    unowned: int = 0
    refused: int = 0
    #: The first few.
    reasons: list[str] = []
    #: By symbol, which is empty if none is known, and by the type of the error.
    faults: dict[tuple[str, type], Refused] | None = None

    def note(self, item: object, is_new: bool) -> None:
        if is_new:
            self.accept(item)
        else:
            self.skipped += 1

    def accept(self, item: object, count: int = 1) -> None:
        """Note this many of the item's kind."""
        self.accepted += count
        if isinstance(item, Bar):
            self.bars += count
        elif isinstance(item, Trade):
            self.trades += count
        elif isinstance(item, Signal):
            self.signals += count

    def refuse(self, reason: object, symbol: str = "", count: int = 1) -> None:
        self.refused += count
        # A reason may quote input that no encoder would take.
        text = str(reason)[:400].encode(errors="backslashreplace").decode()
        if len(self.reasons) < MAX_REASONS:
            self.reasons.append(text)
        self.faults = self.faults or {}
        self.faults.setdefault((symbol, type(reason)), Refused(0, text)).count += count
