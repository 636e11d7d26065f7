"""The one resumable kernel. Every interface ends up in `advance`.

`advance` takes a tile of one symbol's bars, from one to TILE, and the state left by the last:

1. What stands before the first bar is applied: a pause, missing bars, a split or a dividend.
   Callers cut tiles so that no later bar has any of these.
2. Volatility runs over the bars, and events choose those that open a window.
3. Each window's last bar is found: by `book` for carried windows, by `search` for fresh ones.
4. `rules.settle` turns a window and its last bar into a label.
5. Fresh windows that have not ended join the book.

All arithmetic on a window depends only on its own bars and on running state, never on where the
tiles were cut. That is why labels agree to the bit however the bars arrive.
"""

import math

import numpy as np

from streamlabel.kernel.find import open_windows as book
from streamlabel.kernel.find.open_windows import NO_SLOT
from streamlabel.kernel.find.search import find_ends
from streamlabel.kernel.layout import COLUMN, DIFFERENCE, GAP, IDLE, MISSING, TILE, WINDOW_WORDS
from streamlabel.kernel.rules import volatility, weights
from streamlabel.kernel.rules.admission import close_after_action, remember
from streamlabel.kernel.rules.barriers import (
    choose_events,
    complete_bars,
    keep_closes_only,
    open_windows,
    settle,
    tell_apart,
)
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Record, cells_at, words_of

_NOT_CENSORED = 0


@inlined
def is_idle(rules: Record, last_time: int, time: int) -> bool:
    return bool(rules.idle_from != 0 and time - rules.idle_from >= last_time)


@inlined
def is_jump(last_seq: int, seq: int) -> bool:
    return last_seq != MISSING and seq != MISSING and seq - 1 != last_seq


@inlined
def is_action(split: float, dividend: float) -> bool:
    return abs(split - 1.0) > 0 or dividend > 0


@routine
def advance(work: Record, state: Record, count: int, opens: bool) -> None:
    """Take in the first `count` of `work.bars`, all admitted, and write the labels they resolve."""
    job, rules, bars, fresh = work.job, work.rules, work.bars, work.fresh
    open_before = state.live
    if state.bars:
        _apply_interruptions(work, state)
    complete_bars(rules, bars, count, state.close if state.bars else math.nan)
    volatility.estimate(rules, state, bars, count)
    windows = choose_events(rules, state, bars, count, fresh)
    tell_apart(state, bars, fresh, windows)
    if not opens:
        windows = 0
    if rules.close_only:
        keep_closes_only(bars, count)

    carried = state.live
    ended = book.take_ended(state, bars, count)
    open_windows(rules, bars, state.bars, fresh, windows)
    if count > 1:
        find_ends(work, state.bars, count, windows)
    else:
        fresh.at[0] = count
    if rules.weights:
        weights.accumulate(work, state, count, carried, ended, windows)

    _write_chain(work, state, ended, _NOT_CENSORED)
    settled = windows
    while settled and fresh.at[settled - 1] == count:
        settled -= 1
    if settled:  # those among them that are still open get a row of nonsense, for now
        _settle(work, state, fresh, settled)
        output.write_block(job, fresh, settled, job.rows)
    book.carry(state, fresh, windows, count, job.rows)
    job.rows += windows
    if job.tally:
        cells_at(job.tally, np.int64)[0] += state.live - open_before
    state.bars += count
    remember(state, bars, count - 1)


@inlined
def _apply_interruptions(work: Record, state: Record) -> None:
    rules, bars = work.rules, work.bars
    idle = is_idle(rules, state.time, bars.time[0])
    if idle or is_jump(state.seq, bars.seq[0]):
        work.job.censored += state.live
        _write_chain(work, state, book.take_all(state), IDLE if idle else GAP)
    if idle:
        book.forget(state)
        work.job.first_number = 0
    elif is_action(bars.split[0], bars.dividend[0]):
        _rescale(rules, state, bars.split[0], bars.dividend[0])


@routine
def _rescale(rules: Record, state: Record, split: float, dividend: float) -> None:
    factor, shift = close_after_action(1.0, split, 0.0), 0.0
    if dividend > 0 and rules.returns == DIFFERENCE:
        shift = dividend
    elif dividend > 0:
        factor = close_after_action(state.close, split, dividend) / state.close
    state.close = state.close * factor - shift
    volatility.rescale(rules, state, factor, shift)
    if rules.returns == DIFFERENCE:
        state.rise *= factor
        state.fall *= factor
        weights.rescale(state, factor)
    book.rescale(state, factor, shift, factor if rules.returns == DIFFERENCE else 1.0)


@inlined
def _settle(work: Record, state: Record, windows: Record, count: int) -> None:
    job = work.job
    settle(work.rules, work.bars, state.bars, windows, count, job.wants_returns != 0)
    if job.wants_returns:
        for k in range(count):
            windows.position[k] = job.position + windows.at[k]
        if work.rules.weights:
            weights.weigh(work.bars, windows, count)


@routine
def _write_chain(work: Record, state: Record, slot: int, censored: int) -> None:
    """Settle and write the windows that were taken from the book."""
    job, ended = work.job, work.ended
    columns = words_of(ended)
    while slot != NO_SLOT:
        count = 0
        while slot != NO_SLOT and count < TILE:
            window = book.slot_at(state, slot)
            words = words_of(window)
            for field in range(WINDOW_WORDS):
                columns[field * COLUMN + count] = words[field]
            reserved = window.number >= job.first_number
            ended.at[count], ended.row[count] = window.at, window.row if reserved else job.rows
            job.rows += not reserved
            slot, count = window.next, count + 1
        _settle(work, state, ended, count)
        if censored != _NOT_CENSORED:
            for k in range(count):
                ended.outcome[k] = censored
        output.write_scattered(job, ended, count)
