"""Which symbols history is asked about next, and how failed requests are repeated. No I/O.

A rate limit stops all requests. Any other failure sets aside only the symbols asked about.
Those are tried again one request at a time, so a vendor that is down for all is not flooded.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamlabel.feeds.candle_finisher import CandleFinisher
from streamlabel.feeds.clock import Retry
from streamlabel.feeds.source import Source, VendorDownError
from streamlabel.times import SECOND

#: Looking up the symbols of a silent stream takes about one request in this long.
_LOOKUP_PACE = 60 * SECOND
_LONGEST_TRUSTED_SILENCE = 15 * 60 * SECOND


class CandleRequest(NamedTuple):
    finishers: list[CandleFinisher]
    start: int
    end: int
    #: It starts after the symbols' anchors, and asks only whether they are still silent.
    is_probe: bool


class Planner:
    def __init__(self, source: Source, finishers: Sequence[CandleFinisher]) -> None:
        self._source = source
        self._finishers = finishers
        self.rate_limit = Retry()
        self._failed: dict[CandleFinisher, Retry] = {}
        self._next_retry = 0
        requests = math.ceil(len(finishers) / source.batch)
        self._trusted_silence = min(requests * _LOOKUP_PACE, _LONGEST_TRUSTED_SILENCE)
        # Halved by a failure and doubled by a success, which singles out a symbol at fault.
        self._retry_size = source.batch

    def first_tries(self, end: int, span: int, now: int) -> list[CandleRequest]:
        """For the bars up to `end`. A symbol that has fallen behind gets two spans at most."""
        behind = [
            finisher
            for finisher in self._finishers
            if finisher.needs_history(end, now, self._trusted_silence)
        ]
        self._failed = {
            finisher: self._failed[finisher] for finisher in behind if finisher in self._failed
        }
        working = [finisher for finisher in behind if finisher not in self._failed]
        return list(self._grouped(working, end, span, self._source.batch))

    def retry(self, end: int, span: int, now: int) -> list[CandleRequest]:
        """One request at most, for the failed symbols that have been due longest."""
        due = [finisher for finisher, retry in self._failed.items() if retry.until <= now]
        if not due or now < self._next_retry:
            return []
        due.sort(key=lambda finisher: self._failed[finisher].until)
        return [next(self._grouped(due, end, span, self._retry_size))]

    def note_success(self, request: CandleRequest, now: int) -> None:
        self.rate_limit.reset()
        if request.finishers[0] not in self._failed:
            return
        for finisher in request.finishers:
            del self._failed[finisher]
        self._retry_size = min(2 * self._retry_size, self._source.batch)
        for retry in self._failed.values():  # The vendor may be back for them too.
            retry.until = min(retry.until, now)

    def note_failure(self, request: CandleRequest, error: VendorDownError, now: int) -> None:
        if error.wait:
            self.rate_limit.fail(error, now)
            return
        if request.finishers[0] in self._failed:
            self._next_retry = now + SECOND
            self._retry_size = max(1, len(request.finishers) // 2)
        earlier = (self._failed.get(finisher, Retry()) for finisher in request.finishers)
        retry = Retry(min(one.backoff.failures for one in earlier))
        names = ", ".join(finisher.symbol for finisher in request.finishers)
        retry.fail(VendorDownError(f"{names:.80}: {error}"), now)
        self._failed |= dict.fromkeys(request.finishers, retry)

    def waiting(self) -> dict[CandleFinisher, int]:
        """The symbols whose last request failed or was doubted, and when each is due again."""
        due = {}
        for finisher in self._finishers:
            if finisher in self._failed:
                due[finisher] = max(self._failed[finisher].until, self._next_retry)
            elif finisher.retry_at is not None:
                due[finisher] = finisher.retry_at
        return due

    def _grouped(
        self, finishers: list[CandleFinisher], end: int, span: int, size: int
    ) -> Iterator[CandleRequest]:
        """Symbols share a request if they are about equally far behind."""
        peers = defaultdict(list)
        for finisher in finishers:
            stop = end - span * max(0, (end - finisher.progress - 1) // span - 1)
            probe = finisher.probe_start(stop)
            start = finisher.anchor if probe is None else probe
            reach = ((stop - start) // self._source.interval).bit_length()
            peers[stop, probe is not None, reach].append((finisher, start))
        for (stop, is_probe, _), group in peers.items():
            for first in range(0, len(group), size):
                some, starts = zip(*group[first : first + size], strict=True)
                yield CandleRequest(list(some), min(starts), stop, is_probe)
