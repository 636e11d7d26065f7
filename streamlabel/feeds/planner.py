"""Which tracks history is asked about next, and how failed requests are repeated. No I/O.

A rate limit stops all requests. Any other failure sets aside only the tracks that were asked about.
Those are tried again one request at a time, so a vendor that is down for all is not flooded.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamlabel.feeds.candle_finisher import Track
from streamlabel.feeds.clock import Pause, backoff
from streamlabel.feeds.source import Source, VendorDownError
from streamlabel.times import SECOND


class Request(NamedTuple):
    tracks: list[Track]
    start: int
    end: int
    #: It starts after the tracks' anchors, and asks only whether they are still silent.
    is_probe: bool


class Planner:
    def __init__(self, source: Source, tracks: Sequence[Track]) -> None:
        self._source, self._tracks = source, tracks
        self.rate_limit = Pause()
        self._failed: dict[Track, Pause] = {}
        self._next_retry = 0
        # Halved by a failure and doubled by a success, which singles out a symbol at fault.
        self._retry_size = source.batch

    def first_tries(self, end: int, span: int, now: int) -> list[Request]:
        """For the bars up to `end`. A track that has fallen behind gets two spans at most."""
        needy = [track for track in self._tracks if track.needs_history(end, now)]
        self._failed = {track: self._failed[track] for track in needy if track in self._failed}
        sound = [track for track in needy if track not in self._failed]
        return list(self._grouped(sound, end, span, self._source.batch))

    def retry(self, end: int, span: int, now: int) -> list[Request]:
        """One request at most, for the failed tracks that have been due longest."""
        due = [track for track, pause in self._failed.items() if pause.until <= now]
        if not due or now < self._next_retry:
            return []
        due.sort(key=lambda track: self._failed[track].until)
        return [next(self._grouped(due, end, span, self._retry_size))]

    def note_success(self, request: Request, now: int) -> None:
        self.rate_limit.reset()
        if request.tracks[0] not in self._failed:
            return
        for track in request.tracks:
            del self._failed[track]
        self._retry_size = min(2 * self._retry_size, self._source.batch)
        for pause in self._failed.values():  # The vendor may be back for them too.
            pause.until = min(pause.until, now)

    def note_failure(self, request: Request, error: VendorDownError, now: int) -> None:
        if error.wait:
            self.rate_limit.extend(error, now)
            return
        if request.tracks[0] in self._failed:
            self._next_retry, self._retry_size = now + SECOND, max(1, len(request.tracks) // 2)
        failures = 1 + min(self._failed.get(track, Pause()).failures for track in request.tracks)
        names = ", ".join(track.symbol for track in request.tracks)
        until = now + backoff(failures, VendorDownError(f"{names:.80}: {error}"))
        self._failed |= {track: Pause(failures, until) for track in request.tracks}

    def waiting(self) -> dict[Track, int]:
        """The tracks whose last request failed or was doubted, and when each is due again."""
        doubted = {track: track.retry_at for track in self._tracks if track.retry_at is not None}
        return doubted | {t: max(p.until, self._next_retry) for t, p in self._failed.items()}

    def _grouped(self, tracks: list[Track], end: int, span: int, size: int) -> Iterator[Request]:
        """Tracks share a request if they are about equally far behind."""
        peers = defaultdict(list)
        for track in tracks:
            stop = end - span * max(0, (end - track.progress - 1) // span - 1)
            probe = track.probe_start(stop)
            start = track.anchor if probe is None else probe
            reach = ((stop - start) // self._source.interval).bit_length()
            peers[stop, probe is not None, reach].append((track, start))
        for (stop, is_probe, _), group in peers.items():
            for first in range(0, len(group), size):
                some, starts = zip(*group[first : first + size], strict=True)
                yield Request(list(some), min(starts), stop, is_probe)
