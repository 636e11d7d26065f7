"""The labels, windows and bars that a service's state file holds."""

from pathlib import Path

import numpy as np
import pandas as pd

from streamlabel.charts.paths import NO_DEADLINE, as_columns, place_logged
from streamlabel.config import Config
from streamlabel.engine.checks import why_no_labels
from streamlabel.engine.columns import BarColumns, Column, fields_under
from streamlabel.errors import ConfigError, InputError
from streamlabel.report.labelled_prices import (
    COLUMNS,
    WINDOW_COLUMNS,
    LabelledPrices,
    only_symbols,
    take,
)
from streamlabel.report.market_clock import MarketClock
from streamlabel.schema import MISSING, OUTCOMES, REASONS, Window
from streamlabel.service.storage.reader import StateReader
from streamlabel.tables.clock import FrameClock, read_times


def read_state(path: Path, name: str | None, only: list[str], zone: str | None) -> LabelledPrices:
    """`name` picks a set of rules, where the service ran several; `only` picks symbols."""
    with StateReader(path) as state:
        config = _pick(path, state.configs, name)
        wanted = ["symbol", *(column for column in COLUMNS if column in fields_under(config))]
        frames = [frame[wanted] for frame in state.frames(name=config.name) if len(frame)]
        windows = state.open_windows(config.name) + state.censored(config.name)
        if not frames:
            empty = sum(window.reason == "empty" for window in windows)
            cause = why_no_labels(config, 0, 0, empty) or f"{len(windows):,} windows have opened"
            raise InputError(f"{path} holds no labels yet: {cause}")
        frame = only_symbols(pd.concat(frames, ignore_index=True), only)
        windows = [window for window in windows if not only or window.symbol in only]
        symbols = pd.Index(sorted({*frame["symbol"].unique(), *(w.symbol for w in windows)}))
        bars = _retained_bars(state, symbols)
        expired = state.log.first
        has_all_bars = not (expired or state.expired_bars)

    labels = _label_columns(frame, symbols)
    unlabelled = _window_columns(windows, symbols)
    points = _points_before(bars, labels, unlabelled, len(symbols))
    prices = place_logged(labels, _joined([points, bars], symbols), config)
    unlabelled["first"] = prices.rows_at(unlabelled["symbol"], unlabelled["start"])
    # Points are too sparse to count bars on, and what came before the bars is long past.
    on_points = labels["start"] < _first_stamps(bars, len(symbols))[labels["symbol"]]
    labels["complete"] |= on_points
    labels["deadline"][on_points & (labels["deadline"] != labels["last"])] = NO_DEADLINE

    clock = MarketClock(FrameClock(), prices, config, zone)
    labelled = LabelledPrices(config, prices, clock, labels, unlabelled)
    if has_all_bars and not len(points["time"]):
        labelled.bars = _joined([bars], symbols)
    labelled.source.is_state_file = True
    labelled.notes.append(f"Read from the state file {path.name}, with the rules that it holds.")
    if expired:
        labelled.notes.append(f"Its {expired:,} oldest labels have expired, and are not counted.")
    if on_points.any():
        labelled.notes.append(f"It no longer holds the bars of {on_points.sum():,} labels.")
    return labelled


def _pick(path: Path, configs: list[Config], name: str | None) -> Config:
    chosen = [config for config in configs if name in (None, config.name)]
    if len(chosen) != 1:
        names = ", ".join(config.name for config in configs) or "no rules"
        raise ConfigError(f"{path} holds the labels of {names}: pick one set by --name")
    return chosen[0]


def _retained_bars(state: StateReader, symbols: "pd.Index[str]") -> dict[str, Column]:
    """Their fields, and the code of each one's `symbol`."""
    codes = {symbol: code for code, symbol in enumerate(symbols)}
    empty = np.empty(0, np.int64)
    pieces = [{"symbol": empty, "time": empty, "close": np.empty(0)}]
    for chunk in state.bars():
        if own := [bar for bar in chunk if bar.symbol in codes]:
            names = [bar.symbol for bar in own]
            columns = BarColumns.from_bars(own, names, [int(bar.time) for bar in own])
            pieces.append({"symbol": np.array([codes[name] for name in names]), **columns.fields})
    return _stacked(pieces)


def _stacked(pieces: list[dict[str, Column]]) -> dict[str, Column]:
    """A field that a piece lacks is absent there."""
    types = {name: values.dtype for piece in pieces for name, values in piece.items()}
    stacked = {}
    for name, dtype in types.items():
        absent = np.nan if dtype.kind == "f" else MISSING
        parts = [p[name] if name in p else np.full(len(p["time"]), absent) for p in pieces]
        stacked[name] = np.concatenate(parts)
    return stacked


def _joined(pieces: list[dict[str, Column]], symbols: "pd.Index[str]") -> BarColumns:
    fields = _stacked(pieces)
    codes = fields.pop("symbol")
    return BarColumns(symbols.tolist(), codes, fields)


def _label_columns(frame: pd.DataFrame, symbols: "pd.Index[str]") -> dict[str, Column]:
    labels = {name: frame[name].to_numpy() for name in frame.columns}
    labels["symbol"] = symbols.get_indexer(pd.Index(frame["symbol"]))
    labels["outcome"] = pd.Index(OUTCOMES).get_indexer(pd.Index(frame["outcome"]))
    for name in ("start", "end", "known"):
        counts, clock = read_times(frame[name])
        labels[name] = clock.to_nanoseconds(counts)
    return take(labels, np.lexsort((labels["nth"], labels["start"], labels["symbol"])))


def _window_columns(windows: list[Window], symbols: "pd.Index[str]") -> dict[str, Column]:
    fields = as_columns(windows)
    columns = {name: fields[name] for name in WINDOW_COLUMNS}
    columns["symbol"] = symbols.get_indexer(pd.Index([window.symbol for window in windows]))
    times = [w.start if w.signal_time is None else w.signal_time for w in windows]
    columns["time"] = np.array(times, np.int64)
    reasons = [REASONS.index(window.reason or "open") for window in windows]
    columns["reason"] = np.array(reasons, np.int8)
    return take(columns, np.lexsort((columns["start"], columns["symbol"])))


def _first_stamps(bars: dict[str, Column], symbols: int) -> Column:
    first = np.full(symbols, np.iinfo(np.int64).max)
    np.minimum.at(first, bars["symbol"], bars["time"])
    return first


def _points_before(
    bars: dict[str, Column], labels: dict[str, Column], windows: dict[str, Column], symbols: int
) -> dict[str, Column]:
    """In place of bars that have expired, a price for each stamp: an entry, or else an exit."""
    points = {
        "symbol": np.concatenate([labels["symbol"], windows["symbol"], labels["symbol"]]),
        "time": np.concatenate([labels["start"], windows["start"], labels["end"]]),
        "close": np.concatenate([labels["entry"], windows["entry"], labels["exit"]]),
    }
    is_early = points["time"] < _first_stamps(bars, symbols)[points["symbol"]]
    points = take(points, is_early & ~np.isnan(points["close"]))
    places = np.column_stack([points["symbol"], points["time"]])
    return take(points, np.unique(places, axis=0, return_index=True)[1])
