"""With `every`: gathers fine bars into periods, on whose bars volatility and events run."""

import math

from streamlabel.kernel import latest, signals
from streamlabel.kernel.derive import find_events
from streamlabel.kernel.layout import State, Work
from streamlabel.kernel.rules import clock, prices
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.rules.entries import set_up_windows
from streamlabel.kernel.runtime.jit import routine
from streamlabel.kernel.runtime.memory import floats_at
from streamlabel.schema import MISSING


@routine
def gather(work: Work, state: State, count: int) -> None:
    """Add a tile of completed bars, which all lie in one period."""
    bars = work.bars
    if state.period_bars == 0:
        state.previous_time = latest.counted_bar(state).time if state.bars else MISSING
        state.period_last = clock.period_last(work.rules, state.part, bars.time[0])
    if state.period_bars == 0 or state.has_break:  # what came before a hole is left out
        state.period_has_break = state.has_break
        state.period_previous = bars.previous[0]
        state.period_open = bars.open[0]
        state.period_top = -math.inf
        state.period_bottom = math.inf
        state.period_volume = math.nan
    top = state.period_top
    bottom = state.period_bottom
    volume = state.period_volume
    for i in range(count):
        top = larger(bars.top[i], top)
        bottom = smaller(bars.bottom[i], bottom)
        if not math.isnan(bars.volume[i]):
            volume = bars.volume[i] if math.isnan(volume) else volume + bars.volume[i]
        bars.estimate[i] = math.nan
    state.period_top = top
    state.period_bottom = bottom
    state.period_volume = volume
    state.period_bars += count


@routine
def finish(work: Work, state: State) -> None:
    """The latest bar was its period's last: windows time out on it, and open at its close."""
    job = work.job
    latest.expire(work, state, state.periods, MISSING)
    state.periods += 1
    state.period_bars = 0

    bar = latest.recall(work, state)
    bar.open[0] = state.period_open
    bar.high[0] = state.period_top
    bar.low[0] = state.period_bottom
    bar.volume[0] = state.period_volume
    prices.complete_bars(work.rules, bar, 1, state.period_previous)
    windows = find_events(work, state, bar, 1, state.period_has_break != 0)
    if job.period_estimates:
        position = state.seen - 1 - state.outside + job.to_position
        floats_at(job.period_estimates, job.source_rows)[position] = state.estimate
    if windows:
        set_up_windows(work, state, bar, 1, 1, True)
        latest.carry_fresh(work, state)
    signals.enter_those_due(work, state)


@routine
def rescale(state: State, factor: float, shift: float, split: float) -> None:
    state.period_previous = state.period_previous * factor - shift
    state.period_open = state.period_open * factor - shift
    state.period_top = state.period_top * factor - shift
    state.period_bottom = state.period_bottom * factor - shift
    if not math.isnan(split):
        state.period_volume *= split
