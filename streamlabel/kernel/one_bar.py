"""The kernel's entry points for one symbol at a time. `work` and `symbol` are addresses."""

import math

from numba import types

from streamlabel.kernel.advance import advance
from streamlabel.kernel.find import open_windows
from streamlabel.kernel.layout import BAR_WORDS, COLUMN, Bars, State, Work
from streamlabel.kernel.many_bars import absent_word
from streamlabel.kernel.rules import weights
from streamlabel.kernel.rules.admission import ACCEPTED, NOT_FINITE, REPEAT, terms_fault, verdict
from streamlabel.kernel.rules.barriers import set_up_windows
from streamlabel.kernel.rules.events import choose_events, tell_apart
from streamlabel.kernel.runtime import output
from streamlabel.kernel.runtime.boxing import OBJECT, append_label
from streamlabel.kernel.runtime.jit import brief, inlined
from streamlabel.kernel.runtime.memory import ints_at, record_at, words_of
from streamlabel.schema import MISSING, Label

#: The bits of `step`'s mode: the caller holds the engine's lock; the bar opens no window; it may
#: share the last bar's stamp; its other fields are in `work.given`; it is only to be judged.
CAREFUL, OPENS_NOTHING, SAME_STAMP, GIVEN, ONLY_JUDGE = (1 << bit for bit in range(5))

#: `step` has not taken the bar: Python must prepare first, or its labels might not fit the output.
NEEDS_CARE = -1
#: `step` has taken the bar, and some of its "labels" are censored windows.
CENSORED = -2
#: `open_on_signal` has opened nothing.
WARMING_UP, SAME_SIGNAL, TOO_MANY = -3, -4, -5
MAX_SIGNALS_PER_BAR = 100

_MAYBE = types.optional(types.f8)
STEP_SIGNATURE = (
    *(types.i8, types.i8, types.i8, OBJECT, OBJECT, OBJECT, types.i8, types.f8),
    *(_MAYBE, _MAYBE, _MAYBE, _MAYBE, types.optional(types.i8), _MAYBE, _MAYBE, _MAYBE),
)


@inlined
def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value + 0.0


@inlined
def _is_nan(value: float | None) -> bool:
    return value is not None and math.isnan(value)


@inlined
def _load_given(work: Work, bars: Bars, is_given: bool) -> None:
    for field in range(BAR_WORDS):
        word = words_of(work.given)[field] if is_given else absent_word(field)
        words_of(bars)[field * COLUMN] = word


@brief
def step(
    work_address: int,
    symbol: int,
    mode: int,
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
) -> int:
    """Take one bar. Appends its labels to the list, and returns its verdict or one of the above.

    It holds the GIL throughout, so the usual bar needs no lock: whoever takes the lock sets
    `job.careful`, which turns away callers that have not.
    """
    work = record_at(work_address, Work)
    state = record_at(symbol, State)
    job = work.job
    bars = work.bars
    if not mode & CAREFUL and (job.careful or state.seen == 0):
        return NEEDS_CARE
    job.left_open = 0
    if _is_nan(opening) or _is_nan(high) or _is_nan(low):
        return NOT_FINITE

    _load_given(work, bars, mode & GIVEN != 0)
    bars.time[0] = time
    bars.close[0] = close
    bars.open[0] = _or_nan(opening)
    bars.high[0] = _or_nan(high)
    bars.low[0] = _or_nan(low)
    bars.volume[0] = _or_nan(volume)
    bars.seq[0] = MISSING if seq is None else seq + 0
    bars.split[0] = _or_nan(split)
    bars.dividend[0] = _or_nan(dividend)
    bars.side[0] = _or_nan(side)
    has_action = split is not None or dividend is not None
    job.has_more = has_action or side is not None or mode & GIVEN != 0

    judged = verdict(work, state, 0, mode & SAME_STAMP != 0)
    if judged >= REPEAT or mode & ONLY_JUDGE:
        return judged
    if state.live >= job.capacity:
        return NEEDS_CARE
    job.rows = 0
    job.censored = 0
    job.symbol = symbol
    open_before = state.live
    advance(work, state, 1, mode & OPENS_NOTHING == 0)
    output.close_up(job, state)
    ints_at(job.tally, 1)[0] += state.live - open_before

    table = output.output_at(job, 0)
    for row in range(job.rows):
        if not append_label(labels, makers, name, table.address + row * table.stride, job.shown):
            raise MemoryError
    return CENSORED if job.censored else ACCEPTED


@brief
def open_on_signal(work_address: int, symbol: int) -> int:
    """Open a window on the symbol's latest bar, as if that had carried the terms `work.given`."""
    work = record_at(work_address, Work)
    state = record_at(symbol, State)
    job = work.job
    bars = work.bars
    fresh = work.fresh
    job.left_open = 0
    job.has_more = 1
    _load_given(work, bars, True)
    bars.time[0] = state.time
    bars.close[0] = state.close
    bars.estimate[0] = state.estimate
    fault = terms_fault(work.rules, bars, 0)
    if fault != ACCEPTED:
        return fault
    if choose_events(work.rules, state, bars, 1, fresh) == 0:
        return WARMING_UP
    set_up_windows(work, state, bars, 1, 1)

    for slot in range(state.used - 1, -1, -1):
        other = open_windows.slot_at(state, slot)
        if other.ordinal != fresh.ordinal[0]:
            break
        if (
            other.side == fresh.side[0]
            and other.profit == fresh.profit[0]
            and other.stop == fresh.stop[0]
            and other.last_bar == fresh.last_bar[0]
            and other.last_time == fresh.last_time[0]
        ):
            return SAME_SIGNAL
        if state.used - slot >= MAX_SIGNALS_PER_BAR:
            return TOO_MANY

    tell_apart(state, bars, fresh, 1)
    weights.recall_totals(state, bars)
    weights.note_totals(bars, fresh, 1)
    state.signals += 1
    fresh.signal[0] = state.signals
    fresh.at[0] = 1
    job.rows = 0
    job.symbol = symbol
    open_windows.carry(work, state, 1, 1)
    job.rows = 1
    output.close_up(job, state)
    ints_at(job.tally, 1)[0] += 1
    return ACCEPTED
