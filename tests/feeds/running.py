"""Runs a feed against a loopback vendor in simulated time."""

import asyncio
import re
from contextlib import aclosing, asynccontextmanager

from streamlabel.feeds import Alpaca, Exchange, Feed
from streamlabel.feeds.source import describe
from tests.feeds.market import MINUTE, ManualClock, minute, minutes, unfinished, until
from tests.feeds.vendors import AlpacaServer


def source_for(vendor, throttled=False):
    interval = describe(vendor.interval)
    if vendor.name == "alpaca":
        return Alpaca(interval, **vendor.urls)
    source = Exchange(vendor.name, interval, **vendor.urls)
    hosts = set(re.findall(r"://([^/:]+)", str(source._client.urls["api"])))
    assert hosts == {"127.0.0.1"}
    source._client.enableRateLimit, source._client.timeout_on_exit = throttled, 0
    source._client.ws_dial_delay = lambda url: 0  # It would wait by the real clock.
    vendor.prepare(source._client)
    return source


def serve(kind, first=-30, stop=60, symbols=1):
    """A vendor with a bar for each of these minutes, ten seconds into minute 0."""
    names = ["AAPL", "MSFT", "IBM"] if kind is AlpacaServer else ["ETH/USD", "SOL/USD", "ADA/USD"]
    bars = {name: minutes(name, first, stop) for name in names[:symbols]}
    return kind(ManualClock(minute(0, 10)), bars)


def truth(vendor, first, stop, symbol=None):
    """The vendor's finished bars of these minutes, for one symbol."""
    bars = vendor.bars[symbol or next(iter(vendor.bars))]
    return [bars[time] for time in sorted(bars) if minute(first) <= time < minute(stop)]


def assert_no_bar_behind_the_clock(run):
    told = {}
    for bars, clocks in run.updates:
        assert all(bar.time > told.get(bar.symbol, 0) for bar in bars)
        told |= clocks


class Run:
    def __init__(self, vendor, feed):
        self.vendor, self.feed, self.clock, self.bars = vendor, feed, vendor.clock, []
        self.updates = []
        self.task = asyncio.create_task(self._collect())

    async def _collect(self):
        async with aclosing(self.feed.updates()) as updates:
            async for update in updates:
                self.updates.append(update)
                self.bars += update.bars

    def of(self, symbol):
        return [bar for bar in self.bars if bar.symbol == symbol]

    def _is_idle(self):
        if self.task.done():
            self.task.result()
        sleepers, source = self.clock.sleepers, self.feed.source
        listening = any(t.get_coro().__qualname__ == "Listener.run" for t in asyncio.all_tasks())
        subscribed = set(self.vendor.subscribers) == set(self.feed.symbols)
        stream_waits = not (source.streams and listening) or subscribed or "listener" in sleepers
        return "feed" in sleepers and stream_waits

    async def settle(self):
        await until(self._is_idle)
        await self.vendor.delivered()
        await until(self._is_idle)

    async def advance(self, moment):
        """Let time pass, stopping whenever the feed wakes until it sleeps again."""
        await self.settle()
        while self.clock.time < moment:
            self.clock.step(moment)
            await self.settle()

    async def trade(self, first, stop):
        """Stream these minutes as the vendor does, up to a second after the last has ended."""
        for count in range(first, stop):
            await self.advance(minute(count + 1, 1))
            for bars in self.vendor.bars.values():
                ended, begun = bars.get(minute(count)), bars.get(minute(count) + MINUTE)
                begun = begun and self.vendor.name != "alpaca" and unfinished(begun)
                await self.vendor.push(*filter(None, [ended, begun]))


@asynccontextmanager
async def running(vendor, source=None, **options):
    feed = Feed(source or source_for(vendor), list(vendor.bars), clock=vendor.clock, **options)
    run = Run(vendor, feed)
    try:
        await run.settle()
        yield run
    finally:
        run.task.cancel()
        await asyncio.gather(run.task, return_exceptions=True)
        await until(lambda: not vendor.subscribers)
        vendor.clock.sleepers.clear()
