"""Keeps the pages' work to a small share of a busy service's time."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

#: For each second that the pages take, a busy service has this many to itself.
SERVICE_SECONDS = 80
_PAUSE = 0.02
#: A service that used less than this share of a pause has time to spare.
_IDLE_SHARE = 0.2
#: A page takes a much longer silence for the service's end.
_LONGEST_WAIT = 3.0


class Budget:
    """It counts the CPU time of the event loop's thread, which the pages and the service share."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._free_at = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until the service has had its share or is idle. The block must not await."""
        give_up = time.monotonic() + _LONGEST_WAIT
        async with self._queue:
            await self._give_way(give_up)
            began = time.thread_time()
            try:
                yield
            finally:
                ended = time.thread_time()
                self._free_at = ended + SERVICE_SECONDS * (ended - began)

    async def _give_way(self, give_up: float) -> None:
        while (before := time.thread_time()) < self._free_at and time.monotonic() < give_up:
            began = time.monotonic()
            await asyncio.sleep(_PAUSE)
            # One that waits for the disk, or for a core, uses no CPU either, but it wakes us late.
            is_on_time = time.monotonic() - began < 1.5 * _PAUSE
            if is_on_time and time.thread_time() - before < _IDLE_SHARE * _PAUSE:
                return
