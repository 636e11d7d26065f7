"""Reports refused input, at a rate that a flood of it cannot raise."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from streamlabel.wire.protocol import Refusal, Refused, encode
from streamlabel.wire.transport import Link

logger = logging.getLogger("streamlabel")

#: The log has one kind of fault of one symbol once in so many seconds.
_AGAIN = 60


class Fault(NamedTuple):
    """The items of one message that were refused for one symbol, if any, and one kind of error."""

    topic: str
    symbol: str
    error: type
    refused: Refused


class Allowance:
    """Up to `burst` at once, and `rate` a second in the long run."""

    def __init__(self, burst: int, rate: float) -> None:
        self._burst = burst
        self._rate = rate
        self._left = float(burst)
        self._updated = 0.0

    def spend(self, now: float) -> bool:
        self._left = min(self._burst, self._left + max(now - self._updated, 0) * self._rate)
        self._updated = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class RefusalReporter:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._messages = Allowance(200, 20)
        self._lines = Allowance(10, 1 / 10)
        self._unpublished = 0
        self._unlogged = 0
        #: Until when each subject of the latest lines gets no other.
        self._logged: dict[object, float] = {}

    def report(self, link: Link, refusals: Iterable[Refusal], now: float) -> None:
        for refusal in refusals:
            if self._messages.spend(now):
                link.publish(self._topic, encode(refusal))
            else:
                self._unpublished += refusal.count

    def log(self, faults: Iterable[Fault], now: float) -> None:
        for topic, symbol, error, refused in faults:
            if self._may_log((symbol or topic, error), now):
                logger.warning("refused %d on %r: %r", refused.count, topic, refused.reason)
            else:
                self._unlogged += refused.count

    def sum_up(self, link: Link, now: float) -> None:
        """Say how much went unreported."""
        if self._unpublished and self._messages.spend(now):
            rest = Refusal("", self._unpublished, ["too many refusals to report one by one"])
            link.publish(self._topic, encode(rest))
            self._unpublished = 0
        if self._unlogged and self._may_log("the rest", now):
            logger.warning("refused %d more, which are not logged one by one", self._unlogged)
            self._unlogged = 0

    def _may_log(self, subject: object, now: float) -> bool:
        if now < self._logged.get(subject, now) or not self._lines.spend(now):
            return False
        self._logged = {other: until for other, until in self._logged.items() if now < until}
        self._logged[subject] = now + _AGAIN
        return True
