"""Time as a feed sees it, and waiting out a vendor's failures."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from streamlabel.backoff import Backoff
from streamlabel.feeds.source import VendorDownError
from streamlabel.times import SECOND

log = logging.getLogger("streamlabel.feeds")

MAX_BACKOFF = 60 * SECOND
_LONGEST_SLEEP = 10 * SECOND

T = TypeVar("T")


class Clock:
    """The wall clock, in nanoseconds since 1970. Subclass it to run a feed in simulated time."""

    def now(self) -> int:
        """The present time."""
        return time.time_ns()

    async def sleep_until(self, moment: int) -> None:
        """Return once `now` has reached `moment`."""
        # In steps, since the event loop's own clock stands still while a machine is suspended.
        while (left := moment - self.now()) > 0:
            await asyncio.sleep(min(left, _LONGEST_SLEEP) / SECOND)


class Retry:
    """The failures in a row of one kind of request, and when it may be made again."""

    def __init__(self, failures: int = 0) -> None:
        self.backoff = Backoff(SECOND, MAX_BACKOFF)
        self.backoff.failures = failures
        self.until = 0

    def fail(self, error: VendorDownError, now: int) -> None:
        wait = max(error.wait, int(self.backoff.fail()))
        log.warning("%s; trying again in %d s", error, wait // SECOND)
        self.until = now + wait

    def reset(self) -> None:
        self.backoff.reset()
        self.until = 0


async def retried(clock: Clock, request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the vendor is up."""
    retry = Retry()
    while True:
        try:
            return await request()
        except VendorDownError as error:
            retry.fail(error, clock.now())
            await clock.sleep_until(retry.until)
