"""Keeps a source's stream connected, and hands its updates to the tracks."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing

from streamlabel.feeds.candle_finisher import Track
from streamlabel.feeds.clock import MAX_BACKOFF, Clock, backoff
from streamlabel.feeds.records import Counts
from streamlabel.feeds.source import Source, VendorDownError
from streamlabel.times import SECOND

#: A stream that misses this many of a symbol's traded bars in a row is mute.
MUTE_AFTER = 3
# A candle from further in the future would pass for proof that the current one is complete.
_CLOCK_TOLERANCE = 5 * SECOND


class Listener:
    def __init__(
        self, source: Source, tracks: Mapping[str, Track], counts: Counts, clock: Clock, grace: int
    ) -> None:
        self._source, self._tracks, self._counts, self._clock = source, tracks, counts, clock
        self._grace, self._began = grace, 0
        self._connection: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Ends only by raising what no retry can mend."""
        failures = 0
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
            failures = 1 if self._clock.now() - self._began > MAX_BACKOFF else failures + 1
            await self._clock.sleep_until(self._clock.now() + backoff(failures, error))

    def drop_if_mute(self) -> None:
        """End a connection that answers pings but has stopped sending bars."""
        mute = any(track.unheard >= MUTE_AFTER for track in self._tracks.values())
        # Exchanges take only a few subscriptions a second.
        subscribed = self._clock.now() - self._began > (30 + len(self._tracks)) * SECOND
        if mute and subscribed and self._connection and not self._connection.expired():
            self._connection.reschedule(0)

    async def _listen(self) -> None:
        for track in self._tracks.values():
            track.connect(self._clock.now())
        try:
            async with aclosing(self._source.stream(list(self._tracks))) as updates:
                async for candles in updates:
                    now = self._clock.now()
                    for candle in candles:
                        if candle.time <= now + _CLOCK_TOLERANCE and candle.symbol in self._tracks:
                            self._tracks[candle.symbol].hear(
                                candle, now <= candle.time + self._grace
                            )
        finally:
            for track in self._tracks.values():
                track.disconnect()
