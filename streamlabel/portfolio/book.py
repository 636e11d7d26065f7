"""From bets on rows of prices to a portfolio's return and exposure at each stamp.

A bet is held from the close of its first row to its last row. Between those it earns what its
symbol does, so only its first and last step are its own. The work is therefore in proportion to
bars plus bets, however long the windows are.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from streamlabel.charts.paths import Paths
from streamlabel.engine.columns import Column
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.portfolio.placing import Placed

#: What rounding leaves of stakes that cancel. It must not count as a position that needs room.
_RESIDUE = 1e-12


class TimeOrder(NamedTuple):
    """The rows in the order of time. In one turn, a symbol has at most one bar."""

    stamps: Column
    #: Stamp s has the turns from `turns[s]` up to `turns[s + 1]`: one, unless a symbol repeats it.
    turns: Column
    #: Turn t has `rows[edges[t] : edges[t + 1]]`, which are of the symbols `codes` at those places.
    edges: Column
    rows: Column
    codes: Column


def schedule(paths: Paths) -> TimeOrder:
    count = len(paths.time)
    if (paths.time[1:] > paths.time[:-1]).all():  # as for one symbol: each row is a turn
        steps = np.arange(count + 1)
        codes = np.arange(len(paths.symbols), dtype=np.int32).repeat(np.diff(paths.bounds))
        return TimeOrder(paths.time, steps, steps, steps, codes)
    numbers, stamps = pd.factorize(paths.time, sort=True)
    turns = np.zeros(len(stamps) + 1, np.int64)
    edges = np.zeros(count + 2, np.int64)
    found = TimeOrder(stamps, turns, edges, np.empty(count, np.int64), np.empty(count, np.int32))
    _sort_by_turn(paths.bounds, numbers, *found[1:])
    return found


def trade(
    paths: Paths,
    order: TimeOrder,
    placed: Placed,
    stakes: Column,
    costs: Column,
    in_logs: bool,
    max_gross: float,
) -> tuple[Column, Column]:
    """Each stamp's return, and the gross exposure after it. A stake is size times side, or NaN."""
    # One row more, where the bets that outlast the last bar end.
    wanted, held, gain = np.zeros((3, len(paths.time) + 1))
    _add_bets(paths.close, tuple(placed), stakes, costs, in_logs, wanted, held, gain)
    _average(paths.bounds, paths.close, wanted, held, gain)
    returns, exposure = np.zeros((2, len(order.stamps)))
    _scale(*order[1:], len(paths.symbols), wanted, gain, max_gross, returns, exposure)
    return returns, exposure


@compiled
def _sort_by_turn(
    bounds: Column, numbers: Column, turns: Column, edges: Column, rows: Column, codes: Column
) -> None:
    """A counting sort. It turns each row's number of a stamp into that of a turn."""
    for code in range(len(bounds) - 1):
        repeats = 0
        for row in range(bounds[code], bounds[code + 1]):
            is_repeat = row > bounds[code] and numbers[row] == numbers[row - 1]
            repeats = repeats + 1 if is_repeat else 0
            rows[row] = repeats
            turns[numbers[row] + 1] = max(turns[numbers[row] + 1], repeats + 1)
    for stamp in range(1, len(turns)):
        turns[stamp] += turns[stamp - 1]
    for row in range(len(numbers)):
        numbers[row] = turns[numbers[row]] + rows[row]
        edges[numbers[row] + 2] += 1
    for turn in range(2, turns[-1] + 2):
        edges[turn] += edges[turn - 1]
    for code in range(len(bounds) - 1):
        for row in range(bounds[code], bounds[code + 1]):
            place = edges[numbers[row] + 1]
            edges[numbers[row] + 1] += 1
            rows[place] = row
            codes[place] = code


@compiled
def _add_bets(
    close: Column,
    placed: tuple[Column, ...],
    stakes: Column,
    costs: Column,
    in_logs: bool,
    staked: Column,
    held: Column,
    gain: Column,
) -> None:
    """At each close, the change in the sum of stakes and in the number of bets.

    `gain` gets what the bets earn on a row beyond the move from close to close.
    """
    firsts, lasts, entries, exits, stays = placed
    for k in range(len(stakes)):
        first = firsts[k]
        last = lasts[k]
        stake = stakes[k]
        if first < 0 or np.isnan(stake):
            continue
        staked[first] += stake
        held[first] += 1
        if not stays[k]:
            staked[last] -= stake
            held[last] -= 1
        if last == first:
            continue
        cost = 0.0 if stays[k] else np.sign(stake) * costs[k]
        proceeds = exits[k] * np.exp(-cost) if in_logs else exits[k] - cost * entries[k]
        if last == first + 1:
            gain[last] += stake * (proceeds / entries[k] - close[last] / close[first])
        else:
            after = close[first + 1]
            gain[first + 1] += stake * (after / entries[k] - after / close[first])
            gain[last] += stake * (proceeds - close[last]) / close[last - 1]


@compiled
def _average(bounds: Column, close: Column, wanted: Column, held: Column, gain: Column) -> None:
    """From those changes to the size of each symbol's mean bet, and what it earns on each row."""
    for code in range(len(bounds) - 1):
        staked = 0.0
        count = 0.0
        for row in range(bounds[code], bounds[code + 1]):
            if count:
                gain[row] = (gain[row] + staked * (close[row] / close[row - 1] - 1)) / count
            count += held[row]
            staked = staked + wanted[row] if count else 0.0
            wanted[row] = abs(staked) / count if abs(staked) > _RESIDUE else 0.0


@compiled
def _scale(
    turns: Column,
    edges: Column,
    rows: Column,
    codes: Column,
    symbols: int,
    wanted: Column,
    gain: Column,
    max_gross: float,
    returns: Column,
    exposure: Column,
) -> None:
    """A symbol trades only at its own closes, so those that have one share what room is left."""
    wants = np.zeros(symbols)
    scales = np.zeros(symbols)
    all_wanted = 0.0
    gross = 0.0
    positions = 0
    for stamp in range(len(returns)):
        for turn in range(turns[stamp], turns[stamp + 1]):
            earned = 0.0
            asked = 0.0
            for place in range(edges[turn], edges[turn + 1]):
                code = codes[place]
                earned += scales[code] * gain[rows[place]]
                gross -= scales[code] * wants[code]
                all_wanted -= wants[code]
                positions -= wants[code] > 0
                wants[code] = wanted[rows[place]]
                asked += wants[code]
            if not positions:  # rounding must not build up
                gross = all_wanted = 0.0
            all_wanted += asked
            scale = max_gross / all_wanted if all_wanted > max_gross else 1.0
            room = max(max_gross - gross, 0.0)
            if scale * asked > room:
                scale = room / asked
            for place in range(edges[turn], edges[turn + 1]):
                scales[codes[place]] = scale
                positions += wants[codes[place]] > 0
            gross = min(gross + scale * asked, max_gross)
            returns[stamp] += earned * (1 + returns[stamp])
            if returns[stamp] <= -1:
                returns[stamp] = -1
                return
        exposure[stamp] = gross
