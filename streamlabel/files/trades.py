"""`build_bars`: a DataFrame of trades to a DataFrame of bars."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.bars.builder import BarBuilder
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.files.prices import runs_backward
from streamlabel.names import ALIASES, plain
from streamlabel.tables.shapes import read_table


def build_bars(trades: pd.DataFrame, spec: str, *, symbol: str | None = None) -> pd.DataFrame:
    """Bars from trades, by a `spec` such as "time:1min", "tick:500", "volume:1000" or "dollar:1e6".

    `trades` has a time index or column, `price`, a `size` or `volume`, and perhaps a `symbol`.
    The bars come in the order in which they were finished. Each symbol's last trades, which
    finish no bar, are left out.
    """
    builder = BarBuilder(spec)
    if not isinstance(trades, pd.DataFrame):
        raise InputError(f"trades must be a pandas DataFrame, not {type(trades).__name__}")
    names = {plain(str(name)): name for name in trades.columns}
    price, size = (
        next((names[alias] for alias in ALIASES[one] + ALIASES[other] if alias in names), None)
        for one, other in (("price", "close"), ("size", "volume"))
    )
    if price is None:
        raise InputError(f"there is no price column among {list(trades.columns)!s:.500}")
    if plain(str(price)) not in ("price", "close"):
        trades, price = trades.rename(columns={price: "price"}), "price"
    table = read_table(trades, [], symbol)
    if table.untimed and builder.spec.kind == "time":
        raise InputError("time bars need a time index or column")
    try:
        prices = trades[price].to_numpy(np.float64)
        sizes = np.full(len(trades), np.nan) if size is None else trades[size].to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"price and size must hold numbers: {error!s:.100}") from None
    restore: Callable[[Any], Any]
    if builder.spec.kind == "time":
        times, restore = table.clock.to_nanoseconds(table.time), table.clock.from_nanoseconds
    else:
        times, restore = table.time, table.clock.times
    keys = list(map(str, table.symbols))
    codes = np.zeros(len(times), np.int8) if table.codes is None else table.codes
    rows = None
    try:
        try:
            bars = builder.update_many(keys, codes, times, prices, sizes)
        except StaleBarError:
            rows = np.arange(len(times))[:: -1 if runs_backward(codes, times) else 1]
            rows = rows[np.argsort(times[rows], kind="stable")]
            bars = builder.update_many(keys, codes[rows], times[rows], prices[rows], sizes[rows])
    except BarError as error:
        row = error.row if rows is None else int(rows[error.row])
        raise BarError(f"row {row}: {error}") from None
    symbols = pd.Categorical.from_codes(bars["symbol"], pd.Index(table.symbols))
    return pd.DataFrame(bars | {"symbol": symbols, "time": restore(bars["time"])}, copy=False)
