"""Owns the state of each symbol: creates it, shows it, saves it and frees it.

Whoever reads or changes state holds the lock, by way of `_begin` and `_end`. The one exception is
the usual single bar: see `one_bar.step`.

Ctrl-C can strike between any two statements, but not inside the kernel. So before a call runs the
kernel it leaves in `_unfinished` a function that does the rest, and that may safely run twice. If
the call is interrupted, the next one runs that function and returns its labels.
"""

import math
import threading
import weakref
from collections.abc import Callable, Iterator, KeysView, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, Self

import numpy as np
from msgspec import structs

from streamlabel.config import Config
from streamlabel.engine import format_1, snapshot
from streamlabel.engine.columns import Column
from streamlabel.engine.features import check_text
from streamlabel.engine.snapshot import Packed
from streamlabel.engine.symbol_state import SymbolState
from streamlabel.engine.workspace import JOB, Workspace, encode_rules
from streamlabel.errors import BarError, InputError
from streamlabel.kernel import layout, packing
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.kernel.runtime.records import Record
from streamlabel.schema import MISSING, CensorReason, Features, Label, Position, Window

_CAREFUL = JOB["careful"]
_BARS = layout.State.word("bars")


def _getter(record: type[Record], *fields: str) -> Any:
    return itemgetter(*map(list(record.hints).index, fields))


_POSITION = _getter(layout.State, "time", "seq", "close", "estimate", "bars", "live")
_KEYS = _getter(layout.WindowRecord, "number", "ordinal", "signal")
#: The fields that a `Window` takes from the kernel's as they are.
_SHOWN = [name for name in Window.__struct_fields__ if name in layout.WindowRecord.hints]
_SHOWN_VALUES = _getter(layout.WindowRecord, *_SHOWN)


class Symbols:
    """The state of any number of symbols under one set of rules."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._states: dict[str, SymbolState] = {}
        self._addresses: dict[str, int] = {}
        # Records are used again and never freed, so a stale address can harm no memory.
        self._unused: list[SymbolState] = []
        # The kernel keeps it, so that no interrupt can leave it too low to size the output.
        self._tally = np.zeros(1, np.int64)
        self._buffer = np.empty(0, np.uint8)
        self._buffer_address = 0

        self._work = Workspace()
        self._rules = encode_rules(config)
        self._work.set_rules(self._rules)
        self._work.set(tally=address_of(self._tally), has_more=True)
        self._work_address = self._work.address
        self._indicators = config.indicator_names
        self._lock = threading.RLock()
        self._unfinished: Callable[[], list[Label]] | None = None
        #: The labels and censored windows of an interrupted call.
        self._kept: list[Label] = []
        self._has_features = False
        weakref.finalize(self, _free, self._work, self._states, self._tally).atexit = False

    def __repr__(self) -> str:
        counts = f"{len(self._states):,} symbols, {self.open_count:,} open windows"
        return f"<{type(self).__name__} {self._config.name!r}: {counts}>"

    @property
    def config(self) -> Config:
        return self._config

    @property
    def symbols(self) -> KeysView[str]:
        return self._addresses.keys()

    @property
    def open_count(self) -> int:
        """How many windows are open, over all symbols."""
        return self._tally.item()

    def position(self, symbol: str) -> Position | None:
        """Where the symbol's stream stands, or None if it has no bar."""
        with self._lock:
            state = self._states.get(symbol)
            if state is None or not state.next_ordinal:
                return None
            time, seq, close, volatility, bars, live = _POSITION(state.record.item())
            if state.has_suspect:
                time, seq, close = state.suspect()[["time", "seq", "close"]].item()
        return Position(time, None if seq == MISSING else seq, close, volatility, bars, live)

    def suspect(self, symbol: str) -> int | None:
        """The stamp of the symbol's bar that may be a misprint and waits for the next, if any."""
        with self._lock:
            state = self._states.get(symbol)
            if state is None or not state.has_suspect:
                return None
            return int(state.suspect()["time"][0])

    def windows(self, symbol: str | None = None) -> list[Window]:
        """The open windows of one symbol, or of all, by symbol then start."""
        with self._exclusively():
            names = sorted(self._states) if symbol is None else {symbol} & self._states.keys()
            return [w for name in names for w in self._newest(name, self._states[name].live)]

    def waiting(self, symbol: str) -> list[Window]:
        """The signals that wait for their bar, as windows that start at their time."""
        with self._exclusively():
            state = self._states.get(symbol)
            if state is None:
                return []
            windows: list[Window] = []
            for time, number, side in state.waiting_signals()[["time", "seq", "side"]].tolist():
                unknown = math.nan
                window = Window(symbol, time, 0, int(side), unknown, unknown, unknown, unknown)
                window.signal_time = time
                if windows and windows[-1].start == time:
                    window.nth = windows[-1].nth + 1
                if state.features is not None:
                    window.features = state.features.of(MISSING, number, copy=True)
                windows.append(window)
            return windows

    def bar_features(self) -> list[Features]:
        """The features of the bars that can still get a label."""
        with self._exclusively():
            needed = (state.needed_features() for state in self._states.values())
            return [features for held in needed if held for features in held.bars.values()]

    def waiting_count(self, symbol: str) -> int:
        state = self._states.get(symbol)
        return 0 if state is None else state.waiting

    def close(self, symbol: str, reason: CensorReason = "closed") -> list[Window]:
        """Forget a symbol, and return its open windows and waiting signals as censored.

        A bar that still waits as a possible misprint never counts.
        """
        with self._exclusively():
            censored = self.windows(symbol) + self.waiting(symbol)
            for window in censored:
                window.reason = reason
            self._remove(symbol)
        return censored

    def snapshot(self) -> bytes:
        """The settings and all state, for `restore`."""
        with self._exclusively():
            symbols = {name: self._pack(self._states[name]) for name in sorted(self._states)}
            kept = list(map(structs.asdict, self._kept))
        return snapshot.dump_labeler(snapshot.describe(self._config), symbols, kept)

    @classmethod
    def restore(cls, data: bytes) -> Self:
        """The labeler that made this `snapshot`. Raises `StateError` if it is damaged or newer."""
        reader = format_1 if snapshot.LABELER.format_of(data) == 1 else snapshot
        config, symbols, kept = reader.load_labeler(data)
        labeler = cls(config)
        with labeler._exclusively():
            for symbol, packed in symbols.items():
                labeler._unpack(symbol, packed)
            labeler._kept = [Label(**fields) for fields in kept]
        return labeler

    def snapshot_symbol(self, symbol: str) -> bytes:
        """One symbol's state, for `restore_symbol` under the same settings."""
        with self._exclusively():
            if symbol not in self._states:
                raise InputError(f"there is no state for {symbol!r:.80}")
            packed = self._pack(self._states[symbol])
        return snapshot.dump_symbol(snapshot.describe(self._config), packed)

    def restore_symbol(self, symbol: str, data: bytes) -> None:
        """Replace a symbol's state by a `snapshot_symbol`. Raises `StateError`."""
        reader = format_1 if snapshot.SYMBOL.format_of(data) == 1 else snapshot
        packed = reader.load_symbol(data, self._config)
        with self._exclusively():
            self._unpack(symbol, packed)

    def __reduce__(self) -> tuple[Any, ...]:
        # A plain copy would share the memory that the kernel allocated.
        return self.restore, (self.snapshot(),)

    def _begin(self) -> None:
        """With the lock held: turn unlocked bars away, and finish an interrupted call."""
        self._work.words[_CAREFUL] = True
        if self._unfinished is not None:
            self._kept, self._unfinished = self._kept + self._unfinished(), None

    def _end(self) -> None:
        needs_care = self._has_features or self._kept or self._unfinished
        self._work.words[_CAREFUL] = bool(needs_care)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        with self._lock:
            was_careful = self._work.words[_CAREFUL]
            self._begin()
            try:
                yield
            finally:
                if not was_careful:  # or else a caller is at work, or the next bar will see to it
                    self._end()

    def _state(self, symbol: str) -> SymbolState:
        """The symbol's state, which is added if it is new."""
        if symbol in self._addresses:
            return self._states[symbol]
        symbol = self._check_symbol(symbol)
        state = self._unused.pop() if self._unused else SymbolState(self._work_address)
        self._states[symbol] = state
        self._addresses[symbol] = state.address
        return state

    @staticmethod
    def _check_symbol(symbol: object) -> str:
        if not isinstance(symbol, str):
            raise BarError(f"a symbol must be text, not {symbol!r:.40}")
        check_text(symbol, "a symbol")
        return as_key(symbol)

    def _drop_if_empty(self, symbol: str) -> None:
        if symbol in self._states and self._states[symbol].is_empty:
            self._remove(symbol)

    def _remove(self, symbol: str) -> None:
        state = self._states.get(symbol)
        if state is not None:
            packing.unpack(self._work_address, state.address, 0)
            state.features = None
            self._addresses.pop(symbol, None)
            del self._states[symbol]
            self._unused.append(state)

    def _pack(self, state: SymbolState) -> Packed:
        size = packing.pack(
            self._work_address, state.address, self._buffer_address, len(self._buffer)
        )
        if size > len(self._buffer):
            buffer = np.empty(2 * size, np.uint8)
            self._buffer, self._buffer_address = buffer, address_of(buffer)
            return self._pack(state)
        features = state.needed_features()
        if features is not None and not (features.bars or features.signals):
            features = None
        return Packed(self._buffer[:size].tobytes(), features)

    def _unpack(self, symbol: str, packed: Packed) -> None:
        words = np.frombuffer(packed.words, np.uint8)
        state = self._state(symbol)
        self._has_features |= packed.features is not None
        state.features = packed.features
        packing.unpack(self._work_address, state.address, address_of(words))
        self._drop_if_empty(symbol)

    def _newest(self, symbol: str, count: int) -> list[Window]:
        state = self._states[symbol]
        latest = state.words[_BARS] - 1
        windows = []
        for record in state.newest_windows(count).tolist():
            number, ordinal, signal = _KEYS(record)
            fields = dict(zip(_SHOWN, _SHOWN_VALUES(record), strict=True))
            window = Window(symbol=symbol, bars=latest - number, **fields)
            if state.features is not None:
                window.features = state.features.of(ordinal, signal, copy=True)
            if self._indicators:
                values = zip(self._indicators, record[layout.FULL_WORDS :], strict=False)
                window.features = dict(values, **(window.features or {}))
            if not self._config.takes_signals:
                window.signal_time = None
            windows.append(window)
        return windows


def as_key(symbol: object) -> str:
    """Plain text. `str` alone would turn a member of a text enum into its class and name."""
    return str.__str__(symbol) if isinstance(symbol, str) else str(symbol)


def as_keys(symbols: Sequence[object]) -> list[str]:
    is_plain = set(map(type, symbols)) == {str}
    return list(symbols if is_plain else map(as_key, symbols))  # type: ignore[arg-type]


def _free(work: Workspace, states: dict[str, SymbolState], _tally: Column) -> None:
    for state in states.values():
        packing.unpack(work.address, state.address, 0)
