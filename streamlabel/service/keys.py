"""Which key of a JSON object holds which field. The names are those that files may use."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from streamlabel import names
from streamlabel.errors import InputError
from streamlabel.schema import BAR
from streamlabel.wire.items import ClockMessage, Close, Item, Trade

#: With more keys than this, only the fields' own names count.
MAX_KEYS = 1000
#: Other names of a symbol, such as `name` and `code`, may mean anything where the topic has one.
_SURELY_SYMBOLS = ("symbol", "ticker", "sym", "s", "t")
_FOR_TRADES = {"close": "price", "volume": "size", "aggressor": "side"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


@lru_cache(maxsize=256)
def resolve(kind: type[Item], keys: tuple[str, ...], topic_has_symbol: bool) -> Mapping[str, str]:
    """The key of each field that is there. Raises InputError if the keys are ambiguous."""
    own = kind.__struct_fields__
    found = {key: key for key in keys if key in own}
    # A field's own name stands, as `time` does beside `timestamp`.
    chosen = tuple((key, key) for key in found if key in BAR)
    offered = tuple(key for key in keys if key in BAR or key not in found)
    for field, key in names.resolve_keys(offered, chosen).items():
        if kind is Trade:
            field = _FOR_TRADES.get(field, field)
        is_doubtful = field == "symbol" and names.plain(key) not in _SURELY_SYMBOLS
        if field in own and not (is_doubtful and topic_has_symbol):
            found.setdefault(field, key)
    return found


def renamed(kind: type[Item], item: dict[str, Any], topic_has_symbol: bool) -> dict[str, Any]:
    """The object with the fields' own names for keys. Raises InputError."""
    if kind in (Close, ClockMessage):
        return item
    item = names.unnested(item)
    if len(item) > MAX_KEYS:
        return item
    keys = resolve(kind, tuple(item), topic_has_symbol)
    fields = {field: item[key] for field, key in keys.items()}
    # In Binance's klines, T is the closing time, and an unfinished bar looks like any other.
    if keys.get("symbol") == "T" and not isinstance(fields["symbol"], str):
        raise InputError("its `T` is no symbol: name its fields in an [[inputs]] table")
    time = fields.get("time")
    if isinstance(time, str) and _TIME_OF_DAY.match(time):
        for key, date in item.items():
            if names.plain(key) == "date":
                fields["time"] = f"{date}T{'0' * (time[1] == ':')}{time}"
    return fields
