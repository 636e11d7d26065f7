"""The rows of a table that have a label, and which of them a model's X holds."""

from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.learn.spans import read_spans, require_columns
from streamlabel.tables.frames import as_frame

_TARGETS = ("label", "meta")
_USED = ("symbol", "start", "end", "known", "bars", "outcome", "uniqueness", "t_value", *_TARGETS)
_REMEDY = (
    "Drop rows from the labels first, and build X and the splitter from what is left. In a nested "
    "search, keep the labels' index on X, or pass groups=np.arange(len(labels))"
)


def columns_of(labels: Any, names: tuple[str, ...]) -> pd.DataFrame:
    """Those of these columns that a pandas, Polars or Arrow table has."""
    if isinstance(labels, pd.DataFrame):
        return labels[[name for name in names if name in labels]]
    if not hasattr(labels, "__arrow_c_stream__") or isinstance(labels, pd.Series):
        raise InputError(f"labels must be a table from label(), not a {type(labels).__name__}")
    frame = as_frame(labels)
    places = {name: frame.labels.index(name) for name in names if name in frame.labels}
    return pd.DataFrame(
        {name: frame.column(p).to_pandas(date_as_object=False) for name, p in places.items()}
    )


class LabelRows:
    """A table of labels without its open and censored windows."""

    def __init__(self, labels: Any) -> None:
        frame = columns_of(labels, _USED)
        require_columns(frame, ("start", "end"))
        self.index = frame.index
        has_label = frame["end"].notna()
        if "outcome" in frame:
            has_label &= ~frame["outcome"].isin(["open", "censored"])
        if "label" in frame:
            has_label &= frame["label"].notna()
        if "t_value" in frame:  # a trend's `bars` do not reach to its `end`
            frame = frame.drop(columns="bars", errors="ignore")
        #: Where each row of `frame` stands in the table.
        self.positions = np.flatnonzero(has_label)
        self.frame = frame if has_label.all() else frame.iloc[self.positions]
        self.start, self.end, self.dated = read_spans(self.frame)

    def spread(self, values: Column, absent: float) -> Column:
        """One value for each row of the table, from one for each label."""
        result = np.full(len(self.index), absent, values.dtype)
        result[self.positions] = values
        return result

    def locate(self, X: Any, y: Any, groups: Any) -> Column:
        """The label of each row of X and y, as a row of `frame`, or -1.

        They have all the table's rows or, inside a nested search, some of them.
        """
        numbers = self.spread(np.arange(len(self.positions)), -1)
        given = {name: data for name, data in (("X", X), ("y", y)) if data is not None}
        counts = {name: _count_rows(data) for name, data in given.items()}
        indexes = {name: data.index for name, data in given.items() if _is_pandas(data)}
        if set(counts.values()) <= {len(self.index)}:
            self._check_order(indexes)
            return numbers
        rows = self._by_index(list(indexes.values()), y)
        if rows is None:
            rows = self._by_groups(groups)
        for name, count in counts.items():
            if count != (len(self.index) if rows is None else len(rows)):
                raise InputError(
                    f"{name} has {count} rows but the labels have {len(self.index)}. {_REMEDY}"
                )
        return np.asarray(numbers[rows])

    def _check_order(self, indexes: dict[str, Any]) -> None:
        for name, index in indexes.items():
            if not index.equals(self.index) and index.isin(self.index).all():
                raise InputError(
                    f"by its index, {name} has the labels' rows in another order, so the purge "
                    "would miss: sort or re-index the labels first, and build X, y and the "
                    "splitter from them"
                )

    def _by_index(self, indexes: list[Any], y: Any) -> Column | None:
        if not indexes or not self.index.is_unique or not indexes[0].equals(indexes[-1]):
            return None
        rows = self.index.get_indexer(indexes[0])
        is_from_zero = indexes[0].equals(pd.RangeIndex(len(rows)))
        if (rows < 0).any() or (is_from_zero and self._were_renumbered(rows, y)):
            return None
        return rows

    def _were_renumbered(self, rows: Column, y: Any) -> bool:
        """An index from 0 may be an outer fold's, or come of `dropna().reset_index()`.

        An outer fold's rows lie before the others, and its y follows their labels.
        """
        inside = np.isin(self.positions, rows)
        if inside.all() or not inside.any():
            return False
        if not any(t[inside].max() <= t[~inside].min() for t in (self.start, self.end)):
            return True
        name = getattr(y, "name", None)
        if name not in _TARGETS or name not in self.frame:
            return False
        own = self.frame[name].reindex(self.index[rows]).to_numpy()
        return bool(pd.Series(np.asarray(y)).groupby(own).nunique().max() > 1)

    def _by_groups(self, groups: Any) -> Column | None:
        rows = np.asarray(groups)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or len(np.unique(rows)) < len(rows):
            return None
        return rows if ((rows >= 0) & (rows < len(self.index))).all() else None


def _is_pandas(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def _count_rows(data: Any) -> int:
    return int(data.shape[0]) if hasattr(data, "shape") else len(data)
