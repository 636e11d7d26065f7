"""Reads snapshots of format 1, whose words had fixed places.

A symbol: `SLSY`, the format, a CRC-32 of its rules and one of the rest; the words of `_LAYOUT`;
then MessagePack of its windows' features by start and nth, if any. A labeler: an envelope around
MessagePack of the settings and of each symbol's snapshot by name.
"""

import struct
import zlib
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np

from streamlabel.config import Config
from streamlabel.engine import snapshot
from streamlabel.engine.features import HeldFeatures
from streamlabel.engine.snapshot import LABELER, SYMBOL, Layout, Packed
from streamlabel.errors import StateError
from streamlabel.kernel.layout import KeptState, WindowRecord
from streamlabel.schema import MISSING, Features
from streamlabel.times import DAY, duration_nanoseconds

# By today's names.
_STATE = """
    time seq close open high low volume split dividend side profit stop horizon_bars horizon_time
    bars newest_start sharing_start moments.seen live remembered estimate moments.mean
    moments.spread moments.weight moments.weight_squares range_sum range_rest rise fall
    share share_rest gain gain_rest
"""
_WINDOW = """
    number start nth side last_bar last_time entry upper lower volatility profit stop
    share share_rest gain gain_rest
"""
_LAYOUT: Layout = {"state": _STATE.split(), "windows": _WINDOW.split(), "past": ["time", "value"]}
#: Settings that format 1 had no way to differ in.
_ADDED_SINCE = {"entry", "trail", "excursions", "indicators", "session", "interval", "every"}
_LATEST_BAR = (MISSING, 0)


def load_labeler(data: bytes) -> tuple[Config, dict[str, Packed], list[dict[str, Any]]]:
    body = LABELER.unseal(data)
    try:
        settings, symbols = msgspec.msgpack.decode(
            body, type=tuple[dict[str, Any], dict[str, bytes]]
        )
        config = Config.from_stored(settings)
    except (msgspec.DecodeError, ValueError) as error:
        raise LABELER.damaged(error) from None
    return config, {name: load_symbol(own, config) for name, own in symbols.items()}, []


def load_symbol(data: bytes, config: Config) -> Packed:
    body = SYMBOL.unseal(bytes(data[:8]) + bytes(data[12:]))
    if int.from_bytes(data[8:12], "little") not in _rules_checksums(config):
        raise StateError("the snapshot was made under other settings")
    if isinstance(config.horizon, timedelta) and config.deadline != "next_bar":
        raise StateError('the snapshot was made under other settings: deadline = "next_bar"')
    if config.model_dump(include=_ADDED_SINCE, exclude_defaults=True) or config.tie == "path":
        raise StateError("the snapshot was made under other settings")
    try:
        stored, size = _split(body)
        kind = dict[tuple[int, int], Features]
        features = msgspec.msgpack.decode(body[size:], type=kind) if body[size:] else {}
    except (ValueError, OverflowError, msgspec.DecodeError) as error:
        raise SYMBOL.damaged(error) from None

    tables = snapshot.rearrange(stored, _LAYOUT, config)
    state = tables["state"].view(KeptState.dtype)[0, 0]
    whole = np.zeros((len(tables["windows"]), WindowRecord.words()), np.int64)
    in_use = whole[:, : tables["windows"].shape[1]]
    in_use[:] = tables["windows"]
    tables["windows"] = in_use
    windows = whole.view(WindowRecord.dtype)[:, 0]
    windows["signal_time"] = windows["start"]
    windows["profit_price"] = windows["stop_price"] = np.nan
    state["previous_time"] = state["time"] - 1
    state["seen"] = state["bars"]
    windows["ordinal"] = windows["number"]
    if len(windows) and (steps := int(state["bars"] - 1 - windows["number"][0])):
        # It kept no steps. The longest is at least the mean of those in its oldest window.
        state["longest_step"] = (int(state["time"]) - int(windows["start"][0])) // steps
    bars, duration = stored["state"][0, 12:14].tolist()
    state["horizon"] = -duration if duration > 0 else bars

    held = HeldFeatures()
    if _LATEST_BAR in features:
        held.bars[int(state["seen"]) - 1] = features[_LATEST_BAR]
    by_window = held.bars
    keys = windows["ordinal"]
    if config.events == "signal":  # a bar may have several windows, each with its own features
        by_window = held.signals
        keys = windows["signal"] = np.arange(1, len(windows) + 1)
        state["signals"] = len(windows)
    for key, place in zip(keys.tolist(), windows[["start", "nth"]].tolist(), strict=True):
        if place in features:
            by_window[key] = features[place]
    return Packed(snapshot.join(tables), held if features else None)


def _split(body: memoryview) -> tuple[snapshot.Tables, int]:
    """The parts, and their size."""
    state = np.frombuffer(body, np.int64, len(_LAYOUT["state"]))
    tables = {"state": state.reshape(1, -1)}
    size = state.nbytes
    for part, counter in (("windows", "live"), ("past", "remembered")):
        rows = int(state[_LAYOUT["state"].index(counter)])
        if rows < 0:
            raise ValueError("a count is out of range")
        width = len(_LAYOUT[part])
        tables[part] = np.frombuffer(body, np.int64, rows * width, size).reshape(rows, width)
        size += tables[part].nbytes
    return tables, size


def _rules_checksums(config: Config) -> list[int]:
    """What format 1 would have stored for these settings."""
    horizon = config.horizon
    is_fixed = isinstance(config.volatility, float)
    estimator = (
        3 if is_fixed else ["ewm", "afml", "atr", config.volatility].index(config.volatility)
    )
    before_timeout = (
        estimator,
        ["simple", "log", "difference"].index(config.returns),
        ["every_bar", "cusum", "signal"].index(config.events),
        0 if isinstance(horizon, timedelta) else horizon,
        duration_nanoseconds(horizon) if isinstance(horizon, timedelta) else 0,
        config.warmup,
        int(config.span or 0),
        DAY,
        duration_nanoseconds(config.max_idle) + 1 if config.max_idle else 0,
        config.touch == "close",
        config.tie == "profit",
    )
    after_timeout = (
        config.weights,
        config.profit,
        config.stop,
        config.volatility if is_fixed else 0.0,
        config.alpha,
        config.min_volatility,
        config.threshold,
        config.cusum,
        config.cost,
    )
    # With both barriers off, a timeout did not yet take its sign by default.
    timeouts = [config.timeout == "sign"] if config.profit or config.stop else [False, True]
    return [zlib.crc32(struct.pack("<13q8d", *before_timeout, t, *after_timeout)) for t in timeouts]
