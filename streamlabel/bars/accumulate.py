"""The compiled loop that adds trades up into bars. It serves arrays and single trades alike.

numba's cache watches only this file, so every constant that the loop reads is defined here.
"""

import math
from typing import Any

import numpy as np

from streamlabel.kernel.runtime.jit import compiled, inlined

#: In the order of `spec.MEASURES`.
TIME, TICK, VOLUME, DOLLAR = range(4)
#: Why a trade is refused.
OLDER, NO_TIME, BAD_PRICE, BAD_SIZE, BAD_SIDE = range(1, 6)
NO_STAMP = np.iinfo(np.int64).min

_PRICES = [(name, "<f8") for name in ("open", "high", "low", "close", "volume")]
#: A symbol's unfinished bar. `close`, `last` and `tick` outlive it.
STATE = np.dtype(
    [
        *_PRICES,
        ("filled", "<f8"),  # the sum that finishes the bar
        ("turnover", "<f8"),  # price times size
        ("buy_volume", "<f8"),
        ("tick", "<f8"),  # the sign of the last change in price
        ("start", "<i8"),
        ("last", "<i8"),  # the last trade's time
        ("trades", "<i8"),
        ("bars", "<i8"),
        ("trade_id", "<i8"),
    ]
)
BAR = np.dtype(
    [
        ("symbol", "<i8"),
        ("time", "<i8"),
        *_PRICES,
        ("seq", "<i8"),
        ("buy_volume", "<f8"),
        ("trades", "<i8"),
        ("vwap", "<f8"),
    ]
)
# Sizes such as 0.1 add up to a hair below the round number that they stand for.
_SLACK = 1 - 1e-12
# LLVM makes slow code of a comparison with infinity itself.
_HUGE = 1e308


@compiled
def accumulate(
    states: Any,
    symbols: Any,
    times: Any,
    prices: Any,
    sizes: Any,
    sides: Any,
    measure: int,
    is_imbalance: bool,
    size: float,
    origin: int,
    bars: Any,
) -> tuple[int, int, int]:
    """Stops at a bad trade. Returns how many trades it took, how many bars it made, and why.

    `symbols` may be one for all trades, and `sides` may be empty.
    """
    row = 0
    made = 0
    length = np.int64(size)
    full = size * _SLACK
    is_mixed = len(symbols) > 1
    while row < len(times):
        # Each turn takes one symbol's trades up to the end of a bar, with the sums in registers.
        symbol = symbols[row if is_mixed else 0]
        state = states[symbol]
        first = state.open
        high = state.high
        low = state.low
        close = state.close
        volume = state.volume
        filled = state.filled
        turnover = state.turnover
        buy_volume = state.buy_volume
        tick = np.int64(state.tick)
        last = state.last
        trades = state.trades
        start = state.start
        if last == NO_STAMP:  # the first trade is neither up nor down
            close = prices[row]
        if trades == 0:
            first = high = low = prices[row]
            volume = filled = turnover = buy_volume = 0.0
            start = times[row]
            if measure == TIME:
                start -= (start - origin) % length
        # A stored week may have begun on another day than Monday. It ends with the Sunday.
        span = length - (start - origin) % length if origin else length
        is_finished = False
        while not is_finished and row < len(times) and (not is_mixed or symbols[row] == symbol):
            at = np.uint64(row)  # spares the test for an index from the end
            time = times[at]
            price = prices[at]
            amount = sizes[at]
            if time < last or time == NO_STAMP:
                return row, made, NO_TIME if time == NO_STAMP else OLDER
            if not abs(price) <= _HUGE:
                return row, made, BAD_PRICE
            if not 0 <= amount <= _HUGE and (measure >= VOLUME or not math.isnan(amount)):
                return row, made, BAD_SIZE
            if measure == TIME and time - start >= span:
                is_finished = True  # a time bar ends before a trade, and the others after one
                break

            # Sides are as good as random, so they are reckoned with and never branched on.
            move = np.int64(price > close) - np.int64(price < close)
            tick = move | (tick & -np.int64(move == 0))
            side = np.float64(tick)
            bought: float = np.float64((tick + 1) >> 1)
            if len(sides) and not math.isnan(sides[at]):
                side = sides[at]
                bought = (side + 1) / 2
                if abs(side) != 1:
                    if is_imbalance:
                        return row, made, BAD_SIDE
                    bought = math.nan

            high = price if price > high else high
            low = price if price < low else low
            close = price
            last = time
            trades += 1
            volume += amount
            turnover += amount * price
            buy_volume += amount * bought
            if measure != TIME:
                weight = amount
                if measure == TICK:
                    weight = 1.0
                elif measure == DOLLAR:
                    weight = amount * abs(price)
                filled += weight * side if is_imbalance else weight
                is_finished = abs(filled) >= full
            row += 1
        state.open = first
        state.high = high
        state.low = low
        state.close = close
        state.volume = volume
        state.filled = filled
        state.turnover = turnover
        state.buy_volume = buy_volume
        state.tick = tick
        state.start = start
        state.last = last
        state.trades = trades
        if is_finished:
            _finish(state, measure, bars[made])
            bars[made].symbol = symbol
            made += 1
    return len(times), made, 0


@inlined
def _finish(state: Any, measure: int, bar: Any) -> None:
    bar.time = state.start if measure == TIME else state.last
    bar.open = state.open
    bar.high = state.high
    bar.low = state.low
    bar.close = state.close
    bar.volume = state.volume
    bar.seq = state.bars
    bar.buy_volume = state.buy_volume
    bar.trades = state.trades
    bar.vwap = state.turnover / state.volume
    state.trades = 0
    state.bars += 1
