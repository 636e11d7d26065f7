"""A table of labels as bets: who enters when and at what price, and how much each stakes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.errors import InputError
from streamlabel.names import listed
from streamlabel.schema import ALL_OUTCOMES, MISSING
from streamlabel.tables.clock import read_times
from streamlabel.tables.frames import Frame, as_frame
from streamlabel.tables.values import as_floats, factorize

#: Prices and returns this close are the same, so labels may have been stored as 32-bit floats.
ROUNDING = 1e-6
MAX_SIZE = 1e6
_NEEDED = ("symbol", "start", "end", "bars", "side", "entry", "exit", "ret")
NO_DIFFERENCES = (
    'returns = "difference" measures points, which are no share of any capital. '
    'Label with returns = "simple" or "log"'
)


@dataclass
class Bets:
    """One row for each of the labels'. Times are nanoseconds."""

    symbols: list[Any]
    codes: Column
    #: MISSING for a signal that opened no window.
    start: Column
    #: MISSING for a window without a label.
    end: Column
    bars: Column
    side: Column
    entry: Column
    exit: Column
    #: NaN where the labels do not say.
    cost: Column
    is_open: Column
    #: The returns, and so the costs, are logarithms.
    in_logs: bool


def read_bets(labels: Any) -> Bets:
    """Raises InputError."""
    if isinstance(labels, pd.Series) or not hasattr(labels, "__arrow_c_stream__"):
        raise InputError(f"labels must be a table from label(), not a {type(labels).__name__}")
    frame = as_frame(labels)
    if lacking := [name for name in _NEEDED if name not in frame.labels]:
        raise InputError(
            f"the labels lack {listed(lacking)}. Give the table from label() first, with its "
            "default columns, and then the bars"
        )
    if not frame.height:
        raise InputError("there are no labels to trade")
    start, end = (_times(frame, name) for name in ("start", "end"))
    bars, side, entry, exit, ret = (_numbers(frame, name) for name in _NEEDED[3:])
    cost = np.full(len(ret), np.nan)
    if "net" in frame.labels:
        with np.errstate(invalid="ignore"):
            cost = ret - _numbers(frame, "net")
    is_open = np.full(len(ret), False)
    if "outcome" in frame.labels and end.min() == MISSING:
        is_open = np.asarray(pd.Series(_column(frame, "outcome")).isin(["open"]))
    if (is_odd := (np.abs(side) != 1) & (start != MISSING)).any():
        raise InputError(f"in row {is_odd.argmax()} of the labels, side is not +1 or -1")
    codes, symbols = factorize(_column(frame, "symbol"))
    in_logs = _are_logs(side * ret, entry, exit)
    return Bets(list(symbols), codes, start, end, bars, side, entry, exit, cost, is_open, in_logs)


def bets_of(labels: LabelColumns, in_logs: bool) -> Bets:
    """From the engine's own rows, which must have `outcome` and `net` too."""
    missing = labels.missing or {}

    def column(name: str, absent: float, unit: int = 1) -> Column:
        return np.where(missing.get(name, False), absent, labels.fields[name] * unit)

    start, end = (column(name, MISSING, labels.tick) for name in ("start", "end"))
    bars, side, entry, exit, ret, net = (column(name, np.nan) for name in (*_NEEDED[3:], "net"))
    is_open = labels.fields["outcome"] == ALL_OUTCOMES.index("open")
    symbols = list(labels.symbols)
    with np.errstate(invalid="ignore"):
        cost = ret - net
    return Bets(symbols, labels.codes, start, end, bars, side, entry, exit, cost, is_open, in_logs)


def read_sizes(size: Any, labels: Any, count: int) -> Column:
    """One size for each label or, for several paths, a row of them each. Raises InputError."""
    is_indexed = isinstance(size, pd.Series) and isinstance(labels, pd.DataFrame)
    if is_indexed and not size.index.equals(labels.index):
        raise InputError(
            "size: its index is not that of the labels. Use size.reindex(labels.index), or "
            "size.to_numpy() if its rows are in the labels' order"
        )
    try:
        sizes = as_floats(size) if isinstance(size, pd.Series) else np.asarray(size, np.float64)
    except (TypeError, ValueError):
        raise InputError("size: must be a number, or one for each label") from None
    if not sizes.ndim:
        sizes = np.full(count, sizes)
    if sizes.ndim > 2 or sizes.shape[-1] != count or not sizes.size:
        raise InputError(
            f"size: has the shape {sizes.shape}, but needs one number for each of the {count:,} "
            "labels, or a row of them for each path"
        )
    if (np.abs(sizes) > MAX_SIZE).any():
        raise InputError(f"size: is a share of the capital, and at most {MAX_SIZE:,.0f}")
    return np.ascontiguousarray(sizes)


def _column(frame: Frame, name: str) -> Any:
    return frame.column(frame.labels.index(name))


def _numbers(frame: Frame, name: str) -> Column:
    try:
        return as_floats(_column(frame, name))
    except ValueError as error:
        raise InputError(f"the labels' column {name} {error}") from None


def _times(frame: Frame, name: str) -> Column:
    column = _column(frame, name)
    try:
        counts, clock = read_times(column)
    except InputError:
        # Bars may have whole numbers for stamps, of which a window without a label lacks some.
        numbers = pd.array(column if frame.library == "pandas" else column.to_pylist())
        if numbers.dtype.kind not in "if":
            raise
        return np.asarray(numbers.to_numpy(np.int64, na_value=MISSING))
    return clock.to_nanoseconds(counts)


def _are_logs(move: Column, entry: Column, exit: Column) -> bool:
    """Which `returns` the labels were made with, from the moves of their prices."""

    def differs(expected: Column) -> Column:
        return np.asarray(np.abs(move - expected) > ROUNDING)

    with np.errstate(all="ignore"):
        ratio = exit / entry
        if not (is_odd := differs(ratio - 1)).any():
            return False
        if not differs(np.log(ratio.clip(0))).any():
            return True
    if not differs(exit - entry).any():
        raise InputError(NO_DIFFERENCES)
    raise InputError(
        f"in row {is_odd.argmax()} of the labels, ret is not the return from entry to exit times "
        "side. Leave those as label() gave them, and turn or scale a bet by its size"
    )
