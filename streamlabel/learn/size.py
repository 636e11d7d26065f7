"""How much to trade."""

from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import ConfigError, InputError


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


def _entry_and_stop(window: Any) -> tuple[Any, Any]:
    try:
        return window.entry, np.where(window.side > 0, window.lower, window.upper)
    except AttributeError:
        raise InputError(
            "give a stop price, or a window or labels with side, entry, upper and lower"
        ) from None
