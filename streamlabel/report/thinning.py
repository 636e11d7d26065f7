"""Fits any number of bars on a page of bounded size.

A symbol with more bars than its allowance keeps stretches of single bars, with their labels. The
stretches cover its highest and lowest price, its best and worst label and its last label, and the
rest are spread evenly. Ambiguous labels, which are rare and worth a look, are kept too.
Between them a candle merges several bars, and keeps their high and low.
"""

import numpy as np

from streamlabel.charts.paths import Paths
from streamlabel.engine.columns import Column
from streamlabel.schema import OUTCOMES

#: Single bars on a page, over all symbols. Up to this many, nothing is thinned.
SINGLE_BARS = 150_000
_MERGED_PER_SINGLE = 0.5
_FIXED_STRETCHES = 5
_SHORTEST_STRETCH = 120
_BARS_PER_RARE = 10


def allowance(sizes: Column, total: int) -> int:
    """The most single bars that a symbol may keep, if small symbols leave their rest to others."""
    ordered = np.sort(sizes)
    left = total - np.cumsum(ordered) + ordered
    shares = left // np.arange(len(ordered), 0, -1)
    over = ordered > shares
    return int(shares[over.argmax()]) if over.any() else total


def thin(
    prices: Paths, rows: slice, labels: dict[str, Column], most: int, focus: int | None
) -> tuple[Column, Column]:
    """Each candle's first bar, counted from the symbol's first; and which labels are kept.

    Half of the allowance goes to the bars around the symbol's bar `focus`, if there is one.
    """
    size = rows.stop - rows.start
    first = labels["first"] - rows.start
    last = labels["last"] - rows.start
    if size <= most:
        return np.arange(size), np.arange(len(first))
    merged = -(-size // max(1, int(most * _MERGED_PER_SINGLE)))
    single = np.zeros(size, bool)
    if focus is not None:
        most //= 2
        single[max(0, focus - most // 2) : focus + most // 2] = True

    held = int(np.quantile(last - first, 0.9)) if len(first) else 0
    length = max(1, min(max(_SHORTEST_STRETCH, 4 * held), most // _FIXED_STRETCHES))
    anchors = [prices.high[rows].argmax(), prices.low[rows].argmin()]
    notable = np.zeros(len(first), bool)
    if len(first):
        notable[np.array([labels["ret"].argmax(), labels["ret"].argmin(), -1])] = True
        spread = np.linspace(0, len(first), max(0, most // length - _FIXED_STRETCHES), False)
        anchors += [*first[notable], *first[spread.astype(np.int64)]]
    for anchor in anchors:
        begin = max(0, min(int(anchor) - length // 3, size - length))
        single[begin : begin + length] = True

    rare = _rare(labels, most // _BARS_PER_RARE)
    notable[rare] = True
    single[first[notable]] = True
    single[last[notable]] = True
    affordable = np.cumsum(last[rare] - first[rare]) <= most // 2
    for label in rare[affordable]:
        single[first[label] : last[label]] = True

    starts = single.copy()
    starts[1:] |= single[:-1]
    starts[::merged] = True
    # A short window is worth picking only if all its bars show. A long one reads well without.
    whole = single[last] | (last - first > length // 2)
    return np.flatnonzero(starts), np.flatnonzero(single[first] & whole | notable)


def listed(windows: dict[str, Column], most: int, focus: int | None) -> Column:
    """Which windows and signals without a label are kept, by time.

    They are the nearest to the stamp `focus` or else the last, and those with a side come first.
    """
    time = windows["time"]
    distance = -time if focus is None else np.abs(time - float(focus))
    kept = np.sort(np.lexsort((distance, windows["side"] == 0))[:most])
    return kept[np.argsort(time[kept], kind="stable")]


def _rare(labels: dict[str, Column], most: int) -> Column:
    """The last label of each kind that can be searched for, and the last `most` ambiguous ones."""
    kinds = [labels["outcome"] == code for code in range(len(OUTCOMES))]
    kinds.append(labels["gapped"])
    lasts = [np.flatnonzero(kind)[-1:] for kind in kinds]
    return np.concatenate([*lasts, np.flatnonzero(labels["ambiguous"])[::-1][:most]])
