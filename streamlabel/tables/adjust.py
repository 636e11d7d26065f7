"""A vendor's adjusted prices in place of the raw ones, alike for frames and files."""

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.names import OHLCV
from streamlabel.schema import BARRIER_PRICES


def with_adjusted_close(columns: dict[str, Column]) -> dict[str, Column]:
    """An `adj_divisor` as the `adj_close` that it gives."""
    if "adj_divisor" not in columns:
        return columns
    columns = dict(columns)
    divisor = columns.pop("adj_divisor")
    columns["adj_close"] = columns["close"] / np.where(divisor > 0, divisor, np.nan)
    return columns


def first_unadjusted(columns: dict[str, Column]) -> int | None:
    """The first row that has a close but no adjusted close."""
    lacking = np.isnan(columns["adj_close"]) & ~np.isnan(columns["close"])
    return int(lacking.argmax()) if lacking.any() else None


def adjusted(columns: dict[str, Column]) -> dict[str, Column]:
    """Each `adj_` column in place of its raw one. Other prices are scaled as the close was."""
    columns = dict(columns)
    raw = columns["close"]
    close = columns.pop("adj_close")
    with np.errstate(all="ignore"):
        factor = np.where(raw == close, 1.0, close / raw)
        for name in ("open", "high", "low", *BARRIER_PRICES):
            if name in columns:
                # A price that was the close must not end up a rounding error away from it.
                columns[name] = np.where(columns[name] == raw, close, columns[name] * factor)
    columns["close"] = np.where(np.isnan(raw), np.nan, close)
    for name in OHLCV:
        given = columns.pop(f"adj_{name}", None)
        if given is not None:
            columns[name] = np.where(np.isnan(given), columns.get(name, given), given)
    return columns
