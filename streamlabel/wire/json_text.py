"""Reads JSON from strangers within bounded depth and memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from streamlabel.errors import InputError

MAX_ITEMS = 500_000
MAX_DEPTH = 32
#: Objects and arrays in one message. Each takes some 30 times more memory than text.
MAX_CONTAINERS = 2 * MAX_ITEMS + 1

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_ESCAPE = re.compile(rb"\\.")
_STRING = re.compile(rb'"[^"]*"')
_OPENING = re.compile(r"\s*\[\s*(?![\s\]])")
_SEPARATOR = re.compile(r"\s*(?:(,)\s*|\]\s*\Z)")
# Unlike msgspec, this reads the NaN that Python's own json module writes.
_read_value = json.JSONDecoder().raw_decode


def check_nesting(payload: bytes) -> None:
    """A parser's own limit moves with the call stack, so one message could fare differently."""
    if len(payload) < 1000 and payload.count(b"[") + payload.count(b"{") <= MAX_DEPTH:
        return
    unescaped = _ESCAPE.sub(b"", payload) if b"\\" in payload else payload
    marks = unescaped.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = _STRING.sub(b"", marks)
    if len(brackets) > 2 * MAX_CONTAINERS:
        raise InputError(f"the message has more than {MAX_CONTAINERS:,} objects and arrays")
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets or brackets.count(b"[") > MAX_DEPTH:
        raise InputError(f"the message is nested too deeply: the limit is {MAX_DEPTH} levels")


def check_count(items: int) -> None:
    if items > MAX_ITEMS:
        raise InputError(f"the message has more than {MAX_ITEMS:,} items")


def elements(payload: bytes) -> Iterator[Any]:
    """The elements of an array, read one at a time, or else the one value. Raises InputError."""
    try:
        text = payload.decode("utf-8-sig")
        mark = _OPENING.match(text)
        if mark is None:
            whole = json.loads(text)
            if whole != []:
                yield whole
            return
        while True:
            value, end = _read_value(text, mark.end())
            yield value
            mark = _SEPARATOR.match(text, end)
            if mark is None:
                raise json.JSONDecodeError("Expecting ',' or the end of the array", text, end)
            if not mark[1]:
                return
    except ValueError as error:
        raise InputError(f"the message is not JSON: {error}") from None


def key_paths(value: Any, depth: int = 3) -> Iterator[str]:
    """The keys of an object, with dots before those of nested ones."""
    if not isinstance(value, dict):
        return
    for key, inner in value.items():
        if isinstance(inner, dict) and inner and depth > 1:
            yield from (f"{key}.{path}" for path in key_paths(inner, depth - 1))
        else:
            yield key
