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
_DENSE = ("binance", "kraken")
_STREAMS_ONLY = {"coinbase": "5m"}
_CACHED_CANDLES = 16
#: The pause after "too many requests" when the exchange names none.
_PENALTY = 10 * SECOND


class Exchange(Source):
    """`Exchange("binance", "1m")`. The URLs replace the hosts of the exchange's own addresses."""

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
        maker = getattr(ccxt.pro if name in ccxt.pro.exchanges else ccxt.async_support, name)
        # With `newUpdates`, ccxt returns the newest row even when an older one has changed.
        self._client = client = maker(
            {"newUpdates": False, "options": {"OHLCVLimit": _CACHED_CANDLES}}
        )
        origins = {
            "http": rest_url and checked_url("rest_url", rest_url, "http", "https"),
            "ws": stream_url and checked_url("stream_url", stream_url, "ws", "wss"),
        }
        client.urls["api"] = _redirected(client.urls["api"], origins)
        self._timeframe = self._pick_timeframe()
        self.dense = name in _DENSE
        streamed = _STREAMS_ONLY.get(name, self._timeframe)
        self.streams = bool(client.has.get("watchOHLCV")) and streamed == self._timeframe
        # Polled bars have no second witness, and some exchanges' history trails their trading.
        self.grace = (3 if self.streams else 15) * SECOND
        kinds = [client.safe_dict(client.features, "spot"), *_contract_features(client)]
        limits = [((kind or {}).get("fetchOHLCV") or {}).get("limit") for kind in kinds]
        self.page = min(1000, min(filter(None, limits), default=100)) - 1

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
        candles = []
        for symbol in symbols:
            since, overlaps = start, False
            while since <= end:
                # Pages overlap by a bar, so that one that is wrongly empty gives itself away.
                page = await self._page(symbol, since) or await self._page(symbol, since)
                if overlaps and not page:
                    raise VendorDownError(f"{self._client.id} sent an empty page of {symbol}")
                candles += page
                newest = page[-1].time if page else since
                if page and newest + self.interval > end:
                    break
                # Some exchanges answer for a fixed span of time, which may hold no trade.
                overlaps = newest > since
                since = newest if overlaps else since + (self.page - 1) * self.interval
        return candles

    async def _page(self, symbol: str, since: int) -> list[Candle]:
        client = self._client
        with self._translated_errors():
            try:
                # From a bar earlier, in case an exchange leaves out the one at `since`.
                earlier = max(0, since - self.interval) // _MILLISECOND
                rows = await client.fetch_ohlcv(symbol, self._timeframe, earlier, self.page + 1)
            except self._ccxt.BadRequest as error:
                # That is how some say "too long ago". For recent bars it is a real refusal.
                self.note_vendor_time(self._header("date"))
                recent = since + self.page * self.interval > (self.vendor_time or 0)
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
                    before, seen = seen, set(map(tuple, rows))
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
        ccxt, name = self._ccxt, self._client.id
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
