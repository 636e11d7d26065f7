"""Labels placed on their price paths, with the windows that have none."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.chunk import Chunk, run
from streamlabel.engine.columns import Column
from streamlabel.engine.workspace import encode_rules, horizon_words
from streamlabel.errors import InputError
from streamlabel.kernel.layout import GAP, MISSING
from streamlabel.report.prices import Prices, counted_bars, prices_of
from streamlabel.schema import LABEL_COLUMNS, Window
from streamlabel.tables import Labeler
from streamlabel.tables.results import symbol_codes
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
    bars: Chunk | None = None
    #: What a reader should know of the source, a sentence each.
    notes: list[str] = field(default_factory=list)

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

    # Only the kernel can say which of the bars that share a stamp a window ended on.
    rules = encode_rules(config.replace(weights=True))
    labelled = run(rules, chunk, (*COLUMNS, "position"), screened=True)
    assert labelled is not None
    labels = {"symbol": symbol_codes(labelled.counts), **labelled.columns}
    if labelled.censored:
        labels = {name: values[labels["outcome"] < GAP] for name, values in labels.items()}
    labels["last"] = labels.pop("position")
    labels["first"] = labels["last"] - labels["bars"]
    labels["deadline"] = deadlines(config, prices, labels, chunk.columns)
    for name in LEVELS:
        labels[name] = prices.adjusted(labels[name], labels["last"])

    study = Study(config, prices, labels, windows, chunk)
    if dropped := len(table.time) - chunk.size:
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
    length, duration = (np.full(len(first), word) for word in horizon_words(config.horizon, 1))
    if "horizon_bars" in bars:
        own = bars["horizon_bars"][first] != MISSING
        length = np.where(own, bars["horizon_bars"][first], length)
        duration = np.where(own, bars["horizon_time"][first], duration)
    rows = np.where(length > 0, first + length, NO_DEADLINE)
    if duration.any():
        due = prices.rows_at(labels["symbol"], np.minimum(start, MAX_STAMP - duration) + duration)
        reached = due < prices.bounds[1:][labels["symbol"]]
        rows = np.where((duration > 0) & reached, due, rows)
    return rows
