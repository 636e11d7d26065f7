"""Turns a publisher's items into messages."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from streamlabel.errors import InputError
from streamlabel.times import to_nanoseconds
from streamlabel.wire import entries
from streamlabel.wire.items import Item
from streamlabel.wire.stamps import stamp_text

_ITEMS_AT_ONCE = 5000


def _unwrap(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's numbers and arrays have
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


_encode = msgspec.json.Encoder(enc_hook=_unwrap).encode


def _with_wire_time(item: Item) -> Item:
    time = item.time
    if time is None or isinstance(time, str | float):
        return item
    if type(time) is not int:
        time = to_nanoseconds(time)
    return replace(item, time=stamp_text(time))


def pack(items: Iterable[Item], limit: int) -> Iterator[tuple[bytes, list[Item]]]:
    """JSON arrays of at most `limit` bytes, each with its items. An integer time is nanoseconds."""
    remaining = iter(items)
    while some := list(islice(remaining, _ITEMS_AT_ONCE)):
        try:
            lines = [_encode(_with_wire_time(item)) for item in some]
        except (TypeError, UnicodeEncodeError) as error:
            raise InputError(f"an item cannot be sent as JSON: {error}") from None
        start = 0
        for run in entries.runs(lines, limit):
            payload = entries.as_array(run)
            if len(payload) > limit:
                raise InputError(
                    f"an item of {some[start].symbol!r:.80} takes {len(payload):,} bytes, "
                    f"but the broker or --packet-bytes limits a message to {limit:,}"
                )
            yield payload, some[start : start + len(run)]
            start += len(run)
