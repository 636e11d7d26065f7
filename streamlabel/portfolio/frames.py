"""`backtest`: a table of labels and a table of bars in, a `Backtest` out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np
import pandas as pd

from streamlabel.charts.paths import Paths, trace_paths
from streamlabel.config import BAR_SETTINGS, Config, Rules, resolve
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import DEFAULT_SYMBOL
from streamlabel.portfolio import book
from streamlabel.portfolio.bets import NO_DIFFERENCES, ROUNDING, Bets, read_bets, read_sizes
from streamlabel.portfolio.placing import Placed, place
from streamlabel.portfolio.result import Backtest
from streamlabel.schema import TERMS
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.hours import check_bars
from streamlabel.tables.shapes import read_table
from streamlabel.times import DAY

_YEAR = 365.25 * DAY


def backtest(
    labels: Any,
    bars: Any,
    size: Any = 1,
    max_gross: float = 1,
    *,
    config: Config | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    **settings: Unpack[Rules],
) -> Backtest:
    """Trade the labels as one portfolio, after costs, and mark it at each close.

    A symbol's position is the mean of its open bets. Labels that were not made from these bars
    raise InputError.

    Args:
        labels: a table from `label`. Make it with `unresolved=True`, so that the windows which
            never got a label are traded too.
        bars, fields, adjust: as they were given to `label`.
        size: the share of the equity that a bet stakes. It multiplies `ret`, which already counts
            the side. A number, one for each label, or a row of those for each path. NaN is no bet.
        max_gross: all positions are scaled down so that their sizes add up to no more than this.
        config, settings: those of `label`. They say which bars count, and `cost` is for the rows
            that have no `net`.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> closes = pd.Series([100, 101, 103, 100], pd.date_range("2024-01-01", periods=4))
        >>> labels = sl.label(closes, volatility=0.01, horizon=2)
        >>> sl.backtest(labels, closes, size=0.5).returns.round(4).tolist()
        [0.0, 0.005, 0.0099, -0.0146]
    """
    config = resolve(config, settings)
    if config.returns == "difference":
        raise ConfigError(NO_DIFFERENCES)
    if not (isinstance(max_gross, Real) and float(max_gross) > 0):
        raise ConfigError(f"max_gross: must be a number above 0, not {max_gross!r:.40}")
    bets = read_bets(labels)
    if "cost" in settings:
        _refuse_unpaid_cost(bets, config.cost)
    sizes = read_sizes(size, labels, len(bets.codes))
    table = read_table(bars, fields=fields, adjust=adjust, whole=True).without_terms()
    if len(table.symbols) == len(bets.symbols) == 1 and table.symbols[0] == DEFAULT_SYMBOL:
        table = replace(table, symbols=bets.symbols)  # as `label` named them
    rules = _marking_rules(config)
    check_bars(table, rules)
    paths = table.run(rules, partial(trace_marks, config=config))
    return trade_bets(bets, paths, table.clock, sizes, float(max_gross), config.cost)


def trade_bets(
    bets: Bets,
    paths: Paths,
    clock: FrameClock,
    sizes: Column,
    max_gross: float,
    cost: float,
) -> Backtest:
    """`backtest`, once its tables have been read."""
    placed = place(bets, paths)
    by_path = np.atleast_2d(sizes)
    is_traded = (placed.first >= 0) & ~np.isnan(by_path).all(axis=0)
    if not is_traded.any():
        raise InputError("there is nothing to trade: no row has both a window and a size")
    if paths.quotes and ((by_path < 0) & is_traded & _has_spread(paths, placed)).any():
        raise InputError(
            "size: on bids and asks, a size below 0 would earn the spread that the label has paid. "
            "Give label() the side that you would trade"
        )
    order = book.schedule(paths)
    costs = _costs(bets, placed, cost)
    found = [
        book.trade(paths, order, placed, own * bets.side, costs, bets.in_logs, max_gross)
        for own in by_path
    ]

    since = bets.start.min(where=is_traded, initial=order.stamps[-1])
    until = paths.time[placed.last].max(where=is_traded, initial=since)
    kept = slice(order.stamps.searchsorted(since), order.stamps.searchsorted(until, "right"))
    stamps = order.stamps[kept]
    index = pd.Index(clock.from_nanoseconds(stamps), name="time", copy=False)
    returns, exposure = (
        pd.Series(columns[0][kept], index, name=name, copy=False)
        if sizes.ndim == 1
        else pd.DataFrame(np.array(columns).T[kept], index).rename_axis(columns="path")
        for name, columns in zip(("returns", "exposure"), zip(*found, strict=True), strict=True)
    )
    has_years = clock.unit is not None and until > since
    per_year = (len(stamps) - 1) * _YEAR / (int(until) - int(since)) if has_years else 1.0
    return Backtest(returns, exposure, per_year, _stamps_per_bar(paths, order.stamps))


def trace_marks(bars: BarColumns, config: Config) -> Paths:
    """The kernel judges the bars, so splits and misprints are what they are to `label`."""
    fields = {name: values for name, values in bars.fields.items() if name not in TERMS}
    return trace_paths(in_nanoseconds(replace(bars, fields=fields)), _marking_rules(config))


def _marking_rules(config: Config) -> Config:
    return Config(**{name: getattr(config, name) for name in BAR_SETTINGS}, volatility=1.0)


def _has_spread(paths: Paths, placed: Placed) -> Column:
    is_quoted: Column = paths.tested(1).close != paths.tested(-1).close
    return np.asarray(is_quoted[placed.first] | is_quoted[placed.last])


def _refuse_unpaid_cost(bets: Bets, cost: float) -> None:
    """A stress test at another cost would otherwise give the same result, and seem passed."""
    paid = bets.cost[~np.isnan(bets.cost)]
    if len(paid) and not (np.abs(paid - cost) <= ROUNDING).any():
        raise ConfigError(
            f"cost: the labels have paid another cost than {cost:g}, such as {paid[0]:.6g}. To "
            "trade them all at this one, pass labels.drop(columns='net')"
        )


def _costs(bets: Bets, placed: Placed, setting: float) -> Column:
    """A row without a `net` pays the setting or, if that is 0, what its symbol last paid."""
    lacking = np.isnan(bets.cost)
    if not lacking.any():
        return bets.cost
    if lacking.all():
        return np.full(len(lacking), float(setting))
    if setting:
        return np.where(lacking, setting, bets.cost)
    order = np.argsort(placed.first, kind="stable")
    costs = np.empty(len(order))
    costs[order] = pd.Series(bets.cost[order]).groupby(bets.codes[order]).ffill().fillna(0)
    return costs


def _stamps_per_bar(paths: Paths, stamps: Column) -> float:
    """The stamps in the symbols' lifetimes, over their bars."""
    has_bars = np.diff(paths.bounds) > 0
    first = stamps.searchsorted(paths.time[paths.bounds[:-1][has_bars]])
    last = stamps.searchsorted(paths.time[paths.bounds[1:][has_bars] - 1])
    return max(1.0, float((last - first + 1).sum() / len(paths.time)))
