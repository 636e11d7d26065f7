"""Loopback servers that speak the vendors' documented protocols, faults included."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from email.utils import formatdate

import msgpack
from aiohttp import WSMsgType, web

from streamlabel.times import SECOND, format_stamp, to_nanoseconds
from tests.feeds.market import MINUTE, unfinished

MS = 10**6


class Vendor:
    """Serves `bars`, a dict of candles by stamp for each symbol, as far as its clock has come."""

    def __init__(self, clock, bars, interval=MINUTE):
        self.clock, self.bars, self.interval = clock, bars, interval
        #: What happens to the next requests for bars: "empty", "limit", "error" or None.
        self.faults = deque()
        #: Symbols whose history always fails.
        self.failing = set()
        self.requests = []
        self.stream_down = False
        self.connections = 0
        #: How far the vendor's clock is behind the feed's.
        self.behind = 0
        self.subscribers = {}
        self._pongs = 0

    async def __aenter__(self):
        app = web.Application()
        app.on_response_prepare.append(self._date)
        app.add_routes([web.get(path, handler) for path, handler in self.routes().items()])
        app.add_routes([web.get("/stream/{rest:.*}", self._connect)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.urls = {"rest_url": f"http://{host}", "stream_url": f"ws://{host}/stream"}
        return self

    async def __aexit__(self, *_):
        await self.cut()
        await self._runner.cleanup()

    def prepare(self, client):
        """Whatever else a ccxt client needs to use this server."""

    def now(self):
        return self.clock.now() - self.behind

    async def _date(self, request, response):
        response.headers["Date"] = formatdate(self.now() // SECOND, usegmt=True)

    def visible(self, symbol, start=0, end=2**63):
        """History as it stands now, with the unfinished bar."""
        now, bars = self.now(), self.bars.get(symbol, {})
        return [
            bars[time] if time + self.interval <= now else unfinished(bars[time])
            for time in sorted(bars)
            if start <= time <= min(now, end)
        ]

    def fault(self, request):
        """Note a request for bars. Raises its fault, or says whether the reply is to be empty."""
        self.requests.append((self.now(), dict(request.query)))
        asked = request.path_qs
        if any(symbol.split("/")[0] in asked for symbol in self.failing):
            raise web.HTTPInternalServerError()
        fault = self.faults.popleft() if self.faults else None
        if fault == "limit":
            raise self.too_many_requests()
        if fault == "error":
            raise web.HTTPServiceUnavailable()
        return fault == "empty"

    async def _connect(self, request):
        if self.stream_down:
            raise web.HTTPServiceUnavailable()
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        self.connections += 1
        await self.greet(socket)
        try:
            async for message in socket:
                if message.type == WSMsgType.PING:
                    await socket.pong(message.data)
                elif message.type == WSMsgType.PONG:
                    self._pongs += 1
                else:
                    await self.answer(socket, message.data)
        finally:
            self.subscribers = {s: at for s, at in self.subscribers.items() if at is not socket}
        return socket

    async def greet(self, socket):
        pass

    async def send(self, *candles):
        for candle in candles:
            if (socket := self.subscribers.get(candle.symbol)) is not None and not socket.closed:
                await self.send_candle(socket, candle)

    async def push(self, *candles):
        """Send updates, and return once the client has read them."""
        await self.send(*candles)
        await self.delivered()

    async def delivered(self):
        sockets = set(self.subscribers.values())
        wanted = self._pongs + len(sockets)
        for socket in sockets:
            with suppress(ConnectionError):
                await socket.ping()
        async with asyncio.timeout(60):
            while self._pongs < wanted and self.subscribers:
                await asyncio.sleep(0)
        # The client shares our event loop, and needs a few more turns to hand them on.
        for _ in range(20):
            await asyncio.sleep(0)

    async def cut(self):
        sockets, self.subscribers = set(self.subscribers.values()), {}
        for socket in sockets:
            await socket.close(code=1001)


def refusal(kind, body, **headers):
    return kind(text=json.dumps(body), content_type="application/json", headers=headers)


def constant(body):
    async def handler(request):
        return web.json_response(body)

    return handler


class Binance(Vendor):
    """Pages of 1,000 from a start; every update of the open bar is streamed."""

    name = "binance"

    def routes(self):
        markets = [
            {"symbol": symbol.replace("/", ""), "status": "TRADING", "filters": []}
            | dict(zip(["baseAsset", "quoteAsset"], symbol.split("/"), strict=True))
            for symbol in self.bars
        ]
        return {
            "/api/v3/exchangeInfo": constant({"symbols": markets}),
            "/fapi/v1/exchangeInfo": constant({"symbols": []}),
            "/dapi/v1/exchangeInfo": constant({"symbols": []}),
            "/api/v3/klines": self.klines,
        }

    @property
    def timeframe(self):
        return {SECOND: "1s", MINUTE: "1m"}[self.interval]

    def unified(self, name):
        return next(symbol for symbol in self.bars if symbol.replace("/", "") == name.upper())

    def too_many_requests(self):
        body = {"code": -1003, "msg": "Too many requests."}
        return refusal(web.HTTPTooManyRequests, body, **{"Retry-After": "42"})

    async def klines(self, request):
        query = request.query
        assert query["interval"] == self.timeframe
        candles = self.visible(self.unified(query["symbol"]), int(query["startTime"]) * MS)
        rows = [
            [c.time // MS, *map(str, c[2:]), (c.time + self.interval) // MS - 1, "0", 1, "0", "0"]
            for c in candles[: min(1000, int(query["limit"]))]
        ]
        return web.json_response([] if self.fault(request) else rows)

    async def answer(self, socket, text):
        message = json.loads(text)
        await socket.send_json({"result": None, "id": message["id"]})
        for stream in message["params"]:
            self.subscribers[self.unified(stream.removesuffix(f"@kline_{self.timeframe}"))] = socket

    async def send_candle(self, socket, candle):
        name, end = candle.symbol.replace("/", ""), candle.time + self.interval
        kline = {"t": candle.time // MS, "T": end // MS - 1, "s": name, "i": self.timeframe}
        kline |= dict(zip("ohlcv", map(str, candle[2:]), strict=True)) | {"x": end <= self.now()}
        await socket.send_json({"e": "kline", "E": self.now() // MS, "s": name, "k": kline})


class Kraken(Vendor):
    """Only the latest 720 bars, whatever is asked; its stream opens with a snapshot."""

    name = "kraken"

    def routes(self):
        pairs = {
            symbol.replace("/", ""): dict(zip(["base", "quote"], symbol.split("/"), strict=True))
            | {"altname": symbol.replace("/", ""), "wsname": symbol, "status": "online"}
            | {"pair_decimals": 2, "lot_decimals": 8}
            for symbol in self.bars
        }
        return {
            "/0/public/Assets": constant({"error": [], "result": {}}),
            "/0/public/AssetPairs": constant({"error": [], "result": pairs}),
            "/0/public/OHLC": self.ohlc,
        }

    def too_many_requests(self):
        return refusal(web.HTTPOk, {"error": ["EGeneral:Too many requests"]})

    async def ohlc(self, request):
        pair, since = request.query["pair"], int(request.query["since"]) * SECOND
        symbol = next(symbol for symbol in self.bars if symbol.replace("/", "") == pair)
        rows = [
            [c.time // SECOND, *map(str, c[2:6]), "0", str(c.volume), 1]
            for c in self.visible(symbol)[-720:]
            if c.time > since
        ]
        result = {pair: [] if self.fault(request) else rows, "last": self.now() // SECOND}
        return web.json_response({"error": [], "result": result})

    async def answer(self, socket, text):
        message = json.loads(text)
        if message["method"] == "ping":
            return await socket.send_json({"method": "pong"})
        await socket.send_json(
            {"method": "subscribe", "success": True, "req_id": message["req_id"]}
        )
        for symbol in message["params"]["symbol"]:
            await self._send(socket, "snapshot", self.visible(symbol)[-3:])
            self.subscribers[symbol] = socket

    async def send_candle(self, socket, candle):
        await self._send(socket, "update", [candle])

    async def _send(self, socket, kind, candles):
        rows = [
            {key: value for key, value in c._asdict().items() if key != "time"}
            | {"interval": 1, "interval_begin": format_stamp(c.time)[:-1] + ".000000000Z"}
            for c in candles
        ]
        await socket.send_json({"channel": "ohlc", "type": kind, "data": rows})


class Coinbase(Vendor):
    """Streams no minute bars. Answers for a span of time, newest first; no trade, no bar."""

    name = "coinbase"

    def routes(self):
        products = [
            {"product_id": symbol.replace("/", "-"), "product_type": "SPOT"}
            | dict(zip(["base_currency_id", "quote_currency_id"], symbol.split("/"), strict=True))
            for symbol in self.bars
        ]

        async def list_products(request):
            return web.json_response({"products": [] if request.query else products})

        return {
            "/v2/currencies": constant({"data": []}),
            "/v2/currencies/crypto": constant({"data": []}),
            "/v2/exchange-rates": constant({"data": {"rates": {}}}),
            "/api/v3/brokerage/market/products": list_products,
            "/api/v3/brokerage/market/products/{product}/candles": self.candles,
        }

    def too_many_requests(self):
        return refusal(web.HTTPTooManyRequests, {"error": "rate_limit_exceeded"})

    async def candles(self, request):
        start, end = (int(request.query[key]) * SECOND for key in ("start", "end"))
        assert end - start <= 350 * self.interval
        rows = [
            {"start": str(c.time // SECOND)} | {k: str(getattr(c, k)) for k in c._fields[2:]}
            for c in self.visible(request.match_info["product"].replace("-", "/"), start, end)
        ]
        return web.json_response({"candles": [] if self.fault(request) else rows[::-1]})


class AlpacaServer(Vendor):
    """Streams finished minute bars in MessagePack. Pages run by symbol, then time."""

    name = "alpaca"
    KEY, SECRET = "PKTESTKEYID0001", "test-secret-5f2b9c"

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.page_size = 400
        #: Pairs of a kind, such as "forward_splits", and its record.
        self.actions = []
        self.actions_down = False
        self.action_requests = []
        #: The error with which the stream answers a login, if any.
        self.login_error = None

    def routes(self):
        return {"/v2/stocks/bars": self.stock_bars, "/v1/corporate-actions": self.corporate_actions}

    def too_many_requests(self):
        reset = {"X-RateLimit-Reset": str(self.now() // SECOND + 42)}
        return refusal(web.HTTPTooManyRequests, {"message": "too many requests."}, **reset)

    def _reply(self, request, field, items, size):
        keys = [request.headers.get(f"APCA-API-{name}") for name in ("KEY-ID", "SECRET-KEY")]
        if keys != [self.KEY, self.SECRET]:
            raise refusal(web.HTTPForbidden, {"message": "forbidden."})
        first, grouped = int(request.query.get("page_token", 0)), {}
        for key, item in items[first : first + size]:
            grouped.setdefault(key, []).append(item)
        token = str(first + size) if first + size < len(items) else None
        return web.json_response({field: grouped, "next_page_token": token})

    async def stock_bars(self, request):
        query = request.query
        assert (query["adjustment"], query["feed"]) == ("raw", "iex")
        assert query["timeframe"] == {MINUTE: "1Min", 1440 * MINUTE: "1Day"}[self.interval]
        start, end = to_nanoseconds(query["start"]), to_nanoseconds(query["end"])
        items = [
            (symbol, {"t": format_stamp(c.time), **dict(zip("ohlcv", c[2:], strict=True))})
            for symbol in sorted(query["symbols"].split(","))
            for c in self.visible(symbol, start, end)
        ]
        return self._reply(request, "bars", [] if self.fault(request) else items, self.page_size)

    async def corporate_actions(self, request):
        self.action_requests.append(request.query["symbols"])
        if self.actions_down:
            raise web.HTTPInternalServerError()
        query = request.query
        items = [
            (kind, record)
            for kind, record in self.actions
            if query["start"] <= record["process_date"] <= query["end"]
            and (query.get("data_quality") == "all" or "cusip" in record)
            and {record.get(key) for key in ("symbol", "source_symbol", "old_symbol")}
            & set(query["symbols"].split(","))
        ]
        return self._reply(request, "corporate_actions", items, 2)

    def list_action(self, kind, ex_date, **fields):
        record = {"id": str(len(self.actions)), "ex_date": ex_date, "process_date": ex_date}
        self.actions.append((kind, record | fields))

    async def say(self, socket, **message):
        await socket.send_bytes(msgpack.packb([message]))

    async def greet(self, socket):
        await self.say(socket, T="success", msg="connected")

    async def answer(self, socket, data):
        message = msgpack.unpackb(data)
        if message["action"] == "subscribe":
            assert message["bars"] == message["updatedBars"]
            await self.say(socket, T="subscription", bars=message["bars"])
            self.subscribers = dict.fromkeys(message["bars"], socket)
        elif self.login_error or [message["key"], message["secret"]] != [self.KEY, self.SECRET]:
            code, text = self.login_error or (402, "auth failed")
            await self.say(socket, T="error", code=code, msg=text)
        else:
            await self.say(socket, T="success", msg="authenticated")

    async def send_candle(self, socket, candle, kind="b"):
        prices = dict(zip("ohlcv", candle[2:], strict=True))
        stamp = msgpack.Timestamp.from_unix_nano(candle.time)
        await self.say(socket, T=kind, S=candle.symbol, t=stamp, **prices)

    async def correct(self, candle):
        self.bars[candle.symbol][candle.time] = candle
        await self.send_candle(self.subscribers[candle.symbol], candle, "u")
        await self.delivered()
