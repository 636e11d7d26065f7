"""The class balance that other widths and horizons would give on the same bars."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from streamlabel.config import MAX_HORIZON, MAX_HORIZON_BARS, Config
from streamlabel.engine.batch import label_columns
from streamlabel.engine.columns import BarColumns, Column

_WIDTHS = (0.5, 0.75, 1, 1.5, 2)
_HORIZONS = (0.25, 0.5, 1, 2, 4)
_BARS_IF_OFF = (5, 10, 20, 50, 0)
_WIDTHS_IF_OFF = (0, 1, 2, 3, 4)


@dataclass
class Grid:
    #: Pairs of profit and stop.
    widths: list[tuple[float, float]]
    horizons: list[int | timedelta]
    #: By width and horizon.
    configs: list[list[Config]]
    #: By symbol, width, horizon and class (+1, -1, 0).
    counts: Column


def class_codes(label: Column) -> Column:
    """0, 1 and 2 for the labels +1, -1 and 0: the order of profit, stop and timeout."""
    return np.array([2, 0, 1], np.int8)[label]


def balance_grid(bars: BarColumns, config: Config) -> Grid:
    widths, horizons = _widths(config), _horizons(config)
    symbols = len(bars.symbols)
    counts = np.zeros((symbols, len(widths), len(horizons), 3), np.int64)
    configs = [
        [config.replace(profit=profit, stop=stop, horizon=horizon) for horizon in horizons]
        for profit, stop in widths
    ]
    for row, own in enumerate(configs):
        for column, rules in enumerate(own):
            labels = label_columns(bars, rules.replace(weights=False), ["label"])
            cells = 3 * labels.codes.astype(np.int64) + class_codes(labels.fields["label"])
            counts[:, row, column] = np.bincount(cells, minlength=3 * symbols).reshape(-1, 3)
    return Grid(widths, horizons, configs, counts)


def _widths(config: Config) -> list[tuple[float, float]]:
    if not (config.profit or config.stop):
        return [(width, width) for width in _WIDTHS_IF_OFF]
    return [(config.profit * factor, config.stop * factor) for factor in _WIDTHS]


def _horizons(config: Config) -> list[int | timedelta]:
    horizon = config.horizon
    if not horizon:
        return list(_BARS_IF_OFF)
    if isinstance(horizon, timedelta):
        return [h for h in (horizon * f for f in _HORIZONS) if timedelta(0) < h <= MAX_HORIZON]
    lengths = {min(max(1, round(horizon * factor)), MAX_HORIZON_BARS) for factor in _HORIZONS}
    return [*sorted(lengths)]
