"""Totals of the labels under many widths and horizons, from few runs of the kernel.

A window ends at the first of its three barriers, and each can be found without the others. So the
kernel runs once for each profit, each stop and each horizon, rather than for each combination. All
runs list the same windows in the same order, and a compiled loop takes the first of each three.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

import numpy as np

from streamlabel.config import MAX_HORIZON_BARS, Config
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.batch import TableJob
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.engine.workspace import output_dtype
from streamlabel.kernel.layout import NEVER, PROFIT, STOP, TIMEOUT
from streamlabel.kernel.runtime.jit import compiled, inlined

Horizon = int | timedelta
#: A profit and a stop.
Widths = tuple[float, float]
Run = dict[str, Column]

#: With any of these a bar overrides the settings, so that its barriers cannot be had one by one.
_OWN_BARRIERS = {"profit", "stop", "profit_price", "stop_price"}
_ENDING = ("outcome", "bars", "ret", "label", "ambiguous")
_SIDE = ("outcome", "bars", "ret", "gapped")
_COUNTS = ("profits", "stops", "ambiguous", "bars", "positive", "negative")
_NEVER = 2**62
_LANES = 256


def sweep_columns(
    bars: BarColumns,
    config: Config,
    widths: Sequence[Widths],
    horizons: Sequence[Horizon],
    threads: int | None = None,
    signals: BarColumns | None = None,
) -> dict[str, Column]:
    """Sums by widths, horizon and symbol, over the entries that are complete under every horizon.

    They are the counts of `labels`, `profits`, `stops` and `ambiguous`; of the labels that are
    `positive` and `negative`; and the sums of `bars`, `ret` and, with `weights`, `uniqueness`.
    """
    if signals is not None:
        config = config.replace(events="signal")
    runs = _Runs(bars, config, widths, horizons, threads, signals)
    shape = (len(widths), len(horizons), len(bars.symbols))
    counts = np.zeros((*shape, len(_COUNTS)), np.int64)
    totals: dict[str, Column] = {name: counts[..., place] for place, name in enumerate(_COUNTS)}
    totals["labels"] = np.broadcast_to(runs.by_symbol(runs.counted).astype(np.int64), shape)
    totals["ret"] = np.zeros(shape)
    if config.weights:
        totals["uniqueness"] = np.zeros(shape)
    for longest, columns in _by_longest(horizons).items():
        for row, (rules, ending) in enumerate(runs.endings(longest)):
            touches = tuple(ending[name] for name in _ENDING)
            for column in columns:
                cell = row, column
                timeouts = runs.timeouts(horizons[column], rules.timeout)
                _add_up(touches, timeouts, runs.bounds, counts[cell], totals["ret"][cell])
                if config.weights:
                    totals["uniqueness"][cell] = runs.uniqueness(rules, horizons[column])
    return totals


def _by_longest(horizons: Sequence[Horizon]) -> dict[Horizon, list[int]]:
    """The places of the horizons, under the longest of their kind. A horizon of 0 is off."""
    groups = {}
    for kind in int, timedelta:
        places = [place for place, horizon in enumerate(horizons) if isinstance(horizon, kind)]
        if places:
            groups[_farthest([horizons[place] for place in places])] = places
    return groups


def _farthest(barriers: Sequence[Any]) -> Any:
    return max(barriers) if all(barriers) else 0


class _Runs:
    """The kernel's runs over one table. Each has a row for every window, with a label or not."""

    def __init__(
        self,
        bars: BarColumns,
        config: Config,
        widths: Sequence[Widths],
        horizons: Sequence[Horizon],
        threads: int | None,
        signals: BarColumns | None,
    ) -> None:
        self._config = config.replace(weights=False, excursions=False, indicators=())
        self._widths = widths
        given = {*bars.fields, *(() if signals is None else signals.fields)}
        self._is_separable = not (config.trail or config.tie == "path" or given & _OWN_BARRIERS)
        if any(isinstance(horizon, timedelta) for horizon in horizons):
            bars = in_nanoseconds(bars)
        self._job = TableJob(bars, config, threads, signals, lists_open=True)
        #: Where each symbol's rows start.
        self.bounds = np.zeros(1, np.int64)
        self._verticals: dict[tuple[Horizon, str], Run] = {}
        self._timeouts: dict[tuple[Horizon, str], tuple[Column, ...]] = {}
        #: The rows that are complete under every horizon.
        self.counted = np.logical_and.reduce([self._complete(horizon) for horizon in horizons])

    def _run(self, rules: Config, fields: Sequence[str], touches: bool = True) -> Run:
        written = self._job.run(fields, touches, rules)
        self.bounds = np.append(0, np.cumsum(written.counts))
        return written.columns

    def _complete(self, horizon: Horizon) -> Column:
        vertical = self._vertical(horizon, self._config.timeout)
        times_out = np.asarray(vertical["outcome"] == TIMEOUT)
        has_none = (vertical["last_bar"] == NEVER) & (vertical["last_time"] == NEVER)
        if not has_none.any():
            return times_out
        # Without a vertical barrier, that is having a label under all the widths.
        candidates = self._widths
        widest = tuple(map(_farthest, zip(*candidates, strict=True)))
        if widest in candidates:
            candidates = [widest]
        rules = (self._config.replace(profit=p, stop=s, horizon=horizon) for p, s in candidates)
        has_label = [self._run(own, ["outcome"])["outcome"] <= TIMEOUT for own in rules]
        return np.asarray(times_out | (has_none & np.logical_and.reduce(has_label)))

    def _vertical(self, horizon: Horizon, timeout: str) -> Run:
        if (horizon, timeout) not in self._verticals:
            rules = self._config.replace(profit=1, stop=1, horizon=horizon, timeout=timeout)
            fields = ("outcome", "bars", "ret", "label", "last_bar", "last_time")
            self._verticals[horizon, timeout] = self._run(rules, fields, touches=False)
        return self._verticals[horizon, timeout]

    def timeouts(self, horizon: Horizon, timeout: str) -> tuple[Column, ...]:
        """Each window's bars, return and label if nothing touches it; 0 if it is not counted."""
        if (horizon, timeout) not in self._timeouts:
            run = self._vertical(horizon, timeout)
            run["bars"][run["outcome"] != TIMEOUT] = MAX_HORIZON_BARS
            columns = run["bars"], run["ret"], run["label"]
            for column in columns:
                column[~self.counted] = 0
            self._timeouts[horizon, timeout] = columns
        return self._timeouts[horizon, timeout]

    def endings(self, horizon: Horizon) -> Iterator[tuple[Config, Run]]:
        """For each pair of widths, its rules and how the windows end under this horizon."""

        def alone(profit: float, stop: float) -> tuple[Column, ...]:
            rules = self._config.replace(profit=profit, stop=stop, horizon=horizon)
            return tuple(self._run(rules, _SIDE).values())

        # A grid goes through all its stops for one profit after another.
        profit_alone = lru_cache(1)(alone)
        stop_alone = cache(alone)
        profits, stops = zip(*self._widths, strict=True)
        pays = len(set(profits)) + len(set(stops)) < len(self._widths)
        for profit, stop in self._widths:
            rules = self._config.replace(profit=profit, stop=stop, horizon=horizon)
            if not (profit and stop and pays and self._is_separable):
                yield rules, self._run(rules, _ENDING)
                continue
            ending = {name: np.empty(len(self.counted), output_dtype(name)) for name in _ENDING}
            sides = profit_alone(profit, 0), stop_alone(0, stop)
            _take_first(*sides, rules.tie == "profit", tuple(ending.values()))
            yield rules, ending

    def uniqueness(self, rules: Config, horizon: Horizon) -> Column:
        """It depends on all of a setting's windows, so no run can be shared."""
        run = self._run(rules.replace(horizon=horizon, weights=True), ["uniqueness"])
        return self.by_symbol(np.where(self.counted, run["uniqueness"], 0))

    def by_symbol(self, values: Column) -> Column:
        return np.diff(np.append(0, np.cumsum(values))[self.bounds])


@compiled
def _take_first(profits: Any, stops: Any, tie_is_profit: bool, ending: Any) -> None:
    """How windows end, from how they do with only a profit barrier and with only a stop."""
    profit_outcome, profit_bars, profit_ret, profit_gapped = profits
    stop_outcome, stop_bars, stop_ret, stop_gapped = stops
    outcome, bars, ret, label, ambiguous = ending
    for k in range(len(outcome)):
        # Counted in half bars, since a bar's open comes before the rest of it.
        profit_at = 2 * profit_bars[k] - profit_gapped[k]
        stop_at = 2 * stop_bars[k] - stop_gapped[k]
        profit_at = profit_at if profit_outcome[k] == PROFIT else _NEVER
        stop_at = stop_at if stop_outcome[k] == STOP else _NEVER
        is_profit = profit_at < stop_at + tie_is_profit
        gain = profit_ret[k]
        loss = stop_ret[k]
        outcome[k] = PROFIT if is_profit else STOP
        bars[k] = (min(profit_at, stop_at) + 1) >> 1
        ret[k] = gain if is_profit else loss
        label[k] = 1 if is_profit else -1
        ambiguous[k] = profit_at == stop_at


@compiled
def _add_up(touches: Any, timeouts: Any, bounds: Any, counts: Any, returns: Any) -> None:
    """Each symbol's `_COUNTS` and sum of returns. A touch counts if it comes by the timeout."""
    outcome, bars, ret, label, ambiguous = touches
    timeout_bars, timeout_ret, timeout_label = timeouts
    # One sum of floats would have to be added up in order. Many can use vector lanes.
    lanes = np.empty(_LANES)
    for symbol in range(len(bounds) - 1):
        size = bounds[symbol + 1] - bounds[symbol]
        lanes[: min(size, _LANES)] = 0
        profits = stops = ties = lengths = positive = negative = 0
        for first in range(bounds[symbol], bounds[symbol + 1], _LANES):
            for lane in range(min(_LANES, bounds[symbol + 1] - first)):
                k = np.uint64(first + lane)  # spares the test for an index from the end
                touched = (outcome[k] < TIMEOUT) & (bars[k] <= timeout_bars[k])
                profits += touched & (outcome[k] == PROFIT)
                stops += touched & (outcome[k] == STOP)
                ties += touched & ambiguous[k]
                lengths += _either(touched, bars[k], timeout_bars[k])
                sign = _either(touched, label[k], timeout_label[k])
                positive += sign > 0
                negative += sign < 0
                lanes[lane] += _either(touched, ret[k], timeout_ret[k])
        for place, count in enumerate((profits, stops, ties, lengths, positive, negative)):
            counts[symbol, place] = count
        for lane in range(min(size, _LANES)):
            returns[symbol] += lanes[lane]


@inlined
def _either(condition: bool, yes: Any, no: Any) -> Any:
    """Both have been read by now, so this compiles to a selection and not a branch."""
    return yes if condition else no
