"""Another version of a bar that has already counted.

The bar stands as it counted, since that is what a trader saw: volatility, events and the labels
that are out stay as they are. The revision only censors the open windows that it changes. Those
entered at a price that is now another, or were open over the bar and have a barrier that its new
prices reach or move.

A symbol keeps no history of its bars. Where only that could clear a window, it is censored.
"""

import math

from streamlabel.kernel import latest
from streamlabel.kernel.find import open_windows, trail_tree
from streamlabel.kernel.find.slots import NO_SLOT, chain, is_open, window_at
from streamlabel.kernel.layout import (
    ASK,
    BID,
    REVISED,
    Bars,
    RulesRecord,
    State,
    WindowRecord,
    Work,
)
from streamlabel.kernel.rules import clock, prices, quotes
from streamlabel.kernel.rules.actions import after_split, cash
from streamlabel.kernel.rules.touch import touches
from streamlabel.kernel.rules.trailing import trailed
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.settle import settle_chain

#: The places of the two versions in their tile.
OLD, NEW = range(2)


@routine
def revise(work: Work, state: State, time: int) -> None:
    """The bar with this stamp counted as `work.given`, and should have been `work.revision`."""
    rules = work.rules
    if not state.bars:
        return
    bar = _compare(work)
    has_new_action = _has_new_action(bar)
    if not has_new_action and not _is_in_session(rules, time):
        return
    is_latest = time == latest.counted_bar(state).time
    has_new_bid = work.bid.close[NEW] != work.bid.close[OLD]
    has_new_ask = work.ask.close[NEW] != work.ask.close[OLD]
    if is_latest and not rules.next_open:  # a signal, or the end of a period, may yet enter on it
        state.revised = state.seen - state.outside if has_new_bid or has_new_ask else 0
        state.unrevised_side = int(has_new_bid) - int(has_new_ask)

    # After a split the windows' prices are in other terms than the bar's.
    is_restated = state.restated_at != 0 and state.restated_at > time
    is_surely_latest = is_latest and not state.shares_stamps
    bar_before = state.bars - 2 if is_surely_latest else _newest_entry_before(state, time)
    if rules.follows:
        trail_tree.catch_up_all(rules, state)

    head = tail = NO_SLOT
    for slot in range(state.used):
        window = window_at(state, slot)
        if not is_open(state, slot) or window.start > time:
            continue
        is_long = window.side > 0
        old_open = quotes.open_on(bar, OLD, ASK if is_long else BID)
        new_open = quotes.open_on(bar, NEW, ASK if is_long else BID)
        is_changed = False
        if not rules.next_open:
            is_changed = (has_new_ask if is_long else has_new_bid) and window.start == time
        elif new_open != old_open:
            may_precede = window.number == bar_before or state.shares_stamps != 0
            is_changed = may_precede and (is_restated or window.entry == old_open)
        if window.start < time or state.shares_stamps:
            exits = work.bid if is_long else work.ask
            is_changed |= has_new_action or (is_restated and _has_new_range(rules, exits))
            is_changed |= _is_reached(window, exits)
            if rules.trail:
                is_changed |= _has_another_stop(rules, window, exits, is_surely_latest)
        if is_changed:
            head, tail = chain(state, head, tail, slot, 0)

    open_windows.reindex(rules, state, 0, state.used)
    if head != NO_SLOT:
        latest.recall(work, state)
        settle_chain(work, state, head, True, REVISED)


@inlined
def _compare(work: Work) -> Bars:
    """Both versions as a tile of two. What can touch a barrier is in `work.bid` and `work.ask`."""
    bar = work.latest
    latest.load_at(work.given, bar, OLD)
    latest.load_at(work.revision, bar, NEW)
    quotes.take_means(work.rules, bar, 2)
    prices.complete_bars(work.rules, bar, 2, math.nan)
    quotes.complete(work, bar, 2, work.given)
    return bar


@inlined
def _has_new_action(bar: Bars) -> bool:
    has_new_split = after_split(1.0, bar.split[NEW]) != after_split(1.0, bar.split[OLD])
    return has_new_split or cash(bar, NEW) != cash(bar, OLD)


@inlined
def _has_new_range(rules: RulesRecord, bar: Bars) -> bool:
    """Whether it might change a window that was open over the bar, wherever its barriers stand."""
    rise = bar.top[NEW] - bar.top[OLD]
    fall = bar.bottom[OLD] - bar.bottom[NEW]
    if rules.trail:
        return rise != 0 or fall != 0 or bar.close[NEW] != bar.close[OLD]
    return rise > 0 or fall > 0


@inlined
def _is_in_session(rules: RulesRecord, time: int) -> bool:
    if not rules.parts:
        return True
    return clock.is_inside(rules, clock.part_at(rules, time - rules.stamp_shift), time)


@inlined
def _newest_entry_before(state: State, time: int) -> int:
    """The number of the last bar before this stamp on which a window is still open, or -1."""
    for slot in range(state.used - 1, -1, -1):
        if is_open(state, slot) and window_at(state, slot).start < time:
            return window_at(state, slot).number
    return -1


@inlined
def _is_reached(window: WindowRecord, bar: Bars) -> bool:
    """By a price beyond the old range. The window outlived that, wherever its stop then stood."""
    top = bar.top[NEW] if bar.top[NEW] > bar.top[OLD] else math.nan
    bottom = bar.bottom[NEW] if bar.bottom[NEW] < bar.bottom[OLD] else math.nan
    return touches(top, bottom, window.upper, window.lower)


@routine
def _has_another_stop(rules: RulesRecord, window: WindowRecord, bar: Bars, is_latest: bool) -> bool:
    """Whether the revision moves a trailing stop, or sets one that has since been crossed."""
    side = window.side
    bests = bar.top if side > 0 else bar.bottom
    best = window.highest if side > 0 else window.lowest
    gain = side * (bests[NEW] - bests[OLD])
    if math.isnan(window.trail):
        return False
    if gain < 0 and bests[OLD] == best and best != window.entry:
        return True
    if not side * (bests[NEW] - window.entry) > 0:  # the bar moves no stop
        return False
    if gain > 0 and side * (bests[NEW] - best) > 0:
        return True

    # The stop is where it was, but stood nearer for a while. No later price is worse than `worst`.
    worst = bar.close[NEW] if gain > 0 or bar.close[NEW] != bar.close[OLD] else math.nan
    if gain > 0 and not is_latest:
        since = window.lowest if side > 0 else window.highest
        worst = since if side * (since - worst) < 0 else worst
    stop = trailed(rules.returns, bests[NEW], window.trail)
    if side > 0:
        return touches(math.nan, worst, math.nan, stop)
    return touches(worst, math.nan, stop, math.nan)
