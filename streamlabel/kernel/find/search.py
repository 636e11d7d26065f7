"""Finds where windows end within the tile in which they opened.

A table holds the highest and lowest price of every run of 1, 2, 4, ... bars. Each window skips the
longest run that does not touch it, then the next shorter, and so on. That takes log2(horizon) steps
whatever the prices do, and has no branch to mispredict. For short horizons it is quicker still to
test every bar ahead, with neighbouring windows side by side in vector lanes.
"""

import math

from streamlabel.kernel.layout import ASK, COLUMN, NEVER, SHORT_REACH, Bars, Runs, Windows, Work
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.events import consecutive
from streamlabel.kernel.rules.touch import least_touching, most_touching, touches
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from, highest_bit
from streamlabel.kernel.runtime.records import Cells


@inlined
def runs_of(work: Work, quote: int) -> Runs:
    return work.ask_runs if quote == ASK else work.bid_runs


@routine
def find_ends(work: Work, quote: int, bars: Bars, count: int, windows: int, reach: int) -> None:
    """Set `fresh.at` to the first of this quote's `bars` to touch each window, or to its limit."""
    fresh = work.fresh
    runs = runs_of(work, quote)
    is_short = reach <= SHORT_REACH and consecutive(fresh, windows)
    levels = levels_for(reach)
    if work.rules.follows or not is_short:
        tabulate(work, quote, bars, count, levels)
    if is_short:
        _look_ahead(bars, fresh, windows, reach)
        return
    for k in range(windows):
        fresh.at[k] = min(fresh.opened[k] + 1, fresh.limit[k])
    for k in range(windows):  # these two columns are free until the windows have ended
        fresh.top[k] = least_touching(fresh.upper[k])
        fresh.bottom[k] = most_touching(fresh.lower[k])
    for level in range(levels - 1, -1, -1):
        highest = cells_from(runs.highest, level * COLUMN)
        lowest = cells_from(runs.lowest, level * COLUMN)
        for k in range(windows):
            at = fresh.at[k]
            touched = (highest[at] >= fresh.top[k]) | (lowest[at] <= fresh.bottom[k])
            fresh.at[k] = min(at + (int(not touched) << level), fresh.limit[k])


@inlined
def levels_for(reach: int) -> int:
    return highest_bit(reach) + 1 if reach else 0


@routine
def find_extremes(work: Work, quote: int, windows: int) -> None:
    """Take into each window's extremes the bars between its entry and `at`: two runs cover them."""
    fresh = work.fresh
    runs = runs_of(work, quote)
    for k in range(windows):
        first = fresh.opened[k] + 1
        length = fresh.at[k] - first
        level = highest_bit(max(length, 1))
        early = level * COLUMN + first
        late = early + max(length, 1) - (1 << level)
        highest = larger(runs.highest[early], runs.highest[late])
        lowest = smaller(runs.lowest[early], runs.lowest[late])
        fresh.highest[k] = larger(highest if length > 0 else math.nan, fresh.highest[k])
        fresh.lowest[k] = smaller(lowest if length > 0 else math.nan, fresh.lowest[k])


@inlined
def _look_ahead(bars: Bars, fresh: Windows, windows: int, reach: int) -> None:
    for k in range(windows):
        fresh.at[k] = fresh.limit[k]
    for ahead in range(1, reach + 1, 3):
        # What lies beyond the tile's last bar, or beyond `reach`, is also beyond every limit.
        first = fresh.opened[0] + ahead
        top = cells_from(bars.top, first)
        bottom = cells_from(bars.bottom, first)
        for k in range(windows):
            upper = fresh.upper[k]
            lower = fresh.lower[k]
            at = NEVER
            for more in range(2, -1, -1):
                touched = touches(top[k + more], bottom[k + more], upper, lower)
                at = first + k + more if touched else at
            fresh.at[k] = min(fresh.at[k], at)


@routine
def find_limits(bars: Bars, first_number: int, count: int, fresh: Windows, windows: int) -> int:
    """Set `fresh.limit` to each window's vertical barrier. Returns the most bars to skip."""
    timed = False
    for k in range(windows):
        fresh.limit[k] = min(fresh.last_bar[k] - first_number, count)
        timed |= fresh.last_time[k] != NEVER
    if timed:
        expiring = 0
        for k in range(windows):
            if fresh.last_time[k] != NEVER:
                expiring = _first_reaching(bars.reached, count, fresh.last_time[k], expiring)
                fresh.limit[k] = min(fresh.limit[k], expiring)
    reach = 0
    for k in range(windows):
        fresh.limit[k] = max(fresh.limit[k], fresh.opened[k])
        reach = max(reach, fresh.limit[k] - fresh.opened[k] - 1)
    return reach


@inlined
def _first_reaching(times: Cells[int], count: int, deadline: int, guess: int) -> int:
    """Nearly always it is the bar after the last window's. Otherwise, bisect."""
    low = 0
    high = count
    if guess < count and times[guess] < deadline:
        low = guess + 1
        if low < count and times[low] >= deadline:
            return low
    elif guess > 0 and times[guess - 1] < deadline:
        return guess
    while low < high:
        middle = (low + high) >> 1
        if times[middle] >= deadline:
            high = middle
        else:
            low = middle + 1
    return low


@routine
def tabulate(work: Work, quote: int, bars: Bars, count: int, levels: int) -> None:
    """Add the levels that the tile's tables still lack."""
    runs = runs_of(work, quote)
    done = work.levels[quote]
    work.levels[quote] = max(done, levels)
    for i in range(0 if done else count):
        runs.highest[i] = bars.top[i]
        runs.lowest[i] = bars.bottom[i]
    for level in range(max(done, 1), levels):
        half = 1 << (level - 1)
        highest = cells_from(runs.highest, level * COLUMN)
        lowest = cells_from(runs.lowest, level * COLUMN)
        half_highest = cells_from(runs.highest, (level - 1) * COLUMN)
        half_lowest = cells_from(runs.lowest, (level - 1) * COLUMN)
        for i in range(count - half):
            highest[i] = larger(half_highest[i], half_highest[i + half])
        for i in range(count - half):
            lowest[i] = smaller(half_lowest[i], half_lowest[i + half])
        for i in range(max(count - half, 0), count):
            highest[i] = half_highest[i]
            lowest[i] = half_lowest[i]
