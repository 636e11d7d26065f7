"""A vendor's live data as finished bars: each once, in order, and with no silent hole."""

from streamlabel.feeds.alpaca import Alpaca
from streamlabel.feeds.clock import Clock
from streamlabel.feeds.exchange import Exchange
from streamlabel.feeds.feed import Feed
from streamlabel.feeds.records import Counts, Update
from streamlabel.feeds.source import Action, Candle, FeedError, Source, VendorDownError

__all__ = [
    "Action",
    "Alpaca",
    "Candle",
    "Clock",
    "Counts",
    "Exchange",
    "Feed",
    "FeedError",
    "Source",
    "Update",
    "VendorDownError",
]
