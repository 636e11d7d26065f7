"""The kernel's entry points for one symbol at a time. They take its state by address."""

import math

from numba import types

from streamlabel.kernel import deadlines, latest, revisions, signals, suspects
from streamlabel.kernel.advance import advance
from streamlabel.kernel.layout import AFTER_QUOTES, BAR_WORDS, COLUMN, FIRST_QUOTE, GAP, State, Work
from streamlabel.kernel.rules import clock, misprints, quotes
from streamlabel.kernel.rules.admission import ACCEPTED, NOT_FINITE, REPEAT, absent_word, verdict
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.boxing import OBJECT, append_label, int_of
from streamlabel.kernel.runtime.jit import brief, inlined, routine
from streamlabel.kernel.runtime.memory import floats_of, ints_at, record_at, words_of
from streamlabel.kernel.settle import LABELLED
from streamlabel.schema import MISSING, QUOTES, Label

#: The bits of `step`'s mode: the caller holds the engine's lock; the bar opens no window; it may
#: share the last bar's stamp; its other fields are in `work.given`; it is only to be judged.
CAREFUL, OPENS_NOTHING, SAME_STAMP, GIVEN, ONLY_JUDGE = (1 << bit for bit in range(5))
#: In place of a bar, `step` takes the signal in `work.given`, the clock, a bar's absence, or
#: `work.revision`.
SIGNAL, CLOCK, HOLE, REVISION = (1 << bit for bit in range(5, 9))

#: `step` has not taken the bar: Python must prepare first, or its labels might not fit the output.
NEEDS_CARE = -1
#: `step` has taken the bar. Some of its "labels" are censored windows, or they are out of order.
UNTIDY = -2
#: Beside the open windows and the waiting signals, a bar can give so many rows. So can a suspect.
SPARE_ROWS = 3

_MAYBE = types.optional(types.f8)
STEP_SIGNATURE = (
    *(OBJECT, OBJECT, OBJECT, OBJECT, OBJECT, OBJECT, types.i8, types.f8),
    *(_MAYBE, _MAYBE, _MAYBE, _MAYBE, types.optional(types.i8), _MAYBE, _MAYBE, _MAYBE),
    types.optional(types.UniTuple(_MAYBE, len(QUOTES))),
)


@inlined
def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value + 0.0


@inlined
def _is_nan(value: float | None) -> bool:
    return value is not None and math.isnan(value)


@inlined
def _take_quotes(work: Work, given: tuple[float | None, ...]) -> None:
    for field in range(FIRST_QUOTE, AFTER_QUOTES):
        floats_of(work.bars)[field * COLUMN] = _or_nan(given[field - FIRST_QUOTE])
    quotes.take_means(work.rules, work.bars, 1)


@routine
def _take_other(work: Work, state: State, mode: int, time: int) -> int:
    if mode & SIGNAL:
        work.given.time = time
        return signals.take(work, state, work.given)
    if mode & HOLE:
        latest.censor_spanning(work, state, GAP, time)
    elif mode & REVISION:
        revisions.revise(work, state, time)
    elif state.seen and time >= state.time and not (state.has_clock and time <= state.clock):
        state.has_clock = 1
        state.clock = time
        if not state.suspect.length:
            deadlines.pass_time(work, state, time, clock.leeway(work.rules, state), LABELLED)
    return ACCEPTED


@brief
def step(
    work_address: int,
    state_address: int,
    given_mode: int,
    labels: list[Label],
    makers: object,
    name: str,
    time: int,
    close: float,
    opening: float | None,
    high: float | None,
    low: float | None,
    volume: float | None,
    seq: int | None,
    split: float | None,
    dividend: float | None,
    side: float | None,
    given_quotes: tuple[float | None, ...] | None,
) -> int:
    """Take one bar. Appends its labels to the list, and returns its verdict or one of the above.

    It holds the GIL throughout, so the usual bar needs no lock: whoever takes the lock sets
    `job.careful`, which turns away callers that have not.
    """
    symbol = int_of(state_address)
    mode = int_of(given_mode)
    work = record_at(int_of(work_address), Work)
    state = record_at(symbol, State)
    job = work.job
    bars = work.bars
    if not mode & CAREFUL and (job.careful or state.seen == 0):
        return NEEDS_CARE
    job.left_open = 0

    if mode < SIGNAL:
        if _is_nan(opening) or _is_nan(high) or _is_nan(low):
            return NOT_FINITE
        if mode & GIVEN:
            latest.load(work.given, bars)
        elif job.has_more or (job.has_quotes and given_quotes is None):  # the last bar's are there
            for field in range(BAR_WORDS):
                words_of(bars)[field * COLUMN] = absent_word(field)
        bars.time[0] = time
        bars.close[0] = close
        bars.open[0] = _or_nan(opening)
        bars.high[0] = _or_nan(high)
        bars.low[0] = _or_nan(low)
        bars.volume[0] = _or_nan(volume)
        bars.seq[0] = MISSING if seq is None else seq + 0
        has_action = split is not None or dividend is not None
        job.has_more = has_action or side is not None or mode & GIVEN != 0
        if job.has_more:
            bars.split[0] = _or_nan(split)
            bars.dividend[0] = _or_nan(dividend)
            bars.side[0] = 0.0 if _is_nan(side) else _or_nan(side)
        job.has_quotes = given_quotes is not None
        if given_quotes is not None:
            _take_quotes(work, given_quotes)
        judged = verdict(work, state, 0, mode & SAME_STAMP != 0)
        if judged >= REPEAT or mode & ONLY_JUDGE:
            return judged
    if state.live + state.waiting.length + SPARE_ROWS * (1 + state.suspect.length) > job.capacity:
        return NEEDS_CARE

    job.rows = 0
    job.censored = 0
    job.symbol = symbol
    job.opens = mode & OPENS_NOTHING == 0
    open_before = state.live
    if mode < SIGNAL:
        if state.suspect.length:
            suspects.decide(work, state)
        if misprints.is_suspect(work, state, 0):
            suspects.hold(work, state)
        else:
            advance(work, state, 1)
    else:
        judged = _take_other(work, state, mode, time)
        if judged != ACCEPTED:
            return judged
    output.close_up(job, state)
    ints_at(job.tally, 1)[0] += state.live - open_before

    table = output.output_at(job, 0)
    is_untidy = job.censored > 0
    for row in range(job.rows):
        address = table.address + row * table.stride
        # The start comes first in a row. Windows that share it go by `nth`, which Python sees to.
        is_untidy |= row > 0 and ints_at(address, 1)[0] <= ints_at(address - table.stride, 1)[0]
        if not append_label(labels, makers, name, address, job.shown, work.rules.indicator_count):
            raise MemoryError
    return UNTIDY if is_untidy else ACCEPTED
