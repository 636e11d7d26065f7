"""`search`, for stops that trail.

Beside its extremes, each run of bars has its deepest fall from an earlier high and its steepest
rise from an earlier low. A window may skip a run that reaches neither its barriers as they stand,
nor a stop that the run itself would set. Rounding can make a run look nearer than it is, so the
bar at which the skipping ends is tested by the rule itself.
"""

import math

from streamlabel.kernel.find import search
from streamlabel.kernel.layout import COLUMN, DIFFERENCE, Rules, Windows, Work
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import TOLERANCE, touches
from streamlabel.kernel.rules.trailing import lowered, raised
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from

_MARGIN = 4 * TOLERANCE


@routine
def find_ends(work: Work, count: int, windows: int, reach: int) -> None:
    rules = work.rules
    fresh = work.fresh
    levels = search.levels_for(reach)
    search.tabulate(work, count, levels)
    _tabulate(work, count, levels)
    is_difference = rules.returns == DIFFERENCE
    for k in range(windows):
        fresh.at[k] = min(fresh.opened[k] + 1, fresh.limit[k])
    for level in range(levels - 1, -1, -1):
        length = 1 << level
        highest = cells_from(work.highest, level * COLUMN)
        lowest = cells_from(work.lowest, level * COLUMN)
        deepest = cells_from(work.deepest, level * COLUMN)
        steepest = cells_from(work.steepest, level * COLUMN)
        for k in range(windows):
            at = fresh.at[k]
            top = highest[at]
            bottom = lowest[at]
            trail = fresh.trail[k]
            margin = _MARGIN * (
                abs(top) + abs(bottom) + abs(trail) if is_difference else abs(trail)
            )
            falls = deepest[at] <= trail + margin
            rises = steepest[at] >= trail - margin
            sets_stop = falls if fresh.side[k] > 0 else rises
            is_near = sets_stop | _reaches(rules, fresh, k, top, bottom)
            skips = (not is_near) & (at + length <= fresh.limit[k])
            fresh.at[k] = at + (length if skips else 0)
            fresh.highest[k] = larger(top if skips else -math.inf, fresh.highest[k])
            fresh.lowest[k] = smaller(bottom if skips else math.inf, fresh.lowest[k])
    _confirm(work, windows)


@inlined
def _reaches(rules: Rules, fresh: Windows, k: int, top: float, bottom: float) -> bool:
    """Whether a range reaches the window's barriers, with its stop where its extremes put it."""
    entry = fresh.entry[k]
    upper = fresh.upper[k]
    lower = fresh.lower[k]
    is_long = fresh.side[k] > 0
    moved_lower = raised(rules, lower, entry, fresh.highest[k], fresh.trail[k])
    moved_upper = lowered(rules, upper, entry, fresh.lowest[k], fresh.trail[k])
    return touches(
        top, bottom, upper if is_long else moved_upper, moved_lower if is_long else lower
    )


@inlined
def _confirm(work: Work, windows: int) -> None:
    bars = work.bars
    fresh = work.fresh
    for k in range(windows):
        at = fresh.at[k]
        while (at < fresh.limit[k]) & (
            not _reaches(work.rules, fresh, k, bars.top[at], bars.bottom[at])
        ):
            fresh.highest[k] = larger(bars.top[at], fresh.highest[k])
            fresh.lowest[k] = smaller(bars.bottom[at], fresh.lowest[k])
            at += 1
        fresh.at[k] = at


@routine
def _tabulate(work: Work, count: int, levels: int) -> None:
    is_difference = work.rules.returns == DIFFERENCE
    for i in range(count):
        work.deepest[i] = math.inf
        work.steepest[i] = -math.inf
    for level in range(1, levels):
        half = 1 << (level - 1)
        below = (level - 1) * COLUMN
        highest = cells_from(work.highest, below)
        lowest = cells_from(work.lowest, below)
        deepest = cells_from(work.deepest, below)
        steepest = cells_from(work.steepest, below)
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
