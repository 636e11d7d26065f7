"""The matplotlib strokes that the plots share. They change no global style."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamlabel.charts.paths import Paths
from streamlabel.engine.columns import Column
from streamlabel.errors import MissingExtraError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = {
    "profit": "#12857a",
    "stop": "#d9572b",
    "timeout": "#8d97a6",
    "entry": "#2f5fd0",
    "price": "#4a5668",
    "range": "#c9d0da",
}
#: More than a figure has pixels across.
_MOST_POINTS = 4_000

Breaks = Column | tuple[int, ...]


def axes(given: "Axes | None", size: tuple[float, float] = (9, 4.2)) -> "Axes":
    if given is not None:
        return given
    try:
        from matplotlib import pyplot
    except ImportError:
        raise MissingExtraError("plotting", "report") from None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def thinned(x: Column, *series: tuple[Column, np.ufunc]) -> list[Column]:
    """`x` and each series, with runs of points merged by the series' function if there are many."""
    starts = np.arange(0, len(x), max(1, len(x) // _MOST_POINTS))
    return [x[starts], *(merge.reduceat(values, starts) for values, merge in series)]


def extremes(x: Column, y: Column) -> tuple[Column, Column]:
    """A line that covers the same pixels as the whole one would, spikes included."""
    if len(x) < 2 * _MOST_POINTS:
        return x, y
    x, low, high = thinned(x, (y, np.fmin), (y, np.fmax))
    return x.repeat(2), np.column_stack([low, high]).ravel()


def broken(breaks: Breaks, x: Column, *series: Column) -> list[Column]:
    """`x` and each series, with a NaN before each of these places, across which no line runs."""
    places = np.asarray(breaks, np.int64)
    return [np.insert(x, places, x[places]), *(np.insert(y, places, np.nan) for y in series)]


def path(
    ax: "Axes", x: Column, prices: Paths, rows: slice, breaks: Breaks = (), quote: str = ""
) -> None:
    """`quote` is "bid" or "ask", if these prices are one side's."""
    prefix = f"{quote} " if quote else ""
    x, low, high, close = broken(breaks, x, prices.low[rows], prices.high[rows], prices.close[rows])
    if prices.has_ranges(rows):
        at, low, high = thinned(x, (low, np.fmin), (high, np.fmax))
        ax.fill_between(at, low, high, color=COLOURS["range"], lw=0.6, label=f"{prefix}low to high")
    style = "--" if quote == "ask" else "-"
    ax.plot(*extremes(x, close), style, color=COLOURS["price"], lw=1.1, label=f"{prefix}close")


def candles(ax: "Axes", x: Column, prices: Paths, rows: slice) -> None:
    ink = COLOURS["price"]
    first = prices.open[rows]
    last = prices.close[rows]
    ax.use_sticky_edges = False
    ax.vlines(x, prices.low[rows], prices.high[rows], color=ink, lw=1, zorder=1)
    fills = np.where(last >= first, "white", ink).tolist()
    ax.bar(x, last - first, 0.5, first, color=fills, edgecolor=ink, lw=0.8, zorder=1.5)


def finish(ax: "Axes", title: str, quantity: str, marker_scale: float = 1) -> "Axes":
    from matplotlib import dates

    # A symbol such as "$SPX$" is neither mathtext nor TeX.
    plain: dict[str, Any] = {"parse_math": False, "usetex": False}
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium", **plain)
    ax.set_ylabel(quantity)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color=COLOURS["range"], lw=0.5, alpha=0.6)
    ax.set_axisbelow(True)
    locator = ax.xaxis.get_major_locator()
    if isinstance(locator, dates.AutoDateLocator):
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    if ax.get_legend_handles_labels()[0]:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        ax.legend(fontsize="small", markerscale=marker_scale, **beside)
    return ax
