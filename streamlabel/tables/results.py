"""Which columns a table of labels has, and how the kernel's output becomes one."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.engine.features import freeze
from streamlabel.errors import ConfigError
from streamlabel.schema import EXTRA_COLUMNS, LABEL_COLUMNS, OUTCOMES, WEIGHT_COLUMNS

_KNOWN = (*LABEL_COLUMNS, *EXTRA_COLUMNS)
_OUTCOME = pd.CategoricalDtype(list(OUTCOMES))


def as_names(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(() if names is None else names)


def choose_columns(config: Config, columns: Iterable[str] | None, features: list[str]) -> list[str]:
    """The label's own columns after `symbol`, in order. `features` is not one of them."""
    if columns is None:
        chosen = list(LABEL_COLUMNS)
        chosen += ["meta"] if config.events == "signal" or config.cost else []
        chosen += WEIGHT_COLUMNS if config.weights else []
    else:
        chosen = list(dict.fromkeys(["symbol", "start", *as_names(columns)]))
    for name in chosen:
        if name not in _KNOWN and name != "features":
            raise ConfigError(f"columns: there is no {name!r}; choose from {', '.join(_KNOWN)}")
    for name in features:
        if name in chosen:
            raise ConfigError(f"features: {name!r} is also a column of the labels; rename it")
    return [name for name in chosen[1:] if name != "features"]


def wants_feature_dicts(column: Any, columns: Iterable[str] | None) -> bool:
    return column is not None if columns is None else "features" in as_names(columns)


@functools.lru_cache(maxsize=8)
def _symbol_dtype(symbols: tuple[Any, ...], _kinds: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(symbols))


def symbol_column(symbols: list[Any], codes: Column) -> Any:
    dtype = _symbol_dtype(tuple(symbols), repr(symbols[:1]))  # 1 and 1.0 hash alike
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


@functools.lru_cache(maxsize=32)
def _header(names: tuple[str, ...]) -> "pd.Index[str]":
    """An index of text takes as long to make as a small frame takes to label."""
    return pd.Index(names)


def to_frame(columns: dict[str, Any]) -> pd.DataFrame:
    if "outcome" in columns:
        columns["outcome"] = pd.Categorical.from_codes(
            columns["outcome"], dtype=_OUTCOME, validate=False
        )
    frame = pd.DataFrame(
        dict(enumerate(columns.values())), pd.RangeIndex(len(columns["symbol"])), copy=False
    )
    frame.columns = _header(tuple(columns)).copy()
    return frame


def feature_dicts(column: Any, rows: Column) -> Column:
    """Copies of the `features` column at these rows, None where a bar has none."""
    dicts = np.full(len(rows), None)
    if column is not None:
        given = np.asarray(column, object)[rows]
        present = ~pd.isna(given)
        dicts[present] = [freeze(features) for features in given[present]]
    return dicts
