"""Carries a feed to the service. The service alone remembers where each symbol stopped."""

import logging
from contextlib import aclosing

from streamlabel.client.publisher import Publisher
from streamlabel.feeds.feed import Feed
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings

log = logging.getLogger("streamlabel.feeds")


async def bridge(feed: Feed, broker: str | BrokerSettings = DEFAULT_BROKER) -> None:
    """Publish the feed's bars from where the service stopped, until cancelled."""
    async with aclosing(feed.updates()) as updates, Publisher(broker) as publisher:
        feed.resume = await publisher.positions(feed.symbols)
        known = len(feed.resume)
        log.info("symbols: %d resumed, %d new to the service", known, len(feed.symbols) - known)
        refused = 0
        async for bars, clocks in updates:
            await publisher.send(bars)
            for symbol, time in clocks.items():
                await publisher.advance(time, symbol)
            progress = await publisher.flush()
            if progress.refused > refused:
                refused = progress.refused
                log.warning("the service has refused %d bars: %s", refused, progress.reason)
