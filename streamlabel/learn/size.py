"""How much to trade."""

import math
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import ConfigError, InputError
from streamlabel.learn.label_rows import columns_of


def position_size(
    capital: Any,
    entry: Any,
    stop: Any = None,
    *,
    risk: Any = 0.02,
    max_leverage: float | None = None,
) -> Any:
    """The units that lose the share `risk` of `capital` at the stop; negative for a short.

    `entry` and `stop` are prices. Without `stop`, `entry` is a window, label, prediction or table
    of labels, and its own stop barrier is used. `max_leverage` caps the position's value at that
    multiple of `capital`. Prices, `capital` and `risk` may be columns.
    """
    if not np.all(np.greater_equal(risk, 0) & np.less_equal(risk, 1)):
        raise ConfigError("risk: must be a share of capital from 0 to 1, such as 0.02 for 2%")
    if max_leverage is not None and not max_leverage > 0:
        raise ConfigError(f"max_leverage: must be above 0, not {max_leverage}")
    if not np.all(np.isfinite(capital) & (np.asarray(capital) >= 0)):
        raise InputError("capital must be a finite number, 0 or above")
    if stop is None:
        entry, stop = _entry_and_stop(entry)
    elif hasattr(entry, "entry"):
        raise InputError("a window brings its own stop: pass risk= by name, or give two prices")
    distance = np.subtract(entry, stop, dtype=np.float64)
    if not np.all(np.isfinite(distance) & (distance != 0)):
        raise InputError("the stop is off, missing or equal to the entry, so it sets no size")
    units = np.multiply(capital, risk) / distance
    if max_leverage is not None:
        units = units / np.maximum(np.abs(entry / distance) * risk / max_leverage, 1)
    return units if isinstance(units, pd.Series | np.ndarray) else float(units)


def bet_size(
    probability: Any, side: Any = 1, *, payoff: Any = 1, classes: int = 2, step: float = 0
) -> Any:
    """The share of a full position, from 0 to 1 times `side`, that a model's confidence warrants.

    It is 2 N(z) - 1, where z = (p - b) / sqrt(p (1 - p)), and the bet breaks even at
    b = 1 / (1 + payoff). A probability that is no better than that gives 0. A missing one gives
    NaN, which is no bet to `backtest`. A pandas column gives one like it, and any other an array.

    Args:
        probability: that the bet is right, such as a meta-model's. A number or a column.
        side: +1 for long and -1 for short. A number or a column. Leave it out for sizes that
            multiply a label's `ret`, as in `backtest`: `ret` already counts the side.
        payoff: the gain of a win over the loss of a loss, such as `profit / stop`. A number or a
            column.
        classes: how many the model chose from, for a bet that need only beat chance: b is then
            1 / classes. Give this or `payoff`.
        step: sizes are rounded to multiples of this, so that small changes cause no trades.

    Example:
        >>> bet_size(0.8, side=-1, step=0.25)
        -0.5
        >>> bet_size([0.25, 0.45], payoff=3).round(2).tolist()
        [0.0, 0.31]
    """
    if not isinstance(classes, int | np.integer) or classes < 2:
        raise ConfigError(f"classes: must be a whole number, 2 or more, not {classes!r:.40}")
    if not 0 <= step <= 1:
        raise ConfigError(f"step: must be from 0 to 1, not {step}")
    chance = np.asarray(probability, np.float64)
    if chance.ndim > 1 or ((chance < 0) | (chance > 1)).any():
        raise InputError("a probability is from 0 to 1, and there is one for each bet")
    odds = np.asarray(payoff, np.float64)
    if not np.all(np.isfinite(odds) & (odds > 0)):
        raise ConfigError("payoff: must be a finite number above 0, such as profit / stop")
    if odds.ndim > 1 or (odds.ndim and chance.ndim and len(odds) != len(chance)):
        raise InputError("payoff: give one number, or one for each bet")
    if classes != 2 and (odds != 1).any():
        raise ConfigError("payoff and classes each set where a bet breaks even: give only one")
    break_even = 1 / (1 + odds) if classes == 2 else 1 / classes
    with np.errstate(divide="ignore"):
        z = np.maximum((chance - break_even) / np.sqrt(chance * (1 - chance)), 0)
    sizes = np.vectorize(math.erf, [float])(z / math.sqrt(2))
    if step:
        sizes = np.minimum(np.round(sizes / step) * step, 1)
    sizes = sizes * np.sign(np.asarray(side, np.float64))
    if isinstance(probability, pd.Series):
        return pd.Series(sizes, probability.index)
    return sizes if sizes.ndim else float(sizes)


def _entry_and_stop(window: Any) -> tuple[Any, Any]:
    if hasattr(window, "__arrow_c_stream__") and not isinstance(window, pd.Series):
        window = columns_of(window, ("entry", "side", "upper", "lower"))
    try:
        entry = window.entry
        stop = np.where(window.side > 0, window.lower, window.upper)
    except AttributeError:
        raise InputError(
            "give a stop price, or a window or labels with side, entry, upper and lower"
        ) from None
    if np.any(pd.isna(entry)):
        raise InputError(
            'a window has no entry price yet, as under entry="next_open" until the next bar. Give '
            "the price that you expect and its stop, price * (1 - side * stop * volatility)"
        )
    return entry, stop
