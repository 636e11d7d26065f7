"""What a vendor must provide. Stamps and lengths of time are integer nanoseconds."""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from streamlabel.errors import ConfigError, StreamlabelError
from streamlabel.schema import Bar
from streamlabel.times import (
    SECOND,
    duration_nanoseconds,
    format_duration,
    parse_duration,
    to_nanoseconds,
)

HOUR = 3600 * SECOND
#: So many bars take one request at every vendor.
SHORT_PAGE = 100


class FeedError(StreamlabelError):
    """A feed cannot go on, and trying again would not help."""


class VendorDownError(StreamlabelError):
    """A vendor failed in a way that may pass, and the feed tries again.

    Give `wait` for a rate limit: it stops the requests for every symbol for at least that long.
    """

    def __init__(self, message: str, wait: int = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Candle(NamedTuple):
    """A vendor's version of a bar, perhaps unfinished. `time` is the start of its interval."""

    symbol: str
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float = math.nan

    @property
    def is_sound(self) -> bool:
        prices = self.open + self.high + self.low + self.close
        return math.isfinite(prices) and self.low <= self.high

    def as_bar(self, seq: int, split: float, dividend: float, after_gap: bool) -> Bar:
        return Bar(
            symbol=self.symbol,
            time=self.time,
            open=_given(self.open),
            high=_given(self.high),
            low=_given(self.low),
            close=self.close,
            volume=_given(self.volume),
            seq=seq,
            split=None if split == 1 else split,
            dividend=dividend or None,
            after_gap=after_gap or None,
        )


def _given(value: float) -> float | None:
    return None if math.isnan(value) else value


class Action(NamedTuple):
    """A corporate action. It takes effect before the first bar at or after `time`."""

    symbol: str
    time: int
    split: float = 1.0
    dividend: float = 0.0
    #: Names an event that moves the price by an amount the vendor does not give: a spin-off, say.
    unpriced: str | None = None


class Source(ABC):
    """One vendor at one interval. Only `history` is required: without a stream, it is polled.

    A source does not retry, order or finish anything. It raises `VendorDownError` for what may
    pass, and `FeedError` for what will not.
    """

    #: How long a bar is held after its end, for its last update and corrections.
    grace = 5 * SECOND
    #: The vendor has a bar for every interval, traded or not, so an absent bar is a hole.
    dense = False
    #: `stream` is implemented.
    streams = False
    #: The stream sends a bar only after its end.
    streams_finished_bars = False
    #: How many symbols, and how many bars of each, to ask `history` for at once.
    batch = 1
    page = 1000
    #: The vendor's clock at its latest reply, in whole seconds, if it is known.
    vendor_time: int | None = None

    def __init__(self, interval: str | timedelta = "1m") -> None:
        self.interval = length_of("interval", interval)
        if self.interval < SECOND or self.interval % SECOND:
            raise ConfigError("interval: must be a whole number of seconds, such as '1m' or '4h'")

    @abstractmethod
    async def history(self, symbols: Sequence[str], start: int, end: int) -> list[Candle]:
        """Every unadjusted bar stamped from `start` to `end`, both included. Extras do no harm."""

    def stream(self, symbols: Sequence[str]) -> AsyncGenerator[list[Candle], None]:
        """The updates of one connection, as they come. It ends or raises when that is lost."""
        raise NotImplementedError

    async def actions(self, symbols: Sequence[str], start: int, end: int) -> list[Action]:
        """Every corporate action that takes effect from `start` to `end`. Extras do no harm."""
        return []

    @property
    def lists_actions(self) -> bool:
        return type(self).actions is not Source.actions

    async def open(self, symbols: Sequence[str]) -> None:  # noqa: B027
        """Get ready, and refuse symbols that the vendor does not have."""

    async def close(self) -> None:  # noqa: B027
        """Give up connections."""

    def note_vendor_time(self, date: str | None) -> None:
        """Take the vendor's clock from an HTTP Date header, so that ours cannot end a bar early."""
        try:
            self.vendor_time = to_nanoseconds(parsedate_to_datetime(date or ""))
        except ValueError:
            self.vendor_time = None


def length_of(name: str, duration: str | timedelta) -> int:
    """A setting such as "90s" in nanoseconds."""
    try:
        length = parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
    if not isinstance(length, timedelta) or length < timedelta(0):
        raise ConfigError(f"{name}: must be a duration such as '30s' or '1h'")
    return duration_nanoseconds(length)


def is_same_price(one: float, other: float) -> bool:
    """Allows for a price that was stored in 32 bits."""
    return math.isclose(one, other, rel_tol=1e-6)


def describe(length: int) -> str:
    """A length of time as a user would write it."""
    return format_duration(timedelta(microseconds=length // 1000))


def checked_url(name: str, url: str, *schemes: str) -> str:
    """An address that stands in for a vendor's. The error leaves it out: it may hold a password."""
    if not url.startswith(tuple(f"{scheme}://" for scheme in schemes)) or "@" in url:
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ConfigError(f"{name}: must start with {starts} and hold no user name or password")
    return url.rstrip("/")
