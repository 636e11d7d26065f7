"""What was missed is fetched. What cannot be fetched is marked by `after_gap` and `seq`."""

import random
import time

import pytest

from streamlabel.engine.streaming import Engine
from streamlabel.feeds import FeedError, alpaca, feed
from streamlabel.schema import Position
from streamlabel.times import SECOND
from tests.feeds.market import candles_of, corrected, jumps, minute, unfinished, until
from tests.feeds.running import assert_no_bar_behind_the_clock, running, serve, source_for, truth
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase, Kraken

EVERY_VENDOR = [Binance, Kraken, Coinbase, AlpacaServer]
STREAMING = [Binance, Kraken, AlpacaServer]


def stopped_at(vendor, count, seq=7):
    return {
        symbol: Position(minute(count), seq, bars[minute(count)].close, 0.01, 8, 0)
        for symbol, bars in vendor.bars.items()
    }


def remove(vendor, counts):
    for count in counts:
        del next(iter(vendor.bars.values()))[minute(count)]


@pytest.mark.parametrize("kind", STREAMING)
async def test_bars_missed_during_a_disconnect_are_fetched(kind):
    async with serve(kind) as vendor, running(vendor, since=minute(-3)) as run:
        await run.trade(0, 2)
        vendor.stream_down = True
        await vendor.cut()
        await run.advance(minute(5, 20))
        vendor.stream_down = False
        await run.trade(5, 9)
        assert vendor.subscribers
    assert candles_of(run.bars) == truth(vendor, -3, 8)
    assert jumps(run.bars) == []
    assert run.feed.counts.reconnects > 0


@pytest.mark.parametrize("kind", [Binance, Kraken])
async def test_an_update_from_before_a_disconnect_is_not_taken_for_the_close(kind):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        first, second = truth(vendor, 0, 2)
        await run.advance(minute(0, 59))
        await vendor.send(unfinished(first)._replace(volume=first.volume - 1))
        await vendor.cut()
        await run.advance(minute(1, 2))
        await vendor.push(unfinished(second))
        await run.advance(minute(1, 3))
    assert candles_of(run.bars) == truth(vendor, -3, 1)


async def test_a_socket_that_ccxt_replaces_unasked_counts_as_a_disconnect():
    async with serve(Binance) as vendor, running(vendor, warm=3) as run:
        first, second = truth(vendor, 0, 2)
        await run.advance(minute(0, 59))
        # The last message and the close frame arrive in one read.
        (socket,) = run.feed.source._client.clients.values()
        deliver = socket.on_message_callback
        socket.on_message_callback = lambda *args: (deliver(*args), socket.on_close(1001))
        await vendor.send(unfinished(first))
        await until(lambda: vendor.connections > 1 or "listener" in run.clock.sleepers)
        await run.advance(minute(1, 1))
        await vendor.push(unfinished(second))
        await run.advance(minute(1, 3))
    assert candles_of(run.bars) == truth(vendor, -3, 1)
    assert run.feed.counts.reconnects == 1


@pytest.mark.parametrize("kind", STREAMING)
async def test_a_mute_stream_loses_nothing_and_is_reconnected(kind):
    async with serve(kind) as vendor, running(vendor, since=minute(-3)) as run:
        await run.trade(0, 2)
        await run.advance(minute(8, 50))
    assert candles_of(run.bars) == truth(vendor, -3, 8)
    assert vendor.connections > 1


@pytest.mark.parametrize("kind", [Binance, Coinbase, AlpacaServer])
async def test_a_restart_goes_on_where_the_labeler_stopped_over_many_pages(kind):
    vendor = serve(kind, first=-2600, symbols=2)
    async with vendor, running(vendor, resume=stopped_at(vendor, -2500)) as run:
        await run.advance(minute(0, 40))
    for symbol in vendor.bars:
        assert candles_of(run.of(symbol)) == truth(vendor, -2499, 0, symbol)
        assert [bar.seq for bar in run.of(symbol)] == list(range(8, 8 + 2499))
    assert [bar.time for bar in run.bars] == sorted(bar.time for bar in run.bars)
    assert 6 <= len(vendor.requests) <= 20


async def test_a_hole_beyond_the_vendors_memory_censors_the_open_windows(caplog):
    engine, censored = Engine(volatility=0.5, horizon=5), []
    engine.on_censored = censored.extend
    async with serve(Kraken, first=-3000) as vendor:
        for seq, candle in enumerate(truth(vendor, -3000, -2990)):
            engine.update(**candle._asdict(), seq=seq)
        async with running(vendor, resume={"ETH/USD": engine.position("ETH/USD")}) as run:
            await run.advance(minute(0, 40))
    labels = [label for bar in run.bars for label in engine.update(**bar._asdict())]
    assert candles_of(run.bars) == truth(vendor, -719, 0)
    assert [(w.start, w.reason) for w in censored] == [
        (minute(count), "gap") for count in range(-2995, -2990)
    ]
    assert min(label.start for label in labels) == minute(-719)
    assert run.feed.counts.holes == 1
    assert "cannot supply the bars between" in caplog.text


async def test_a_vendor_that_answers_old_spans_with_nothing_leaves_a_hole():
    async with serve(Coinbase, first=-3000) as vendor:
        resume = stopped_at(vendor, -3000)
        remove(vendor, range(-3000, -100))
        async with running(vendor, resume=resume) as run:
            await run.advance(minute(1, 50))
    assert candles_of(run.bars) == truth(vendor, -100, 1)
    assert (run.bars[0].seq, jumps(run.bars)) == (9, [])


async def test_a_gap_is_a_hole_where_every_interval_has_a_bar():
    async with serve(Binance) as vendor:
        remove(vendor, [-8, -7, 2])
        async with running(vendor, since=minute(-10)) as run:
            await run.trade(0, 5)
    assert candles_of(run.bars) == truth(vendor, -10, 4)
    assert jumps(run.bars) == [minute(-6), minute(3)]


@pytest.mark.parametrize("kind", [Coinbase, AlpacaServer])
async def test_a_quiet_market_or_a_closed_session_is_no_hole(kind):
    async with serve(kind, first=-2000) as vendor:
        remove(vendor, [*range(-1900, -20), -5, 1, 2, 4])
        async with running(vendor, resume=stopped_at(vendor, -2000)) as run:
            await run.trade(0, 7)
    assert candles_of(run.bars) == truth(vendor, -1999, 6)
    assert (run.bars[0].seq, jumps(run.bars)) == (8, [])


async def test_a_closed_market_is_asked_about_once_a_minute():
    async with serve(AlpacaServer, stop=1, symbols=3) as vendor, running(vendor, warm=3) as run:
        await run.trade(0, 1)
        vendor.requests.clear()
        await run.advance(minute(120))
    assert 100 <= len(vendor.requests) <= 120
    assert vendor.connections == 1


async def test_a_bar_that_the_stream_drops_is_fetched():
    async with serve(AlpacaServer) as vendor, running(vendor, since=minute(-3)) as run:
        await run.trade(0, 2)
        await run.trade(3, 5)
    assert candles_of(run.bars) == truth(vendor, -3, 4)
    assert jumps(run.bars) == []


async def test_a_bar_that_the_stream_showed_and_history_lacks_is_a_hole():
    async with serve(AlpacaServer) as vendor, running(vendor, since=minute(-3)) as run:
        await run.trade(0, 2)
        remove(vendor, [1])
        await vendor.cut()
        await run.trade(2, 5)
    assert candles_of(run.bars) == truth(vendor, -3, 4)
    assert jumps(run.bars) == [minute(2)]


@pytest.mark.parametrize("kind", EVERY_VENDOR)
async def test_empty_and_failed_replies_are_not_taken_for_a_quiet_market(kind):
    async with serve(kind, first=-700) as vendor:
        vendor.faults += ["empty", "empty", "error", None, "empty", "empty", "error"]
        async with running(vendor, resume=stopped_at(vendor, -700)) as run:
            await run.trade(0, 3)
    assert candles_of(run.bars) == truth(vendor, -699, 2)
    assert (run.bars[0].seq, jumps(run.bars)) == (8, [])


@pytest.mark.parametrize(
    ("kind", "wait"), [(Binance, 42), (Kraken, 10), (Coinbase, 10), (AlpacaServer, 42)]
)
async def test_a_rate_limit_is_waited_out(kind, wait):
    async with serve(kind) as vendor:
        vendor.faults += ["limit"]
        async with running(vendor, resume=stopped_at(vendor, -20)) as run:
            await run.trade(0, 2)
    (refused, _), (repeated, _), *_ = vendor.requests
    assert repeated - refused == wait * SECOND
    assert candles_of(run.bars) == truth(vendor, -19, 1)


@pytest.mark.parametrize(("kind", "pause"), [(Binance, 0.02), (AlpacaServer, 0.05)])
async def test_requests_keep_their_distance(kind, pause, monkeypatch):
    monkeypatch.setattr(alpaca, "REQUESTS_PER_MINUTE", 1200)
    async with serve(kind, first=-6000) as vendor:
        source = source_for(vendor, throttled=True)
        await source.open(list(vendor.bars))
        began = time.monotonic()
        await source.history(list(vendor.bars), minute(-6000), minute(-1))
        took = time.monotonic() - began
        await source.close()
    assert len(vendor.requests) > 5
    assert took >= (len(vendor.requests) - 2) * pause


async def test_the_stream_goes_on_while_history_is_down():
    async with serve(Binance, symbols=2) as vendor, running(vendor, warm=3) as run:
        vendor.faults += ["error"] * 1000
        for count in range(4):
            await run.advance(minute(count + 1, 1))
            ended, begun = truth(vendor, count, count + 2)
            await vendor.push(ended, unfinished(begun))
        assert candles_of(run.of("ETH/USD")) == truth(vendor, -3, 3)
        assert run.of("SOL/USD")[-1].time == minute(-1)
        vendor.faults.clear()
        await run.advance(minute(5, 50))
    assert candles_of(run.of("SOL/USD")) == truth(vendor, -3, 5, "SOL/USD")


async def test_a_restart_after_a_change_to_the_last_bar_censors():
    async with serve(Binance) as vendor:
        resume, bars = stopped_at(vendor, -5), vendor.bars["ETH/USD"]
        bars[minute(-5)] = corrected(bars[minute(-5)])
        async with running(vendor, resume=resume) as run:
            assert candles_of(run.bars) == truth(vendor, -4, 0)
            assert (run.bars[0].seq, jumps(run.bars)) == (9, [])


@pytest.mark.parametrize(("seconds", "factor"), [(0, 0.5), (17, 1)])
async def test_a_restart_on_another_series_is_refused(seconds, factor):
    async with serve(Binance) as vendor:
        close = truth(vendor, -5, -4)[0].close * factor
        other = Position(minute(-5, seconds), 7, close, 0.01, 8, 0)
        with pytest.raises(FeedError, match="another interval, source or adjustment"):
            async with running(vendor, resume={"ETH/USD": other}):
                pass


async def test_a_hole_after_bars_without_seq_censors_their_windows():
    async with serve(Kraken, first=-900) as vendor:
        async with running(vendor, resume=stopped_at(vendor, -900, seq=None)) as run:
            await run.advance(minute(0, 50))
        last = vendor.bars["ETH/USD"][minute(-900)]
    censored = []
    engine = Engine(volatility=0.01)
    engine.on_censored = censored.extend
    engine.update(last.symbol, last.time, last.close)
    assert engine.update(**run.bars[0]._asdict()) == []
    assert [window.reason for window in censored] == ["gap"]
    assert not any(bar.after_gap for bar in run.bars[1:])


@pytest.mark.parametrize("kind", EVERY_VENDOR)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_any_mix_of_passing_faults_gives_the_true_bars(kind, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(feed, "SLICE_BARS", rng.choice([4, 2000]))
    async with serve(kind, symbols=2) as vendor:
        if kind in (Coinbase, AlpacaServer):
            remove(vendor, rng.sample(range(30), 12))
        async with running(vendor, since=minute(-3)) as run:
            for count in range(30):
                vendor.stream_down = rng.random() < 0.2
                if rng.random() < 0.3:
                    vendor.failing = {symbol for symbol in vendor.bars if rng.random() < 0.4}
                if not vendor.faults and rng.random() < 0.4:
                    vendor.faults += rng.choices(["empty", "error", "limit", None], k=2)
                if rng.random() < 0.2:
                    await vendor.cut()
                for _ in range(rng.choice([0, 1, 1, 1, 2])):
                    await run.trade(count, count + 1)
            vendor.failing = set()
            await run.advance(minute(45))
    assert_no_bar_behind_the_clock(run)
    for symbol in vendor.bars:
        bars = [bar for bar in run.of(symbol) if bar.time < minute(30)]
        assert candles_of(bars) == truth(vendor, -3, 30, symbol)
        assert jumps(bars) == []
    assert run.feed.counts.late_corrections == 0
