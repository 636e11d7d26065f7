"""A symbol's signals that wait for their bar. They leave by time, then in the order they came.

Most come in order, and then `State.waiting` is a plain queue whose last few are searched for a
repeat. Once one comes out of order, or many share a stamp, the queue serves as a binary heap, which
a sorted queue already is, and a hash table of copies finds the repeats. Either way, n signals cost
at most n log(n).
"""

import math

import numpy as np

from streamlabel.kernel.layout import NEVER, BarRecord, State
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import (
    address_in,
    allocate,
    floats_of,
    move_bytes,
    record_at,
    record_in,
    release,
    words_of,
)
from streamlabel.schema import BAR, TERMS

SIGNAL_BYTES = BarRecord.dtype.itemsize
_FLOAT_TERMS = tuple(BarRecord.word(name) for name in TERMS if BAR[name].is_float)
_LONGEST_SEARCH = 16
#: In place of a copy's `seq`: the place was never used; its signal has entered.
_UNUSED, _ENTERED = 0, -1
#: 2**64 over the golden ratio, the multiplier of Fibonacci hashing.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _at(state: State, index: int) -> BarRecord:
    return record_at(queues.item(state.waiting, index, SIGNAL_BYTES), BarRecord)


@inlined
def _copy(target: BarRecord, source: BarRecord) -> None:
    move_bytes(address_in(target), address_in(source), SIGNAL_BYTES)


@inlined
def first(state: State) -> BarRecord:
    return _at(state, 0)


@inlined
def next_time(state: State) -> int:
    return first(state).time if state.waiting.length else NEVER


@routine
def holds(state: State, signal: BarRecord) -> bool:
    """Whether one with this time and these terms waits. Ask before you `add` it."""
    length = state.waiting.length
    for index in range(-1 if state.copies else length - 1, -1, -1):
        other = _at(state, index)
        if other.time < signal.time:
            break
        if other.time > signal.time or length - index > _LONGEST_SEARCH:
            index_all(state)
            break
        if _equals(other, signal):
            return True
    return state.copies != 0 and _find_copy(state, signal).seq > 0


@routine
def add(state: State, signal: BarRecord) -> None:
    index = state.waiting.length
    if state.copies:
        if 4 * state.copies_used >= 3 * state.copy_capacity:
            index_all(state)
        _add_copy(state, signal)
    queues.push(state.waiting, SIGNAL_BYTES)
    while state.copies and index and _precedes(signal, _at(state, (index - 1) >> 1)):
        _copy(_at(state, index), _at(state, (index - 1) >> 1))
        index = (index - 1) >> 1
    _copy(_at(state, index), signal)


@inlined
def make_room(state: State, more: int) -> None:
    if more:
        queues.reserve(state.waiting, state.waiting.length + more, SIGNAL_BYTES)


@routine
def drop_first(state: State) -> None:
    if not state.copies:
        queues.drop(state.waiting, 1)
        return
    _find_copy(state, first(state)).seq = _ENTERED
    length = state.waiting.length - 1
    last = _at(state, length)
    index = 0
    while 2 * index + 1 < length:
        child = 2 * index + 1
        child += child + 1 < length and _precedes(_at(state, child + 1), _at(state, child))
        if _precedes(last, _at(state, child)):
            break
        _copy(_at(state, index), _at(state, child))
        index = child
    _copy(_at(state, index), last)
    state.waiting.length = length
    if not length:
        release(state.copies)
        state.copies = 0


@routine
def index_all(state: State) -> None:
    """Make the hash table afresh, at most half full."""
    capacity = 16
    while capacity < 2 * state.waiting.length + 2:
        capacity *= 2
    copies = allocate(capacity * SIGNAL_BYTES)
    release(state.copies)
    state.copies = copies
    state.copy_capacity = capacity
    state.copies_used = 0
    for place in range(capacity):
        record_in(copies, BarRecord, place, capacity).seq = _UNUSED
    for index in range(state.waiting.length):
        _add_copy(state, _at(state, index))


@inlined
def _add_copy(state: State, signal: BarRecord) -> None:
    copy = _find_copy(state, signal)
    state.copies_used += copy.seq == _UNUSED
    _copy(copy, signal)


@routine
def _find_copy(state: State, signal: BarRecord) -> BarRecord:
    """The copy of an equal signal, or else the unused place for one."""
    place = _mix(_mix(0, signal.time), signal.horizon)
    for word in _FLOAT_TERMS:  # equal zeros and NaNs may differ in their bits
        place = _mix(place, words_of(signal)[word] if abs(floats_of(signal)[word]) > 0 else 0)
    while True:
        place &= state.copy_capacity - 1
        copy = record_in(state.copies, BarRecord, place, state.copy_capacity)
        if copy.seq == _UNUSED or _equals(copy, signal):
            return copy
        place += 1


@inlined
def _mix(digest: int, word: int) -> int:
    product = np.int64(np.uint64(digest ^ word ^ (word >> 32)) * _MULTIPLIER)
    return int(product ^ (product >> 32))


@inlined
def _precedes(a: BarRecord, b: BarRecord) -> bool:
    return a.time < b.time or (a.time == b.time and a.seq < b.seq)


@inlined
def same(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))


@routine
def _equals(a: BarRecord, b: BarRecord) -> bool:
    is_equal = a.time == b.time and a.horizon == b.horizon
    for word in _FLOAT_TERMS:
        is_equal &= same(floats_of(a)[word], floats_of(b)[word])
    return is_equal
