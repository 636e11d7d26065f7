"""Calls back when a socket is ready, on any event loop.

Windows' default loop cannot watch a socket that it does not own, so there we look every few
milliseconds.
"""

import asyncio
import select
from collections.abc import Callable

_POLL_SECONDS = 0.002

Callback = Callable[[], None]


class Poller:
    """The four methods for watching sockets that a selector loop has."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._is_scheduled = False

    def add_reader(self, fd: int, callback: Callback) -> None:
        self._readers[fd] = callback
        self._schedule(0)

    def add_writer(self, fd: int, callback: Callback) -> None:
        self._writers[fd] = callback
        self._schedule(0)

    def remove_reader(self, fd: int) -> None:
        self._readers.pop(fd, None)

    def remove_writer(self, fd: int) -> None:
        self._writers.pop(fd, None)

    def _schedule(self, delay: float) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_later(delay, self._poll)

    def _poll(self) -> None:
        self._is_scheduled = False
        if not self._readers and not self._writers:
            return
        readable, writable, _ = select.select([*self._readers], [*self._writers], [], 0)
        self._schedule(0 if readable or writable else _POLL_SECONDS)
        for ready, callbacks in ((readable, self._readers), (writable, self._writers)):
            for fd in ready:
                if fd in callbacks:  # an earlier callback may have closed it
                    callbacks[fd]()


def watcher_for(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop | Poller:
    if type(loop).add_reader is asyncio.AbstractEventLoop.add_reader:
        return Poller(loop)
    return loop
