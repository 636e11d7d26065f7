"""On the driver: the user's columns as the workers take them, and the labels' way back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import nan
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds
from pyspark.sql.pandas.types import from_arrow_type

from streamlabel.config import Config
from streamlabel.engine.batch import computing
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import Chosen, Places, listed
from streamlabel.schema import BAR, LABEL
from streamlabel.spark.tables import Job, row_schema
from streamlabel.tables import resolver, results, shapes
from streamlabel.tables.frames import ArrowFrame
from streamlabel.times import DAY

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


@dataclass(frozen=True)
class Plan:
    #: A bar's columns under our names, its `digest`, and any `features` as one struct.
    bars: DataFrame
    job: Job
    #: `row_schema` in Spark's types.
    schema: kinds.StructType
    symbol_type: kinds.DataType
    feature_names: list[str]

    def finish(self, rows: DataFrame, audit: bool) -> DataFrame:
        """The workers' rows as the caller asked for them."""
        if audit and {"kind", "reason"} & set(self.feature_names):
            raise ConfigError("features: audit adds the columns 'kind' and 'reason'; rename yours")
        shown = [rows["symbol"].cast(self.symbol_type), *(rows[n] for n in self.job.shown)]
        for place, name in enumerate(self.feature_names):
            shown.append(rows["features"][f"_{place}"].alias(name))
        if audit:
            return rows.select(*shown, "kind", "reason")
        return rows.where(rows["kind"] == "label").select(*shown)


def prepare(
    frame: DataFrame,
    config: Config,
    columns: Iterable[str] | None,
    features: Iterable[str] | None,
    fields: Mapping[str, Any] | None,
    adjust: bool,
    symbol: str | None,
) -> Plan:
    features = results.as_names(features)
    if columns is not None:
        columns = results.as_names(columns)
    shown = results.choose_columns(config, columns, features)
    results.refuse_row(shown, "a Spark frame has no order")
    config = computing(config, shown)

    names = frame.columns
    types = [column.dataType for column in frame.schema]
    header = ArrowFrame(pa.table([pa.array([], _stand_in(kind)) for kind in types], names))
    chosen = shapes.locate_fields(header, fields)
    carried = shapes.locate_features(header, features)
    places = _find_fields(header, chosen, carried, adjust)
    dicts = places.pop("features", None)
    doubtful = {name for name, place in places.items() if place in carried.values()}
    doubtful -= {"symbol", "time", "close", *chosen}
    for name in list(doubtful):
        if not isinstance(types[places[name]], _allowed(name)[0]):
            del places[name]
    if config.events == "signal" and "side" not in places:
        raise InputError(f"there is no side column among {listed(names)}")
    if dicts is not None and results.wants_feature_dicts(dicts, columns):
        carried["features"] = dicts

    # By position, since Spark reads dots and backticks in a name as syntax.
    frame = frame.toDF(*(f"_{place}" for place in range(len(names))))
    selected = {name: _convert(name, names[p], frame[p], types[p]) for name, p in places.items()}
    hashed = [part for column in selected.values() for part in (column, column.isNull())]
    for place in carried.values():
        hashed += [_hashable(frame[place], types[place]), frame[place].isNull()]
    selected.setdefault("symbol", sql.lit(symbol or shapes.DEFAULT_SYMBOL))
    # Rows that share a stamp have no order of their own. This tells repeats from rivals, and puts
    # rivals in the same order on every run.
    selected["digest"] = sql.xxhash64(*hashed)
    if carried:
        parts = (frame[place].alias(f"_{n}") for n, place in enumerate(carried.values()))
        selected["features"] = sql.struct(*parts)
    bars = frame.select(*(column.alias(name) for name, column in selected.items()))
    bars = bars.where(~sql.isnan("close"))

    described = [f"{name} {types[place].simpleString()}" for name, place in carried.items()]
    tick = _TICKS.get(type(types[places["time"]]), 1)
    adjusted = "adj_close" in places
    job = Job(config, shown, described, tick, adjusted, frozenset(chosen), frozenset(doubtful))
    symbol_type: kinds.DataType = kinds.StringType()
    if "symbol" in places and isinstance(types[places["symbol"]], kinds.IntegralType):
        symbol_type = types[places["symbol"]]
    return Plan(bars, job, _row_schema(bars.schema, shown), symbol_type, list(carried))


def _stand_in(kind: kinds.DataType) -> pa.DataType:
    return next(arrow for spark, arrow in _STAND_INS if isinstance(kind, spark))


def _find_fields(header: ArrowFrame, chosen: Chosen, features: Places, adjust: bool) -> Places:
    time = shapes.choose_times(header, None, chosen, features.values()).place
    if time is None:
        raise header.refusal("it has no time column")
    groups = resolver.find_shape(header, [time], chosen, features.values()).groups
    if None not in groups:
        raise header.refusal("it has no close column")
    return {"time": time, **shapes.choose_fields(header, groups[None], adjust, chosen)}


def _kind(field: str) -> str:
    return BAR[field].kind if field in BAR else "number"


def _allowed(field: str) -> tuple[tuple[type, ...], str]:
    return _ALLOWED[_kind(field)]


def _convert(field: str, name: str, column: Column, kind: kinds.DataType) -> Column:
    allowed, in_words = _allowed(field)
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


def _row_schema(bars: kinds.StructType, shown: list[str]) -> kinds.StructType:
    given = {name: bars["time"].dataType for name in shown if LABEL[name].kind == "time"}
    if "features" in bars.names:
        given["features"] = bars["features"].dataType
    stand_ins = row_schema(shown, pa.int64(), pa.int64() if "features" in given else None)
    return kinds.StructType(
        [kinds.StructField(f.name, given.get(f.name, from_arrow_type(f.type))) for f in stand_ins]
    )
