"""`Labeler`: the streaming engine, with DataFrames in and out."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from streamlabel.engine.columns import LabelColumns
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError
from streamlabel.tables import results
from streamlabel.tables.clock import Clock
from streamlabel.tables.features import GivenFeatures, bar_columns
from streamlabel.tables.shapes import read_table

_TERMS = ("side", "entry", "upper", "lower", "volatility")


class Labeler(Engine):
    """Labels bars as they arrive, one at a time or in chunks. Takes a `Config` or its settings."""

    _clock = Clock()

    def update_many(
        self,
        bars: "pd.DataFrame | pd.Series[Any]",
        *,
        columns: Iterable[str] | None = None,
        features: Iterable[str] | None = None,
        symbol: str | None = None,
        repeated_stamps: Literal["within", "across", "never"] = "within",
        refused: list[BarError] | None = None,
    ) -> pd.DataFrame:
        """Take a chunk of bars, and return the labels that it resolved, in order of resolution.

        The first four arguments are those of `label`. Rows that differ but share a stamp, and have
        no `seq`, count as consecutive bars `"within"` a chunk, `"across"` chunks too, or `"never"`.

        A bad bar raises `BarError`, and nothing has changed. If `refused` is a list, the errors are
        appended to it instead and the good bars count.
        """
        names = results.as_names(features)
        columns = None if columns is None else results.as_names(columns)
        shown = results.choose_columns(self._config, columns, names)
        table = read_table(bars, names, symbol)
        with_dicts = results.wants_feature_dicts(table.feature_dicts, columns)
        given = GivenFeatures(table)
        chunk = bar_columns(table, self._config)
        chunk.features = given or None

        def to_frame(labels: LabelColumns) -> pd.DataFrame:
            self._clock = table.clock
            result = {"symbol": results.symbol_column(list(labels.symbols), labels.codes)}
            for name in shown:
                values = labels.fields[name]
                is_time = name in ("start", "end")
                result[name] = self._clock.from_nanoseconds(values) if is_time else values
            if names:
                result.update(given.columns(labels))
            if with_dicts:
                result["features"] = np.fromiter(labels.features(chunk), object, len(labels))
            return results.to_frame(result)

        fields = [*shown, "row"] if names or with_dicts else shown
        return self.update_columns(chunk, fields, repeated_stamps, refused, convert=to_frame)

    def open_windows(self) -> pd.DataFrame:
        """The windows without a label yet, by symbol then start. `bars` counts those since entry.

        Times are in the zone of the last chunk, or else in UTC.
        """
        windows = self.windows()
        kinds = {"start": np.int64, "bars": np.int64, "side": np.int8}
        frame: dict[str, Any] = {"symbol": pd.Categorical([window.symbol for window in windows])}
        for name in ("start", "bars", *_TERMS):
            values = np.array([getattr(w, name) for w in windows], kinds.get(name, np.float64))
            frame[name] = self._clock.from_nanoseconds(values) if name == "start" else values
        return pd.DataFrame(frame)
