"""Crypto exchanges, through ccxt. Their market data is public, so no keys are involved."""

import asyncio
import difflib
import functools
import logging
import math
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.feeds.source import (
    HOUR,
    SHORT_PAGE,
    Candle,
    FeedError,
    Source,
    VendorDownError,
    checked_url,
    describe,
)
from streamlabel.times import DAY, SECOND

log = logging.getLogger("streamlabel.feeds")

_MILLISECOND = 10**6
_ORIGIN = re.compile(r"^(http|ws)s?://[^/]+")
#: Exchanges that publish a bar for an interval without trades.
_DENSE = ("binance", "binanceus", "binanceusdm", "kraken")
#: Exchanges that stream only some of the intervals of their history.
_STREAMED = {
    "bitget": ("1m", "3m", "5m", "15m", "30m", "1h", "4h"),
    "coinbase": ("5m",),
}
#: OKX and Bitget stream bars that start at Hong Kong's midnight, while ccxt fetches those that
#: start at UTC's. Only intervals that divide this offset are one series either way.
_HONG_KONG = 8 * HOUR
#: A short page also spans no more than this, which is the least that an exchange allows.
_SHORT_SPAN = 90 * DAY
#: Exchanges whose pages end at midnight, however short they are.
_DAILY_PAGES = ("bitbank",)
#: What a refusal by HTTP 403 says if its cause is our location, and not our rate of requests.
_LOCATION = re.compile("your (country|region)|restricted location", re.IGNORECASE)
_CACHED_CANDLES = 16
#: The pause after "too many requests" when the exchange names none.
_PENALTY = 10 * SECOND


class Exchange(Source):
    """A crypto exchange's bars: `Exchange("binance", "1m")`.

    Args:
        name: The exchange, as ccxt names it.
        interval: The length of a bar, which the exchange must offer.
        rest_url: A proxy or test server in place of the hosts that serve history.
        stream_url: The same for the stream.
    """

    def __init__(
        self,
        name: str,
        interval: str | timedelta = "1m",
        *,
        rest_url: str | None = None,
        stream_url: str | None = None,
    ) -> None:
        super().__init__(interval)
        try:
            import ccxt.async_support
            import ccxt.pro
        except ImportError:
            raise MissingExtraError("a feed from a crypto exchange", "ccxt") from None
        if name not in ccxt.async_support.exchanges:
            raise ConfigError(
                f"ccxt has no exchange {name[:40]!r}" + _suggest(name, ccxt.async_support.exchanges)
            )
        self._ccxt = ccxt
        library = ccxt.pro if name in ccxt.pro.exchanges else ccxt.async_support
        # With `newUpdates`, ccxt returns the newest row even when an older one has changed.
        options = {"newUpdates": False, "options": {"OHLCVLimit": _CACHED_CANDLES}}
        client = getattr(library, name)(options)
        client.handle_errors = functools.partial(_check_location, client)
        self._client = client
        origins = {
            "http": rest_url and checked_url("rest_url", rest_url, "http", "https"),
            "ws": stream_url and checked_url("stream_url", stream_url, "ws", "wss"),
        }
        client.urls["api"] = _redirected(client.urls["api"], origins)
        self._timeframe = self._pick_timeframe()
        self.dense = name in _DENSE
        self.streams = (
            bool(client.has.get("watchOHLCV"))
            and self._timeframe in _STREAMED.get(name, [self._timeframe])
            and _HONG_KONG % self.interval == 0
        )
        # No stream checks a polled bar, and some exchanges' history trails their trading.
        self.grace = (3 if self.streams else 15) * SECOND
        kinds = [client.safe_dict(client.features, "spot"), *_contract_features(client)]
        limits = [((kind or {}).get("fetchOHLCV") or {}).get("limit") for kind in kinds]
        self.page = min(1000, min(filter(None, limits), default=100)) - 1
        self._short_page = max(2, min(self.page + 1, SHORT_PAGE, _SHORT_SPAN // self.interval) - 1)

    def _pick_timeframe(self) -> str:
        client = self._client
        offered = [t for t in client.timeframes or () if re.fullmatch(r"\d+[smhdw]", t)]
        if not client.has.get("fetchOHLCV") or not offered:
            raise ConfigError(
                f"{client.id} serves no history of bars, so holes could not be filled"
            )
        for timeframe in offered:
            if client.parse_timeframe(timeframe) * SECOND == self.interval:
                return str(timeframe)
        raise ConfigError(
            f"interval: {client.id} has no bars of {describe(self.interval)}, "
            f"only of {', '.join(offered)}"
        )

    async def open(self, symbols: Sequence[str]) -> None:
        with self._translated_errors():
            markets = await self._client.load_markets()
        for symbol in symbols:
            if symbol not in markets:
                raise FeedError(
                    f"{self._client.id} has no market {symbol[:40]!r}"
                    + _suggest(symbol.upper(), markets)
                )

    async def close(self) -> None:
        await self._client.close()

    async def history(self, symbols: Sequence[str], start: int, end: int) -> list[Candle]:
        return [bar for symbol in symbols for bar in await self._history_of(symbol, start, end)]

    async def _history_of(self, symbol: str, since: int, end: int) -> list[Candle]:
        """An exchange, or ccxt, may answer for only a part of a long page, and not say so.

        So a long page counts only if it starts where the bars so far end, and only up to its own
        newest bar. That a stretch has no bars is believed from a short page alone.
        """
        candles: list[Candle] = []
        short = self._short_page
        size = self.page
        overlaps = False
        while since <= end:
            page = await self._page(symbol, since, size)
            if not page or (size > short and page[0].time > since):
                candles += page  # some exchanges give their latest bars, whatever is asked
                page = await self._page(symbol, since, short)
            # Pages overlap by a bar, so that one that lacks some gives itself away.
            if overlaps and not (page and page[0].time <= since):
                raise VendorDownError(f"{self._client.id} sent an incomplete page of {symbol}")
            candles += page
            newest = page[-1].time if page else since
            if page and newest + self.interval > end:
                break
            overlaps = newest > since
            size = self.page if overlaps else short
            since = newest if overlaps else self._after_silence(since)
        return candles

    def _after_silence(self, since: int) -> int:
        """Where to go on after a short page with no new bar."""
        after = since + (self._short_page - 1) * self.interval
        if self._client.id in _DAILY_PAGES:
            midnight = (since - self.interval) // DAY * DAY + DAY
            after = min(after, midnight + self.interval)
        return after

    async def _page(self, symbol: str, since: int, size: int) -> list[Candle]:
        client = self._client
        with self._translated_errors():
            try:
                # From a bar earlier, in case an exchange leaves out the one at `since`.
                earlier = max(0, since - self.interval) // _MILLISECOND
                rows = await client.fetch_ohlcv(symbol, self._timeframe, earlier, size + 1)
            except self._ccxt.BadRequest as error:
                # That is how some say "too long ago". For recent bars it is a real refusal.
                self.note_vendor_time(self._header("date"))
                recent = since + size * self.interval > (self.vendor_time or 0)
                if recent or isinstance(error, self._ccxt.BadSymbol):
                    raise
                log.warning("%s: old bars were refused: %.200s", symbol, error)
                rows = []
        self.note_vendor_time(self._header("date"))
        return [_candle(symbol, row) for row in rows]

    async def stream(self, symbols: Sequence[str]) -> AsyncGenerator[list[Candle], None]:
        client = self._client
        client.ohlcvs.clear()
        updates: asyncio.Queue[list[Candle] | Exception] = asyncio.Queue()

        def on_loss(handler: Any, socket: Any, cause: Any) -> None:
            handler(client, socket, cause)
            updates.put_nowait(VendorDownError(f"{client.id}'s stream was lost: {cause!s:.200}"))

        # If a socket closes between two calls, ccxt raises nothing and quietly opens another.
        client.on_close = functools.partial(on_loss, type(client).on_close)
        client.on_error = functools.partial(on_loss, type(client).on_error)

        async def watch(symbol: str) -> None:
            seen: set[tuple[Any, ...]] = set()
            try:
                while True:
                    rows = await client.watch_ohlcv(symbol, self._timeframe)
                    before = seen
                    seen = set(map(tuple, rows))
                    updates.put_nowait([_candle(symbol, row) for row in seen - before])
            except Exception as error:
                updates.put_nowait(error)

        watchers = [asyncio.create_task(watch(symbol)) for symbol in symbols]
        try:
            with self._translated_errors():
                while not isinstance(update := await updates.get(), Exception):
                    yield update
                raise update
        except FeedError as error:
            raise VendorDownError(f"{error}; history is polled instead", DAY) from None
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)
            await client.close_ws_clients()

    def _header(self, name: str) -> str:
        headers = self._client.last_response_headers or {}
        return next((text for key, text in headers.items() if key.lower() == name), "")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        ccxt = self._ccxt
        name = self._client.id
        try:
            yield
        except (ccxt.RateLimitExceeded, ccxt.DDoSProtection):
            asked = self._header("retry-after")
            wait = max(1, int(asked)) * SECOND if asked.isdecimal() else _PENALTY
            raise VendorDownError(f"{name} asks us to slow down", wait) from None
        except (
            ccxt.AuthenticationError,
            ccxt.BadRequest,
            ccxt.NotSupported,
            ccxt.RestrictedLocation,
        ) as error:
            raise FeedError(f"{name} refused: {error!s:.300}") from None
        except ccxt.BaseError as error:
            raise VendorDownError(f"{name} failed: {error!s:.300}") from None


def _check_location(
    client: Any,
    status: int,
    reason: str,
    url: str,
    method: str,
    headers: Any,
    body: str,
    *rest: Any,
) -> Any:
    """Goes before ccxt's own check, which takes a geographic block for an outage or a limit."""
    if status == 451 or (status == 403 and _LOCATION.search(body)):
        raise FeedError(
            f"{client.id} does not serve this machine's location (HTTP {status}): "
            "use an exchange that does"
        )
    return type(client).handle_errors(client, status, reason, url, method, headers, body, *rest)


def _candle(symbol: str, row: Sequence[Any]) -> Candle:
    # Kraken's stream gives text where its history gives numbers.
    values = (math.nan if value is None else float(value) for value in row[1:6])
    return Candle(symbol, int(row[0]) * _MILLISECOND, *values)


def _contract_features(client: Any) -> list[Any]:
    return list((client.safe_dict(client.features, "swap") or {}).values())


def _redirected(urls: Any, origins: dict[str, str | None]) -> Any:
    if isinstance(urls, dict):
        return {key: _redirected(url, origins) for key, url in urls.items()}
    if isinstance(urls, str):
        return _ORIGIN.sub(lambda origin: origins[origin[1]] or origin[0], urls)
    return urls


def _suggest(name: str, known: Any) -> str:
    near = difflib.get_close_matches(name[:40], list(known), n=1)
    return f" (did you mean {near[0]!r}?)" if near else ""
