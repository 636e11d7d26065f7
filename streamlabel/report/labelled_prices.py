"""Labels placed on their price paths, with the windows that have none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.charts.paths import LEVELS, Paths, deadlines, trace_paths
from streamlabel.config import Config
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.errors import InputError
from streamlabel.files.offsets import Offsets
from streamlabel.findings.checker import Checker
from streamlabel.names import listed
from streamlabel.portfolio.bets import Bets, bets_of
from streamlabel.report.calls import BarsOrigin
from streamlabel.report.market_clock import MarketClock
from streamlabel.schema import LABEL_COLUMNS, OUTCOMES
from streamlabel.tables.batch import label_table
from streamlabel.tables.hours import check_bars
from streamlabel.tables.results import as_names
from streamlabel.tables.shapes import read_table
from streamlabel.tables.signals import with_signals

COLUMNS = (*LABEL_COLUMNS[1:], "meta", "gapped", "nth", "known", "uniqueness", "mae", "mfe")
#: What is kept of a window without a label, beside its `symbol`, `reason` and `time`.
WINDOW_COLUMNS = ("start", "side", "bars", "entry", "upper", "lower")
_PLACES = ("row", "end_row", "deadline_row", "complete")
_QUIETLY: dict[str, Any] = {"with_unresolved": True, "on_no_labels": lambda cause: None}


@dataclass
class LabelledPrices:
    config: Config
    prices: Paths
    clock: MarketClock
    #: One array a column, by symbol then start. Times are nanoseconds, symbols and outcomes are
    #: codes, and levels are adjusted as the prices are. `first`, `last` and `deadline` are rows of
    #: `prices`, and a label is `complete` if its whole horizon lies within them. With `trail`,
    #: `stop_distance` is how far from the entry its stop began.
    labels: dict[str, Column]
    #: Likewise the windows and signals without a label. `reason` indexes `schema.REASONS`, `time`
    #: is the signal's or else the start, and a signal that found no bar has -1 as its `first`.
    windows: dict[str, Column]
    #: What to label again under other rules. The bars are None if the source lacks some.
    bars: BarColumns | None = None
    signals: BarColumns | None = None
    #: The windows to trade, if signals or sides chose them and their returns are relative.
    bets: Bets | None = None
    #: What a reader should know of the source, a sentence each.
    notes: list[str] = field(default_factory=list)
    #: What `check` says of the bars, a line each.
    findings: list[str] = field(default_factory=list)
    source: BarsOrigin = field(default_factory=BarsOrigin)
    #: If there are none, and the settings are at fault.
    why_no_labels: str | None = None

    def lacking(self, complaint: str) -> InputError:
        """The error for having nothing to show."""
        if self.why_no_labels:
            return InputError(f"there are no labels: {self.why_no_labels}")
        return InputError(complaint)

    def labels_in(self, rows: slice) -> dict[str, Column]:
        """The labels whose windows opened in these rows."""
        first, last = np.searchsorted(self.labels["first"], (rows.start, rows.stop))
        return take(self.labels, slice(first, last))

    def windows_of(self, code: int) -> dict[str, Column]:
        first, last = np.searchsorted(self.windows["symbol"], (code, code + 1))
        return take(self.windows, slice(first, last))


def take(columns: dict[str, Column], rows: Column | slice) -> dict[str, Column]:
    return {name: values[rows] for name, values in columns.items()}


def label_prices(
    bars: Any,
    config: Config,
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    signals: Any = None,
    features: Iterable[str] | None = None,
    offsets: Offsets | None = None,
) -> LabelledPrices:
    """Label the bars. The arguments are those of `label`, and the `offsets` of their files."""
    names = getattr(bars, "column_names", getattr(bars, "columns", ()))  # Arrow's, or a frame's
    if {"start", "entry", "exit"} <= set(names):
        raise InputError("these are labels: pass the bars, and the settings that you gave label()")
    table = read_table(bars, as_names(features), symbol, fields, adjust, whole=True)
    check_bars(table, config)
    given, config = with_signals(signals, table, config)
    checker = Checker(config)
    checker.add_bars(table, given)
    causes: list[str] = []
    wanted = [*COLUMNS, *_PLACES, *checker.fields]
    is_traded = (config.takes_signals or "side" in table.fields) and config.returns != "difference"
    if is_traded:
        wanted.append("net")
    if config.takes_signals:
        wanted.append("signal_time")
    found = label_table(
        table, config, wanted, signals=given, with_unresolved=True, on_no_labels=causes.append
    )
    checker.add_labels(found)
    columns = in_nanoseconds(table.bar_columns(config))
    prices = trace_paths(columns, config)
    clock = MarketClock(table.clock, prices, config, offsets or table.file_zone)
    labels, windows = _placed(found, prices)
    if config.trail:
        fixed = config.replace(trail=False)
        same = label_table(table, fixed, wanted, signals=given, **_QUIETLY)
        labels["stop_distance"] = _stop_distances(same, found, prices)
    if not any("horizon" in own.fields for own in (columns, given) if own is not None):
        labels["deadline"] = deadlines(labels["deadline"], labels["first"], config)

    labelled = LabelledPrices(config, prices, clock, labels, windows, columns, given)
    if is_traded and len(labels["ret"]):
        labelled.bets = bets_of(found, config.returns == "log")
    labelled.source.is_pandas = table.library == "pandas"
    labelled.findings = checker.texts()
    labelled.why_no_labels = next(iter(causes), None)
    if dropped := len(columns) - len(prices.time):
        which = "Rows with no close, or that repeat the row before"
        if config.session:
            which = "Rows outside the session, with no close, or that repeat the row before"
        labelled.notes.append(f"{which}: {dropped:,}.")
    strays = windows["symbol"][windows["symbol"] >= len(prices.symbols)]
    if len(strays):
        names = listed([str(found.symbols[code]) for code in np.unique(strays)])
        labelled.notes.append(
            f"Signals for symbols that have no bars: {len(strays):,}, of {names}."
        )
    return labelled


def _placed(found: LabelColumns, prices: Paths) -> tuple[dict[str, Column], dict[str, Column]]:
    """The labels, and the rows that are none."""
    rows = {"symbol": found.codes, **found.fields}
    for name in ("start", "end", "known"):
        rows[name] = rows[name] * found.tick
    time = rows.pop("signal_time", found.fields["start"]) * found.tick
    rows["first"] = prices.rows_of(rows.pop("row"))
    has_label = rows["outcome"] < len(OUTCOMES)
    windows = {
        name: rows[name][~has_label] for name in ("symbol", "reason", "first", *WINDOW_COLUMNS)
    }
    windows["time"] = time[~has_label]

    labels = take(rows, has_label)
    labels["last"] = prices.rows_of(labels.pop("end_row"))
    labels["deadline"] = prices.rows_of(labels.pop("deadline_row"))
    for name in LEVELS:
        labels[name] = prices.adjusted(labels[name], labels["last"])
    return labels, windows


def _stop_distances(fixed: LabelColumns, found: LabelColumns, prices: Paths) -> Column:
    """For each label that was `found`, from the same windows with stops that stand still."""
    own = take(fixed.fields, found.fields["outcome"] < len(OUTCOMES))
    stop = np.where(own["side"] > 0, own["lower"], own["upper"])
    last = prices.rows_of(own["end_row"])
    return np.asarray(abs(prices.adjusted(own["entry"], last) - prices.adjusted(stop, last)))


def only_symbols(rows: pd.DataFrame, symbols: list[str]) -> pd.DataFrame:
    """The rows of these symbols, or all rows if none is named."""
    if not symbols:
        return rows
    chosen = rows[rows["symbol"].isin(symbols)]
    if absent := set(symbols) - set(chosen["symbol"].unique()):
        raise InputError(f"there is no symbol {min(absent)!r:.80} to report on")
    return chosen.assign(symbol=pd.Categorical(chosen["symbol"]).remove_unused_categories())
