"""Checks on what callers pass, made before the kernel sees it, and the words for its refusals."""

import logging
from datetime import timedelta

from streamlabel.config import Config
from streamlabel.errors import BarError, StaleBarError
from streamlabel.kernel.rules import admission
from streamlabel.times import SECOND


def refusal(verdict: int, symbol: object, when: str) -> BarError:
    kind = StaleBarError if verdict in (admission.OLDER, admission.CONFLICT) else BarError
    return kind(f"the bar of {symbol!r:.80} at {when} is refused: {admission.CAUSES[verdict]}")


def uses_clock(config: Config) -> bool:
    timed = isinstance(config.horizon, timedelta)
    return timed or config.volatility == "afml" or config.max_idle is not None


def check_first_stamp(config: Config, stamp: int) -> None:
    """For a time given as an integer: a coarser epoch would make every duration far too long."""
    soon_after_1970 = stamp < 10**14 and stamp % SECOND == 0
    if 10**7 < stamp < 10**16 and not soon_after_1970 and uses_clock(config):
        raise BarError(
            f"the time {stamp} looks like a date, or an epoch in seconds, milliseconds or "
            "microseconds, but integer times are nanoseconds: convert it to a datetime"
        )


def report_unwatched(count: int) -> None:
    logging.getLogger("streamlabel").warning(
        "%d windows have no label: a jump in seq or a pause beyond max_idle censored them", count
    )
