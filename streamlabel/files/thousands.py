"""An unquoted 1,234.5 in a row that lacks a cell. It fills the row, so only the values show it."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.files.formats.delimited import split_number
from streamlabel.files.header import Layout
from streamlabel.names import ADJUSTED, PRICES, Places
from streamlabel.tables.values import as_floats

_SPLIT = re.compile(r"[1-9]\d?,\d{3}\.\d+")
_FEWEST_ROWS = 5
#: Two prices within this factor may be neighbours.
_NEAR = 1.6


def refuse_split_prices(
    layout: Layout,
    fields: Places,
    numbers: Mapping[int, pa.ChunkedArray],
    codes: Column,
    lines: Column,
) -> None:
    """Raises LineError for a whole price that is the thousands of its symbol's close beside it."""
    if lines[0] == layout.skip + 1:
        _refuse_split_column(layout, fields)
    if fields.keys() & {"split", "final"}:
        return
    greatest = pc.max(numbers[fields["close"]]).as_py() or 0
    # A split open or high leaves a high below its low, which is refused as such.
    for place in (fields[name] for name in ("low", "close") if name in fields):
        if place + 1 == len(layout.names) or 500 * (pc.min(numbers[place]).as_py() or 0) > greatest:
            continue
        price, close = as_floats(numbers[place]), as_floats(numbers[fields["close"]])
        ceiling = greatest
        if fields.get("high", place) < place:
            ceiling = as_floats(numbers[fields["high"]])
        rows = np.flatnonzero(500 * price <= ceiling)
        rows = rows[(price[rows] % 1 == 0) & (price[rows] >= 1)]
        # Of a cell that is not read, take the middle.
        rest = as_floats(numbers[place + 1])[rows] if place + 1 in numbers else 500
        joined = np.where(rest < 1000, 1000 * price[rows] + rest, np.nan)
        for found in np.flatnonzero(_fit_beside(joined, rows, close, codes)):
            number = f"{joined[found]:,.10g}"
            if place + 1 not in numbers:
                number = f"{price[rows[found]]:.0f},..."
            raise split_number(int(lines[rows[found]]), number)


def _fit_beside(prices: Column, rows: Column, close: Column, codes: Column) -> Column:
    """Whether each price, if it stood at its row, would be near its symbol's close next to it."""
    fits = np.zeros(len(rows), bool)
    if not len(rows):
        return fits
    greatest = np.zeros(codes.max() + 2)
    np.fmax.at(greatest, codes, close)
    if not (prices <= _NEAR * greatest[codes[rows]]).any():  # which spares the sort
        return fits
    order = np.argsort(codes, kind="stable")
    positions = np.argsort(order)[rows]
    for step in (-1, 1):
        other = order[np.clip(positions + step, 0, len(order) - 1)]
        is_near = (prices <= _NEAR * close[other]) & (close[other] <= _NEAR * prices)
        fits |= is_near & (codes[other] == codes[rows]) & (other != rows)
    return fits


def _refuse_split_column(layout: Layout, fields: Places) -> None:
    """If every row is split, the close hardly changes and the next cell always has three digits."""
    place = fields["close"]
    if any(fields.get(name) == place + 1 for name in (*PRICES, *ADJUSTED)):
        return
    pairs = [",".join(row[place : place + 2]) for row in layout.sample]
    is_steady = _FEWEST_ROWS * len(set(layout.values(place))) <= len(pairs)
    if is_steady and all(map(_SPLIT.fullmatch, pairs)):
        raise split_number(layout.skip + 1, pairs[0])
