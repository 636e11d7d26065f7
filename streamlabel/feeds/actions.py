"""Keeps the tracks supplied with the vendor's corporate actions."""

import logging
from collections.abc import Sequence

from streamlabel.feeds.adjustments import LATENESS, in_order_of_effect
from streamlabel.feeds.candle_finisher import Track
from streamlabel.feeds.records import Counts
from streamlabel.feeds.source import Action, Source
from streamlabel.times import DAY, SECOND, format_stamp

log = logging.getLogger("streamlabel.feeds")

MAX_AGE = 10 * 60 * SECOND


class Calendar:
    def __init__(self, source: Source, tracks: Sequence[Track], counts: Counts) -> None:
        self._source, self._tracks, self._counts = source, tracks, counts
        self._fetched_at: int | None = None
        self._covered_from = 0

    def is_fresh(self, now: int) -> bool:
        """No bar may go out unless this holds."""
        if not self._source.lists_actions:
            return True
        return self._fetched_at is not None and now - self._fetched_at < MAX_AGE

    def is_wanted(self, now: int) -> bool:
        """Whether a bar is, or would be, held until the next `refresh`."""
        return not self.is_fresh(now) or any(track.wants_actions for track in self._tracks)

    async def refresh(self, now: int) -> None:
        if not self.is_fresh(now):
            start = min(now - LATENESS, *(track.last for track in self._tracks))
            await self._fetch(self._tracks, start, now)
            self._fetched_at, self._covered_from = now, start
        elif asking := [track for track in self._tracks if track.wants_actions]:
            await self._fetch(asking, self._covered_from, now)

    async def _fetch(self, tracks: Sequence[Track], start: int, now: int) -> None:
        listed: dict[str, list[Action]] = {track.symbol: [] for track in tracks}
        for action in await self._source.actions(list(listed), start, now + DAY):
            if action.symbol in listed and action.time >= start:
                listed[action.symbol].append(action)
        for track in tracks:
            known, actions = track.adjustments, listed[track.symbol]
            if known.listed_at is not None:
                self._note_late(track, actions)
                # A reply that is empty by mistake must not undo what an earlier one told us.
                actions = actions or [action for action in known.listed if action.time >= start]
            known.listed, known.listed_at = sorted(actions, key=in_order_of_effect), now
            track.wants_actions = False

    def _note_late(self, track: Track, actions: list[Action]) -> None:
        for action in actions:
            is_new = action.time >= self._covered_from and action not in track.adjustments.listed
            if is_new and track.has_crossed(action.time):
                track.adjustments.missed = True
                self._counts.late_actions += 1
                log.error(
                    "%s: the vendor has only now listed a corporate action of %s (split %g, "
                    "dividend %g). Labels since then may have taken it for a price move",
                    *(track.symbol, format_stamp(action.time), action.split, action.dividend),
                )
