"""Sets up a window on each bar that opens one."""

import math
from typing import TypeVar

from streamlabel.kernel.layout import (
    COLUMN,
    CORE_WORDS,
    FULL_WORDS,
    INDICATOR_FIELDS,
    NEVER,
    SIGNAL,
    Bars,
    RulesRecord,
    State,
    Windows,
    Work,
)
from streamlabel.kernel.rules import quotes
from streamlabel.kernel.rules.barriers import place_barriers
from streamlabel.kernel.rules.events import consecutive
from streamlabel.kernel.runtime.jit import inlined, routine, usual
from streamlabel.kernel.runtime.memory import cells_from, floats_of, words_of
from streamlabel.kernel.runtime.records import Cells
from streamlabel.schema import MISSING

T = TypeVar("T")
#: Where the first indicator's column starts in `Bars`.
BAR_INDICATORS = Bars.word(INDICATOR_FIELDS[0])


@usual
def set_up_windows(
    work: Work, state: State, bars: Bars, count: int, windows: int, is_latest: bool
) -> None:
    """Set up a window on each of the `count` bars that is listed in `fresh.opened`.

    The bars are the symbol's next, or else the one that `is_latest`.
    """
    rules = work.rules
    fresh = work.fresh
    _pick(bars.time, fresh, windows, fresh.start)
    _pick(bars.close, fresh, windows, fresh.entry)
    _pick(bars.estimate, fresh, windows, fresh.volatility)

    first_number = state.bars - 1 if is_latest else state.bars
    first_ordinal = state.seen - 1 - state.outside if is_latest else state.seen
    # With `every`, windows open on the latest bar alone, and a horizon counts periods.
    to_horizon = state.periods - state.bars if rules.every else 0
    profit = rules.profit
    stop = rules.stop
    horizon = rules.horizon
    for k in range(windows):
        fresh.number[k] = first_number + fresh.opened[k]
        fresh.ordinal[k] = first_ordinal + fresh.opened[k]
        fresh.side[k] = 1
        fresh.profit[k] = profit
        fresh.stop[k] = stop
        fresh.cost[k] = math.nan
        _set_horizon(fresh, k, horizon, to_horizon)

    is_full = rules.window_words > CORE_WORDS
    has_sides = work.job.has_more != 0 or is_latest
    has_terms = has_sides and (is_latest or _has_terms(bars, count))
    if has_sides:
        _pick(bars.side, fresh, windows, fresh.score)  # a column that is free until they end
        for k in range(windows):
            fresh.side[k] = -1 if fresh.score[k] < 0 else 1
    if is_full:
        _fill_in_the_rest(rules, bars, fresh, windows)
    if has_terms:
        _take_own_terms(bars, fresh, windows, to_horizon)
    if rules.exits_at_close:
        for k in range(windows):
            fresh.last_time[k] = min(fresh.last_time[k], state.part.session_close)
    if rules.next_open:
        for k in range(windows):
            after = fresh.opened[k] + 1
            is_in_time = after < count and bars.reached[after - 1] < fresh.last_time[k]
            fresh.entry[k] = bars.open[after] if is_in_time else math.nan
    if state.has_quotes:
        _enter_at_quotes(rules, bars, fresh, windows)
    # A signal may come during the warm-up, and is then censored with the crossed prices.
    may_be_unfit = has_terms or rules.next_open != 0 or rules.events == SIGNAL
    place_barriers(rules, fresh, windows, may_be_unfit)


@routine
def _enter_at_quotes(rules: RulesRecord, bars: Bars, fresh: Windows, count: int) -> None:
    for k in range(count):
        i = fresh.opened[k]
        quote = quotes.enters_on(fresh.side[k])
        if not rules.next_open:
            fresh.entry[k] = quotes.close_on(bars, i, quote)
        elif not math.isnan(fresh.entry[k]):
            fresh.entry[k] = quotes.open_on(bars, i + 1, quote)


@usual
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
def _set_horizon(fresh: Windows, k: int, horizon: int, to_horizon: int) -> None:
    duration = max(-horizon, 0)
    deadline = min(fresh.start[k], NEVER - duration) + duration
    fresh.last_bar[k] = fresh.number[k] + to_horizon + horizon if horizon > 0 else NEVER
    fresh.last_time[k] = deadline if horizon < 0 else NEVER


@routine
def _fill_in_the_rest(rules: RulesRecord, bars: Bars, fresh: Windows, count: int) -> None:
    words = words_of(fresh)
    for field in range(CORE_WORDS, FULL_WORDS):
        for k in range(count):
            words[field * COLUMN + k] = 0
    for k in range(count):
        fresh.signal_time[k] = fresh.start[k]
        fresh.profit_price[k] = math.nan
        fresh.stop_price[k] = math.nan
    for index in range(rules.indicator_count):
        values = cells_from(floats_of(bars), BAR_INDICATORS + index * COLUMN)
        _pick(values, fresh, count, cells_from(floats_of(fresh), (FULL_WORDS + index) * COLUMN))


@routine
def _take_own_terms(bars: Bars, fresh: Windows, count: int, to_horizon: int) -> None:
    for k in range(count):
        i = fresh.opened[k]
        fresh.profit_price[k] = bars.profit_price[i]
        fresh.stop_price[k] = bars.stop_price[i]
        fresh.cost[k] = bars.cost[i]
        if not math.isnan(bars.profit[i]):
            fresh.profit[k] = bars.profit[i]
        if not math.isnan(bars.stop[i]):
            fresh.stop[k] = bars.stop[i]
        if bars.horizon[i] != MISSING:
            _set_horizon(fresh, k, bars.horizon[i], to_horizon)


@inlined
def _has_terms(bars: Bars, count: int) -> bool:
    """Beside a side, which mostly comes alone."""
    found = False
    for i in range(count):
        found |= (bars.horizon[i] != MISSING) | (not math.isnan(bars.cost[i]))
        found |= (not math.isnan(bars.profit[i])) | (not math.isnan(bars.stop[i]))
        found |= (not math.isnan(bars.profit_price[i])) | (not math.isnan(bars.stop_price[i]))
    return found
