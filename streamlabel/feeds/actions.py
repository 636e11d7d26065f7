"""Keeps the tracks supplied with the vendor's corporate actions.

An action belongs to the first bar at or after its time. That depends on nothing but the stamp of
the bar before, so it is applied once however often the feed restarts.
"""

import logging
from collections.abc import Mapping

from streamlabel.feeds.records import Counts
from streamlabel.feeds.source import Action, Source
from streamlabel.feeds.track import Track
from streamlabel.times import DAY, SECOND, format_stamp

log = logging.getLogger("streamlabel.feeds")

MAX_AGE = 10 * 60 * SECOND
#: How long after its day an action that the vendor lists late is still noticed.
LATENESS = 7 * DAY


class Calendar:
    def __init__(self, source: Source, tracks: Mapping[str, Track], counts: Counts) -> None:
        self._source, self._tracks, self._counts = source, tracks, counts
        self._fetched_at: int | None = None
        self._covered_from = 0

    def is_fresh(self, now: int) -> bool:
        """No bar may go out unless this holds."""
        return self._fetched_at is not None and now - self._fetched_at < MAX_AGE

    async def refresh(self, now: int) -> None:
        if self.is_fresh(now):
            return
        start = min(now - LATENESS, *(track.last for track in self._tracks.values()))
        listed: dict[str, list[Action]] = {symbol: [] for symbol in self._tracks}
        for action in await self._source.actions(list(self._tracks), start, now + DAY):
            if action.symbol in listed and action.time >= start:
                listed[action.symbol].append(action)
        for symbol, actions in listed.items():
            track = self._tracks[symbol]
            if self._fetched_at is not None:
                self._report_late(track, actions)
                # A reply that is empty by mistake must not undo what an earlier one told us.
                actions = actions or [action for action in track.actions if action.time >= start]
            track.actions = sorted(actions, key=lambda action: (action.time, action.split == 1))
        self._fetched_at, self._covered_from = now, start

    def _report_late(self, track: Track, actions: list[Action]) -> None:
        for action in actions:
            if self._covered_from <= action.time <= track.last and action not in track.actions:
                self._counts.late_actions += 1
                log.error(
                    "%s: the vendor has only now listed a corporate action of %s (split %g, "
                    "dividend %g). Windows that were open then took it for a price move",
                    *(track.symbol, format_stamp(action.time), action.split, action.dividend),
                )
