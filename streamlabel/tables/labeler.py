"""`Labeler`: the streaming engine, with tables in and out."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from streamlabel.engine.arrange import Sharing
from streamlabel.engine.columns import LABEL_FIELDS, BarColumns, LabelColumns
from streamlabel.engine.streaming import Engine
from streamlabel.errors import BarError
from streamlabel.schema import LABEL, Window
from streamlabel.tables import results
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.features import ChunkFeatures
from streamlabel.tables.instruments import Spans
from streamlabel.tables.shapes import read_table

if TYPE_CHECKING:
    from streamlabel.tables.frames import ArrowLike, Pandas

_WINDOW_COLUMNS = [
    name for name in Window.__struct_fields__ if name in LABEL_FIELDS and not LABEL[name].on_request
]


class Labeler(Engine):
    """Labels bars as they arrive, one at a time or in chunks.

    Args:
        config: the rules. `settings` are the same as keywords, and override it.

    Example:
        >>> import streamlabel as sl
        >>> labeler = sl.Labeler(volatility=0.01, profit=2)
        >>> labeler.update("ACME", "2024-01-01", 100.0)
        []
        >>> [label.outcome for label in labeler.update("ACME", "2024-01-02", 103.0)]
        ['profit']
    """

    _clock = FrameClock()
    _needs_known = False
    _has_costs = False

    @cached_property
    def _spans(self) -> dict[str, Spans]:
        return {}

    @overload
    def update_many(
        self,
        bars: "Pandas",
        *,
        columns: Iterable[str] | None = None,
        features: Iterable[str] | None = None,
        fields: Mapping[str, Any] | None = None,
        adjust: bool = True,
        symbol: str | None = None,
        repeated_stamps: Sharing = "within",
        refused: list[BarError] | None = None,
    ) -> pd.DataFrame: ...

    @overload
    def update_many(
        self,
        bars: "ArrowLike",
        *,
        columns: Iterable[str] | None = None,
        features: Iterable[str] | None = None,
        fields: Mapping[str, Any] | None = None,
        adjust: bool = True,
        symbol: str | None = None,
        repeated_stamps: Sharing = "within",
        refused: list[BarError] | None = None,
    ) -> Any: ...

    def update_many(
        self,
        bars: Any,
        *,
        columns: Iterable[str] | None = None,
        features: Iterable[str] | None = None,
        fields: Mapping[str, Any] | None = None,
        adjust: bool = True,
        symbol: str | None = None,
        repeated_stamps: Sharing = "within",
        refused: list[BarError] | None = None,
    ) -> Any:
        """Take a chunk of bars, and return the labels that it resolved, in order of resolution.

        The arguments up to `symbol` are those of `label`, and so is the kind of table that comes
        back. The column `row` is -1 for a window that opened in an earlier call.

        Args:
            repeated_stamps: rows that differ but share a stamp, and have no `seq`, count as
                consecutive bars `"within"` a chunk, `"across"` chunks too, or `"never"`.
            refused: takes the errors of bad bars, and the good ones count. Without it, a bad bar
                raises `BarError` and nothing has changed.
        """
        features = results.as_names(features)
        if columns is not None:
            columns = results.as_names(columns)
        table = read_table(
            bars, features, symbol, fields, adjust, last=self.position, spans=self._spans
        )
        # A chunk without a horizon or cost of its own may yet end a window that had one.
        self._needs_known |= table.has_deadlines
        self._has_costs |= "cost" in table.fields
        choose_columns = partial(
            results.choose_columns, self._config, columns, features, has_costs=self._has_costs
        )
        usual = choose_columns()
        computed = usual if columns is not None or "known" in usual else [*usual, "known"]
        with_dicts = results.wants_feature_dicts(table.feature_dicts, columns)
        given = ChunkFeatures(table)

        def convert(chunk: BarColumns, labels: LabelColumns) -> Any:
            self._clock = table.clock
            carried = given.columns(labels)
            if with_dicts:
                carried["features"] = given.dict_column(labels.features(chunk))
            self._needs_known |= labels.has_waited
            shown = choose_columns(needs_known=True) if self._needs_known else usual
            return results.to_table(table, labels, shown, carried)

        def update(chunk: BarColumns) -> Any:
            chunk.features = given or None
            wanted = [*computed, "row"] if features or with_dicts else computed
            return self.update_columns(
                chunk, wanted, repeated_stamps, refused, convert=partial(convert, chunk)
            )

        if refused is not None:  # no error will then say that there is something to mend
            table.mend(self._config, repeated_stamps)
        errors_before = len(refused or ())
        try:
            return table.run(self._config, update)
        finally:
            for refusal in (refused or [])[errors_before:]:
                table.locate(refusal)

    def open_windows(self) -> pd.DataFrame:
        """The windows without a label yet, by symbol then start. `bars` counts those since entry.

        Times are in the zone of the last chunk, or else in UTC.
        """
        windows = self.windows()
        frame: dict[str, Any] = {"symbol": pd.Categorical([window.symbol for window in windows])}
        for name in _WINDOW_COLUMNS:
            frame[name] = np.array([getattr(window, name) for window in windows], LABEL[name].dtype)
            if LABEL[name].kind == "time":
                frame[name] = self._clock.from_nanoseconds(frame[name])
        return pd.DataFrame(frame)
