"""On the driver: what the workers are to do with a frame, and the labels' way back."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds
from pyspark.sql.pandas.types import from_arrow_type

from streamlabel.config import Config
from streamlabel.engine.batch import computing
from streamlabel.errors import ConfigError, InputError, SignalError
from streamlabel.names import Chosen, Places, listed
from streamlabel.schema import BARRIER_PRICES
from streamlabel.spark.rows import row_schema
from streamlabel.spark.source import SparkFrame
from streamlabel.spark.tables import WorkerJob
from streamlabel.tables import choices, resolver, results
from streamlabel.tables.cleaning import EVENTS
from streamlabel.tables.signals import locate_signal_fields

_TIMES: dict[type, pa.DataType] = {
    kinds.TimestampType: pa.timestamp("us", "UTC"),
    kinds.TimestampNTZType: pa.timestamp("us"),
    kinds.DateType: pa.date32(),
    kinds.LongType: pa.int64(),
}


@dataclass(frozen=True)
class Plan:
    #: Both as `SparkFrame.select` gives them.
    bars: DataFrame
    signals: DataFrame | None
    job: WorkerJob
    symbol_type: kinds.DataType
    #: The names of the fields in the rows' `features` and `signal_features`.
    feature_names: dict[str, list[str]]

    @property
    def schema(self) -> kinds.StructType:
        """`row_schema` in Spark's types."""
        sources = {"features": self.bars, "signal_features": self.signals}
        frames = [frame for frame in sources.values() if frame is not None]
        schema = kinds.StructType()
        for field in row_schema(self.job.shown, *map(_stand_in_schema, frames)):
            if (source := sources.get(field.name)) is not None:
                schema.add(field.name, source.schema["features"].dataType)
            else:
                schema.add(field.name, from_arrow_type(field.type, prefer_timestamp_ntz=True))
        return schema

    def finish(self, rows: DataFrame, audit: bool) -> DataFrame:
        """The workers' rows as the caller asked for them."""
        if audit and {"kind", "reason"} & set(self.feature_names["features"]):
            raise ConfigError("features: audit adds the columns 'kind' and 'reason'; rename yours")
        shown = [rows["symbol"].cast(self.symbol_type), *(rows[n] for n in self.job.shown)]
        for struct, names in self.feature_names.items():
            shown += [rows[struct][f"_{place}"].alias(name) for place, name in enumerate(names)]
        if audit:
            return rows.select(*shown, "kind", "reason")
        return rows.where(rows["kind"] == "label").select(*shown)


class _Found(NamedTuple):
    source: SparkFrame
    #: The places of the fields, and of the features.
    places: Places
    carried: Places

    @property
    def has_deadlines(self) -> bool:
        """By the type, since the columns are fixed before any row is read."""
        return "horizon" in self.places and self.source.may_hold_durations(self.places["horizon"])

    def type_of(self, field: str) -> kinds.DataType | None:
        return self.source.types[self.places[field]] if field in self.places else None

    def select(self, symbol: str | None) -> DataFrame:
        return self.source.select(self.places, self.carried.values(), symbol)


def prepare(
    frame: DataFrame,
    config: Config,
    columns: Iterable[str] | None,
    features: Iterable[str] | None,
    fields: Mapping[str, Any] | None,
    adjust: bool,
    symbol: str | None,
    signals: DataFrame | None,
    unresolved: bool,
) -> Plan:
    features = results.as_names(features)
    if columns is not None:
        columns = results.as_names(columns)
    source = SparkFrame(frame)
    chosen = choices.locate_fields(source.header, fields)
    carried = choices.locate_features(source.header, features)
    places, naming = _find_fields(source, chosen, carried, adjust, symbol)
    dicts = places.pop("features", None)
    if not config.takes_volatility:
        places.pop("volatility", None)
    if config.takes_signals and "side" not in places and signals is None:
        raise InputError(f"there is no side column among {listed(source.names)}")
    if config.takes_volatility and "volatility" not in places:
        raise InputError(f"there is no volatility column among {listed(source.names)}")
    if dicts is not None and results.wants_feature_dicts(dicts, columns):
        carried["features"] = dicts
    bars = _Found(source, places, carried)

    bets = None
    if signals is not None:
        bets = _find_signals(SparkFrame(signals), bars, naming.is_adjusted, symbol)
        config = config.replace(events="signal")
    naming.require_terms(config)
    names = {"features": list(carried), "signal_features": list(bets.carried if bets else ())}
    shown = results.choose_columns(
        config,
        columns,
        [*features, *names["signal_features"]],
        needs_known=bars.has_deadlines or (bets is not None and bets.has_deadlines),
        has_costs="cost" in bars.places or (bets is not None and "cost" in bets.places),
        has_signals=bets is not None,
        unresolved=unresolved,
    )
    results.refuse_row(shown, "a Spark frame has no order")

    job = WorkerJob(
        computing(config, shown),
        shown,
        [f"{name} {source.types[place].simpleString()}" for name, place in carried.items()],
        source.tick(places["time"]),
        naming,
    )
    symbol_type = bars.type_of("symbol")
    if not isinstance(symbol_type, kinds.IntegralType):
        symbol_type = kinds.StringType()
    rows = bars.select(symbol)
    if places.keys().isdisjoint((*EVENTS, "bid_close")):  # then no row without a close matters
        rows = rows.where(~sql.isnan("close"))
    return Plan(rows, bets.select(symbol) if bets else None, job, symbol_type, names)


def _find_fields(
    source: SparkFrame, chosen: Chosen, features: Places, adjust: bool, symbol: str | None
) -> tuple[Places, resolver.Naming]:
    header = source.header
    time = choices.choose_times(header, None, chosen, features.values()).place
    if time is None:
        raise header.refusal("it has no time column")
    groups = resolver.find_shape(header, [time], chosen, features.values()).groups
    if None not in groups:
        raise header.refusal("it has no close column")
    places = resolver.choose_fields(header, groups[None], adjust, chosen, features.values())
    left = resolver.unused(header, {time, *features.values(), *groups[None].values()})
    naming = resolver.describe(header, places, chosen, left)
    if not naming.has_lone_price:  # trades have quotes beside them, and a better message
        resolver.refuse_unnamed_range(header, places, chosen, left, source.scan)
    if notes := naming.notes():
        logging.getLogger("streamlabel").info("bars: %s", "; ".join(notes))
    places = {"time": time, **places}
    always, perhaps = resolver.suffix_columns(header, left, chosen, features.values())
    for place in always + perhaps:
        source.add_suffix(places, place, place in always, symbol)
    return places, naming


def _find_signals(
    source: SparkFrame, bars: _Found, is_adjusted: bool, symbol: str | None
) -> _Found:
    """Raises SignalError where it is in doubt which bars they mean."""
    time = choices.choose_times(source.header, None, {}, ()).place
    try:
        if time is None:
            raise InputError(f"there is no time among {listed(source.names)}")
        places, features = locate_signal_fields(source.header, time)
    except InputError as error:
        raise SignalError(f"signals: {error}") from None
    found = _Found(source, {"time": time, **places}, {source.names[p]: p for p in features})
    if "symbol" in bars.places and "symbol" not in places:
        raise SignalError("signals: they need a symbol column, as the bars have one")
    if "symbol" in places and "symbol" not in bars.places and symbol is None:
        raise SignalError("signals: they have symbols, so say by symbol=... whose the bars are")
    for kind in (kinds.IntegralType, kinds.TimestampType):
        if isinstance(found.type_of("time"), kind) != isinstance(bars.type_of("time"), kind):
            raise SignalError("signals: cast their times to the type of the bars' times")
    if is_adjusted and not places.keys().isdisjoint(BARRIER_PRICES):
        raise SignalError(
            "signals: their prices could be raw or adjusted, so give bars with only one kind"
        )
    return found


def _stand_in_schema(frame: DataFrame) -> pa.Schema:
    """As much of it as `row_schema` looks at."""
    types = dict.fromkeys(frame.columns, pa.null())
    return pa.schema(types | {"time": _TIMES[type(frame.schema["time"].dataType)]})
