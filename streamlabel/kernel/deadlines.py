"""What the passing of time does: deadlines, the end of a period or session, bars that never came.

The next bar and the clock both come here, so a clock brings labels sooner and never changes them.
"""

from streamlabel.kernel import latest, periods
from streamlabel.kernel.find import open_windows, tree
from streamlabel.kernel.layout import GAP, IDLE, NEVER, State, Work
from streamlabel.kernel.rules import clock
from streamlabel.kernel.rules.barriers import AT_ONCE
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.settle import LABELLED


@routine
def pass_time(work: Work, state: State, time: int, leeway: int, hole: int) -> int:
    """No bar stamped at or before `time` is still to come. Returns the reason if it censors.

    A deadline within `leeway` of it waits, as a change of the clocks may yet move it. `hole` is
    the reason for a hole that lies somewhere after the latest bar, or LABELLED if none is known.
    """
    rules = work.rules
    reason = hole
    sure = time  # up to here we have had every bar that there was
    if hole or (state.period_bars and state.has_break):
        reason = hole or GAP
        sure = min(sure, state.time - state.shares_stamps)
    if rules.interval and state.bars:
        first_due, last_due = clock.next_due(rules, state, latest.counted_bar(state).time)
        if time >= last_due:
            reason = hole or GAP
        if time >= first_due:
            sure = min(sure, first_due - 1)
    last_before_pause = clock.long_pause_after(rules, state)
    if time >= last_before_pause:
        reason = hole or GAP
        sure = min(sure, last_before_pause)
    if clock.is_idle(rules, state.time, time + 1):
        reason = IDLE
        sure = min(sure, state.time + rules.idle_from - 1)

    if state.period_bars and sure >= state.period_last:
        _meet_deadlines(work, state, min(state.period_last, time - leeway))
        periods.finish(work, state)
    _meet_deadlines(work, state, min(sure, time - leeway))
    if rules.exits_at_close and sure >= clock.last_stamp(rules, state.part.session_close):
        _close_session(work, state)
    if reason != LABELLED:
        latest.censor(work, state, reason)
        if state.period_bars and time >= state.period_last:
            periods.finish(work, state)
            latest.censor(work, state, reason)
    return reason


@inlined
def _meet_deadlines(work: Work, state: State, time: int) -> None:
    if work.rules.strict and time >= tree.next_deadline(state):
        latest.expire(work, state, AT_ONCE, time)


@routine
def _close_session(work: Work, state: State) -> None:
    close = state.part.session_close
    if state.live and not work.rules.strict:  # they were waiting for a bar after their deadline
        open_windows.move_vertical_barriers(state, NEVER, close, 0)
    latest.expire(work, state, AT_ONCE, close)
