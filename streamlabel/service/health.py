"""What is wrong with the input, although the service itself works.

A restart mends no symbol's feed. So the symbols that go without labels are only named, unless they
are most of the symbols.
"""

import logging
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from streamlabel.config import Config
from streamlabel.service.losses import Account
from streamlabel.service.market_hours import MarketHours
from streamlabel.service.processing.intake import Intake
from streamlabel.service.refusals import Allowance
from streamlabel.times import SECOND, duration_nanoseconds, format_duration
from streamlabel.wire.protocol import Unlabelled, encode

logger = logging.getLogger("streamlabel")

#: The share of refusals is that of the last minute or, if it had fewer, of so many items.
_RECENT = 60 * SECOND
_FEWEST_ITEMS = 10
#: A status names this many of the symbols that go without labels.
_NAMED = 10


class _Totals(NamedTuple):
    time: int
    items: int
    refused: int


class InputHealth:
    """Times are those of the wall clock. Call `observe` about once a second."""

    def __init__(
        self, intake: Intake, configs: Sequence[Config], stale_after: timedelta | None, now: int
    ) -> None:
        self._intake = intake
        self._hours = MarketHours(configs)
        self._stale_after = stale_after
        self._totals = deque([_Totals(now, 0, 0)])
        self._counted = 0
        self._counted_at = now
        self._unexplained = [config.name for config in configs]
        self._explain_at = 1
        #: Of the symbols that go without labels: the accounts, oldest first, and those logged.
        self._behind: list[Account] = []
        self._logged: set[Account] = set()
        self._lines = Allowance(20, 1)
        self._news_lines = Allowance(20, 1 / 10)
        self.unlabelled_symbols: set[str] = set()

    def observe(self, now: int) -> None:
        counts = self._intake.counts
        totals = self._totals
        refused = counts.refused - self._intake.activity.explained
        items = counts.bars + counts.trades + counts.signals + counts.skipped + refused
        if items > totals[-1].items:
            totals.append(_Totals(now, items, refused))
        while len(totals) > 1 and totals[1].time < now - _RECENT:
            if items - totals[1].items < _FEWEST_ITEMS:
                break
            totals.popleft()
        if counts.bars + counts.trades > self._counted:
            self._counted = counts.bars + counts.trades
            self._counted_at = now
        if self._counted >= self._explain_at:
            self._explain_at = 2 * self._counted  # it looks at every symbol, so ever more rarely
            self._explain_no_labels()
        self._behind = list(self._intake.activity.losses.review())
        self.unlabelled_symbols = {account.symbol for account in self._behind}
        self._log_unlabelled(now)
        self._log_news(now)

    def unlabelled(self, max_bytes: int) -> list[Unlabelled]:
        """The first few symbols that go without labels."""
        named = map(self._intake.activity.losses.describe, self._behind[:_NAMED])
        found = [one for one in named if one]
        while found and len(encode(found)) > max_bytes:
            found.pop()
        return found

    def problem(self, now: int) -> str | None:
        states = self._intake.table.states
        sound = len(states) - len(states.keys() & self.unlabelled_symbols)
        if self.unlabelled_symbols and 2 * sound < max(len(states), 1):
            return "most symbols go without labels"
        first, last = self._totals[0], self._totals[-1]
        items = last.items - first.items
        if items >= _FEWEST_ITEMS and 2 * (last.refused - first.refused) > items:
            return "most of the latest input is refused: the log and the refused topic say why"
        limit = self._stale_after
        if limit and self._hours.elapsed(self._counted_at, now) > duration_nanoseconds(limit):
            return f"no bar or trade has counted for stale_after ({format_duration(limit)})"
        return None

    def _log_unlabelled(self, now: int) -> None:
        """Each once, and its recovery. What the rate allows no line for now gets one later."""
        for account in self._behind:
            if account not in self._logged and self._lines.spend(now / SECOND):
                self._logged.add(account)
                logger.warning("%s", self._intake.activity.losses.describe(account))
        for account in self._logged.difference(self._behind):
            self._logged.remove(account)
            if account.symbol not in self.unlabelled_symbols:
                logger.info("%r no longer goes without labels", account.symbol)

    def _log_news(self, now: int) -> None:
        activity = self._intake.activity
        while activity.news and self._news_lines.spend(now / SECOND):
            symbol, kind = next(iter(activity.news))
            del activity.news[symbol, kind]
            logger.warning("%r: %s", symbol, activity.describe(symbol, kind))

    def _explain_no_labels(self) -> None:
        activity = self._intake.activity
        for name in list(self._unexplained):
            if any(map(any, activity.by_outcome[name].values())):
                self._unexplained.remove(name)
                continue
            engine = self._intake.table.labelers.engines[name]
            empty, gaps = (activity.censored[name, reason] for reason in ("empty", "gap"))
            if cause := engine.why_no_labels(empty, gaps):
                logger.warning("%r has no labels so far: %s", name, cause)
                self._unexplained.remove(name)
