"""Sample weights, as differences of running totals, so that each label costs the same.

For every bar, with c windows open during it, `share` grows by 1 / c and `gain` by the bar's return
over c. A window notes both totals at entry.
"""

import math

from streamlabel.kernel.find.slots import NO_SLOT, slot_at, window_at
from streamlabel.kernel.layout import SIMPLE, Bars, State, Windows, Work
from streamlabel.kernel.rules.arithmetic import add_exactly
from streamlabel.kernel.runtime.jit import inlined, routine

# A return that rounds to -1 would leave the total infinite for good.
_NEAR_TOTAL_LOSS = -1.0 + 2.0**-53


@routine
def accumulate(
    work: Work, state: State, count: int, carried: int, ended: int, windows: int
) -> None:
    """Run the totals over a tile. `carried` windows were open before it; `ended` is their chain."""
    bars = work.bars
    fresh = work.fresh
    for i in range(count):
        bars.ending[i] = 0
    while ended != NO_SLOT:
        bars.ending[slot_at(state, ended).at] += 1
        ended = slot_at(state, ended).next
    for k in range(windows):
        bars.ending[fresh.at[k]] += 1
        bars.ending[fresh.opened[k]] -= 1

    share = state.share
    share_rest = state.share_rest
    gain = state.gain
    gain_rest = state.gain_rest
    concurrent = carried
    is_simple = work.rules.returns == SIMPLE
    for i in range(count):
        if concurrent:
            step = bars.change[i]
            if is_simple:  # only log returns add up over bars
                step = math.log1p(max(step, _NEAR_TOTAL_LOSS))
            share, share_rest = add_exactly(share, share_rest, 1.0 / concurrent)
            gain, gain_rest = add_exactly(gain, gain_rest, step / concurrent)
        bars.share[i] = share
        bars.share_rest[i] = share_rest
        bars.gain[i] = gain
        bars.gain_rest[i] = gain_rest
        concurrent -= bars.ending[i]
    state.share = share
    state.share_rest = share_rest
    state.gain = gain
    state.gain_rest = gain_rest
    note_totals(bars, fresh, windows)


@routine
def note_totals(bars: Bars, fresh: Windows, count: int) -> None:
    for k in range(count):
        i = fresh.opened[k]
        fresh.share[k] = bars.share[i]
        fresh.share_rest[k] = bars.share_rest[i]
        fresh.gain[k] = bars.gain[i]
        fresh.gain_rest[k] = bars.gain_rest[i]


@inlined
def recall_totals(state: State, latest: Bars) -> None:
    """Give the first of `latest` the totals of the symbol's latest bar."""
    latest.share[0] = state.share
    latest.share_rest[0] = state.share_rest
    latest.gain[0] = state.gain
    latest.gain_rest[0] = state.gain_rest


@routine
def weigh(bars: Bars, windows: Windows, count: int) -> None:
    for k in range(count):
        i = windows.at[k]
        share = (bars.share[i] - windows.share[k]) + (bars.share_rest[i] - windows.share_rest[k])
        gain = (bars.gain[i] - windows.gain[k]) + (bars.gain_rest[i] - windows.gain_rest[k])
        windows.uniqueness[k] = share / windows.bars[k]
        windows.attribution[k] = abs(gain)


@routine
def rescale(state: State, factor: float) -> None:
    """Restate the gains in the new shares, where they are differences of prices."""
    for slot in range(state.used):
        window = window_at(state, slot)
        so_far = (state.gain - window.gain) + (state.gain_rest - window.gain_rest)
        window.gain = -so_far * factor
        window.gain_rest = 0.0
    state.gain = 0.0
    state.gain_rest = 0.0
