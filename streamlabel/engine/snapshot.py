"""State as bytes. Format 1, little-endian:

One symbol: magic `SLSY`, the format, a CRC-32 of its rules and one of the rest; a `KEPT_STATE`;
its open `WINDOW`s; its `PAST` values; then the open windows' features as MessagePack, if any.

A labeler: magic `SLAB`, the format and a CRC-32 of the rest; then MessagePack of the settings and
of each symbol's snapshot by name.
"""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from streamlabel.config import Config
from streamlabel.engine.features import Frozen
from streamlabel.errors import ConfigError, StateError
from streamlabel.kernel.find import open_windows as book
from streamlabel.kernel.layout import (
    KEPT_STATE,
    KEPT_STATE_BYTES,
    PAST,
    PAST_BYTES,
    SLOT_BYTES,
    STATE,
    WINDOW,
    WINDOW_BYTES,
)
from streamlabel.kernel.rules.volatility import memorize
from streamlabel.kernel.runtime.jit import brief
from streamlabel.kernel.runtime.memory import address_of, move_bytes, record_at

FORMAT = 1
_SYMBOL = struct.Struct("<4sIII")
_LABELER = struct.Struct("<4sII")


@brief
def pack(symbol: int, target: int, room: int) -> int:
    """Copy what a symbol keeps to `target` if it fits. Returns its size either way."""
    state = record_at(symbol, STATE, 0)
    size: int = KEPT_STATE_BYTES + state.live * WINDOW_BYTES + state.remembered * PAST_BYTES
    if size <= room:
        move_bytes(target, symbol, KEPT_STATE_BYTES)
        target += KEPT_STATE_BYTES
        for slot in range(state.used):
            if book.slot_at(state, slot).at == book.OPEN:
                move_bytes(target, state.slots + slot * SLOT_BYTES, WINDOW_BYTES)
                target += WINDOW_BYTES
        move_bytes(target, state.past + state.oldest * PAST_BYTES, state.remembered * PAST_BYTES)
    return size


@brief
def unpack(symbol: int, source: int) -> None:
    """Replace a symbol's state by a packed one. Source 0 just frees it."""
    state = record_at(symbol, STATE, 0)
    book.forget(state)
    if source == 0:
        return
    move_bytes(symbol, source, KEPT_STATE_BYTES)
    live, remembered = state.live, state.remembered
    state.live = state.remembered = 0
    book.make_room(state, live)
    source += KEPT_STATE_BYTES
    for slot in range(live):
        book.append(state, 0)
        move_bytes(state.slots + slot * SLOT_BYTES, source + slot * WINDOW_BYTES, WINDOW_BYTES)
    book.reindex(state, 0, live)
    for age in range(remembered):
        past = record_at(source + live * WINDOW_BYTES, PAST, age)
        memorize(state, past.time, past.value)


class Packer:
    """Packs and unpacks the symbols of one set of rules."""

    def __init__(self, rules: bytes) -> None:
        self._rules = zlib.crc32(rules)
        self._resize(4096)

    def _resize(self, size: int) -> None:
        buffer = np.empty(size, np.uint8)
        self._buffer, self._address = buffer.data, address_of(buffer)

    def _packed(self, state: int) -> memoryview:
        while (size := pack(state, self._address, len(self._buffer))) > len(self._buffer):
            self._resize(2 * size)
        return self._buffer[:size]

    def windows(self, state: int) -> np.ndarray[Any, Any]:
        """A copy of the symbol's open windows, oldest first."""
        packed = self._packed(state)
        live = np.frombuffer(packed, KEPT_STATE, 1)["live"][0]
        return np.frombuffer(packed, WINDOW, live, KEPT_STATE_BYTES).copy()

    def dump(self, state: int, frozen: Frozen | None) -> bytes:
        body: bytes | memoryview = self._packed(state)
        if frozen:
            body = b"".join([body, msgspec.msgpack.encode(frozen)])
        return _SYMBOL.pack(b"SLSY", FORMAT, self._rules, zlib.crc32(body)) + body

    def check(self, snapshot: bytes) -> tuple[np.ndarray[Any, Any], Frozen]:
        """The packed state and the features, once sure that the kernel may read them."""
        (rules,), body = _open(snapshot, _SYMBOL, b"SLSY")
        if rules != self._rules:
            raise StateError("the snapshot was made under other settings")
        try:
            kept = np.frombuffer(body, KEPT_STATE, 1)[0]
            live, remembered = int(kept["live"]), int(kept["remembered"])
            size = KEPT_STATE_BYTES + live * WINDOW_BYTES + remembered * PAST_BYTES
            if min(live, remembered, kept["bars"] - 1) < 0:
                raise ValueError("a count is out of range")
            packed = np.frombuffer(body, np.int64, size // 8).copy()
            windows = np.frombuffer(body, WINDOW, live, KEPT_STATE_BYTES)
            if live and windows["number"].max() >= kept["bars"]:
                raise ValueError("a window opens after the last bar")
            rest = body[size:]
            return packed, msgspec.msgpack.decode(rest, type=Frozen) if rest else {}
        except (ValueError, OverflowError, msgspec.DecodeError) as error:
            raise StateError(f"the snapshot is damaged: {error}") from None


def dump_labeler(config: Config, symbols: dict[str, bytes]) -> bytes:
    body = msgspec.msgpack.encode((config.model_dump(mode="json"), symbols))
    return _LABELER.pack(b"SLAB", FORMAT, zlib.crc32(body)) + body


def load_labeler(snapshot: bytes) -> tuple[Config, dict[str, bytes]]:
    _, body = _open(snapshot, _LABELER, b"SLAB")
    try:
        settings, symbols = msgspec.msgpack.decode(
            body, type=tuple[dict[str, Any], dict[str, bytes]]
        )
        return Config(**settings), symbols
    except (msgspec.DecodeError, ConfigError) as error:
        raise StateError(f"the snapshot is damaged: {error}") from None


def _open(snapshot: bytes, header: struct.Struct, magic: bytes) -> tuple[list[int], memoryview]:
    if len(snapshot) < header.size or snapshot[:4] != magic:
        raise StateError("these bytes are not a streamlabel snapshot of this kind")
    _, version, *fields, checksum = header.unpack_from(snapshot)
    if version != FORMAT:
        raise StateError(
            f"the snapshot has format {version}, and this streamlabel reads format {FORMAT}: "
            "open it with the newer release that wrote it"
        )
    body = memoryview(snapshot)[header.size :]
    if zlib.crc32(body) != checksum:
        raise StateError("the snapshot is damaged: its checksum does not match")
    return fields, body
