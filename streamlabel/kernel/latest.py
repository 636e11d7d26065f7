"""What happens on a symbol's latest bar after the kernel has passed it: windows open, or end."""

import math

from streamlabel.kernel.find import open_windows
from streamlabel.kernel.find.slots import NO_SLOT, chain, is_open, window_at
from streamlabel.kernel.layout import (
    BAR_WORDS,
    COLUMN,
    NEVER,
    REVISED,
    TILE,
    BarRecord,
    Bars,
    State,
    Work,
)
from streamlabel.kernel.rules import indicators, quotes, weights
from streamlabel.kernel.rules.arithmetic import or_else
from streamlabel.kernel.rules.barriers import AT_ONCE, place_barriers
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, record_at, words_of
from streamlabel.kernel.settle import LABELLED, settle_chain
from streamlabel.schema import MISSING


@inlined
def counted_bar(state: State) -> BarRecord:
    """The latest bar that counted. Others, outside the session, may have come since."""
    return state.counted if state.outside else record_at(address_in(state), BarRecord)


@inlined
def load(bar: BarRecord, bars: Bars) -> None:
    load_at(bar, bars, 0)


@inlined
def load_at(bar: BarRecord, bars: Bars, i: int) -> None:
    for field in range(BAR_WORDS):
        words_of(bars)[field * COLUMN + i] = words_of(bar)[field]


@routine
def recall(work: Work, state: State) -> Bars:
    """The latest bar as a tile of one. It has had its turn, and touches nothing."""
    latest = work.latest
    load(counted_bar(state), latest)
    latest.opening[0] = latest.top[0] = latest.bottom[0] = math.nan
    latest.reached[0] = MISSING
    latest.estimate[0] = state.estimate
    weights.recall_totals(state, latest)
    if work.rules.indicator_count:
        indicators.recall(work.rules, state, latest)
    return latest


@routine
def expire(work: Work, state: State, number: int, reached: int) -> None:
    """End on the latest bar the windows whose vertical barrier is up to this number or stamp."""
    if state.live:
        latest = recall(work, state)
        latest.reached[0] = reached
        ended = open_windows.take_ended(work, state, True, 1, number)
        settle_chain(work, state, ended, True, LABELLED)


@inlined
def censor(work: Work, state: State, reason: int) -> None:
    censor_spanning(work, state, reason, NEVER)


@routine
def censor_spanning(work: Work, state: State, reason: int, time: int) -> None:
    """Censor the windows that a bar with this stamp lies in."""
    if state.live:
        recall(work, state)
        settle_chain(work, state, open_windows.take_spanning(work.rules, state, time), True, reason)


@routine
def carry_fresh(work: Work, state: State) -> None:
    """Open the one window that has been set up on the latest bar."""
    fresh = work.fresh
    if work.rules.weights:
        weights.note_totals(work.latest, fresh, 1)
    if counted_bar(state).final > 0:
        fresh.last_bar[0] = AT_ONCE
    fresh.at[0] = 1
    open_windows.carry(work, state, 1, 1)
    if fresh.last_bar[0] == AT_ONCE:
        expire(work, state, AT_ONCE, MISSING)
    elif state.revised == state.seen - state.outside and fresh.side[0] != state.unrevised_side:
        # It has entered at a close that is no more.
        newest = state.used - 1
        chain(state, NO_SLOT, NO_SLOT, newest, 0)
        open_windows.reindex(work.rules, state, newest, state.used)
        settle_chain(work, state, newest, True, REVISED)


@routine
def enter_at_open(work: Work, state: State) -> None:
    """Give their entry to the windows that have waited for the open of the tile's first bar."""
    rules = work.rules
    bars = work.bars
    windows = work.ended
    first = state.used
    while first and window_at(state, first - 1).number == state.bars - 1:
        first -= 1
    for start in range(first, state.used, TILE):
        count = min(TILE, state.used - start)
        for k in range(count):
            open_windows.copy_out(rules, state, start + k, windows, k)
            quote = quotes.enters_on(windows.side[k])
            opening = quotes.open_on(bars, 0, quote)
            windows.entry[k] = or_else(opening, quotes.close_on(bars, 0, quote))
        place_barriers(rules, windows, count, True)
        for k in range(count):
            if is_open(state, start + k):
                open_windows.copy_in(rules, state, start + k, windows, k)
    open_windows.reindex(rules, state, first, state.used)
    expire(work, state, AT_ONCE, MISSING)
