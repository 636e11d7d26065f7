"""Trades to time, tick, volume and dollar bars. One kernel serves arrays and single trades.

A time bar has the stamp of its interval's start, and is finished by the first trade after it. The
others have the stamp of the trade that fills them. That trade is not split, and no excess is
carried over. A bar that is not finished is never handed out.
"""

import struct
import zlib
from collections.abc import KeysView, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamlabel.bars.spec import BAR_KINDS, BarSpec
from streamlabel.envelope import Envelope
from streamlabel.errors import BarError, StaleBarError, StateError
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.times import to_nanoseconds

_ENVELOPE = Envelope(b"SLTB", 2, "unfinished bar")

_TIME, _TICK, _VOLUME, _DOLLAR = range(4)
_NEVER = np.iinfo(np.int64).min
_PRICES = ("open", "high", "low", "close", "volume")
_STATE = np.dtype(
    [(name, "<f8") for name in (*_PRICES, "filled")]
    + [(name, "<i8") for name in ("start", "last", "trades", "bars", "trade_id")]
)
_BAR = np.dtype(
    [(name, "<i8") for name in ("symbol", "time", "seq")] + [(name, "<f8") for name in _PRICES]
)
#: A symbol without trades. A stored state takes from here whatever it lacks.
_FRESH = dict.fromkeys(_STATE.names or (), 0) | {"last": _NEVER, "trade_id": _NEVER}
# Format 1: magic, format, the kind's index, the size, these fields, and a CRC-32 of it all.
_FORMAT_1 = struct.Struct("<4sIId6d5qI")
_FORMAT_1_KINDS = ("time", "tick", "volume", "dollar")
_FORMAT_1_FIELDS = "open high low close volume filled start last trades bars trade_id"
_OLDER, _NO_TIME, _BAD_PRICE, _BAD_SIZE = range(1, 5)
_CAUSES = {
    _OLDER: "it is older than the symbol's last trade",
    _NO_TIME: "it has no time",
    _BAD_PRICE: "its price is infinite or not a number",
    _BAD_SIZE: "its size is negative, infinite or missing",
}
# Sizes such as 0.1 add up to a hair below the round number that they stand for.
_SLACK = 1 - 1e-12
# LLVM makes slow code of a comparison with infinity itself.
_HUGE = 1e308


class Bar(Struct, gc=False):
    """A finished bar. `seq` counts the symbol's bars from 0."""

    symbol: str
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    seq: int


class _Stored(Struct):
    """A symbol's unfinished bar, by name."""

    kind: str
    size: float
    state: dict[str, int | float]


@compiled
def _build(
    states: Any,
    symbols: Any,
    times: Any,
    prices: Any,
    sizes: Any,
    kind: int,
    size: float,
    bars: Any,
) -> tuple[int, int, int]:
    """Stops at a bad trade. Returns how many trades it took, how many bars it made, and why."""
    row = 0
    made = 0
    length = np.int64(size)
    full = size * _SLACK
    mixed = len(symbols) > 1
    while row < len(times):
        # Each turn takes one symbol's trades up to the end of a bar, with the sums in registers.
        symbol = symbols[row if mixed else 0]
        state = states[symbol]
        finished = False
        high = state.high
        low = state.low
        close = state.close
        volume = state.volume
        filled = state.filled
        last = state.last
        trades = state.trades
        while not finished and row < len(times) and (not mixed or symbols[row] == symbol):
            at = np.uint64(row)  # spares the test for an index from the end
            time = times[at]
            price = prices[at]
            amount = sizes[at]
            if time < last or time == _NEVER:
                return row, made, _NO_TIME if time == _NEVER else _OLDER
            if not abs(price) <= _HUGE:
                return row, made, _BAD_PRICE
            if not 0 <= amount <= _HUGE and (kind >= _VOLUME or amount == amount):
                return row, made, _BAD_SIZE
            if trades == 0:
                state.open = high = low = price
                volume = filled = 0.0
                state.start = time - time % length if kind == _TIME else time
            elif kind == _TIME and time - state.start >= length:
                finished = True  # a time bar ends before a trade, and the others after one
                break
            high = price if price > high else high
            low = price if price < low else low
            close = price
            last = time
            volume += amount
            trades += 1
            if kind == _TICK:
                filled += 1.0
            elif kind == _DOLLAR:
                filled += amount * abs(price)
            else:
                filled += amount
            finished = kind != _TIME and filled >= full
            row += 1
        state.high = high
        state.low = low
        state.close = close
        state.volume = volume
        state.filled = filled
        state.last = last
        state.trades = 0 if finished else trades
        if finished:
            bar = bars[made]
            bar.symbol = symbol
            bar.seq = state.bars
            bar.time = state.start if kind == _TIME else last
            bar.open = state.open
            bar.high = high
            bar.low = low
            bar.close = close
            bar.volume = volume
            state.bars += 1
            made += 1
    return len(times), made, 0


def _fixed(values: Any, dtype: type) -> Any:
    """Contiguous and read-only, so that one compiled version serves every caller."""
    view: Any = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


class BarBuilder:
    """Builds bars of one kind, such as "dollar:1e6", for any number of symbols."""

    def __init__(self, spec: str) -> None:
        self.spec = BarSpec.parse(spec)
        self._rule = BAR_KINDS.index(self.spec.kind), float(self.spec.size)
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._states = np.zeros(0, _STATE)
        # One trade as columns, and the kernel's view of them.
        self._trade = [np.zeros(1, dtype) for dtype in (np.int32, np.int64, np.float64, np.float64)]
        symbols, times, prices, sizes = (_fixed(one, one.dtype.type) for one in self._trade)
        self._one = symbols, times, prices, sizes
        self._bar = np.zeros(1, _BAR)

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
                self._states = np.concatenate([self._states, np.zeros(count + 1, _STATE)])
                self._free = list(range(2 * count, count - 1, -1))
            slot = self._slots[symbol] = self._free.pop()
            self._states[slot] = tuple(_FRESH.values())
        return self._slots[symbol]

    def update(
        self, symbol: str, time: Any, price: float, size: float | None, trade_id: int | None = None
    ) -> Bar | None:
        """Take one trade, and return the bar that it finished.

        A `trade_id` at or below the symbol's last marks a redelivery, which changes nothing.
        A bad trade raises `BarError`, and nothing has changed.
        """
        symbols, times, prices, sizes = self._trade
        try:
            times[0] = time if type(time) is int else to_nanoseconds(time)
            prices[0] = price
            sizes[0] = np.nan if size is None else size
            mark = None if trade_id is None else np.int64(trade_id)
        except (TypeError, ValueError, OverflowError) as error:
            raise BarError(f"a trade of {symbol!r:.80} is refused: {error}") from None
        known = symbol in self._slots
        slot = symbols[0] = self._slot(symbol)
        if mark is not None and mark <= self._states["trade_id"][slot]:
            return None
        _, made, fault = _build(self._states, *self._one, *self._rule, self._bar)
        if fault:
            if not known:
                self.forget(symbol)
            raise _refusal(symbol, fault)
        if mark is not None:
            self._states["trade_id"][slot] = mark
        if not made:
            return None
        _, stamp, seq, first, high, low, close, volume = self._bar.item(0)
        return Bar(symbol, stamp, first, high, low, close, volume, seq)

    def check(self, symbol: str, price: float, size: float | None) -> None:
        """Raise `BarError` if a trade's own values are unfit. Changes nothing."""
        symbols, times, prices, sizes = self._trade
        symbols[0] = 0
        times[0] = 0
        prices[0] = price
        sizes[0] = np.nan if size is None else size
        *_, fault = _build(np.zeros(1, _STATE), *self._one, *self._rule, self._bar)
        if fault:
            raise _refusal(symbol, fault)

    def update_many(
        self, names: Sequence[str], codes: Any, times: Any, prices: Any, sizes: Any
    ) -> dict[str, NDArray[Any]]:
        """Take columns of trades, and return the columns of the bars that they finished.

        `codes` and the result's `symbol` index `names`; with one name, `codes` is not looked at.
        A bad trade raises `BarError` with its `row`, and nothing has changed.
        """
        columns = _fixed(times, np.int64), _fixed(prices, np.float64), _fixed(sizes, np.float64)
        codes = _fixed(codes if len(names) != 1 else [0], np.int32)
        lengths = {len(column) for column in columns}
        if len(names) != 1:
            lengths.add(len(codes))
        if len(lengths) > 1:
            raise BarError("the columns of the trades differ in length")
        if len(codes) and not 0 <= codes.min() <= codes.max() < len(names):
            raise BarError("a trade has no symbol")
        fresh = [name for name in names if name not in self._slots]
        slots = [self._slot(name) for name in names]
        states = self._states[slots]
        bars = np.empty(len(times), _BAR)
        row, made, fault = _build(states, codes, *columns, *self._rule, bars)
        if fault:
            for name in fresh:
                self.forget(name)
            error = _refusal(names[codes[min(row, len(codes) - 1)]], fault)
            error.row = row
            raise error
        self._states[slots] = states
        return {name: bars[name][:made].copy() for name in ("symbol", "time", *_PRICES, "seq")}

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
        slot = self._slot(symbol)
        self._states[slot] = tuple(stored.state.get(name, fresh) for name, fresh in _FRESH.items())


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
    kind = StaleBarError if fault == _OLDER else BarError
    return kind(f"a trade of {symbol!r:.80} is refused: {_CAUSES[fault]}")
