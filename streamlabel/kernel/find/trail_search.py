"""`search`, for stops that trail.

Beside its extremes, each run of bars has its deepest fall from an earlier high and its steepest
rise from an earlier low. Within one bar, only the close is sure to come later than those. A window
may skip a run that reaches neither its barriers as they stand, nor a stop that the run itself would
set. Rounding can make a run look nearer than it is, so the skipping goes on bar by bar for as long
as it can.
"""

import math

from streamlabel.kernel.find import search
from streamlabel.kernel.layout import (
    COLUMN,
    DIFFERENCE,
    LEVELS,
    SHORT_REACH,
    Bars,
    Runs,
    Windows,
    Work,
)
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.events import consecutive
from streamlabel.kernel.rules.touch import TOLERANCE, touches
from streamlabel.kernel.rules.trailing import closes_through, lowered, raised
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from

_MARGIN = 4 * TOLERANCE
#: So many windows go through all levels together, while they are in the nearest cache.
_BLOCK = 256
#: The bars that one pass of `_look_ahead` tests.
_STEPS = 3
#: Where the rises start in `Runs.reversals`.
_RISES = LEVELS * COLUMN


@routine
def find_ends(work: Work, quote: int, bars: Bars, count: int, windows: int, reach: int) -> None:
    """Set `fresh.at`, and bring the extremes and the stops up to the bar before it."""
    fresh = work.fresh
    for k in range(windows):
        fresh.at[k] = min(fresh.opened[k] + 1, fresh.limit[k])
    is_short = reach <= SHORT_REACH and consecutive(fresh, windows)
    levels = search.levels_for(reach)
    if not is_short:
        search.tabulate(work, quote, bars, count, levels)
        _tabulate(work, quote, bars, count, levels)
    runs = search.runs_of(work, quote)
    for first in range(0, windows if reach else 0, _BLOCK):
        last = min(first + _BLOCK, windows)
        if is_short:
            _look_ahead(work, bars, first, last, reach)
            continue
        for level in range(levels - 1, 0, -1):
            _skip_runs(work, runs, first, last, level)
        while _skip_bars(work, bars, first, last):
            pass


@routine
def _look_ahead(work: Work, bars: Bars, first: int, last: int, reach: int) -> None:
    fresh = work.fresh
    returns = work.rules.returns
    for ahead in range(1, reach + 1, _STEPS):
        start = fresh.opened[0] + ahead
        tops = cells_from(bars.top, start)
        bottoms = cells_from(bars.bottom, start)
        closes = cells_from(bars.close, start)
        for k in range(first, last):
            for more in range(_STEPS):
                i = k + more
                is_next = fresh.at[k] == start + i
                _skip(returns, fresh, k, tops[i], bottoms[i], closes[i], 1, is_next)


@routine
def _skip_bars(work: Work, bars: Bars, first: int, last: int) -> int:
    """Returns how many windows have skipped their next bar."""
    fresh = work.fresh
    returns = work.rules.returns
    for k in range(first, last):
        i = fresh.at[k]
        fresh.top[k] = bars.top[i]
        fresh.bottom[k] = bars.bottom[i]
        fresh.close[k] = bars.close[i]
    skipped = 0
    for k in range(first, last):
        skipped += _skip(returns, fresh, k, fresh.top[k], fresh.bottom[k], fresh.close[k], 1, True)
    return skipped


@routine
def _skip_runs(work: Work, runs: Runs, first: int, last: int, level: int) -> None:
    """Let each window skip its next run of this level, if it may."""
    fresh = work.fresh
    returns = work.rules.returns
    # Reading the tables first leaves a loop that runs in vector lanes.
    for k in range(first, last):
        run = level * COLUMN + fresh.at[k]
        fresh.top[k] = runs.highest[run]
        fresh.bottom[k] = runs.lowest[run]
        fresh.reversal[k] = runs.reversals[run + (fresh.side[k] < 0) * _RISES]
    for k in range(first, last):
        top = fresh.top[k]
        bottom = fresh.bottom[k]
        trail = fresh.trail[k]
        scale = abs(top) + abs(bottom) + abs(trail) if returns == DIFFERENCE else abs(trail)
        sets_stop = (fresh.reversal[k] - trail) * fresh.side[k] <= _MARGIN * scale
        _skip(returns, fresh, k, top, bottom, math.nan, 1 << level, not sets_stop)


@inlined
def _skip(
    returns: int,
    fresh: Windows,
    k: int,
    top: float,
    bottom: float,
    close: float,
    length: int,
    may: bool,
) -> bool:
    """Take in a run of bars with this range, if it `may` be and does not end the window."""
    upper = fresh.upper[k]
    lower = fresh.lower[k]
    beyond = fresh.at[k] + length
    skips = may & (beyond <= fresh.limit[k]) & (not touches(top, bottom, upper, lower))
    moved_lower = raised(returns, lower, fresh.entry[k], top, fresh.trail[k])
    moved_upper = lowered(returns, upper, fresh.entry[k], bottom, fresh.trail[k])
    is_long = fresh.side[k] > 0
    skips &= not closes_through(is_long, close, upper, lower, moved_upper, moved_lower)
    fresh.lower[k] = moved_lower if skips & is_long else lower
    fresh.upper[k] = moved_upper if skips & (not is_long) else upper
    fresh.highest[k] = larger(top if skips else -math.inf, fresh.highest[k])
    fresh.lowest[k] = smaller(bottom if skips else math.inf, fresh.lowest[k])
    fresh.at[k] += length * skips
    return skips


@routine
def _tabulate(work: Work, quote: int, bars: Bars, count: int, levels: int) -> None:
    is_difference = work.rules.returns == DIFFERENCE
    runs = search.runs_of(work, quote)
    done = work.trail_levels[quote]
    work.trail_levels[quote] = max(done, levels)
    for i in range(0 if done else count):
        runs.reversals[i] = _relative(bars.close[i], bars.top[i], is_difference)
        runs.reversals[_RISES + i] = _relative(bars.close[i], bars.bottom[i], is_difference)
    for level in range(max(done, 1), levels):
        half = 1 << (level - 1)
        below = (level - 1) * COLUMN
        highest = cells_from(runs.highest, below)
        lowest = cells_from(runs.lowest, below)
        deepest = cells_from(runs.reversals, below)
        steepest = cells_from(runs.reversals, _RISES + below)
        # A run that the tile cuts short is never skipped, so it needs no entry.
        for i in range(count - half):
            fall = _relative(lowest[i + half], highest[i], is_difference)
            deepest[COLUMN + i] = smaller(fall, smaller(deepest[i], deepest[i + half]))
        for i in range(count - half):
            rise = _relative(highest[i + half], lowest[i], is_difference)
            steepest[COLUMN + i] = larger(rise, larger(steepest[i], steepest[i + half]))


@inlined
def _relative(price: float, earlier: float, is_difference: bool) -> float:
    """In the terms of a window's `trail`."""
    return price - earlier if is_difference else price / earlier
