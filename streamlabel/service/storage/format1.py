"""Reads what is particular to format 1, whose journal held raw messages.

Its settings and logs are as in format 2, and so is the layout of its tables but for `bars`.
"""

from typing import Any

import msgspec
from msgspec import Struct

from streamlabel.schema import Bar
from streamlabel.service.processing.symbol_state import (
    EARLIEST,
    Held,
    InputState,
    Phase,
    StoredSymbol,
)
from streamlabel.wire.items import Trade

#: These have kept their name and meaning.
_KEPT = [
    "time",
    "previous",
    "first",
    "bars",
    "trade_time",
    "trade_seq",
    "sender",
    "widest",
    "heard",
    "featured",
    "reported",
]


class RawMessage(Struct):
    topic: str
    payload: bytes
    packet: int = 0
    redelivered: bool = False


class Format1Commit(Struct):
    #: Each message with the time at which it was taken.
    messages: list[tuple[RawMessage, int]]


class Symbol(Struct):
    track: dict[str, Any]
    live: bool
    snapshots: dict[str, bytes] = {}
    trades: bytes | None = None

    def upgraded(self, symbol: str) -> StoredSymbol:
        old = self.track
        state = InputState(**{name: old[name] for name in _KEPT})
        if state.time != EARLIEST:
            place = {name: old[name] for name in ("time", "close", "seq", "nth")}
            state.last = Bar(symbol=symbol, **place)
            state.close_only = state.time
        for name, kind in (("held_bar", Bar), ("held_trade", Trade)):
            if old[name] is not None:
                item: Any = msgspec.convert(old[name] | {"symbol": symbol}, kind)
                state.held.append(Held.of(item, old["held_for"], now=0))
        state.phase = self._phase()
        return StoredSymbol(state, self.snapshots, self.trades)

    def _phase(self) -> Phase:
        if self.live:
            return Phase.LIVE
        if self.snapshots or self.trades:
            return Phase.IDLE
        return Phase.CLOSED
