"""Labels the windows that have ended, and writes them out."""

from streamlabel.kernel.find import open_windows
from streamlabel.kernel.find.slots import NO_ROW, NO_SLOT, slot_at
from streamlabel.kernel.layout import TIE_PATH, TILE, UNSUSPECTED, Bars, State, Windows, Work
from streamlabel.kernel.rules import clock, outcomes, trailing, weights
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import routine

#: In place of a reason for censoring.
LABELLED = 0


@routine
def _settle(work: Work, state: State, is_latest: bool, windows: Windows, count: int) -> int:
    """Returns how many of them it has censored."""
    job = work.job
    rules = work.rules
    bars = work.latest if is_latest else work.bars
    first_number = state.bars - is_latest
    needs_returns = job.wants_returns or rules.timeout_is_sign or rules.trail
    outcomes.take_ranges(work, state, is_latest, windows, count)
    if needs_returns or rules.tie == TIE_PATH:
        outcomes.take_closes(state, bars, windows, count)
    outcomes.decide(rules, windows, count)
    if rules.trail:
        trailing.move_stops(rules, windows, first_number, count)
    if rules.follows:
        trailing.take_in_last_bar(windows, first_number, count)
    if needs_returns:
        outcomes.measure(rules, first_number, windows, count)
    if job.wants_returns and rules.weights:
        weights.weigh(bars, windows, count)
    if job.wants_extras:
        outcomes.add_extras(rules, bars, windows, count)
        for k in range(count if state.has_waited else 0):
            windows.known[k] = max(windows.known[k], state.borne_out_at)
        if rules.excursions:
            trailing.measure_excursions(rules, windows, count)
    if job.wants_positions:
        _place(work, state, is_latest, bars, windows, count)
    return outcomes.censor_those_without_bars(rules, first_number, windows, count)


@routine
def _place(
    work: Work, state: State, is_latest: bool, bars: Bars, windows: Windows, count: int
) -> None:
    to_position = work.job.to_position
    next_position = state.seen + to_position
    first_position = next_position - 1 - state.outside if is_latest else next_position
    for k in range(count):
        windows.position[k] = windows.ordinal[k] + to_position
        windows.end_position[k] = first_position + windows.at[k]
    if work.fate != UNSUSPECTED:
        for k in range(count):
            windows.moment[k] = work.deciding_ordinal + to_position
    elif is_latest:
        for k in range(count):
            windows.moment[k] = next_position - work.job.is_after_bar
    elif work.job.wants_extras:
        for k in range(count):
            i = windows.at[k]
            sure = bars.time[i] - clock.may_share_stamp(work.rules, state, bars.seq[i])
            needs_next_bar = windows.by_deadline[k] & (windows.last_time[k] > sure)
            windows.moment[k] = next_position + i + needs_next_bar


@routine
def settle_fresh(work: Work, state: State, windows: int, count: int) -> None:
    """Write the fresh windows that the tile's `count` bars have ended, and carry the others."""
    job = work.job
    fresh = work.fresh
    settled = windows
    while settled and fresh.at[settled - 1] == count:
        settled -= 1
    open_windows.carry(work, state, windows, count)
    if settled:  # those among them that are still open get a row of nonsense, for now
        job.censored += _settle(work, state, False, fresh, settled)
        output.write_block(job, fresh, settled, job.rows - windows)


@routine
def settle_chain(work: Work, state: State, slot: int, is_latest: bool, reason: int) -> None:
    """Write a chain of windows that were taken from the open ones, with a reason if censored.

    They end on bars of the tile, or else on the symbol's latest bar.
    """
    job = work.job
    ended = work.ended
    while slot != NO_SLOT:
        count = 0
        while slot != NO_SLOT and count < TILE:
            header = slot_at(state, slot)
            open_windows.copy_out(work.rules, state, slot, ended, count)
            ended.at[count] = header.at
            if header.row == NO_ROW:
                ended.row[count] = job.rows
                job.rows += 1
            else:
                ended.row[count] = header.row
                job.reserved -= 1
            slot = header.next
            count += 1
        censored = _settle(work, state, is_latest, ended, count)
        if reason != LABELLED:
            censored = count
            for k in range(count):
                ended.outcome[k] = reason
        job.censored += censored
        output.write_scattered(job, ended, count)
