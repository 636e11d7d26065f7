"""A symbol's state as consecutive words: a `KeptState`, then its open windows and its queues.

Each of those is a count, then that many records. A window has the words that its rules use.
"""

from streamlabel.kernel.find import open_windows, trail_tree
from streamlabel.kernel.find.restatements import restate_window
from streamlabel.kernel.find.slots import NO_ROW, is_open, window_at
from streamlabel.kernel.interruptions import forget
from streamlabel.kernel.layout import KeptState, Queue, RulesRecord, State, WindowRecord, Work
from streamlabel.kernel.one_bar import SPARE_ROWS
from streamlabel.kernel.rules.indicators import RECENT_BYTES, RUNNING_BYTES
from streamlabel.kernel.rules.misprints import BAR_BYTES
from streamlabel.kernel.rules.volatility import PAST_BYTES
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import brief, routine
from streamlabel.kernel.runtime.memory import address_in, ints_at, move_bytes, record_at
from streamlabel.kernel.runtime.records import WORD
from streamlabel.kernel.waiting import SIGNAL_BYTES, index_all

_STATE_BYTES = KeptState.dtype.itemsize
_WINDOW_BYTES = WindowRecord.dtype.itemsize


@routine
def _copy_newest(rules: RulesRecord, state: State, target: int, stride: int, count: int) -> None:
    slot = state.used
    while count:
        slot -= 1
        if is_open(state, slot):
            count -= 1
            if rules.follows:
                trail_tree.catch_up(rules, state, slot)
            restate_window(rules, state, slot)
            source = address_in(window_at(state, slot))
            move_bytes(target + count * stride, source, rules.window_words * WORD)


@brief
def copy_newest_windows(work: int, symbol: int, target: int, count: int) -> None:
    """Copy the newest `count` of the symbol's open windows into whole records, oldest first."""
    state = record_at(symbol, State)
    _copy_newest(record_at(work, Work).rules, state, target, _WINDOW_BYTES, min(count, state.live))


@brief
def count_states(states: int, symbols: int, seen: int, held: int) -> None:
    """For each address, or 0: the bars that it has had, and the rows of output that it may add."""
    for symbol in range(symbols):
        address = ints_at(states, symbols)[symbol]
        if address:
            state = record_at(address, State)
            ints_at(seen, symbols)[symbol] = state.seen + state.suspect.length
            rows = state.live + state.waiting.length + SPARE_ROWS * state.suspect.length
            ints_at(held, symbols)[symbol] = rows


@routine
def _pack_queue(queue: Queue, size: int, target: int) -> int:
    ints_at(target, 1)[0] = queue.length
    move_bytes(target + WORD, queue.address + queue.oldest * size, queue.length * size)
    return target + WORD + queue.length * size


@routine
def _unpack_queue(queue: Queue, size: int, source: int) -> int:
    length = ints_at(source, 1)[0]
    if length:
        queues.reserve(queue, length, size)
        move_bytes(queue.address, source + WORD, length * size)
        queue.length = length
    return source + WORD + length * size


@brief
def pack(work: int, symbol: int, target: int, room: int) -> int:
    """Copy what a symbol keeps to `target` if it fits. Returns its size either way."""
    rules = record_at(work, Work).rules
    state = record_at(symbol, State)
    window_bytes = rules.window_words * WORD
    size = _STATE_BYTES + 6 * WORD + state.live * window_bytes
    size += state.past.length * PAST_BYTES + state.recent.length * RECENT_BYTES
    size += state.running.length * RUNNING_BYTES + state.waiting.length * SIGNAL_BYTES
    size += state.suspect.length * BAR_BYTES
    if size <= room:
        move_bytes(target, symbol, _STATE_BYTES)
        target += _STATE_BYTES
        ints_at(target, 1)[0] = state.live
        _copy_newest(rules, state, target + WORD, window_bytes, state.live)
        target += WORD + state.live * window_bytes
        target = _pack_queue(state.past, PAST_BYTES, target)
        target = _pack_queue(state.recent, RECENT_BYTES, target)
        target = _pack_queue(state.running, RUNNING_BYTES, target)
        target = _pack_queue(state.waiting, SIGNAL_BYTES, target)
        _pack_queue(state.suspect, BAR_BYTES, target)
    return size


@brief
def unpack(work_address: int, symbol: int, source: int) -> None:
    """Replace a symbol's state by a packed one, and keep the tally. Source 0 just frees it."""
    work = record_at(work_address, Work)
    rules = work.rules
    state = record_at(symbol, State)
    tally = ints_at(work.job.tally, 1)
    tally[0] -= state.live
    forget(state)
    if source == 0:
        return
    move_bytes(symbol, source, _STATE_BYTES)
    source += _STATE_BYTES
    live = ints_at(source, 1)[0]
    source += WORD
    state.live = 0
    open_windows.make_room(rules, state, live)
    for _ in range(live):
        slot = open_windows.append(state, NO_ROW)
        move_bytes(address_in(window_at(state, slot)), source, rules.window_words * WORD)
        source += rules.window_words * WORD
    open_windows.reindex(rules, state, 0, live)
    tally[0] += live
    source = _unpack_queue(state.past, PAST_BYTES, source)
    source = _unpack_queue(state.recent, RECENT_BYTES, source)
    source = _unpack_queue(state.running, RUNNING_BYTES, source)
    source = _unpack_queue(state.waiting, SIGNAL_BYTES, source)
    _unpack_queue(state.suspect, BAR_BYTES, source)
    if state.waiting.length > 2:  # they may be a heap, and not in order
        index_all(state)
