"""The kernel's entry points for one symbol at a time. `work` and `symbol` are addresses."""

import math

import numpy as np
from numba import types

from streamlabel.kernel.advance import advance
from streamlabel.kernel.find import open_windows as book
from streamlabel.kernel.layout import MISSING, STATE, WORK
from streamlabel.kernel.rules import weights
from streamlabel.kernel.rules.admission import ACCEPTED, NOT_FINITE, verdict
from streamlabel.kernel.rules.barriers import choose_events, open_windows, tell_apart
from streamlabel.kernel.runtime.boxing import OBJECT, append_label
from streamlabel.kernel.runtime.jit import brief, inlined
from streamlabel.kernel.runtime.memory import Record, cells_at, record_at
from streamlabel.schema import Label

#: `step` has not taken the bar, because its labels might not fit the output.
NEEDS_ROOM = -1
#: `step` has taken the bar, and its "labels" are censored windows.
CENSORED = -2
_MAYBE = types.optional(types.f8)
STEP_SIGNATURE = (
    *(types.i8, types.i8, OBJECT, OBJECT, OBJECT, types.i8, types.f8, *[_MAYBE] * 4),
    *(types.optional(types.i8), *[_MAYBE] * 3, types.b1, types.b1),
)

OPENED, WARMING_UP, SAME_SIGNAL, TOO_MANY = range(4)
MAX_SIGNALS_PER_BAR = 100


@inlined
def _on_latest_bar(state: Record, back: int) -> bool:
    """Whether the window so many back from the newest opened on the latest bar."""
    slot = state.used - 1 - back
    return bool(slot >= 0 and book.slot_at(state, slot).number == state.bars - 1)


@inlined
def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value + 0.0


@inlined
def _is_nan(value: float | None) -> bool:
    return value is not None and math.isnan(value)


@brief
def step(
    work_address: int,
    symbol: int,
    labels: list[Label],
    makers: object,
    name: str,
    time: int,
    close: float,
    first: float | None,
    high: float | None,
    low: float | None,
    volume: float | None,
    seq: int | None,
    split: float | None,
    dividend: float | None,
    side: float | None,
    opens: bool,
    same_stamp: bool,
) -> int:
    """Take one bar. Appends its labels to the list, and returns its verdict or one of the above.

    `job.opened` becomes the `nth` of the window that the bar opened, or -1.
    """
    work, state = record_at(work_address, WORK, 0), record_at(symbol, STATE, 0)
    job, bars = work.job, work.bars
    job.opened, job.symbol = -1, symbol
    if _is_nan(first) or _is_nan(high) or _is_nan(low):
        return NOT_FINITE
    bars.time[0], bars.seq[0] = time, MISSING if seq is None else seq + 0
    bars.open[0], bars.high[0], bars.low[0] = _or_nan(first), _or_nan(high), _or_nan(low)
    bars.close[0], bars.volume[0], bars.side[0] = close, _or_nan(volume), _or_nan(side)
    bars.split[0], bars.dividend[0] = _or_nan(split), _or_nan(dividend)
    bars.profit[0] = bars.stop[0] = math.nan
    bars.horizon_bars[0] = bars.horizon_time[0] = MISSING
    fault = verdict(work.rules, state, bars, 0, same_stamp)
    if fault != ACCEPTED:
        return fault
    if state.live > job.capacity:
        return NEEDS_ROOM
    job.rows, job.censored, job.first_number = 0, 0, state.bars
    advance(work, state, 1, opens)
    opened = _on_latest_bar(state, 0)
    job.opened = state.sharing_start - 1 if opened else -1
    _, rows, stride, _ = job.output_table[0]
    for row in range(job.rows - opened):  # the new window has reserved the last row
        if not append_label(labels, makers, name, rows + row * stride, work.rules.weights != 0):
            raise MemoryError
    return CENSORED if job.censored else ACCEPTED


@brief
def open_on_signal(
    work_address: int,
    symbol: int,
    side: float,
    profit: float,
    stop: float,
    horizon_bars: int,
    horizon_time: int,
) -> int:
    """Open a window on the symbol's latest bar, as if that bar had carried the signal."""
    work, state = record_at(work_address, WORK, 0), record_at(symbol, STATE, 0)
    bars, fresh = work.bars, work.fresh
    bars.time[0], bars.close[0] = state.time, state.close
    bars.volatility[0], bars.side[0] = state.volatility, side
    bars.profit[0], bars.stop[0] = profit, stop
    bars.horizon_bars[0], bars.horizon_time[0] = horizon_bars, horizon_time
    if choose_events(work.rules, state, bars, 1, fresh) == 0:
        return WARMING_UP
    open_windows(work.rules, bars, state.bars - 1, fresh, 1)
    earlier = 0
    while _on_latest_bar(state, earlier):
        held = book.slot_at(state, state.used - 1 - earlier)
        if (
            held.side == fresh.side[0]
            and held.profit == fresh.profit[0]
            and held.stop == fresh.stop[0]
            and held.last_bar == fresh.last_bar[0]
            and held.last_time == fresh.last_time[0]
        ):
            return SAME_SIGNAL
        earlier += 1
    if earlier >= MAX_SIGNALS_PER_BAR:
        return TOO_MANY
    tell_apart(state, bars, fresh, 1)
    bars.share[0], bars.share_rest[0] = state.share, state.share_rest
    bars.gain[0], bars.gain_rest[0] = state.gain, state.gain_rest
    weights.note_totals(fresh, 0, bars, 0)
    fresh.at[0] = 1
    book.carry(state, fresh, 1, 1, 0)
    cells_at(work.job.tally, np.int64)[0] += 1
    work.job.opened = -1
    return OPENED
