"""The labeler on Apache Spark, for batch and streaming DataFrames."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack

from streamlabel.config import Config, Rules, resolve
from streamlabel.errors import InputError, MissingExtraError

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
    audit: bool = False,
    max_ahead: str | timedelta = "1D",
    **settings: Unpack[Rules],
) -> "DataFrame":
    """The triple-barrier labels of a Spark DataFrame of bars, which may be in any row order.

    All the arguments but `audit` and `max_ahead` are those of `streamlabel.label`.

    A bad bar fails a batch job. A stream leaves it out and counts it, as it does a late bar and
    one stamped more than `max_ahead` after the clock. With `audit`, nothing fails: these bars and
    the censored windows come back as rows beside the labels, with a `kind` and a `reason`.
    """
    if find_spec("pyspark") is None:
        raise MissingExtraError("streamlabel.spark", "spark")
    from pyspark.sql import DataFrame

    from streamlabel.spark import batch, stream
    from streamlabel.spark.columns import prepare

    if not isinstance(frame, DataFrame):
        kind = f"{type(frame).__module__}.{type(frame).__name__}"
        raise InputError(f"bars must be a Spark DataFrame, not {kind}: see streamlabel.label")
    plan = prepare(frame, resolve(config, settings), columns, features, fields, adjust, symbol)
    rows = stream.label(plan, max_ahead) if frame.isStreaming else batch.label(plan, audit)
    return plan.finish(rows, audit)
