"""On the driver: the user's columns as the workers take them, and the labels' way back."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import nan

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds
from pyspark.sql.pandas.types import from_arrow_type

from streamlabel.config import Config
from streamlabel.errors import ConfigError, InputError
from streamlabel.schema import WEIGHT_COLUMNS
from streamlabel.spark.tables import SIGNAL_TERMS, Job, row_schema
from streamlabel.tables import results
from streamlabel.tables.roles import find_columns, listed
from streamlabel.tables.shapes import DEFAULT_SYMBOL
from streamlabel.times import DAY

_TICKS: dict[type, int] = {
    kinds.TimestampType: 1000,
    kinds.TimestampNTZType: 1000,
    kinds.DateType: DAY,
}
_DATES = tuple(_TICKS)
_TEXT = (kinds.StringType, kinds.VarcharType, kinds.CharType)
# Text is not parsed here: Spark would turn what it cannot read into nulls, and would read times
# in the session's zone.
_NUMBER = (kinds.NumericType, kinds.NullType), "a number"
_ALLOWED: dict[str, tuple[tuple[type, ...], str]] = {
    "symbol": ((*_TEXT, kinds.IntegralType), "a string or an integer"),
    "time": ((*_DATES, kinds.IntegralType), "a timestamp, a date or integer nanoseconds"),
    "seq": ((kinds.IntegralType, kinds.NullType), "an integer"),
    "horizon": ((*_TEXT, *_NUMBER[0], kinds.DayTimeIntervalType), "a number or a duration"),
}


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
    symbol: str | None,
) -> Plan:
    feature_names = list(dict.fromkeys(results.as_names(features)))
    columns = None if columns is None else results.as_names(columns)
    shown = results.choose_columns(config, columns, feature_names)
    if any(name in shown for name in WEIGHT_COLUMNS):
        config = config.replace(weights=True)

    names, types = frame.columns, {field.name: field.dataType for field in frame.schema}
    roles = _find_roles(frame, config)
    wanted = {name: name for name in feature_names}
    own = {"features": roles.pop("features")} if "features" in roles else {}
    if results.wants_feature_dicts(own, columns):
        wanted.update(own)
    for name in (*wanted.values(), *roles.values()):
        if names.count(name) != 1:
            raise InputError(f"{name!r:.80} must be one column; found {listed(names)}")

    # By position, since Spark reads dots and backticks in a name as syntax.
    frame = frame.toDF(*(f"_{place}" for place in range(len(names))))
    given = {name: frame[place] for place, name in enumerate(names)}
    chosen = {role: _convert(role, name, given[name], types[name]) for role, name in roles.items()}
    chosen.setdefault("symbol", sql.lit(symbol or DEFAULT_SYMBOL))
    hashed = [part for role in roles for part in (chosen[role], chosen[role].isNull())]
    for name in wanted.values():
        hashed += [_hashable(given[name], types[name]), given[name].isNull()]
    # Rows that share a stamp have no order of their own. This tells repeats from rivals, and puts
    # rivals in the same order on every run.
    chosen["digest"] = sql.xxhash64(*hashed)
    if wanted:
        fields = (given[name].alias(f"_{place}") for place, name in enumerate(wanted.values()))
        chosen["features"] = sql.struct(*fields)
    bars = frame.select(*(column.alias(role) for role, column in chosen.items()))
    bars = bars.where(~sql.isnan("close"))

    described = [f"{name} {types[source].simpleString()}" for name, source in wanted.items()]
    job = Job(config, shown, described, _TICKS.get(type(types[roles["time"]]), 1))
    numbered = "symbol" in roles and isinstance(types[roles["symbol"]], kinds.IntegralType)
    symbol_type = types[roles["symbol"]] if numbered else kinds.StringType()
    return Plan(bars, job, _row_schema(bars.schema, shown), symbol_type, list(wanted))


def _find_roles(frame: DataFrame, config: Config) -> dict[str, str]:
    """The column that holds each part of a bar."""

    def stand_in(kind: kinds.DataType) -> str:
        return "M8[us]" if isinstance(kind, _DATES) else "O" if isinstance(kind, _TEXT) else "f8"

    empty = pd.DataFrame({f.name: pd.Series(dtype=stand_in(f.dataType)) for f in frame.schema})
    roles = find_columns(empty)
    for role in ("close", "time", *(["side"] if config.events == "signal" else [])):
        if role not in roles:
            raise InputError(f"there is no {role} column among {listed(frame.columns)}")
    unused = () if config.events == "signal" else SIGNAL_TERMS
    return {role: name for role, name in roles.items() if role not in unused}


def _convert(role: str, name: str, column: Column, kind: kinds.DataType) -> Column:
    allowed, in_words = _ALLOWED.get(role, _NUMBER)
    if not isinstance(kind, allowed):
        raise InputError(
            f"the {role} column {name!r:.80} is {kind.simpleString():.80}: cast it to {in_words}"
        )
    if role == "symbol" or isinstance(kind, _TEXT):
        return column.cast("string")
    if isinstance(kind, (*_DATES, kinds.DayTimeIntervalType)):
        return column
    if role in ("time", "seq"):
        return column.cast("long")
    return sql.coalesce(column.cast("double"), sql.lit(nan))


def _hashable(column: Column, kind: kinds.DataType) -> Column:
    unhashable = any(word in kind.simpleString() for word in ("map<", "variant"))
    return column.cast("string") if unhashable else column


def _row_schema(bars: kinds.StructType, shown: list[str]) -> kinds.StructType:
    time = bars["time"].dataType
    given = {"start": time, "end": time}
    if "features" in bars.names:
        given["features"] = bars["features"].dataType
    stand_ins = row_schema(shown, pa.int64(), pa.int64() if "features" in given else None)
    return kinds.StructType(
        [kinds.StructField(f.name, given.get(f.name, from_arrow_type(f.type))) for f in stand_ins]
    )
