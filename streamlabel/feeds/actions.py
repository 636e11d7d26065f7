"""Keeps each symbol supplied with the vendor's corporate actions."""

import logging
from collections.abc import Sequence

from streamlabel.feeds.adjustments import LATENESS, in_order_of_effect
from streamlabel.feeds.candle_finisher import CandleFinisher
from streamlabel.feeds.records import Counts
from streamlabel.feeds.source import Action, Source
from streamlabel.times import DAY, SECOND, format_stamp

log = logging.getLogger("streamlabel.feeds")

MAX_AGE = 10 * 60 * SECOND


class ActionCalendar:
    def __init__(self, source: Source, finishers: Sequence[CandleFinisher], counts: Counts) -> None:
        self._source = source
        self._finishers = finishers
        self._counts = counts
        self._fetched_at: int | None = None
        self._covered_from = 0

    def is_fresh(self, now: int) -> bool:
        """No bar may go out unless this holds."""
        if not self._source.lists_actions:
            return True
        return self._fetched_at is not None and now - self._fetched_at < MAX_AGE

    def is_wanted(self, now: int) -> bool:
        """Whether a bar is, or would be, held until the next `refresh`."""
        return not self.is_fresh(now) or any(finisher.wants_actions for finisher in self._finishers)

    async def refresh(self, now: int) -> None:
        if not self.is_fresh(now):
            start = min(now - LATENESS, *(finisher.last for finisher in self._finishers))
            await self._fetch(self._finishers, start, now)
            self._fetched_at = now
            self._covered_from = start
        elif asking := [finisher for finisher in self._finishers if finisher.wants_actions]:
            await self._fetch(asking, self._covered_from, now)

    async def _fetch(self, finishers: Sequence[CandleFinisher], start: int, now: int) -> None:
        listed: dict[str, list[Action]] = {finisher.symbol: [] for finisher in finishers}
        for action in await self._source.actions(list(listed), start, now + DAY):
            if action.symbol in listed and action.time >= start:
                listed[action.symbol].append(action)
        for finisher in finishers:
            known = finisher.adjustments
            actions = listed[finisher.symbol]
            if known.listed_at is not None:
                self._note_late(finisher, actions)
                # A reply that is empty by mistake must not undo what an earlier one told us.
                actions = actions or [action for action in known.listed if action.time >= start]
            known.listed = sorted(actions, key=in_order_of_effect)
            known.listed_at = now
            finisher.wants_actions = False

    def _note_late(self, finisher: CandleFinisher, actions: list[Action]) -> None:
        for action in actions:
            is_new = action.time >= self._covered_from and action not in finisher.adjustments.listed
            if is_new and finisher.has_crossed(action.time):
                finisher.adjustments.missed = True
                self._counts.late_actions += 1
                log.error(
                    "%s: the vendor has only now listed a corporate action of %s (split %g, "
                    "dividend %g). Labels since then may have taken it for a price move",
                    finisher.symbol,
                    format_stamp(action.time),
                    action.split,
                    action.dividend,
                )
