"""What the service takes: one JSON object, or an array of them, on each input topic."""

import json
import re
from types import NoneType
from typing import Any, Generic, TypeVar

import msgspec

from streamlabel.errors import InputError
from streamlabel.schema import Bar
from streamlabel.wire.items import Close, Signal, Trade

MAX_SYMBOL_LENGTH = 200
MAX_FEATURE_BYTES = 20_000
MAX_ITEMS = 500_000
MAX_DEPTH = 32

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_ESCAPE, _STRING = re.compile(rb"\\."), re.compile(rb'"[^"]*"')


Item = TypeVar("Item", Bar, Trade, Signal, Close)


class Decoder(Generic[Item]):
    def __init__(self, kind: type[Item]) -> None:
        self._kind: type[Item] = kind
        self._whole = msgspec.json.Decoder(kind | list[kind], strict=False)  # type: ignore[valid-type]

    def decode(self, payload: bytes) -> tuple[list[Item], list[str]]:
        """The good items, and the reason for each bad one. Raises InputError if it is not JSON."""
        check_depth(payload)
        try:
            items = self._whole.decode(payload)
        except ValueError:
            return self._one_by_one(payload)
        return (items if type(items) is list else [items]), []

    def _one_by_one(self, payload: bytes) -> tuple[list[Item], list[str]]:
        try:
            # Unlike msgspec, this reads the NaN that Python's own json module writes.
            document = json.loads(payload.decode("utf-8-sig"))
        except ValueError as error:
            raise InputError(f"the message is not JSON: {error}") from None
        listed = document if isinstance(document, list) else [document]
        if len(listed) > MAX_ITEMS:
            raise InputError(f"the message has more than {MAX_ITEMS:,} items")
        items, faults = [], []
        for index, item in enumerate(listed):
            if isinstance(item, dict) and type(symbol := item.get("symbol", "")) in (int, NoneType):
                item["symbol"] = "" if symbol is None else str(symbol)
            try:
                items.append(msgspec.convert(item, self._kind, strict=False))
            except (ValueError, OverflowError) as error:
                faults.append(f"item {index}: {error!s:.200}")
        return items, faults


def check_depth(payload: bytes) -> None:
    """A parser's own limit moves with the call stack, and so would differ in recovery."""
    if len(payload) < 1000 and payload.count(b"[") + payload.count(b"{") <= MAX_DEPTH:
        return
    unescaped = _ESCAPE.sub(b"", payload) if b"\\" in payload else payload
    marks = unescaped.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = _STRING.sub(b"", marks)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets or brackets.count(b"[") > MAX_DEPTH:
        raise InputError(f"the message is nested too deeply: the limit is {MAX_DEPTH} levels")


def check_symbol(symbol: str) -> None:
    if not symbol:
        raise InputError("there is no symbol, in the message or in its topic")
    if len(symbol.encode(errors="replace")) > MAX_SYMBOL_LENGTH or not symbol.isprintable():
        raise InputError(
            f"the symbol {symbol[:40]!r} is not printable text of up to {MAX_SYMBOL_LENGTH} bytes"
        )


def check_features(features: Any) -> None:
    """A label must fit one message, with the features of both a bar and a signal."""
    try:
        size = len(msgspec.json.encode(features))
    except ValueError:
        raise InputError("features hold broken text") from None
    if size > MAX_FEATURE_BYTES:
        raise InputError(f"features take {size:,} bytes; the limit is {MAX_FEATURE_BYTES:,}")
