"""From bars to the events among them, by way of returns, volatility and indicators."""

from streamlabel.kernel.layout import Bars, State, Work
from streamlabel.kernel.rules import indicators, volatility
from streamlabel.kernel.rules.arithmetic import change
from streamlabel.kernel.rules.events import choose_events, tell_apart
from streamlabel.kernel.runtime.jit import usual


@usual
def find_events(work: Work, state: State, bars: Bars, count: int, has_break: bool) -> int:
    """For completed bars. Lists in `fresh.opened` those that open a window, and returns how many.

    No return spans a night or a hole: after such a break the first bar moves from its own open.
    """
    rules = work.rules
    whole_change = bars.change[0]
    if has_break:
        bars.previous[0] = bars.open[0]
        bars.change[0] = change(rules.returns, bars.open[0], bars.close[0])
    if rules.every or not work.job.is_variant:  # each gathers its own periods
        volatility.estimate(rules, state, bars, count)
    state.estimate = bars.estimate[count - 1]
    if rules.indicator_count:
        indicators.compute(rules, state, bars, count)
    windows = choose_events(rules, state, bars, count, work.fresh)
    tell_apart(state, bars, work.fresh, windows)
    bars.change[0] = whole_change  # a window that is held overnight earns it
    return windows if work.job.opens else 0
