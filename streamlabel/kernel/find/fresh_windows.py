"""Chooses the search for the windows that a tile opens, and runs it on each quote's prices."""

from streamlabel.kernel.find import search, trail_search
from streamlabel.kernel.layout import ASK, BID, State, Windows, Work
from streamlabel.kernel.rules import quotes
from streamlabel.kernel.rules.barriers import expires
from streamlabel.kernel.runtime.jit import inlined, routine


@inlined
def find_ends(work: Work, state: State, number: int, count: int, windows: int) -> None:
    """Set `fresh.at` to the bar that ends each window, or to `count` if none here does."""
    fresh = work.fresh
    if count == 1:
        is_over = expires(number, work.bars.reached[0], fresh.last_bar[0], fresh.last_time[0])
        fresh.at[0] = 0 if is_over else 1
    else:
        _search_each_quote(work, state, number, count, windows)


@routine
def _search_each_quote(work: Work, state: State, number: int, count: int, windows: int) -> None:
    rules = work.rules
    fresh = work.fresh
    reach = search.find_limits(work.bars, number, count, fresh, windows)
    on_ask = 0
    for k in range(windows if state.has_quotes else 0):
        on_ask += fresh.side[k] < 0
    is_mixed = 0 < on_ask < windows
    for quote in range(ASK if on_ask == windows else BID, (ASK if on_ask else BID) + 1):
        if is_mixed:
            _give_turn(fresh, windows, quote)
        bars = quotes.touching(work, state, quote)
        if rules.trail:
            trail_search.find_ends(work, quote, bars, count, windows, reach)
        else:
            search.find_ends(work, quote, bars, count, windows, reach)
            if rules.follows:
                search.find_extremes(work, quote, windows)
    for k in range(windows if is_mixed else 0):
        fresh.at[k] = max(fresh.at[k], fresh.aside[k] if fresh.side[k] > 0 else 0)


@inlined
def _give_turn(fresh: Windows, windows: int, quote: int) -> None:
    """The other quote's windows get their entry bar for a limit, so the search passes them by.

    Meanwhile `aside` keeps the shorts' limits, and then the longs' ends.
    """
    for k in range(windows if quote == BID else 0):
        limit = fresh.limit[k]
        opened = fresh.opened[k]
        fresh.aside[k] = limit
        fresh.limit[k] = limit if fresh.side[k] > 0 else opened
    for k in range(windows if quote == ASK else 0):
        limit = fresh.aside[k]
        opened = fresh.opened[k]
        fresh.aside[k] = fresh.at[k]
        fresh.limit[k] = opened if fresh.side[k] > 0 else limit
