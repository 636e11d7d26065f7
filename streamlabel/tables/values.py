"""One column of pandas, Arrow or NumPy as the NumPy array that the engine takes."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.config import parse_horizon
from streamlabel.engine.columns import Column, horizon_word
from streamlabel.errors import InputError
from streamlabel.schema import BAR, MISSING, Values
from streamlabel.trade_sides import ABSENT, SIDE_FIELDS, read_side

#: The letter that NumPy gives each kind of Arrow type. Any other is "O".
_ARROW_KINDS = (
    (pa.types.is_floating, "f"),
    (pa.types.is_decimal, "f"),
    (pa.types.is_null, "f"),
    (pa.types.is_integer, "i"),
    (pa.types.is_timestamp, "M"),
    (pa.types.is_date, "M"),
    (pa.types.is_duration, "m"),
    (pa.types.is_time, "m"),
    (pa.types.is_boolean, "b"),
)


def kind_of(column: Any) -> str:
    """NumPy's letter for the column's type."""
    if isinstance(column, pa.ChunkedArray):
        return arrow_kind(column.type)
    return str(column.dtype.kind)


def arrow_kind(arrow_type: pa.DataType) -> str:
    return next((letter for holds, letter in _ARROW_KINDS if holds(arrow_type)), "O")


def first_text(column: Any) -> str:
    """The first value of a column of text, and "" for any other column."""
    if not len(column) or kind_of(column) not in "OU":
        return ""
    if isinstance(column, pa.ChunkedArray):
        return str(column[0].as_py())
    return str(column.array[0])


def factorize(column: Any) -> tuple[Column, list[Any]]:
    """Each row's index among the distinct values, -1 where it is missing, and those values."""
    try:
        return _factorize(column)
    except (TypeError, pa.ArrowNotImplementedError):
        raise InputError("a column holds lists or objects, not single values") from None


def _factorize(column: Any) -> tuple[Column, list[Any]]:
    if isinstance(column, pa.ChunkedArray):
        if not len(column):  # older pyarrow cannot join no chunks of large text
            return np.empty(0, np.int32), []
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        encoded = column.combine_chunks()
        indices = encoded.indices
        if indices.null_count or not pa.types.is_signed_integer(indices.type):
            indices = indices.cast(pa.int32()).fill_null(-1)
        return np.asarray(indices), encoded.dictionary.to_pylist()
    array = getattr(column, "array", column)
    if isinstance(array, pd.Categorical):
        return array.codes, array.categories.tolist()
    codes, distinct = pd.factorize(array)
    return codes, distinct.tolist()


def as_floats(column: Any) -> Column:
    """NaN where a value is missing. Raises ValueError if the column does not hold numbers."""
    if not isinstance(column, pa.ChunkedArray) and column.dtype == np.float64:
        return np.ascontiguousarray(getattr(column, "values", column))
    if kind_of(column) in "Mmc":
        raise ValueError("must hold numbers, not times")
    try:
        if not isinstance(column, pa.ChunkedArray):
            numbers = pd.Series(column, copy=False).to_numpy(np.float64, na_value=np.nan)
            return np.ascontiguousarray(numbers)
        if pa.types.is_decimal(column.type):  # Arrow rounds correctly only from text
            column = column.cast(pa.string())
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise ValueError(f"must hold numbers ({error!s:.100})") from None


def as_counts(column: Any) -> Column:
    """MISSING where a value is missing. Raises ValueError if they are not whole numbers."""
    try:
        if isinstance(column, pa.ChunkedArray | pa.Array):
            if pa.types.is_floating(column.type):
                column = pc.if_else(pc.is_nan(column), None, column)
            counts = column.cast(pa.int64())
            return np.asarray(counts.fill_null(MISSING) if counts.null_count else counts)
        if column.dtype == np.int64:
            return np.ascontiguousarray(column)
        nullable = pd.Series(column, copy=False).astype("Int64")
        return np.ascontiguousarray(nullable.to_numpy(np.int64, na_value=MISSING))
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        raise ValueError("must hold whole numbers") from None


def as_field(field: str, column: Any) -> Column:
    """A column as this field of `BarColumns`. Raises ValueError, whose text follows "it"."""
    if field in SIDE_FIELDS:
        return as_sides(field, column)
    described = BAR.get("split" if field == "listed_split" else field)
    if described is None:  # an adjusted price
        return as_floats(column)
    if described.kind == "count":
        return as_counts(column)
    if described.kind == "horizon":
        return _as_horizons(column)
    values = described.values
    if not (values.words or values.neutral):
        return as_floats(column)
    kind = kind_of(column)
    if kind == "b" and values.neutral and described.kind != "flag":
        raise ValueError("must hold numbers, not true and false")
    numbers = _from_words(column, values) if kind in "OU" and values.words else as_floats(column)
    # An empty side is no bet, and vendors write no split as 0 or as 1.
    if values.blank is not None and np.isnan(numbers).any():
        numbers = np.where(np.isnan(numbers), values.blank, numbers)
    for other in values.neutral[1:]:
        if (is_other := numbers == other).any():
            numbers = np.where(is_other, values.neutral[0], numbers)
    return numbers


def as_sides(field: str, column: Any) -> Column:
    """One of `SIDE_FIELDS` as `read_side` has it. Any number but +1 and -1 is unreadable."""
    if field == "aggressor" and kind_of(column) in "if":
        return as_floats(column)
    codes, distinct = factorize(column)
    return np.array([*(read_side(field, value) for value in distinct), ABSENT])[codes]


def _from_words(column: Any, values: Values) -> Column:
    codes, distinct = factorize(column)
    meanings = dict(values.words)
    numbers = []
    for value in distinct:
        word = str(value).strip().lower()
        try:
            numbers.append(float(meanings.get(word, word or "nan")))
        except ValueError:
            raise ValueError(f"holds {value!r:.40}") from None
    return np.array([*numbers, math.nan])[codes]


def _as_horizons(column: Any) -> Column:
    codes, distinct = factorize(column)
    words = np.full(len(distinct) + 1, MISSING)
    for code, horizon in enumerate(distinct):
        if pd.isna(horizon) or horizon == "":
            continue
        try:
            words[code] = horizon_word(parse_horizon(horizon))
        except ValueError as error:
            raise ValueError(f"must hold counts of bars or durations ({error})") from None
    return np.asarray(words[codes])
