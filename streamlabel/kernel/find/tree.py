"""Finds the open windows that a bar ends.

Above the slots stands a binary tree whose every node holds the nearest barriers beneath it: node 1
is the root, and slot s has the leaf `capacity + s`. A bar that ends nothing is tested against the
root alone, and one that ends k of n windows visits about k log(n) nodes.
"""

import math

from streamlabel.kernel.find.restatements import restate_node, taken_by_nodes
from streamlabel.kernel.find.slots import chain, is_open, slot_at, window_at
from streamlabel.kernel.layout import NEVER, Bars, Node, State, Window
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import expires, touches
from streamlabel.kernel.runtime.jit import inlined, routine, usual
from streamlabel.kernel.runtime.memory import record_in


@inlined
def _node(state: State, index: int) -> Node:
    return record_in(state.tree, Node, index, 2 * state.capacity)


@inlined
def _restated_node(state: State, index: int) -> Node:
    node = _node(state, index)
    if state.restatements.length:
        restate_node(state, node, index, state.restatements.length)
    return node


@inlined
def _empty(node: Node) -> None:
    node.upper = math.inf
    node.lower = -math.inf
    node.last_bar = NEVER
    node.last_time = NEVER


@inlined
def _add_window(node: Node, window: Window) -> None:
    node.upper = smaller(window.upper, node.upper)
    node.lower = larger(window.lower, node.lower)
    node.last_bar = min(window.last_bar, node.last_bar)
    node.last_time = min(window.last_time, node.last_time)


@inlined
def _join_children(state: State, index: int) -> None:
    node = _node(state, index)
    left = _node(state, 2 * index)
    right = _node(state, 2 * index + 1)
    if state.restatements.length:
        taken = taken_by_nodes(state)
        taken[index] = max(taken[2 * index], taken[2 * index + 1])
        restate_node(state, left, 2 * index, taken[index])
        restate_node(state, right, 2 * index + 1, taken[index])
    node.upper = smaller(left.upper, right.upper)
    node.lower = larger(left.lower, right.lower)
    node.last_bar = min(left.last_bar, right.last_bar)
    node.last_time = min(left.last_time, right.last_time)


@routine
def reindex(state: State, first: int, last: int) -> None:
    """Bring the tree up to date with the slots from `first` up to `last`."""
    if first >= last:
        return
    for slot in range(first, last):
        leaf = _node(state, state.capacity + slot)
        _empty(leaf)
        if is_open(state, slot):
            _add_window(leaf, window_at(state, slot))
    for slot in range(first, last if state.restatements.length else first):
        taken = slot_at(state, slot).restated if is_open(state, slot) else 0
        taken_by_nodes(state)[state.capacity + slot] = taken
    low = (state.capacity + first) >> 1
    high = (state.capacity + last - 1) >> 1
    while low:
        for index in range(low, high + 1):
            _join_children(state, index)
        low >>= 1
        high >>= 1


@inlined
def bring_nearer(state: State, slot: int) -> None:
    """For a new window, or one whose barriers have only come nearer: no sibling needs a look."""
    window = window_at(state, slot)
    index = state.capacity + slot
    while index:
        _add_window(_restated_node(state, index), window)
        index >>= 1


@inlined
def next_deadline(state: State) -> int:
    return _node(state, 1).last_time if state.live else NEVER


@inlined
def _next_ending(root: Node, bars: Bars, first: int, last: int, number: int) -> int:
    """The first of these bars that ends any window, or `last`. Most end none."""
    for i in range(first, last):
        if touches(bars.top[i], bars.bottom[i], root.upper, root.lower):
            return i
        if expires(number + i, bars.reached[i], root.last_bar, root.last_time):
            return i
    return last


@usual
def take_ended(
    state: State, bars: Bars, first: int, last: int, number: int, head: int, tail: int
) -> tuple[int, int]:
    """Take out the windows that the bars from `first` up to `last` end, and add them to a chain.

    They come in order of end, then of start. `number` is that of the tile's first bar.
    """
    i = first - 1
    while state.live:
        i = _next_ending(_restated_node(state, 1), bars, i + 1, last, number)
        if i == last:
            break
        top = bars.top[i]
        bottom = bars.bottom[i]
        reached = bars.reached[i]
        index = 1
        while True:
            node = _restated_node(state, index)
            touched = touches(top, bottom, node.upper, node.lower)
            if touched | expires(number + i, reached, node.last_bar, node.last_time):
                if index < state.capacity:
                    index *= 2
                    continue
                _empty(node)
                head, tail = chain(state, head, tail, index - state.capacity, i)
            while index > 1 and index & 1:  # both children are done, so renew their parent
                index >>= 1
                _join_children(state, index)
            if index == 1:
                break
            index += 1
    return head, tail
