"""`build_bars`: a table of trades to a table of bars."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamlabel.bars.builder import BarBuilder
from streamlabel.bars.days import LocalDays, SessionDays, days_of
from streamlabel.bars.direction import runs_backward
from streamlabel.bars.quotes import QuoteBuilder
from streamlabel.config import Config
from streamlabel.engine.columns import Column, LabelColumns, has_quoted
from streamlabel.errors import BarError, ConfigError, InputError, StaleBarError
from streamlabel.schema import MISSING, QUOTED_CLOSES
from streamlabel.sessions import check_session
from streamlabel.tables import results
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table
from streamlabel.times import parse_zone
from streamlabel.trade_sides import SIDE_FIELDS


def build_bars(
    trades: Any,
    spec: str,
    *,
    symbol: str | None = None,
    fields: Mapping[str, Any] | None = None,
    timezone: str | None = None,
    session: str | None = None,
    returns: str = "simple",
) -> Any:
    """Bars from trades or from ticks of quotes, in the order in which they were finished.

    Beside the prices, `volume` and `seq` they have `buy_volume`, `trades` and `vwap`. Each symbol's
    last trades, which finish no bar, are left out.

    Args:
        trades: a pandas or Polars frame or an Arrow table, which gives one of its kind. It has a
            time, a `price`, a `size` or `volume`, and perhaps a `symbol` and a `side`. With a
            `bid` and an `ask` in place of a price, the bars have `bid_open` to `ask_close` too.
        spec: such as "time:1min", "tick:500", "volume:1000", "dollar:1e6" or "tick_imbalance:50".
        symbol: names trades that have no symbol.
        fields: the column that holds a field, such as `{"price": "px"}`.
        timezone: the zone whose midnights divide bars of whole days; by default UTC.
        session: makes each "time:1D" bar of one session's trades.
        returns: as for `label`. A price of 0 counts only under "difference".
    """
    builder: BarBuilder | QuoteBuilder = BarBuilder(spec)
    table = read_table(trades, symbol=symbol, fields=fields, trades=True)
    if has_quoted(table.fields):
        builder = QuoteBuilder(spec)
    rows = _priced_rows(table, Config().replace(returns=returns).returns == "difference")
    times = table.time
    tick = table.clock.tick
    if builder.spec.kind == "time":
        if table.untimed:
            raise InputError("time bars need a time index or column")
        times = table.clock.to_nanoseconds(times)
        tick = 1
    try:
        zone = parse_zone(str(timezone)) if timezone else None
        days = days_of(builder.spec, zone, session and check_session(session))
    except ValueError as error:
        raise ConfigError(f"timezone or session: {error}") from None
    if days and table.clock.zone is None:
        raise InputError("to follow a zone or a session, the trades' times need a zone")
    if days is None:
        columns = _build(builder, table, times, rows)
    else:
        columns = _by_day(builder, table, times, rows, days)
    bars = LabelColumns(table.symbols, columns.pop("symbol"), columns, tick)
    return results.to_table(table, bars, list(columns), {})


def _priced_rows(table: Table, zero_is_a_price: bool) -> Column | None:
    """None for all. A side of 0 becomes one that its tick lacks."""
    if has_quoted(table.fields):
        for name in () if zero_is_a_price else QUOTED_CLOSES:
            table.fields[name] = np.where(table.fields[name] == 0, np.nan, table.fields[name])
        unpriced = np.isnan(table.fields["bid_close"]) & np.isnan(table.fields["ask_close"])
    elif zero_is_a_price:
        return None
    else:
        unpriced = table.fields["close"] == 0
    return np.flatnonzero(~unpriced) if unpriced.any() else None


def _by_day(
    builder: BarBuilder | QuoteBuilder,
    table: Table,
    times: Column,
    rows: Column | None,
    days: LocalDays | SessionDays,
) -> dict[str, Column]:
    if (times == MISSING).any():
        raise BarError(f"row {times.argmin()}: the trade has no time")
    codes = table.symbol_codes()
    rows = _in_time_order(codes, times, rows)
    midnights, inside = days.of(times[rows])
    rows = rows[inside]
    fields = {name: values[rows] for name, values in table.fields.items()}
    bars = _build(builder, replace(table, codes=codes[rows], fields=fields), midnights[inside])
    return bars | {"time": days.starts(bars["time"])}


def _in_time_order(codes: Column, times: Column, rows: Column | None) -> Column:
    rows = np.arange(len(times)) if rows is None else rows
    if runs_backward(codes, times):
        rows = rows[::-1]
    return rows[np.argsort(times[rows], kind="stable")]


def _build(
    builder: BarBuilder | QuoteBuilder, table: Table, times: Column, rows: Column | None = None
) -> dict[str, Column]:
    names = list(map(str, table.symbols))
    codes = np.zeros(len(times), np.int8) if table.codes is None else table.codes
    sizes = table.fields.get("volume")
    if sizes is None:
        sizes = np.full(len(times), np.nan)
    prices = QUOTED_CLOSES if has_quoted(table.fields) else ("close",)
    columns = [codes, times, *(table.fields[name] for name in prices), sizes]
    columns += [table.fields[name] for name in SIDE_FIELDS if name in table.fields]
    try:
        try:
            return builder.update_many(names, *(c if rows is None else c[rows] for c in columns))
        except StaleBarError:
            rows = _in_time_order(codes, times, rows)
            return builder.update_many(names, *(column[rows] for column in columns))
    except BarError as error:
        row = error.row if rows is None else int(rows[error.row])
        raise BarError(f"row {row}: {error}") from None
