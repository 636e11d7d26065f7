"""Plots of labels, public as `streamlabel.plot`. Each returns its axes: `ax`, or new ones.

`window` and `barriers` take bars and settings as `label` does, since a label alone does not say
where its vertical barrier stood. `equity` and `drawdown` take a backtest, and the rest take
labels.
"""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from streamlabel.charts.paths import NO_DEADLINE, TESTED_ON
from streamlabel.config import Config, resolve
from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.portfolio.result import Backtest
from streamlabel.report import barrier_lines, canvas
from streamlabel.report.canvas import COLOURS
from streamlabel.report.labelled_prices import LabelledPrices, label_prices
from streamlabel.report.market_clock import wall_times
from streamlabel.schema import OUTCOMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["barriers", "drawdown", "equity", "labels", "outcomes", "volatility", "window"]

_MOST_CANDLES = 200
#: With more events than this, their barriers merge into bands.
_MOST_LINES = 8_000
#: Where the next bar opens, in bars from the one that opened the window.
_NEXT_OPEN = 0.7
#: As in pandas, an end of "2008-12" takes in all of December.
_WHOLE_PERIOD = re.compile(r"\d{4}(-\d\d){0,2}")


def window(
    bars: "pd.DataFrame | pd.Series[Any]",
    start: Any,
    config: Config | None = None,
    *,
    symbol: str | None = None,
    signals: Any = None,
    ax: "Axes | None" = None,
    **settings: Any,
) -> "Axes":
    """One label's box on the price path. The x axis counts bars from entry.

    `start` is a row of the labels, a `Label`, or a time, which picks the first label from then on.
    """
    if isinstance(start, pd.DataFrame):
        raise InputError("start: pick one row of the labels, such as labels.iloc[0]")
    row = start if hasattr(start, "start") else None
    if isinstance(getattr(row, "reason", None), str):
        raise InputError("start: that row is a window without a label")
    if symbol is None and row is not None:
        symbol = getattr(row, "symbol", None)
    labelled = _label(bars, config, symbol, signals, settings)
    name, rows = _one_symbol(labelled, symbol)
    box = _find(labelled, rows, start if row is None else row.start, row)
    prices = labelled.prices.tested(box["side"])
    quote = TESTED_ON[box["side"]] if labelled.prices.has_quotes(rows) else ""
    first = box["first"]
    held = box["last"] - first
    horizon = None if box["deadline"] == NO_DEADLINE else box["deadline"] - first
    reach = max(held, min(horizon or 0, 8 * held + 120))
    room = max(6, reach // 2)
    shown = slice(max(rows.start, first - room), min(rows.stop, first + reach + room + 1))

    ax = canvas.axes(ax)
    x = np.arange(shown.start, shown.stop) - first
    ranged = prices.has_ranges(shown) and labelled.config.touch != "close"
    if ranged and len(x) <= _MOST_CANDLES:
        canvas.candles(ax, x, prices, shown)
    else:
        canvas.path(ax, x, prices, shown, quote=quote)
    right = min(horizon or held, reach + room)
    entered = _NEXT_OPEN if labelled.config.entry == "next_open" else 0
    trail = barrier_lines.trailing_stop(labelled, box, entered) if labelled.config.trail else None
    barrier_lines.draw_box(ax, box, (entered, right), trail, has_deadline=horizon == right)
    when = labelled.clock.text(box["start"])
    outcome = f"{OUTCOMES[box['outcome']]} after {held:,} bar{'s' * (held != 1)}"
    if ranged and box["gapped"]:
        outcome += " (gapped)"
    elif box["ambiguous"]:
        outcome += " (ambiguous)"
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("bars from entry")
    return canvas.finish(ax, f"{name}, {when}: {outcome}", _price_name(labelled, quote))


def barriers(
    bars: "pd.DataFrame | pd.Series[Any]",
    config: Config | None = None,
    *,
    symbol: str | None = None,
    start: Any = None,
    end: Any = None,
    signals: Any = None,
    ax: "Axes | None" = None,
    **settings: Any,
) -> "Axes":
    """The prices from `start` to `end`, between the barriers of the window that each bar opened."""
    labelled = _label(bars, config, symbol, signals, settings)
    prices = labelled.prices
    name, rows = _one_symbol(labelled, symbol)
    time = prices.time[rows]
    if isinstance(end, str) and _WHOLE_PERIOD.fullmatch(end):
        labelled.clock.stamp(end)  # raises for a date that does not exist
        end = pd.Period(end).end_time
    first = 0 if start is None else np.searchsorted(time, labelled.clock.stamp(start))
    last = len(time) if end is None else np.searchsorted(time, labelled.clock.stamp(end), "right")
    if first >= last:
        raise labelled.lacking(f"{name!r} has no bars from {start} to {end}")
    shown = slice(rows.start + first, rows.start + last)
    own = labelled.labels_in(shown)

    ax = canvas.axes(ax)
    title = f"{name}: the barriers at each entry"
    if labelled.config.events != "every_bar" and len(own["start"]) <= _MOST_LINES:
        barrier_lines.draw_lines(ax, labelled, own)
    elif labelled.config.trail:
        fixed = _label(bars, config, symbol, signals, settings | {"trail": False})
        barrier_lines.draw_bands(ax, fixed, fixed.labels_in(shown))
        title += ", before the stop trails"
    else:
        barrier_lines.draw_bands(ax, labelled, own)
    time = prices.time[shown]
    breaks = barrier_lines.reopenings(time, labelled.config)
    x = labelled.clock.local(time)
    sides = np.unique(own["side"]).tolist() if prices.has_quotes(rows) else []
    for side in sides:
        canvas.path(ax, x, prices.tested(side), shown, breaks, TESTED_ON[side])
    if not sides:
        canvas.path(ax, x, prices, shown, breaks)
    return canvas.finish(ax, title, _price_name(labelled))


def volatility(
    labels: pd.DataFrame, *, symbol: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The volatility at each entry, which sets the width of its barriers."""
    name, own = _labels_of(labels, symbol, "volatility")
    ax = canvas.axes(ax)
    x, y = canvas.extremes(wall_times(own["start"]), own["volatility"].to_numpy())
    ax.plot(x, y, color=COLOURS["entry"], lw=1)
    ax.set_ylim(bottom=0)
    return canvas.finish(ax, f"{name}: volatility at entry", "volatility")


def labels(labels: pd.DataFrame, *, symbol: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Each label's score at its entry, coloured by the label, and the scores' moving mean."""
    name, own = _labels_of(labels, symbol, "label", "score")
    ax = canvas.axes(ax)
    x = wall_times(own["start"])
    label = own["label"].to_numpy()
    score = own["score"].to_numpy()
    size = float(np.interp(len(own), (400, 2_000, 20_000), (4.5, 2.5, 1)))
    for value, kind in ((1, "profit"), (0, "timeout"), (-1, "stop")):
        if (chosen := label == value).any():
            style: Any = {"ms": size, "mew": 0, "color": COLOURS[kind], "rasterized": True}
            name_of_class = f"label {value:+d}" if value else "label 0"
            ax.plot(x[chosen], score[chosen], "o", label=name_of_class, **style)
    span = max(5, len(own) // 40)
    mean = canvas.extremes(x, own["score"].rolling(span).mean().to_numpy())
    ax.plot(*mean, color=COLOURS["price"], lw=1.2, label=f"mean of the last {span:,}")
    ax.set_ylim(-1.08, 1.08)
    return canvas.finish(ax, f"{name}: labels and scores", "score", marker_scale=6 / size)


def outcomes(
    labels: pd.DataFrame, *, symbol: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """How many windows ended at each barrier, over all symbols unless one is named."""
    _need_columns(labels, "outcome")
    title = "Outcomes"
    own = _with_labels(labels)
    if symbol is not None:
        name, own = _labels_of(labels, symbol)
        title = f"{name}: outcomes"
    counts = own["outcome"].value_counts().reindex(OUTCOMES, fill_value=0).tolist()
    ax = canvas.axes(ax, size=(5, 3.6))
    drawn = ax.bar(OUTCOMES, counts, width=0.6, color=[COLOURS[kind] for kind in OUTCOMES])
    ax.bar_label(drawn, [f"{n:,} ({n / max(len(own), 1):.1%})" for n in counts], padding=3)
    ax.margins(y=0.12)
    return canvas.finish(ax, f"{title} of {len(own):,} labels", "labels")


def equity(result: Backtest, *, ax: "Axes | None" = None) -> "Axes":
    """What 1 has grown to in a backtest, with a line for each path."""
    ax = _history(result, "equity", ax, COLOURS["entry"])
    ax.axhline(1, color=COLOURS["timeout"], lw=0.8)
    return canvas.finish(ax, str(result).replace(" (", "\n("), "equity")


def drawdown(result: Backtest, *, ax: "Axes | None" = None) -> "Axes":
    """The share of its peak that a backtest's equity has lost, with a line for each path."""
    ax = _history(result, "drawdowns", ax, COLOURS["stop"])
    ax.set_ylim(max(ax.get_ylim()), 0)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    return canvas.finish(ax, f"Greatest drawdown: {np.max(result.drawdown):.1%}", "drawdown")


def _history(result: Backtest, name: str, ax: "Axes | None", colour: str) -> "Axes":
    if not isinstance(result, Backtest):
        raise InputError(f"this plot needs the result of backtest(), not a {type(result).__name__}")
    paths = pd.DataFrame(getattr(result, name))
    x = wall_times(paths.index.to_series())
    ax = canvas.axes(ax)
    opacity = 1 if paths.shape[1] == 1 else 0.5
    for path in paths.to_numpy().T:
        ax.plot(*canvas.extremes(x, path), color=colour, lw=1.1, alpha=opacity)
    return ax


def _label(
    bars: Any, config: Config | None, symbol: str | None, signals: Any, settings: dict[str, Any]
) -> LabelledPrices:
    """`settings` may hold the other arguments of `label` that say how to read the bars."""
    settings = dict(settings)
    fields = settings.pop("fields", None)
    adjust = settings.pop("adjust", True)
    features = settings.pop("features", None)
    return label_prices(bars, resolve(config, settings), symbol, fields, adjust, signals, features)


def _with_labels(labels: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that `unresolved=True` adds."""
    if "reason" not in labels.columns:
        return labels
    return labels[labels["reason"].isna()]


def _price_name(labelled: LabelledPrices, quote: str = "") -> str:
    name = quote or "price"
    return name if labelled.prices.adjustment is None else f"adjusted {name}"


def _choose(names: list[str], symbol: Any) -> int:
    """Symbols may be numbers, so they are compared as text."""
    if symbol is None and len(names) == 1:
        return 0
    if symbol is not None and str(symbol) in names:
        return names.index(str(symbol))
    listed = ", ".join(f"{name!r:.40}" for name in names[:10]) + ", ..." * (len(names) > 10)
    raise InputError(f"pass symbol= as one of {listed}" if names else "there is nothing to plot")


def _one_symbol(labelled: LabelledPrices, symbol: str | None) -> tuple[str, slice]:
    code = _choose(labelled.prices.symbols, symbol)
    return labelled.prices.symbols[code], list(labelled.prices.spans())[code]


def _find(labelled: LabelledPrices, rows: slice, start: Any, given: Any) -> dict[str, Any]:
    """The first label from `start` on or, if a label is `given`, the one that it is."""
    own = labelled.labels_in(rows)
    stamp = labelled.clock.stamp(start)
    found: Column = own["start"] >= stamp if given is None else own["start"] == stamp
    for name in ("nth", "bars", "ret", "volatility"):
        if hasattr(given, name):
            found &= np.isclose(own[name], getattr(given, name), rtol=1e-6, atol=0)
    for name in ("upper", "lower"):
        if hasattr(given, name):
            level = labelled.prices.adjusted(np.full(len(found), getattr(given, name)), own["last"])
            found &= np.isclose(own[name], level, rtol=1e-6, atol=0, equal_nan=True)
    if found.any():
        return {name: values[found.argmax()].item() for name, values in own.items()}
    if given is None:
        raise labelled.lacking(f"no label starts at or after {start}")
    raise ConfigError(
        "these bars and settings do not give that label: pass the same ones as to label()"
    )


def _need_columns(labels: pd.DataFrame, *names: str) -> None:
    if missing := [name for name in names if name not in getattr(labels, "columns", ())]:
        raise InputError(f"this plot needs a table of labels with {', '.join(missing)}")


def _labels_of(labels: pd.DataFrame, symbol: str | None, *needed: str) -> tuple[str, pd.DataFrame]:
    _need_columns(labels, "symbol", "start", *needed)
    labels = _with_labels(labels)
    symbols = labels["symbol"].unique().tolist()
    chosen = symbols[_choose([str(name) for name in symbols], symbol)]
    own = labels[labels["symbol"] == chosen]
    if own["start"].dtype.kind not in "Miuf":
        own = own.assign(start=pd.to_datetime(own["start"], format="ISO8601", utc=True))
    return str(chosen), own.sort_values("start", kind="stable")
