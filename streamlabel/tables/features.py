"""Joins a chunk's features to its labels."""

from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.columns import BarColumns, Column, LabelColumns
from streamlabel.engine.features import freeze
from streamlabel.errors import InputError
from streamlabel.schema import Features
from streamlabel.tables import results
from streamlabel.tables.shapes import Table


def bar_columns(table: Table, config: Config) -> BarColumns:
    if table.clock.unit is None and len(table.time) and checks.uses_clock(config):
        if table.untimed:
            raise InputError("these settings measure time, but the bars have no time column")
        checks.check_first_stamp(config, int(table.time[0]))
    fields = {"time": table.time, **table.fields}
    return BarColumns(table.symbols, table.codes, fields, table.clock.tick)


class GivenFeatures:
    """A chunk's features: its `features` column of dicts, and the columns named as features."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # Freezing can refuse a value, which must happen before any state has changed.
        self._dicts: Column | None = None
        if table.feature_dicts is not None:
            self._dicts = results.feature_dicts(table.feature_dicts, np.arange(len(table.time)))
        for name, values in table.features.items():
            if values.dtype.kind not in "iufb":
                given = pd.Series(values).dropna()
                freeze({name: (given if given.dtype == object else given.unique()).tolist()})

    def __bool__(self) -> bool:
        return bool(self._table.features) or self._dicts is not None

    def __call__(self, rows: Column) -> list[Features | None]:
        dicts = [None] * len(rows) if self._dicts is None else self._dicts[rows].tolist()
        named = self._table.features
        if not named:
            return dicts
        records = zip(*(_plain(values.take(rows)) for values in named.values()), strict=True)
        return [
            {**(own or {}), **freeze(dict(zip(named, record, strict=True)))}
            for own, record in zip(dicts, records, strict=True)
        ]

    def columns(self, labels: LabelColumns) -> dict[str, Any]:
        earlier = labels.fields["row"] < 0
        held = np.full(len(labels), None) if labels.held is None else labels.held
        columns = {}
        for name, values in self._table.features.items():
            column = pd.Series(values.take(labels.fields["row"][~earlier]))
            if earlier.any():
                column.index = pd.Index(np.flatnonzero(~earlier))
                before = pd.Series([(f or {}).get(name) for f in held[earlier]])
                before.index = pd.Index(np.flatnonzero(earlier))
                column = pd.concat([column, _like(before, column)]).sort_index()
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
