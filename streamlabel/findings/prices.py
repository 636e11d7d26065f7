"""Which bars look odd beside their neighbours. Misprints and pauses are the engine's verdicts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.batch import bar_values
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.names import PRICES
from streamlabel.schema import HOLE_FLAGS, TERMS
from streamlabel.splits import NIGHT, POSSIBLE_SPLIT, moved_overnight

#: No rule here looks more bars ahead or back than this.
REACH = 16
#: A far print is so many times the widest move near it, and so much of the price, from both closes.
_FAR_MOVES = 10
_NEAR_BARS = 10
_FAR_SHARE = 0.02
#: Two for one, less an ordinary night's move.
_LARGE_MOVE = 1.9
_FLAT_BARS = 10
#: Vendors round, and a settlement may lie just outside what was traded.
_RANGE_SLACK = 1.01
#: The engine's verdicts on bars do not depend on these settings.
NO_WINDOWS: dict[str, Any] = {"volatility": 0.01, "min_volatility": 0, "events": "every_bar"}
NO_WINDOWS |= {"every": None, "indicators": (), "weights": False}

#: A kind, the rows of its cases, and a column with the price to show for each row.
Cases = tuple[str, Column, Column]


def odd_bars(bars: BarColumns, config: Config, raw: Column) -> Iterator[Cases]:
    """For bars that count, by symbol then time. `raw` says which symbols have raw prices.

    The rules must have the settings of `NO_WINDOWS`.
    """
    assert bars.codes is not None
    fields = bars.fields
    # The bars have been admitted once. Numbered, none can be taken for a repeat.
    kept = {name: own for name, own in fields.items() if name not in TERMS}
    numbered = replace(bars, fields=kept | {"seq": np.arange(len(bars))})
    judged = bar_values(numbered, config)
    verdicts = judged.fields
    close = fields["close"]
    ends = np.unique(judged.bounds)[1:] - 1
    doubted = np.union1d(np.flatnonzero(verdicts["misprint"]), ends[verdicts["suspect"][ends]])
    is_misprint = verdicts["misprint"][doubted]
    given = np.array([fields[name][doubted] for name in PRICES if name in fields])
    farthest = np.empty(len(close))
    distances = np.nan_to_num(np.abs(np.log(given / close[doubted + np.where(is_misprint, 1, -1)])))
    farthest[doubted] = np.choose(distances.argmax(axis=0), given)
    yield "misprint", doubted[is_misprint], farthest
    yield "far_last_bar", doubted[~is_misprint], farthest
    yield "long_pause", np.flatnonzero(verdicts["long_pause"]), close

    # The close before, in each bar's own terms. A symbol's first bar has none, nor has a bar
    # whose step the engine has dealt with.
    before = np.roll(close, 1) * verdicts["factor"]
    before[np.concatenate([ends + 1, doubted, doubted + 1]) % len(close)] = np.nan
    top, bottom = verdicts["high"], verdicts["low"]
    if "volume" in fields and (untraded := fields["volume"] == 0).any():
        rows = np.flatnonzero(untraded & (top == before) & (bottom == before))
        starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
        yield "flat_bars", rows[starts[np.diff(starts, append=len(rows)) >= _FLAT_BARS]], close
    if config.returns == "difference":  # ratios of such prices mean nothing
        return
    if "high" in fields and "low" in fields:
        rows = np.flatnonzero((top > fields["high"]) | (bottom < fields["low"]))
        beyond = np.maximum(top[rows] / fields["high"][rows], fields["low"][rows] / bottom[rows])
        yield "outside_range", rows[beyond > _RANGE_SLACK], close

    prints, prices = _far_prints(bars.codes, verdicts, close, before)
    yield "far_print", prints, prices
    before[np.append(prints, prints + 1)] = np.nan
    change = close / before
    rows = np.flatnonzero((change > POSSIBLE_SPLIT) | (change < 1 / POSSIBLE_SPLIT))
    opening = fields.get("open", close)[rows]
    pause = (fields["time"][rows] - fields["time"][rows - 1]) * float(bars.tick)
    step = before[rows], opening, close[rows]
    is_raw = raw[bars.codes[rows]] & moved_overnight(POSSIBLE_SPLIT, pause, *step)
    yield "raw_prices", rows[is_raw], close
    is_large = moved_overnight(_LARGE_MOVE, NIGHT, *step) & ~is_raw
    for holes in verdicts["long_pause"], *(fields[name] for name in HOLE_FLAGS if name in fields):
        is_large &= ~(holes[rows] > 0)
    yield "large_move", rows[is_large], close


def _far_prints(
    codes: Column, verdicts: dict[str, Column], close: Column, before: Column
) -> tuple[Column, Column]:
    top, bottom = verdicts["high"], verdicts["low"]
    after = close[1:]
    # The next bar alone rules out nearly all, which spares them the rest.
    least = np.fmax(_FAR_MOVES * (top[1:] - bottom[1:]), _FAR_SHARE * after)
    rows = np.flatnonzero((top[:-1] - after > least) | (after - bottom[:-1] > least))
    rows = rows[before[rows + 1] == close[rows]]  # the next bar is its symbol's, on the same basis
    first = np.where(np.isnan(before[rows]), verdicts["open"][rows], before[rows])
    above = top[rows] - np.maximum(first, after[rows])
    below = np.minimum(first, after[rows]) - bottom[rows]
    prices = np.empty(len(close))
    prices[rows] = np.where(above > below, top[rows], bottom[rows])
    distance = np.maximum(above, below)
    is_far = distance > _FAR_SHARE * after[rows]
    for offset in sorted({*range(-_NEAR_BARS, _NEAR_BARS + 1)} - {0}, key=abs):
        if not is_far.any():
            break
        rows, distance = rows[is_far], distance[is_far]
        near = (rows + offset).clip(0, len(close) - 1)
        step = 0 if offset == 1 else np.abs(close[near] - before[near])
        move = np.fmax(top[near] - bottom[near], step)
        is_far = (
            ~(distance <= _FAR_MOVES * move)
            | (codes[near] != codes[rows])
            | (near != rows + offset)
        )
    return rows[is_far], prices
