"""A symbol's state as consecutive bytes: a `KeptState`, its open `Window`s, its `Past` values."""

from streamlabel.kernel.find import open_windows
from streamlabel.kernel.find.open_windows import NO_ROW, OPEN, SLOT_BYTES
from streamlabel.kernel.interruptions import forget
from streamlabel.kernel.layout import KeptState, Past, State, Window
from streamlabel.kernel.rules.volatility import PAST_BYTES, memorize
from streamlabel.kernel.runtime.jit import brief, routine
from streamlabel.kernel.runtime.memory import ints_at, move_bytes, record_at, record_in

_STATE_BYTES = KeptState.dtype.itemsize
_WINDOW_BYTES = Window.dtype.itemsize


@routine
def _copy_newest(state: State, target: int, count: int) -> None:
    slot = state.used
    while count:
        slot -= 1
        if open_windows.slot_at(state, slot).at == OPEN:
            count -= 1
            source = state.slots + slot * SLOT_BYTES
            move_bytes(target + count * _WINDOW_BYTES, source, _WINDOW_BYTES)


@brief
def copy_newest_windows(symbol: int, target: int, count: int) -> None:
    """Copy the newest `count` of the symbol's open windows, oldest first."""
    state = record_at(symbol, State)
    _copy_newest(state, target, min(count, state.live))


@brief
def pack(symbol: int, target: int, room: int) -> int:
    """Copy what a symbol keeps to `target` if it fits. Returns its size either way."""
    state = record_at(symbol, State)
    past_at = _STATE_BYTES + state.live * _WINDOW_BYTES
    past_bytes = state.remembered * PAST_BYTES
    if past_at + past_bytes <= room:
        move_bytes(target, symbol, _STATE_BYTES)
        _copy_newest(state, target + _STATE_BYTES, state.live)
        move_bytes(target + past_at, state.past + state.oldest * PAST_BYTES, past_bytes)
    return past_at + past_bytes


@brief
def unpack(symbol: int, source: int, tally: int) -> None:
    """Replace a symbol's state by a packed one, and keep the tally. Source 0 just frees it."""
    state = record_at(symbol, State)
    ints_at(tally, 1)[0] -= state.live
    forget(state)
    if source == 0:
        return
    move_bytes(symbol, source, _STATE_BYTES)
    live = state.live
    remembered = state.remembered
    state.live = 0
    state.remembered = 0
    open_windows.make_room(state, live)
    source += _STATE_BYTES
    for slot in range(live):
        open_windows.append(state, NO_ROW)
        move_bytes(state.slots + slot * SLOT_BYTES, source + slot * _WINDOW_BYTES, _WINDOW_BYTES)
    open_windows.reindex(state, 0, live)
    ints_at(tally, 1)[0] += live
    for age in range(remembered):
        past = record_in(source + live * _WINDOW_BYTES, Past, age, remembered)
        memorize(state, past.time, past.value)
