"""State as bytes, in an `Envelope` around MessagePack.

A symbol's snapshot is its `Description`, the words that `kernel.packing` gives, and its features.
The description names every word, so a release with other fields reads it by those names. A
labeler's snapshot has one description for all of its symbols.
"""

import functools
import zlib
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.engine.features import HeldFeatures
from streamlabel.envelope import Envelope
from streamlabel.errors import ConfigError, StateError
from streamlabel.kernel.layout import BAR_FIELDS, KeptState, Past, Window
from streamlabel.schema import BAR, MISSING

FORMAT = 2
SYMBOL = Envelope(b"SLSY", FORMAT, "snapshot")
LABELER = Envelope(b"SLAB", FORMAT, "snapshot")
#: The records that are packed one after another, each with the field of the state that counts it.
PARTS: dict[str, tuple[Any, str]] = {
    "state": (KeptState, ""),
    "windows": (Window, "live"),
    "past": (Past, "remembered"),
}
_DAMAGE = (ValueError, OverflowError, KeyError, msgspec.DecodeError, zlib.error)
_NAN_WORD = int(np.float64(np.nan).view(np.int64))
_encode = msgspec.msgpack.encode

#: The names of the words of each part.
Layout = dict[str, list[str]]
LAYOUT: Layout = {part: list(record.hints) for part, (record, _) in PARTS.items()}
#: Each part of a state as a table of words, with a row for each record.
Tables = dict[str, Column]


class Description(Struct):
    settings: dict[str, Any]
    layout: Layout


class Packed(Struct, array_like=True):
    """One symbol."""

    words: bytes
    features: HeldFeatures | None = None


class _Whole(Struct):
    description: bytes
    symbols: dict[str, Packed]
    #: The labels of an interrupted call, which the next one returns.
    labels: list[dict[str, Any]] = []


@functools.lru_cache(maxsize=64)
def describe(config: Config) -> bytes:
    # A service stores it with every symbol, so its size matters.
    return zlib.compress(_encode(Description(config.model_dump(mode="json"), LAYOUT)))


@functools.lru_cache(maxsize=64)
def _read_description(data: bytes) -> tuple[Config, Layout]:
    text = zlib.decompressobj().decompress(data, 2**20)
    description = msgspec.msgpack.decode(text, type=Description)
    try:
        return Config.from_stored(description.settings), description.layout
    except ConfigError as error:
        raise StateError(f"the snapshot has settings of a newer release: {error}") from None


def dump_symbol(description: bytes, packed: Packed) -> bytes:
    return SYMBOL.seal(_encode((description, packed)))


def load_symbol(data: bytes, config: Config) -> Packed:
    """Raises StateError if it is damaged, newer, or was made under other settings."""
    body = SYMBOL.unseal(data)
    try:
        description, packed = msgspec.msgpack.decode(body, type=tuple[bytes, Packed])
        stored, layout = _read_description(description)
        if stored != config and stored.differences(config).keys() - {"name"}:
            raise StateError("the snapshot was made under other settings")
        return _in_todays_layout(packed, layout)
    except StateError:
        raise
    except _DAMAGE as error:
        raise SYMBOL.damaged(error) from None


def dump_labeler(
    description: bytes, symbols: dict[str, Packed], labels: list[dict[str, Any]]
) -> bytes:
    return LABELER.seal(_encode(_Whole(description, symbols, labels)))


def load_labeler(data: bytes) -> tuple[Config, dict[str, Packed], list[dict[str, Any]]]:
    body = LABELER.unseal(data)
    try:
        whole = msgspec.msgpack.decode(body, type=_Whole)
        config, layout = _read_description(whole.description)
        symbols = {name: _in_todays_layout(own, layout) for name, own in whole.symbols.items()}
    except StateError:
        raise
    except _DAMAGE as error:
        raise LABELER.damaged(error) from None
    return config, symbols, whole.labels


def split(data: bytes | memoryview, layout: Layout) -> tuple[Tables, int]:
    """The parts that the data starts with, and their size. Raises ValueError if they do not fit."""
    tables: Tables = {}
    offset = 0
    for part, names in layout.items():
        counter = PARTS[part][1]
        rows = int(tables["state"][0, layout["state"].index(counter)]) if counter else 1
        if rows < 0:
            raise ValueError("a count is out of range")
        tables[part] = np.frombuffer(data, np.int64, rows * len(names), offset).reshape(
            rows, len(names)
        )
        offset += tables[part].nbytes
    return tables, offset


def rearrange(tables: Tables, layout: Layout) -> Tables:
    """The same in today's layout. A word that was not stored is 0 or, in a bar, absent."""
    result = {}
    for part, names in LAYOUT.items():
        stored = tables.get(part, np.empty((0, 0), np.int64))
        table = result[part] = np.zeros((len(stored), len(names)), np.int64)
        for column, name in enumerate(names):
            if name in layout.get(part, ()):
                table[:, column] = stored[:, layout[part].index(name)]
            elif names[: len(BAR_FIELDS)] == list(BAR_FIELDS) and name in BAR_FIELDS:
                table[:, column] = _NAN_WORD if BAR[name].is_float else MISSING
    return result


def join(tables: Tables) -> bytes:
    return b"".join(tables[part].tobytes() for part in LAYOUT)


def _in_todays_layout(packed: Packed, layout: Layout) -> Packed:
    """It also makes sure that the kernel may read the words."""
    tables, _ = split(packed.words, layout)
    if layout == LAYOUT:
        return packed
    return Packed(join(rearrange(tables, layout)), packed.features)
