"""The numbers on the page, for one symbol or for all. They count every label, thinned or not."""

import math
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.report.grid import class_codes
from streamlabel.report.market_clock import MarketClock
from streamlabel.schema import OUTCOMES, REASONS

_MOST_PERIODS = 64
_MOST_BINS = 48
_LISTED_WINDOWS = 10
_PERIODS = (
    *(("s", step, "second") for step in (1, 10)),
    *(("m", step, "minute") for step in (1, 5, 15)),
    *(("h", step, "hour") for step in (1, 4)),
    *(("D", step, "day") for step in (1, 7)),
    *(("M", step, "month") for step in (1, 3)),
    *(("Y", step, "year") for step in (1, 2, 10)),
)


def describe(clock: MarketClock, labels: dict[str, Column], ranged: Column) -> dict[str, Any]:
    """Each triple is by class (+1, -1, 0) or by outcome (profit, stop, timeout).

    Classes are counted on complete entries, since of the last few only the quick have a label.
    Touches are counted for the symbols that are `ranged`: with closes alone, every one is gapped.
    """
    count = len(labels["ret"])
    if not count:
        return {"labels": 0}
    outcome = labels["outcome"]
    held = labels["bars"]
    ret = labels["ret"]
    classes = class_codes(labels["label"])
    complete = labels["complete"]
    touched = ranged[labels["symbol"]] & (outcome != OUTCOMES.index("timeout"))
    figures = {
        "labels": count,
        "classes": np.bincount(classes[complete], minlength=3).tolist(),
        "outcomes": np.bincount(outcome, minlength=3).tolist(),
        "touches": int(touched.sum()),
        **{name: int(labels[name][touched].sum()) for name in ("ambiguous", "gapped")},
        "meta": int(labels["meta"].sum()),
        "medianBars": float(np.median(held)),
        "byOutcome": [_summary(labels, outcome == code) for code in range(len(OUTCOMES))],
        "overTime": _over_time(clock, labels["start"], classes, complete),
        "holding": _holding(held, outcome),
        "returns": _returns(ret, outcome),
    }
    if "mae" in labels:
        figures["excursions"] = [float(labels[name].mean()) for name in ("mae", "mfe")]
    if "uniqueness" in labels:
        uniqueness = labels["uniqueness"]
        figures["effective"] = float(uniqueness.sum())
        top = min(1.0, _round_up(float(np.quantile(uniqueness, 0.995))))
        figures["uniqueness"] = _histogram(uniqueness, outcome, 0, top / 25, 25)
    return figures


def unlabelled(
    clock: MarketClock, windows: dict[str, Column], symbols: list[str]
) -> dict[str, Any]:
    """How many windows and signals have no label for each reason, and the oldest of those open."""
    counts = np.bincount(windows["reason"], minlength=len(REASONS)).tolist()
    still_open = np.flatnonzero(windows["reason"] == REASONS.index("open"))
    oldest = still_open[np.argsort(windows["start"][still_open], kind="stable")[:_LISTED_WINDOWS]]
    columns = [
        [symbols[code] for code in windows["symbol"][oldest]],
        clock.page_times(windows["start"][oldest]).tolist(),
        *(windows[name][oldest].tolist() for name in ("bars", "entry", "upper", "lower")),
    ]
    return {
        "windows": {reason: n for reason, n in zip(REASONS, counts, strict=True) if n},
        "oldestOpen": list(zip(*columns, strict=True)),
    }


def _summary(labels: dict[str, Column], chosen: Column) -> dict[str, float] | None:
    ret = labels["ret"][chosen]
    held = labels["bars"][chosen]
    if not len(ret):
        return None
    worst, median, best = np.quantile(ret, (0, 0.5, 1))
    named = {"mean": ret.mean(), "worst": worst, "median": median, "best": best}
    return {name: float(f"{value:.5g}") for name, value in (named | {"bars": held.mean()}).items()}


def _over_time(
    clock: MarketClock, start: Column, classes: Column, complete: Column
) -> dict[str, Any]:
    times = clock.page_times(start)
    edges, period = _periods(int(times.min()), int(times.max()), clock.is_dated)
    bins = np.searchsorted(edges, times[complete], "right") - 1
    counts = _tally(bins, classes[complete], edges[1:])
    return {"edges": edges.tolist(), "period": period, "counts": counts}


def _periods(first: int, last: int, dated: bool) -> tuple[Column, str]:
    """The edges of the shortest calendar periods that are few enough, and what one is called."""
    if not dated:
        step = (last - first) // _MOST_PERIODS + 1
        return np.arange(first, last + step + 1, step), f"{step:,} steps"
    ends = np.array([first, last]).view("M8[ms]")
    for unit, step, name in _PERIODS:  # noqa: B007
        low, high = ends.astype(f"M8[{unit}]").view(np.int64) // step
        if high - low < _MOST_PERIODS:
            break
    edges = (np.arange(low, high + 2) * step).view(f"M8[{unit}]").astype("M8[ms]")
    return edges.view(np.int64), name if step == 1 else f"{step} {name}s"


def _holding(held: Column, outcome: Column) -> dict[str, Any]:
    longest = min(int(held.max()), 2 * math.ceil(np.quantile(held, 0.99)))
    width = 1 if longest <= _MOST_BINS else int(_round_up(longest / _MOST_BINS))
    return _histogram(held, outcome, 0.5, width, -(-longest // width))


def _returns(ret: Column, outcome: Column) -> dict[str, Any]:
    low, high = np.quantile(ret, (0.002, 0.998))
    # Returns that differ only by rounding share a bin.
    width = _round_up(max((high - low) / _MOST_BINS, abs(high) / 1000) or 0.01)
    first = math.floor(low / width)
    return _histogram(ret, outcome, first * width, width, math.floor(high / width) - first + 1)


def _histogram(
    values: Column, outcome: Column, low: float, width: float, bins: int
) -> dict[str, Any]:
    """The end bins take in the outliers, and `beyond` counts those on each side."""
    places = np.floor((values - low) / width)
    beyond = [int((places < 0).sum()), int((values > low + bins * width).sum())]
    counts = _tally(places.clip(0, bins - 1).astype(np.int64), outcome, range(bins))
    return {"low": low, "width": width, "counts": counts, "beyond": beyond}


def _tally(places: Column, kinds: Column, bins: Column | range) -> Any:
    return np.bincount(3 * places + kinds, minlength=3 * len(bins)).reshape(-1, 3).T.tolist()


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)
