"""One symbol's corporate actions, and the bar on which each lands. No clock and no I/O.

An action belongs to the first bar at or after its time. That depends on nothing but the stamp of
the bar before, so it is applied once however often the feed restarts.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from streamlabel.feeds.source import HOUR, Action, Candle
from streamlabel.splits import LIKELY_SPLIT, NIGHT, POSSIBLE_SPLIT, moved_overnight
from streamlabel.times import DAY

#: How long after its day a vendor may yet list an action.
LATENESS = 7 * DAY

_TIME = attrgetter("time")


class Adjustment(NamedTuple):
    split: float = 1.0
    dividend: float = 0.0
    #: Why the open windows cannot be carried over to this bar.
    fault: str | None = None


_NONE = Adjustment()


class Adjustments:
    def __init__(self, stated: Sequence[Action] = ()) -> None:
        """`stated` are the actions in a table of history, in order of time."""
        self._stated = stated
        #: The vendor's actions in order of time, and when it was asked, if it lists any at all.
        self.listed: Sequence[Action] = ()
        self.listed_at: int | None = None
        #: An action was listed after its bar had gone out, and no bar has gone out since.
        self.missed = False

    def before(self, candle: Candle, last: int, close: float) -> Adjustment:
        """What takes effect between the bar stamped `last`, which closed at `close`, and this."""
        if not (self.listed or self._stated or self.missed or candle.time - last >= NIGHT):
            return _NONE
        listed = _between(self.listed, last, candle.time)
        stated = [self._unlisted(a, last) for a in _between(self._stated, last, candle.time)]
        split, dividend, fault = _NONE
        for action in sorted([*listed, *stated], key=in_order_of_effect):
            # A bar's dividend is per share after its split.
            split *= action.split
            dividend = dividend / action.split + action.dividend
            if action.unpriced:
                fault = f"there was a {action.unpriced}"
        recent = self.listed_at is not None and self.listed_at - candle.time < LATENESS
        if self.missed:
            fault = "the vendor listed an earlier corporate action"
        elif recent and _has_moved(LIKELY_SPLIT, candle, last, close / split - dividend):
            fault = fault or "the price made a move of split size that no listed action explains"
        return Adjustment(split, dividend, fault)

    def may_lack_split(self, candle: Candle, last: int, close: float, interval: int) -> bool:
        """Whether the list is older than this bar, and does not explain its move."""
        if self.listed_at is None or self.listed_at >= candle.time + interval:
            return False
        split, dividend, _ = self.before(candle, last, close)
        return _has_moved(POSSIBLE_SPLIT, candle, last, close / split - dividend)

    def _unlisted(self, stated: Action, last: int) -> Action:
        """Without what the vendor also lists, for the same bar or earlier on the same day."""
        for action in _between(self.listed, min(last, stated.time - DAY + HOUR), stated.time):
            if action.split != 1:
                stated = stated._replace(split=1.0)
            if action.dividend:
                stated = stated._replace(dividend=0.0)
        return stated


def in_order_of_effect(action: Action) -> tuple[int, bool]:
    return action.time, action.split == 1


def _between(actions: Sequence[Action], after: int, through: int) -> Sequence[Action]:
    first = bisect_right(actions, after, key=_TIME)
    return actions[first : bisect_right(actions, through, key=_TIME)]


def _has_moved(factor: float, candle: Candle, last: int, close: float) -> bool:
    return bool(moved_overnight(factor, candle.time - last, close, candle.open, candle.close))
