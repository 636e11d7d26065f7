"""Finds the open windows that a bar ends.

Above the slots stands a binary tree whose every node holds the nearest barriers beneath it: node 1
is the root, and slot s has the leaf `capacity + s`. A bar that ends nothing is tested against the
root alone, and one that ends k of n windows visits about k log(n) nodes.

A symbol with quotes has one tree for its longs, on the bid, and one for its shorts, on the ask.
"""

import math

from streamlabel.kernel.find.restatements import restate_node, taken_by_nodes
from streamlabel.kernel.find.slots import (
    chain,
    is_in_tree,
    node_count,
    place_of,
    slot_at,
    tree_count,
    tree_of,
    window_at,
)
from streamlabel.kernel.layout import NEVER, Bars, Node, State, WindowRecord
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import expires
from streamlabel.kernel.rules.touch import touches
from streamlabel.kernel.runtime.jit import inlined, routine, usual
from streamlabel.kernel.runtime.memory import record_in


@inlined
def _node(state: State, quote: int, index: int) -> Node:
    return record_in(state.tree, Node, place_of(state, quote, index), node_count(state))


@inlined
def _restated_node(state: State, quote: int, index: int) -> Node:
    node = _node(state, quote, index)
    if state.restatements.length:
        restate_node(state, node, place_of(state, quote, index), state.restatements.length)
    return node


@inlined
def _empty(node: Node) -> None:
    node.upper = math.inf
    node.lower = -math.inf
    node.last_bar = NEVER
    node.last_time = NEVER


@inlined
def _add_window(node: Node, window: WindowRecord) -> None:
    node.upper = smaller(window.upper, node.upper)
    node.lower = larger(window.lower, node.lower)
    node.last_bar = min(window.last_bar, node.last_bar)
    node.last_time = min(window.last_time, node.last_time)


@inlined
def _join_children(state: State, quote: int, index: int) -> None:
    node = _node(state, quote, index)
    left = _node(state, quote, 2 * index)
    right = _node(state, quote, 2 * index + 1)
    if state.restatements.length:
        taken = taken_by_nodes(state)
        first_child = place_of(state, quote, 2 * index)
        most = max(taken[first_child], taken[first_child + 1])
        taken[place_of(state, quote, index)] = most
        restate_node(state, left, first_child, most)
        restate_node(state, right, first_child + 1, most)
    node.upper = smaller(left.upper, right.upper)
    node.lower = larger(left.lower, right.lower)
    node.last_bar = min(left.last_bar, right.last_bar)
    node.last_time = min(left.last_time, right.last_time)


@routine
def reindex(state: State, quote: int, first: int, last: int) -> None:
    """Bring the tree up to date with the slots from `first` up to `last`."""
    if first >= last:
        return
    for slot in range(first, last):
        leaf = _node(state, quote, state.capacity + slot)
        _empty(leaf)
        if is_in_tree(state, quote, slot):
            _add_window(leaf, window_at(state, slot))
    for slot in range(first, last if state.restatements.length else first):
        taken = slot_at(state, slot).restated if is_in_tree(state, quote, slot) else 0
        taken_by_nodes(state)[place_of(state, quote, state.capacity + slot)] = taken
    low = (state.capacity + first) >> 1
    high = (state.capacity + last - 1) >> 1
    while low:
        for index in range(low, high + 1):
            _join_children(state, quote, index)
        low >>= 1
        high >>= 1


@inlined
def bring_nearer(state: State, slot: int) -> None:
    """For a new window, or one whose barriers have only come nearer: no sibling needs a look."""
    window = window_at(state, slot)
    quote = tree_of(state, slot)
    index = state.capacity + slot
    while index:
        _add_window(_restated_node(state, quote, index), window)
        index >>= 1


@inlined
def next_deadline(state: State) -> int:
    deadline = NEVER
    for quote in range(tree_count(state) if state.live else 0):
        deadline = min(deadline, _node(state, quote, 1).last_time)
    return deadline


@inlined
def _next_ending(root: Node, bars: Bars, prices: Bars, first: int, last: int, number: int) -> int:
    """The first of these bars that ends any window, or `last`. Most end none."""
    for i in range(first, last):
        if touches(prices.top[i], prices.bottom[i], root.upper, root.lower):
            return i
        if expires(number + i, bars.reached[i], root.last_bar, root.last_time):
            return i
    return last


@usual
def take_ended(
    state: State,
    quote: int,
    bars: Bars,
    prices: Bars,
    first: int,
    last: int,
    number: int,
    head: int,
    tail: int,
) -> tuple[int, int]:
    """Take out the windows that the bars from `first` up to `last` end, and add them to a chain.

    `prices` are the bars' on this quote, and `number` is that of the tile's first bar.
    """
    i = first - 1
    while state.live:
        i = _next_ending(_restated_node(state, quote, 1), bars, prices, i + 1, last, number)
        if i == last:
            break
        top = prices.top[i]
        bottom = prices.bottom[i]
        reached = bars.reached[i]
        index = 1
        while True:
            node = _restated_node(state, quote, index)
            touched = touches(top, bottom, node.upper, node.lower)
            if touched | expires(number + i, reached, node.last_bar, node.last_time):
                if index < state.capacity:
                    index *= 2
                    continue
                _empty(node)
                head, tail = chain(state, head, tail, index - state.capacity, i)
            while index > 1 and index & 1:  # both children are done, so renew their parent
                index >>= 1
                _join_children(state, quote, index)
            if index == 1:
                break
            index += 1
    return head, tail
