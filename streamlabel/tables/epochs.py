"""Columns of numbers that count time: epochs, and a spreadsheet's days."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.schema import MISSING
from streamlabel.tables.text import SPACES, as_trimmed_text
from streamlabel.tables.values import as_counts
from streamlabel.times import DAY, EPOCH_SIZES, FIRST_EPOCH, SECOND, epoch_unit

#: An epoch that a spreadsheet has given thousands separators.
GROUPED_EPOCH = rf"\d{{1,3}}(?:[,.{SPACES}]\d{{3}}){{3,6}}"
_SPREADSHEET_1970 = 25_569


def read_epochs(column: pa.ChunkedArray) -> Column:
    """Nanoseconds since 1970, or MISSING. Some vendors change the unit within a file."""
    whole, billionths = _split_decimals(column, 6)
    known = whole != MISSING
    if not known.any():
        return whole
    units = _units(whole if known.all() else np.where(known, whole, whole[known][0]))
    values = whole * units
    if billionths is not None:
        values += billionths * units // SECOND
    fits = known & (units > 0) if np.ndim(units) else known
    return np.asarray(values if fits.all() else np.where(fits, values, MISSING))


def read_day_numbers(column: pa.ChunkedArray) -> Column:
    """The same from a spreadsheet's days, to the second, since their fractions are cut short."""
    whole, billionths = _split_decimals(column, 9)
    seconds = np.int64(0 if billionths is None else np.rint(billionths * 86_400 / SECOND))
    values = (whole - _SPREADSHEET_1970) * DAY + seconds * SECOND
    return np.where((whole > 0) & (whole < 10**5), values, MISSING)


def _units(epochs: Column) -> Any:
    """Nanoseconds per unit: one number for all, or each one's, which is 0 where none fits."""
    least, most = int(epochs.min()), int(epochs.max())
    if least < FIRST_EPOCH:  # near 1970 a number's size says nothing, so the largest decides
        return epoch_unit(max(most, -least))
    for unit, (smallest, largest) in EPOCH_SIZES.items():
        if smallest <= least and most <= largest:
            return unit
    fits = [(epochs >= low) & (epochs <= high) for low, high in EPOCH_SIZES.values()]
    return np.select(fits, list(EPOCH_SIZES), 0)


def _split_decimals(column: pa.ChunkedArray, places: int) -> tuple[Column, Column | None]:
    """The whole part and the billionths of each number, which a double could not hold."""
    if pa.types.is_integer(column.type):
        return as_counts(column), None
    if pa.types.is_floating(column.type):
        column = pc.round(column.cast(pa.float64()), places)
    text = as_trimmed_text(column)
    scientific = pc.match_substring_regex(text, r"^\d([.,]\d{1,20})?[eE]\+?(0?\d|1[0-8])$")
    if pc.any(scientific).as_py():
        pointed = pc.replace_substring(pc.if_else(scientific, text, None), ",", ".")
        exact = pointed.cast(pa.float64()).cast(pa.decimal128(28, 6))
        text = pc.coalesce(exact.cast(pa.string()), text)
    grouped = pc.match_substring_regex(text, f"^{GROUPED_EPOCH}$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    pattern = r"^(?P<whole>-?(?:[1-8]\d{18}|\d{1,18}))(?:[.,](?P<part>\d{0,9})\d*)?$"
    parts = pc.extract_regex(text, pattern)
    whole = as_counts(pc.struct_field(parts, "whole"))
    billionths = as_counts(pc.utf8_rpad(pc.struct_field(parts, "part").fill_null(""), 9, "0"))
    return whole, np.where(whole < 0, -billionths, billionths)
