"""What differs between vendors' exports, as data."""

import re
from typing import NamedTuple

#: Columns of files without a header, by the kinds of cell after the stamp: n number, b boolean.
#: A leading f is a fraction of a second, set off from the stamp by a space.
HEADERLESS = {
    "n": "close",
    "nn": "price volume",  # NinjaTrader ticks, Bitcoincharts
    "fnn": "price size",  # NinjaTrader ticks to the fraction of a second
    "fnnnn": "price bid ask size",
    "nnnnbb": "id price size quote time buyermaker",  # Binance trades
    "nnnnb": "id price size quote time buyermaker",
    "nnnnnbb": "id price size first final time buyermaker",  # Binance aggregate trades
    "nnnnnb": "id price size first final time buyermaker",
}
#: All other such files: Binance klines, Kraken, MetaTrader, HistData and NinjaTrader bars.
HEADERLESS_BARS = "open high low close volume"


class Conventions(NamedTuple):
    """What a vendor does that its files do not always show."""

    #: How it writes a day, such as "d.m". A spreadsheet that saved the file may have changed that.
    day: str = ""
    #: What prices are multiplied by when they are written as integers.
    fixed_point: float | None = None
    #: In a file that holds orders too, the column that marks a trade, and its mark.
    trade_mark: tuple[str, str] | None = None


#: By a column name that gives the vendor away.
CONVENTIONS = {
    "closelast": Conventions(day="m/d"),  # Nasdaq.com
    "localtime": Conventions(day="d.m"),  # Dukascopy
    "gmttime": Conventions(day="d.m"),
    "utc": Conventions(day="d.m"),
    "tsevent": Conventions(fixed_point=1e9, trade_mark=("action", "T")),  # Databento
}

#: Paths that hold more than a symbol. Files of one symbol and kind are one series.
FILE_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?i)(?:^|/)(?:symbol|ticker)=(?P<symbol>[^/]+)(?P<kind>)/",  # Hive partitions
        r"(?:^|/)(?P<symbol>[A-Z0-9_]+)-(?P<kind>\d+[a-z]+|trades|aggTrades)-\d{4}-[-\d]+$",
        r"(?:^|/)DAT_(?:ASCII|MT|NT|XLSX)_(?P<symbol>[A-Z0-9]+)_(?P<kind>[A-Z1_]+)_\d+$",
        r"(?:^|/)(?P<symbol>[^/]+)_Candlestick_(?P<kind>\w+_(?:BID|ASK))_[-\d.]+$",  # Dukascopy
        r"(?:^|/)(?P<symbol>[^/]+)_(?P<kind>[MH]\d+|Daily|Weekly|Monthly)_\d{12}_\d{12}$",  # MT5
        r"(?:^|/)(?P<symbol>[^/]+)\.(?P<kind>Last|Bid|Ask)$",  # NinjaTrader
        r"(?:^|/)(?P<symbol>[^/]+), (?P<kind>\d*[SDWM]?)(?:_[0-9a-f]{5})?$",  # TradingView
        r"(?:^|/)(?P<symbol>[^/]+?)(?P<kind>)(?: Stock Price History| Historical Data)$",
    )
]

#: Abbreviations that name one offset. CET and EET name zones, with their summer time.
ZONE_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "BST": 1,
    "CEST": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "PST": -8,
    "PDT": -7,
}

#: Not a chart's "Volume MA" or "Volume Delta".
VOLUME_IN_CURRENCY = re.compile(r"(?i:volume)[ _](?!(?i:[se]?ma)$)([A-Z\d]{1,10}|[a-z]{3,4})")
