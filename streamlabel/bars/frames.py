"""`build_bars`: a DataFrame of trades to a DataFrame of bars."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streamlabel.bars.builder import BarBuilder
from streamlabel.bars.direction import runs_backward
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table


def build_bars(
    trades: pd.DataFrame,
    spec: str,
    *,
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Bars from trades, in the order in which they were finished.

    Each symbol's last trades, which finish no bar, are left out.

    Args:
        trades: has a time index or column, `price`, a `size` or `volume`, and perhaps a `symbol`.
        spec: such as "time:1min", "tick:500", "volume:1000" or "dollar:1e6".
        symbol: names trades that have no symbol.
        fields: the column that holds a field, such as `{"price": "bid"}`.
    """
    builder = BarBuilder(spec)
    if not isinstance(trades, pd.DataFrame):
        raise InputError(f"trades must be a pandas DataFrame, not {type(trades).__name__}")
    table = read_table(trades, symbol=symbol, fields=fields, trades=True)
    if builder.spec.kind != "time":
        bars = _build(builder, table, table.time)
        bars["time"] = table.clock.times(bars["time"])
    elif table.untimed:
        raise InputError("time bars need a time index or column")
    else:
        bars = _build(builder, table, table.clock.to_nanoseconds(table.time))
        bars["time"] = table.clock.from_nanoseconds(bars["time"])
    bars["symbol"] = pd.Categorical.from_codes(bars["symbol"], pd.Index(table.symbols))
    return pd.DataFrame(bars, copy=False)


def _build(builder: BarBuilder, table: Table, times: NDArray[np.int64]) -> dict[str, Any]:
    keys = list(map(str, table.symbols))
    codes = np.zeros(len(times), np.int8) if table.codes is None else table.codes
    prices = table.fields["close"]
    sizes = table.fields.get("volume")
    if sizes is None:
        sizes = np.full(len(times), np.nan)
    rows = None
    try:
        try:
            return builder.update_many(keys, codes, times, prices, sizes)
        except StaleBarError:
            rows = np.arange(len(times))
            if runs_backward(codes, times):
                rows = rows[::-1]
            rows = rows[np.argsort(times[rows], kind="stable")]
            return builder.update_many(keys, codes[rows], times[rows], prices[rows], sizes[rows])
    except BarError as error:
        row = error.row if rows is None else int(rows[error.row])
        raise BarError(f"row {row}: {error}") from None
