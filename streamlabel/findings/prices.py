"""Which bars look odd beside their neighbours. Misprints and pauses are the engine's verdicts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.batch import bar_values
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.kernel.rules.clock import LONG_PAUSE_DAYS
from streamlabel.names import OHLCV, PRICES
from streamlabel.schema import HOLE_FLAGS, TERMS
from streamlabel.splits import NIGHT, POSSIBLE_SPLIT, moved_overnight
from streamlabel.times import DAY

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


class Cases(NamedTuple):
    kind: str
    rows: Column
    #: For each of the rows, the price to show and, for a print, its factor from the nearer close.
    prices: Column
    factors: Column | None = None


def odd_bars(bars: BarColumns, config: Config, raw: Column) -> Iterator[Cases]:
    """For bars that count, by symbol then time. `raw` says which symbols have raw prices.

    The rules must have the settings of `NO_WINDOWS`.
    """
    assert bars.codes is not None
    fields = bars.fields
    close = fields["close"]

    def cases(kind: str, rows: Column) -> Cases:
        return Cases(kind, rows, close[rows])

    ends = np.unique(bars.codes.searchsorted(np.arange(len(bars.symbols)), "right")) - 1
    # The close before, in each bar's own terms. A symbol's first bar has none, nor has a bar
    # whose step the engine has dealt with.
    before = np.roll(close, 1)
    before[(ends + 1) % len(close)] = np.nan
    verdicts = {name: fields.get(name, close) for name in PRICES}
    verdicts["suspect"] = verdicts["long_pause"] = np.zeros(len(close), bool)
    if _may_concern_the_engine(bars, config, verdicts, before):
        # The bars have been admitted once. Numbered, none can be taken for a repeat.
        kept = {name: own for name, own in fields.items() if name not in TERMS}
        numbered = replace(bars, fields=kept | {"seq": np.arange(len(bars))})
        verdicts = bar_values(numbered, config).fields
        before *= verdicts["factor"]
        for doubted in _doubted(fields, verdicts, ends):
            before[np.append(doubted.rows, doubted.rows + 1) % len(close)] = np.nan
            yield doubted
        yield cases("long_pause", np.flatnonzero(verdicts["long_pause"]))

    top, bottom = verdicts["high"], verdicts["low"]
    if "volume" in fields and (untraded := fields["volume"] == 0).any():
        rows = np.flatnonzero(untraded & (top == before) & (bottom == before))
        starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
        yield cases("flat_bars", rows[starts[np.diff(starts, append=len(rows)) >= _FLAT_BARS]])
    if config.returns == "difference":  # ratios of such prices mean nothing
        return
    if "low" in fields and top is not fields.get("high", top):
        rows = np.flatnonzero((top > fields["high"]) | (bottom < fields["low"]))
        beyond = np.maximum(top[rows] / fields["high"][rows], fields["low"][rows] / bottom[rows])
        yield cases("outside_range", rows[beyond > _RANGE_SLACK])

    # The next bar alone rules out nearly all prints, which spares them the rest.
    after = close[1:]
    beyond = np.fmax(top[:-1] - after, after - bottom[:-1])
    rows = np.flatnonzero(~(beyond <= _FAR_MOVES * (top[1:] - bottom[1:])))  # NaN outside a session
    if len(rows := rows[beyond[rows] > _FAR_SHARE * after[rows]]):
        yield (prints := _far_prints(rows, bars.codes, verdicts, close, before))
        before[np.append(prints.rows, prints.rows + 1)] = np.nan
    change = close / before
    if not len(rows := np.flatnonzero((change > POSSIBLE_SPLIT) | (change < 1 / POSSIBLE_SPLIT))):
        return
    opening = fields.get("open", close)[rows]
    pause = (fields["time"][rows] - fields["time"][rows - 1]) * float(bars.tick)
    step = before[rows], opening, close[rows]
    is_raw = raw[bars.codes[rows]] & moved_overnight(POSSIBLE_SPLIT, pause, *step)
    yield cases("raw_prices", rows[is_raw])
    is_large = moved_overnight(_LARGE_MOVE, NIGHT, *step) | verdicts["suspect"][rows]
    for flags in verdicts["long_pause"], *(fields[name] for name in HOLE_FLAGS if name in fields):
        is_large &= ~(flags[rows] > 0)
    yield cases("large_move", rows[is_large & ~is_raw])


def _may_concern_the_engine(
    bars: BarColumns, config: Config, prices: dict[str, Column], before: Column
) -> bool:
    """False if it would take every bar as it stands. Asking it costs as much as all the rest."""
    high, low = prices["high"], prices["low"]
    return bool(
        config.session
        or not bars.fields.keys() <= {"time", "seq", *OHLCV, *TERMS}
        or not all(((low <= prices[n]) & (prices[n] <= high)).all() for n in ("open", "close"))
        or np.diff(bars.fields["time"]).max(initial=0) > LONG_PAUSE_DAYS * DAY
        or (np.fmax(high, before) > (config.misprint or np.inf) * np.fmin(low, before)).any()
    )


def _doubted(
    fields: dict[str, Column], verdicts: dict[str, Column], ends: Column
) -> Iterator[Cases]:
    """Each with its price that lies farthest from a neighbour's close."""
    misprints, waiting = np.flatnonzero(verdicts["misprint"]), ends[verdicts["suspect"][ends]]
    for kind, rows, neighbour in (("misprint", misprints, 1), ("far_last_bar", waiting, -1)):
        given = np.array([fields[name][rows] for name in PRICES if name in fields])
        distances = np.nan_to_num(np.abs(np.log(given / fields["close"][rows + neighbour])))
        yield Cases(kind, rows, np.choose(distances.argmax(axis=0), given))


def _far_prints(
    rows: Column, codes: Column, prices: dict[str, Column], close: Column, before: Column
) -> Cases:
    """Among these rows."""
    top, bottom = prices["high"], prices["low"]
    rows = rows[before[rows + 1] == close[rows]]  # the next bar is its symbol's, on the same basis
    closes = np.where(np.isnan(before[rows]), prices["open"][rows], before[rows]), close[rows + 1]
    upper, lower = np.maximum(*closes), np.minimum(*closes)
    above, below = top[rows] - upper, lower - bottom[rows]
    distance = np.maximum(above, below)
    far = np.flatnonzero(distance > _FAR_SHARE * close[rows + 1])
    for offset in sorted({*range(-_NEAR_BARS, _NEAR_BARS + 1)} - {0}, key=abs):
        if not len(far):
            break
        near = (rows[far] + offset).clip(0, len(close) - 1)
        step = 0 if offset == 1 else np.abs(close[near] - before[near])
        move = np.fmax(top[near] - bottom[near], step)
        is_neighbour = (codes[near] == codes[rows[far]]) & (near == rows[far] + offset)
        far = far[~(is_neighbour & (distance[far] <= _FAR_MOVES * move))]
    shown = np.where(above > below, top[rows], bottom[rows])
    factors = np.maximum(top[rows] / upper, lower / bottom[rows])
    return Cases("far_print", rows[far], shown[far], factors[far])
