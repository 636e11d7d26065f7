"""Which bars count. Nothing here changes a symbol's state."""

import numpy as np

from streamlabel.kernel.layout import BAR_WORDS, COLUMN, DIFFERENCE, MISSING, NEVER
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Record, words_of

# Within these, no return or squared return overflows.
MAX_PRICE = 1e50
MIN_PRICE = 1e-50
MAX_SPLIT = 1e6

(
    ACCEPTED,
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
) = range(11)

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
}


@inlined
def bar_fault(rules: Record, bars: Record, i: int) -> int:
    """What is wrong with a bar on its own. NaN is an absent value, which `close` may not be."""
    close, first, high, low = bars.close[i], bars.open[i], bars.high[i], bars.low[i]
    split, dividend, side = bars.split[i], bars.dividend[i], bars.side[i]
    huge = (abs(first) > MAX_PRICE) | (abs(high) > MAX_PRICE) | (abs(low) > MAX_PRICE)
    tiny = (close < MIN_PRICE) | (first < MIN_PRICE) | (high < MIN_PRICE) | (low < MIN_PRICE)
    # Selects rather than returns, so that a whole tile is checked in vector lanes.
    fault = BAD_SIDE if (abs(side) > 0) & (abs(side) != 1) else ACCEPTED
    fault = BAD_DIVIDEND if (dividend < 0) | (dividend > MAX_PRICE) else fault
    fault = BAD_SPLIT if (split < 1 / MAX_SPLIT) | (split > MAX_SPLIT) else fault
    fault = BAD_TIME if (bars.time[i] == MISSING) | (bars.time[i] == NEVER) else fault
    fault = HIGH_BELOW_LOW if high < low else fault
    fault = NOT_POSITIVE if tiny & (rules.returns != DIFFERENCE) else fault
    return NOT_FINITE if huge | (not abs(close) <= MAX_PRICE) else fault


@inlined
def _same(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)


@inlined
def _repeats(last: Record, bars: Record, i: int) -> bool:
    return bool(
        bars.close[i] == last.close
        and _same(bars.open[i], last.open)
        and _same(bars.high[i], last.high)
        and _same(bars.low[i], last.low)
        and _same(bars.volume[i], last.volume)
        and _same(bars.split[i], last.split)
        and _same(bars.dividend[i], last.dividend)
        and _same(bars.side[i], last.side)
        and _same(bars.profit[i], last.profit)
        and _same(bars.stop[i], last.stop)
        and bars.horizon_bars[i] == last.horizon_bars
        and bars.horizon_time[i] == last.horizon_time
    )


@inlined
def close_after_action(close: float, split: float, dividend: float) -> float:
    """A price from before a split and dividend, as it would stand after them."""
    return close / (split if split == split else 1.0) - (dividend if dividend > 0 else 0.0)


@routine
def verdict(rules: Record, last: Record, bars: Record, i: int, may_share_stamp: bool) -> int:
    """Whether bar `i` may follow the symbol's last."""
    fault = bar_fault(rules, bars, i)
    if fault != ACCEPTED or last.bars == 0:
        return fault
    time, seq = bars.time[i], bars.seq[i]
    counted = seq != MISSING and last.seq != MISSING
    if time < last.time or (time == last.time and counted and seq < last.seq):
        return OLDER
    if time == last.time and not (counted and seq > last.seq):
        if _repeats(last, bars, i):
            return REPEAT
        if counted or not may_share_stamp:
            return CONFLICT
    pays = bars.dividend[i] > 0 and rules.returns != DIFFERENCE
    if pays and close_after_action(last.close, bars.split[i], bars.dividend[i]) < MIN_PRICE:
        return BAD_DIVIDEND
    return ACCEPTED


@routine
def all_plain(rules: Record, last: Record, bars: Record, count: int) -> bool:
    """A quick test that every bar of the tile would be accepted. False proves nothing."""
    doubts = np.int64(verdict(rules, last, bars, 0, False))
    for i in range(1, count):
        in_order = bars.time[i] > bars.time[i - 1]
        doubts |= bar_fault(rules, bars, i) | np.int64(not in_order)
    return bool(doubts == 0)


@inlined
def remember(last: Record, bars: Record, i: int) -> None:
    """Make bar `i` the one that the next is judged against."""
    kept, given = words_of(last), words_of(bars)
    for field in range(BAR_WORDS):
        kept[field] = given[field * COLUMN + i]
