"""Finds where windows end within the tile in which they opened.

A table holds the highest and lowest price of every run of 1, 2, 4, ... bars. Each window skips the
longest run that does not touch it, then the next shorter, and so on. That takes log2(horizon) steps
whatever the prices do, and has no branch to mispredict. For short horizons it is quicker still to
test every bar ahead, with neighbouring windows side by side in vector lanes.
"""

import numpy as np

from streamlabel.kernel.layout import NEVER, SHORT_REACH
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import consecutive, expires, touches
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Record


@routine
def find_ends(work: Record, first_number: int, count: int, windows: int) -> None:
    """Set `fresh.at` to the bar that ends each window, or to `count` if none here does."""
    fresh = work.fresh
    reach = _find_limits(work.bars, first_number, count, fresh, windows)
    if reach <= SHORT_REACH and consecutive(fresh, windows):
        _look_ahead(work.bars, fresh, windows, reach)
        return
    levels = 0
    while reach >> levels:
        levels += 1
    _tabulate(work, count, levels)
    for k in range(windows):
        fresh.at[k] = fresh.opened[k] + 1
    for level in range(levels - 1, -1, -1):
        highest, lowest = work.highest[level], work.lowest[level]
        for k in range(windows):
            at = fresh.at[k]
            i = np.uint64(at)
            touched = touches(highest[i], lowest[i], fresh.upper[k], fresh.lower[k])
            fresh.at[k] = min(at + (np.int64(not touched) << level), fresh.limit[k])


@inlined
def _look_ahead(bars: Record, fresh: Record, windows: int, reach: int) -> None:
    for k in range(windows):
        fresh.at[k] = fresh.limit[k]
    for ahead in range(1, reach + 1, 3):
        # What lies beyond the tile's last bar, or beyond `reach`, is also beyond every limit.
        first = fresh.opened[0] + ahead
        top, bottom = bars.top[first:], bars.bottom[first:]
        for k in range(windows):
            upper, lower, at = fresh.upper[k], fresh.lower[k], NEVER
            for more in range(2, -1, -1):
                touched = touches(top[k + more], bottom[k + more], upper, lower)
                at = first + k + more if touched else at
            fresh.at[k] = min(fresh.at[k], at)


@inlined
def _find_limits(bars: Record, first_number: int, count: int, fresh: Record, windows: int) -> int:
    """Set `fresh.limit` to each window's vertical barrier. Returns the most bars to skip."""
    timed = False
    for k in range(windows):
        fresh.limit[k] = min(fresh.last_bar[k] - first_number, count)
        timed |= fresh.last_time[k] != NEVER
    if timed:
        limit = 0
        for k in range(windows):
            if fresh.last_time[k] != NEVER:
                fresh.limit[k] = limit = _first_expiring(bars, count, fresh.last_time[k], limit)
    reach = 0
    for k in range(windows):
        reach = max(reach, fresh.limit[k] - fresh.opened[k] - 1)
    return reach


@inlined
def _first_expiring(bars: Record, count: int, last_time: int, guess: int) -> int:
    """Nearly always it is the bar after the last window's. Otherwise, bisect."""
    low, high = 0, count
    if guess < count and not expires(0, bars.time[guess], NEVER, last_time):
        low = guess + 1
        if low < count and expires(0, bars.time[low], NEVER, last_time):
            return low
    elif guess > 0 and not expires(0, bars.time[guess - 1], NEVER, last_time):
        return guess
    while low < high:
        middle = (low + high) >> 1
        if expires(0, bars.time[middle], NEVER, last_time):
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def _tabulate(work: Record, count: int, levels: int) -> None:
    for level in range(levels):
        highest, lowest = work.highest[level], work.lowest[level]
        if level == 0:
            for i in range(count):
                highest[i], lowest[i] = work.bars.top[i], work.bars.bottom[i]
            continue
        half = 1 << (level - 1)
        above, below = work.highest[level - 1], work.lowest[level - 1]
        above_next, below_next = above[half:], below[half:]
        for i in range(count - half):
            highest[i] = larger(above[i], above_next[i])
        for i in range(count - half):
            lowest[i] = smaller(below[i], below_next[i])
        for i in range(max(count - half, 0), count):
            highest[i], lowest[i] = above[i], below[i]
