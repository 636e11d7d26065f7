"""Which bars are misprints. Nothing here changes a symbol's state.

A bar is a *suspect* if one of its prices is more than the factor `misprint` away from the close
before it. It is a *misprint* if that price is as far, in the same direction, from the close after
it too. Both closes are first put in the suspect's terms, so a split is no move. On a bar that
starts a symbol afresh, its own open stands in for the close before. Bids are compared with bids and
asks with asks, so a wide spread is no move either.
"""

from streamlabel.kernel.layout import (
    ASK,
    BID,
    OWN,
    BarRecord,
    Bars,
    PriceColumns,
    RulesRecord,
    State,
    Work,
)
from streamlabel.kernel.rules import clock
from streamlabel.kernel.rules.actions import before_actions, restated
from streamlabel.kernel.rules.arithmetic import or_else
from streamlabel.kernel.rules.prices import extremes
from streamlabel.kernel.rules.quotes import close_on, columns_of, prices_of
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, record_at
from streamlabel.schema import MISSING

BAR_BYTES = BarRecord.dtype.itemsize


@inlined
def suspect_of(state: State) -> BarRecord:
    """The bar that waits for the next. The symbol must have one."""
    return record_at(queues.item(state.suspect, 0, BAR_BYTES), BarRecord)


@inlined
def _last_quote(work: Work) -> int:
    """The sets of prices to look at run from `OWN` to this."""
    return ASK if work.job.has_quotes else OWN


@inlined
def _close_on(bar: BarRecord, quote: int) -> float:
    return or_else(prices_of(bar, quote).close, bar.close)


@inlined
def _is_far(factor: float, prices: PriceColumns, i: int, close: float) -> bool:
    top, bottom = extremes(prices.open[i], prices.high[i], prices.low[i], prices.close[i])
    return (top > close * factor) | (bottom * factor < close)


@inlined
def is_suspect(work: Work, state: State, i: int) -> bool:
    """Whether the tile's bar `i` is one, as it follows the symbol's latest."""
    rules = work.rules
    bars = work.bars
    has_more = work.job.has_more
    if has_more and bars.final[i] > 0:  # no close will come after it
        return False
    is_first = clock.starts_afresh(rules, state, bars.time[i])
    is_far = False
    for quote in range(OWN, _last_quote(work) + 1):
        prices = columns_of(bars, quote)
        before = _close_on(record_at(address_in(state), BarRecord), quote)
        if has_more:
            before = restated(before, bars.split[i], bars.dividend[i], bars.roll[i])
        is_far |= _is_far(rules.misprint, prices, i, prices.open[i] if is_first else before)
    return rules.misprint != 0 and is_far


@routine
def bars_until_suspect(work: Work, count: int) -> int:
    """How many of the tile's first `count` bars come before the next that may be a suspect.

    None but the first may have a split, a dividend or a roll, or start the symbol afresh.
    """
    factor = work.rules.misprint
    bars = work.bars
    for quote in range(OWN, _last_quote(work) + 1 if factor else OWN):
        prices = columns_of(bars, quote)
        far = 0
        for i in range(1, count):  # mostly none is, which vector lanes find quickly
            far += _is_far(factor, prices, i, close_on(bars, i - 1, quote))
        for i in range(1, count if far else 0):
            if _is_far(factor, prices, i, close_on(bars, i - 1, quote)):
                count = i
                break
    return count


@routine
def any_far_from_open(work: Work, count: int) -> bool:
    """Whether one of the tile's bars would be a suspect if it started the symbol afresh."""
    factor = work.rules.misprint
    far = 0
    for quote in range(OWN, _last_quote(work) + 1 if factor else OWN):
        prices = columns_of(work.bars, quote)
        for i in range(count):
            far += _is_far(factor, prices, i, prices.open[i])
    return far != 0


@inlined
def replaces_suspect(state: State, bars: Bars, i: int) -> bool:
    """Whether the bar is another version of the suspect: it has its stamp, and no higher `seq`."""
    suspect = suspect_of(state)
    return bars.time[i] == suspect.time and (suspect.seq == MISSING or bars.seq[i] <= suspect.seq)


@inlined
def _close_before_suspect(rules: RulesRecord, state: State, quote: int) -> float:
    suspect = suspect_of(state)
    if clock.starts_afresh(rules, state, suspect.time):
        return or_else(prices_of(suspect, quote).open, suspect.open)
    close = _close_on(record_at(address_in(state), BarRecord), quote)
    return restated(close, suspect.split, suspect.dividend, suspect.roll)


@routine
def shows_misprint(rules: RulesRecord, state: State, bars: Bars, i: int) -> bool:
    """Whether the suspect is a misprint, if this is the bar after it."""
    factor = rules.misprint
    for quote in range(OWN, ASK + 1):
        prices = prices_of(suspect_of(state), quote)
        top, bottom = extremes(prices.open, prices.high, prices.low, prices.close)
        before = _close_before_suspect(rules, state, quote)
        after = before_actions(close_on(bars, i, quote), bars, i)
        if top > max(before, after) * factor or bottom * factor < min(before, after):
            return True
    return False


@routine
def close_before(rules: RulesRecord, state: State, bars: Bars, i: int, quote: int) -> float:
    """The last true close before this bar, in the terms of the bar before it.

    That of a bid or an ask may be NaN.
    """
    if not state.suspect.length or replaces_suspect(state, bars, i):
        return prices_of(record_at(address_in(state), BarRecord), quote).close
    if shows_misprint(rules, state, bars, i):
        return _close_before_suspect(rules, state, quote)
    return prices_of(suspect_of(state), quote).close


@inlined
def closes_before(
    rules: RulesRecord, state: State, bars: Bars, i: int
) -> tuple[float, float, float]:
    """`close_before` of its own prices, of the bid and of the ask."""
    own = close_before(rules, state, bars, i, OWN)
    return own, close_before(rules, state, bars, i, BID), close_before(rules, state, bars, i, ASK)
