"""Plots of labels, public as `streamlabel.plot`. Each returns its axes: `ax`, or new ones.

`window` and `barriers` take bars and settings as `label` does, since a label alone does not say
where its vertical barrier stood. The others take the labels.
"""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from streamlabel.config import Config, resolve
from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.report import canvas
from streamlabel.report.canvas import COLOURS
from streamlabel.report.labelled_prices import NO_DEADLINE, Study, study_bars
from streamlabel.report.prices import wall_times
from streamlabel.schema import OUTCOMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["barriers", "labels", "outcomes", "volatility", "window"]

_MOST_CANDLES = 200
#: As in pandas, an end of "2008-12" takes in all of December.
_WHOLE_PERIOD = re.compile(r"\d{4}(-\d\d){0,2}")


def window(
    bars: "pd.DataFrame | pd.Series[Any]",
    start: Any,
    config: Config | None = None,
    *,
    symbol: str | None = None,
    ax: "Axes | None" = None,
    **settings: Any,
) -> "Axes":
    """One label's box on the price path. The x axis counts bars from entry.

    `start` is a row of the labels, a `Label`, or a time, which picks the first label from then on.
    """
    if isinstance(start, pd.DataFrame):
        raise InputError("start: pick one row of the labels, such as labels.iloc[0]")
    row = start if hasattr(start, "start") else None
    if symbol is None and row is not None:
        symbol = getattr(row, "symbol", None)
    study = study_bars(bars, resolve(config, settings), symbol)
    prices = study.prices
    name, rows = _one_symbol(study, symbol)
    box = _find(study, rows, start if row is None else row.start, row)
    first, held = box["first"], box["bars"]
    horizon = None if box["deadline"] == NO_DEADLINE else box["deadline"] - first
    reach = max(held, min(horizon or 0, 8 * held + 120))
    room = max(6, reach // 2)
    shown = slice(max(rows.start, first - room), min(rows.stop, first + reach + room + 1))

    ax = canvas.axes(ax)
    x = np.arange(shown.start, shown.stop) - first
    ranged = prices.has_ranges(shown) and study.config.touch != "close"
    if ranged and len(x) <= _MOST_CANDLES:
        canvas.candles(ax, x, prices, shown)
    else:
        canvas.path(ax, x, prices, shown)
    _draw_box(ax, box, horizon, right=min(horizon or held, reach + room))
    when = prices.stamp_text(first)
    outcome = f"{OUTCOMES[box['outcome']]} after {held:,} bar{'s' * (held != 1)}"
    remark = " (gapped)" if ranged and box["gapped"] else " (ambiguous)" if box["ambiguous"] else ""
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("bars from entry")
    return canvas.finish(ax, f"{name}, {when}: {outcome}{remark}", _price_name(study))


def barriers(
    bars: "pd.DataFrame | pd.Series[Any]",
    config: Config | None = None,
    *,
    symbol: str | None = None,
    start: Any = None,
    end: Any = None,
    ax: "Axes | None" = None,
    **settings: Any,
) -> "Axes":
    """The prices from `start` to `end`, between the barriers of the window that each bar opened."""
    study = study_bars(bars, resolve(config, settings), symbol)
    prices = study.prices
    name, rows = _one_symbol(study, symbol)
    time = prices.time[rows]
    if isinstance(end, str) and _WHOLE_PERIOD.fullmatch(end):
        prices.stamp(end)  # raises for a date that does not exist
        end = pd.Period(end).end_time
    first = 0 if start is None else np.searchsorted(time, prices.stamp(start))
    last = len(time) if end is None else np.searchsorted(time, prices.stamp(end), "right")
    if first >= last:
        raise InputError(f"{name!r} has no bars from {start} to {end}")
    shown = slice(rows.start + first, rows.start + last)
    own = study.labels_in(shown)

    ax = canvas.axes(ax)
    entered = prices.local(own["start"])
    one_side = len(np.unique(own["side"])) == 1
    for level, sign, pick in (("upper", 1, np.fmax), ("lower", -1, np.fmin)):
        if np.isfinite(own[level]).any():
            kind = ("profit" if own["side"][0] == sign else "stop") if one_side else "timeout"
            x, y, entry = canvas.thinned(entered, (own[level], pick), (own["entry"], pick))
            style: Any = {"color": COLOURS[kind], "label": f"{level} barrier"}
            if study.config.events == "every_bar" or len(x) < len(entered):
                ax.plot(x, y, lw=1, **style)
                ax.fill_between(x, entry, y, color=COLOURS[kind], alpha=0.12, lw=0)
            else:  # a line from one event to the next would show barriers that never stood
                ax.hlines(y, x, prices.local(own["end"]), lw=2.5, capstyle="round", **style)
    canvas.path(ax, prices.local(prices.time[shown]), prices, shown)
    return canvas.finish(ax, f"{name}: the barriers at each entry", _price_name(study))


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
    x, label, score = wall_times(own["start"]), own["label"].to_numpy(), own["score"].to_numpy()
    size = 4.5 if len(own) < 400 else 2.5 if len(own) < 10_000 else 1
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
    name, own = (None, labels) if symbol is None else _labels_of(labels, symbol)
    counts = own["outcome"].value_counts().reindex(OUTCOMES, fill_value=0).tolist()
    ax = canvas.axes(ax, size=(5, 3.6))
    drawn = ax.bar(OUTCOMES, counts, width=0.6, color=[COLOURS[kind] for kind in OUTCOMES])
    ax.bar_label(drawn, [f"{n:,} ({n / max(len(own), 1):.1%})" for n in counts], padding=3)
    ax.margins(y=0.12)
    title = f"{name}: outcomes" if name else "Outcomes"
    return canvas.finish(ax, f"{title} of {len(own):,} labels", "labels")


def _draw_box(ax: "Axes", box: dict[str, Any], horizon: int | None, right: int) -> None:
    ax.plot([0, right], [box["entry"]] * 2, ":", color=COLOURS["price"], lw=0.8)
    for level, sign in (("upper", 1), ("lower", -1)):
        if np.isfinite(box[level]):
            kind = "profit" if box["side"] == sign else "stop"
            colour, edge = COLOURS[kind], [box[level]] * 2
            ax.fill_between([0, right], box["entry"], edge, color=colour, alpha=0.1, lw=0, zorder=0)
            ax.plot([0, right], edge, color=colour, lw=2, label=f"{kind} barrier")
    if horizon == right:
        ends = np.array([box["lower"], box["upper"]])
        ends = np.where(np.isfinite(ends), ends, ax.get_ylim())
        ax.plot([right] * 2, ends, "--", color=COLOURS["timeout"], lw=2, label="vertical barrier")
    ax.plot(0, box["entry"], "o", color=COLOURS["entry"], mec="white", ms=8, label="entry")
    colour = COLOURS[OUTCOMES[box["outcome"]]]
    ax.plot(box["bars"], box["exit"], "D", color=colour, mec="black", ms=8, label="exit")


def _price_name(study: Study) -> str:
    return "price" if study.prices.adjustment is None else "adjusted price"


def _choose(names: list[str], symbol: Any) -> int:
    """Symbols may be numbers, so they are compared as text."""
    if symbol is None and len(names) == 1:
        return 0
    if symbol is not None and str(symbol) in names:
        return names.index(str(symbol))
    listed = ", ".join(f"{name!r:.40}" for name in names[:10]) + ", ..." * (len(names) > 10)
    raise InputError(f"pass symbol= as one of {listed}" if names else "there is nothing to plot")


def _one_symbol(study: Study, symbol: str | None) -> tuple[str, slice]:
    code = _choose(study.prices.symbols, symbol)
    return study.prices.symbols[code], list(study.prices.spans())[code]


def _find(study: Study, rows: slice, start: Any, given: Any) -> dict[str, Any]:
    """The first label from `start` on or, if a label is `given`, the one that it is."""
    own, stamp = study.labels_in(rows), study.prices.stamp(start)
    found: Column = own["start"] >= stamp if given is None else own["start"] == stamp
    for name in ("nth", "bars", "ret", "volatility"):
        if hasattr(given, name):
            found &= np.isclose(own[name], getattr(given, name), rtol=1e-6, atol=0)
    for name in ("upper", "lower"):
        if hasattr(given, name):
            level = study.prices.adjusted(np.full(len(found), getattr(given, name)), own["last"])
            found &= np.isclose(own[name], level, rtol=1e-6, atol=0, equal_nan=True)
    if found.any():
        return {name: values[found.argmax()].item() for name, values in own.items()}
    if given is None:
        raise InputError(f"no label starts at or after {start}")
    raise ConfigError(
        "these bars and settings do not give that label: pass the same ones as to label()"
    )


def _need_columns(labels: pd.DataFrame, *names: str) -> None:
    if missing := [name for name in names if name not in getattr(labels, "columns", ())]:
        raise InputError(f"this plot needs a table of labels with {', '.join(missing)}")


def _labels_of(labels: pd.DataFrame, symbol: str | None, *needed: str) -> tuple[str, pd.DataFrame]:
    _need_columns(labels, "symbol", "start", *needed)
    symbols = labels["symbol"].unique().tolist()
    chosen = symbols[_choose([str(name) for name in symbols], symbol)]
    own = labels[labels["symbol"] == chosen]
    if own["start"].dtype.kind not in "Miuf":
        own = own.assign(start=pd.to_datetime(own["start"], format="ISO8601", utc=True))
    return str(chosen), own.sort_values("start", kind="stable")
