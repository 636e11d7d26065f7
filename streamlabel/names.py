"""What people and vendors call the fields of a bar, in files and in frames."""

import functools
import re


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PRICES = ("open", "high", "low", "close")
BAR_FIELDS = (*PRICES, "volume")

#: The names of each field as `plain` spells them. Where a file has several, the first wins.
ALIASES = {
    "symbol": _words(
        "symbol ticker localsymbol sym tic stock tickersymbol symbolname instrument pair asset "
        "tscode code instrumentid permno name"
    ),
    "time": _words(
        "unix unixtimestamp unixtime epoch timestamp datetime dateandtime opentime windowstart "
        "tsevent time date localtime gmttime timeutc utctime datetimeutc timestamputc utc ts dt "
        "timeopen starttime transacttime tradetime tradedate observationdate snappedat day "
        "siptimestamp participanttimestamp"
    ),
    # The time of day, where it has a column to itself.
    "clock": _words("time timeofday hour timestamp"),
    "open": _words("open openprice priceopen opening openingprice pxopen otwarcie"),
    "high": _words("high highprice pricehigh pxhigh najwyzszy"),
    "low": _words("low lowprice pricelow pxlow najnizszy"),
    "close": _words(
        "close closelast closeprice priceclose closing closingprice pxlast settle settlement "
        "zamkniecie closeclosepriceadjustedforsplits"
    ),
    # A close in some files and a trade's price in others.
    "price": _words("price last lastprice tradeprice"),
    "volume": _words(
        "volume tickvol tickvolume vol basevolume volumefrom totalvolume sharestraded wolumen"
    ),
    "size": _words("size qty quantity amount"),
    **{
        f"adj_{field}": (f"adj{field}", f"adjusted{field}", f"{field}adj", f"{field}adjusted")
        for field in ("open", "high", "low", "volume")
    },
    "adj_close": _words(
        "adjclose adjustedclose closeadj closeadjusted adjusted "
        "adjcloseadjustedclosepriceadjustedforsplitsanddividendandorcapitalgaindistributions"
    ),
    # Not Yahoo's "Stock Splits": its prices have the splits in them already.
    "split": _words("split splitratio splitfactor splitcoefficient"),
    "dividend": _words("dividend exdividend divcash dividendamount"),
    "seq": ("seq",),
    # Not "signal", which in a chart's export is a line of the MACD.
    "side": ("side",),
    "profit": ("profit",),
    "stop": ("stop",),
    "horizon": ("horizon",),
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
