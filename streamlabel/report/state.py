"""A study of what a service's state file holds: labels and windows, but no bars."""

from pathlib import Path

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.report.labelled_prices import COLUMNS, NO_DEADLINE, Study, deadlines, only_symbols
from streamlabel.report.prices import Prices
from streamlabel.schema import OUTCOMES, Window
from streamlabel.service.storage.reader import StateReader
from streamlabel.tables.clock import Clock, read_times


def study_state(path: Path, name: str | None, only: list[str]) -> Study:
    """`name` picks a set of rules, where the service ran several; `only` picks symbols."""
    with StateReader(path) as state:
        config = _pick(path, state.configs, name)
        wanted = [column for column in COLUMNS if config.weights or column != "uniqueness"]
        frames = [f[["symbol", *wanted]] for f in state.frames(name=config.name) if len(f)]
        windows = state.open_windows(config.name) + state.censored(config.name)
        expired = state.log.first
    if not frames:
        raise InputError(f"{path} holds no labels yet; {len(windows):,} windows have opened")
    labels = only_symbols(pd.concat(frames, ignore_index=True), only)
    study = _study(config, labels, [w for w in windows if not only or w.symbol in only])
    study.notes.append(f"Read from the state file {path.name}, with the rules that it holds.")
    if expired:
        study.notes.append(f"Its {expired:,} oldest labels have expired, and are not counted.")
    return study


def _pick(path: Path, configs: list[Config], name: str | None) -> Config:
    chosen = [config for config in configs if name in (None, config.name)]
    if len(chosen) != 1:
        names = ", ".join(config.name for config in configs) or "no rules"
        raise ConfigError(f"{path} holds the labels of {names}: pick one set by --name")
    return chosen[0]


def _study(config: Config, frame: pd.DataFrame, windows: list[Window]) -> Study:
    symbols = pd.Index(sorted({*frame["symbol"].unique(), *(w.symbol for w in windows)}))
    labels = {name: frame[name].to_numpy() for name in COLUMNS if name in frame}
    labels["symbol"] = symbols.get_indexer(pd.Index(frame["symbol"]))
    labels["outcome"] = pd.Index(OUTCOMES).get_indexer(pd.Index(frame["outcome"]))
    for name in ("start", "end"):
        counts, clock = read_times(frame[name])
        labels[name] = clock.to_nanoseconds(counts)
    order = np.lexsort((labels["nth"], labels["start"], labels["symbol"]))
    labels = {name: values[order] for name, values in labels.items()}

    prices = _known_prices(symbols, labels, windows)
    labels["first"] = prices.rows_at(labels["symbol"], labels["start"])
    labels["last"] = prices.rows_at(labels["symbol"], labels["end"])
    # The path has a point for every bar only if every bar opened a window.
    complete = (labels["last"] - labels["first"] == labels["bars"]) & (config.events == "every_bar")
    due = np.where(complete, deadlines(config, prices, labels, {}), NO_DEADLINE)
    labels["deadline"] = np.where(
        labels["outcome"] == OUTCOMES.index("timeout"), labels["last"], due
    )
    return Study(config, prices, labels, windows)


def _known_prices(
    symbols: "pd.Index[str]", labels: dict[str, Column], windows: list[Window]
) -> Prices:
    """A point for each stamp: an entry, which is that bar's close, or failing that an exit."""
    unlabelled = symbols.get_indexer(pd.Index([window.symbol for window in windows]))
    starts = np.array([window.start for window in windows], np.int64)
    codes = np.concatenate([labels["symbol"], unlabelled, labels["symbol"]])
    time = np.concatenate([labels["start"], starts, labels["end"]])
    price = np.concatenate([labels["entry"], [window.entry for window in windows], labels["exit"]])
    order = np.lexsort((time, codes))
    fresh = np.append(True, (np.diff(codes[order]) != 0) | (np.diff(time[order]) != 0))
    codes, time, price = (values[order[fresh]] for values in (codes, time, price))
    bounds = np.searchsorted(codes, np.arange(len(symbols) + 1))
    return Prices(symbols.tolist(), bounds, time, Clock(), price, price, price, price)
