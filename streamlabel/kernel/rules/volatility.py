"""Running volatility. Each estimator fills `bars.volatility`, with NaN while it warms up."""

import math

from streamlabel.kernel.layout import AFML, ATR, DIFFERENCE, FIXED, PAST, PAST_BYTES
from streamlabel.kernel.rules.arithmetic import add_exactly, change, larger, smaller
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import (
    Cells,
    Record,
    allocate,
    move_bytes,
    record_at,
    release,
)

# A flat market decays the variance into denormal numbers, which are slow.
_NEGLIGIBLE = 1e-130


@routine
def estimate(rules: Record, state: Record, bars: Record, count: int) -> None:
    if rules.estimator == FIXED:
        for i in range(count):
            bars.volatility[i] = rules.fixed
    elif rules.estimator == ATR:
        _average_true_range(rules, state, bars, count)
    elif rules.estimator == AFML:
        _daily_changes(rules, state, bars, count)
        _weighted_deviation(rules, state, bars.volatility, bars.volatility, count)
    else:
        _weighted_deviation(rules, state, bars.change, bars.volatility, count)
    state.volatility = bars.volatility[count - 1]


@routine
def _weighted_deviation(
    rules: Record, state: Record, changes: Cells, result: Cells, count: int
) -> None:
    """pandas' `ewm(adjust=True).std()`, centred so that a constant series gives exactly 0."""
    decay, warmup = 1.0 - rules.alpha, rules.warmup
    mean, spread, seen = state.mean, state.spread, state.returns_seen
    newest = unbias = 0.0
    settled = False
    for i in range(count):
        if changes[i] != changes[i]:
            result[i] = math.nan
            continue
        # Both rare branches store to `state`, which keeps LLVM from running them on every bar.
        if not settled:  # the weights soon stop changing, which spares two divisions a bar
            weight, squares = decay * state.weight + 1.0, decay * decay * state.weight_squares + 1.0
            newest, unbias = 1.0 / weight, weight * weight / (weight * weight - squares)
            settled = weight == state.weight and squares == state.weight_squares
            state.weight, state.weight_squares = weight, squares
        distance = changes[i] - mean
        mean += newest * distance
        spread = (1.0 - newest) * (spread + newest * distance * distance)
        if spread < _NEGLIGIBLE * _NEGLIGIBLE and abs(mean) < _NEGLIGIBLE:
            mean = spread = state.spread = 0.0
        seen += 1
        result[i] = spread * unbias if seen >= warmup else math.nan
    for i in range(count):
        result[i] = math.sqrt(result[i])
    state.mean, state.spread, state.returns_seen = mean, spread, seen


@routine
def _daily_changes(rules: Record, state: Record, bars: Record, count: int) -> None:
    """The return since the last bar that is strictly more than a day older."""
    for i in range(count):
        day_ago = bars.time[i] - rules.day
        while state.remembered > 1 and recall(state, 1).time < day_ago:
            _forget_oldest(state)
        bars.volatility[i] = math.nan
        if state.remembered > 0 and recall(state, 0).time < day_ago:
            bars.volatility[i] = change(rules.returns, recall(state, 0).value, bars.close[i])
        memorize(state, bars.time[i], bars.close[i])


@routine
def _average_true_range(rules: Record, state: Record, bars: Record, count: int) -> None:
    total, rest = state.range_sum, state.range_rest
    for i in range(count):
        bars.volatility[i] = math.nan
        previous = bars.before[i]
        if previous != previous:
            continue
        true_range = larger(bars.top[i], previous) - smaller(bars.bottom[i], previous)
        if state.remembered == rules.atr_window:
            total, rest = add_exactly(total, rest, -recall(state, 0).value)
            _forget_oldest(state)
        total, rest = add_exactly(total, rest, true_range)
        memorize(state, bars.time[i], true_range)
        if state.remembered == rules.atr_window:
            average = larger(total + rest, 0.0) / rules.atr_window
            bars.volatility[i] = average if rules.returns == DIFFERENCE else average / bars.close[i]
    state.range_sum, state.range_rest = total, rest


@routine
def rescale(rules: Record, state: Record, factor: float, shift: float) -> None:
    """Restate what is remembered, for prices that become `price * factor - shift`."""
    for age in range(state.remembered):
        past = recall(state, age)
        past.value = past.value * factor - (shift if rules.estimator == AFML else 0.0)
    total = rest = 0.0
    if rules.estimator == ATR:
        for age in range(state.remembered):
            total, rest = add_exactly(total, rest, recall(state, age).value)
    state.range_sum, state.range_rest = total, rest
    if rules.returns == DIFFERENCE:
        state.mean *= factor
        state.spread *= factor * factor


@inlined
def recall(state: Record, age: int) -> Record:
    """An entry of the symbol's queue of past values; 0 is the oldest."""
    return record_at(state.past, PAST, state.oldest + age)


@inlined
def _forget_oldest(state: Record) -> None:
    state.oldest += 1
    state.remembered -= 1


@inlined
def memorize(state: Record, time: int, value: float) -> None:
    if state.oldest + state.remembered == state.past_capacity:
        _renew_queue(state)
    past = recall(state, state.remembered)
    past.time, past.value = time, value
    state.remembered += 1


@routine
def _renew_queue(state: Record) -> None:
    capacity = 2 * state.remembered + 32
    past = allocate(capacity * PAST_BYTES)
    move_bytes(past, state.past + state.oldest * PAST_BYTES, state.remembered * PAST_BYTES)
    release(state.past)
    state.past, state.past_capacity, state.oldest = past, capacity, 0
