"""A stop that follows the best price, and the extremes between entry and exit."""

import math

from streamlabel.kernel.layout import DIFFERENCE, STOP, TIMEOUT, RulesRecord, Windows
from streamlabel.kernel.rules.arithmetic import change_all, larger, move_all, smaller
from streamlabel.kernel.rules.touch import least_touching, most_touching
from streamlabel.kernel.runtime.jit import inlined, routine


@inlined
def trailed(returns: int, best: float, trail: float) -> float:
    """Where a stop stands at its first width from this price."""
    return best + trail if returns == DIFFERENCE else best * trail


@inlined
def raised(returns: int, stop: float, entry: float, highest: float, trail: float) -> float:
    """A long window's stop. It moves only with a price better than the entry, and never back."""
    return larger(trailed(returns, highest, trail), stop) if highest > entry else stop


@inlined
def lowered(returns: int, stop: float, entry: float, lowest: float, trail: float) -> float:
    return smaller(trailed(returns, lowest, trail), stop) if lowest < entry else stop


@inlined
def closes_through(
    is_long: bool, close: float, upper: float, lower: float, moved_upper: float, moved_lower: float
) -> bool:
    """Whether a bar closes at or beyond the stop that it has moved.

    The close comes after the best price, so the stop was hit in whatever order the rest came.
    """
    falls = (moved_lower > lower) & (close <= most_touching(moved_lower))
    rises = (moved_upper < upper) & (close >= least_touching(moved_upper))
    return (is_long & falls) | ((not is_long) & rises)


@routine
def start_following(rules: RulesRecord, windows: Windows, count: int) -> None:
    if rules.trail:  # `trail` is the stop of a window whose best price is the neutral one
        neutral = 0.0 if rules.returns == DIFFERENCE else 1.0
        for k in range(count):
            width = windows.stop[k] * windows.volatility[k]
            windows.highest[k] = neutral
            windows.trail[k] = -windows.side[k] * width if width > 0 else math.nan
        move_all(rules.returns, windows.highest, windows.trail, count)
    for k in range(count):
        windows.highest[k] = windows.entry[k]
        windows.lowest[k] = windows.entry[k]


@routine
def move_stops(rules: RulesRecord, windows: Windows, first_number: int, count: int) -> None:
    """A last bar that touches no barrier moves the stop, and may then close through it."""
    returns = rules.returns
    for k in range(count):
        entry = windows.entry[k]
        lower = windows.lower[k]
        upper = windows.upper[k]
        top = windows.top[k]
        bottom = windows.bottom[k]
        price = windows.exit[k]
        outcome = windows.outcome[k]
        is_long = windows.side[k] > 0
        moved_lower = raised(returns, lower, entry, top, windows.trail[k])
        moved_upper = lowered(returns, upper, entry, bottom, windows.trail[k])
        moves = (outcome == TIMEOUT) & (first_number + windows.at[k] > windows.number[k])
        windows.lower[k] = moved_lower if moves & is_long else lower
        windows.upper[k] = moved_upper if moves & (not is_long) else upper

        close = windows.close[k]
        is_hit = moves & closes_through(is_long, close, upper, lower, moved_upper, moved_lower)
        stop = moved_lower if is_long else moved_upper
        windows.outcome[k] = STOP if is_hit else outcome
        windows.exit[k] = stop if is_hit else price
        windows.highest[k] = larger(top if is_hit & is_long else math.nan, windows.highest[k])
        windows.lowest[k] = smaller(
            bottom if is_hit & (not is_long) else math.nan, windows.lowest[k]
        )


@routine
def take_in_last_bar(windows: Windows, first_number: int, count: int) -> None:
    """Of a bar that touches, only the open and the exit are sure to have come in time."""
    for k in range(count):
        opening = windows.opening[k]
        price = windows.exit[k]
        timed_out = windows.outcome[k] == TIMEOUT
        top = windows.top[k]
        bottom = windows.bottom[k]
        top = top if timed_out else larger(opening, price)
        bottom = bottom if timed_out else smaller(opening, price)
        is_after_entry = first_number + windows.at[k] > windows.number[k]
        windows.highest[k] = larger(top if is_after_entry else math.nan, windows.highest[k])
        windows.lowest[k] = smaller(bottom if is_after_entry else math.nan, windows.lowest[k])


@routine
def measure_excursions(rules: RulesRecord, windows: Windows, count: int) -> None:
    change_all(rules.returns, windows.entry, windows.highest, windows.mfe, count)
    change_all(rules.returns, windows.entry, windows.lowest, windows.mae, count)
    for k in range(count):
        rise = windows.mfe[k]
        fall = windows.mae[k]
        is_long = windows.side[k] > 0
        windows.mfe[k] = rise if is_long else 0.0 - fall
        windows.mae[k] = fall if is_long else 0.0 - rise
