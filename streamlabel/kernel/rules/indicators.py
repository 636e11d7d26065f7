"""Indicators. Each fills its column of `Bars`, with NaN until it is warm."""

import math

from streamlabel.kernel.layout import (
    COLUMN,
    DIFFERENCE,
    EMA,
    EWM,
    RANGE,
    RET,
    RSI,
    VOL,
    VOLUME,
    Bars,
    Recent,
    RulesRecord,
    Running,
    State,
)
from streamlabel.kernel.rules import volatility
from streamlabel.kernel.rules.arithmetic import change, change_all, larger, smaller
from streamlabel.kernel.rules.entries import BAR_INDICATORS
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import cells_from, floats_of, record_at, words_of
from streamlabel.kernel.runtime.records import Cells

RECENT_BYTES = Recent.dtype.itemsize
RUNNING_BYTES = Running.dtype.itemsize
_RUNNING_WORDS = Running.words()
# Averages of a flat market decay into denormal numbers, which are slow.
_NEGLIGIBLE = 1e-130


@inlined
def _running(state: State, index: int) -> Running:
    return record_at(queues.item(state.running, index, RUNNING_BYTES), Running)


@inlined
def _recent(state: State, back: int) -> Recent:
    """The bar so many before the tile's first."""
    return record_at(queues.item(state.recent, state.recent.length - back, RECENT_BYTES), Recent)


@inlined
def _column(bars: Bars, index: int) -> Cells[float]:
    return cells_from(floats_of(bars), BAR_INDICATORS + index * COLUMN)


@routine
def compute(rules: RulesRecord, state: State, bars: Bars, count: int) -> None:
    while state.running.length < rules.indicator_count:
        words = words_of(record_at(queues.push(state.running, RUNNING_BYTES), Running))
        for field in range(_RUNNING_WORDS):
            words[field] = 0

    for index in range(rules.indicator_count):
        kind = rules.indicator_kinds[index]
        length = rules.indicator_lengths[index]
        running = _running(state, index)
        result = _column(bars, index)
        if kind == RET:
            _returns(rules, state, length, bars, result, count)
        elif kind == RSI:
            _relative_strength(running, length, bars, result, count)
        elif kind == EMA:
            _moving_average(running, length, bars.close, result, count)
            change_all(rules.returns, result, bars.close, result, count)
        elif kind == VOL:
            _deviation(rules, running, length, bars, result, count)
        elif kind == RANGE:
            _place_in_range(state, running, length, bars, result, count)
        elif kind == VOLUME:
            _moving_average(running, length, bars.volume, result, count)
            for i in range(count):
                result[i] = bars.volume[i] / result[i]
        else:
            _time_of_day(rules, state, bars, result, count)
        running.value = result[count - 1]

    for i in range(max(count - rules.look_back, 0), count):
        if state.recent.length == rules.look_back:
            queues.drop(state.recent, 1)
        recent = record_at(queues.push(state.recent, RECENT_BYTES), Recent)
        recent.close = bars.close[i]
        recent.top = bars.top[i]
        recent.bottom = bars.bottom[i]


@inlined
def _returns(
    rules: RulesRecord, state: State, length: int, bars: Bars, result: Cells[float], count: int
) -> None:
    for i in range(min(length, count)):
        result[i] = math.nan
        if length - i <= state.recent.length:
            result[i] = change(rules.returns, _recent(state, length - i).close, bars.close[i])
    if count > length:
        later = cells_from(bars.close, length)
        change_all(rules.returns, bars.close, later, cells_from(result, length), count - length)


@inlined
def _deviation(
    rules: RulesRecord, running: Running, length: int, bars: Bars, result: Cells[float], count: int
) -> None:
    alpha = 1 / (1 + (length - 1) / 2)
    if rules.estimator == EWM and rules.alpha == alpha and rules.warmup == length:
        for i in range(count):  # it is the barriers' own
            result[i] = bars.estimate[i]
    else:
        volatility.weighted_deviation(running.moments, alpha, length, bars.change, result, count)


@inlined
def _relative_strength(
    running: Running, length: int, bars: Bars, result: Cells[float], count: int
) -> None:
    """Wilder's averages, which start as plain means. A flat market has 0, as in TA-Lib."""
    newest = 1 / length
    decay = 1 - newest
    gain = running.gain
    loss = running.loss
    last = running.level if running.seen else bars.close[0]
    for i in range(count):
        step = bars.close[i] - last
        last = bars.close[i]
        kept = decay if running.seen + i > length else 1.0
        gain = kept * gain + newest * larger(step, 0.0)
        loss = kept * loss + newest * larger(-step, 0.0)
        total = gain + loss
        if total < _NEGLIGIBLE:
            gain = loss = running.gain = 0.0
        strength = 100 * (gain / total) if total >= _NEGLIGIBLE else 0.0
        result[i] = strength if running.seen + i >= length else math.nan
    running.gain = gain
    running.loss = loss
    running.level = last
    running.seen += count


@routine
def _moving_average(
    running: Running, length: int, values: Cells[float], result: Cells[float], count: int
) -> None:
    """An EMA that starts as the plain mean of its first values. It passes over absent ones."""
    newest = 2 / (length + 1)
    decay = 1 - newest
    level = running.level
    seen = running.seen
    for i in range(count):
        value = values[i]
        if not abs(value) < math.inf:
            result[i] = math.nan
            continue
        seen += 1
        if seen > length:
            level = decay * level + newest * value
        else:
            level += (value - level) / seen
            running.seen = seen  # a store, which keeps LLVM from dividing on every bar
        result[i] = level if seen >= length else math.nan
    running.level = level
    running.seen = seen


@inlined
def _place_in_range(
    state: State, running: Running, length: int, bars: Bars, result: Cells[float], count: int
) -> None:
    """From 0 at the lowest low to 1 at the highest high."""
    if count < 4 * length:
        _follow_range(state, running, length, bars, result, count)
        return
    _follow_range(state, running, length, bars, result, length - 1)
    # The other bars have their whole range in the tile. Two runs that overlap cover each.
    run = _tabulate_runs(bars, length, count)
    late_top = cells_from(bars.run_top, length - run)
    late_bottom = cells_from(bars.run_bottom, length - run)
    closes = cells_from(bars.close, length - 1)
    places = cells_from(result, length - 1)
    for i in range(count - length + 1):
        top = larger(bars.run_top[i], late_top[i])
        bottom = smaller(bars.run_bottom[i], late_bottom[i])
        places[i] = _place(closes[i], top, bottom)
    running.top = -math.inf
    running.bottom = math.inf
    for i in range(count - length, count):
        if bars.top[i] >= running.top:
            running.top = bars.top[i]
            running.top_age = count - 1 - i
        if bars.bottom[i] <= running.bottom:
            running.bottom = bars.bottom[i]
            running.bottom_age = count - 1 - i
    running.seen += count - length + 1


@inlined
def _place(close: float, top: float, bottom: float) -> float:
    return (close - bottom) / (top - bottom) if top > bottom else 0.5


@routine
def _tabulate_runs(bars: Bars, length: int, count: int) -> int:
    """For runs of the greatest power of 2 up to `length`, which it returns."""
    for i in range(count):
        bars.run_top[i] = bars.top[i]
        bars.run_bottom[i] = bars.bottom[i]
    run = 1
    while 2 * run <= length:
        for i in range(count - run):
            bars.run_top[i] = larger(bars.run_top[i], bars.run_top[i + run])
        for i in range(count - run):
            bars.run_bottom[i] = smaller(bars.run_bottom[i], bars.run_bottom[i + run])
        run *= 2
    return run


@routine
def _follow_range(
    state: State, running: Running, length: int, bars: Bars, result: Cells[float], count: int
) -> None:
    """Bar by bar. Each extreme is sought anew when it grows old."""
    top = running.top if running.seen else -math.inf
    bottom = running.bottom if running.seen else math.inf
    top_at = -1 - running.top_age
    bottom_at = -1 - running.bottom_age
    for i in range(count):
        oldest = max(i - length + 1, -state.recent.length)
        top_from = i
        bottom_from = i
        if top_at < oldest:
            top = -math.inf
            top_from = oldest
        if bottom_at < oldest:
            bottom = math.inf
            bottom_from = oldest
        for j in range(top_from, i + 1):
            price = bars.top[j] if j >= 0 else _recent(state, -j).top
            top_at = j if price >= top else top_at
            top = larger(price, top)
        for j in range(bottom_from, i + 1):
            price = bars.bottom[j] if j >= 0 else _recent(state, -j).bottom
            bottom_at = j if price <= bottom else bottom_at
            bottom = -larger(-price, -bottom)
        place = _place(bars.close[i], top, bottom)
        result[i] = place if running.seen + i + 1 >= length else math.nan
    running.top = top
    running.bottom = bottom
    running.top_age = count - 1 - top_at
    running.bottom_age = count - 1 - bottom_at
    running.seen += count


@inlined
def _time_of_day(
    rules: RulesRecord, state: State, bars: Bars, result: Cells[float], count: int
) -> None:
    """From 0 to 1 over the session or, without one, over the day in UTC."""
    start = state.part.session_open
    length = state.part.session_close - start if rules.parts else rules.day
    for i in range(count):
        if not rules.parts and not 0 <= bars.time[i] - start < length:
            start = bars.time[i] - bars.time[i] % length
        result[i] = (bars.time[i] - start) / length


@routine
def recall(rules: RulesRecord, state: State, latest: Bars) -> None:
    """Give the first of `latest` the values of the symbol's latest bar."""
    for index in range(rules.indicator_count):
        is_known = index < state.running.length
        _column(latest, index)[0] = _running(state, index).value if is_known else math.nan


@routine
def rescale(rules: RulesRecord, state: State, factor: float, shift: float, split: float) -> None:
    """Restate what is remembered, for prices that become `price * factor - shift`."""
    for back in range(1, state.recent.length + 1):
        recent = _recent(state, back)
        recent.close = recent.close * factor - shift
        recent.top = recent.top * factor - shift
        recent.bottom = recent.bottom * factor - shift
    for index in range(state.running.length):
        running = _running(state, index)
        if rules.indicator_kinds[index] != VOLUME:
            running.level = running.level * factor - shift
        elif not math.isnan(split):
            running.level *= split
        running.gain *= factor
        running.loss *= factor
        running.top = running.top * factor - shift
        running.bottom = running.bottom * factor - shift
        if rules.returns == DIFFERENCE:
            volatility.rescale_moments(running.moments, factor)
