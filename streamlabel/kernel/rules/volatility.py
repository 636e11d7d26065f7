"""Running volatility. Each estimator fills `bars.estimate`, with NaN while it warms up."""

import math

from streamlabel.kernel.layout import (
    AFML,
    ATR,
    DIFFERENCE,
    FIXED,
    GIVEN,
    Bars,
    Moments,
    Past,
    RulesRecord,
    State,
)
from streamlabel.kernel.rules.arithmetic import add_exactly, change, larger, smaller
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine, usual
from streamlabel.kernel.runtime.memory import record_at
from streamlabel.kernel.runtime.records import Cells

PAST_BYTES = Past.dtype.itemsize
# A flat market decays the variance into denormal numbers, which are slow.
_NEGLIGIBLE = 1e-130


@usual
def estimate(rules: RulesRecord, state: State, bars: Bars, count: int) -> None:
    if rules.estimator == FIXED:
        for i in range(count):
            bars.estimate[i] = rules.fixed_volatility
    elif rules.estimator == GIVEN:
        for i in range(count):
            given = bars.volatility[i]
            bars.estimate[i] = given if given < math.inf else math.nan
    elif rules.estimator == ATR:
        _average_true_range(rules, state, bars, count)
    else:
        changes = bars.change
        if rules.estimator == AFML:
            _daily_changes(rules, state, bars, count)
            changes = bars.estimate
        weighted_deviation(state.moments, rules.alpha, rules.warmup, changes, bars.estimate, count)


@usual
def weighted_deviation(
    state: Moments,
    alpha: float,
    warmup: int,
    changes: Cells[float],
    result: Cells[float],
    count: int,
) -> None:
    """pandas' `ewm(adjust=True).std()`, centred so that a constant series gives exactly 0.

    Where there is no return it stays as it was.
    """
    decay = 1.0 - alpha
    mean = state.mean
    spread = state.spread
    seen = state.seen
    newest = 0.0  # the newest return's share of all weight
    unbias = _unbias(state.weight, state.weight_squares)
    settled = False
    for i in range(count):
        if math.isnan(changes[i]):
            result[i] = spread * unbias if seen >= warmup else math.nan
            continue
        # Both rare branches store to `state`, which keeps LLVM from running them on every bar.
        if not settled:  # the weights soon stop changing, which spares two divisions a bar
            weight = decay * state.weight + 1.0
            squares = decay * decay * state.weight_squares + 1.0
            newest = 1.0 / weight
            unbias = _unbias(weight, squares)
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
    state.seen = seen


@inlined
def _unbias(weight: float, squares: float) -> float:
    return weight * weight / (weight * weight - squares)


@routine
def _daily_changes(rules: RulesRecord, state: State, bars: Bars, count: int) -> None:
    """The return since the last bar that is strictly more than a day older."""
    for i in range(count):
        day_ago = bars.time[i] - rules.day
        while state.past.length > 1 and _recall(state, 1).time < day_ago:
            queues.drop(state.past, 1)
        bars.estimate[i] = math.nan
        if state.past.length > 0 and _recall(state, 0).time < day_ago:
            bars.estimate[i] = change(rules.returns, _recall(state, 0).value, bars.close[i])
        _memorize(state, bars.time[i], bars.close[i])


@routine
def _average_true_range(rules: RulesRecord, state: State, bars: Bars, count: int) -> None:
    total = state.range_sum
    rest = state.range_rest
    for i in range(count):
        bars.estimate[i] = math.nan
        previous = bars.previous[i]
        if not math.isnan(previous):
            true_range = larger(bars.top[i], previous) - smaller(bars.bottom[i], previous)
            if state.past.length == rules.atr_window:
                total, rest = add_exactly(total, rest, -_recall(state, 0).value)
                queues.drop(state.past, 1)
            total, rest = add_exactly(total, rest, true_range)
            _memorize(state, bars.time[i], true_range)
        if state.past.length == rules.atr_window:
            average = larger(total + rest, 0.0) / rules.atr_window
            bars.estimate[i] = average if rules.returns == DIFFERENCE else average / bars.close[i]
    state.range_sum = total
    state.range_rest = rest


@routine
def rescale(rules: RulesRecord, state: State, factor: float, shift: float) -> None:
    """Restate what is remembered, for prices that become `price * factor - shift`."""
    total = 0.0
    rest = 0.0
    for age in range(state.past.length):
        past = _recall(state, age)
        past.value *= factor
        if rules.estimator == ATR:
            total, rest = add_exactly(total, rest, past.value)
        else:
            past.value -= shift
    state.range_sum = total
    state.range_rest = rest
    if rules.returns == DIFFERENCE:
        rescale_moments(state.moments, factor)


@inlined
def rescale_moments(moments: Moments, factor: float) -> None:
    moments.mean *= factor
    moments.spread *= factor * factor


@inlined
def _recall(state: State, age: int) -> Past:
    """0 is the oldest."""
    return record_at(queues.item(state.past, age, PAST_BYTES), Past)


@inlined
def _memorize(state: State, time: int, value: float) -> None:
    past = record_at(queues.push(state.past, PAST_BYTES), Past)
    past.time = time
    past.value = value
