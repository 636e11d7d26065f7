"""Joins a chunk's features to its labels."""

from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.chunk import Chunk
from streamlabel.engine.columns import Column
from streamlabel.engine.features import freeze
from streamlabel.schema import Features
from streamlabel.tables import results
from streamlabel.tables.shapes import Table


class GivenFeatures:
    """A chunk's features: its `features` column of dicts, and the columns named as features.

    The methods that join take each label's entry position, whether that was before this chunk, and
    the features that were held for it if so.
    """

    def __init__(self, table: Table, chunk: Chunk) -> None:
        self._table, self._chunk = table, chunk
        # Freezing can refuse a value, which must happen before any state has changed.
        self._dicts: Column | None = None
        if "features" in table.fields:
            self._dicts = results.feature_dicts(table.fields, chunk.rows(np.arange(chunk.size)))
        for name, values in table.features.items():
            if values.dtype.kind not in "iufb":
                given = pd.Series(values).dropna()
                freeze({name: (given if given.dtype == object else given.unique()).tolist()})

    def __bool__(self) -> bool:
        return bool(self._table.features) or "features" in self._table.fields

    def at(self, positions: Column) -> list[Features | None]:
        dicts = [None] * len(positions) if self._dicts is None else self._dicts[positions].tolist()
        if not self._table.features:
            return dicts
        rows, named = self._chunk.rows(positions), self._table.features
        records = zip(*(_plain(values.take(rows)) for values in named.values()), strict=True)
        return [
            {**(own or {}), **freeze(dict(zip(named, record, strict=True)))}
            for own, record in zip(dicts, records, strict=True)
        ]

    def dicts(self, entered: Column, earlier: Column, held: Column) -> Column:
        held[~earlier] = self.at(entered[~earlier])
        return held

    def columns(self, entered: Column, earlier: Column, held: Column) -> dict[str, Any]:
        rows = self._chunk.rows(np.where(earlier, 0, entered))
        columns = {}
        for name, values in self._table.features.items():
            column = pd.Series(values.take(rows))
            if earlier.any():
                before = pd.Series([(f or {}).get(name) for f in held[earlier]])
                before.index = column.index[earlier]
                column = pd.concat([column[~earlier], _like(before, column)]).sort_index()
            columns[name] = column.array
        return columns


def _plain(values: Any) -> list[Any]:
    return [None if value is pd.NA else value for value in values.tolist()]


def _like(values: "pd.Series[Any]", model: "pd.Series[Any]") -> "pd.Series[Any]":
    """In the model's type, where that loses nothing."""
    try:
        cast = values.astype(
            object if isinstance(model.dtype, pd.CategoricalDtype) else model.dtype
        )
    except (TypeError, ValueError):
        return values
    return cast if (cast == values)[values.notna()].all() else values
