"""What a sample of prices says of a table's highs and lows."""

import re
from collections.abc import Mapping

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError

Sample = Mapping[str, Column]

_FEWEST_ROWS = 3
#: So many rows tell a lone high, low or open from a moving average.
_ROWS_FOR_ONE = 5
#: So many show how a column moves.
_ROWS_FOR_STEPS = 20
_SAMPLE_ROWS = 100
#: A settlement may lie outside the day's range, but not by this factor.
_FAR = 1.1
#: Levels that researchers draw around a price. No vendor calls a high or a low so.
_LEVEL = re.compile(
    r"(?i)upper|lower|band|boll|donch|kelt|channel|envelope|target|stop|profit|limit|barrier|pivot"
    r"|support|resist|rolling|forecast|52.?w|涨停|跌停|상한|하한"
    r"|(?<![a-z])(bb[ulh]?|[dk]c[ulh]?|[ul]b|up|dn|down|tp|sl|pt|atr|nav|[rs][1-4])(?![a-z])"
)
#: A quote lies around the last price too.
_QUOTE = re.compile(r"(?i)^(?!.*(hi|lo|max|min)).*(bid|ask|offer)")
#: In a market that never shuts, the close before is much like an open.
_LAGGED = re.compile(r"(?i)close|pre|lag|last|shift|前|昨")


def refuse_contradiction(fields: Mapping[str, Column]) -> None:
    """Raises InputError if most opens or closes lie outside their range, or many far outside."""
    if "high" not in fields or "low" not in fields:
        return
    some = slice(None, None, 1 + len(fields["close"]) // _SAMPLE_ROWS)
    high = fields["high"][some]
    low = fields["low"][some]
    ranged = (low > 0) & (high > low)

    def are_outside(name: str, factor: float, share: float) -> bool:
        price = fields[name][some]
        beyond = (price > high * factor) | (price * factor < low)
        outside = np.count_nonzero(ranged & beyond & (price > 0))
        return bool(outside >= _FEWEST_ROWS and outside > share * np.count_nonzero(ranged))

    def contradicts(name: str) -> bool:
        # Far outside are the rows before a split, or those of one symbol among several.
        return are_outside(name, 1, 0.5) or are_outside(name, _FAR, 0.05)

    for name in ("close", "open"):
        if name not in fields or not contradicts(name):
            continue
        cause = "One of them is adjusted and the other raw, or a column is not what its name says"
        if name == "close" and "adj_close" in fields and not contradicts("adj_close"):
            cause = "Only the close is raw, so name the adjusted one by --map close=COLUMN"
        raise InputError(
            f"on many rows the {name} lies outside the range from low to high. {cause}. "
            "To label the closes alone, give --map open=,high=,low=, and to take the rows as they "
            "are, --map high=COLUMN (fields={...} in Python)"
        )


def lookalikes(known: Sample, unused: Sample, one_symbol: tuple[Sample, Sample]) -> dict[str, str]:
    """The names of the `unused` columns that behave like a high, low or open that is not `known`.

    `one_symbol` has the same columns on consecutive rows of one symbol.
    """
    close = known["close"]
    found: dict[str, str] = {}
    for field, sign in (("high", 1), ("low", -1)):
        reaches = {
            name: reach
            for name, column in unused.items()
            if field not in known
            and (reach := _reach(sign * (column - close)[column > 0], close[column > 0])) < np.inf
            and not _QUOTE.search(name)
            and not is_indicator(name, one_symbol[1][name], one_symbol[0]["close"])
        }
        if reaches:
            nearest = min(reaches, key=reaches.__getitem__)
            found[field] = nearest
    sides = found.keys() | (known.keys() & {"high", "low"})
    if len(sides) == 1 and found:
        (name,) = found.values()
        steps = 2 + 10 / len(close)  # a few rows measure a step poorly
        distance = np.nanmean(np.abs(unused[name] - close))
        if len(close) < _ROWS_FOR_ONE or not distance <= steps * np.nanmean(np.abs(np.diff(close))):
            return {}
    if len(sides) == 2 and "open" not in known:
        high, low = (unused[found[f]] if f in found else known[f] for f in ("high", "low"))
        for name, column in unused.items():
            is_free = name not in found.values() and not _LAGGED.search(name)
            if is_free and _is_open(column, high, low, close):
                found.setdefault("open", name)
    return found


def is_indicator(name: str, column: Column, close: Column) -> bool:
    """Whether a column was plainly computed from the prices, as a band or an average is."""
    if _LEVEL.search(name) or _is_shifted(column, close) or is_running_extreme(column, close):
        return True
    steps, own_steps = _steps(column, close)
    if len(steps) < _ROWS_FOR_STEPS:
        return False
    # A bar's own high keeps its way a little too, and on few rows chance adds to that.
    least = max(0.15 + 3 / len(steps) ** 0.5, _persistence(own_steps) + 0.4)
    return _persistence(steps) > least


def is_running_extreme(column: Column, close: Column) -> bool:
    """The highest or lowest of several bars stays on one side, and rests while the close moves."""
    steps, own_steps = _steps(column, close)
    # Where a price has few ticks to choose from, a bar's own high rests too.
    if len(steps) < _ROWS_FOR_STEPS / 2 or 2 * len(np.unique(close)) <= len(close):
        return False
    crosses = (column > close).any() and (column < close).any()
    share = 0.8 - 1.2 / len(steps) ** 0.5  # lower on few rows, where chance counts for more
    return not crosses and bool(np.count_nonzero(steps) < share * np.count_nonzero(own_steps))


def _steps(column: Column, close: Column) -> tuple[Column, Column]:
    """Of both, on the rows where both have a price."""
    priced = (column > 0) & (close > 0) & np.isfinite(column) & np.isfinite(close)
    return np.diff(column[priced]), np.diff(close[priced])


def _persistence(steps: Column) -> float:
    """Near 1 if each step goes the way of the last, as an average's does. A price's is near 0."""
    signs = np.sign(steps)
    return float(np.mean(signs[1:] * signs[:-1]))


def _reach(beyond: Column, close: Column) -> float:
    """How far a column usually lies beyond the close, if it does so as a high or a low would."""
    priced = close > 0
    rows = np.count_nonzero(priced)
    fits = priced & (beyond >= 0) & (beyond < close / 3)
    # Halted days and misprints fit nothing.
    if rows < _FEWEST_ROWS or np.count_nonzero(fits) < 0.95 * rows or not beyond[fits].any():
        return np.inf
    return float(beyond[fits].mean())


def _is_shifted(column: Column, close: Column) -> bool:
    alike = (column[1:] == close[:-1]) | (column[:-1] == close[1:])
    return bool(np.count_nonzero(alike) >= 0.9 * len(alike) > 0)


def _is_open(column: Column, high: Column, low: Column, close: Column) -> bool:
    """It keeps within the range and, unlike an average, is nearer to the close before."""
    inside = np.count_nonzero((low <= column) & (column <= high))
    if inside < max(_ROWS_FOR_ONE, 0.95 * len(close)):
        return False
    # The newest row may come first.
    before = min(
        np.nansum(np.abs(gaps)) for gaps in (column[1:] - close[:-1], column[:-1] - close[1:])
    )
    return bool(2 * before < np.nansum(np.abs(column - close)))
