"""The kernel's entry points for a chunk of many symbols. All arguments are addresses or counts.

The chunk's bars are numbered by position, symbol after symbol: those of symbol s are the positions
from `bounds[s]` up to `bounds[s + 1]`. `states[s]` is the address of its state; with no such table,
every symbol starts from nothing and is forgotten afterwards.
"""

import math

import numpy as np

from streamlabel.kernel.advance import advance, is_action, is_idle, is_jump
from streamlabel.kernel.find import open_windows as book
from streamlabel.kernel.layout import (
    AFTER_FLOATS,
    BAR_WORDS,
    COLUMN,
    FIRST_FLOAT,
    MISSING,
    OHLCV,
    STATE,
    TILE,
    WORK,
)
from streamlabel.kernel.rules.admission import ACCEPTED, all_plain, remember, verdict
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.jit import compiled, inlined, routine
from streamlabel.kernel.runtime.memory import Record, cells_at, record_at, words_of

_TIME, _SEQ, _SPLIT, _DIVIDEND = map(OHLCV.index, ("time", "seq", "split", "dividend"))
SHORT_TILE = 768
_NAN_BITS = int(np.float64(math.nan).view(np.int64))


@routine
def _blank_absent_columns(work: Record, count: int) -> None:
    columns = words_of(work.bars)
    for field in range(BAR_WORDS):
        if work.job.sources[field] == 0:
            blank = _NAN_BITS if FIRST_FLOAT <= field < AFTER_FLOATS else MISSING
            for i in range(min(count, TILE)):
                columns[field * COLUMN + i] = blank


@routine
def _load(work: Record, position: int, count: int) -> None:
    job, columns = work.job, words_of(work.bars)
    for field in range(BAR_WORDS):
        if job.sources[field] == 0:
            continue
        source = cells_at(job.sources[field], np.int64)
        if job.order:
            order = cells_at(job.order, np.int64)
            for i in range(count):
                columns[field * COLUMN + i] = source[order[position + i]]
        else:
            for i in range(count):
                columns[field * COLUMN + i] = source[position + i]


@inlined
def _row(job: Record, position: int) -> int:
    return int(cells_at(job.order, np.int64)[position] if job.order else position)


@routine
def _next_interruption(work: Record, first: int, last: int) -> int:
    """The first position after `first` that has to start a tile, or `last`."""
    job, rules = work.job, work.rules
    seqs, splits, dividends = job.sources[_SEQ], job.sources[_SPLIT], job.sources[_DIVIDEND]
    if not (seqs or splits or dividends or rules.idle_from):
        return last
    time, seq = cells_at(job.sources[_TIME], np.int64), cells_at(seqs, np.int64)
    for position in range(first + 1, last):
        before, row = _row(job, position - 1), _row(job, position)
        split = cells_at(splits, np.float64)[row] if splits else 1.0
        dividend = cells_at(dividends, np.float64)[row] if dividends else 0.0
        if (
            is_action(split, dividend)
            or is_idle(rules, time[before], time[row])
            or (seqs and is_jump(seq[before], seq[row]))
        ):
            return position
    return last


@inlined
def _tile_length(state: Record) -> int:
    """Short tiles stay in the cache. Long ones leave fewer windows to the slower book."""
    return int(min(TILE, SHORT_TILE + 32 * state.live))


@inlined
def _run_symbol(work: Record, state: Record, position: int, last: int) -> bool:
    job = work.job
    job.first_number = state.bars
    while position < last and (position < job.open_until or state.live):
        opens = job.open_from <= position < job.open_until
        edge = job.open_from if position < job.open_from else job.open_until if opens else last
        edge = min(last, edge, position + _tile_length(state))
        count = _next_interruption(work, position, edge) - position
        _load(work, position, count)
        if not job.screened and not all_plain(work.rules, state, work.bars, count):
            return False
        job.position = position
        advance(work, state, count, opens)
        position += count
    output.close_up(job, state)
    return True


@compiled
def run(work_address: int, symbols: int, bounds_address: int, states: int, counts: int) -> bool:
    """Label a chunk, and store each symbol's number of rows in `counts`.

    Unless the job is `screened`, this gives up and returns False at any bar that is in doubt.
    """
    work, bounds = record_at(work_address, WORK, 0), cells_at(bounds_address, np.int64)
    job = work.job
    _blank_absent_columns(work, bounds[symbols])
    for symbol in range(symbols):
        if bounds[symbol + 1] <= job.open_from or bounds[symbol] >= job.open_until:
            continue
        state = record_at(cells_at(states, np.int64)[symbol], STATE, 0) if states else work.spare
        rows_before = job.rows
        finished = _run_symbol(work, state, bounds[symbol], bounds[symbol + 1])
        if not states:
            book.forget(state)
        if not finished:
            return False
        cells_at(counts, np.int64)[symbol] = job.rows - rows_before
    return True


@compiled
def screen(
    work_address: int,
    symbols: int,
    bounds_address: int,
    states: int,
    verdicts: int,
    share_within: bool,
    share_across: bool,
) -> None:
    """Store the verdict on every bar, as if they came one by one, and change no state.

    The last two say whether a bar may share the stamp of one in this chunk, or in the last.
    """
    work, bounds = record_at(work_address, WORK, 0), cells_at(bounds_address, np.int64)
    last, result = work.spare, cells_at(verdicts, np.int8)
    _blank_absent_columns(work, bounds[symbols])
    for symbol in range(symbols):
        last.bars, may_share = 0, share_across
        if states and cells_at(states, np.int64)[symbol]:
            state = record_at(cells_at(states, np.int64)[symbol], STATE, 0)
            last.bars = state.bars
            for field in range(BAR_WORDS):
                words_of(last)[field] = words_of(state)[field]
        for position in range(bounds[symbol], bounds[symbol + 1], SHORT_TILE):
            count = min(SHORT_TILE, bounds[symbol + 1] - position)
            _load(work, position, count)
            for i in range(count):
                result[position + i] = verdict(work.rules, last, work.bars, i, may_share)
                if result[position + i] == ACCEPTED:
                    remember(last, work.bars, i)
                    last.bars, may_share = 1, share_within
    book.forget(last)
