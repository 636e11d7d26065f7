"""What differs between vendors' exports, as data."""

import re
from collections.abc import Collection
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
    #: Columns, as `plain` spells them, that are not what their names suggest.
    ignored: tuple[str, ...] = ()
    #: A minus marks a price, as a quote or a fall, and 0 says that there is none.
    signs_are_flags: bool = False
    #: The symbols whose prices are raw unless a column says otherwise, as a pattern.
    raw_stocks: str = ""
    #: The zone in which its market's days begin.
    zone: str | None = None
    #: A column that tells a company's securities apart, and the values that mean its shares.
    series: tuple[str, ...] = ()


#: Not an option, a future, an index or a pair of currencies.
_US_STOCK = r"[A-Z]{1,5}([.\- ][A-Z]{1,3}|[prw][A-Z]?)?|asset"
_NEW_YORK = "America/New_York"
_NSE_SHARES = ("EQ", "BE", "BZ", "SM", "ST", "SZ")
_NSE = Conventions(series=("series", *_NSE_SHARES))
_CRSP = Conventions(signs_are_flags=True, raw_stocks=".*")
_DUKASCOPY = Conventions(day="d.m")

#: By the column names, as `plain` spells them, that give the vendor away. The first to fit counts.
CONVENTIONS = {
    "closelast": Conventions(day="m/d"),  # Nasdaq.com
    "localtime": _DUKASCOPY,
    "gmttime": _DUKASCOPY,
    "utc": _DUKASCOPY,
    "tsevent": Conventions(  # Databento
        fixed_point=1e9, trade_mark=("action", "T"), raw_stocks=_US_STOCK
    ),
    "windowstart transactions": Conventions(raw_stocks=_US_STOCK, zone=_NEW_YORK),  # Polygon
    "symbol timestamp tradecount vwap": Conventions(raw_stocks=_US_STOCK, zone=_NEW_YORK),  # Alpaca
    # Tickers are used again, and a company's classes share one.
    "prc permno": _CRSP._replace(ignored=("ticker",)),
    "dlycaldt permno": _CRSP._replace(ignored=("ticker", "dlyclose")),
    "prc": _CRSP,
    "현재가": Conventions(signs_are_flags=True),  # Kiwoom, whose minus marks a fall
    "prccd": Conventions(raw_stocks=".*"),  # Compustat
    "symbol series prevclose": _NSE._replace(raw_stocks=".*"),  # India's NSE
    "symbol series timestamp": _NSE,
    "tckrsymb sctysrs": Conventions(raw_stocks=".*", series=("sctysrs", *_NSE_SHARES)),
    "sccode scname": Conventions(raw_stocks=".*"),  # India's BSE
    "timeopen timestamp": Conventions(ignored=("name", "timestamp")),  # CoinMarketCap
}
_SIGNATURES = [(frozenset(words.split()), vendor) for words, vendor in CONVENTIONS.items()]
NO_VENDOR = Conventions()


def recognise(words: Collection[str]) -> Conventions:
    present = set(words)
    # PRC and UTC are tickers too.
    if len(present) < 100:
        for signature, vendor in _SIGNATURES:
            if signature <= present:
                return vendor
    return NO_VENDOR


#: What only a column's type adds to the text of an expiry.
MIDNIGHT_OR_POINT = r" 00:00:00[.0]*$|\.0$"


def suffix_of(cell: object) -> str:
    """An exchange or an expiry as text, the same from a file as from a frame."""
    return "" if cell is None else re.sub(MIDNIGHT_OR_POINT, "", str(cell).strip())


def instrument(symbol: object, series: object, vendor: Conventions) -> str:
    """A share keeps its symbol, whichever series it is in today. Anything else gets a suffix."""
    series = suffix_of(series)
    if series in ("", *vendor.series[1:]) or str(symbol).endswith(f":{series}"):
        return str(symbol)
    return f"{symbol}:{series}" if symbol else series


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

#: Not a chart's "Volume MA" or "Volume Delta".
VOLUME_IN_CURRENCY = re.compile(r"(?i:volume)[ _](?!(?i:[se]?ma)$)([A-Z\d]{1,10}|[a-z]{3,4})")
