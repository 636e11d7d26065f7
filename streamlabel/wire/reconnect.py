"""The one policy for trying a broker again."""

import asyncio
import logging
import random
import time

from streamlabel.backoff import Backoff
from streamlabel.wire.errors import BrokerError, DeniedError, StorageError

logger = logging.getLogger("streamlabel")

#: A connection that has lasted this many seconds ends a run of failures.
_STABLE_SECONDS = 1.0


class Reconnector:
    """Wraps one attempt. After a failure that may pass, it waits, and lets the loop go on.

        while True:
            async with reconnector, connect(broker) as link:
                reconnector.connected()

    A refusal before the first success is a wrong setting, and is raised.
    """

    def __init__(self) -> None:
        #: Why the latest attempt failed; empty if none has.
        self.cause = ""
        self._backoff = Backoff(first=0.05, longest=5.0)
        self._has_connected = False
        self._connected_at: float | None = None

    def connected(self) -> None:
        self._has_connected = True
        self._connected_at = time.monotonic()

    async def __aenter__(self) -> None:
        self._connected_at = None

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if not isinstance(error, BrokerError | StorageError):
            return False
        if isinstance(error, DeniedError) and not self._has_connected:
            return False
        if self._connected_at and time.monotonic() - self._connected_at > _STABLE_SECONDS:
            self._backoff.reset()
        if str(error) != self.cause or not self._backoff.failures:
            logger.warning("%s; trying again", error)
        self.cause = str(error)
        await asyncio.sleep(self._backoff.fail() * random.uniform(0.5, 1))
        return True
