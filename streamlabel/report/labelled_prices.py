"""Labels placed on their price paths, with the windows that have none."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.batch import label_columns
from streamlabel.engine.columns import BarColumns, Column, horizon_word
from streamlabel.errors import InputError
from streamlabel.report.calls import Source
from streamlabel.report.prices import Prices, counted_bars, prices_of
from streamlabel.schema import LABEL_COLUMNS, MISSING, Window
from streamlabel.tables.labeler import Labeler
from streamlabel.tables.shapes import read_table
from streamlabel.times import MAX_STAMP

#: The `deadline` of a window that has no vertical barrier, or none whose bar we know.
NO_DEADLINE = -1
COLUMNS = (*LABEL_COLUMNS[1:], "meta", "gapped", "nth", "uniqueness")
LEVELS = ("entry", "exit", "upper", "lower")


@dataclass
class Study:
    config: Config
    prices: Prices
    #: One array a column, by symbol then start. Times are nanoseconds, outcomes are codes and
    #: levels are adjusted as the prices are. `first`, `last` and `deadline` are rows of `prices`.
    labels: dict[str, Column]
    #: Those still open, and those censored.
    windows: list[Window]
    #: None if the source holds labels only.
    bars: BarColumns | None = None
    #: What a reader should know of the source, a sentence each.
    notes: list[str] = field(default_factory=list)
    source: Source = field(default_factory=Source)

    def labels_in(self, rows: slice) -> dict[str, Column]:
        """The labels whose windows opened in these rows."""
        first, last = np.searchsorted(self.labels["first"], (rows.start, rows.stop))
        return {name: values[first:last] for name, values in self.labels.items()}


def study_bars(bars: Any, config: Config, symbol: str | None = None) -> Study:
    """Label the bars. `symbol` names those that have none."""
    if {"start", "entry", "exit"} <= set(getattr(bars, "columns", ())):
        raise InputError("these are labels: pass the bars, and the settings that you gave label()")
    table = read_table(bars, [], symbol)
    if config.events == "signal" and "side" not in table.fields:
        raise InputError('events = "signal" needs a side column of +1, -1 and 0')
    windows = _windows_without_labels(bars, config, symbol)
    chunk = counted_bars(table, config)
    prices = prices_of(table, chunk, config)
    prices.show_in(getattr(bars, "attrs", {}).get("timezone"))

    # Only the kernel can say which of the bars that share a stamp a window ended on.
    labelled = label_columns(chunk, config, (*COLUMNS, "row", "end_row"))
    labels = {"symbol": labelled.codes, **labelled.fields}
    labels["first"] = labels.pop("row")
    labels["last"] = labels.pop("end_row")
    labels["deadline"] = deadlines(config, prices, labels, chunk.fields)
    for name in LEVELS:
        labels[name] = prices.adjusted(labels[name], labels["last"])

    study = Study(config, prices, labels, windows, chunk)
    if dropped := len(table.time) - len(chunk):
        study.notes.append(f"Rows with no close, or that repeat the row before: {dropped:,}.")
    return study


def only_symbols(rows: pd.DataFrame, symbols: list[str]) -> pd.DataFrame:
    """The rows of these symbols, or all rows if none is named."""
    if not symbols:
        return rows
    chosen = rows[rows["symbol"].isin(symbols)]
    if absent := set(symbols) - set(chosen["symbol"].unique()):
        raise InputError(f"there is no symbol {min(absent)!r:.80} to report on")
    return chosen.assign(symbol=pd.Categorical(chosen["symbol"]).remove_unused_categories())


def _windows_without_labels(bars: Any, config: Config, symbol: str | None) -> list[Window]:
    """Those open, then those censored. Raises for a bad bar."""
    labeler = Labeler(config)
    censored: list[Window] = []
    labeler.on_censored = censored.extend
    labeler.update_many(bars, columns=[], symbol=symbol)
    return labeler.windows() + censored


def deadlines(
    config: Config, prices: Prices, labels: dict[str, Column], bars: dict[str, Column]
) -> Column:
    """The row of each vertical barrier. A count of bars may put it past the symbol's last row."""
    first, start = labels["first"], labels["start"]
    horizon = np.full(len(first), horizon_word(config.horizon))
    if "horizon" in bars and config.events == "signal":
        horizon = np.where(bars["horizon"][first] == MISSING, horizon, bars["horizon"][first])
    length = np.maximum(horizon, 0)
    duration = np.maximum(-horizon, 0)
    rows = np.where(length > 0, first + length, NO_DEADLINE)
    if duration.any():
        due = prices.rows_at(labels["symbol"], np.minimum(start, MAX_STAMP - duration) + duration)
        reached = due < prices.bounds[1:][labels["symbol"]]
        rows = np.where((duration > 0) & reached, due, rows)
    return rows
