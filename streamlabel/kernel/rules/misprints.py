"""Which bars are misprints. Nothing here changes a symbol's state.

A bar is a *suspect* if one of its prices is more than the factor `misprint` away from the close
before it. It is a *misprint* if that price is as far, in the same direction, from the close after
it too. Both closes are first put in the suspect's terms, so a split is no move. On a bar that
starts a symbol afresh, its own open stands in for the close before.
"""

from streamlabel.kernel.layout import Bar, Bars, Rules, State, Work
from streamlabel.kernel.rules import clock
from streamlabel.kernel.rules.actions import before_actions, restated
from streamlabel.kernel.rules.arithmetic import larger, smaller
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import record_at
from streamlabel.schema import MISSING

BAR_BYTES = Bar.dtype.itemsize


@inlined
def suspect_of(state: State) -> Bar:
    """The bar that waits for the next. The symbol must have one."""
    return record_at(queues.item(state.suspect, 0, BAR_BYTES), Bar)


@inlined
def _is_far(factor: float, bars: Bars, i: int, close: float) -> bool:
    top = larger(bars.high[i], larger(bars.low[i], larger(bars.open[i], bars.close[i])))
    bottom = smaller(bars.low[i], smaller(bars.high[i], smaller(bars.open[i], bars.close[i])))
    return (top > close * factor) | (bottom * factor < close)


@inlined
def is_suspect(work: Work, state: State, i: int) -> bool:
    """Whether the tile's bar `i` is one, as it follows the symbol's latest."""
    rules = work.rules
    bars = work.bars
    before = state.close
    if work.job.has_more:
        if bars.final[i] > 0:  # no close will come after it
            return False
        before = restated(before, bars.split[i], bars.dividend[i], bars.roll[i])
    if clock.starts_afresh(rules, state, bars.time[i]):
        before = bars.open[i]
    return rules.misprint != 0 and _is_far(rules.misprint, bars, i, before)


@routine
def bars_until_suspect(rules: Rules, bars: Bars, count: int) -> int:
    """How many of the first `count` bars come before the next that may be a suspect.

    None but the first may have a split, a dividend or a roll, or start the symbol afresh.
    """
    factor = rules.misprint
    far = 0
    for i in range(1, count if factor else 0):  # mostly none is, which vector lanes find quickly
        far += _is_far(factor, bars, i, bars.close[i - 1])
    for i in range(1, count if far else 0):
        if _is_far(factor, bars, i, bars.close[i - 1]):
            return i
    return count


@routine
def any_far_from_open(rules: Rules, bars: Bars, count: int) -> bool:
    """Whether one of the bars would be a suspect if it started the symbol afresh."""
    far = 0
    for i in range(count if rules.misprint else 0):
        far += _is_far(rules.misprint, bars, i, bars.open[i])
    return far != 0


@inlined
def replaces_suspect(state: State, bars: Bars, i: int) -> bool:
    """Whether the bar is another version of the suspect: it has its stamp, and no higher `seq`."""
    suspect = suspect_of(state)
    return bars.time[i] == suspect.time and (suspect.seq == MISSING or bars.seq[i] <= suspect.seq)


@inlined
def _close_before_suspect(rules: Rules, state: State) -> float:
    suspect = suspect_of(state)
    if clock.starts_afresh(rules, state, suspect.time):
        return suspect.open
    return restated(state.close, suspect.split, suspect.dividend, suspect.roll)


@routine
def shows_misprint(rules: Rules, state: State, bars: Bars, i: int) -> bool:
    """Whether the suspect is a misprint, if this is the bar after it."""
    suspect = suspect_of(state)
    top = larger(suspect.high, larger(suspect.low, larger(suspect.open, suspect.close)))
    bottom = smaller(suspect.low, smaller(suspect.high, smaller(suspect.open, suspect.close)))
    before = _close_before_suspect(rules, state)
    after = before_actions(bars.close[i], bars, i)
    factor = rules.misprint
    return top > max(before, after) * factor or bottom * factor < min(before, after)


@inlined
def close_before(rules: Rules, state: State, bars: Bars, i: int) -> float:
    """The last true close before this bar, in the terms of the bar before it."""
    if not state.suspect.length or replaces_suspect(state, bars, i):
        return state.close
    if shows_misprint(rules, state, bars, i):
        return _close_before_suspect(rules, state)
    return suspect_of(state).close
