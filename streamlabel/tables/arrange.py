"""Turns a table into a chunk that the kernel accepts: typed, grouped by symbol and in order."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.chunk import Chunk
from streamlabel.engine.columns import Column
from streamlabel.errors import BarError, InputError, SignalError
from streamlabel.kernel.layout import MISSING
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.tables.shapes import Table

_NUMBERS = ("close", "open", "high", "low", "volume", "split", "dividend", "side")


def to_chunk(table: Table, config: Config, time: Column, tick: int) -> Chunk:
    """The table's rows grouped by symbol, with `time` in units of `tick` nanoseconds."""
    if table.clock.unit is None and len(time) and checks.uses_clock(config):
        if table.untimed:
            raise InputError("these settings measure time, but the bars have no time column")
        checks.check_first_stamp(config, int(time[0]))
    fields = table.fields
    columns = {name: _floats(name, fields[name]) for name in _NUMBERS if name in fields}
    columns["time"] = time
    if "seq" in fields:
        columns["seq"] = _sequence(fields["seq"])
    if config.events == "signal" and "side" in fields:
        columns.update(_own_terms(table, config, columns["side"], tick))
    symbols = len(table.symbols)
    if table.codes is None:
        return Chunk(columns, np.arange(symbols + 1) * (len(time) // max(symbols, 1)))
    bounds, order = _group(table.codes.astype(np.int64), symbols)
    return Chunk(columns, bounds, order if len(order) else None)


def counting_order(keys: Column, limit: int) -> Column:
    """A stable argsort, in linear time, of int64 keys from 0 up to `limit`."""
    _, order = _group(keys, limit)
    return order if len(order) else np.arange(len(keys))


@compiled
def _group(codes: Column, symbols: int) -> tuple[Column, Column]:
    """A counting sort. The order is empty if the rows are grouped already."""
    bounds, grouped = np.zeros(symbols + 1, np.int64), True
    for row in range(len(codes)):
        bounds[codes[row] + 1] += 1
        grouped &= row == 0 or codes[row - 1] <= codes[row]
    for symbol in range(symbols):
        bounds[symbol + 1] += bounds[symbol]
    order, free = np.empty(0 if grouped else len(codes), np.int64), bounds.copy()
    for row in range(len(order)):
        order[free[codes[row]]] = row
        free[codes[row]] += 1
    return bounds, order


def _floats(name: str, values: Any) -> Column:
    if values.dtype == np.float64:
        return np.ascontiguousarray(getattr(values, "values", values))
    try:
        if values.dtype.kind in "Mmc":
            raise TypeError(f"they are {values.dtype}")
        series = pd.Series(values, copy=False)
        return np.ascontiguousarray(series.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} column must hold numbers: {error!s:.100}") from None


def _sequence(values: Any) -> Column:
    try:
        counts = pd.Series(values, copy=False).astype("Int64")
    except (TypeError, ValueError, OverflowError):
        raise InputError("the seq column must hold whole numbers") from None
    return np.ascontiguousarray(counts.to_numpy(np.int64, na_value=MISSING))


def _own_terms(table: Table, config: Config, side: Column, tick: int) -> dict[str, Column]:
    """The widths and horizons that signals bring, with the settings' where they bring none."""
    rows, fields = np.flatnonzero(np.abs(side) == 1), table.fields
    if not len(rows) or not fields.keys() & {"profit", "stop", "horizon"}:
        return {}
    terms = {}
    for name in ("profit", "stop"):
        given = _floats(name, fields[name])[rows] if name in fields else np.full(len(rows), np.nan)
        terms[name] = np.where(np.isnan(given), getattr(config, name), given)
    horizons = pd.Series(fields.get("horizon", np.full(len(side), np.nan)), copy=False).iloc[rows]
    codes, distinct = horizons.factorize()
    choices = [*distinct.tolist(), None]  # code -1 is a row without one
    words = np.array([checks.signal_words(config, 1, 1, own, tick)[2:] for own in choices])
    terms["horizon_bars"], terms["horizon_time"] = words[codes].T
    profit, stop = terms["profit"], terms["stop"]
    doubtful = (np.minimum(profit, stop) < 0) | np.isinf(profit + stop)
    doubtful |= (profit + stop == 0) & ~words[codes].any(axis=1)
    for at in np.flatnonzero(doubtful)[:1]:
        try:
            checks.signal_words(config, float(profit[at]), float(stop[at]), choices[codes[at]])
        except SignalError as error:
            raise SignalError(f"row {rows[at]}: {error}") from None
    columns = {}
    for name, values in terms.items():
        columns[name] = np.full(len(side), np.nan if values.dtype.kind == "f" else MISSING)
        columns[name][rows] = values
    return columns


def tidy(chunk: Chunk) -> Chunk:
    """Without the rows that have no close, and with each symbol's rows in order of time."""
    absent = np.isnan(chunk.columns["close"])
    if absent.any():
        columns = chunk.columns
        acts = (np.abs(columns.get("split", 1) - 1) > 0) | (columns.get("dividend", 0) > 0)
        if (lost := absent & acts).any():
            raise InputError(
                f"row {lost.argmax()} has a split or dividend but no close: "
                "move it to the symbol's next bar"
            )
        chunk = chunk.keep(~(absent if chunk.order is None else absent[chunk.order]))
    time = _in_order(chunk, "time")
    if (time == MISSING).any():
        raise InputError(f"row {chunk.rows(np.argmin(time, keepdims=True))[0]} has no time")
    falls = _within_symbols(chunk, time[1:] < time[:-1])
    seq = _in_order(chunk, "seq") if "seq" in chunk.columns else None
    if seq is not None:
        falls |= _within_symbols(chunk, (time[1:] == time[:-1]) & (seq[1:] < seq[:-1]))
    if not falls.any():
        return chunk
    rises = _within_symbols(chunk, time[1:] > time[:-1])
    positions = np.arange(chunk.size)
    for symbol in np.unique(chunk.symbols_at(np.flatnonzero(falls))).tolist():
        first, last = chunk.bounds[symbol : symbol + 2]
        own = positions[first:last]
        if not rises[first : last - 1].any():  # newest first, so within a stamp as well
            own = own[::-1]
        own = own[np.lexsort((time[own],) if seq is None else (seq[own], time[own]))]
        positions[first:last] = own
    return replace(chunk, order=chunk.rows(positions))


def follows_rows(chunk: Chunk) -> bool:
    """Whether each symbol's bars are taken in the order of their rows."""
    order = chunk.order
    return order is None or not _within_symbols(chunk, order[1:] < order[:-1]).any()


def _in_order(chunk: Chunk, name: str) -> Column:
    return chunk.columns[name] if chunk.order is None else chunk.columns[name][chunk.order]


def _within_symbols(chunk: Chunk, steps: Column) -> Column:
    """Clears the flags of the steps from one symbol's last position to the next one's first."""
    edges = chunk.bounds[(chunk.bounds > 0) & (chunk.bounds < chunk.size)]
    steps[edges - 1] = False
    return steps


def refusals(table: Table, chunk: Chunk, verdicts: Column, most: int | None) -> list[BarError]:
    """An error for each bar that is neither accepted nor a repeat, in the order of the rows."""
    positions = np.flatnonzero(verdicts > admission.REPEAT)
    positions = positions[np.argsort(chunk.rows(positions))[:most]]
    rows, errors = chunk.rows(positions), []
    times = pd.Index(table.clock.times(table.time[rows])) if len(rows) else []
    for position, row, code, time in zip(
        positions, rows.tolist(), chunk.symbols_at(positions), times, strict=True
    ):
        errors.append(checks.refusal(verdicts[position], table.symbols[code], str(time)))
        errors[-1].row = row
    return errors


def refuse_if_most_stamps_repeat(chunk: Chunk, fewest: int) -> None:
    """Dollar bars share a stamp now and then. Trades and mixed symbols do so all the time."""
    if "seq" in chunk.columns:
        return
    time = _in_order(chunk, "time")
    shared = _within_symbols(chunk, time[1:] == time[:-1])
    extra_rows = np.count_nonzero(shared)
    if extra_rows < fewest:
        return
    repeated = np.count_nonzero(shared[1:] & ~shared[:-1]) + shared[0]
    if 2 * repeated > chunk.size - extra_rows:
        raise InputError(
            "most stamps repeat. If the rows are of several symbols, add a symbol column; "
            "if they are trades, aggregate the ticks into bars first; "
            "if they really are consecutive bars, number them in a seq column"
        )
