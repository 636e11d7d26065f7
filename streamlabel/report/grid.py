"""The class balance that other widths and horizons would give."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from streamlabel.config import MAX_HORIZON, MAX_HORIZON_BARS, Config, derived_widths
from streamlabel.engine.columns import Column
from streamlabel.engine.sweep import sweep_columns
from streamlabel.report.labelled_prices import LabelledPrices

_OWN_TERMS = {"profit", "stop", "horizon", "profit_price", "stop_price"}
_WIDTHS = (0.5, 0.75, 1, 1.5, 2)
_HORIZONS = (0.25, 0.5, 1, 2, 4)
_BARS_IF_OFF = (5, 10, 20, 50, 0)
_WIDTHS_IF_OFF = (0, 1, 2, 3, 4)


@dataclass
class SweepGrid:
    #: Pairs of profit and stop.
    widths: list[tuple[float, float]]
    horizons: list[int | timedelta]
    #: By width and horizon.
    configs: list[list[Config]]
    #: By symbol, width, horizon and class (+1, -1, 0), as `label(complete=True)` counts them.
    counts: Column


def class_codes(label: Column) -> Column:
    """0, 1 and 2 for the labels +1, -1 and 0: the order of profit, stop and timeout."""
    return np.array([2, 0, 1], np.int8)[label]


def has_own_terms(labelled: LabelledPrices) -> bool:
    """Whether windows may have widths or horizons that are not the rules'."""
    if labelled.source.is_state_file and labelled.config.takes_signals:
        return True
    tables = [table for table in (labelled.bars, labelled.signals) if table is not None]
    return any(not _OWN_TERMS.isdisjoint(table.fields) for table in tables)


@derived_widths()
def balance_grid(labelled: LabelledPrices) -> SweepGrid | None:
    """None if there are no bars to label again, or nothing to vary."""
    bars = labelled.bars
    if bars is None or has_own_terms(labelled):
        return None
    config = labelled.config
    widths = _widths(config)
    horizons = _horizons(config)
    configs = [
        [config.replace(profit=profit, stop=stop, horizon=horizon) for horizon in horizons]
        for profit, stop in widths
    ]
    rules = config.replace(weights=False)

    def count(pairs: list[tuple[float, float]]) -> Column:
        signals = labelled.signals
        totals = sweep_columns(bars, rules, pairs, horizons, signals=signals, same_entries=False)
        zeros = totals["labels"] - totals["positive"] - totals["negative"]
        return np.stack([totals["positive"], totals["negative"], zeros], axis=-1)

    # Without a horizon, which entries are complete depends on the widths too.
    parts = [widths] if all(horizons) else [[pair] for pair in widths]
    counts = np.concatenate([count(pairs) for pairs in parts])
    return SweepGrid(widths, horizons, configs, np.moveaxis(counts, 2, 0))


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
