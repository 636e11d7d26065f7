"""Follows the highest and lowest price since each open window's entry, without visiting each.

It is a second tree above the slots. A bar's range is told to the root alone, and is passed down
only on the way to a window that needs it. A node still knows the nearest trailing stops beneath
it, since a new high lifts the highest of them to where the tightest trail puts it.

This tree ends no window. It brings up to date those whose stop a bar reaches, and then `tree`
finds them as it would any other.
"""

import math

from streamlabel.kernel.find import tree
from streamlabel.kernel.find.slots import (
    is_in_tree,
    is_open,
    node_count,
    place_of,
    tree_of,
    window_at,
)
from streamlabel.kernel.layout import Bars, RulesRecord, State, TrailNode, WindowRecord
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.touch import touches
from streamlabel.kernel.rules.trailing import closes_through, lowered, raised, trailed
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import highest_bit, record_in


@inlined
def _node(state: State, quote: int, index: int) -> TrailNode:
    return record_in(state.trail_tree, TrailNode, place_of(state, quote, index), node_count(state))


@inlined
def _tell(rules: RulesRecord, node: TrailNode, top: float, bottom: float) -> None:
    node.highest = larger(top, node.highest)
    node.lowest = smaller(bottom, node.lowest)
    node.lower = larger(trailed(rules.returns, top, node.long_trail), node.lower)
    node.upper = smaller(trailed(rules.returns, bottom, node.short_trail), node.upper)


@inlined
def follow(rules: RulesRecord, state: State, quote: int, top: float, bottom: float) -> None:
    """Every open window has seen this range."""
    _tell(rules, _node(state, quote, 1), top, bottom)


@inlined
def _forget_prices(node: TrailNode) -> None:
    node.highest = -math.inf
    node.lowest = math.inf


@routine
def _pass_down(rules: RulesRecord, state: State, quote: int, index: int) -> None:
    node = _node(state, quote, index)
    if node.highest >= node.lowest:
        _tell(rules, _node(state, quote, 2 * index), node.highest, node.lowest)
        _tell(rules, _node(state, quote, 2 * index + 1), node.highest, node.lowest)
        _forget_prices(node)


@routine
def _clear_path(rules: RulesRecord, state: State, quote: int, slot: int) -> None:
    leaf = state.capacity + slot
    for height in range(highest_bit(state.capacity), 0, -1):
        _pass_down(rules, state, quote, leaf >> height)


@routine
def catch_up(rules: RulesRecord, state: State, slot: int) -> None:
    """Bring one window's extremes, and with them its stop, up to date."""
    quote = tree_of(state, slot)
    _clear_path(rules, state, quote, slot)
    leaf = _node(state, quote, state.capacity + slot)
    window = window_at(state, slot)
    window.highest = larger(leaf.highest, window.highest)
    window.lowest = smaller(leaf.lowest, window.lowest)
    if rules.trail and window.side > 0:
        window.lower = raised(
            rules.returns, window.lower, window.entry, window.highest, window.trail
        )
    elif rules.trail:
        window.upper = lowered(
            rules.returns, window.upper, window.entry, window.lowest, window.trail
        )


@routine
def catch_up_all(rules: RulesRecord, state: State) -> None:
    for slot in range(state.used):
        if is_open(state, slot):
            catch_up(rules, state, slot)


@inlined
def _tighter(a: float, b: float, is_long: bool) -> float:
    """NaN is a trail that is not there."""
    if math.isnan(b):
        return a
    return larger(a, b) if is_long else smaller(a, b)


@routine
def reindex(rules: RulesRecord, state: State, quote: int, first: int, last: int) -> None:
    """For slots that are up to date. Several must reach to the last one that is used."""
    if first >= last:
        return
    if first > 0 or last < state.capacity:
        _clear_path(rules, state, quote, first)
    for slot in range(first, last):
        leaf = _node(state, quote, state.capacity + slot)
        _forget_prices(leaf)
        leaf.long_trail = leaf.short_trail = math.nan
        leaf.lower = -math.inf
        leaf.upper = math.inf
        if not (rules.trail and is_in_tree(state, quote, slot)):
            continue
        window = window_at(state, slot)
        if window.side > 0:
            leaf.long_trail = window.trail
            leaf.lower = larger(window.lower, leaf.lower)
        else:
            leaf.short_trail = window.trail
            leaf.upper = smaller(window.upper, leaf.upper)
    low = (state.capacity + first) >> 1
    high = (state.capacity + last - 1) >> 1
    while low:
        for index in range(low, high + 1):
            node = _node(state, quote, index)
            left = _node(state, quote, 2 * index)
            right = _node(state, quote, 2 * index + 1)
            _forget_prices(node)
            node.long_trail = _tighter(left.long_trail, right.long_trail, True)
            node.short_trail = _tighter(left.short_trail, right.short_trail, False)
            node.lower = larger(left.lower, right.lower)
            node.upper = smaller(left.upper, right.upper)
        low >>= 1
        high >>= 1


@inlined
def _is_closed_through(
    returns: int, window: WindowRecord, top: float, bottom: float, close: float
) -> bool:
    upper = lowered(returns, window.upper, window.entry, bottom, window.trail)
    lower = raised(returns, window.lower, window.entry, top, window.trail)
    return closes_through(window.side > 0, close, window.upper, window.lower, upper, lower)


@routine
def move_reached_stops(
    rules: RulesRecord, state: State, quote: int, prices: Bars, i: int, number: int
) -> None:
    """Let `tree` know of the stops that the bar `i`, of this number, reaches or closes through."""
    returns = rules.returns
    top = prices.top[i]
    bottom = prices.bottom[i]
    close = prices.close[i]
    index = 1
    while True:
        node = _node(state, quote, index)
        moved_upper = trailed(returns, bottom, node.short_trail)
        moved_lower = trailed(returns, top, node.long_trail)
        may_close_through = touches(close, close, moved_upper, moved_lower)
        if may_close_through | touches(top, bottom, node.upper, node.lower):
            if index < state.capacity:
                _pass_down(rules, state, quote, index)
                index *= 2
                continue
            slot = index - state.capacity
            catch_up(rules, state, slot)
            if _is_closed_through(returns, window_at(state, slot), top, bottom, close):
                window_at(state, slot).last_bar = number  # `trailing.move_stops` sees why
            tree.bring_nearer(state, slot)
        while index > 1 and index & 1:
            index >>= 1
        if index == 1:
            break
        index += 1
