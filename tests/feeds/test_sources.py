"""Setting a source up, being refused by a vendor, and writing a source of one's own."""

import asyncio
import logging
import subprocess
import sys
import traceback
from contextlib import aclosing

import pytest
from aiohttp import web

import streamlabel as sl
from streamlabel.errors import MissingExtraError
from streamlabel.feeds import Alpaca, Candle, Exchange, Feed, FeedError, Source
from streamlabel.times import SECOND
from tests.feeds.market import candles_of, jumps, minute
from tests.feeds.running import running, serve, source_for, truth
from tests.feeds.test_holes import stopped_at
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase, refusal


class Counter(Source):
    async def history(self, symbols, start, end):
        first = -(-start // SECOND) * SECOND
        times = range(first, end + 1, SECOND)
        return [Candle(s, t, *[float(t // SECOND)] * 4) for s in symbols for t in times]


async def test_a_source_needs_one_method_and_runs_on_the_wall_clock():
    bars = []
    feed = Feed(Counter("1s"), ["A"], warm=3, grace="1s")
    async with asyncio.timeout(60), aclosing(aiter(feed)) as stream:
        while len(bars) < 5:
            bars.append(await anext(stream))
    assert [bar.close - bars[0].close for bar in bars] == [bar.seq for bar in bars]
    assert [bar.seq for bar in bars] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Exchange("binanse"), "did you mean 'binance'"),
        (lambda: Exchange("kraken", "7m"), "no bars of 7min, only of 1m, 5m"),
        (lambda: Exchange("kraken", "1M"), "interval: '1M' is not a duration"),
        (lambda: Exchange("kraken", rest_url="127.0.0.1"), "must start with http://"),
        (lambda: Alpaca("7m"), "minutes that divide an hour"),
        (lambda: Alpaca(tape="otc"), "'iex' or 'sip'"),
        (lambda: Counter("0s"), "whole number of seconds"),
        (lambda: Feed(Counter(), []), "symbols"),
        (lambda: Feed(Counter(), ["A"], warm=-1), "warm"),
        (lambda: Feed(Counter(), ["A"], grace="0s"), "grace"),
        (lambda: Feed(Counter(), ["A"], since="2200-01-01"), "since"),
    ],
)
def test_an_impossible_setting_is_named(make, cause):
    with pytest.raises(sl.ConfigError, match=cause):
        make()


@pytest.mark.parametrize("key", ["", "two\nlines"])
def test_alpaca_needs_its_keys(monkeypatch, key):
    monkeypatch.setenv("APCA_API_SECRET_KEY", key)
    with pytest.raises(sl.ConfigError, match="set APCA_API_KEY_ID and APCA_API_SECRET_KEY"):
        Alpaca()


@pytest.mark.parametrize(
    ("module", "make", "extra"),
    [
        ("ccxt.pro", lambda: Exchange("kraken"), "ccxt"),
        ("alpaca.data.historical", Alpaca, "alpaca"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, make, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=f"'{extra}' extra"):
        make()


def test_importing_feeds_loads_no_heavy_library():
    heavy = "{'ccxt', 'alpaca', 'pandas', 'numba'}"
    code = f"import sys, streamlabel.feeds; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kind", "symbol", "cause"),
    [(Binance, "ethusd", "did you mean 'ETH/USD'"), (AlpacaServer, "A,B", "not a US ticker")],
)
async def test_an_unknown_symbol_is_refused(kind, symbol, cause):
    async with serve(kind) as vendor:
        vendor.bars = {symbol: {}}
        with pytest.raises(FeedError, match=cause):
            async with running(vendor):
                pass


class Forgetful(Binance):
    """Refuses to look further back than `memory`, as some exchanges do."""

    memory = minute(-600)

    async def klines(self, request):
        if int(request.query["startTime"]) * 10**6 < self.memory:
            raise refusal(web.HTTPBadRequest, {"code": -1100, "msg": "Too long ago."})
        return await super().klines(request)


class Exclusive(Coinbase):
    def visible(self, symbol, start, end):
        return super().visible(symbol, start + 1, end)


async def test_an_exchange_that_leaves_out_the_first_bar_asked_for_has_no_false_holes():
    async with serve(Exclusive, first=-700) as vendor:
        for count in (-699, -1, 1):
            del vendor.bars["ETH/USD"][minute(count)]
        async with running(vendor, resume=stopped_at(vendor, -700)) as run:
            await run.advance(minute(3, 15))
    assert candles_of(run.bars) == truth(vendor, -699, 3)
    assert (run.bars[0].seq, jumps(run.bars)) == (8, [])


async def test_a_refusal_of_old_bars_is_a_hole():
    async with serve(Forgetful, first=-3000) as vendor:
        async with running(vendor, resume=stopped_at(vendor, -3000)) as run:
            await run.advance(minute(1, 50))
        assert (run.bars[0].seq, jumps(run.bars)) == (9, [])
        assert candles_of(run.bars[-100:]) == truth(vendor, -99, 1)


async def test_a_refusal_of_the_latest_bars_ends_the_feed():
    async with serve(Forgetful) as vendor:
        vendor.memory = minute(100)
        with pytest.raises(FeedError, match="Too long ago"):
            async with running(vendor, warm=5):
                pass


async def test_a_wrong_key_ends_the_feed_and_is_not_shown(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("APCA_API_SECRET_KEY", secret := "mistyped-" + AlpacaServer.SECRET)
    async with serve(AlpacaServer) as vendor:
        with pytest.raises(FeedError, match=r"HTTP 403.*check APCA_API_KEY_ID") as refused:
            async with running(vendor):
                pass
    assert secret not in caplog.text + "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize("error", [(402, "auth failed"), (409, "insufficient subscription")])
async def test_a_refused_login_to_the_stream_ends_the_feed(error):
    async with serve(AlpacaServer) as vendor:
        vendor.login_error = error
        with pytest.raises(FeedError, match=error[1]):
            async with running(vendor, warm=3) as run:
                await asyncio.wait_for(run.task, 60)
    assert vendor.connections == 1


async def test_the_connection_limit_and_a_slow_client_are_outlasted_and_no_key_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    async with serve(AlpacaServer) as vendor:
        vendor.login_error = 406, "connection limit exceeded"
        async with running(vendor, since=minute(-3)) as run:
            await run.trade(0, 2)
            vendor.login_error = None
            await run.trade(2, 4)
            await vendor.say(vendor.subscribers["AAPL"], T="error", code=407, msg="slow client")
            await run.trade(4, 7)
            assert vendor.subscribers
    assert candles_of(run.bars) == truth(vendor, -3, 6)
    assert "connection limit exceeded" in caplog.text
    assert "slow client" in caplog.text
    for key in (AlpacaServer.KEY, AlpacaServer.SECRET):
        assert key not in caplog.text
        assert key[-4:].encode().hex(" ") not in caplog.text


async def test_more_symbols_than_the_plan_streams_are_polled():
    async with serve(AlpacaServer, symbols=3) as vendor, running(vendor, since=minute(0)) as run:
        await vendor.say(
            vendor.subscribers["AAPL"], T="error", code=405, msg="symbol limit exceeded"
        )
        await run.advance(minute(5, 35))
    assert candles_of(run.of("IBM")) == truth(vendor, 0, 5, "IBM")
    assert (vendor.connections, len(vendor.requests)) == (1, 5)


async def test_an_interval_that_an_exchange_does_not_stream_is_polled():
    async with serve(Coinbase) as vendor:
        source = source_for(vendor)
        source.streams = True
        async with running(vendor, source, since=minute(0)) as run:
            await run.advance(minute(5, 35))
    assert candles_of(run.bars) == truth(vendor, 0, 5)
    assert run.feed.counts.reconnects == 1
