"""Where a symbol's open windows lie: in slots, in the order in which they opened."""

from streamlabel.kernel.layout import BID, Slot, State, WindowRecord
from streamlabel.kernel.rules.quotes import exits_on
from streamlabel.kernel.runtime.jit import inlined
from streamlabel.kernel.runtime.memory import bytes_at, record_at

OPEN = -1
NO_SLOT = -1
NO_ROW = -1
HEADER_BYTES = Slot.dtype.itemsize


@inlined
def slot_address(state: State, slot: int) -> int:
    bytes_at(state.slots, state.capacity)[slot]  # checked under NUMBA_BOUNDSCHECK, else nothing
    return state.slots + slot * state.slot_bytes


@inlined
def slot_at(state: State, slot: int) -> Slot:
    return record_at(slot_address(state, slot), Slot)


@inlined
def window_at(state: State, slot: int) -> WindowRecord:
    """Only its first `Rules.window_words` words are there."""
    return record_at(slot_address(state, slot) + HEADER_BYTES, WindowRecord)


@inlined
def is_open(state: State, slot: int) -> bool:
    return slot < state.used and slot_at(state, slot).at == OPEN


@inlined
def tree_count(state: State) -> int:
    """With quotes, the windows that leave at the ask have trees of their own."""
    return 1 + state.has_ask_trees


@inlined
def node_count(state: State) -> int:
    return 2 * state.capacity * tree_count(state)


@inlined
def place_of(state: State, quote: int, index: int) -> int:
    """Where a node of this quote's tree lies among those of both."""
    return 2 * state.capacity * quote + index


@inlined
def tree_of(state: State, slot: int) -> int:
    """The quote whose trees hold the window."""
    return exits_on(window_at(state, slot).side) if state.has_ask_trees else BID


@inlined
def is_in_tree(state: State, quote: int, slot: int) -> bool:
    return is_open(state, slot) and tree_of(state, slot) == quote


@inlined
def chain(state: State, head: int, tail: int, slot: int, at: int) -> tuple[int, int]:
    """End a window on the tile's bar `at`, and add it to a chain. Returns the chain's ends."""
    ended = slot_at(state, slot)
    ended.at = at
    ended.next = NO_SLOT
    state.live -= 1
    if tail == NO_SLOT:
        return slot, slot
    slot_at(state, tail).next = slot
    return head, slot
