"""Trades to time, tick, volume, dollar and imbalance bars, for arrays and single trades.

A time bar has the stamp of its interval's start, and is finished by the first trade after it. The
others have the stamp of the trade that fills them. That trade is not split, and no excess is
carried over. A bar that is not finished is never handed out.
"""

import math
import struct
import zlib
from collections.abc import KeysView, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

from streamlabel.bars import accumulate as loop
from streamlabel.bars.spec import MEASURES, TRADE_STATISTICS, BarSpec
from streamlabel.envelope import Envelope
from streamlabel.errors import BarError, StaleBarError, StateError
from streamlabel.schema import Bar
from streamlabel.times import to_nanoseconds
from streamlabel.trade_sides import ABSENT

_ENVELOPE = Envelope(b"SLTB", 2, "unfinished bar")

#: A symbol without trades. A stored state takes from here whatever it lacks, so a bar that was
#: begun without these two sums has none.
_FRESH = dict.fromkeys(loop.STATE.names or (), 0) | {
    "last": loop.NO_STAMP,
    "trade_id": loop.NO_STAMP,
    "turnover": math.nan,
    "buy_volume": math.nan,
}
# Format 1: magic, format, the kind's index, the size, these fields, and a CRC-32 of it all.
_FORMAT_1 = struct.Struct("<4sIId6d5qI")
_FORMAT_1_KINDS = ("time", "tick", "volume", "dollar")
_FORMAT_1_FIELDS = "open high low close volume filled start last trades bars trade_id"
_CAUSES = {
    loop.OLDER: "it is older than the symbol's last trade",
    loop.NO_TIME: "it has no time",
    loop.BAD_PRICE: "its price is infinite or not a number",
    loop.BAD_SIZE: "its size is negative, infinite or missing",
    loop.BAD_SIDE: "its side is not buy or sell, +1 or -1, or empty. To go by the tick rule "
    "instead, give --map side= (fields={'side': None} in Python)",
}


class BuiltBar(Struct, gc=False):
    """A finished bar. `seq` counts the symbol's bars from 0."""

    symbol: str
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    seq: int
    buy_volume: float
    trades: int
    vwap: float

    def as_bar(self, features: Sequence[str] = ()) -> Bar:
        """For a labeler, with these of `TRADE_STATISTICS` as its features."""
        fields = asdict(self)
        statistics = {name: fields.pop(name) for name in TRADE_STATISTICS}
        return Bar(**fields, features={name: statistics[name] for name in features} or None)


class _Stored(Struct):
    """A symbol's unfinished bar, by name."""

    kind: str
    size: float
    state: dict[str, int | float]


def _fixed(values: Any, dtype: type) -> Any:
    """Contiguous and read-only, so that one compiled version serves every caller."""
    view: Any = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


class BarBuilder:
    """Builds bars of one kind, such as "dollar:1e6", for any number of symbols."""

    def __init__(self, spec: str) -> None:
        self.spec = BarSpec.parse(spec)
        self._rule = (
            MEASURES.index(self.spec.measure),
            self.spec.is_imbalance,
            float(self.spec.size),
            self.spec.origin,
        )
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._states = np.zeros(0, loop.STATE)
        # One trade as columns, and the loop's view of them.
        self._trade = [np.zeros(1, dtype) for dtype in ("i4", "i8", "f8", "f8", "f8")]
        self._one = [_fixed(column, column.dtype.type) for column in self._trade]
        self._bar = np.zeros(1, loop.BAR)

    @property
    def symbols(self) -> KeysView[str]:
        return self._slots.keys()

    @property
    def waiting(self) -> int:
        """The number of trades in bars that are not finished."""
        return int(self._states["trades"][list(self._slots.values())].sum())

    def _slot(self, symbol: str) -> int:
        if symbol not in self._slots:
            if not self._free:
                count = len(self._states)
                self._states = np.concatenate([self._states, np.zeros(count + 1, loop.STATE)])
                self._free = list(range(2 * count, count - 1, -1))
            slot = self._slots[symbol] = self._free.pop()
            self._states[slot] = tuple(_FRESH.values())
        return self._slots[symbol]

    def update(
        self,
        symbol: str,
        time: Any,
        price: float,
        size: float | None,
        trade_id: int | None = None,
        side: float = ABSENT,
    ) -> BuiltBar | None:
        """Take one trade, and return the bar that it finished.

        A `trade_id` at or below the symbol's last marks a redelivery, which changes nothing.
        `side` is as `read_side` gives it. A bad trade raises `BarError`, and nothing has changed.
        """
        try:
            self._load(time if type(time) is int else to_nanoseconds(time), price, size, side)
            mark = None if trade_id is None else np.int64(trade_id)
        except (TypeError, ValueError, OverflowError) as error:
            raise BarError(f"a trade of {symbol!r:.80} is refused: {error}") from None
        known = symbol in self._slots
        slot = self._slot(symbol)
        if mark is not None and mark <= self._states["trade_id"][slot]:
            return None
        made, fault = self._take_loaded(self._states, slot)
        if fault:
            if not known:
                self.forget(symbol)
            raise _refusal(symbol, fault)
        if mark is not None:
            self._states["trade_id"][slot] = mark
        if not made:
            return None
        return BuiltBar(symbol, *self._bar.item(0)[1:])

    def complete_until(self, time: int) -> int:
        """Once all trades up to `time` are in, so are all bars stamped up to the result."""
        if self.spec.measure != "time":
            return time
        return self.spec.interval_start(time + 1) - 1

    def advance(self, symbol: str, time: int) -> BuiltBar | None:
        """All trades up to `time` are in. Returns the symbol's time bar, if that finishes it."""
        if self.spec.measure != "time" or symbol not in self._slots:
            return None
        slot = self._slots[symbol]
        state = self._states[slot].copy()
        if not state["trades"] or int(state["start"]) > self.complete_until(time):
            return None
        # A trade after the interval finishes the bar. It is tried on a copy, and leaves no trace.
        self._load(time + 1, state["close"], 0.0, ABSENT)
        self._take_loaded(self._states[[slot]], 0)
        state["trades"] = 0
        state["bars"] += 1
        self._states[slot] = state
        return BuiltBar(symbol, *self._bar.item(0)[1:])

    def check(self, symbol: str, price: float, size: float | None, side: float = ABSENT) -> None:
        """Raise `BarError` if a trade's own values are unfit. Changes nothing."""
        self._load(0, price, size, side)
        _, fault = self._take_loaded(np.zeros(1, loop.STATE), 0)
        if fault:
            raise _refusal(symbol, fault)

    def _load(self, time: int, price: float, size: float | None, side: float) -> None:
        _, times, prices, sizes, sides = self._trade
        times[0] = time
        prices[0] = price
        sizes[0] = np.nan if size is None else size
        sides[0] = side

    def _take_loaded(self, states: NDArray[Any], slot: int) -> tuple[int, int]:
        """How many bars the trade finished, and why it was refused."""
        self._trade[0][0] = slot
        symbols, times, prices, sizes, sides = self._one
        return loop.accumulate(
            states, symbols, times, prices, sizes, sides, *self._rule, self._bar
        )[1:]

    def update_many(
        self, names: Sequence[str], codes: Any, times: Any, prices: Any, sizes: Any, sides: Any = ()
    ) -> dict[str, NDArray[Any]]:
        """Take columns of trades, and return the columns of the bars that they finished.

        `codes` and the result's `symbol` index `names`; with one name, `codes` is not looked at.
        A bad trade raises `BarError` with its `row`, and nothing has changed.
        """
        codes = _fixed(codes if len(names) != 1 else [0], np.int32)
        times = _fixed(times, np.int64)
        prices = _fixed(prices, np.float64)
        sizes = _fixed(sizes, np.float64)
        sides = _fixed(sides, np.float64)
        lengths = {len(times), len(prices), len(sizes), len(sides) or len(times)}
        if len(names) != 1:
            lengths.add(len(codes))
        if len(lengths) > 1:
            raise BarError("the columns of the trades differ in length")
        if len(codes) and not 0 <= codes.min() <= codes.max() < len(names):
            raise BarError("a trade has no symbol")
        fresh = [name for name in names if name not in self._slots]
        slots = [self._slot(name) for name in names]
        states = self._states[slots]
        bars = np.empty(len(times), loop.BAR)
        row, made, fault = loop.accumulate(
            states, codes, times, prices, sizes, sides, *self._rule, bars
        )
        if fault:
            for name in fresh:
                self.forget(name)
            error = _refusal(names[codes[min(row, len(codes) - 1)]], fault)
            error.row = row
            raise error
        self._states[slots] = states
        return {name: bars[name][:made].copy() for name in loop.BAR.names or ()}

    def forget(self, symbol: str) -> None:
        """Drop a symbol and its unfinished bar."""
        if symbol in self._slots:
            self._free.append(self._slots.pop(symbol))

    def snapshot_symbol(self, symbol: str) -> bytes:
        """The symbol's unfinished bar, for `restore_symbol` in this release or a later one."""
        values = self._states[self._slots[symbol]].item()
        state = dict(zip(_FRESH, values, strict=True))
        stored = _Stored(self.spec.kind, float(self.spec.size), state)
        return _ENVELOPE.seal(msgspec.msgpack.encode(stored))

    def restore_symbol(self, symbol: str, snapshot: bytes) -> None:
        """Raises `StateError` if it is damaged, newer, or of another kind or size of bar."""
        stored = _read(snapshot)
        if (stored.kind, stored.size) != (self.spec.kind, float(self.spec.size)):
            raise StateError(f"the unfinished bar of {symbol!r} is of another kind or size")
        state = {name: stored.state.get(name, fresh) for name, fresh in _FRESH.items()}
        if self.spec.origin and state["trades"]:
            # Up to 0.2.0 weeks began on Thursday. One that has passed a Monday becomes that week.
            state["start"] = max(state["start"], self.spec.interval_start(int(state["last"])))
        slot = self._slot(symbol)
        self._states[slot] = tuple(state.values())


def _read(snapshot: bytes) -> _Stored:
    try:
        if _ENVELOPE.format_of(snapshot) > 1:
            return msgspec.msgpack.decode(_ENVELOPE.unseal(snapshot), type=_Stored)
        _, _, kind, size, *values, checksum = _FORMAT_1.unpack(snapshot)
    except (msgspec.DecodeError, struct.error) as error:
        raise _ENVELOPE.damaged(error) from None
    if zlib.crc32(snapshot[:-4]) != checksum:
        raise _ENVELOPE.damaged("its checksum does not match")
    state = dict(zip(_FORMAT_1_FIELDS.split(), values, strict=True))
    return _Stored(_FORMAT_1_KINDS[kind], size, state)


def _refusal(symbol: str, fault: int) -> BarError:
    kind = StaleBarError if fault == loop.OLDER else BarError
    return kind(f"a trade of {symbol!r:.80} is refused: {_CAUSES[fault]}")
