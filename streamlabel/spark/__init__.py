"""The labeler on Apache Spark, for batch and streaming DataFrames."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack

from streamlabel.config import Config, Rules, resolve
from streamlabel.errors import ConfigError, InputError, MissingExtraError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["label"]


def label(
    frame: "DataFrame",
    config: Config | None = None,
    *,
    columns: Iterable[str] | None = None,
    features: Iterable[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    symbol: str | None = None,
    signals: "DataFrame | None" = None,
    unresolved: bool = False,
    complete: bool = False,
    audit: bool = False,
    max_ahead: str | timedelta = "1D",
    **settings: Unpack[Rules],
) -> "DataFrame":
    """The triple-barrier labels of a Spark DataFrame of bars, which may be in any row order.

    All the arguments but `audit` and `max_ahead` are those of `streamlabel.label`. `signals`,
    `unresolved` and `complete` are for a batch frame, and hold one symbol's history at a time.

    A bad bar fails a batch job. A stream leaves it out and counts it, as it does a late bar and
    one stamped more than `max_ahead` after the clock. With `audit`, nothing fails: these bars and
    the censored windows come back as rows beside the labels, with a `kind` and a `reason`.
    """
    if find_spec("pyspark") is None:
        raise MissingExtraError("streamlabel.spark", "spark")
    from pyspark.sql import DataFrame

    from streamlabel.spark import batch, histories, stream
    from streamlabel.spark.columns import prepare

    for name, given in (("bars", frame), ("signals", frame if signals is None else signals)):
        if not isinstance(given, DataFrame):
            kind = f"{type(given).__module__}.{type(given).__name__}"
            raise InputError(f"{name} must be a Spark DataFrame, not {kind}: see streamlabel.label")
    needs_histories = signals is not None or unresolved or complete
    is_stream = frame.isStreaming or (signals is not None and signals.isStreaming)
    if needs_histories and (is_stream or audit):
        raise ConfigError(
            "signals, unresolved and complete go with neither a stream nor audit: there, give "
            "the bars a side column, and find censored windows by audit=True"
        )
    rules = resolve(config, settings)
    plan = prepare(frame, rules, columns, features, fields, adjust, symbol, signals, unresolved)
    if needs_histories:
        rows = histories.label(plan, histories.Wanted(unresolved, complete))
    elif is_stream:
        rows = stream.label(plan, max_ahead)
    else:
        rows = batch.label(plan, audit)
    return plan.finish(rows, audit)
