"""When each window of a table of labels began and ended."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.schema import MISSING
from streamlabel.tables.clock import read_times


def require_columns(labels: pd.DataFrame, names: Iterable[str]) -> None:
    if not isinstance(labels, pd.DataFrame):
        raise InputError(f"labels must be a DataFrame from label(), not a {type(labels).__name__}")
    for name in names:
        if name not in labels.columns:
            raise InputError(
                f"the labels have no column {name!r}: ask label() for it, "
                "with columns=[...], features=[...] or weights=True"
            )


def read_spans(labels: pd.DataFrame) -> tuple[Column, Column, bool]:
    """Starts and ends in nanoseconds, and whether they are dates rather than plain numbers."""
    require_columns(labels, ("start", "end"))
    start, clock = read_times(labels["start"])
    end, end_clock = read_times(labels["end"])
    start = clock.to_nanoseconds(start)
    end = end_clock.to_nanoseconds(end)
    bad = np.flatnonzero((start == MISSING) | (end < start))
    if len(bad):
        raise InputError(f"row {bad[0]} of the labels lacks a time, or ends before it starts")
    return start, end, clock.unit is not None


def read_known(labels: pd.DataFrame, end: Column) -> Column:
    """When each label could first be known: `known` where the table has it, or else `end`."""
    if "known" not in labels:
        return end
    known, clock = read_times(labels["known"])
    latest: Column = np.maximum(clock.to_nanoseconds(known), end)
    return latest
