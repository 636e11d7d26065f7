"""Checks on what callers pass, made before the kernel sees it, and the words for its refusals."""

import logging
import math
from datetime import timedelta
from numbers import Real
from typing import Any

from streamlabel.config import Config, parse_horizon
from streamlabel.engine.workspace import horizon_words
from streamlabel.errors import BarError, SignalError, StaleBarError
from streamlabel.kernel.rules import admission
from streamlabel.times import SECOND


def refusal(verdict: int, symbol: str, when: str) -> BarError:
    kind = StaleBarError if verdict in (admission.OLDER, admission.CONFLICT) else BarError
    return kind(f"the bar of {symbol!r:.80} at {when} is refused: {admission.CAUSES[verdict]}")


def uses_clock(config: Config) -> bool:
    timed = isinstance(config.horizon, timedelta)
    return timed or config.volatility == "afml" or config.max_idle is not None


def check_first_stamp(config: Config, stamp: int) -> None:
    """Taken as nanoseconds, a coarser epoch would make every duration look far too long."""
    soon_after_1970 = stamp < 10**14 and stamp % SECOND == 0
    if 10**7 < stamp < 10**16 and not soon_after_1970 and uses_clock(config):
        raise BarError(
            f"the time {stamp} looks like a date, or an epoch in seconds, milliseconds or "
            "microseconds, but integer times are nanoseconds: convert it to a datetime"
        )


def signal_words(
    config: Config, profit: Any, stop: Any, horizon: Any, unit: int = 1
) -> tuple[float, float, int, int]:
    """A signal's own widths and horizon as the kernel takes them. None keeps the setting."""
    for name, width in (("profit", profit), ("stop", stop)):
        if width is not None and not (isinstance(width, Real) and 0 <= float(width) < math.inf):
            raise SignalError(f"a signal's {name} must be a number from 0 up, not {width!r:.40}")
    try:
        horizon = config.horizon if horizon is None else parse_horizon(horizon)
    except ValueError as error:
        raise SignalError(f"a signal's horizon: {error}") from None
    profit = config.profit if profit is None else float(profit)
    stop = config.stop if stop is None else float(stop)
    if not (profit or stop or horizon):
        raise SignalError("a signal's profit, stop and horizon are all 0, so it could never end")
    return profit, stop, *horizon_words(horizon, unit)


def report_unwatched(count: int) -> None:
    logging.getLogger("streamlabel").warning(
        "%d windows have no label: a jump in seq or a pause beyond max_idle censored them", count
    )
