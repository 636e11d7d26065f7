"""Which columns a table of labels has, and how the engine's columns become one."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.config import Config
from streamlabel.engine.columns import Column, LabelColumns
from streamlabel.errors import ConfigError
from streamlabel.schema import (
    ALL_OUTCOMES,
    BAR,
    EXTRA_COLUMNS,
    FEATURE_COLUMNS,
    LABEL,
    LABEL_COLUMNS,
    OUTCOMES,
    REASONS,
)
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.table import Table

_KNOWN = (*LABEL_COLUMNS, *EXTRA_COLUMNS, "row")
#: The words that the engine's numbers stand for, by the kind of field.
_WORDS: dict[str, tuple[str, ...]] = {
    "outcome": OUTCOMES,
    "any outcome": ALL_OUTCOMES,
    "reason": REASONS,
}
_CATEGORIES = {kind: pd.CategoricalDtype(list(words)) for kind, words in _WORDS.items()}
#: pandas has it from version 3.
_from_blocks = getattr(getattr(pd.api, "internals", None), "create_dataframe_from_blocks", None)


def as_names(names: Iterable[str] | None) -> list[str]:
    if callable(names):
        raise ConfigError(
            "features: only label and a learner take a function; here, compute its columns first, "
            "and name them"
        )
    if isinstance(names, str):
        return [names]
    unique = [] if names is None else dict.fromkeys(names)
    # NumPy's own strings would show as such in messages.
    return [str(name) if isinstance(name, np.str_) else name for name in unique]


def choose_columns(
    config: Config,
    columns: Iterable[str] | None,
    features: list[str],
    *,
    needs_known: bool = False,
    has_costs: bool = False,
    has_signals: bool = False,
    unresolved: bool = False,
) -> list[str]:
    """The label's own columns after `symbol`, then the indicators. `features` is not one of them.

    `needs_known` says that bars or signals bring horizons that are durations, or that a bar had to
    wait as a possible misprint; `has_costs` that they bring costs; `has_signals` that there is a
    table of signals, and `unresolved` that some rows will not be labels.
    """
    if columns is None:
        chosen = list(LABEL_COLUMNS)
        if config.has_deadlines or needs_known:
            chosen.append("known")
        if config.cost or has_costs:
            chosen += ["meta", "net"]
        elif config.takes_signals:
            chosen.append("meta")
        for setting in ("weights", "excursions"):
            if getattr(config, setting):
                chosen += [name for name in EXTRA_COLUMNS if LABEL[name].needs == setting]
        if has_signals:
            chosen.append("signal_time")
    else:
        chosen = list(dict.fromkeys(["symbol", "start", *as_names(columns)]))
    added = config.indicator_names
    if unresolved:
        added = ["outcome", "reason", *added]
    chosen = list(dict.fromkeys([*chosen, *added]))
    for name in chosen:
        if name not in (*_KNOWN, *added, "features"):
            raise ConfigError(f"columns: there is no {name!r}; choose from {', '.join(_KNOWN)}")
    refuse_twins(features, chosen)
    return [name for name in chosen[1:] if name != "features"]


def refuse_twins(features: list[str], own: list[str]) -> None:
    for place, name in enumerate(features):
        if name in own or name in features[:place]:
            raise ConfigError(
                f"features: {name!r} is also a column of the labels; "
                "rename it in the bars or the signals"
            )


def refuse_row(shown: list[str], because: str) -> None:
    if "row" in shown:
        raise ConfigError(f"columns: 'row' is a position in a frame, and {because}")


def wants_feature_dicts(column: Any, columns: Iterable[str] | None) -> bool:
    return column is not None if columns is None else "features" in as_names(columns)


def to_table(table: Table, labels: LabelColumns, shown: list[str], features: dict[Any, Any]) -> Any:
    """The labels of a table's bars, with these features, in the library that it came from."""
    if "row" in shown:
        labels.fields["row"] = table.input_rows(labels.fields["row"])
    if table.library == "pandas":
        symbols = _symbol_column(labels)
        own = pandas_columns(labels, shown, table.clock)
        frame = _to_frame({"symbol": symbols, **own}, features)
        names = [*(name for name in shown if name in labels.indicators), *features]
        if names := [name for name in names if isinstance(name, str) and name != "features"]:
            frame.attrs[FEATURE_COLUMNS] = names
        return frame
    symbols = pa.array(labels.symbols, None if labels.symbols else pa.string()).take(labels.codes)
    own = arrow_columns(labels, shown, table.clock)
    return in_library(table.library, {"symbol": symbols, **own, **features})


def in_library(library: str, columns: dict[Any, Any]) -> Any:
    """A table of these columns, of the kind that the bars were."""
    if library == "pandas":
        return pd.DataFrame(columns)
    result = pa.table(columns)
    if library == "polars":
        import polars

        return polars.from_arrow(result, rechunk=False)
    return result


def pandas_columns(labels: LabelColumns, shown: list[str], clock: FrameClock) -> dict[str, Any]:
    columns = {}
    for name in shown:
        values: Any = labels.fields[name]
        kind = _kind(name, labels)
        if kind == "time":
            counts, fitted = _fit(values, labels.tick, clock)
            values = fitted.times(counts)
        elif kind in _WORDS:
            values = pd.Categorical.from_codes(values, dtype=_CATEGORIES[kind], validate=False)
        if labels.missing and name in labels.missing:
            values = values.copy() if kind == "number" else pd.array(values)
            values[labels.missing[name]] = np.nan if kind == "number" else None
        columns[name] = values
    return columns


def arrow_columns(
    labels: LabelColumns, shown: list[str], clock: FrameClock, coded: bool = False
) -> dict[str, pa.Array]:
    """With `coded`, columns of words are dictionaries."""
    columns = {}
    for name in shown:
        values = labels.fields[name]
        kind = _kind(name, labels)
        if kind == "time":
            counts, fitted = _fit(values, labels.tick, clock)
            columns[name] = fitted.arrow_times(counts)
        elif kind in _WORDS and coded:
            columns[name] = pa.DictionaryArray.from_arrays(values, _WORDS[kind], safe=False)
        elif kind in _WORDS:
            columns[name] = pa.array(_WORDS[kind]).take(values)
        else:
            columns[name] = pa.array(values)
        if labels.missing and name in labels.missing:
            columns[name] = pc.if_else(labels.missing[name], None, columns[name])
    return columns


def _kind(name: str, labels: LabelColumns) -> str:
    if name == "outcome" and labels.missing is not None:
        return "any outcome"
    if name in labels.indicators:
        return "number"
    field = LABEL.get(name) or BAR.get(name)
    return field.kind if field else name


def _fit(counts: Column, tick: int, clock: FrameClock) -> tuple[Column, FrameClock]:
    """The engine answers in the unit that it was given, or else in nanoseconds."""
    return (counts, clock) if tick == clock.tick else clock.fit(counts)


def _symbol_column(labels: LabelColumns) -> Any:
    # 1 and 1.0 hash alike, so their spelling is part of the key.
    dtype = _symbol_dtype(tuple(labels.symbols), repr(labels.symbols[:1]))
    return pd.Categorical.from_codes(labels.codes, dtype=dtype, validate=False)


@functools.lru_cache(maxsize=8)
def _symbol_dtype(symbols: tuple[Any, ...], _spelling: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(symbols))


@functools.lru_cache(maxsize=32)
def _header(names: tuple[str, ...]) -> "pd.Index[str]":
    """An index of text takes as long to make as a small frame takes to label."""
    return pd.Index(names)


def _to_frame(own: dict[str, Any], features: dict[Any, Any]) -> pd.DataFrame:
    columns = {**own, **features}
    index = pd.RangeIndex(len(own["symbol"]))
    header = _header(tuple(columns)).copy()
    if features or _from_blocks is None:
        frame = pd.DataFrame(dict(enumerate(columns.values())), index, copy=False)
        frame.columns = header
        return frame
    # The constructor's look at each column takes longer than a small frame takes to label.
    blocks = []
    for place, values in enumerate(own.values()):
        block = values.reshape(1, -1) if isinstance(values, np.ndarray) else values
        blocks.append((block, np.array([place])))
    return _from_blocks(blocks, index, header)  # type: ignore[no-any-return]
