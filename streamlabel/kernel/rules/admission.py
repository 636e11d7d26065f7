"""Which bars count. Nothing here changes a symbol's state."""

import math

import numpy as np

from streamlabel.kernel.layout import (
    AFTER_QUOTES,
    ASK,
    BAR_FIELDS,
    BAR_INTEGERS,
    BAR_WORDS,
    COLUMN,
    DIFFERENCE,
    FIRST_QUOTE,
    FIXED,
    GIVEN,
    OWN,
    SIGNAL,
    USUAL_BITS,
    BarRecord,
    Bars,
    PriceColumns,
    RulesRecord,
    State,
    Work,
)
from streamlabel.kernel.rules import misprints, quotes
from streamlabel.kernel.rules.actions import after_split, cash, is_action, or_zero
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, floats_of, record_at, words_of
from streamlabel.schema import HOLE_FLAGS, MISSING, NARROWEST_WIDTH, WIDEST_WIDTH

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
    BAD_BARRIER,
    NOT_A_WIDTH,
    BAD_COST,
    BAD_ROLL,
    NO_OPEN,
    LATE,
) = range(21)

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
    BAD_TIME: "its time is outside the years 1678 to 2262, or 1970 to 2099 with a session",
    BAD_PROFIT: "its profit must be a number from 0 up",
    BAD_STOP: "its stop must be a number from 0 up",
    ENDLESS: "its profit, stop and horizon are all 0, so its window could never end",
    BAD_BARRIER: f"its profit_price and stop_price must be prices, up to {MAX_PRICE:g}",
    NOT_A_WIDTH: f"its profit and stop count volatilities, so each must be 0, or above "
    f"{NARROWEST_WIDTH} and below {WIDEST_WIDTH}: "
    "give prices as profit_price and stop_price, and fractions with volatility = 1",
    BAD_COST: "its cost must be a fraction of the price, from 0 to below 1: 10 basis points are "
    '0.001. With returns = "difference" it is in the units of the price',
    BAD_ROLL: "roll must be the new contract's price less the old one's, and leave that above 0",
    NO_OPEN: 'it has no open, which entry = "next_open" needs',
    LATE: "the clock had already said that no bar with this stamp was still to come",
}
#: The faults of a window's own terms.
TERM_FAULTS = (BAD_PROFIT, BAD_STOP, ENDLESS, BAD_BARRIER, NOT_A_WIDTH, BAD_COST)
#: The bar may be sound, but comes at the wrong time.
STALE = (OLDER, CONFLICT, LATE)

_NAN_BITS = int(np.float64(np.nan).view(np.int64))
_SEQ = BAR_FIELDS.index("seq")
_VOLATILITY = BAR_FIELDS.index("volatility")
_EVENTS = tuple(map(BAR_FIELDS.index, ("side", "dividend", "roll", "final", *HOLE_FLAGS)))


# The three kinds of fault select rather than return, so that a tile is checked in vector lanes.
# NaN is an absent value, and fails every comparison.
@inlined
def _price_fault(rules: RulesRecord, bars: Bars, i: int, least: float, needs_open: bool) -> int:
    time = bars.time[i]
    fault = BAD_TIME if (time < rules.earliest) | (time > rules.latest) else ACCEPTED
    fault = NO_OPEN if needs_open & math.isnan(bars.open[i]) else fault
    fault = _range_fault(quotes.columns_of(bars, OWN), i, least, fault)
    return NOT_FINITE if math.isnan(bars.close[i]) else fault


@inlined
def _range_fault(prices: PriceColumns, i: int, least: float, fault: int) -> int:
    """Of the bar's own prices, or those of one quote. If they have none, it is `fault`."""
    close = prices.close[i]
    opening = prices.open[i]
    high = prices.high[i]
    low = prices.low[i]
    huge = (abs(opening) > MAX_PRICE) | (abs(high) > MAX_PRICE) | (abs(low) > MAX_PRICE)
    tiny = (close < least) | (opening < least) | (high < least) | (low < least)
    fault = HIGH_BELOW_LOW if high < low else fault
    fault = NOT_POSITIVE if tiny else fault
    return NOT_FINITE if huge | (abs(close) > MAX_PRICE) else fault


@inlined
def _least_price(rules: RulesRecord, is_last: bool) -> float:
    """A symbol's last bar may have prices of 0."""
    if rules.returns == DIFFERENCE:
        return -math.inf
    return 0.0 if is_last else MIN_PRICE


@inlined
def _action_fault(bars: Bars, i: int) -> int:
    split = bars.split[i]
    dividend = bars.dividend[i]
    fault = BAD_DIVIDEND if (dividend < 0) | (dividend > MAX_PRICE) else ACCEPTED
    fault = BAD_ROLL if abs(bars.roll[i]) > MAX_PRICE else fault
    return BAD_SPLIT if (split < 1 / MAX_SPLIT) | (split > MAX_SPLIT) else fault


@inlined
def _is_no_width(width: float) -> bool:
    return ((width > 0) & (width <= NARROWEST_WIDTH)) | (width >= WIDEST_WIDTH)


@inlined
def terms_fault(rules: RulesRecord, bars: Bars, i: int) -> int:
    side = abs(bars.side[i])
    profit = rules.profit if math.isnan(bars.profit[i]) else bars.profit[i]
    stop = rules.stop if math.isnan(bars.stop[i]) else bars.stop[i]
    horizon = rules.horizon if bars.horizon[i] == MISSING else bars.horizon[i]
    profit_price = bars.profit_price[i]
    stop_price = bars.stop_price[i]
    has_no_price = math.isnan(profit_price) & math.isnan(stop_price)
    has_no_end = (profit == 0) & (stop == 0) & (horizon == 0) & (rules.exits_at_close == 0)
    is_misread = _is_no_width(bars.profit[i]) | _is_no_width(bars.stop[i])
    is_estimated = (rules.estimator != FIXED) & (rules.estimator != GIVEN)
    is_huge = (abs(profit_price) > MAX_PRICE) | (abs(stop_price) > MAX_PRICE)
    may_open = (side == 1) | ((side != 0) & (rules.events != SIGNAL))

    fault = ENDLESS if has_no_end & has_no_price else ACCEPTED
    fault = NOT_A_WIDTH if is_misread & is_estimated else fault
    fault = BAD_BARRIER if is_huge else fault
    fault = BAD_STOP if (stop < 0) | (stop == math.inf) else fault
    fault = BAD_PROFIT if (profit < 0) | (profit == math.inf) else fault
    fault = fault if may_open else ACCEPTED
    # A bar that opens nothing may still lend its cost to a signal.
    most = math.inf if rules.returns == DIFFERENCE else 1.0
    fault = BAD_COST if (bars.cost[i] < 0) | (bars.cost[i] >= most) else fault
    return BAD_SIDE if (side > 0) & (side != 1) else fault


@routine
def _repeats(rules: RulesRecord, last: BarRecord, bars: Bars, i: int) -> bool:
    """Whether the bar equals the symbol's last in every field that counts, but `seq`."""
    for field in range(BAR_INTEGERS):
        if field != _SEQ and words_of(bars)[field * COLUMN + i] != words_of(last)[field]:
            return False
    for field in range(BAR_INTEGERS, BAR_WORDS):
        if field == _VOLATILITY and rules.estimator != GIVEN:
            continue
        given = floats_of(bars)[field * COLUMN + i]
        kept = floats_of(last)[field]
        if field in _EVENTS:  # these say the same by 0 as by nothing
            given = or_zero(given)
            kept = or_zero(kept)
        if given != kept and not (math.isnan(given) and math.isnan(kept)):
            return False
    return True


@routine
def verdict(work: Work, state: State, i: int, may_share_stamp: bool) -> int:
    """Whether the tile's bar `i` may follow the symbol's last, or replace its suspect."""
    rules = work.rules
    bars = work.bars
    is_last = work.job.has_more != 0 and bars.final[i] > 0
    least = _least_price(rules, is_last)
    fault = _price_fault(rules, bars, i, least, rules.next_open != 0 and not is_last)
    for quote in range(ASK + 1 if work.job.has_quotes else 0):
        fault = _range_fault(quotes.columns_of(bars, quote), i, least, fault)
    if fault == ACCEPTED and work.job.has_more:
        fault = _action_fault(bars, i) or terms_fault(rules, bars, i)
    has_suspect = state.suspect.length != 0
    if fault != ACCEPTED or not (state.seen or has_suspect):
        return fault

    time = bars.time[i]
    seq = bars.seq[i]
    last = misprints.suspect_of(state) if has_suspect else record_at(address_in(state), BarRecord)
    numbered = seq != MISSING and last.seq != MISSING
    if time < last.time or (time == last.time and numbered and seq < last.seq):
        return OLDER
    accepted = ACCEPTED
    is_new_version = False
    if time == last.time and not (numbered and seq > last.seq):
        if _repeats(rules, last, bars, i):
            return REPEAT
        if has_suspect:
            is_new_version = True
        elif numbered or not may_share_stamp:
            return CONFLICT
        else:
            accepted = SHARES_STAMP
    if state.has_clock and time <= state.clock and not is_new_version:
        return LATE
    if work.job.has_more and cash(bars, i) > 0 and rules.returns != DIFFERENCE:
        before = misprints.close_before(rules, state, bars, i, OWN)
        if before > 0 and after_split(before, bars.split[i]) - cash(bars, i) < MIN_PRICE:
            return BAD_DIVIDEND if bars.dividend[i] > 0 else BAD_ROLL
    return accepted


@routine
def all_plain(work: Work, last: State, count: int) -> bool:
    """A quick test that every bar of the tile would be accepted. False proves nothing."""
    rules = work.rules
    bars = work.bars
    doubts = verdict(work, last, 0, False)
    least = _least_price(rules, False)
    needs_open = rules.next_open != 0
    for i in range(1, count):
        doubts |= _price_fault(rules, bars, i, least, needs_open)
        doubts |= int(bars.time[i] <= bars.time[i - 1])
    for quote in range(ASK + 1 if work.job.has_quotes else 0):
        prices = quotes.columns_of(bars, quote)
        for i in range(1, count):
            doubts |= _range_fault(prices, i, least, ACCEPTED)
    if work.job.has_more:
        for i in range(1, count):
            doubts |= _action_fault(bars, i) | terms_fault(rules, bars, i)
            doubts |= int(is_action(bars, i))
    return doubts == 0


@inlined
def absent_word(field: int) -> int:
    return MISSING if field < BAR_INTEGERS else _NAN_BITS


@inlined
def remember(work: Work, last: State, i: int) -> None:
    """Make the tile's bar `i` the one that the next is judged against."""
    if work.job.has_more:
        for field in range(BAR_WORDS):
            words_of(last)[field] = words_of(work.bars)[field * COLUMN + i]
        return
    for field in range(BAR_WORDS):  # each column that is not read spares a page of memory
        if USUAL_BITS >> field & 1:
            words_of(last)[field] = words_of(work.bars)[field * COLUMN + i]
        else:
            words_of(last)[field] = absent_word(field)
    for field in range(FIRST_QUOTE, AFTER_QUOTES if work.job.has_quotes else 0):
        words_of(last)[field] = words_of(work.bars)[field * COLUMN + i]
