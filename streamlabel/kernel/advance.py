"""The one resumable kernel. Every interface ends up in `advance`.

All arithmetic on a window depends only on its own bars and on running state, never on where the
tiles were cut. That is why labels agree to the bit however the bars arrive.
"""

import math

from streamlabel.kernel import interruptions
from streamlabel.kernel.find import open_windows
from streamlabel.kernel.find.search import find_ends
from streamlabel.kernel.layout import State, Work
from streamlabel.kernel.rules import prices, volatility, weights
from streamlabel.kernel.rules.admission import remember
from streamlabel.kernel.rules.barriers import set_up_windows
from streamlabel.kernel.rules.events import choose_events, tell_apart
from streamlabel.kernel.runtime.jit import routine
from streamlabel.kernel.settle import LABELLED, settle_chain, settle_fresh


@routine
def advance(work: Work, state: State, count: int, opens: bool) -> None:
    """Take in the first `count` of `work.bars`, all admitted, and write the labels they resolve.

    1. What stands before the first bar is applied: a pause, missing bars, a split or a dividend.
       Callers cut tiles so that no later bar has any of these.
    2. Volatility runs over the bars, and events choose those that open a window.
    3. Each window's last bar is found: in the tree if it was open, by `search` if it is fresh.
    4. Windows that have ended become labels, and the other fresh ones join the open ones.
    """
    rules = work.rules
    bars = work.bars
    fresh = work.fresh

    # 1.
    if state.seen:
        interruptions.apply(work, state)

    # 2.
    prices.complete_bars(rules, bars, count, state.close if state.bars else math.nan)
    volatility.estimate(rules, state, bars, count)
    windows = choose_events(rules, state, bars, count, fresh)
    tell_apart(state, bars, fresh, windows)
    if not opens:
        windows = 0
    set_up_windows(work, state, bars, windows, 0)

    # 3.
    if rules.close_only:
        prices.keep_closes_only(bars, count)
    carried = state.live
    ended = open_windows.take_ended(state, bars, count)
    if count > 1:
        find_ends(work, state.bars, count, windows)
    else:
        fresh.at[0] = count
    if rules.weights:
        weights.accumulate(work, state, count, carried, ended, windows)

    # 4.
    settle_chain(work, state, ended, LABELLED)
    settle_fresh(work, state, windows, count)
    state.bars += count
    state.seen += count
    remember(state, bars, count - 1)
