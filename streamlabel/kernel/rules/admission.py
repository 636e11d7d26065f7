"""Which bars count. Nothing here changes a symbol's state."""

import math

from streamlabel.kernel.layout import (
    BAR_FIELDS,
    BAR_INTEGERS,
    BAR_WORDS,
    COLUMN,
    DIFFERENCE,
    NEVER,
    SIGNAL,
    Bars,
    Rules,
    State,
    Work,
)
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import floats_of, words_of
from streamlabel.schema import MISSING

# Within these, no return or squared return overflows.
MAX_PRICE = 1e50
MIN_PRICE = 1e-50
MAX_SPLIT = 1e6

# The verdicts. Those after REPEAT are refusals.
(
    ACCEPTED,
    SHARES_STAMP,  # accepted, though only its place in a table orders it after the bar before
    REPEAT,
    OLDER,
    CONFLICT,
    NOT_FINITE,
    NOT_POSITIVE,
    HIGH_BELOW_LOW,
    BAD_SPLIT,
    BAD_DIVIDEND,
    BAD_SIDE,
    BAD_TIME,
    BAD_PROFIT,
    BAD_STOP,
    ENDLESS,
) = range(15)

CAUSES = {
    OLDER: "it is older than the symbol's last bar",
    CONFLICT: "it has the stamp of the symbol's last bar but differs from it "
    "(bars that share a stamp need a rising seq)",
    NOT_FINITE: f"a price is infinite, not a number, or beyond {MAX_PRICE:g}",
    NOT_POSITIVE: 'a price is at or below zero; such prices need returns = "difference"',
    HIGH_BELOW_LOW: "its high is below its low",
    BAD_SPLIT: f"split must be new shares per old, from {1 / MAX_SPLIT:g} to {MAX_SPLIT:g}",
    BAD_DIVIDEND: "dividend must be at least 0, and below the previous close",
    BAD_SIDE: "side must be +1, -1 or 0",
    BAD_TIME: "its time is outside the years 1678 to 2262",
    BAD_PROFIT: "its profit must be a number from 0 up",
    BAD_STOP: "its stop must be a number from 0 up",
    ENDLESS: "its profit, stop and horizon are all 0, so its window could never end",
}
#: The faults of a window's own terms.
TERM_FAULTS = (BAD_PROFIT, BAD_STOP, ENDLESS)

_SEQ = BAR_FIELDS.index("seq")


# The three kinds of fault select rather than return, so that a tile is checked in vector lanes.
# NaN is an absent value, and fails every comparison.
@inlined
def _price_fault(rules: Rules, bars: Bars, i: int) -> int:
    close = bars.close[i]
    opening = bars.open[i]
    high = bars.high[i]
    low = bars.low[i]
    huge = (abs(opening) > MAX_PRICE) | (abs(high) > MAX_PRICE) | (abs(low) > MAX_PRICE)
    tiny = (close < MIN_PRICE) | (opening < MIN_PRICE) | (high < MIN_PRICE) | (low < MIN_PRICE)
    fault = BAD_TIME if (bars.time[i] == MISSING) | (bars.time[i] == NEVER) else ACCEPTED
    fault = HIGH_BELOW_LOW if high < low else fault
    fault = NOT_POSITIVE if tiny & (rules.returns != DIFFERENCE) else fault
    return NOT_FINITE if huge | (not abs(close) <= MAX_PRICE) else fault


@inlined
def _action_fault(bars: Bars, i: int) -> int:
    split = bars.split[i]
    dividend = bars.dividend[i]
    fault = BAD_DIVIDEND if (dividend < 0) | (dividend > MAX_PRICE) else ACCEPTED
    return BAD_SPLIT if (split < 1 / MAX_SPLIT) | (split > MAX_SPLIT) else fault


@inlined
def terms_fault(rules: Rules, bars: Bars, i: int) -> int:
    side = abs(bars.side[i])
    profit = rules.profit if math.isnan(bars.profit[i]) else bars.profit[i]
    stop = rules.stop if math.isnan(bars.stop[i]) else bars.stop[i]
    horizon = rules.horizon if bars.horizon[i] == MISSING else bars.horizon[i]
    fault = ENDLESS if (profit == 0) & (stop == 0) & (horizon == 0) else ACCEPTED
    fault = BAD_STOP if (stop < 0) | (stop == math.inf) else fault
    fault = BAD_PROFIT if (profit < 0) | (profit == math.inf) else fault
    fault = fault if (side == 1) & (rules.events == SIGNAL) else ACCEPTED
    return BAD_SIDE if (side > 0) & (side != 1) else fault


@routine
def _repeats(last: State, bars: Bars, i: int) -> bool:
    """Whether the bar equals the symbol's last in every field but `seq`."""
    for field in range(BAR_INTEGERS):
        if field != _SEQ and words_of(bars)[field * COLUMN + i] != words_of(last)[field]:
            return False
    for field in range(BAR_INTEGERS, BAR_WORDS):
        given = floats_of(bars)[field * COLUMN + i]
        kept = floats_of(last)[field]
        if given != kept and not (math.isnan(given) and math.isnan(kept)):
            return False
    return True


@inlined
def close_after_action(close: float, split: float, dividend: float) -> float:
    """A price from before a split and dividend, as it would stand after them."""
    if not math.isnan(split):
        close /= split
    if dividend > 0:
        close -= dividend
    return close


@routine
def verdict(work: Work, last: State, i: int, may_share_stamp: bool) -> int:
    """Whether the tile's bar `i` may follow the symbol's last."""
    rules = work.rules
    bars = work.bars
    fault = _price_fault(rules, bars, i)
    if fault == ACCEPTED and work.job.has_more:
        fault = _action_fault(bars, i) or terms_fault(rules, bars, i)
    if fault != ACCEPTED or last.seen == 0:
        return fault

    time = bars.time[i]
    seq = bars.seq[i]
    numbered = seq != MISSING and last.seq != MISSING
    if time < last.time or (time == last.time and numbered and seq < last.seq):
        return OLDER
    accepted = ACCEPTED
    if time == last.time and not (numbered and seq > last.seq):
        if _repeats(last, bars, i):
            return REPEAT
        if numbered or not may_share_stamp:
            return CONFLICT
        accepted = SHARES_STAMP
    pays = bars.dividend[i] > 0 and rules.returns != DIFFERENCE
    if pays and close_after_action(last.close, bars.split[i], bars.dividend[i]) < MIN_PRICE:
        return BAD_DIVIDEND
    return accepted


@routine
def all_plain(work: Work, last: State, count: int) -> bool:
    """A quick test that every bar of the tile would be accepted. False proves nothing."""
    rules = work.rules
    bars = work.bars
    doubts = verdict(work, last, 0, False)
    for i in range(1, count):
        doubts |= _price_fault(rules, bars, i) | int(bars.time[i] <= bars.time[i - 1])
    if work.job.has_more:
        for i in range(1, count):
            doubts |= _action_fault(bars, i) | terms_fault(rules, bars, i)
            doubts |= int(bars.dividend[i] > 0)
    return doubts == 0


@inlined
def remember(last: State, bars: Bars, i: int) -> None:
    """Make bar `i` the one that the next is judged against."""
    for field in range(BAR_WORDS):
        words_of(last)[field] = words_of(bars)[field * COLUMN + i]
