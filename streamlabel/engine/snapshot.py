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
from streamlabel.engine.workspace import ABSENT_BAR, window_words
from streamlabel.envelope import Envelope
from streamlabel.errors import ConfigError, StateError
from streamlabel.kernel.layout import (
    NEVER,
    BarRecord,
    KeptState,
    Past,
    Recent,
    Running,
    WindowRecord,
)
from streamlabel.schema import MISSING

FORMAT = 2
SYMBOL = Envelope(b"SLSY", FORMAT, "snapshot")
LABELER = Envelope(b"SLAB", FORMAT, "snapshot")
_DAMAGE = (ValueError, OverflowError, LookupError, msgspec.DecodeError, zlib.error)
_ABSENT = dict(zip(BarRecord.names(), np.frombuffer(ABSENT_BAR, np.int64).tolist(), strict=True))
_encode = msgspec.msgpack.encode

#: The names of the words of each part.
Layout = dict[str, list[str]]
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
def layout_of(config: Config) -> Layout:
    """The parts in the order in which `kernel.packing` has them."""
    return {
        "state": KeptState.names(),
        "windows": WindowRecord.names()[: window_words(config)],
        "past": Past.names(),
        "recent": Recent.names(),
        "running": Running.names(),
        "waiting": BarRecord.names(),
        "suspect": BarRecord.names(),
    }


@functools.lru_cache(maxsize=64)
def describe(config: Config) -> bytes:
    # A service stores it with every symbol, so its size matters.
    return zlib.compress(_encode(Description(config.model_dump(mode="json"), layout_of(config))))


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
        return _in_todays_layout(packed, layout, config)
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
        symbols = {
            name: _in_todays_layout(own, layout, config) for name, own in whole.symbols.items()
        }
    except StateError:
        raise
    except _DAMAGE as error:
        raise LABELER.damaged(error) from None
    return config, symbols, whole.labels


def _split(data: bytes, layout: Layout) -> Tables:
    """Raises ValueError if the parts do not fit the data."""
    words = np.frombuffer(data, np.int64)
    tables: Tables = {}
    for part, names in layout.items():
        rows = 1
        if part != "state":
            rows = int(words[0])
            words = words[1:]
        if not 0 <= rows * len(names) <= len(words):
            raise ValueError("a count is out of range")
        if part == "suspect" and rows > 1:
            raise ValueError("several bars wait")
        tables[part] = words[: rows * len(names)].reshape(rows, len(names))
        words = words[rows * len(names) :]
    return tables


def rearrange(tables: Tables, layout: Layout, config: Config) -> Tables:
    """The same in today's layout. A word that was not stored is 0, or absent in a bar or a cost."""
    result = {}
    for part, names in layout_of(config).items():
        stored = tables.get(part, np.empty((0, 0), np.int64))
        places = {name: column for column, name in enumerate(layout.get(part, ()))}
        table = result[part] = np.zeros((len(stored), len(names)), np.int64)
        for column, name in enumerate(names):
            if name in places:
                table[:, column] = stored[:, places[name]]
            elif part in ("state", "waiting", "suspect"):
                table[:, column] = _ABSENT.get(name.removeprefix("counted."), 0)
            elif name == "cost":
                table[:, column] = _ABSENT[name]
    return result


def join(tables: Tables) -> bytes:
    counted = [np.append(len(table), table) for part, table in tables.items() if part != "state"]
    return np.concatenate([tables["state"].ravel(), *counted]).tobytes()


def _in_todays_layout(packed: Packed, layout: Layout, config: Config) -> Packed:
    """It also makes sure that the kernel may read the words."""
    tables = _split(packed.words, layout)
    if layout == layout_of(config):
        return packed
    tables = rearrange(tables, layout, config)
    if "longest_step" not in layout["state"]:
        _recall_a_step(tables["state"].view(KeptState.dtype)[0, 0])
    return Packed(join(tables), packed.features)


def _recall_a_step(state: Any) -> None:
    """Release 0.2.0 kept no longest step. The last is the only one that it shows."""
    latest = int(state["counted"]["time"] if state["outside"] else state["time"])
    if state["bars"] > 1 and state["previous_time"] != MISSING:
        state["longest_step"] = min(latest - int(state["previous_time"]), NEVER)
