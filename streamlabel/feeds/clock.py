"""Time as a feed sees it, and waiting out a vendor's failures."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from streamlabel.feeds.source import VendorDownError
from streamlabel.times import SECOND

log = logging.getLogger("streamlabel.feeds")

MAX_BACKOFF = 60 * SECOND
_LONGEST_NAP = 10 * SECOND

T = TypeVar("T")


class Clock:
    """The wall clock, in nanoseconds since 1970. Subclass it to run a feed in simulated time."""

    def now(self) -> int:
        return time.time_ns()

    async def sleep_until(self, moment: int) -> None:
        # In short naps, since the event loop's own clock stands still while a machine is suspended.
        while (left := moment - self.now()) > 0:
            await asyncio.sleep(min(left, _LONGEST_NAP) / SECOND)


def backoff(failures: int, error: VendorDownError) -> int:
    """Report the latest of so many failures in a row, and say how long to wait."""
    wait = max(error.wait, min(SECOND << min(failures - 1, 10), MAX_BACKOFF))
    log.warning("%s; trying again in %d s", error, wait // SECOND)
    return wait


@dataclass
class Pause:
    """The failures in a row of one kind of request, and when it may be made again."""

    failures: int = 0
    until: int = 0

    def extend(self, error: VendorDownError, now: int) -> None:
        self.failures += 1
        self.until = now + backoff(self.failures, error)

    def reset(self) -> None:
        self.failures = self.until = 0


async def insist(clock: Clock, request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the vendor is up."""
    failures = 0
    while True:
        try:
            return await request()
        except VendorDownError as error:
            failures += 1
            await clock.sleep_until(clock.now() + backoff(failures, error))
