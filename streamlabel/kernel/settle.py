"""Labels the windows that have ended, and writes them out."""

from streamlabel.kernel.find import open_windows
from streamlabel.kernel.find.open_windows import NO_ROW, NO_SLOT
from streamlabel.kernel.layout import COLUMN, TILE, Bars, State, Windows, Work
from streamlabel.kernel.rules import outcomes, weights
from streamlabel.kernel.rules.barriers import words_in_use
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import routine
from streamlabel.kernel.runtime.memory import words_of

#: In place of a reason for censoring.
LABELLED = 0


@routine
def _settle(work: Work, state: State, bars: Bars, windows: Windows, count: int) -> None:
    job = work.job
    rules = work.rules
    outcomes.decide(rules, bars, windows, count)
    if job.wants_returns or rules.timeout_is_sign:
        outcomes.measure(rules, bars, state.bars, windows, count)
    if job.wants_returns and rules.weights:
        weights.weigh(bars, windows, count)
    if job.wants_positions:
        to_position = job.to_position
        first_position = state.seen + to_position
        for k in range(count):
            windows.position[k] = windows.ordinal[k] + to_position
            windows.end_position[k] = first_position + windows.at[k]


@routine
def settle_fresh(work: Work, state: State, windows: int, count: int) -> None:
    """Write the fresh windows that the tile's `count` bars have ended, and carry the others."""
    job = work.job
    fresh = work.fresh
    settled = windows
    while settled and fresh.at[settled - 1] == count:
        settled -= 1
    if settled:  # those among them that are still open get a row of nonsense, for now
        _settle(work, state, work.bars, fresh, settled)
        output.write_block(job, fresh, settled, job.rows)
    open_windows.carry(work, state, windows, count)
    job.rows += windows


@routine
def settle_chain(work: Work, state: State, slot: int, reason: int) -> None:
    """Write a chain of windows that were taken from the open ones, with a reason if censored."""
    job = work.job
    ended = work.ended
    in_use = words_in_use(work.rules)
    while slot != NO_SLOT:
        count = 0
        while slot != NO_SLOT and count < TILE:
            window = open_windows.slot_at(state, slot)
            for field in range(in_use):
                words_of(ended)[field * COLUMN + count] = words_of(window)[field]
            ended.at[count] = window.at
            if window.row == NO_ROW:
                ended.row[count] = job.rows
                job.rows += 1
            else:
                ended.row[count] = window.row
                job.reserved -= 1
            slot = window.next
            count += 1
        _settle(work, state, work.bars, ended, count)
        if reason != LABELLED:
            job.censored += count
            for k in range(count):
                ended.outcome[k] = reason
                ended.bars[k] -= 1
        output.write_scattered(job, ended, count)
