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
    risk: float = 0.02,
    max_leverage: float | None = None,
) -> Any:
    """The units that lose the share `risk` of `capital` at the stop; negative for a short.

    `entry` and `stop` are prices, or columns of them. Without `stop`, `entry` is a window, label,
    prediction or table of labels, and its own stop barrier is used. `max_leverage` caps the
    position's value at that multiple of `capital`.
    """
    if not 0 < risk <= 1:
        raise ConfigError(f"risk: must be a share of capital above 0 and up to 1, not {risk}")
    if max_leverage is not None and not max_leverage > 0:
        raise ConfigError(f"max_leverage: must be above 0, not {max_leverage}")
    if not np.all(np.isfinite(capital) & (np.asarray(capital) >= 0)):
        raise InputError("capital must be a finite number, 0 or above")
    if stop is None:
        entry, stop = _entry_and_stop(entry)
    distance = np.subtract(entry, stop)
    if not np.all(np.isfinite(distance) & (distance != 0)):
        raise InputError("the stop is off, missing or equal to the entry, so it sets no size")
    units = np.multiply(capital, risk) / distance
    if max_leverage is not None:
        units = units / np.maximum(risk * np.abs(entry / distance) / max_leverage, 1)
    return units if isinstance(units, pd.Series | np.ndarray) else float(units)


def _entry_and_stop(window: Any) -> tuple[Any, Any]:
    try:
        return window.entry, np.where(window.side > 0, window.lower, window.upper)
    except AttributeError:
        raise InputError(
            "give a stop price, or a window or labels with side, entry, upper and lower"
        ) from None
