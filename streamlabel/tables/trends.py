"""`label_trends`: labels from the straightest run of closes that begins on each bar."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.batch import admitted, bar_values, label_columns
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.errors import ConfigError
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.schema import TERMS
from streamlabel.tables import results
from streamlabel.tables.features import at_entry
from streamlabel.tables.hours import check_bars
from streamlabel.tables.shapes import read_table

MAX_LENGTH = 100_000
#: The settings that say which bars count and which are entries.
_SETTINGS = (
    *("returns", "session", "overnight", "stamped", "interval", "max_idle"),
    *("events", "cusum", "volatility", "span", "halflife", "min_periods"),
)
_ACTIONS = ("split", "dividend", "roll")
_COLUMNS = ["start", "end", "bars", "label", "t_value"]
#: Less than this share of the closes' variance is rounding. It keeps a perfect line's t finite.
_LEAST_RESIDUAL = 1e-12
_TILE = 512


def label_trends(
    bars: Any,
    lengths: tuple[int, int] = (5, 20),
    *,
    features: Iterable[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    **settings: Any,
) -> Any:
    """Trend-scanning labels, by symbol then start.

    From each bar on, a line is fitted to the closes of every length. The slope with the greatest
    |t| gives `t_value`, its sign `label` and its length `bars`. `end` is the last bar of the
    longest window, which the label had to see. If the data cuts that short, there is no row.

    Args:
        bars, features, fields, adjust, symbol: as for `label`.
        lengths: the fewest and the most closes in a line, the entry bar's included.
        settings: those of `label` on sessions, holes and CUSUM events. With `returns="log"` the
            lines are fitted to log closes, and "difference" allows prices below 0.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> sl.label_trends(pd.Series([10, 11, 13, 12, 10]), (3, 4)).round(2)
          symbol  start  end  bars  label  t_value
        0  asset      0    3     3      1     5.20
        1  asset      1    4     4     -1    -0.62
    """
    shortest, longest = _read_lengths(lengths)
    config = _entry_rules(longest, settings)
    features = results.as_names(features)
    results.refuse_twins(features, ["symbol", *_COLUMNS])
    table = read_table(bars, features, symbol, fields, adjust, whole=True).without_terms()
    check_bars(table, config)
    labels = table.run(config, lambda own: _find_trends(own, config, shortest, longest))
    carried = at_entry(table, labels.fields["row"], False) if features else {}
    return results.to_table(table, labels, _COLUMNS, carried)


def _read_lengths(lengths: Any) -> tuple[int, int]:
    is_pair = isinstance(lengths, tuple | list) and len(lengths) == 2
    is_whole = is_pair and all(isinstance(length, int | np.integer) for length in lengths)
    if not is_whole or not 3 <= lengths[0] <= lengths[1] <= MAX_LENGTH:
        raise ConfigError(
            f"lengths: must be the fewest and the most closes, from 3 to {MAX_LENGTH:,}, "
            f"such as (5, 20), not {lengths!r:.40}"
        )
    return int(lengths[0]), int(lengths[1])


def _entry_rules(longest: int, settings: dict[str, Any]) -> Config:
    """Rules under which the kernel finds each entry's longest window."""
    for name in settings:
        if name not in _SETTINGS:
            raise ConfigError(f"label_trends has no {name!r:.40}, only {', '.join(_SETTINGS)}")
    if settings.get("events") == "signal":
        raise ConfigError("events: trends are labelled on every_bar or on cusum events")
    if settings.get("events") != "cusum":  # nothing then has to warm up
        settings = settings | {"volatility": 1.0}
    return Config(**settings, profit=0, stop=0, horizon=longest - 1)


def _find_trends(bars: BarColumns, config: Config, shortest: int, longest: int) -> LabelColumns:
    # A bar's own barriers and side mean nothing to a trend.
    bars = replace(bars, fields={n: v for n, v in bars.fields.items() if n not in TERMS})
    labels = label_columns(bars, config, ["start", "end", "bars", "row"])
    is_whole = labels.fields["bars"] == longest - 1
    if not is_whole.all():
        labels = labels.take(is_whole)
    rows, closes = _counted_closes(bars, config)
    if config.returns == "log":
        with np.errstate(divide="ignore"):  # a symbol's last price may be 0
            closes = np.log(closes)
    t_values = np.zeros(len(closes))
    lengths = np.zeros(len(closes), np.int64)
    _scan(closes, shortest, longest, t_values, lengths)
    places = np.empty(len(bars), np.int64)
    places[rows] = np.arange(len(rows))
    entries = places[labels.fields["row"]]
    labels.fields["t_value"] = t_values[entries]
    labels.fields["bars"] = lengths[entries]
    labels.fields["label"] = np.sign(labels.fields["t_value"]).astype(np.int8)
    return labels


def _counted_closes(bars: BarColumns, config: Config) -> tuple[Column, Column]:
    """The rows that count, by symbol then time, and their closes without splits and the like."""
    if not config.session and not bars.fields.keys() & _ACTIONS:
        rows, _ = admitted(bars, config)
        # No whole window holds a misprint, but one may hold a row that the next has replaced.
        if np.diff(bars.fields["time"][rows]).all():
            return rows, bars.fields["close"][rows]
    found = bar_values(bars, config)
    closes = bars.fields["close"][found.rows]
    for first, beyond in pairwise(found.bounds.tolist()):
        # Later prices are put in the terms of earlier ones, so no label depends on its future.
        own = slice(first, beyond)
        scale = 1 / np.cumprod(found.fields["factor"][own])
        closes[own] = closes[own] * scale + np.cumsum(found.fields["shift"][own] * scale)
    inside = ~np.isnan(found.fields["high"])
    return found.rows[inside], closes[inside]


@compiled
def _scan(closes: Any, shortest: int, longest: int, t_values: Any, lengths: Any) -> None:
    """For each close with enough after it. A tile of entries grows by one bar at a time."""
    sums = np.empty(_TILE)
    squares = np.empty(_TILE)
    products = np.empty(_TILE)
    entries = len(closes) - longest + 1
    for first in range(0, entries, _TILE):
        count = min(_TILE, entries - first)
        origins = closes[first : first + count]
        # Until the end, t times |t|: it has the sign and the order of t, and needs no root.
        best = t_values[first : first + count]
        best_lengths = lengths[first : first + count]
        for k in range(count):
            sums[k] = squares[k] = products[k] = 0.0
            best_lengths[k] = shortest
        for length in range(2, longest + 1):
            newest = closes[first + length - 1 : first + length - 1 + count]
            x = length - 1.0
            for k in range(count):
                y = newest[k] - origins[k]  # so that a high price costs no precision
                sums[k] += y
                squares[k] += y * y
                products[k] += x * y
            if length < shortest:
                continue
            per_close = 1.0 / length
            per_spread = 12.0 / (length * (length * length - 1.0))
            for k in range(count):
                covariance = products[k] - sums[k] * (x / 2)
                total = squares[k] - sums[k] * sums[k] * per_close
                explained = covariance * abs(covariance) * per_spread
                residual = max(total - abs(explained), total * _LEAST_RESIDUAL)
                score = explained * (length - 2.0) / residual  # NaN if flat, which never wins
                leader = best[k]
                leader_length = best_lengths[k]
                wins = abs(score) > abs(leader)
                best[k] = score if wins else leader
                best_lengths[k] = length if wins else leader_length
        for k in range(count):
            best[k] = math.copysign(math.sqrt(abs(best[k])), best[k])
