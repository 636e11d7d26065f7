"""Running volatility. Each estimator fills `bars.estimate`, with NaN while it warms up."""

import math

from streamlabel.kernel.layout import AFML, ATR, DIFFERENCE, FIXED, GIVEN, Bars, Past, Rules, State
from streamlabel.kernel.rules.arithmetic import add_exactly, change, larger, smaller
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import allocate, move_bytes, record_in, release
from streamlabel.kernel.runtime.records import Cells

PAST_BYTES = Past.dtype.itemsize
# A flat market decays the variance into denormal numbers, which are slow.
_NEGLIGIBLE = 1e-130


@routine
def estimate(rules: Rules, state: State, bars: Bars, count: int) -> None:
    if rules.estimator == FIXED:
        for i in range(count):
            bars.estimate[i] = rules.fixed_volatility
    elif rules.estimator == GIVEN:
        for i in range(count):
            given = bars.volatility[i]
            bars.estimate[i] = given if given < math.inf else math.nan
    elif rules.estimator == ATR:
        _average_true_range(rules, state, bars, count)
    elif rules.estimator == AFML:
        _daily_changes(rules, state, bars, count)
        _weighted_deviation(rules, state, bars.estimate, bars.estimate, count)
    else:
        _weighted_deviation(rules, state, bars.change, bars.estimate, count)
    state.estimate = bars.estimate[count - 1]


@routine
def _weighted_deviation(
    rules: Rules, state: State, changes: Cells[float], result: Cells[float], count: int
) -> None:
    """pandas' `ewm(adjust=True).std()`, centred so that a constant series gives exactly 0."""
    decay = 1.0 - rules.alpha
    warmup = rules.warmup
    mean = state.mean
    spread = state.spread  # the weighted variance, before its correction for bias
    seen = state.returns_seen
    newest = 0.0  # the newest return's share of all weight
    unbias = 0.0
    settled = False
    for i in range(count):
        if math.isnan(changes[i]):
            result[i] = math.nan
            continue
        # Both rare branches store to `state`, which keeps LLVM from running them on every bar.
        if not settled:  # the weights soon stop changing, which spares two divisions a bar
            weight = decay * state.weight + 1.0
            squares = decay * decay * state.weight_squares + 1.0
            newest = 1.0 / weight
            unbias = weight * weight / (weight * weight - squares)
            settled = weight == state.weight and squares == state.weight_squares
            state.weight = weight
            state.weight_squares = squares
        distance = changes[i] - mean
        mean += newest * distance
        spread = (1.0 - newest) * (spread + newest * distance * distance)
        if spread < _NEGLIGIBLE * _NEGLIGIBLE and abs(mean) < _NEGLIGIBLE:
            mean = spread = state.spread = 0.0
        seen += 1
        result[i] = spread * unbias if seen >= warmup else math.nan
    for i in range(count):
        result[i] = math.sqrt(result[i])
    state.mean = mean
    state.spread = spread
    state.returns_seen = seen


@routine
def _daily_changes(rules: Rules, state: State, bars: Bars, count: int) -> None:
    """The return since the last bar that is strictly more than a day older."""
    for i in range(count):
        day_ago = bars.time[i] - rules.day
        while state.remembered > 1 and recall(state, 1).time < day_ago:
            _forget_oldest(state)
        bars.estimate[i] = math.nan
        if state.remembered > 0 and recall(state, 0).time < day_ago:
            bars.estimate[i] = change(rules.returns, recall(state, 0).value, bars.close[i])
        memorize(state, bars.time[i], bars.close[i])


@routine
def _average_true_range(rules: Rules, state: State, bars: Bars, count: int) -> None:
    total = state.range_sum
    rest = state.range_rest
    for i in range(count):
        bars.estimate[i] = math.nan
        previous = bars.previous[i]
        if math.isnan(previous):
            continue
        true_range = larger(bars.top[i], previous) - smaller(bars.bottom[i], previous)
        if state.remembered == rules.atr_window:
            total, rest = add_exactly(total, rest, -recall(state, 0).value)
            _forget_oldest(state)
        total, rest = add_exactly(total, rest, true_range)
        memorize(state, bars.time[i], true_range)
        if state.remembered == rules.atr_window:
            average = larger(total + rest, 0.0) / rules.atr_window
            bars.estimate[i] = average if rules.returns == DIFFERENCE else average / bars.close[i]
    state.range_sum = total
    state.range_rest = rest


@routine
def rescale(rules: Rules, state: State, factor: float, shift: float) -> None:
    """Restate what is remembered, for prices that become `price * factor - shift`."""
    total = 0.0
    rest = 0.0
    for age in range(state.remembered):
        past = recall(state, age)
        past.value *= factor
        if rules.estimator == ATR:
            total, rest = add_exactly(total, rest, past.value)
        else:
            past.value -= shift
    state.range_sum = total
    state.range_rest = rest
    if rules.returns == DIFFERENCE:
        state.mean *= factor
        state.spread *= factor * factor


@inlined
def recall(state: State, age: int) -> Past:
    """An entry of the symbol's queue of past values; 0 is the oldest."""
    return record_in(state.past, Past, state.oldest + age, state.past_capacity)


@inlined
def _forget_oldest(state: State) -> None:
    state.oldest += 1
    state.remembered -= 1


@inlined
def memorize(state: State, time: int, value: float) -> None:
    if state.oldest + state.remembered == state.past_capacity:
        _renew_queue(state)
    past = recall(state, state.remembered)
    past.time = time
    past.value = value
    state.remembered += 1


@routine
def _renew_queue(state: State) -> None:
    capacity = 2 * state.remembered + 32
    past = allocate(capacity * PAST_BYTES)
    move_bytes(past, state.past + state.oldest * PAST_BYTES, state.remembered * PAST_BYTES)
    release(state.past)
    state.past = past
    state.past_capacity = capacity
    state.oldest = 0
