"""Only finished bars go out, each once, in order, with their true close."""

import math

import pytest

from streamlabel.times import SECOND
from tests.feeds.market import candles_of, corrected, jumps, minute, unfinished
from tests.feeds.running import running, serve, truth
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase, Kraken

EVERY_VENDOR = [Binance, Kraken, Coinbase, AlpacaServer]
STREAMING = [Binance, Kraken, AlpacaServer]


@pytest.mark.parametrize("kind", EVERY_VENDOR)
async def test_history_hands_over_to_live_bars(kind):
    async with serve(kind, symbols=2) as vendor, running(vendor, warm=10) as run:
        await run.trade(0, 5)
        await run.advance(minute(5, 50))
    first = -10 if run.feed.source.grace < 10 * SECOND else -11
    for symbol in vendor.bars:
        assert candles_of(run.of(symbol)) == truth(vendor, first, 5, symbol)
        assert [bar.seq for bar in run.of(symbol)] == list(range(5 - first))
    assert [bar.time for bar in run.bars] == sorted(bar.time for bar in run.bars)
    assert run.feed.counts.late_corrections == 0


@pytest.mark.parametrize("kind", STREAMING)
async def test_a_healthy_stream_needs_no_history(kind):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        await run.trade(0, 1)
        vendor.requests.clear()
        await run.trade(1, 6)
    assert vendor.requests == []
    assert candles_of(run.bars[-5:]) == truth(vendor, 0, 5)


@pytest.mark.parametrize("kind", [Binance, Kraken])
async def test_the_last_update_may_come_after_the_next_bar_has_begun(kind):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        first, second = truth(vendor, 0, 2)
        await vendor.push(unfinished(first))
        await run.advance(minute(1, 1))
        await vendor.push(unfinished(second))
        await vendor.push(first)
        await run.advance(minute(1, 2.9))
        assert run.bars[-1].time == minute(-1)
        await run.advance(minute(1, 3))
    assert candles_of(run.bars[-1:]) == [first]


@pytest.mark.parametrize("kind", [Binance, Kraken])
async def test_a_timer_ends_the_bar_of_a_quiet_market(kind):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        # The stream's last word is not the true close, and nothing follows to show it.
        await vendor.push(unfinished(truth(vendor, 0, 1)[0]))
        await run.advance(minute(1, 3))
    assert candles_of(run.bars) == truth(vendor, -3, 1)


async def test_history_that_trails_the_stream_does_not_undo_it():
    async with serve(Binance) as vendor, running(vendor, warm=3) as run:
        latest = corrected(truth(vendor, 0, 1)[0])
        await vendor.push(latest)
        await run.advance(minute(1, 3))
    assert candles_of(run.bars[-1:]) == [latest]


async def test_history_that_lacks_the_latest_bar_is_asked_again_soon():
    async with serve(Binance) as vendor, running(vendor, warm=3) as run:
        late = vendor.bars["ETH/USD"].pop(minute(0))
        after = vendor.bars["ETH/USD"].pop(minute(1))
        await run.advance(minute(1, 4))
        vendor.bars["ETH/USD"] |= {late.time: late, after.time: after}
        await run.advance(minute(1, 7))
    assert candles_of(run.bars) == truth(vendor, -3, 1)


@pytest.mark.parametrize("kind", [Binance, Kraken])
async def test_repeated_and_replayed_updates_change_nothing(kind):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        first, second = truth(vendor, 0, 2)
        await run.advance(minute(1, 1))
        for update in (first, first, unfinished(second), unfinished(first)):
            await vendor.push(update)
        await run.advance(minute(1, 10))
        for update in (first, unfinished(first)):
            await vendor.push(update)
    assert candles_of(run.bars) == truth(vendor, -3, 1)
    assert run.feed.counts.late_corrections == 0


async def test_a_correction_within_the_grace_period_counts():
    async with serve(AlpacaServer) as vendor, running(vendor, warm=3) as run:
        await run.trade(0, 1)
        (original,) = truth(vendor, 0, 1)
        await run.advance(minute(1, 31))
        await vendor.correct(corrected(original))
        await vendor.push(original)
        await run.advance(minute(1, 35))
    assert candles_of(run.bars[-1:]) == [corrected(original)]
    assert run.feed.counts.late_corrections == 0


@pytest.mark.parametrize("kind", STREAMING)
async def test_a_later_correction_is_reported_and_revises_nothing(kind, caplog):
    async with serve(kind) as vendor, running(vendor, warm=3) as run:
        sent = truth(vendor, 0, 2)
        await run.trade(0, 1)
        await run.advance(minute(1, 40))
        send = vendor.correct if kind is AlpacaServer else vendor.push
        await send(corrected(sent[0]))
        await send(corrected(sent[0]))
        await run.trade(1, 2)
        await run.advance(minute(2, 40))
    assert candles_of([bar for bar in run.bars if bar.time >= minute(0)]) == sent
    assert run.feed.counts.late_corrections == 1
    assert "2024-06-05T14:00:00Z was corrected after the grace period" in caplog.text


@pytest.mark.parametrize("kind", [Binance, Coinbase])
async def test_a_fast_local_clock_ends_no_bar_early(kind):
    async with serve(kind) as vendor:
        vendor.behind = 45 * SECOND
        async with running(vendor, warm=3) as run:
            await run.advance(minute(4, 10))
    assert len(run.bars) >= 5
    assert candles_of(run.bars) == truth(vendor, -9, 3)[-len(run.bars) :]


async def test_a_bar_from_the_future_proves_nothing():
    async with serve(Binance) as vendor, running(vendor, warm=3) as run:
        await vendor.push(unfinished(truth(vendor, 0, 1)[0]), *truth(vendor, 50, 51))
        await run.advance(minute(1, 3))
    assert candles_of(run.bars) == truth(vendor, -3, 1)


@pytest.mark.parametrize("kind", [Binance, Coinbase])
@pytest.mark.parametrize("damage", [{"close": math.inf}, {"high": 1.0}])
async def test_a_bar_that_makes_no_sense_is_a_hole(kind, damage):
    async with serve(kind) as vendor:
        bars = vendor.bars["ETH/USD"]
        bars[minute(-5)] = bars[minute(-5)]._replace(**damage)
        async with running(vendor, since=minute(-10)) as run:
            await run.advance(minute(0, 30))
    assert candles_of(run.bars) == truth(vendor, -10, -5) + truth(vendor, -4, 0)
    assert jumps(run.bars) == [minute(-4)]
