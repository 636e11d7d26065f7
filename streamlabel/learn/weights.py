"""Sample weights for a table of labels as it now stands."""

from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError
from streamlabel.learn.label_rows import LabelRows
from streamlabel.learn.overlap import Segments


def uniqueness(labels: Any, bars: Any = None) -> Column:
    """Each label's mean of 1 / open windows, counting only the windows of its symbol in `labels`.

    The column from `weights=True` also counts those that have been filtered out since. A row
    without a label gets 0.

    Args:
        labels: a pandas, Polars or Arrow table of labels, in any order.
        bars: the bars that were labelled. Without them, the bars between two of the labels' stamps
            are inferred, which is exact if bars are evenly spaced or each one is an entry.
    """
    rows = LabelRows(labels)
    segments = Segments(rows, bars)
    return rows.spread(segments.uniqueness(segments.concurrency()), 0)


def time_decay(labels: Any, oldest: float = 0.5) -> Column:
    """Factors that fall in a line from 1, for the newest labels, toward `oldest`.

    Age is the summed uniqueness of the labels that started later, across all symbols, so a crowd of
    overlapping labels ages the others little. A row without a label gets 0.

    Args:
        labels: a table of labels. Its column `uniqueness` is used if it has one.
        oldest: from 0 to 1; or below 0, down to but not -1, to give that share of the past 0.
    """
    if not isinstance(oldest, int | float | np.number) or not -1 < oldest <= 1:
        raise ConfigError(f"oldest: must be above -1 and at most 1, not {oldest!r:.40}")
    rows = LabelRows(labels)
    if "uniqueness" in rows.frame:
        weights = rows.frame["uniqueness"].to_numpy(np.float64)
    else:
        segments = Segments(rows)
        weights = segments.uniqueness(segments.concurrency())
    _, ranks = np.unique(rows.start, return_inverse=True)
    so_far = np.cumsum(np.bincount(ranks, weights))
    age = 1 - so_far[ranks] / so_far[-1:]
    slope = 1 - oldest if oldest >= 0 else 1 / (1 + oldest)
    return rows.spread(np.maximum(1 - slope * age, 0), 0)
