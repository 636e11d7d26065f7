"""`build_bars`: a table of trades to a table of bars."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlabel.bars.builder import BarBuilder
from streamlabel.bars.direction import runs_backward
from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.tables import results
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table
from streamlabel.trade_sides import SIDE_FIELDS


def build_bars(
    trades: Any,
    spec: str,
    *,
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Any:
    """Bars from trades, in the order in which they were finished.

    Beside the prices, `volume` and `seq` they have `buy_volume`, `trades` and `vwap`. Each symbol's
    last trades, which finish no bar, are left out.

    Args:
        trades: a pandas or Polars frame or an Arrow table, which gives one of its kind. It has a
            time, a `price`, a `size` or `volume`, and perhaps a `symbol` and a `side`.
        spec: such as "time:1min", "tick:500", "volume:1000", "dollar:1e6" or "tick_imbalance:50".
        symbol: names trades that have no symbol.
        fields: the column that holds a field, such as `{"price": "bid"}`.
    """
    builder = BarBuilder(spec)
    table = read_table(trades, symbol=symbol, fields=fields, trades=True)
    times = table.time
    tick = table.clock.tick
    if builder.spec.kind == "time":
        if table.untimed:
            raise InputError("time bars need a time index or column")
        times = table.clock.to_nanoseconds(times)
        tick = 1
    columns = _build(builder, table, times)
    bars = LabelColumns(table.symbols, columns.pop("symbol"), columns, tick)
    return results.to_table(table, bars, list(columns), {})


def _build(builder: BarBuilder, table: Table, times: Column) -> dict[str, Column]:
    names = list(map(str, table.symbols))
    codes = np.zeros(len(times), np.int8) if table.codes is None else table.codes
    sizes = table.fields.get("volume")
    if sizes is None:
        sizes = np.full(len(times), np.nan)
    columns = [codes, times, table.fields["close"], sizes]
    columns += [table.fields[name] for name in SIDE_FIELDS if name in table.fields]
    rows = None
    try:
        try:
            return builder.update_many(names, *columns)
        except StaleBarError:
            rows = np.arange(len(times))
            if runs_backward(codes, times):
                rows = rows[::-1]
            rows = rows[np.argsort(times[rows], kind="stable")]
            return builder.update_many(names, *(column[rows] for column in columns))
    except BarError as error:
        row = error.row if rows is None else int(rows[error.row])
        raise BarError(f"row {row}: {error}") from None
