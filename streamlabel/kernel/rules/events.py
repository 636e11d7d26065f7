"""Which bars open a window."""

import math

from streamlabel.kernel.layout import CUSUM, EVERY_BAR, Bars, RulesRecord, State, Windows
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.runtime.jit import inlined, usual
from streamlabel.kernel.runtime.memory import cells_from


@usual
def choose_events(rules: RulesRecord, state: State, bars: Bars, count: int, fresh: Windows) -> int:
    """List in `fresh.opened` the bars that open a window, and return how many do."""
    if rules.events == CUSUM:
        return _cusum(rules, state, bars, count, fresh)
    events = rules.events
    floor = rules.min_volatility
    found = 0
    # Mostly all of them do, which vector lanes find out quickly.
    for i in range(count):
        fresh.opened[i] = i
        found += _opens(events, floor, bars, i)
    if found < count:
        found = 0
        for i in range(count):
            fresh.opened[found] = i
            found += _opens(events, floor, bars, i)
    return found


@inlined
def _opens(events: int, floor: float, bars: Bars, i: int) -> bool:
    side = bars.side[i]
    # A signal during the warm-up gets a window too, which is censored at once and says why.
    return (bars.estimate[i] > floor) & (side != 0) if events == EVERY_BAR else abs(side) == 1


@inlined
def _cusum(rules: RulesRecord, state: State, bars: Bars, count: int, fresh: Windows) -> int:
    floor = rules.min_volatility
    multiple = rules.cusum
    rise = state.rise
    fall = state.fall
    found = 0
    for i in range(count):
        step = bars.change[i]
        volatility = bars.estimate[i]
        if volatility > floor and not math.isnan(step):
            rise = larger(rise + step, 0.0)
            fall = smaller(fall + step, 0.0)
            fell = fall < -multiple * volatility
            rose = (rise > multiple * volatility) & (not fell)
            rise = 0.0 if rose else rise
            fall = 0.0 if fell else fall
            fresh.opened[found] = i
            found += (rose | fell) & (bars.side[i] != 0)
    state.rise = rise
    state.fall = fall
    return found


@inlined
def consecutive(fresh: Windows, count: int) -> bool:
    """Whether these windows open on one bar after another, so that loops can use vector lanes."""
    return count > 8 and fresh.opened[count - 1] - fresh.opened[0] == count - 1


@usual
def tell_apart(state: State, bars: Bars, fresh: Windows, count: int) -> None:
    """Number the fresh windows among those that share their stamp, which makes ids unique."""
    newest = state.newest_start
    sharing = state.sharing_start
    first = 0
    if consecutive(fresh, count):
        starts = cells_from(bars.time, fresh.opened[0])
        shared = 0
        for k in range(count - 1):
            fresh.nth[k] = 0
            shared += starts[k] == starts[k + 1]
        if not shared and starts[0] != newest:
            first = count - 1
    for k in range(first, count):
        start = bars.time[fresh.opened[k]]
        nth = sharing if start == newest else 0
        fresh.nth[k] = nth
        newest = start
        sharing = nth + 1
    state.newest_start = newest
    state.sharing_start = sharing
