"""Finds out whether the program that reads our standard output has taken what we wrote."""

import asyncio
import os
import select
import stat
import sys
import time

#: A reader that keeps up answers within a few of these.
_SHORT_NAP = 2e-5
_SHORT_NAPS = 20
_LONG_NAP = 0.002


def can_watch() -> bool:
    return sys.platform == "linux" and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)


def has_reader() -> bool:
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    return not poller.poll(0)


async def until_read() -> None:
    """Wait until the pipe is empty. Raises BrokenPipeError if its reader goes away first."""
    for _ in range(_SHORT_NAPS):
        if not _unread():
            return
        time.sleep(_SHORT_NAP)
    while _unread():
        if not has_reader() and _unread():
            raise BrokenPipeError
        await asyncio.sleep(_LONG_NAP)


def _unread() -> bool:
    import fcntl
    import termios

    return any(fcntl.ioctl(sys.stdout, termios.FIONREAD, bytes(4)))
