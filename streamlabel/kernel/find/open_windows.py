"""A symbol's open windows, carried from one tile to the next.

Windows sit in slots in the order in which they opened. Above them stands a binary tree whose every
node holds the nearest barriers beneath it: node 1 is the root, and slot s has the leaf
`capacity + s`. A bar that ends nothing is tested against the root alone, and one that ends k
windows visits about k log(n) nodes. When the slots run out, the open windows move to a new book
with room for as many again, so memory follows the number that are open.
"""

import math

from streamlabel.kernel.layout import (
    COLUMN,
    NEVER,
    NODE,
    NODE_BYTES,
    SLOT,
    SLOT_BYTES,
    STATE_WORDS,
    WINDOW_WORDS,
)
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.barriers import expires, touches
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import (
    Record,
    allocate,
    move_bytes,
    record_at,
    release,
    words_of,
)

OPEN = -1
NO_SLOT = -1


@inlined
def slot_at(state: Record, slot: int) -> Record:
    return record_at(state.slots, SLOT, slot)


@inlined
def _node(state: Record, index: int) -> Record:
    return record_at(state.tree, NODE, index)


@inlined
def _empty(node: Record) -> None:
    node.upper, node.lower, node.last_bar, node.last_time = math.inf, -math.inf, NEVER, NEVER


@inlined
def _join(node: Record, a: Record, b: Record) -> None:
    node.upper, node.lower = smaller(a.upper, b.upper), larger(a.lower, b.lower)
    node.last_bar, node.last_time = min(a.last_bar, b.last_bar), min(a.last_time, b.last_time)


@routine
def reindex(state: Record, first: int, last: int) -> None:
    """Bring the tree up to date with the slots from `first` up to `last`."""
    if first >= last:
        return
    for slot in range(first, last):
        leaf = _node(state, state.capacity + slot)
        _empty(leaf)
        if slot < state.used and slot_at(state, slot).at == OPEN:
            _join(leaf, slot_at(state, slot), leaf)
    low, high = (state.capacity + first) >> 1, (state.capacity + last - 1) >> 1
    while low:
        for index in range(low, high + 1):
            _join(_node(state, index), _node(state, 2 * index), _node(state, 2 * index + 1))
        low, high = low >> 1, high >> 1


@routine
def make_room(state: Record, more: int) -> None:
    """Leave `more` free slots at the end, and give memory back if few windows are open."""
    needed = state.live + more
    if state.used + more <= state.capacity and state.capacity <= 8 * needed + 32:
        return
    capacity = 16
    while capacity < needed + state.live:
        capacity *= 2
    slots = allocate(capacity * (SLOT_BYTES + 2 * NODE_BYTES))
    used = 0
    for slot in range(state.used):
        if slot_at(state, slot).at == OPEN:
            move_bytes(slots + used * SLOT_BYTES, state.slots + slot * SLOT_BYTES, SLOT_BYTES)
            used += 1
    release(state.slots)
    state.slots, state.tree = slots, slots + capacity * SLOT_BYTES
    state.capacity, state.used = capacity, used
    reindex(state, 0, capacity)


@inlined
def append(state: Record, row: int) -> Record:
    """The next free slot. The caller has made room, fills it, and then reindexes."""
    window = slot_at(state, state.used)
    window.row, window.at = row, OPEN
    state.used += 1
    state.live += 1
    return window


@routine
def carry(state: Record, fresh: Record, windows: int, count: int, first_row: int) -> None:
    """Take in the fresh windows that none of the tile's `count` bars has ended."""
    unended = 0
    for k in range(windows):
        unended += fresh.at[k] == count
    make_room(state, unended)
    k, columns = windows, words_of(fresh)
    left = unended
    while left:  # they are near the end, so look for the first of them from there
        k -= 1
        left -= fresh.at[k] == count
    for window in range(k, windows):
        if fresh.at[window] == count:
            words = words_of(append(state, first_row + window))
            for field in range(WINDOW_WORDS):
                words[field] = columns[field * COLUMN + window]
    if unended == 1:  # a new window can only bring barriers nearer, so its siblings need no look
        newest, index = slot_at(state, state.used - 1), state.capacity + state.used - 1
        while index:
            _join(_node(state, index), newest, _node(state, index))
            index >>= 1
    else:
        reindex(state, state.used - unended, state.used)


@routine
def take_ended(state: Record, bars: Record, count: int) -> int:
    """Take out the windows that these bars end, and chain them in order of end, then of start.

    Returns the first slot of the chain. The slots stay readable until `make_room` is next called.
    """
    head = tail = NO_SLOT
    for i in range(count):
        if state.live == 0:
            break
        top, bottom, time, number = bars.top[i], bars.bottom[i], bars.time[i], state.bars + i
        index = 1
        while True:
            node = _node(state, index)
            if touches(top, bottom, node.upper, node.lower) | expires(
                number, time, node.last_bar, node.last_time
            ):
                if index < state.capacity:
                    index *= 2
                    continue
                _empty(node)
                head, tail = _chain(state, head, tail, index - state.capacity, i)
            while index > 1 and index & 1:  # both children are done, so renew their parent
                index >>= 1
                _join(_node(state, index), _node(state, 2 * index), _node(state, 2 * index + 1))
            if index == 1:
                break
            index += 1
    return head


@routine
def take_all(state: Record) -> int:
    """As `take_ended`, for every open window."""
    head = tail = NO_SLOT
    for slot in range(state.used):
        if slot_at(state, slot).at == OPEN:
            head, tail = _chain(state, head, tail, slot, 0)
    reindex(state, 0, state.used)
    return head


@inlined
def _chain(state: Record, head: int, tail: int, slot: int, at: int) -> tuple[int, int]:
    window = slot_at(state, slot)
    window.at, window.next = at, NO_SLOT
    state.live -= 1
    if tail == NO_SLOT:
        return slot, slot
    slot_at(state, tail).next = slot
    return head, slot


@routine
def rescale(state: Record, factor: float, shift: float, volatility_factor: float) -> None:
    """Restate the open windows, for prices that become `price * factor - shift`."""
    for slot in range(state.used):
        window = slot_at(state, slot)
        window.entry = window.entry * factor - shift
        window.upper = window.upper * factor - shift
        window.lower = window.lower * factor - shift
        window.volatility *= volatility_factor
    reindex(state, 0, state.used)


@routine
def forget(state: Record) -> None:
    """Free all that a symbol holds, and make it one that has seen nothing."""
    release(state.slots)
    release(state.past)
    words = words_of(state)
    for field in range(STATE_WORDS):
        words[field] = 0
