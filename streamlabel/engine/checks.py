"""Checks on what callers pass, made before the kernel sees it, and the words for its refusals."""

import logging
from collections.abc import Mapping
from datetime import timedelta

from streamlabel.config import Config
from streamlabel.errors import BarError, StaleBarError
from streamlabel.kernel.rules import admission
from streamlabel.times import SECOND, format_duration


def refusal(verdict: int, symbol: object, when: str) -> BarError:
    kind = StaleBarError if verdict in admission.STALE else BarError
    return kind(f"the bar of {symbol!r:.80} at {when} is refused: {admission.CAUSES[verdict]}")


def uses_clock(config: Config) -> bool:
    timed = config.max_idle or config.session or config.interval or config.every
    return bool(timed or isinstance(config.horizon, timedelta) or config.volatility == "afml")


def check_first_stamp(config: Config, stamp: int) -> None:
    """For a time given as an integer: a coarser epoch would make every duration far too long."""
    soon_after_1970 = stamp < 10**14 and stamp % SECOND == 0
    if 10**7 < stamp < 10**16 and not soon_after_1970 and uses_clock(config):
        raise BarError(
            f"the time {stamp} looks like a date, or an epoch in seconds, milliseconds or "
            "microseconds, but integer times are nanoseconds: convert it to a datetime"
        )


#: A window at a session's last bar is `empty` every day, which is no news.
_WORTH_A_WARNING = {
    "gap": "bars were missing",
    "misprint": "a bar in them is a misprint",
    "split": "a step in them may be a split that the bars do not list",
    "revised": "a bar in them was revised after it had counted",
    "idle": "their symbol paused for longer than max_idle",
    "crossed": "their profit_price or stop_price lay on the wrong side of the entry",
    "warmup": "their signal came before the bars, or while there was no volatility",
}


def report_unwatched(reasons: Mapping[str, int]) -> None:
    """Say how many windows were censored for each reason, where nobody has asked for them."""
    for reason, cause in _WORTH_A_WARNING.items():
        if reasons.get(reason):
            logging.getLogger("streamlabel").warning(
                "%d windows have no label: %s", reasons[reason], cause
            )


def report_far_last_bars(symbols: int) -> None:
    logging.getLogger("streamlabel").warning(
        "%d symbols end on a bar so far from the close before that it may be a misprint, so their "
        "last windows have no label. If the move is real, mark that bar final",
        symbols,
    )


def why_no_labels(config: Config, bars: int, counted: int, empty: int, gaps: int = 0) -> str | None:
    """If the settings are at fault for there being no label: `counted` of the `bars` counted, and
    so many windows were `empty` or met `gaps`."""
    if bars and not counted and config.session:
        return (
            f"none of the {bars:,} bars lies inside the session {config.session!r}. Check the zone "
            "of their stamps (one without a zone is UTC) and the setting stamped; "
            "daily bars need no session"
        )
    if gaps > empty and config.interval:
        return (
            f"bars were missing from every window, if one is due each "
            f"{format_duration(config.interval)}. Check the setting interval"
        )
    if empty and isinstance(config.horizon, timedelta):
        return (
            f"no bar came within the horizon of {format_duration(config.horizon)} after any entry. "
            "Make it longer than a bar, or count it in bars"
        )
    if empty and config.exits_at_close:
        return 'every entry was on the last bar of its session. Set overnight = "hold"'
    return None


def why_too_few(config: Config, rows: int, longest: int) -> str | None:
    """If a table of so many rows is too short for a label: no symbol has over `longest` bars."""
    if rows and not longest:
        return "no row has a close"
    needed = config.span if config.volatility == "atr" else config.warmup
    if config.estimates_volatility and needed and 0 < longest <= needed:
        return (
            f"volatility needs {needed:,.0f} bars to warm up, and no symbol has more than "
            f"{longest:,}. Lower span, or give volatility as a number"
        )
    return None
