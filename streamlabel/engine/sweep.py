"""Totals of the labels under many widths and horizons, from few passes of the kernel.

A window ends at the first of its three barriers, and each can be found without the others. So the
kernel searches once for each profit, each stop and each horizon, rather than for each combination,
and for many of them in one pass, which shares volatility and the search tables. All list the same
windows in the same order, and a compiled loop takes the first of each three.

Signals can spoil that. Of two with one time and side, one may name the very stop or horizon that
the other takes from a setting, and so repeat it under that setting alone. Where that can happen,
each setting has a pass of its own.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial, reduce
from itertools import chain, cycle, product
from typing import Any, TypeVar

import numpy as np

from streamlabel.config import MAX_HORIZON_BARS, Config
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.batch import TableJob, are_complete
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.engine.workspace import output_dtype
from streamlabel.kernel.layout import PROFIT, STOP, TIMEOUT
from streamlabel.kernel.runtime.jit import compiled, inlined

T = TypeVar("T")
Horizon = int | timedelta
#: A profit and a stop.
Widths = tuple[float, float]
Run = dict[str, Column]

#: With any of these a bar overrides the settings, so that its barriers cannot be had one by one.
_OWN_BARRIERS = {"profit", "stop", "profit_price", "stop_price"}
_ENDING = ("outcome", "bars", "ret", "label", "ambiguous")
_SIDE = ("outcome", "bars", "ret", "gapped")
_FOUND = (*_ENDING, "gapped")
_TIMEOUT = ("bars", "ret", "label")
_COUNTS = ("profits", "stops", "ambiguous", "bars", "positive", "negative")
_NEVER = 2**62
_LANES = 256
#: Over all its settings. It bounds the memory of a sweep, at some 20 bytes a row.
_ROWS_A_PASS = 30_000_000


def sweep_columns(
    bars: BarColumns,
    config: Config,
    widths: Sequence[Widths],
    horizons: Sequence[Horizon],
    threads: int | None = None,
    signals: BarColumns | None = None,
    same_entries: bool = True,
) -> dict[str, Column]:
    """Sums by widths, horizon and symbol, over the entries that are complete under every horizon.

    They are the counts of `labels`, `profits`, `stops` and `ambiguous`; of the labels that are
    `positive` and `negative`; and the sums of `bars`, `ret`, `net` if there is a cost
    and, with `weights`, `uniqueness`. Without `same_entries`, each horizon counts the entries
    that are complete under it.
    """
    if signals is not None:
        config = config.replace(events="signal")
    runs = _Runs(bars, config, widths, horizons, threads, signals, same_entries)
    shape = (len(widths), len(horizons), len(bars.symbols))
    counts = np.zeros((*shape, len(_COUNTS)), np.int64)
    totals: dict[str, Column] = {name: counts[..., place] for place, name in enumerate(_COUNTS)}
    totals["labels"] = np.broadcast_to(runs.entries(), shape).astype(np.int64)
    totals["ret"] = np.zeros(shape)
    if config.weights:
        totals["uniqueness"] = np.zeros(shape)
    if runs.has_costs:
        totals["net"] = np.zeros(shape)
    if runs.may_repeat or runs.may_restate_costs:
        for cell, (run, counted) in zip(np.ndindex(shape[:2]), runs.one_by_one(), strict=True):
            ending = tuple(run[name] for name in _ENDING)
            timeout = tuple(np.where(counted, run[name], 0) for name in _TIMEOUT)
            _add_up(ending, timeout, True, runs.bounds, counts[cell], totals["ret"][cell])
            totals["labels"][cell] = runs.by_symbol(counted)
            for name in totals.keys() & {"net", "uniqueness"}:
                totals[name][cell] = runs.by_symbol(np.where(counted, run[name], 0))
        return totals
    for places in runs.groups:
        timeouts = runs.timeouts(places)
        for row, rules, ending in runs.endings(_farthest([horizons[place] for place in places])):
            is_signed = rules.timeout == "sign"
            for place, timeout in zip(places, timeouts, strict=True):
                cell = row, place
                _add_up(ending, timeout, is_signed, runs.bounds, counts[cell], totals["ret"][cell])
    if runs.has_costs:
        totals["net"] = totals["ret"] - runs.costs()
    if config.weights:
        totals["uniqueness"] = np.reshape(list(runs.uniqueness()), shape)
    return totals


def _farthest(barriers: Sequence[Any]) -> Any:
    """One of 0 is off."""
    return max(barriers) if all(barriers) else 0


class _Runs:
    """The kernel's passes over one table. Each has a row for every window, with a label or not."""

    def __init__(
        self,
        bars: BarColumns,
        config: Config,
        widths: Sequence[Widths],
        horizons: Sequence[Horizon],
        threads: int | None,
        signals: BarColumns | None,
        same_entries: bool,
    ) -> None:
        self._config = config.replace(weights=False, excursions=False, indicators=())
        self._widths = widths
        self._horizons = horizons
        self._given = {*bars.fields, *(() if signals is None else signals.fields)}
        if any(isinstance(horizon, timedelta) for horizon in horizons):
            bars = in_nanoseconds(bars)
        self._job = TableJob(bars, config, threads, signals, lists_open=True)
        self._weights = config.weights
        #: Whether some settings may open fewer windows than others.
        self.may_repeat = (
            self._job.signals is not None
            and not self._given.isdisjoint(("profit", "stop", "horizon"))
            and ("side" in bars.fields or self._job.signals.has_twins)
        )
        self._job.options["keeps_repeats"] = self.may_repeat
        self.has_costs = config.cost > 0 or "cost" in self._given
        #: Whether a window's cost depends on its end: one that is a price changes with a split.
        self.may_restate_costs = config.returns == "difference" and self._given >= {"cost", "split"}
        #: How many settings one pass takes.
        self._most = min(max(_ROWS_A_PASS // max(len(bars), 1), 4), 64)
        #: The places of the horizons, of one kind in each pass.
        self.groups: list[tuple[int, ...]] = []
        for kind in int, timedelta:
            places = [place for place, horizon in enumerate(horizons) if isinstance(horizon, kind)]
            self.groups += map(tuple, self._in_passes(places))
        #: Where each symbol's rows start.
        self.bounds = np.zeros(1, np.int64)
        self._kept: dict[tuple[int, ...], list[Run]] = {}
        #: The rows that count: those complete under every horizon, or else a set for each.
        self._counted: list[Column]
        if same_entries:
            self._counted = [reduce(np.logical_and, self._complete())]
        else:
            complete = dict(zip(chain(*self.groups), self._complete(), strict=True))
            self._counted = [complete[place] for place in range(len(horizons))]

    def _counted_under(self, place: int) -> Column:
        return self._counted[place % len(self._counted)]

    def entries(self) -> Column:
        """How many count, by horizon and symbol. One row stands for all horizons."""
        return np.array([self.by_symbol(rows) for rows in self._counted])

    def _in_passes(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        return (items[first : first + self._most] for first in range(0, len(items), self._most))

    def _rules(self, widths: Widths, horizon: Horizon, **more: Any) -> Config:
        return self._config.replace(profit=widths[0], stop=widths[1], horizon=horizon, **more)

    def _run(
        self, configs: Sequence[Config], fields: Sequence[str], touches: bool = True
    ) -> Iterator[Run]:
        for part in self._in_passes(configs):
            written = self._job.run(fields, touches, part)
            self.bounds = np.append(0, np.cumsum(written.counts))
            yield from written.tables()

    def _verticals(self, places: tuple[int, ...]) -> list[Run]:
        """How the windows end under each of these horizons if nothing touches them."""
        configs = [self._rules((1, 1), self._horizons[place], timeout="sign") for place in places]
        fields = [*self._job.vertical_outputs(self._horizons), *_TIMEOUT]
        return list(self._run(configs, fields, touches=False))

    def _complete(self) -> Iterator[Column]:
        for places in self.groups:
            verticals = self._verticals(places)
            if len(self._horizons) <= self._most:
                self._kept[places] = verticals
            for place, vertical in zip(places, verticals, strict=True):
                yield are_complete(vertical, partial(self._always_labelled, self._horizons[place]))

    def _always_labelled(self, horizon: Horizon) -> Column:
        """Without a vertical barrier, to be complete is to have a label under all the widths."""
        candidates = self._widths
        widest = tuple(map(_farthest, zip(*candidates, strict=True)))
        if widest in candidates:
            candidates = [widest]
        runs = self._run([self._rules(widths, horizon) for widths in candidates], ["outcome"])
        return reduce(np.logical_and, (run["outcome"] <= TIMEOUT for run in runs))

    def timeouts(self, places: tuple[int, ...]) -> list[tuple[Column, ...]]:
        """For each horizon, each window's `_TIMEOUT` if nothing touches it; 0 if not counted."""
        verticals = self._kept.pop(places, None) or self._verticals(places)
        for place, run in zip(places, verticals, strict=True):
            left_out = np.flatnonzero(~self._counted_under(place))
            run["bars"][run["outcome"] != TIMEOUT] = MAX_HORIZON_BARS
            for name in _TIMEOUT:
                run[name][left_out] = 0
        return [tuple(run[name] for name in _TIMEOUT) for run in verticals]

    def endings(self, horizon: Horizon) -> Iterator[tuple[int, Config, tuple[Column, ...]]]:
        """For each pair of widths: its place, its rules, and each window's `_ENDING`."""
        rules = [self._rules(widths, horizon) for widths in self._widths]
        joined = tuple(np.empty(len(self._counted[0]), output_dtype(name)) for name in _ENDING)
        for plan in self._plans():
            needed = list(dict.fromkeys(chain(*plan.values())))
            runs = self._run([self._rules(widths, horizon) for widths in needed], _FOUND)
            found = dict(zip(needed, runs, strict=True))
            for row, parts in plan.items():
                if len(parts) == 1:
                    yield row, rules[row], tuple(found[parts[0]][name] for name in _ENDING)
                    continue
                profits, stops = (tuple(found[part][name] for name in _SIDE) for part in parts)
                _take_first(profits, stops, self._config.tie == "profit", joined)
                yield row, rules[row], joined

    def _plans(self) -> Iterator[dict[int, list[Widths]]]:
        """For each pass, the places of the pairs that it settles, and the widths for each."""
        config = self._config
        profits, stops = (list(dict.fromkeys(own)) for own in zip(*self._widths, strict=True))
        is_separable = not (config.trail or config.tie == "path" or self._given & _OWN_BARRIERS)
        is_separate = is_separable and len(profits) + len(stops) < len(self._widths)
        # A pass has room for so many stops, and as many profits or more.
        blocks = {stop: place // (self._most // 2) for place, stop in enumerate(stops)}
        plan: dict[int, list[Widths]] = {}
        needed: set[Widths] = set()
        for row, (profit, stop) in sorted(enumerate(self._widths), key=lambda p: blocks[p[1][1]]):
            parts = [(profit, stop)]
            if is_separate and profit and stop:
                parts = [(profit, 0), (0, stop)]
            if len(needed.union(parts)) > self._most:
                yield plan
                plan = {}
                needed = set()
            plan[row] = parts
            needed.update(parts)
        yield plan

    def one_by_one(self) -> Iterator[tuple[Run, Column]]:
        """By widths, then horizon: a setting's own windows, and which of them are counted."""
        [every] = self._run([self._rules(self._widths[0], self._horizons[0])], ["signal"], False)
        self._job.options["keeps_repeats"] = False
        fields = ["signal", *_ENDING, *["net"] * self.has_costs, *["uniqueness"] * self._weights]
        for widths, (place, horizon) in product(self._widths, enumerate(self._horizons)):
            [run] = self._run([self._rules(widths, horizon, weights=self._weights)], fields)
            yield run, self._counted_under(place)[np.isin(every["signal"], run["signal"])]

    def costs(self) -> Column:
        """Each symbol's sum over the windows that are counted."""
        cost = self._config.cost
        if "cost" not in self._given:
            return self.entries() * cost
        [run] = self._run([self._rules(self._widths[0], self._horizons[0])], ["cost"], False)
        costs = np.nan_to_num(run["cost"], nan=cost)
        return np.array([self.by_symbol(np.where(rows, costs, 0)) for rows in self._counted])

    def uniqueness(self) -> Iterator[Column]:
        """By widths, then horizon. It depends on all of a setting's barriers together."""
        grid = product(self._widths, self._horizons)
        configs = [self._rules(widths, horizon, weights=True) for widths, horizon in grid]
        for run, rows in zip(self._run(configs, ["uniqueness"]), cycle(self._counted)):
            yield self.by_symbol(np.where(rows, run["uniqueness"], 0))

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
def _add_up(
    touches: Any, timeouts: Any, is_signed: bool, bounds: Any, counts: Any, returns: Any
) -> None:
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
                sign = _either(touched, label[k], timeout_label[k] * is_signed)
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
