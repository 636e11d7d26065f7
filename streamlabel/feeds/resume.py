"""Whether a vendor's bars continue those that a labeler has already counted."""

from collections.abc import Iterable
from typing import Protocol

from streamlabel.feeds.source import HOUR, Candle, FeedError, describe, is_same_price
from streamlabel.times import DAY, format_stamp


class Resumable(Protocol):
    """A symbol's last bar as its labeler knows it: what `Labeler.position` gives, say."""

    @property
    def time(self) -> int: ...
    @property
    def seq(self) -> int | None: ...
    @property
    def close(self) -> float: ...


def last_bar_differs(last: Resumable, reply: Iterable[Candle], interval: int) -> bool:
    """Whether the vendor has another version of the last bar. Raises if it has another series."""
    # Daily bars follow their market's daylight saving.
    shifts = (0, HOUR, interval - HOUR) if interval >= DAY else (0,)
    differs = False
    for candle in reply:
        if (candle.time - last.time) % interval not in shifts:
            cause = f"is not one of the vendor's bars of {describe(interval)}"
        elif candle.time != last.time or is_same_price(candle.close, last.close):
            continue
        elif candle.low <= last.close <= candle.high:
            differs = True  # A correction adds trades, so an earlier close stays within its range.
            continue
        else:
            cause = f"closed at {last.close}, but the vendor's at {candle.close}"
        raise FeedError(
            f"{candle.symbol}: the last bar labelled, of {format_stamp(last.time)}, {cause}. The "
            "earlier bars had another interval, source or adjustment: start with a new state file"
        )
    return differs
