"""A symbol's open windows, carried from one tile to the next.

Windows sit in slots in the order in which they opened. Above them stands a binary tree whose every
node holds the nearest barriers beneath it: node 1 is the root, and slot s has the leaf
`capacity + s`. A bar that ends nothing is tested against the root alone, and one that ends k
windows visits about k log(n) nodes. When the slots run out, the open windows move to new ones
with room for as many again, so memory follows the number that are open.
"""

import math

from streamlabel.kernel.layout import COLUMN, NEVER, WINDOW_WORDS, Bars, Node, Slot, State, Work
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import expires, touches, words_in_use
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import allocate, move_bytes, record_in, release, words_of

OPEN = -1
NO_SLOT = -1
NO_ROW = -1
SLOT_BYTES = Slot.dtype.itemsize
_NODE_BYTES = Node.dtype.itemsize


@inlined
def slot_at(state: State, slot: int) -> Slot:
    return record_in(state.slots, Slot, slot, state.capacity)


@inlined
def _node(state: State, index: int) -> Node:
    return record_in(state.tree, Node, index, 2 * state.capacity)


@inlined
def _empty(node: Node) -> None:
    node.upper = math.inf
    node.lower = -math.inf
    node.last_bar = NEVER
    node.last_time = NEVER


@inlined
def _add_window(node: Node, window: Slot) -> None:
    node.upper = smaller(window.upper, node.upper)
    node.lower = larger(window.lower, node.lower)
    node.last_bar = min(window.last_bar, node.last_bar)
    node.last_time = min(window.last_time, node.last_time)


@inlined
def _join_children(state: State, index: int) -> None:
    node = _node(state, index)
    left = _node(state, 2 * index)
    right = _node(state, 2 * index + 1)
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
        if slot < state.used and slot_at(state, slot).at == OPEN:
            _add_window(leaf, slot_at(state, slot))
    low = (state.capacity + first) >> 1
    high = (state.capacity + last - 1) >> 1
    while low:
        for index in range(low, high + 1):
            _join_children(state, index)
        low >>= 1
        high >>= 1


@inlined
def make_room(state: State, more: int) -> None:
    """Leave `more` free slots at the end, and give memory back if few windows are open."""
    needed = state.live + more
    if state.used + more > state.capacity or state.capacity > 8 * needed + 32:
        _move_to_new_slots(state, needed + state.live)


@routine
def _move_to_new_slots(state: State, wanted: int) -> None:
    capacity = 16
    while capacity < wanted:
        capacity *= 2
    slots = allocate(capacity * (SLOT_BYTES + 2 * _NODE_BYTES))
    used = 0
    for slot in range(state.used):
        if slot_at(state, slot).at == OPEN:
            move_bytes(slots + used * SLOT_BYTES, state.slots + slot * SLOT_BYTES, SLOT_BYTES)
            used += 1
    release(state.slots)
    state.slots = slots
    state.tree = slots + capacity * SLOT_BYTES
    state.capacity = capacity
    state.used = used
    reindex(state, 0, capacity)


@inlined
def append(state: State, row: int) -> Slot:
    """The next free slot. The caller has made room, fills it, and then reindexes."""
    window = slot_at(state, state.used)
    window.row = row
    window.at = OPEN
    state.used += 1
    state.live += 1
    return window


@routine
def carry(work: Work, state: State, windows: int, count: int) -> None:
    """Take in the fresh windows that none of the tile's `count` bars has ended."""
    fresh = work.fresh
    unended = 0
    for k in range(windows):
        unended += fresh.at[k] == count
    make_room(state, unended)
    work.job.reserved += unended

    # They are near the end, so look for the first of them from there.
    first = windows
    left = unended
    while left:
        first -= 1
        left -= fresh.at[first] == count
    in_use = words_in_use(work.rules)
    for k in range(first, windows):
        if fresh.at[k] == count:
            words = words_of(append(state, work.job.rows + k))
            for field in range(WINDOW_WORDS):
                words[field] = words_of(fresh)[field * COLUMN + k] if field < in_use else 0

    if unended == 1:  # a new window can only bring barriers nearer, so its siblings need no look
        newest = slot_at(state, state.used - 1)
        index = state.capacity + state.used - 1
        while index:
            _add_window(_node(state, index), newest)
            index >>= 1
    else:
        reindex(state, state.used - unended, state.used)


@routine
def take_ended(state: State, bars: Bars, count: int) -> int:
    """Take out the windows that these bars end, and chain them in order of end, then of start.

    Returns the first slot of the chain. The slots stay readable until `make_room` is next called.
    """
    head = tail = NO_SLOT
    for i in range(count):
        if state.live == 0:
            break
        top = bars.top[i]
        bottom = bars.bottom[i]
        time = bars.time[i]
        number = state.bars + i
        index = 1
        while True:
            node = _node(state, index)
            touched = touches(top, bottom, node.upper, node.lower)
            if touched | expires(number, time, node.last_bar, node.last_time):
                if index < state.capacity:
                    index *= 2
                    continue
                _empty(node)
                head, tail = _chain(state, head, tail, index - state.capacity, i)
            while index > 1 and index & 1:  # both children are done, so renew their parent
                index >>= 1
                _join_children(state, index)
            if index == 1:
                break
            index += 1
    return head


@routine
def take_all(state: State) -> int:
    """As `take_ended`, for every open window."""
    head = tail = NO_SLOT
    for slot in range(state.used):
        if slot_at(state, slot).at == OPEN:
            head, tail = _chain(state, head, tail, slot, 0)
    reindex(state, 0, state.used)
    return head


@inlined
def _chain(state: State, head: int, tail: int, slot: int, at: int) -> tuple[int, int]:
    window = slot_at(state, slot)
    window.at = at
    window.next = NO_SLOT
    state.live -= 1
    if tail == NO_SLOT:
        return slot, slot
    slot_at(state, tail).next = slot
    return head, slot


@routine
def rescale(state: State, factor: float, shift: float, volatility_factor: float) -> None:
    """Restate the open windows, for prices that become `price * factor - shift`."""
    for slot in range(state.used):
        window = slot_at(state, slot)
        window.entry = window.entry * factor - shift
        window.upper = window.upper * factor - shift
        window.lower = window.lower * factor - shift
        window.volatility *= volatility_factor
    reindex(state, 0, state.used)
