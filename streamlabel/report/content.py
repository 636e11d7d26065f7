"""Everything that the page shows, as plain values and packed columns."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel.charts.paths import LEVELS, box_columns
from streamlabel.config import Config
from streamlabel.engine.checks import why_too_few
from streamlabel.engine.columns import Column
from streamlabel.report import thinning
from streamlabel.report.calls import calls, narrowing
from streamlabel.report.equity import equity_figures
from streamlabel.report.figures import describe, unlabelled
from streamlabel.report.grid import SweepGrid, balance_grid, has_own_terms
from streamlabel.report.labelled_prices import LabelledPrices, take
from streamlabel.report.packing import pack_column, shortened
from streamlabel.schema import OUTCOMES, REASONS
from streamlabel.times import format_duration

#: Symbols with a chart and figures of their own. The totals count all.
MOST_SYMBOLS = 1_000
#: A symbol's own figures take about as much room as this many bars with their labels.
_BARS_PER_SYMBOL = 30
#: Of a barrier nearer than this share of the price, float32 keeps under three digits.
_NARROW = 1e-4
_MEASURES = ("ret", "score", "volatility", "uniqueness", "mae", "mfe")


def page_content(
    labelled: LabelledPrices, title: str, focus: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures, and the columns of the price chart. The page opens at the stamp `focus`."""
    prices = labelled.prices
    clock = labelled.clock
    sizes = np.diff(prices.bounds)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_SYMBOLS])
    shown = shown[sizes[shown] > 0]
    budget = thinning.SINGLE_BARS - _BARS_PER_SYMBOL * (len(shown) - 1)
    most = thinning.allowance(sizes[shown], budget)
    lacking = np.bincount(labelled.windows["symbol"], minlength=len(sizes))
    most_listed = thinning.allowance(lacking[shown], thinning.SINGLE_BARS)
    scopes = _Scopes(labelled)

    symbols = []
    candles = []
    boxes = []
    lists = []
    for code in shown.tolist():
        rows = scopes.spans[code]
        labels = labelled.labels_in(rows)
        at = None if focus is None else int(np.searchsorted(prices.time[rows], focus))
        starts, kept = thinning.thin(prices, rows, labels, most, at)
        base = _base(labels)
        candle = _candles(labelled, rows, starts, base)
        dropped = np.delete(labels["first"], kept) - rows.start
        candle["dropped"] = np.diff(np.searchsorted(dropped, starts), append=len(dropped))
        candles.append(candle)
        boxes.append(_boxes(labelled, rows, take(labels, kept), base))
        windows = labelled.windows_of(code)
        listed = thinning.listed(windows, most_listed, focus)
        lists.append(_unlabelled(labelled, rows, take(windows, listed)))
        chart: dict[str, Any] = {
            "candles": len(starts),
            "boxes": len(kept),
            "listed": len(listed),
            "base": base,
        }
        chart |= {"focus": at, "focusNote": clock.outside(focus, prices.time[rows])}
        chart["quoted"] = prices.has_quotes(rows)
        symbols.append({"name": prices.symbols[code], **chart, **scopes.of_symbol(code)})

    figures = {
        "title": title,
        "clock": {"dated": clock.is_dated, "length": clock.length},
        "zone": None if clock.zone is None else str(clock.zone),
        "hasBars": labelled.bars is not None,
        "ownTerms": has_own_terms(labelled),
        "adjusted": prices.adjustment is not None,
        "reasons": REASONS,
        "notes": labelled.notes,
        "findings": labelled.findings,
        "whyNoLabels": labelled.why_no_labels,
        "settings": _settings(labelled.config),
        "call": calls(labelled.source, labelled.config),
        "grid": scopes.grid and _axes(scopes.grid, labelled),
        "backtest": equity_figures(labelled),
        "symbolCount": int(np.count_nonzero(sizes)),
        "symbols": symbols,
        "all": scopes.of_all() if len(shown) > 1 else None,
    }
    return figures, {"candles": _packed(candles), "boxes": _packed(boxes), "listed": _packed(lists)}


class _Scopes:
    """The figures of one symbol, or of all."""

    def __init__(self, labelled: LabelledPrices) -> None:
        self._labelled = labelled
        self.spans = list(labelled.prices.spans())
        self.grid = balance_grid(labelled)
        self._ranged = np.array([self._ranges_count(rows) for rows in self.spans])
        self._leading = np.array([self._bars_before_first(code) for code in range(len(self.spans))])

    def of_symbol(self, code: int) -> dict[str, Any]:
        labelled = self._labelled
        figures = self._figures(slice(code, code + 1), self.spans[code], labelled.windows_of(code))
        bars = figures["bars"]
        is_short = not figures["labels"] and why_too_few(labelled.config, bars, bars)
        name = labelled.prices.symbols[code] if len(self.spans) > 1 else None
        return figures | {"isShort": bool(is_short), "narrowing": narrowing(labelled.source, name)}

    def of_all(self) -> dict[str, Any]:
        labelled = self._labelled
        figures = self._figures(slice(None), slice(0, len(labelled.prices.time)), labelled.windows)
        return figures | {"narrowing": narrowing(labelled.source, None)}

    def _figures(self, codes: slice, rows: slice, windows: dict[str, Column]) -> dict[str, Any]:
        prices = self._labelled.prices
        clock = self._labelled.clock
        labels = self._labelled.labels_in(rows)
        time = prices.time[rows]
        entries = np.concatenate([labels["first"], windows["first"]])
        return {
            **describe(clock, labels, self._ranged),
            **unlabelled(clock, windows, prices.symbols),
            "bars": len(time),
            "entryBars": len(np.unique(entries[entries >= 0])),
            "ranges": prices.has_ranges(rows),
            "closesOnly": not self._ranged[codes].any(),
            "leading": int(self._leading[codes].sum()),
            "span": clock.page_times(np.array([time.min(), time.max()])).tolist(),
            "grid": self.grid and self.grid.counts[codes].sum(axis=0).tolist(),
        }

    def _ranges_count(self, rows: slice) -> bool:
        """Whether a symbol's highs and lows can touch a barrier. Without bars, its labels tell."""
        labelled = self._labelled
        if labelled.bars is not None:
            return labelled.config.touch != "close" and labelled.prices.has_ranges(rows)
        labels = labelled.labels_in(rows)
        return not labels["gapped"][labels["outcome"] != OUTCOMES.index("timeout")].all()

    def _bars_before_first(self, code: int) -> int:
        rows = self.spans[code]
        unlabelled = self._labelled.windows_of(code)["first"]
        firsts = [self._labelled.labels_in(rows)["first"][:1], unlabelled[unlabelled >= 0]]
        return int(np.concatenate(firsts).min(initial=rows.stop) - rows.start)


def _base(labels: dict[str, Column]) -> float:
    """What to take off a symbol's prices, so that float32 tells its entries from their barriers."""
    entry = labels["entry"]
    widths = np.fmax(np.abs(labels["upper"] - entry), np.abs(labels["lower"] - entry))
    narrow = widths < _NARROW * np.abs(entry)
    return float(np.median(entry[narrow])) if narrow.any() else 0.0


def _candles(
    labelled: LabelledPrices, rows: slice, starts: Column, base: float
) -> dict[str, Column]:
    prices = labelled.prices
    merge: dict[str, Callable[[Column], Column]] = {
        "open": lambda values: values[starts],
        "high": lambda values: np.maximum.reduceat(values, starts),
        "low": lambda values: np.minimum.reduceat(values, starts),
        "close": lambda values: values[np.append(starts[1:], 0) - 1],
    }
    candles = {"bar": starts, "time": labelled.clock.page_times(prices.time[rows][starts])}
    for name, values in prices.columns().items():
        candles[name] = merge[name.rpartition("_")[2]](values[rows]) - base
    return candles


def _boxes(
    labelled: LabelledPrices, rows: slice, labels: dict[str, Column], base: float
) -> dict[str, Column]:
    page_times = labelled.clock.page_times
    end = page_times(labels["end"])
    measures = [name for name in _MEASURES if name in labels]
    if not labelled.config.excursions:
        measures = [name for name in measures if name not in ("mae", "mfe")]
    return {
        **box_columns(labels, rows.start),
        "duration": end - page_times(labels["start"]),
        "wait": page_times(labels["known"]) - end,
        **{name: labels[name] - base for name in LEVELS},
        **{name: shortened(labels[name]) for name in measures},
    }


def _unlabelled(
    labelled: LabelledPrices, rows: slice, windows: dict[str, Column]
) -> dict[str, Column]:
    """A signal that opened no window stands at the first bar from its time on."""
    next_bar = np.searchsorted(labelled.prices.time[rows], windows["time"])
    return {
        "bar": np.where(windows["first"] < 0, next_bar, windows["first"] - rows.start),
        "time": labelled.clock.page_times(windows["time"]),
        **{name: windows[name].astype(np.int64) for name in ("side", "reason")},
    }


def _packed(pieces: list[dict[str, Column]]) -> dict[str, dict[str, str]]:
    return {name: pack_column(np.concatenate([p[name] for p in pieces])) for name in pieces[0]}


def _settings(config: Config) -> dict[str, Any]:
    defaults = Config().model_dump(mode="json")
    return {
        name: {
            "value": value,
            "changed": value != defaults[name],
            "meaning": Config.model_fields[name].description,
        }
        for name, value in config.model_dump(mode="json").items()
    }


def _axes(grid: SweepGrid, labelled: LabelledPrices) -> dict[str, Any]:
    horizons = [format_duration(h) if isinstance(h, timedelta) else h for h in grid.horizons]
    cells = [[calls(labelled.source, own, is_cell=True) for own in row] for row in grid.configs]
    return {"widths": grid.widths, "horizons": horizons, "calls": cells}
