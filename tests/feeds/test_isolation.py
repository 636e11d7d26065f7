"""A symbol that fails, or has no bars, neither holds up the others nor costs ever more requests."""

import pytest

from streamlabel.feeds import feed
from streamlabel.times import SECOND
from tests.feeds.market import ManualClock, candles_of, jumps, minute, minutes
from tests.feeds.running import assert_no_bar_behind_the_clock, running, serve, truth
from tests.feeds.test_holes import remove, stopped_at
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase


def assert_whole(run, symbols, first, stop):
    for symbol in symbols:
        assert candles_of(run.of(symbol)) == truth(run.vendor, first, stop, symbol)
        assert jumps(run.of(symbol)) == []


@pytest.mark.parametrize("kind", [Binance, Coinbase, AlpacaServer])
async def test_the_others_stay_on_time_while_one_symbol_fails(kind, monkeypatch):
    monkeypatch.setattr(feed, "SLICE_BARS", 15)  # so that the failure outlasts several slices
    async with serve(kind, symbols=3) as vendor:
        broken, *healthy = vendor.bars
        vendor.stream_down = True
        async with running(vendor, since=minute(-3)) as run:
            await run.advance(minute(0, 50))
            vendor.failing = {broken}
            for count in range(2, 22):
                await run.advance(minute(count, 35))
                assert_whole(run, healthy, -3, count)
            assert_whole(run, [broken], -3, 0)
            assert len(vendor.requests) <= 80
            vendor.failing = set()
            await run.advance(minute(23, 35))
    assert_whole(run, vendor.bars, -3, 23)


@pytest.mark.parametrize("kind", [Binance, Coinbase, AlpacaServer])
async def test_a_backfill_goes_on_without_a_failing_symbol_which_catches_up_later(kind):
    async with serve(kind, first=-2600, symbols=3) as vendor:
        broken, *healthy = vendor.bars
        vendor.failing = {broken}
        async with running(vendor, resume=stopped_at(vendor, -2500)) as run:
            await run.advance(minute(0, 50))
            assert_whole(run, healthy, -2499, 0)
            vendor.failing = set()
            await run.advance(minute(2, 35))
    assert_whole(run, vendor.bars, -2499, 2)


async def test_a_symbol_that_fails_from_the_start_does_not_prevent_it(caplog):
    async with serve(Coinbase, symbols=2) as vendor:
        vendor.failing = {"ETH/USD"}
        async with running(vendor, warm=5) as run:
            await run.advance(minute(1, 15))
            assert_whole(run, ["SOL/USD"], -6, 1)
            vendor.failing = set()
            await run.advance(minute(3, 15))
    assert_whole(run, ["ETH/USD"], -30, 3)
    assert "ETH/USD: coinbase failed" in caplog.text


async def test_a_passing_failure_keeps_a_backfill_within_a_slice_of_the_order_of_time():
    async with serve(Binance, first=-4000, symbols=2) as vendor:
        vendor.faults += [None, None, "error"]
        async with running(vendor, resume=stopped_at(vendor, -4000)) as run:
            await run.advance(minute(0, 50))
    assert_whole(run, vendor.bars, -3999, 0)
    slices = [(bar.time - minute(-3999)) // (minute(998) - minute(0)) for bar in run.bars]
    assert slices == sorted(slices)


async def test_a_rate_limit_stops_the_requests_for_every_symbol():
    async with serve(Binance, symbols=3) as vendor:
        vendor.faults += ["limit"]
        async with running(vendor, resume=stopped_at(vendor, -20)) as run:
            await run.advance(minute(0, 55))
    assert [time for time, _ in vendor.requests] == [minute(0, 10), *[minute(0, 52)] * 3]


async def test_a_vendor_that_is_down_for_all_gets_one_retry_a_second():
    bars = {name: minutes(name, -30, 60) for name in map("C{}/USD".format, range(20))}
    async with Coinbase(ManualClock(minute(0, 20)), bars) as vendor:
        vendor.failing = set(bars)
        async with running(vendor, since=minute(-3)) as run:
            await run.advance(minute(0, 50))
            retries = [time // SECOND for time, _ in vendor.requests[len(bars) :]]
            assert len(set(retries)) == len(retries) > 0
            vendor.failing = set()
            await run.advance(minute(0, 55))
    assert_whole(run, bars, -3, 0)


@pytest.mark.parametrize("silence", ["listed late", "halted"])
async def test_requests_grow_in_step_with_a_silence(silence):
    async def requests(length):
        async with serve(Coinbase, first=-length, symbols=2) as vendor:
            remove(vendor, range(-length + (silence == "halted"), -50))
            async with running(vendor, since=minute(-length)) as run:
                await run.advance(minute(0, 50))
        assert_whole(run, vendor.bars, -length, 0)
        return len(vendor.requests)

    assert await requests(6000) <= 4.5 * await requests(1500)


async def test_a_poll_of_a_long_silent_symbol_asks_for_one_page():
    async with serve(Coinbase, first=-3000) as vendor:
        remove(vendor, range(-2999, 5))
        async with running(vendor, since=minute(-3000)) as run:
            await run.advance(minute(0, 50))
            vendor.requests.clear()
            await run.advance(minute(4, 50))
            assert len(vendor.requests) <= 2 * 4  # An empty page is asked for twice.
            await run.advance(minute(8, 50))
    assert_whole(run, vendor.bars, -3000, 8)


async def test_a_bar_that_a_probe_misses_is_not_lost():
    async with serve(Coinbase, first=-3000) as vendor:
        remove(vendor, [*range(-2999, -1500), *range(-1499, 2)])
        hidden = vendor.bars["ETH/USD"].pop(minute(-1500))
        async with running(vendor, since=minute(-3000)) as run:
            await run.advance(minute(0, 50))
            vendor.bars["ETH/USD"][hidden.time] = hidden
            await run.advance(minute(4, 50))
    assert_whole(run, vendor.bars, -3000, 4)
    assert_no_bar_behind_the_clock(run)
