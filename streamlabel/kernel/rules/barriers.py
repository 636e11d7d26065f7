"""Where a window's barriers stand, and what reaches them."""

import math
from typing import TypeVar

from streamlabel.kernel.layout import (
    COLUMN,
    CORE_WORDS,
    NEVER,
    SIGNAL,
    WINDOW_WORDS,
    Bars,
    Rules,
    State,
    Windows,
    Work,
)
from streamlabel.kernel.rules.arithmetic import move_all
from streamlabel.kernel.rules.events import consecutive
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from, words_of
from streamlabel.kernel.runtime.records import Cells
from streamlabel.schema import MISSING

T = TypeVar("T")


@inlined
def touches(top: float, bottom: float, upper: float, lower: float) -> bool:
    """Whether a range of prices reaches a barrier. One that is off is NaN, and out of reach."""
    return (top >= upper) | (bottom <= lower)


@inlined
def expires(number: int, time: int, last_bar: int, last_time: int) -> bool:
    return (number >= last_bar) | (time >= last_time)


@inlined
def words_in_use(rules: Rules) -> int:
    """How many of a window's first words these rules keep up. The rest are 0."""
    if rules.weights or rules.events == SIGNAL:
        return WINDOW_WORDS
    return CORE_WORDS


@routine
def set_up_windows(work: Work, state: State, bars: Bars, count: int, back: int) -> None:
    """Set up a window at the close of each bar in `fresh.opened`.

    The first of `bars` is the symbol's next bar, or with `back` of 1 its latest.
    """
    rules = work.rules
    fresh = work.fresh
    _pick(bars.time, fresh, count, fresh.start)
    _pick(bars.close, fresh, count, fresh.entry)
    _pick(bars.estimate, fresh, count, fresh.volatility)
    words = words_of(fresh)
    for field in range(CORE_WORDS, words_in_use(rules)):
        for k in range(count):
            words[field * COLUMN + k] = 0

    first_number = state.bars - back
    first_ordinal = state.seen - back
    profit = rules.profit
    stop = rules.stop
    horizon = rules.horizon
    for k in range(count):
        fresh.number[k] = first_number + fresh.opened[k]
        fresh.ordinal[k] = first_ordinal + fresh.opened[k]
        fresh.side[k] = 1
        fresh.profit[k] = profit
        fresh.stop[k] = stop
        _set_horizon(fresh, k, horizon)
    if work.job.has_more:
        _take_own_terms(rules, bars, fresh, count)
    _place_barriers(rules, fresh, count)


@routine
def _pick(column: Cells[T], fresh: Windows, count: int, picked: Cells[T]) -> None:
    """A column's value at each fresh window's entry."""
    if consecutive(fresh, count):
        run = cells_from(column, fresh.opened[0])
        for k in range(count):
            picked[k] = run[k]
    else:
        for k in range(count):
            picked[k] = column[fresh.opened[k]]


@inlined
def _set_horizon(fresh: Windows, k: int, horizon: int) -> None:
    duration = max(-horizon, 0)
    deadline = min(fresh.start[k], NEVER - duration) + duration
    fresh.last_bar[k] = fresh.number[k] + horizon if horizon > 0 else NEVER
    fresh.last_time[k] = deadline if horizon < 0 else NEVER


@routine
def _take_own_terms(rules: Rules, bars: Bars, fresh: Windows, count: int) -> None:
    for k in range(count):
        i = fresh.opened[k]
        fresh.side[k] = -1 if bars.side[i] < 0 else 1
        if rules.events != SIGNAL:
            continue
        if not math.isnan(bars.profit[i]):
            fresh.profit[k] = bars.profit[i]
        if not math.isnan(bars.stop[i]):
            fresh.stop[k] = bars.stop[i]
        if bars.horizon[i] != MISSING:
            _set_horizon(fresh, k, bars.horizon[i])


@inlined
def _place_barriers(rules: Rules, windows: Windows, count: int) -> None:
    for k in range(count):
        volatility = windows.volatility[k]
        profit = windows.profit[k]
        stop = windows.stop[k]
        is_long = windows.side[k] > 0
        above = profit if is_long else stop
        below = stop if is_long else profit
        windows.upper[k] = above * volatility if above > 0 else math.nan
        windows.lower[k] = -below * volatility if below > 0 else math.nan
    move_all(rules.returns, windows.entry, windows.upper, count)
    move_all(rules.returns, windows.entry, windows.lower, count)
