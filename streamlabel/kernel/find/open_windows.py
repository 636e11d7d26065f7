"""A symbol's open windows, carried from one tile to the next.

When the slots run out, the open windows move to new ones with room for as many again, so memory
follows the number that are open.
"""

from streamlabel.kernel.find import restatements, trail_tree, tree
from streamlabel.kernel.find.slots import (
    HEADER_BYTES,
    NO_SLOT,
    OPEN,
    chain,
    is_open,
    slot_address,
    slot_at,
    tree_count,
    window_at,
)
from streamlabel.kernel.layout import (
    COLUMN,
    CORE_WORDS,
    NEVER,
    Bars,
    Node,
    RulesRecord,
    State,
    TrailNode,
    Windows,
    Work,
)
from streamlabel.kernel.rules import quotes
from streamlabel.kernel.runtime.jit import inlined, routine, usual
from streamlabel.kernel.runtime.memory import allocate, move_bytes, release, words_of
from streamlabel.kernel.runtime.records import WORD

_NODE_BYTES = Node.dtype.itemsize
_TRAIL_NODE_BYTES = TrailNode.dtype.itemsize
#: Up to so many open windows are restated at once. More may put off so many restatements each.
_FEW = 64


@routine
def reindex(rules: RulesRecord, state: State, first: int, last: int) -> None:
    """After a change to these slots. Several must reach to the last one that is used."""
    for quote in range(tree_count(state)):
        tree.reindex(state, quote, first, last)
        if rules.follows:
            trail_tree.reindex(rules, state, quote, first, last)


@inlined
def start_quotes(rules: RulesRecord, state: State) -> None:
    """At the symbol's first bar with quotes, its shorts move to trees of their own."""
    state.has_quotes = 1
    if state.capacity:
        _move_to_new_slots(rules, state, 2 * state.live)


@inlined
def make_room(rules: RulesRecord, state: State, more: int) -> None:
    """Leave `more` free slots at the end, and give memory back if few windows are open."""
    needed = state.live + more
    if state.used + more > state.capacity or state.capacity > 8 * needed + 32:
        _move_to_new_slots(rules, state, needed + state.live)


@routine
def _move_to_new_slots(rules: RulesRecord, state: State, wanted: int) -> None:
    capacity = 16
    while capacity < wanted:
        capacity *= 2
    size = HEADER_BYTES + rules.window_words * WORD
    node_bytes = _NODE_BYTES + WORD
    if rules.follows:
        node_bytes += _TRAIL_NODE_BYTES
        trail_tree.catch_up_all(rules, state)
    nodes = 2 * capacity * (1 + state.has_quotes)
    slots = allocate(capacity * size + nodes * node_bytes)
    used = 0
    for slot in range(state.used):
        if is_open(state, slot):
            move_bytes(slots + used * size, slot_address(state, slot), size)
            used += 1
    release(state.slots)
    state.slots = slots
    state.slot_bytes = size
    state.tree = slots + capacity * size
    state.node_restatements = state.tree + nodes * _NODE_BYTES
    state.trail_tree = state.node_restatements + nodes * WORD
    state.has_ask_trees = state.has_quotes
    state.capacity = capacity
    state.used = used
    reindex(rules, state, 0, capacity)


@inlined
def append(state: State, row: int) -> int:
    """Take the next free slot. The caller has made room, fills it, and then reindexes."""
    slot = slot_at(state, state.used)
    slot.row = row
    slot.at = OPEN
    slot.restated = state.restatements.length
    state.used += 1
    state.live += 1
    return state.used - 1


@inlined
def copy_in(rules: RulesRecord, state: State, slot: int, windows: Windows, k: int) -> None:
    words = words_of(window_at(state, slot))
    for field in range(CORE_WORDS):  # a loop of known length unrolls
        words[field] = words_of(windows)[field * COLUMN + k]
    for field in range(CORE_WORDS, rules.window_words):
        words[field] = words_of(windows)[field * COLUMN + k]


@inlined
def copy_out(rules: RulesRecord, state: State, slot: int, windows: Windows, k: int) -> None:
    if state.restatements.length:
        restatements.restate_window(rules, state, slot)
    words = words_of(window_at(state, slot))
    for field in range(CORE_WORDS):
        words_of(windows)[field * COLUMN + k] = words[field]
    for field in range(CORE_WORDS, rules.window_words):
        words_of(windows)[field * COLUMN + k] = words[field]


@usual
def carry(work: Work, state: State, windows: int, count: int) -> None:
    """Reserve a row for each fresh window, and take in those that `count` bars have not ended."""
    rules = work.rules
    fresh = work.fresh
    job = work.job
    unended = 0
    for k in range(windows):
        unended += fresh.at[k] == count
    make_room(rules, state, unended)

    # They are near the end, so look for the first of them from there.
    first = windows
    left = unended
    while left:
        first -= 1
        left -= fresh.at[first] == count
    for k in range(first, windows):
        if fresh.at[k] == count:
            copy_in(rules, state, append(state, job.rows + k), fresh, k)
    job.reserved += unended
    job.rows += windows

    if job.is_last_tile:  # they are about to be forgotten
        return
    if unended == 1 and not rules.follows:
        tree.bring_nearer(state, state.used - 1)
    elif unended:
        reindex(rules, state, state.used - unended, state.used)


@inlined
def take_ended(work: Work, state: State, is_latest: bool, count: int, number: int) -> int:
    """Take out the windows that the tile's bars end, or else the latest bar, and chain them.

    Returns the first slot of the chain. The slots stay readable until `make_room` is next called.
    """
    bars = work.latest if is_latest else work.bars
    head = tail = NO_SLOT
    for quote in range(tree_count(state)):
        prices = bars if is_latest else quotes.touching(work, state, quote)
        if work.rules.follows:
            head, tail = _take_ended_following(
                work.rules, state, quote, bars, prices, count, number, head, tail
            )
        else:
            head, tail = tree.take_ended(state, quote, bars, prices, 0, count, number, head, tail)
    return head


@routine
def _take_ended_following(
    rules: RulesRecord,
    state: State,
    quote: int,
    bars: Bars,
    prices: Bars,
    count: int,
    number: int,
    head: int,
    tail: int,
) -> tuple[int, int]:
    for i in range(count):
        if state.live == 0:
            break
        if rules.trail:
            trail_tree.move_reached_stops(rules, state, quote, prices, i, number + i)
        before = tail
        head, tail = tree.take_ended(state, quote, bars, prices, i, i + 1, number, head, tail)
        slot = head if before == NO_SLOT else slot_at(state, before).next
        while slot != NO_SLOT:
            trail_tree.catch_up(rules, state, slot)
            if rules.trail:
                trail_tree.reindex(rules, state, quote, slot, slot + 1)
            slot = slot_at(state, slot).next
        trail_tree.follow(rules, state, quote, prices.top[i], prices.bottom[i])
    return head, tail


@routine
def take_spanning(rules: RulesRecord, state: State, time: int) -> int:
    """As `take_ended`, for the windows that a bar with this stamp lies in. NEVER lies in all."""
    if rules.follows:
        trail_tree.catch_up_all(rules, state)
    head = tail = NO_SLOT
    for slot in range(state.used):
        window = window_at(state, slot)
        is_in_time = time <= window.last_time or not rules.strict
        if is_open(state, slot) and (time == NEVER or (window.start <= time and is_in_time)):
            head, tail = chain(state, head, tail, slot, 0)
    reindex(rules, state, 0, state.used)
    return head


@routine
def move_vertical_barriers(state: State, last_bar: int, earliest: int, shift: int) -> None:
    """End every window by `last_bar`, and put deadlines `shift` later but not before `earliest`."""
    for slot in range(state.used):
        window = window_at(state, slot)
        window.last_bar = min(window.last_bar, last_bar)
        if window.last_time < NEVER - abs(shift):
            window.last_time = max(window.last_time + shift, earliest)
    for quote in range(tree_count(state)):
        tree.reindex(state, quote, 0, state.used)


@routine
def rescale(rules: RulesRecord, state: State, factor: float, shift: float) -> None:
    """Restate the open windows, for prices that become `price * factor - shift`."""
    restatements.add(state, factor, shift)
    if not rules.follows and state.live > _FEW and state.restatements.length < _FEW * state.live:
        return
    if rules.follows:
        trail_tree.catch_up_all(rules, state)
    for slot in range(state.used):
        if is_open(state, slot):
            restatements.restate_window(rules, state, slot)
    state.restatements.length = 0
    reindex(rules, state, 0, state.used)
