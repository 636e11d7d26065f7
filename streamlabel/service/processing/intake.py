"""Turns messages into calls on the market, so that each counts once however often it arrives."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from streamlabel.config import Config
from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.service.inputs import Close, Decoder, Signal, Trade, check_features
from streamlabel.service.processing.lifecycle import Market, OldGroundError
from streamlabel.service.processing.output import Output
from streamlabel.service.processing.symbol_state import NEVER, Saved
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import duration_nanoseconds, format_stamp
from streamlabel.wire import topics
from streamlabel.wire.protocol import CONFIRM, Counts, Progress, Refusal
from streamlabel.wire.stamps import read_time
from streamlabel.wire.transport import Message

MAX_SENDERS = 1000
MAX_REASONS = 5
#: A redelivery is recognised among at least this many of the latest messages.
RECEIPTS = 20_000

_DECODERS: dict[str, Decoder[Any]] = {
    "bars": Decoder(Bar),
    "trades": Decoder(Trade),
    "signals": Decoder(Signal),
    "close": Decoder(Close),
}


class Memory(Struct):
    """What the intake remembers, apart from the symbols."""

    clock: int = NEVER
    senders: dict[str, Progress] = {}
    receipts: set[int] = set()
    older_receipts: set[int] = set()


class Intake:
    def __init__(
        self,
        configs: Sequence[Config],
        settings: IntakeSettings,
        output: Output,
        memory: Memory,
        look_up: Callable[[str], Saved | None],
    ) -> None:
        self.market = market = Market(configs, settings, output, look_up, self._refuse)
        market.clock = memory.clock
        self.counts = Counts()
        #: For the caller to report and clear: refused input, and senders that await an answer.
        self.refusals: list[Refusal] = []
        self.heard_from: set[str] = set()
        self._memory, self._output, self._settings = memory, output, settings
        self._own_symbols = frozenset(settings.symbols)
        self._max_ahead = duration_nanoseconds(settings.max_ahead)
        self._takers: dict[str, Callable[[str, Any, Any], bool | None]] = {
            "bars": market.bar,
            "trades": market.trade,
            "signals": market.signal,
            "close": market.close,
        }
        self._refused, self._reasons, self._unowned = 0, list[str](), 0

    @property
    def memory(self) -> Memory:
        self._memory.clock = self.market.clock
        return self._memory

    def progress(self, sender: str) -> Progress:
        progress = self._memory.senders.get(sender) or Progress()
        progress.held = len(self.market.held_for(sender))
        return progress

    def take(self, message: Message, now: int) -> bool:
        """Apply a message that arrived at `now`. False if it has changed nothing at all."""
        self.counts.messages += 1
        route = topics.route(message.topic, self._settings.prefix)
        # A retained message is an old one, shown again at every subscription.
        if route is None or message.retained or not self._is_new(message, route):
            self.counts.skipped += 1
            return False
        self._refused, self._reasons, self._unowned = 0, [], 0
        market, skipped = self.market, self.counts.skipped
        market.sender, market.released = route.numbering.sender if route.numbering else "", 0
        if route.numbering and message.payload == CONFIRM:
            market.confirm()
        counted = self._apply(route, self._decode(message, route.kind), now)
        market.shelve_idle()
        self._output.end_message()
        if route.kind != "close":
            setattr(self.counts, route.kind, getattr(self.counts, route.kind) + counted)
        self.counts.bars += market.released
        if self._refused:
            self.counts.refused += self._refused
            self.refusals.append(Refusal(message.topic[:300], self._refused, self._reasons))
        if route.numbering:
            progress = self._memory.senders[route.numbering.sender]
            progress.counted += counted + market.released
            progress.skipped += self.counts.skipped - skipped - self._unowned
            progress.unowned += self._unowned
            progress.refused += self._refused
            progress.reason = self._reasons[0] if self._reasons else progress.reason
        return True

    def _is_new(self, message: Message, route: topics.Route) -> bool:
        if route.numbering:
            return self._is_next(route.numbering)
        if not message.packet:
            return True
        memory = self._memory
        digest = zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))
        receipt = digest << 16 | message.packet
        if message.redelivered and (receipt in memory.receipts or receipt in memory.older_receipts):
            return False
        if len(memory.receipts) >= RECEIPTS:
            memory.older_receipts, memory.receipts = memory.receipts, set()
        memory.receipts.add(receipt)
        return True

    def _is_next(self, place: topics.Numbering) -> bool:
        """After a lost message we take no later one: the sender goes back and sends them again."""
        self.heard_from.add(place.sender)
        senders = self._memory.senders
        last = senders[place.sender].number if place.sender in senders else 0
        if not last < place.number <= max(last + 1, place.oldest):
            return False
        senders[place.sender] = progress = senders.pop(place.sender, None) or Progress()
        progress.number = place.number
        if len(senders) > MAX_SENDERS:
            del senders[next(iter(senders))]
        return True

    def _decode(self, message: Message, kind: str) -> list[Any]:
        limit = self._settings.max_message_bytes
        try:
            if len(message.payload) > limit:
                raise InputError(f"the message is larger than max_message_bytes ({limit:,})")
            items, faults = _DECODERS[kind].decode(message.payload)
        except InputError as error:
            self._refuse(error)
            return []
        self._refused += len(faults)
        self._reasons += map(_plain_text, faults[:MAX_REASONS])
        return items

    def _apply(self, route: topics.Route, items: list[Any], now: int) -> int:
        take, own, latest = self._takers[route.kind], self._own_symbols, now + self._max_ahead
        is_bar, has_features = route.kind == "bars", route.kind in ("bars", "signals")
        counted = skipped = 0
        written, time = None, None
        for item in items:
            symbol = item.symbol or route.symbol
            if (own and symbol not in own) or (is_bar and not item.closed):
                self._unowned += bool(own) and symbol not in own
                skipped += 1
                continue
            try:
                if item.time != written:
                    time = None if item.time is None else read_time(item.time)
                    written = item.time
                if time is not None and time > latest and route.kind != "close":
                    raise InputError(
                        f"the input for {symbol!r:.80} at {format_stamp(time)} is refused: "
                        "it is stamped more than max_ahead in the future"
                    )
                if has_features and item.features is not None:
                    check_features(item.features)
                if verdict := take(symbol, time, item):
                    counted += 1
                elif verdict is not None:
                    skipped += 1
            except InputError as error:
                skipped += not self._refuse(error)
        self.counts.skipped += skipped
        return counted

    def _refuse(self, error: InputError) -> bool:
        """Note a fault for the refused topic, unless it was to be expected."""
        if isinstance(error, OldGroundError):
            return False
        self._refused += 1
        if len(self._reasons) < MAX_REASONS:
            self._reasons.append(_plain_text(str(error)))
        return True


def _plain_text(reason: str) -> str:
    """A reason may quote input that no encoder would take."""
    return reason[:400].encode(errors="backslashreplace").decode()
