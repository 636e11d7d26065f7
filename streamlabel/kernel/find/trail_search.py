"""`search`, for stops that trail.

Beside its extremes, each run of bars has its deepest fall from an earlier high and its steepest
rise from an earlier low. A window may skip a run that reaches neither its barriers as they stand,
nor a stop that the run itself would set. Rounding can make a run look nearer than it is, so the
skipping goes on bar by bar for as long as it can.
"""

import math

from streamlabel.kernel.find import search
from streamlabel.kernel.layout import COLUMN, DIFFERENCE, LEVELS, SHORT_REACH, Windows, Work
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import TOLERANCE, touches
from streamlabel.kernel.rules.events import consecutive
from streamlabel.kernel.rules.trailing import lowered, raised
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from

_MARGIN = 4 * TOLERANCE
#: So many windows go through all levels together, while they are in the nearest cache.
_BLOCK = 256
#: The bars that one pass of `_look_ahead` tests.
_STEPS = 3
#: Where the rises start in `Work.reversals`.
_RISES = LEVELS * COLUMN


@routine
def find_ends(work: Work, count: int, windows: int, reach: int) -> None:
    """Set `fresh.at`, and bring the extremes and the stops up to the bar before it."""
    fresh = work.fresh
    for k in range(windows):
        fresh.at[k] = min(fresh.opened[k] + 1, fresh.limit[k])
    is_short = reach <= SHORT_REACH and consecutive(fresh, windows)
    levels = search.levels_for(reach)
    if not is_short:
        search.tabulate(work, count, levels)
        _tabulate(work, count, levels)
    for first in range(0, windows if reach else 0, _BLOCK):
        last = min(first + _BLOCK, windows)
        if is_short:
            _look_ahead(work, first, last, reach)
            continue
        for level in range(levels - 1, 0, -1):
            _skip_runs(work, first, last, level)
        while _skip_runs(work, first, last, 0):
            pass


@routine
def _look_ahead(work: Work, first: int, last: int, reach: int) -> None:
    fresh = work.fresh
    returns = work.rules.returns
    for ahead in range(1, reach + 1, _STEPS):
        start = fresh.opened[0] + ahead
        tops = cells_from(work.bars.top, start)
        bottoms = cells_from(work.bars.bottom, start)
        for k in range(first, last):
            for more in range(_STEPS):
                is_next = fresh.at[k] == start + k + more
                _skip(returns, fresh, k, tops[k + more], bottoms[k + more], 1, is_next)


@routine
def _skip_runs(work: Work, first: int, last: int, level: int) -> int:
    """Returns how many windows have skipped their next run of this level."""
    fresh = work.fresh
    returns = work.rules.returns
    # Reading the tables first leaves a loop that runs in vector lanes.
    for k in range(first, last):
        run = level * COLUMN + fresh.at[k]
        fresh.top[k] = work.highest[run]
        fresh.bottom[k] = work.lowest[run]
        fresh.reversal[k] = work.reversals[run + (fresh.side[k] < 0) * _RISES]
    skipped = 0
    for k in range(first, last):
        top = fresh.top[k]
        bottom = fresh.bottom[k]
        trail = fresh.trail[k]
        scale = abs(top) + abs(bottom) + abs(trail) if returns == DIFFERENCE else abs(trail)
        sets_stop = (fresh.reversal[k] - trail) * fresh.side[k] <= _MARGIN * scale
        skipped += _skip(returns, fresh, k, top, bottom, 1 << level, not sets_stop)
    return skipped


@inlined
def _skip(
    returns: int, fresh: Windows, k: int, top: float, bottom: float, length: int, may: bool
) -> bool:
    """Take in a run of bars with this range, if it `may` be and does not end the window."""
    upper = fresh.upper[k]
    lower = fresh.lower[k]
    beyond = fresh.at[k] + length
    skips = may & (beyond <= fresh.limit[k]) & (not touches(top, bottom, upper, lower))
    top = top if skips else -math.inf
    bottom = bottom if skips else math.inf
    moved_lower = raised(returns, lower, fresh.entry[k], top, fresh.trail[k])
    moved_upper = lowered(returns, upper, fresh.entry[k], bottom, fresh.trail[k])
    is_long = fresh.side[k] > 0
    fresh.lower[k] = moved_lower if is_long else lower
    fresh.upper[k] = upper if is_long else moved_upper
    fresh.highest[k] = larger(top, fresh.highest[k])
    fresh.lowest[k] = smaller(bottom, fresh.lowest[k])
    fresh.at[k] += length * skips
    return skips


@routine
def _tabulate(work: Work, count: int, levels: int) -> None:
    is_difference = work.rules.returns == DIFFERENCE
    done = work.trail_levels
    work.trail_levels = max(done, levels)
    for i in range(0 if done else count):
        work.reversals[i] = math.inf
        work.reversals[_RISES + i] = -math.inf
    for level in range(max(done, 1), levels):
        half = 1 << (level - 1)
        below = (level - 1) * COLUMN
        highest = cells_from(work.highest, below)
        lowest = cells_from(work.lowest, below)
        deepest = cells_from(work.reversals, below)
        steepest = cells_from(work.reversals, _RISES + below)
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
