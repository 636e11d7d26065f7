"""Made-up bars, and a clock that a test moves by hand."""

import asyncio
import random
from itertools import pairwise

from streamlabel.feeds import Candle, Clock
from streamlabel.times import SECOND, to_nanoseconds

MINUTE = 60 * SECOND
#: A Wednesday, at ten in New York.
T0 = to_nanoseconds("2024-06-05T14:00:00Z")


def minute(count, seconds=0):
    return T0 + count * MINUTE + int(seconds * SECOND)


def walk(symbol, times, price=100.0):
    """A seeded random walk in whole cents, by stamp."""
    rng, candles = random.Random(symbol), {}
    for time in times:
        first, price = price, round(price * (1 + rng.gauss(0, 0.004)), 2)
        high = round(max(first, price) + rng.uniform(0.01, 0.2), 2)
        low = round(min(first, price) - rng.uniform(0.01, 0.2), 2)
        candles[time] = Candle(symbol, time, first, high, low, price, float(rng.randint(10, 999)))
    return candles


def minutes(symbol, first, stop):
    return walk(symbol, map(minute, range(first, stop)))


def unfinished(candle):
    """The bar as it stood part of the way through."""
    return candle._replace(close=candle.high, low=candle.open, volume=candle.volume // 2)


def corrected(candle):
    """The bar after a late trade."""
    return candle._replace(close=candle.low, volume=candle.volume + 1)


def candles_of(bars):
    return [Candle(*(getattr(bar, name) for name in Candle._fields)) for bar in bars]


def jumps(bars):
    """The stamps of one symbol's bars that censor its open windows."""
    assert all(b.after_gap or b.seq == a.seq + 1 for a, b in pairwise(bars))
    return [bar.time for bar in bars[1:] if bar.after_gap]


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.001)


class ManualClock(Clock):
    def __init__(self, time):
        self.time = time
        #: When each sleeper wants to wake, by "listener" or "feed".
        self.sleepers = {}

    def now(self):
        return self.time

    async def sleep_until(self, moment):
        listener = asyncio.current_task().get_coro().__qualname__ == "Listener.run"
        name, woken = "listener" if listener else "feed", asyncio.Event()
        if moment > self.time:
            self.sleepers[name] = moment, woken
            await woken.wait()

    def step(self, limit):
        """Jump to the next wake-up, or to `limit` if that is sooner."""
        self.time = min([limit, *(moment for moment, _ in self.sleepers.values())])
        for name, (moment, woken) in list(self.sleepers.items()):
            if moment <= self.time:
                del self.sleepers[name]
                woken.set()
