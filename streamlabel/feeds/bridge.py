"""Carries a feed to the service. The service alone remembers where each symbol stopped."""

import logging
from contextlib import aclosing

from streamlabel import schema
from streamlabel.client.publisher import Publisher
from streamlabel.feeds.feed import Feed
from streamlabel.feeds.records import Bar
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings

log = logging.getLogger("streamlabel.feeds")


async def bridge(feed: Feed, broker: str | BrokerSettings = DEFAULT_BROKER) -> None:
    """Publish the feed's bars from where the service stopped, until cancelled."""
    async with aclosing(feed.batches()) as batches, Publisher(broker) as publisher:
        feed.resume = await publisher.positions(feed.symbols)
        known = len(feed.resume)
        log.info("symbols: %d resumed, %d new to the service", known, len(feed.symbols) - known)
        refused = 0
        async for bars in batches:
            await publisher.send(map(_as_input, bars))
            progress = await publisher.flush()
            if progress.refused > refused:
                refused = progress.refused
                log.warning("the service has refused %d bars: %s", refused, progress.reason)


def _as_input(bar: Bar) -> schema.Bar:
    return schema.Bar(
        symbol=bar.symbol,
        time=bar.time,
        open=bar.open,
        high=bar.high,
        low=bar.low,
        close=bar.close,
        volume=bar.volume,
        seq=bar.seq,
        split=None if bar.split == 1 else bar.split,
        dividend=bar.dividend or None,
    )
