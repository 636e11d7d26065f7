"""Joins a table's features to its labels."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.engine.features import freeze
from streamlabel.schema import Features
from streamlabel.tables.frames import Library
from streamlabel.tables.table import Table
from streamlabel.tables.values import kind_of


def at_rows(values: Any, rows: Column) -> Any:
    """A column at these rows, and missing where a row is -1."""
    if rows.min(initial=0) >= 0:
        return values.take(rows)
    if isinstance(values, pa.ChunkedArray):
        return values.take(pa.array(rows, mask=rows < 0))
    return pd.api.extensions.take(values, rows, allow_fill=True)


def of_signals(signals: Table, rows: Column, library: Library) -> dict[Any, Any]:
    """The signals' features at these rows, for a table of labels in this library."""
    columns = {}
    for name, values in signals.features.items():
        values = at_rows(values, rows)
        if library == "pandas" and signals.library != "pandas":
            values = values.to_pandas().array
        elif library != "pandas" and signals.library == "pandas":
            values = pa.array(pd.Series(values))
        columns[name] = values
    return columns


def at_entry(table: Table, rows: Column, with_dicts: bool) -> dict[Any, Any]:
    """The columns of features for labels that all entered within this table."""
    columns = {name: at_rows(values, rows) for name, values in table.features.items()}
    if with_dicts and table.library == "pandas":
        columns["features"] = _frozen(table.feature_dicts, rows)
    elif with_dicts:
        given = table.feature_dicts
        columns["features"] = pa.nulls(len(rows)) if given is None else at_rows(given, rows)
    return columns


class ChunkFeatures:
    """A chunk's `features` column and the columns named as features, as a `FeatureSource`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # Freezing can refuse a value, which must happen before any state has changed.
        self._dicts: Column | None = None
        if table.feature_dicts is not None:
            self._dicts = _frozen(table.feature_dicts, np.arange(len(table.time)))
        for name, values in table.features.items():
            freeze({name: _doubtful_values(values)})

    def __bool__(self) -> bool:
        return bool(self._table.features) or self._dicts is not None

    def __call__(self, rows: Column) -> list[Features | None]:
        dicts = [None] * len(rows) if self._dicts is None else self._dicts[rows].tolist()
        named = self._table.features
        if not named:
            return dicts
        records = zip(*(_as_list(values.take(rows)) for values in named.values()), strict=True)
        return [
            {**(own or {}), **freeze(dict(zip(named, record, strict=True)))}
            for own, record in zip(dicts, records, strict=True)
        ]

    def columns(self, labels: LabelColumns) -> dict[Any, Any]:
        """The named features: from this chunk, or as the engine has held them since an earlier."""
        if not self._table.features:
            return {}
        rows = labels.fields["row"]
        earlier = rows < 0
        columns = at_entry(self._table, rows[~earlier], with_dicts=False)
        if not earlier.any():
            return columns
        held = [None] * int(earlier.sum()) if labels.held is None else labels.held[earlier]
        # Where each label's value stands, with those from this chunk first.
        places = (
            np.where(earlier, len(rows) - len(held) + earlier.cumsum(), (~earlier).cumsum()) - 1
        )
        append = _append_pandas if self._table.library == "pandas" else _append_arrow
        for name, values in columns.items():
            before = [(features or {}).get(str(name)) for features in held]
            columns[name] = append(values, before).take(places)
        return columns

    def dict_column(self, dicts: list[Features | None]) -> Any:
        if self._table.library == "pandas":
            return np.fromiter(dicts, object, len(dicts))
        return pa.array(dicts)


def _frozen(column: Any, rows: Column) -> Column:
    """Copies of the `features` column at these rows, None where a bar has none."""
    dicts = np.full(len(rows), None)
    if column is not None:
        given = np.asarray(column, object)[rows]
        present = ~pd.isna(given) & (rows >= 0)
        dicts[present] = [freeze(_decoded(features)) for features in given[present]]
    return dicts


def _decoded(features: Any) -> Any:
    """An export of the service's bars has their features as JSON text."""
    if isinstance(features, str):
        with suppress(ValueError, RecursionError):
            return json.loads(features)
    return features


def _doubtful_values(values: Any) -> list[Any]:
    """Enough of a column to show whether a snapshot can hold all of it."""
    if isinstance(values, pa.ChunkedArray):
        # One value tells the type. Only nested ones differ in what they hold.
        given = values.drop_null()
        return _as_list(given if pa.types.is_nested(values.type) else given[:1])
    if kind_of(values) in "iufb":
        return []
    given = pd.Series(values).dropna()
    return _as_list(given if given.dtype == object else given.unique())


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, pa.ChunkedArray):
        return list(values.to_pylist())
    return [None if value is pd.NA else value for value in values.tolist()]


def _append_pandas(values: Any, more: list[Any]) -> Any:
    """In the type of `values`, where that loses nothing."""
    first = pd.Series(values)
    second = pd.Series(more)
    categorical = isinstance(first.dtype, pd.CategoricalDtype)
    try:
        cast = second.astype(object if categorical else first.dtype)
    except (TypeError, ValueError):
        cast = second
    if not (cast == second)[second.notna()].all():
        cast = second
    return pd.concat([first, cast]).array if len(first) else cast.array


def _append_arrow(values: pa.ChunkedArray, more: list[Any]) -> pa.ChunkedArray:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    # An earlier chunk from pandas has NaN for any missing value.
    second = pa.array(more, from_pandas=not pa.types.is_floating(values.type))
    try:
        if second.cast(values.type).cast(second.type).equals(second):
            second = second.cast(values.type)
    except pa.ArrowException:
        pass
    tables = [pa.table({"values": part}) for part in (values, second)]
    return pa.concat_tables(tables, promote_options="permissive")["values"]
