"""Zeros and signs that vendors write as flags, alike for frames and files."""

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.names import PRICES

Fields = dict[str, Column]

#: What programs write for a missing number.
_PLACEHOLDERS = (-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999)


def without_signs(fields: Fields) -> Fields:
    """For a vendor whose minus marks a quote, and whose 0 says that there was none."""
    prices = {name: np.abs(fields[name]) for name in PRICES if name in fields}
    return fields | {name: np.where(size == 0, np.nan, size) for name, size in prices.items()}


def without_plain_zeros(fields: Fields) -> Fields | None:
    """With NaN for each 0 that its own bar shows to be no price. None if there is no such 0.

    This holds even in a market whose prices can be 0.
    """
    zeros = _zeros(fields)
    below = fields.get("high", np.inf) <= 0
    if not zeros and not np.any(below):
        return None
    close = fields["close"]
    untraded = fields.get("volume", np.nan) == 0
    halted = untraded & (close == 0) & ~(np.abs(_highest(fields)) > 0)
    absent = {name: zero & (halted | (untraded & (close > 0))) for name, zero in zeros.items()}
    if "open" in zeros:
        absent["open"] |= zeros["open"] & (fields.get("low", np.nan) > 0)
    # Some write -1 or -999 instead.
    is_placeholder = np.isin(close, _PLACEHOLDERS) & ~np.greater(fields.get("volume", 0), 0)
    is_flat = (fields.get("high", np.nan) == close) & (fields.get("low", np.nan) == close)
    blank = is_flat & (is_placeholder | (untraded & (close == -1)))
    for name in fields.keys() & set(PRICES):
        absent[name] = absent.get(name, False) | blank
    for name in fields.keys() & set(PRICES[:3]):
        absent[name] |= below & (close > 0) & (fields[name] <= 0)
    return _blanked(fields, absent)


def without_zeros(fields: Fields, codes: Column, time: Column) -> Fields | None:
    """The same for a market whose prices are above 0. A last close of 0 may be a total loss."""
    fields = (mended := without_plain_zeros(fields)) or fields
    zeros = _zeros(fields)
    if not zeros:
        return mended
    priced = fields["close"] > 0
    latest = np.full(codes.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(latest, codes[priced], time[priced])
    goes_on = priced | (time < latest[codes])
    return _blanked(fields, {name: zero & goes_on for name, zero in zeros.items()}) or mended


def _zeros(fields: Fields) -> Fields:
    zeros = {name: fields[name] == 0 for name in PRICES if name in fields}
    return {name: zero for name, zero in zeros.items() if zero.any()}


def _highest(fields: Fields) -> Column:
    return fields.get("high", fields["close"])


def _blanked(fields: Fields, absent: Fields) -> Fields | None:
    may_be_flag = np.logical_not(fields.get("final", 0) > 0)
    absent = {name: rows & may_be_flag for name, rows in absent.items()}
    if not any(rows.any() for rows in absent.values()):
        return None
    return fields | {name: np.where(rows, np.nan, fields[name]) for name, rows in absent.items()}
