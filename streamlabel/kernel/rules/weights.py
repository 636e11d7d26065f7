"""Sample weights, as differences of running totals, so that each label costs the same.

For every bar, with c windows open during it, `share` grows by 1 / c and `gain` by the bar's return
over c. A window notes both totals at entry.
"""

import math

from streamlabel.kernel.find.open_windows import NO_SLOT, slot_at
from streamlabel.kernel.layout import SIMPLE
from streamlabel.kernel.rules.arithmetic import add_exactly
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Record


@routine
def accumulate(
    work: Record, state: Record, count: int, carried: int, ended: int, windows: int
) -> None:
    """Run the totals over a tile. `carried` windows were open before it; `ended` is their chain."""
    bars, fresh = work.bars, work.fresh
    for i in range(count):
        bars.ending[i] = 0
    while ended != NO_SLOT:
        bars.ending[slot_at(state, ended).at] += 1
        ended = slot_at(state, ended).next
    for k in range(windows):
        bars.ending[fresh.at[k]] += 1
        bars.ending[fresh.opened[k]] -= 1
    share, share_rest, gain, gain_rest = state.share, state.share_rest, state.gain, state.gain_rest
    concurrent, simple = carried, work.rules.returns == SIMPLE
    for i in range(count):
        if concurrent:
            # Log returns, since only they add up over bars.
            step = math.log1p(max(bars.change[i], _NEAR_TOTAL_LOSS)) if simple else bars.change[i]
            share, share_rest = add_exactly(share, share_rest, 1.0 / concurrent)
            gain, gain_rest = add_exactly(gain, gain_rest, step / concurrent)
        bars.share[i], bars.share_rest[i] = share, share_rest
        bars.gain[i], bars.gain_rest[i] = gain, gain_rest
        concurrent -= bars.ending[i]
    state.share, state.share_rest, state.gain, state.gain_rest = share, share_rest, gain, gain_rest
    for k in range(windows):
        note_totals(fresh, k, bars, fresh.opened[k])


# A return that rounds to -1 would leave the total infinite for good.
_NEAR_TOTAL_LOSS = -1.0 + 2.0**-53


@inlined
def note_totals(windows: Record, k: int, bars: Record, i: int) -> None:
    windows.share[k], windows.share_rest[k] = bars.share[i], bars.share_rest[i]
    windows.gain[k], windows.gain_rest[k] = bars.gain[i], bars.gain_rest[i]


@routine
def weigh(bars: Record, windows: Record, count: int) -> None:
    for k in range(count):
        i = windows.at[k]
        share = (bars.share[i] - windows.share[k]) + (bars.share_rest[i] - windows.share_rest[k])
        gain = (bars.gain[i] - windows.gain[k]) + (bars.gain_rest[i] - windows.gain_rest[k])
        windows.uniqueness[k], windows.attribution[k] = share / windows.bars[k], abs(gain)


@routine
def rescale(state: Record, factor: float) -> None:
    """Restate the gains in the new shares, where they are differences of prices."""
    for slot in range(state.used):
        window = slot_at(state, slot)
        so_far = (state.gain - window.gain) + (state.gain_rest - window.gain_rest)
        window.gain, window.gain_rest = -so_far * factor, 0.0
    state.gain = state.gain_rest = 0.0
