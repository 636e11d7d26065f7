"""Owns the state of each symbol: creates it, shows it, saves it and frees it."""

import threading
import weakref
from collections.abc import KeysView
from operator import itemgetter
from typing import Any, Self

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import snapshot
from streamlabel.engine.columns import Column
from streamlabel.engine.features import Frozen, freeze
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import InputError
from streamlabel.kernel.layout import KEPT_STATE, MISSING, STATE, WINDOW
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.schema import CensorReason, Position, Window


def _getter(dtype: np.dtype[np.void], *fields: str) -> Any:
    return itemgetter(*map((dtype.names or ()).index, fields))


_POSITION = _getter(STATE, "time", "seq", "close", "volatility", "bars", "live")
_PLACE = _getter(WINDOW, "start", "nth", "number")
_TERMS = _getter(WINDOW, "side", "entry", "upper", "lower", "volatility")


class Symbols:
    """The state of any number of symbols under one set of rules."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._packer = snapshot.Packer(encode_rules(config))
        self._states: dict[str, Column] = {}
        self._addresses: dict[str, int] = {}
        self._frozen: dict[str, Frozen] = {}
        # It sizes the kernel's output, so even an interrupt must never leave it too low.
        self._tally = np.zeros(1, np.int64)
        # A chunk runs without the GIL, while another thread may want a snapshot.
        self._lock = threading.RLock()
        weakref.finalize(self, _free, self._states).atexit = False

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
        if symbol not in self._states:
            return None
        time, seq, close, volatility, bars, live = _POSITION(self._states[symbol].item())
        return Position(time, None if seq == MISSING else seq, close, volatility, bars, live)

    def windows(self, symbol: str | None = None) -> list[Window]:
        """The open windows of one symbol, or of all, by symbol then start."""
        if symbol is None:
            return [window for name in sorted(self._addresses) for window in self.windows(name)]
        with self._lock:
            state = self._addresses.get(symbol)
            return self._as_windows(symbol, self._packer.windows(state)) if state else []

    def close(self, symbol: str, reason: CensorReason = "closed") -> list[Window]:
        """Forget a symbol, and return its open windows as censored."""
        censored = self.windows(symbol)
        for window in censored:
            window.reason = reason
        self._remove(symbol)
        return censored

    def snapshot(self) -> bytes:
        """The settings and all state, for `restore`."""
        with self._lock:
            symbols = {name: self.snapshot_symbol(name) for name in sorted(self._addresses)}
        return snapshot.dump_labeler(self._config, symbols)

    @classmethod
    def restore(cls, data: bytes) -> Self:
        """The labeler that made this `snapshot`. Raises `StateError` if it is damaged or newer."""
        config, symbols = snapshot.load_labeler(data)
        labeler = cls(config)
        for symbol, state in symbols.items():
            labeler.restore_symbol(symbol, state)
        return labeler

    def snapshot_symbol(self, symbol: str) -> bytes:
        """One symbol's state, for `restore_symbol` under the same settings."""
        if symbol not in self._addresses:
            raise InputError(f"there is no state for {symbol!r:.80}")
        with self._lock:
            return self._packer.dump(self._addresses[symbol], self._frozen.get(symbol))

    def restore_symbol(self, symbol: str, data: bytes) -> None:
        packed, frozen = self._packer.check(data)
        self._remove(symbol)
        self._tally += packed[: KEPT_STATE.itemsize // 8].view(KEPT_STATE)["live"]
        snapshot.unpack(self._add(symbol), address_of(packed))
        if frozen:
            self._frozen[symbol] = frozen

    def __reduce__(self) -> tuple[Any, ...]:
        # A plain copy would share the memory that the kernel allocated.
        return self.restore, (self.snapshot(),)

    def _add(self, symbol: str) -> int:
        symbol = as_key(symbol)
        self._states[symbol] = state = np.zeros((), STATE)
        self._addresses[symbol] = address = address_of(state)
        return address

    def _remove(self, symbol: str) -> None:
        with self._lock:
            if symbol in self._states:
                live = int(self._states[symbol]["live"])
                snapshot.unpack(self._addresses.pop(symbol), 0)
                del self._states[symbol]
                self._frozen.pop(symbol, None)
                self._tally -= live

    def _as_windows(self, symbol: str, records: Column) -> list[Window]:
        latest, frozen = int(self._states[symbol]["bars"]) - 1, self._frozen.get(symbol, {})
        windows = []
        for record in records.tolist():
            start, nth, number = _PLACE(record)
            window = Window(symbol, start, latest - number, *_TERMS(record))
            held = frozen.get((start, nth))
            window.nth, window.features = nth, None if held is None else freeze(held)
            windows.append(window)
        return windows


def as_key(symbol: object) -> str:
    """Plain text. `str` alone would turn a member of a text enum into its class and name."""
    return str.__str__(symbol) if isinstance(symbol, str) else str(symbol)


def _free(states: dict[str, Column]) -> None:
    for state in states.values():
        snapshot.unpack(address_of(state), 0)
