"""`sweep`: what many widths and horizons make of the same entries."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import islice, product
from typing import Any

import numpy as np

from streamlabel.config import Config, resolve
from streamlabel.engine.sweep import sweep_columns
from streamlabel.errors import ConfigError
from streamlabel.tables import hours, results
from streamlabel.tables.shapes import read_table
from streamlabel.tables.signals import with_signals
from streamlabel.times import format_duration

MAX_SETTINGS = 10_000
_MEANS = {
    "mean_ret": "ret",
    "mean_net": "net",
    "mean_bars": "bars",
    "ambiguous": "ambiguous",
    "uniqueness": "uniqueness",
}


def sweep(
    bars: Any,
    config: Config | None = None,
    *,
    profit: float | Iterable[float] | None = None,
    stop: float | Iterable[float] | None = None,
    horizon: int | str | timedelta | Iterable[int | str | timedelta] | None = None,
    features: Iterable[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    signals: Any = None,
    threads: int | None = None,
    **settings: Any,
) -> Any:
    """A row for each combination of `profit`, `stop` and `horizon`, over all symbols.

    Every row counts the same entries: those that are complete under the longest horizon. It has
    the counts of `labels`, `profits`, `stops` and `timeouts`, `mean_ret`, `mean_net` if there is a
    cost, `mean_bars`, the share that is `ambiguous` and, with `weights`, the mean `uniqueness`.

    Args:
        bars, config, features, fields, adjust, signals, threads: as for `label`.
        profit, stop, horizon: one value or several; by default that of `config`.
        settings: the other rules, each with one value.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> closes = pd.Series([100, 103, 100, 100.5])
        >>> sl.sweep(closes, profit=[2, 4], horizon=1, volatility=0.01)[["profit", "profits"]]
           profit  profits
        0     2.0        1
        1     4.0        0
    """
    given = {"profit": profit, "stop": stop, "horizon": horizon}
    swept = {name: _listed(name, values) for name, values in given.items() if values is not None}
    if math.prod(map(len, swept.values())) > MAX_SETTINGS:
        raise ConfigError(f"a sweep takes up to {MAX_SETTINGS:,} combinations")
    config = resolve(config, settings | {name: values[0] for name, values in swept.items()})
    axes = {name: _checked(config, name, swept.get(name)) for name in given}
    grid = list(product(*axes.values()))
    widths = list(product(axes["profit"], axes["stop"]))

    table = read_table(bars, results.as_names(features), None, fields, adjust, whole=True)
    hours.check_bars(table, config)
    bets, config = with_signals(signals, table, config)
    for length in axes["horizon"]:  # each may need times that the table lacks
        table.bar_columns(config.replace(horizon=length))
    by_symbol = table.run(
        config, lambda own: sweep_columns(own, config, widths, axes["horizon"], threads, bets)
    )
    totals = {name: values.sum(axis=2).ravel() for name, values in by_symbol.items()}

    result: dict[str, Any] = dict(zip(given, map(list, zip(*grid, strict=True)), strict=True))
    if not all(isinstance(length, int) for length in axes["horizon"]):
        result["horizon"] = list(map(_as_text, result["horizon"]))
    result.update({name: totals[name] for name in ("labels", "profits", "stops")})
    result["timeouts"] = totals["labels"] - totals["profits"] - totals["stops"]
    means = {name: total for name, total in _MEANS.items() if total in totals}
    with np.errstate(invalid="ignore"):
        result.update({name: totals[total] / totals["labels"] for name, total in means.items()})
    return results.in_library(table.library, result)


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray) and not values.ndim:
        return [values[()]]
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    listed = list(islice(values, MAX_SETTINGS + 1))
    if not listed:
        raise ConfigError(f"{name}: needs at least one value")
    return listed


def _checked(config: Config, name: str, values: list[Any] | None) -> list[Any]:
    """The values as a `Config` reads them, each once."""
    if values is None:
        return [getattr(config, name)]
    return list(dict.fromkeys(getattr(config.replace(**{name: value}), name) for value in values))


def _as_text(horizon: int | timedelta) -> str:
    return format_duration(horizon) if isinstance(horizon, timedelta) else str(horizon)
