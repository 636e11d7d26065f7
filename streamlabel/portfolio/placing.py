"""Finds each bet's bars, and refuses labels that were not made from them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from streamlabel.charts.paths import PRICES, Paths
from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.kernel.runtime.jit import compiled, inlined
from streamlabel.names import listed
from streamlabel.portfolio.bets import ROUNDING, Bets
from streamlabel.schema import MISSING

_NO_START, _NO_END, _TOO_FEW, _OTHER_PRICES = range(1, 5)
_FAULTS = {
    _NO_START: "no bar has the stamp of its start",
    _NO_END: "no bar has the stamp of its end",
    _TOO_FEW: "the bars have fewer rows in its window than it has counted",
    _OTHER_PRICES: "its entry or its exit is not a price of its bar",
}
_ADVICE = (
    "Give backtest the bars that label() had, with the same session, stamped, misprint, fields "
    "and adjust"
)


class Placed(NamedTuple):
    """For each bet, its rows of the paths and its prices on their basis."""

    #: -1 for a row of the labels that is no bet.
    first: Column
    last: Column
    entry: Column
    #: For a window without a label, the last close that it saw.
    exit: Column
    #: It is still held after its symbol's last bar.
    stays: Column


def place(bets: Bets, paths: Paths) -> Placed:
    """Raises InputError for the first label that does not belong to these bars."""
    # As text, since a file of labels keeps no difference between 7203 and "7203".
    known = pd.Index(paths.symbols).get_indexer(pd.Index(map(str, bets.symbols)))
    codes = np.append(known, -1)[bets.codes]
    if (strays := (codes < 0) & (bets.start != MISSING)).any():
        code = bets.codes[strays.argmax()]
        symbol = bets.symbols[code] if code >= 0 else None
        raise InputError(
            f"the labels' symbol {symbol!r:.40} is not among {listed(paths.symbols)}. {_ADVICE}"
        )
    count = len(codes)
    rows = np.empty((2, count), np.int64)
    prices = np.empty((2, count))
    placed = Placed(rows[0], rows[1], prices[0], prices[1], np.zeros(count, bool))
    scales = paths.all_scales or (np.ones(1), np.empty(0, np.int64))
    bars = _frozen(paths.bounds, paths.time, paths.close, *scales)
    bid, ask = (_frozen(*(getattr(paths.tested(side), n) for n in PRICES)) for side in (1, -1))
    own = (bets.start, bets.end, bets.bars, bets.side, bets.entry, bets.exit, bets.is_open)
    row, fault, has_extra_bars = _place(bars, bid, ask, codes, _frozen(*own), tuple(placed))
    if fault:
        symbol = bets.symbols[bets.codes[row]]
        raise InputError(
            f"row {row} of the labels, of {symbol!r:.40}, does not belong to these bars: "
            f"{_FAULTS[fault]}. {_ADVICE}"
        )
    if has_extra_bars and ((bets.end == MISSING) & (placed.last > placed.first)).any():
        raise InputError(
            "the bars have rows that the labels did not count, so it is not known where the open "
            f"and censored windows stop. {_ADVICE}"
        )
    return placed


def _frozen(*columns: Column) -> tuple[Column, ...]:
    """numba compiles anew for each mix of columns that can and cannot be written to."""
    views = tuple(np.ascontiguousarray(column).view() for column in columns)
    for view in views:
        view.flags.writeable = False
    return views


@inlined
def _seek(time: Column, low: int, high: int, guess: int, stamp: int) -> int:
    """The first of these rows at or after the stamp. Labels mostly come in order."""
    if low < guess < high and time[guess - 1] < stamp <= time[guess]:
        return guess
    while low < high:
        middle = (low + high) // 2
        if time[middle] < stamp:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _misfit(prices: tuple[Column, ...], row: int, stop: int, entry: float) -> float:
    """How far the entry is from this row's close or, failing that, the next open. Or infinity."""
    opening, _, _, close = prices
    if entry == close[row]:
        return 0.0
    at_close: float = abs(entry / close[row] - 1)
    if at_close <= ROUNDING:
        return at_close
    if row + 1 == stop:
        return np.inf
    at_open: float = abs(entry / opening[row + 1] - 1) if entry != opening[row + 1] else 0.0
    return 2 * ROUNDING + at_open if at_open <= ROUNDING else np.inf


@compiled
def _place(
    bars: tuple[Column, ...],
    bid: tuple[Column, ...],
    ask: tuple[Column, ...],
    codes: Column,
    bets: tuple[Column, ...],
    placed: tuple[Column, ...],
) -> tuple[int, int, bool]:
    """Fills `placed`. Returns a row and its fault or 0, and whether a window has uncounted bars."""
    bounds, time, close, scales, places = bars
    start, end, lengths, side, entry, exit, is_open = bets
    firsts, lasts, entries, exits, stays = placed
    has_extra_bars = False
    first = 0
    for k in range(len(codes)):
        firsts[k] = lasts[k] = -1
        has_label = end[k] != MISSING
        if start[k] == MISSING or not (has_label or is_open[k] or lengths[k] > 0):
            continue
        stop = bounds[codes[k] + 1]
        first = _seek(time, bounds[codes[k]], stop, first + 1, start[k])
        if first == stop or time[first] != start[k]:
            return k, _NO_START, False
        if not has_label <= lengths[k] < stop - first:
            return k, _TOO_FEW, False
        length = int(lengths[k])
        # An open window reaches to the last bar, unless the bars have grown since.
        earliest_end = stop - 1 if is_open[k] and time[stop - 1 - length] == start[k] else first
        if has_label:
            earliest_end = _seek(time, first, stop, first + length, end[k])
            if earliest_end == stop or time[earliest_end] != end[k]:
                return k, _NO_END, False

        # Where bars share a stamp, the prices tell which of them are meant.
        fault = _TOO_FEW
        best = np.inf
        row = first
        while best > ROUNDING and row + length < stop and time[row] == start[k]:
            last = max(row + length, earliest_end)
            if has_label and time[last] != end[k]:
                break
            fault = _OTHER_PRICES
            low = ask[2][last] if side[k] < 0 else bid[2][last]
            high = ask[1][last] if side[k] < 0 else bid[1][last]
            # A label's prices are restated up to when it was known, which may be past its last bar.
            since, until = (places[last], places[last + 1]) if len(places) else (0, 0)
            for later in range(since, until + 1):
                factor = scales[later]
                enters_at = entry[k] * factor
                leaves_at = exit[k] * factor if has_label else close[last]
                misfit = 1.0 if last > row + length else 0.0
                has_entered = length > 0 or not np.isnan(enters_at)
                if has_entered and side[k] < 0:
                    misfit += _misfit(bid, row, stop, enters_at)
                elif has_entered:
                    misfit += _misfit(ask, row, stop, enters_at)
                in_range = low * (1 - ROUNDING) <= leaves_at <= high * (1 + ROUNDING)
                if misfit < best and (in_range or not has_label):
                    best = misfit
                    firsts[k] = row
                    lasts[k] = last
                    entries[k] = enters_at
                    exits[k] = leaves_at
            row += 1
        if best == np.inf:
            return k, fault, False
        stays[k] = is_open[k] and lasts[k] == stop - 1
        has_extra_bars |= lasts[k] > firsts[k] + length
    return 0, 0, has_extra_bars
