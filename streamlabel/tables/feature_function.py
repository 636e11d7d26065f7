"""A user's function from one symbol's bars to features, called alike in research and live."""

import traceback
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.config import Config
from streamlabel.engine.arrange import admit
from streamlabel.engine.columns import Column
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import OHLCV
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.feature_trial import try_on_cuts
from streamlabel.tables.table import Table

Function = Callable[[pd.DataFrame], pd.DataFrame]
#: What `label` takes as `features`.
NamesOrFunction = Iterable[str] | Function | None

FEATURE_BARS = 500
#: A symbol's bars, from which the function's frame is made. What a bar lacks is NaN.
BARS = np.dtype([("time", "i8"), *((name, "f8") for name in (*OHLCV, "split"))])
_COLUMNS = pd.Index(OHLCV)
#: So many symbols are tried whatever their length.
_TRIALS = 3


class FeatureFunction:
    def __init__(self, function: Function, feature_bars: int = FEATURE_BARS) -> None:
        if not callable(function):
            raise ConfigError("features: must be a function of one symbol's bars")
        if not isinstance(feature_bars, int | np.integer) or feature_bars < 1:
            raise ConfigError("feature_bars: must be a whole number, 1 or more")
        self.feature_bars = int(feature_bars)
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._clock = FrameClock()
        self._trials = 0
        self._longest_tried = 0
        #: For a table: the first result's columns, and the latest bars of the last symbol.
        self._first: pd.DataFrame | None = None
        self._latest = np.empty(0, BARS)

    @property
    def bars_to_keep(self) -> int:
        """Of a stream. A trial needs more than `feature_bars` to see what depends on older ones."""
        return self.feature_bars * (1 if self._longest_tried >= 2 * self.feature_bars else 2)

    def compute(self, symbol: str, bars: Column, since: int = 0) -> pd.DataFrame:
        """The features of the rows from `since`, for `BARS` in order of time.

        Raises InputError if the function fails, and ConfigError if its trial refuses it.
        """
        features = self._across_splits(symbol, bars, since)
        is_longer = len(bars) >= 2 * min(self._longest_tried, self.feature_bars)
        if self._trials < _TRIALS or (is_longer and self.bars_to_keep > self.feature_bars):
            try_on_cuts(
                lambda start, stop: self._across_splits(symbol, bars[start:stop]),
                self._across_splits(symbol, bars) if since else features,
                self.feature_bars,
            )
            self._trials += 1
            self._longest_tried = max(self._longest_tried, len(bars))
        return features

    def add_to(self, table: Table, config: Config, continues: bool = False) -> list[str]:
        """Make its columns the table's features, and return their names.

        With `continues`, the table is the next piece of the last one's only symbol.
        """
        self._clock = table.clock if table.clock.unit is None else FrameClock()
        chunk = table.run(config, lambda bars: admit(encode_rules(config, bars.tick), bars))
        counted = chunk.rows(np.arange(chunk.size))
        parts = []
        for symbol, (first, last) in zip(table.symbols, pairwise(chunk.bounds), strict=False):
            if first < last:
                earlier = self._latest if continues else self._latest[:0]
                bars = _bars_at(table, counted[first:last], earlier)
                parts.append(self._like_first(symbol, self.compute(symbol, bars, len(earlier))))
                self._latest = bars[-self.bars_to_keep :]
        if self._first is None:
            return []
        features = _joined(parts or [self._first])
        # Rows that do not count open no window, so they may have any row's values.
        places = np.full(len(table.time), 0 if parts else -1)
        places[counted] = np.arange(len(counted))
        for name in features:
            values = features[name].array.take(places, allow_fill=not parts)
            table.features[name] = values if table.library == "pandas" else _as_arrow(values)
        return features.columns.tolist()

    def _like_first(self, symbol: str, features: pd.DataFrame) -> pd.DataFrame:
        if self._first is None:
            self._first = features.iloc[:0]
        if not features.columns.equals(self._first.columns):
            raise InputError(
                f"features: {self._name} returns {list(features)!r:.200} for {symbol!r:.80}, but "
                f"{list(self._first)!r:.200} for another symbol"
            )
        return features

    def _across_splits(self, symbol: str, bars: Column, since: int = 0) -> pd.DataFrame:
        """A call for each stretch between splits, so that no row sees a later split's prices."""
        splits = np.flatnonzero((bars["split"] > 0) & (bars["split"] != 1))
        parts = []
        for start, stop in pairwise([since, *splits[splits > since].tolist(), len(bars)]):
            first = max(start - self.feature_bars + 1, 0)
            values = np.array([bars[name][first:stop] for name in OHLCV])
            volume = values[-1]
            volume[volume < 0] = np.nan
            for row in splits[(splits > first) & (splits < stop)]:
                values[:-1, : row - first] /= bars["split"][row]
                volume[: row - first] *= bars["split"][row]
            features = self._call(symbol, bars["time"][first:stop].copy(), values)
            parts.append(features.iloc[start - first :] if start > first else features)
        return _joined(parts)

    def _call(self, symbol: str, time: Column, values: Column) -> pd.DataFrame:
        index = pd.Index(self._clock.times(time), name="time")
        frame = pd.DataFrame(values.T, index, _COLUMNS, copy=False)
        object.__setattr__(frame, "name", symbol)  # as `groupby` names a group
        try:
            features = self._function(frame)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[:2][-1]
            raise InputError(
                f"features: {self._name} fails on the bars of {symbol!r:.80}, at line "
                f"{place.lineno}, with {type(error).__name__}: {error!s:.300}"
            ) from error
        if fault := _fault(features, index):
            raise InputError(f"features: {self._name} must return {fault}")
        # Such as the intervals of `pd.cut`, which neither a file nor a model takes.
        for name, dtype in zip(features.columns, features.dtypes, strict=True):
            if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype == "interval":
                features = features.assign(**{name: features[name].cat.rename_categories(str)})
        return features


def _fault(features: object, index: "pd.Index[Any]") -> str | None:
    if not isinstance(features, pd.DataFrame):
        return f"a pandas DataFrame, not a {type(features).__name__}"
    rows = features.index
    if not (rows.equals(index) or rows.equals(pd.RangeIndex(len(index)))):
        return (
            f"the {len(index):,} rows that it is given, in their order, and not {len(rows):,} "
            "others: leave NaN where a feature is not warm"
        )
    if features.columns.inferred_type != "string" or not features.columns.is_unique:
        return f"columns with distinct names of text, not {list(features)!r:.200}"
    return None


def _bars_at(table: Table, rows: Column, earlier: Column) -> Column:
    bars = np.empty(len(earlier) + len(rows), BARS)
    bars[: len(earlier)] = earlier
    own = bars[len(earlier) :]
    own["time"] = table.clock.to_nanoseconds(table.time[rows])
    for name in (*OHLCV, "split"):
        own[name] = table.fields[name][rows] if name in table.fields else np.nan
    return bars


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0]
    joined = pd.concat(parts, ignore_index=True)
    # Parts whose categories differ are joined as plain values.
    return joined.astype(dict.fromkeys(parts[0].select_dtypes("category"), "category"))


def _as_arrow(values: Any) -> pa.ChunkedArray:
    """NaN stays NaN, as in the indicators, and categories become their values."""
    column = pd.Series(values)
    array = pa.table({"values": pa.array(column, from_pandas=column.dtype.kind != "f")})["values"]
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
