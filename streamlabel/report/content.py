"""Everything that the page shows, as plain values and packed columns."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.report import thinning
from streamlabel.report.calls import calls
from streamlabel.report.figures import describe, page_times, unlabelled
from streamlabel.report.grid import Grid, balance_grid
from streamlabel.report.labelled_prices import LEVELS, NO_DEADLINE, Study
from streamlabel.report.packing import pack_column, shortened
from streamlabel.schema import OUTCOMES, Window
from streamlabel.times import format_duration

#: Symbols with a chart and figures of their own. The totals count all.
MOST_SYMBOLS = 1_000
#: A symbol's own figures take about as much room as this many bars with their labels.
_BARS_PER_SYMBOL = 30
#: Of a barrier nearer than this share of the price, float32 keeps under three digits.
_NARROW = 1e-4
_OWN_TERMS = {"profit", "stop", "horizon", "profit_price", "stop_price"}
_AS_THEY_ARE = ("bars", "outcome", "label", "side", "ambiguous", "gapped")
_MEASURES = ("ret", "score", "volatility", "uniqueness")


def page_content(study: Study, title: str, focus: int | None) -> tuple[dict[str, Any], Any]:
    """The figures, and the columns of the price chart. The page opens at the stamp `focus`."""
    prices, config = study.prices, study.config
    sizes, spans = np.diff(prices.bounds), list(prices.spans())
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_SYMBOLS])
    shown = shown[sizes[shown] > 0]
    budget = thinning.SINGLE_BARS - _BARS_PER_SYMBOL * (len(shown) - 1)
    most = thinning.allowance(sizes[shown], budget)
    own_terms = study.bars is not None and not _OWN_TERMS.isdisjoint(study.bars.fields)
    grid = None if study.bars is None or own_terms else balance_grid(study.bars, config)
    windows: dict[str, list[Window]] = defaultdict(list)
    for window in study.windows:
        windows[window.symbol].append(window)
    leading = _bars_before_first_window(study, windows)
    ranged = np.array([_ranges_count(study, rows) for rows in spans])

    def scope(codes: Column, rows: slice, own: list[Window]) -> dict[str, Any]:
        time = prices.time[rows]
        return {
            **describe(prices, study.labels_in(rows), ranged),
            **unlabelled(prices, own),
            "bars": len(time),
            "ranges": prices.has_ranges(rows),
            "closesOnly": not ranged[codes].any(),
            "leading": int(leading[codes].sum()),
            "span": page_times(prices, np.array([time.min(), time.max()])).tolist(),
            "grid": grid and grid.counts[codes].sum(axis=0).tolist(),
        }

    symbols, candles, boxes = [], [], []
    for code in shown.tolist():
        rows, name = spans[code], prices.symbols[code]
        labels = study.labels_in(rows)
        at = None if focus is None else int(np.searchsorted(prices.time[rows], focus))
        centre = None if at is None else rows.start + at
        starts, kept = thinning.thin(prices, rows, labels, most, centre)
        base = _base(labels)
        candles.append(_candles(study, rows, starts, base))
        boxes.append(_boxes(study, rows, {name: v[kept] for name, v in labels.items()}, base))
        chart = {"candles": len(starts), "boxes": len(kept), "base": base}
        figures = scope(np.array([code]), rows, windows[name])
        symbols.append({"name": name, "focus": at, **chart, **figures})
    whole = slice(0, len(prices.time))
    figures = {
        "title": title,
        "clock": {"dated": prices.clock.unit is not None, "length": prices.stamp_length},
        "zone": None if prices.clock.zone is None else str(prices.clock.zone),
        "hasBars": study.bars is not None,
        "ownTerms": own_terms,
        "adjusted": prices.adjustment is not None,
        "notes": study.notes,
        "settings": _settings(config),
        "call": calls(study.source, config),
        "grid": grid and _axes(grid, study),
        "symbolCount": int(np.count_nonzero(sizes)),
        "symbols": symbols,
        "all": scope(np.arange(len(sizes)), whole, study.windows) if len(shown) > 1 else None,
    }
    return figures, {"candles": _packed(candles), "boxes": _packed(boxes)}


def _ranges_count(study: Study, rows: slice) -> bool:
    """Whether a symbol's highs and lows can touch a barrier. Without bars, its labels tell."""
    if study.bars is not None:
        return study.config.touch != "close" and study.prices.has_ranges(rows)
    labels = study.labels_in(rows)
    return not labels["gapped"][labels["outcome"] != OUTCOMES.index("timeout")].all()


def _bars_before_first_window(study: Study, windows: dict[str, list[Window]]) -> Column:
    prices, counts = study.prices, []
    for name, rows in zip(prices.symbols, prices.spans(), strict=True):
        firsts = [rows.stop, *study.labels_in(rows)["first"][:1]]
        own = windows.get(name, [])
        firsts += [rows.stop - 1 - window.bars for window in own if window.reason is None]
        if censored := [window.start for window in own if window.reason]:
            firsts.append(rows.start + np.searchsorted(prices.time[rows], min(censored)))
        counts.append(min(firsts) - rows.start)
    return np.array(counts)


def _base(labels: dict[str, Column]) -> float:
    """What to take off a symbol's prices, so that float32 tells its entries from their barriers."""
    entry = labels["entry"]
    widths = np.fmin(np.abs(labels["upper"] - entry), np.abs(labels["lower"] - entry))
    narrow = widths < _NARROW * np.abs(entry)
    return float(np.median(entry[narrow])) if narrow.any() else 0.0


def _candles(study: Study, rows: slice, starts: Column, base: float) -> dict[str, Column]:
    prices = study.prices
    return {
        "bar": starts,
        "time": page_times(prices, prices.time[rows][starts]),
        "open": prices.open[rows][starts] - base,
        "high": np.maximum.reduceat(prices.high[rows], starts) - base,
        "low": np.minimum.reduceat(prices.low[rows], starts) - base,
        "close": prices.close[rows][np.append(starts[1:], 0) - 1] - base,
    }


def _boxes(study: Study, rows: slice, labels: dict[str, Column], base: float) -> dict[str, Column]:
    first, deadline = labels["first"], labels["deadline"]
    start, end = (page_times(study.prices, labels[name]) for name in ("start", "end"))
    return {
        "bar": first - rows.start,
        "length": labels["last"] - first,
        "horizon": np.where(deadline == NO_DEADLINE, 0, deadline - first),
        "duration": end - start,
        **{name: labels[name] for name in _AS_THEY_ARE},
        **{name: labels[name] - base for name in LEVELS},
        **{name: shortened(labels[name]) for name in _MEASURES if name in labels},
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


def _axes(grid: Grid, study: Study) -> dict[str, Any]:
    horizons = [format_duration(h) if isinstance(h, timedelta) else h for h in grid.horizons]
    cells = [[calls(study.source, config) for config in row] for row in grid.configs]
    return {"widths": grid.widths, "horizons": horizons, "calls": cells}
