"""On the driver: a user's frame, and its columns as the workers take them."""

from collections.abc import Collection, Iterator
from itertools import islice
from math import nan
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds

from streamlabel.errors import InputError
from streamlabel.names import DEFAULT_SYMBOL, Places
from streamlabel.schema import BAR
from streamlabel.tables.frames import ArrowFrame
from streamlabel.tables.instruments import Spans, undecided
from streamlabel.times import DAY
from streamlabel.vendors import MIDNIGHT_OR_POINT

_TICKS: dict[type, int] = {
    kinds.TimestampType: 1000,
    kinds.TimestampNTZType: 1000,
    kinds.DateType: DAY,
}
_DATES = tuple(_TICKS)
_TEXT = (kinds.StringType, kinds.VarcharType, kinds.CharType)
_NUMBERS = (kinds.NumericType, kinds.NullType)
# Text is not parsed here: Spark would turn what it cannot read into nulls, and would read times
# in the session's zone.
#: The types that each kind of field may have, and how to say so. The symbol's kind is "other".
_ALLOWED: dict[str, tuple[tuple[type, ...], str]] = {
    "other": ((*_TEXT, kinds.IntegralType), "a string or an integer"),
    "time": ((*_DATES, kinds.IntegralType), "a timestamp, a date or integer nanoseconds"),
    "count": ((kinds.IntegralType, kinds.NullType), "an integer"),
    "horizon": ((*_TEXT, *_NUMBERS, kinds.DayTimeIntervalType), "a number or a duration"),
    "flag": ((*_NUMBERS, kinds.BooleanType), "a boolean"),
    "number": (_NUMBERS, "a number"),
}
#: As much of a Spark type as the resolver needs to know.
_STAND_INS = (
    (_DATES, pa.timestamp("us")),
    (kinds.BooleanType, pa.bool_()),
    (kinds.IntegralType, pa.int64()),
    (_NUMBERS, pa.float64()),
    (kinds.DataType, pa.string()),
)


class SparkFrame:
    """A frame of bars or signals. Its columns go by position: Spark reads dots as syntax."""

    def __init__(self, frame: DataFrame) -> None:
        self.names = frame.columns
        self.types = [column.dataType for column in frame.schema]
        #: Without rows, for finding the fields as in any other table.
        self.header = ArrowFrame(pa.table([_stand_in(kind) for kind in self.types], self.names))
        self._frame = frame.toDF(*(f"_{place}" for place in range(len(self.names))))

    def tick(self, place: int) -> int:
        """Nanoseconds in one count of a time column."""
        return _TICKS.get(type(self.types[place]), 1)

    def scan(self, places: list[int]) -> Iterator[Any]:
        """Columns of numbers from top to bottom, in batches. A stream has no rows yet."""
        if self._frame.isStreaming:
            return
        numbers = self._frame.select(*(self._frame[place].cast("double") for place in places))
        # The first rows mostly settle the question, and are far quicker to get.
        yield np.array(numbers.take(100), float).reshape(-1, len(places)).T
        rows = numbers.toLocalIterator()
        while batch := list(islice(rows, 10_000)):
            yield np.array(batch, float).T

    def add_suffix(self, places: Places, place: int, always: bool, symbol: str | None) -> None:
        """Make this column part of the symbol, if it is `always` so or its values overlap."""
        frame = self._frame
        own = frame[places["symbol"]].cast("string") if "symbol" in places else sql.lit(symbol)
        tail = sql.regexp_replace(sql.trim(frame[place].cast("string")), MIDNIGHT_OR_POINT, "")
        if not always and frame.isStreaming:
            raise undecided(self.names[place], "a stream cannot look ahead in")
        time = frame[places["time"]]
        spans = frame.where(time.isNotNull()).groupBy(own, tail).agg(sql.min(time), sql.max(time))
        if always or Spans(spans.collect()).overlap():
            tail = sql.when(~tail.isin("", *self.header.conventions.series[1:]), tail)
            joined = sql.nullif(sql.concat_ws(":", own, tail), sql.lit(""))
            if "symbol" in places:
                joined = sql.when(own.isNotNull(), joined)
            places["symbol"] = len(self.types)
            self._frame = frame.withColumn(f"_{len(self.types)}", joined)
            self.types = [*self.types, kinds.StringType()]
            self.names = [*self.names, "symbol"]

    def may_hold_durations(self, place: int) -> bool:
        return not isinstance(self.types[place], _NUMBERS)

    def select(self, places: Places, features: Collection[int], symbol: str | None) -> DataFrame:
        """The fields under our names, a `digest` of each row, and any `features` as one struct."""
        frame = self._frame
        selected = {
            field: _convert(field, self.names[place], frame[place], self.types[place])
            for field, place in places.items()
        }
        hashed = [part for column in selected.values() for part in (column, column.isNull())]
        for place in features:
            hashed += [_hashable(frame[place], self.types[place]), frame[place].isNull()]
        selected.setdefault("symbol", sql.lit(symbol or DEFAULT_SYMBOL))
        # Rows that share a stamp have no order of their own. This tells repeats from rivals, and
        # puts rivals in the same order on every run.
        selected["digest"] = sql.xxhash64(*hashed)
        if features:
            parts = (frame[place].alias(f"_{n}") for n, place in enumerate(features))
            selected["features"] = sql.struct(*parts)
        return frame.select(*(column.alias(name) for name, column in selected.items()))


def _stand_in(kind: kinds.DataType) -> pa.Array:
    return pa.array([], next(arrow for spark, arrow in _STAND_INS if isinstance(kind, spark)))


def _kind(field: str) -> str:
    return BAR[field].kind if field in BAR else "number"


def _convert(field: str, name: str, column: Column, kind: kinds.DataType) -> Column:
    allowed, in_words = _ALLOWED[_kind(field)]
    if not isinstance(kind, allowed):
        raise InputError(
            f"the {field} column {name!r:.80} is {kind.simpleString():.80}: cast it to {in_words}, "
            "or say by fields={...} which column is which"
        )
    if field == "symbol" or isinstance(kind, _TEXT):
        return column.cast("string")
    if isinstance(kind, (*_DATES, kinds.DayTimeIntervalType)):
        return column
    if _kind(field) in ("time", "count"):
        return column.cast("long")
    return sql.coalesce(column.cast("double"), sql.lit(nan))


def _hashable(column: Column, kind: kinds.DataType) -> Column:
    unhashable = any(word in kind.simpleString() for word in ("map<", "variant"))
    return column.cast("string") if unhashable else column
