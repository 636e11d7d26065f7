"""What people and vendors call the fields of a bar, in files and in frames."""

import functools
import re

from streamlabel.schema import BAR, BAR_COLUMNS


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PRICES = ("open", "high", "low", "close")
BAR_FIELDS = (*PRICES, "volume")

#: The names of each field as `plain` spells them. Where a file has several, the first wins.
ALIASES = {
    **{name: _words(BAR[name].aliases or name) for name in ("symbol", *BAR_COLUMNS)},
    # The time of day, where it has a column to itself.
    "clock": _words("time timeofday hour timestamp"),
    # A close in some files and a trade's price in others.
    "price": _words("price last lastprice tradeprice"),
    "size": _words("size qty quantity amount"),
    **{
        f"adj_{field}": (f"adj{field}", f"adjusted{field}", f"{field}adj", f"{field}adjusted")
        for field in ("open", "high", "low", "volume")
    },
    "adj_close": _words(
        "adjclose adjustedclose closeadj closeadjusted adjusted "
        "adjcloseadjustedclosepriceadjustedforsplitsanddividendandorcapitalgaindistributions"
    ),
}

#: Polygon's and Alpaca's keys. They are tickers too, so they count only as a set in a narrow table.
LETTERS = {
    "t": "time",
    "o": "open",
    "h": "high",
    "l": "low",
    "c": "close",
    "v": "volume",
    "S": "symbol",
    "T": "symbol",
}

_DECORATION = re.compile(r"^\d\w?\. |\([^()]*\)|\[[^\[\]]*\]|[\W_]")


@functools.lru_cache(maxsize=2**15)
def plain(name: str) -> str:
    """A column's name without case, punctuation, numbering or a unit in brackets."""
    return _DECORATION.sub("", name.strip().casefold())
