"""Where an exchange, or ccxt's reading of it, departs from the rest."""

import json

import numpy as np
import pandas as pd
import pytest
from aiohttp import web

from streamlabel.feeds import Exchange, FeedError, VendorDownError
from streamlabel.feeds.source import HOUR
from streamlabel.times import DAY, SECOND
from tests.feeds.market import T0, ManualClock, candles_of, jumps, unfinished, walk
from tests.feeds.running import running, serve, source_for, truth
from tests.feeds.vendors import MS, Binance, Vendor

MIDNIGHT = T0 // DAY * DAY
SPOT = "ETH/USDT"
SWAP = "ETH/USDT:USDT"
INVERSE = "ETH/USD:ETH"


class OneMarket(Vendor):
    """Its market is handed to ccxt, which then loads none."""

    market_id = "ETHUSDT"

    @property
    def symbol(self):
        return next(iter(self.bars))

    def prepare(self, client):
        pair, _, settle = self.symbol.partition(":")
        base, quote = pair.split("/")
        market = {"id": self.market_id, "symbol": self.symbol, "base": base, "quote": quote}
        market |= {"type": "swap" if settle else "spot", "settle": settle or None, "stock": False}
        market |= {"spot": not settle, "swap": bool(settle), "contract": bool(settle)}
        market |= {"linear": settle == quote, "inverse": settle == base}
        market["info"] = {"category": "COIN-FUTURES"} if settle == base else {}
        client.set_markets([client.safe_market_structure(market)])
        client.milliseconds = lambda: self.now() // MS
        client.seconds = lambda: self.now() // SECOND


class TwoSeries(OneMarket):
    """From six hours up, a channel whose name lacks "utc" has Hong Kong's bars."""

    async def answer(self, socket, text):
        if text == "ping":
            return await socket.send_str("pong")
        self.channel = json.loads(text)["args"][0]
        self.subscribers[self.symbol] = socket

    async def send_candle(self, socket, candle):
        if self.interval >= 6 * HOUR and not self.channel["channel"].endswith("utc"):
            start = (self.now() + 8 * HOUR) // self.interval * self.interval - 8 * HOUR
            age = (self.now() - candle.time) // self.interval
            candle = candle._replace(time=start - age * self.interval)
        await socket.send_json({"arg": self.channel, "data": [self.row(candle)]})

    def row(self, candle):
        return [str(candle.time // MS), *map(str, candle[2:]), str(candle.volume), "0", "1"]


class Okx(TwoSeries):
    name = "okx"
    market_id = "ETH-USDT"

    def routes(self):
        return {"/api/v5/market/{endpoint}": self.candles}

    async def candles(self, request):
        query = request.query
        assert query["bar"].endswith("utc") == (self.interval >= 6 * HOUR)
        found = self.visible(
            self.symbol, int(query["before"]) * MS + 1, int(query["after"]) * MS - 1
        )
        rows = [self.row(candle) for candle in reversed(found)]
        return web.json_response({"code": "0", "data": rows[: int(query["limit"])]})


class Bitget(TwoSeries):
    name = "bitget"

    def routes(self):
        return {"/api/{path:.*}candles": self.candles}

    async def candles(self, request):
        query = request.query
        found = self.visible(
            self.symbol, int(query["startTime"]) * MS, int(query["endTime"]) * MS - 1
        )
        rows = [self.row(candle) for candle in found[-int(query["limit"]) :]]
        return web.json_response({"code": "00000", "data": rows})


class Gate(OneMarket):
    """Its stream's `v` is the volume in the quote currency, and `a` that in the base."""

    name = "gate"
    market_id = "ETH_USDT"

    def routes(self):
        return {"/api/v4/spot/candlesticks": self.candles}

    async def candles(self, request):
        start, end = (int(request.query[key]) * SECOND for key in ("from", "to"))
        rows = [
            [c.time // SECOND, c.volume * c.close, c.close, c.high, c.low, c.open, c.volume]
            for c in self.visible(self.symbol, start, end)
        ]
        return web.json_response([list(map(str, row)) for row in rows])

    async def answer(self, socket, text):
        self.subscribers[self.symbol] = socket

    async def send_candle(self, socket, candle):
        result = {"t": str(candle.time // SECOND), "n": f"1m_{self.market_id}"}
        result |= dict(zip("ohlca", map(str, candle[2:]), strict=True))
        result["v"] = str(candle.volume * candle.close)
        await socket.send_json(
            {"channel": "spot.candlesticks", "event": "update", "result": result}
        )


class Mexc(OneMarket):
    """ccxt says that its pages hold 1,000 bars, and asks for the time of 500."""

    name = "mexc"

    def routes(self):
        return {"/api/v3/klines": self.candles}

    async def candles(self, request):
        start, end = (int(request.query[key]) * MS for key in ("startTime", "endTime"))
        found = self.visible(self.symbol, start, end - 1)[:500]
        return web.json_response([[c.time // MS, *map(str, c[2:])] for c in found])


class Bitbank(OneMarket):
    """A page is a date."""

    name = "bitbank"

    def routes(self):
        return {"/{pair}/candlestick/{kind}/{date}": self.candles}

    async def candles(self, request):
        start = pd.Timestamp(request.match_info["date"]).value
        found = self.visible(self.symbol, start, start + DAY - 1)
        rows = [[*map(str, c[2:]), c.time // MS] for c in found]
        return web.json_response({"success": 1, "data": {"candlestick": [{"ohlcv": rows}]}})


def listed(kind, symbol, interval, first, stop):
    """Has bars `first` to `stop`, counted from the one that began at midnight, a minute ago."""
    bars = walk(symbol, range(MIDNIGHT + first * interval, MIDNIGHT + stop * interval, interval))
    return kind(ManualClock(MIDNIGHT + 60 * SECOND), {symbol: bars}, interval)


@pytest.mark.parametrize("hours", [4, 6, 12, 24])
@pytest.mark.parametrize("kind", [Okx, Bitget])
async def test_hong_kongs_bars_are_not_mixed_with_those_of_utc(kind, hours):
    interval = hours * HOUR
    vendor = listed(kind, SPOT, interval, -5, 5)
    bars = vendor.bars[SPOT]
    async with vendor, running(vendor, since=MIDNIGHT - 5 * interval) as run:
        for now in range(MIDNIGHT + 2 * HOUR, MIDNIGHT + 3 * interval + 1, 2 * HOUR):
            await run.advance(now + SECOND)
            current = now // interval * interval
            await vendor.push(bars[current - interval], unfinished(bars[current]))
        await run.advance(now + 60 * SECOND)
    assert candles_of(run.bars) == list(bars.values())[:8]
    assert jumps(run.bars) == []
    assert vendor.connections == (hours == 4)


async def test_bitgets_two_hours_are_polled_since_it_streams_none():
    vendor = listed(Bitget, SWAP, 2 * HOUR, -5, 5)
    async with vendor, running(vendor, since=MIDNIGHT - 10 * HOUR) as run:
        await run.advance(MIDNIGHT + 4 * HOUR + 15 * SECOND)
    assert candles_of(run.bars) == list(vendor.bars[SWAP].values())[:7]
    assert vendor.connections == 0


@pytest.mark.parametrize("age", [230, 300])
@pytest.mark.parametrize(
    ("symbol", "interval"), [(SWAP, DAY), (SWAP, 12 * HOUR), (INVERSE, 4 * HOUR)]
)
async def test_a_bitget_contract_keeps_its_earliest_bars(symbol, interval, age):
    vendor = listed(Bitget, symbol, interval, -age * DAY // interval, 1)
    async with vendor:
        source = source_for(vendor)
        try:
            await source.open([symbol])
            found = await source.history([symbol], MIDNIGHT - 800 * DAY, MIDNIGHT - interval)
        finally:
            await source.close()
    assert {candle.time for candle in found} >= set(list(vendor.bars[symbol])[:-1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "symbol"), [(Mexc, SPOT), (Bitget, SPOT), (Bitget, SWAP), (Okx, SPOT), (Bitbank, SPOT)]
)
async def test_no_bar_of_a_market_with_long_silences_is_skipped(kind, symbol, seed):
    interval = [1, 15, 15 if kind is Bitbank else 240][seed] * 60 * SECOND
    steps = np.random.default_rng(seed).choice([1] * 50 + [97, 98, 99, 230, 600, 1100], 90)
    times = (MIDNIGHT - steps.cumsum()[::-1] * interval).tolist()
    vendor = kind(ManualClock(MIDNIGHT), {symbol: walk(symbol, times)}, interval)
    async with vendor:
        source = source_for(vendor)
        try:
            await source.open([symbol])
            found = await source.history([symbol], times[0] - 700 * interval, times[-1])
        finally:
            await source.close()
    assert sorted({candle.time for candle in found}) == times


@pytest.mark.parametrize("name", ["binance", "binanceus", "binanceusdm"])
async def test_on_each_of_binances_venues_an_absent_bar_is_a_hole(name):
    source = Exchange(name)
    await source.close()
    assert source.dense


async def test_gates_unfinished_bar_does_not_beat_the_final_one():
    vendor = serve(Gate)
    async with vendor, running(vendor, since=T0) as run:
        await run.trade(0, 2)
        await run.advance(T0 + 200 * SECOND)  # the stream's last word on this bar is unfinished
    assert candles_of(run.bars) == truth(vendor, 0, 3)
    assert vendor.connections == 1


class Refusing(Vendor):
    def __init__(self, name, status, text):
        super().__init__(ManualClock(T0), {SPOT: {}})
        self.name = name
        self.reply = {"status": status, "text": text}

    def routes(self):
        return {"/{path:.*}": self.refuse}

    async def refuse(self, request):
        return web.Response(**self.reply)


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("binance", 451, '{"code": 0, "msg": "Service unavailable from a restricted location"}'),
        ("kraken", 451, ""),
        ("bybit", 403, "The distribution is configured to block access from your country."),
    ],
)
async def test_a_geographic_block_ends_the_feed(name, status, text):
    async with Refusing(name, status, text) as vendor:
        with pytest.raises(FeedError, match=f"{name} does not serve this machine's location"):
            async with running(vendor):
                pass


async def test_bybits_403_for_too_many_requests_is_waited_out():
    async with Refusing("bybit", 403, "access too frequent") as vendor:
        source = source_for(vendor)
        with pytest.raises(VendorDownError, match="slow down"):
            await source.open([SPOT])
        await source.close()


async def test_a_block_that_begins_later_ends_the_feed_too():
    class Blocking(Binance):
        blocked = False

        async def klines(self, request):
            return web.Response(status=451) if self.blocked else await super().klines(request)

    async with serve(Blocking) as vendor, running(vendor, warm=3) as run:
        vendor.blocked = True
        with pytest.raises(FeedError, match="HTTP 451"):
            await run.advance(T0 + 300 * SECOND)
