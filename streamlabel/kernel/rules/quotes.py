"""Bids and asks. A long enters at the ask and leaves at the bid, and a short the reverse.

A bar has quotes if it has the close of both. `take_means` puts their means in place of its own
prices as it comes in, so volatility, events and indicators need not know of quotes. On a bar
without them, its own prices are both the bid and the ask.

From a symbol's first bar with quotes on, each tile is completed twice more, as `Work.bid` and
`Work.ask`. The searches then run once for each of those two *quotes*: for the longs on the bid, and
for the shorts on the ask. Until then there is one pass, `BID`, for all windows on the tile itself.
"""

import math

from streamlabel.kernel.layout import (
    ASK,
    BID,
    COLUMN,
    DIFFERENCE,
    OWN,
    TOUCH_HIGH_LOW,
    BarRecord,
    Bars,
    PriceColumns,
    Prices,
    RulesRecord,
    State,
    Work,
)
from streamlabel.kernel.rules import prices
from streamlabel.kernel.rules.arithmetic import or_else
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, cells_from, floats_of, record_at
from streamlabel.kernel.runtime.records import WORD

_PRICES = Prices.words()
_FIRST_BID = BarRecord.word("bid_open")


@inlined
def columns_of(bars: Bars, quote: int) -> PriceColumns:
    """The bars' `BID`, `ASK` or `OWN` prices, as they were given."""
    word = (_FIRST_BID + quote * _PRICES) * COLUMN
    return record_at(address_in(bars) + word * WORD, PriceColumns)


@inlined
def prices_of(bar: BarRecord, quote: int) -> Prices:
    return record_at(address_in(bar) + (_FIRST_BID + quote * _PRICES) * WORD, Prices)


@inlined
def exits_on(side: int) -> int:
    """The quote at which a window of this side leaves."""
    return ASK if side < 0 else BID


@inlined
def enters_on(side: int) -> int:
    return BID if side < 0 else ASK


@inlined
def close_on(bars: Bars, i: int, quote: int) -> float:
    return or_else(columns_of(bars, quote).close[i], bars.close[i])


@inlined
def open_on(bars: Bars, i: int, quote: int) -> float:
    return or_else(columns_of(bars, quote).open[i], bars.open[i])


@inlined
def touching(work: Work, state: State, quote: int) -> Bars:
    """The tile with the prices that can touch the windows that leave at this quote."""
    if not state.has_quotes:
        return work.bars
    return work.ask if quote == ASK else work.bid


@inlined
def are_among(bars: Bars, count: int) -> bool:
    found = False
    for i in range(count):
        found |= not math.isnan(bars.bid_close[i])
    return found


@routine
def take_means(rules: RulesRecord, bars: Bars, count: int) -> None:
    """Once for each bar, before anything else looks at it."""
    for i in range(count):
        bid = bars.bid_close[i]
        ask = bars.ask_close[i]
        is_absent = math.isnan(bid) | math.isnan(ask)
        bars.close[i] = bars.close[i] if is_absent else (bid + ask) / 2
        bars.bid_close[i] = math.nan if is_absent else bid
        bars.ask_close[i] = math.nan if is_absent else ask
    for price in range(_PRICES - 1):
        _take_mean(rules, bars, price, count)


@inlined
def _take_mean(rules: RulesRecord, bars: Bars, price: int, count: int) -> None:
    """Of the opens, the highs or the lows. A quote that lacks one takes the bar's own, if any."""
    own = cells_from(floats_of(columns_of(bars, OWN)), price * COLUMN)
    bids = cells_from(floats_of(columns_of(bars, BID)), price * COLUMN)
    asks = cells_from(floats_of(columns_of(bars, ASK)), price * COLUMN)
    lacking = 0
    for i in range(count):
        is_lacking = math.isnan(bids[i]) | math.isnan(asks[i]) | math.isnan(bars.bid_close[i])
        own[i] = own[i] if is_lacking else (bids[i] + asks[i]) / 2
        lacking += is_lacking
    for i in range(count if lacking else 0):
        bids[i] = _filled(rules, bids[i], own[i], bars.bid_close[i], bars.close[i])
        asks[i] = _filled(rules, asks[i], own[i], bars.ask_close[i], bars.close[i])


@inlined
def _filled(rules: RulesRecord, given: float, own: float, close: float, mean: float) -> float:
    """The bar's own price, moved as far as this quote's close is from the mean."""
    moved = own + (close - mean) if rules.returns == DIFFERENCE else own * (close / mean)
    return math.nan if math.isnan(close) else or_else(given, moved)


@routine
def complete(work: Work, bars: Bars, count: int, last: BarRecord) -> None:
    """Fill `work.bid` and `work.ask` from completed bars. `last` is the bar before, if any."""
    for quote in range(ASK + 1):
        given = columns_of(bars, quote)
        tile = work.ask if quote == ASK else work.bid
        for i in range(count):
            tile.close[i] = or_else(given.close[i], bars.close[i])
        is_first = math.isnan(bars.previous[0])
        tile.previous[0] = (
            math.nan if is_first else or_else(prices_of(last, quote).close, last.close)
        )
        for i in range(1, count):
            tile.previous[i] = tile.close[i - 1]
        for i in range(count):
            opening, top, bottom = prices.completed(
                given.open[i], given.high[i], given.low[i], given.close[i], tile.previous[i]
            )
            own_opening = bars.opening[i]
            own_top = bars.top[i]
            own_bottom = bars.bottom[i]
            is_absent = math.isnan(given.close[i])
            tile.opening[i] = own_opening if is_absent else opening
            tile.top[i] = own_top if is_absent else top
            tile.bottom[i] = own_bottom if is_absent else bottom
        if work.rules.touch != TOUCH_HIGH_LOW:
            prices.limit_touches(work.rules, tile, count)
