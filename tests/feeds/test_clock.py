"""A feed's clock brings a silent symbol's labels sooner, and never changes one."""

import asyncio

import pytest

import streamlabel as sl
from streamlabel.feeds import Feed
from streamlabel.pipeline import Pipeline
from streamlabel.service.settings import ServiceSettings
from tests.brokers import eventually
from tests.feeds.market import minute
from tests.feeds.running import assert_no_bar_behind_the_clock, running, serve, source_for
from tests.feeds.test_holes import remove
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase


def labels_of(run, with_clock):
    labeler = sl.Labeler(horizon="5min", volatility=0.5)
    labels = []
    for bars, clocks in run.updates:
        for bar in bars:
            labels += labeler.update(**bar._asdict())
        for symbol, time in clocks.items() if with_clock else ():
            labels += labeler.advance(time, symbol)
    return labels


@pytest.mark.parametrize("kind", [AlpacaServer, Coinbase])
async def test_a_halted_symbols_labels_come_when_their_deadlines_pass(kind):
    async with serve(kind) as vendor:
        remove(vendor, range(2, 30))
        async with running(vendor, since=minute(-3)) as run:
            await run.trade(0, 11)
            starts = [label.start for label in labels_of(run, with_clock=True)]
            assert starts == [minute(count) for count in range(-3, 1)]
            assert labels_of(run, with_clock=False) == []
            await run.trade(11, 40)
    assert labels_of(run, with_clock=True) == labels_of(run, with_clock=False)


async def test_a_bar_that_history_shows_a_little_late_is_not_behind_the_clock():
    async with serve(Coinbase) as vendor, running(vendor, since=minute(-3)) as run:
        late = vendor.bars["ETH/USD"][minute(1)]
        remove(vendor, [1])
        await run.advance(minute(2, 50))
        vendor.bars["ETH/USD"][late.time] = late
        await run.advance(minute(4, 50))
    assert late.time in [bar.time for bar in run.bars]
    assert_no_bar_behind_the_clock(run)


async def test_the_clock_stands_while_the_vendor_fails():
    async with serve(Coinbase) as vendor, running(vendor, since=minute(-3)) as run:
        await run.advance(minute(0, 50))
        vendor.faults += ["empty", "error"] * 500
        await run.advance(minute(20))
    assert run.bars and not any(clocks for _, clocks in run.updates)


async def test_where_every_interval_has_a_bar_silence_is_a_hole_and_no_clock():
    async with serve(Binance) as vendor:
        remove(vendor, range(2, 15))
        async with running(vendor, since=minute(-3)) as run:
            await run.trade(0, 18)
    assert [bar.time for bar in run.bars if bar.after_gap] == [minute(15)]
    assert not any(clocks for _, clocks in run.updates)


async def test_the_service_labels_a_silent_symbol_from_the_feeds_clock():
    rules = sl.Config(horizon="5min", volatility=0.5)
    labels = []
    async with serve(Coinbase, stop=-20) as vendor:
        feed = Feed(source_for(vendor), ["ETH/USD"], since=minute(-23), clock=vendor.clock)
        pipeline = Pipeline(feed, ServiceSettings(), [rules], False, on_label=labels.append)
        task = asyncio.create_task(pipeline.run())
        await eventually(lambda: task.done() or len(labels) == 2)
        task.cancel()
        await asyncio.wait([task])
    found = [(label.end, label.known) for label in labels]
    assert found == [(minute(-21), minute(-18)), (minute(-21), minute(-17))]
