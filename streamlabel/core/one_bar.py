"""The kernel's entry points for one symbol at a time. `work` and `symbol` are addresses."""

import math

from streamlabel.core import book, weights
from streamlabel.core.admission import ACCEPTED, verdict
from streamlabel.core.jit import brief, inlined
from streamlabel.core.kernel import advance
from streamlabel.core.layout import MISSING, STATE, WORK
from streamlabel.core.memory import Record, record_at
from streamlabel.core.rules import choose_events, open_windows, tell_apart

#: `step` has not taken the bar, because its labels might not fit the output.
NEEDS_ROOM = -100
#: Added to the count of rows when some of them are censored windows.
SOME_CENSORED = 2**40

OPENED, WARMING_UP, SAME_SIGNAL, TOO_MANY = range(4)
MAX_SIGNALS_PER_BAR = 100


@inlined
def _on_latest_bar(state: Record, back: int) -> bool:
    """Whether the window so many back from the newest opened on the latest bar."""
    slot = state.used - 1 - back
    return bool(slot >= 0 and book.slot_at(state, slot).number == state.bars - 1)


@brief
def step(
    work_address: int,
    symbol: int,
    time: int,
    seq: int,
    close: float,
    first: float,
    high: float,
    low: float,
    volume: float,
    split: float,
    dividend: float,
    side: float,
    opens: int,
    same_stamp: int,
) -> int:
    """Take one bar. Returns how many rows it wrote, or minus the verdict that kept it out.

    `job.opened` becomes the `nth` of the window that the bar opened, or -1.
    """
    work, state = record_at(work_address, WORK, 0), record_at(symbol, STATE, 0)
    job, bars = work.job, work.bars
    bars.time[0], bars.seq[0], bars.close[0], bars.volume[0] = time, seq, close, volume
    bars.open[0], bars.high[0], bars.low[0] = first, high, low
    bars.split[0], bars.dividend[0], bars.side[0] = split, dividend, side
    bars.profit[0] = bars.stop[0] = math.nan
    bars.horizon_bars[0] = bars.horizon_time[0] = MISSING
    fault = verdict(work.rules, state, bars, 0, same_stamp != 0)
    if fault != ACCEPTED:
        return -fault
    carried: int = state.live
    if carried > job.capacity:
        return NEEDS_ROOM
    job.rows, job.censored, job.first_number = 0, 0, state.bars
    advance(work, state, 1, opens != 0)
    # A window opened by this bar has reserved the last row.
    opened = _on_latest_bar(state, 0)
    job.opened = state.sharing_start - 1 if opened else -1
    return int(job.rows - opened + (SOME_CENSORED if job.censored else 0))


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
    work.job.open_count += 1
    return OPENED
