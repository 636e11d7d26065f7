"""Which side began a trade, as exchanges write it."""

import math
from typing import Any

BUY = 1.0
SELL = -1.0
#: The trade names no side, so the tick rule decides.
ABSENT = math.nan
#: It names something else. That includes 0, which is a buy to some exchanges and a sale to others.
UNREADABLE = 0.0

_NOTHING = dict.fromkeys(("", "n", "none", "null", "nan", "na", "unknown"), ABSENT)
#: The words of each field that can tell the side, the better field first. Databento marks a
#: seller with A, for ask, and Binance says whether the buyer's order was the one that rested.
SIDE_FIELDS = {
    "aggressor": {
        **dict.fromkeys(("1", "+1", "buy", "b", "buyer"), BUY),
        **dict.fromkeys(("-1", "sell", "s", "seller", "a"), SELL),
        **_NOTHING,
    },
    "buyer_maker": {"true": SELL, "1": SELL, "false": BUY, "0": BUY, **_NOTHING},
}


def read_side(field: str, value: Any) -> float:
    """BUY, SELL, ABSENT or UNREADABLE, from the value of one of `SIDE_FIELDS`."""
    word = str(value).strip().lower().removesuffix(".0")
    return SIDE_FIELDS[field].get(word, UNREADABLE)
