"""Keeps a source's stream connected, and hands its updates to the finishers."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing

from streamlabel.feeds.candle_finisher import CandleFinisher
from streamlabel.feeds.clock import MAX_BACKOFF, Clock, Retry
from streamlabel.feeds.records import Counts
from streamlabel.feeds.source import Source, VendorDownError
from streamlabel.times import SECOND

#: A stream that misses this many of a symbol's traded bars in a row is stalled.
STALLED_AFTER = 3
# A candle from further in the future would pass for proof that the current one is complete.
_CLOCK_TOLERANCE = 5 * SECOND


class Listener:
    def __init__(
        self,
        source: Source,
        finishers: Mapping[str, CandleFinisher],
        counts: Counts,
        clock: Clock,
        grace: int,
    ) -> None:
        self._source = source
        self._finishers = finishers
        self._counts = counts
        self._clock = clock
        self._grace = grace
        self._began = 0
        self._connection: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Ends only by raising what no retry can mend."""
        retry = Retry()
        while True:
            self._began = self._clock.now()
            try:
                async with asyncio.timeout(None) as self._connection:
                    await self._listen()
                error = VendorDownError("the stream ended")
            except TimeoutError:
                error = VendorDownError("the stream fell silent while the market traded")
            except VendorDownError as failure:
                error = failure
            finally:
                self._connection = None
            self._counts.reconnects += 1
            now = self._clock.now()
            if now - self._began > MAX_BACKOFF:  # it had worked for a while
                retry.reset()
            retry.fail(error, now)
            await self._clock.sleep_until(retry.until)

    def drop_if_stalled(self) -> None:
        """End a connection that answers pings but has stopped sending bars."""
        stalled = any(
            finisher.missed_by_stream >= STALLED_AFTER for finisher in self._finishers.values()
        )
        # Exchanges take only a few subscriptions a second.
        subscribed = self._clock.now() - self._began > (30 + len(self._finishers)) * SECOND
        if stalled and subscribed and self._connection and not self._connection.expired():
            self._connection.reschedule(0)

    async def _listen(self) -> None:
        for finisher in self._finishers.values():
            finisher.connect(self._clock.now())
        try:
            async with aclosing(self._source.stream(list(self._finishers))) as updates:
                async for candles in updates:
                    now = self._clock.now()
                    for candle in candles:
                        if (
                            candle.time <= now + _CLOCK_TOLERANCE
                            and candle.symbol in self._finishers
                        ):
                            on_time = now <= candle.time + self._grace
                            self._finishers[candle.symbol].take_update(candle, on_time)
        finally:
            for finisher in self._finishers.values():
                finisher.disconnect()
