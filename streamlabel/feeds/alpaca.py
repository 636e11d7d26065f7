"""US equities from Alpaca: raw prices, with its corporate actions beside them."""

import asyncio
import functools
import logging
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.feeds.source import (
    HOUR,
    Action,
    Candle,
    FeedError,
    Source,
    VendorDownError,
    checked_url,
    describe,
)
from streamlabel.times import DAY, SECOND, format_stamp, to_nanoseconds

KEY_VARIABLES = ("APCA_API_KEY_ID", "APCA_API_SECRET_KEY")
#: The free plan's limit.
REQUESTS_PER_MINUTE = 200

_MINUTE = 60 * SECOND
_TIMEOUT_SECONDS = 30
_TICKER = re.compile(r"[A-Z][A-Z0-9.-]{0,14}")
# Alpaca files an action under the day it processes it, which for a dividend is the day it is paid.
_PROCESSED_BEFORE = 30 * DAY
_PROCESSED_AFTER = 180 * DAY
_UNPRICED = {
    "spin_offs": "spin-off",
    "rights_distributions": "rights issue",
    "reorganizations": "reorganization",
}
#: Stream errors that pass: a late login, another connection, a slow client, a fault of Alpaca's.
_PASSING_CODES = (404, 406, 407, 500)
_TOO_MANY_SYMBOLS = 405


class Alpaca(Source):
    """US equities' bars: `Alpaca("1m")`. Minute bars are streamed, and longer ones polled.

    Args:
        interval: Minutes that divide an hour, "1h" or "1D".
        tape: Whose trades the bars hold. "sip" needs a paid plan.
        rest_url: A proxy or test server in place of the host that serves history.
        stream_url: The same for the stream.
    """

    #: Corrections come just after the half minute.
    grace = 35 * SECOND
    streams_finished_bars = True
    batch = 200
    page = 10_000

    def __init__(
        self,
        interval: str | timedelta = "1m",
        *,
        tape: Literal["iex", "sip"] = "iex",
        rest_url: str | None = None,
        stream_url: str | None = None,
    ) -> None:
        super().__init__(interval)
        if tape not in ("iex", "sip"):
            raise ConfigError("tape: must be 'iex' or 'sip'")
        self._tape = tape
        self._timeframe = _timeframe(self.interval)
        self.streams = self.interval == _MINUTE
        try:
            from alpaca.data.historical import StockHistoricalDataClient
        except ImportError:
            raise MissingExtraError("a feed from Alpaca", "alpaca") from None
        self._keys = [os.environ.get(name, "").strip() for name in KEY_VARIABLES]
        if not all(re.fullmatch(r"[!-~]+", key) for key in self._keys):
            raise ConfigError(f"set {' and '.join(KEY_VARIABLES)} to your Alpaca keys")
        self._stream_url = stream_url and (
            f"{checked_url('stream_url', stream_url, 'ws', 'wss')}/v2/{tape}"
        )
        self._rest: Any = StockHistoricalDataClient(
            self._keys[0],
            self._keys[1],
            url_override=rest_url and checked_url("rest_url", rest_url, "http", "https"),
        )
        # Left alone, alpaca-py waits for ever, and retries without regard to the limit's reset.
        session = self._rest._session
        session.request = functools.partial(session.request, timeout=_TIMEOUT_SECONDS)
        session.hooks["response"].append(
            lambda reply, **_: self.note_vendor_time(reply.headers.get("Date"))
        )
        self._rest._retry = 0
        self._next_request = 0.0

    async def open(self, symbols: Sequence[str]) -> None:
        for symbol in symbols:
            if not _TICKER.fullmatch(symbol):
                raise FeedError(f"{symbol[:40]!r} is not a US ticker such as 'AAPL' or 'BRK.B'")

    async def close(self) -> None:
        self._rest._session.close()

    async def history(self, symbols: Sequence[str], start: int, end: int) -> list[Candle]:
        query = {
            "symbols": ",".join(symbols),
            "timeframe": self._timeframe,
            "start": format_stamp(start // SECOND * SECOND),
            "end": format_stamp((end + self.interval - 1) // SECOND * SECOND),
            "adjustment": "raw",
            "feed": self._tape,
            "limit": self.page,
        }
        return [
            _candle(symbol, to_nanoseconds(bar["t"]), bar)
            async for page in self._pages("v2", "/stocks/bars", query)
            for symbol, bars in (page.get("bars") or {}).items()
            for bar in bars
        ]

    async def actions(self, symbols: Sequence[str], start: int, end: int) -> list[Action]:
        records: dict[str, tuple[str, dict[str, Any]]] = {}
        for first in range(0, len(symbols), self.batch):
            query = {
                "symbols": ",".join(symbols[first : first + self.batch]),
                "start": format_stamp(start - _PROCESSED_BEFORE)[:10],
                "end": format_stamp(end + _PROCESSED_AFTER)[:10],
                # By default Alpaca hides an action that is incomplete and not yet processed.
                "data_quality": "all",
                "limit": 1000,
            }
            async for page in self._pages("v1", "/corporate-actions", query):
                for kind, listed in (page.get("corporate_actions") or {}).items():
                    records |= {record["id"]: (kind, record) for record in listed}
        return [action for kind, record in records.values() for action in _read(kind, record)]

    async def _pages(
        self, version: str, path: str, query: dict[str, Any]
    ) -> AsyncGenerator[dict[str, Any], None]:
        while True:
            await asyncio.sleep(max(0.0, self._next_request - time.monotonic()))
            self._next_request = time.monotonic() + 60 / REQUESTS_PER_MINUTE
            page = await asyncio.to_thread(self._get, version, path, query)
            yield page
            if not page.get("next_page_token"):
                return
            query = {**query, "page_token": page["next_page_token"]}

    def _get(self, version: str, path: str, query: dict[str, Any]) -> dict[str, Any]:
        from alpaca.common.exceptions import APIError

        try:
            page = self._rest.get(path, query, api_version=version)
        except APIError as error:
            raise self._explain(error.response) from None
        except OSError as error:
            raise VendorDownError(f"Alpaca failed: {error!s:.300}") from None
        if not isinstance(page, dict):
            raise VendorDownError("Alpaca sent an empty reply")
        return page

    def _explain(self, reply: Any) -> Exception:
        cause = f"HTTP {reply.status_code} {' '.join(reply.text.split()):.200}"
        if reply.status_code == 429:
            reset = reply.headers.get("X-RateLimit-Reset", "")
            wait = _MINUTE
            if reset.isdecimal() and self.vendor_time:
                wait = int(reset) * SECOND - self.vendor_time
            return VendorDownError("Alpaca asks us to slow down", min(max(wait, SECOND), _MINUTE))
        if reply.status_code >= 500 or reply.status_code == 408:
            return VendorDownError(f"Alpaca failed: {cause}")
        if reply.status_code in (401, 403):
            return self._refusal(cause)
        return FeedError(f"Alpaca refused a request: {cause}")

    def _refusal(self, cause: str) -> FeedError:
        return FeedError(
            f"Alpaca refused us ({cause}): check {' and '.join(KEY_VARIABLES)}, "
            f"and that your plan includes the {self._tape} tape"
        )

    async def stream(self, symbols: Sequence[str]) -> AsyncGenerator[list[Candle], None]:
        """Uses the steps of alpaca-py's `run`, which itself would hide every disconnect."""
        import msgpack
        from alpaca.data.enums import DataFeed
        from alpaca.data.live import StockDataStream
        from websockets.exceptions import WebSocketException

        # At debug level, websockets logs each frame, the login among them.
        silent = logging.Logger("alpaca", logging.CRITICAL)
        client: Any = StockDataStream(
            self._keys[0],
            self._keys[1],
            feed=DataFeed(self._tape),
            url_override=self._stream_url,
            websocket_params={"logger": silent, "max_size": 2**24, "close_timeout": 2},
        )
        for channel in ("bars", "updatedBars"):
            client._handlers[channel] = dict.fromkeys(symbols)
        newest: dict[str, int] = {}
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await client._start_ws()
                await client._send_subscribe_msg()
            async for frame in client._ws:
                yield list(self._candles_in(msgpack.unpackb(frame, timestamp=2), newest))
        except ValueError as error:
            if str(error) in ("auth failed", "insufficient subscription"):
                raise self._refusal(str(error)) from None
            raise VendorDownError(f"Alpaca's stream failed: {error!s:.200}") from None
        except (OSError, WebSocketException) as error:
            raise VendorDownError(f"Alpaca's stream failed: {error!s:.200}") from None
        finally:
            await client.close()

    def _candles_in(self, messages: list[Any], newest: dict[str, int]) -> Iterator[Candle]:
        for message in messages:
            kind = message.get("T")
            if kind == "error":
                cause = f"{message.get('msg')}, code {message.get('code')}"
                if message.get("code") == _TOO_MANY_SYMBOLS:
                    raise VendorDownError(f"Alpaca's stream: {cause}; history is polled", DAY)
                if message.get("code") in _PASSING_CODES:
                    raise VendorDownError(f"Alpaca ended the stream: {cause}")
                raise self._refusal(cause)
            # A bar that is sent again must not undo its own correction.
            if kind == "u" or (kind == "b" and message["t"] != newest.get(message["S"])):
                newest[message["S"]] = message["t"]
                yield _candle(message["S"], message["t"], message)


def _timeframe(interval: int) -> str:
    if interval == DAY:
        return "1Day"
    if interval == HOUR:
        return "1Hour"
    if interval % _MINUTE == 0 and HOUR % interval == 0:
        return f"{interval // _MINUTE}Min"
    raise ConfigError(
        f"interval: for Alpaca it must be 1D, or whole minutes that divide an hour, "
        f"not {describe(interval)}"
    )


def _candle(symbol: str, stamp: int, bar: dict[str, Any]) -> Candle:
    return Candle(symbol, stamp, *(float(bar.get(key, "nan")) for key in "ohlcv"))


def _read(kind: str, record: dict[str, Any]) -> Iterator[Action]:
    """The action in a record, unless it is of a kind that leaves the price alone."""
    symbol = record.get("symbol") or record.get("source_symbol") or record.get("old_symbol")
    day = record.get("ex_date") or record.get("effective_date")
    if not symbol or not day:
        return
    midnight = datetime.combine(date.fromisoformat(day), datetime.min.time())
    action = Action(symbol, to_nanoseconds(midnight.replace(tzinfo=ZoneInfo("America/New_York"))))
    if kind in _UNPRICED:
        yield action._replace(unpriced=_UNPRICED[kind])
    elif kind == "stock_dividends":
        if shares := _shares_after_dividend(record):
            yield action._replace(split=shares)
        else:
            yield action._replace(unpriced="stock dividend of no stated size")
    elif kind == "unit_splits" and (
        record.get("alternate_rate") or record.get("new_symbol") != symbol
    ):
        yield action._replace(unpriced="split of a unit into other securities")
    elif kind in ("forward_splits", "reverse_splits", "unit_splits"):
        if record.get("new_rate") and record.get("old_rate"):
            yield action._replace(split=record["new_rate"] / record["old_rate"])
        else:
            yield action._replace(unpriced="split of no stated size")
    elif kind in ("cash_dividends", "capital_gains_distributions"):
        cash = sum(record.get(key) or 0.0 for key in ("rate", "long_term_rate", "short_term_rate"))
        if not cash:
            yield action._replace(unpriced="dividend of no stated size")
        elif (record.get("currency") or "USD") == "USD":
            yield action._replace(dividend=cash)
        else:
            yield action._replace(unpriced="dividend in a foreign currency")


def _shares_after_dividend(record: dict[str, Any]) -> float | None:
    """Per share held. `rate` counts that share too, unless it is below 1 and so cannot."""
    extra = record.get("additional_rate") or 0.0
    rate = record.get("rate") or 0.0
    if extra > 0:
        return 1.0 + extra
    if rate <= 0 or rate == 1:
        return None
    return rate if rate > 1 else 1.0 + rate
