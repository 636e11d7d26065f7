"""A caller's pandas, Polars or Arrow table behind one face: its names, and a column at a time."""

import sys
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.names import listed, spell_out
from streamlabel.tables.resolver import form_a_bar
from streamlabel.tables.values import arrow_kind, as_floats

#: Whose table the caller gave, and so gets back.
Library = Literal["pandas", "polars", "arrow"]

Pandas: TypeAlias = "pd.DataFrame | pd.Series[Any]"


class ArrowLike(Protocol):
    """A Polars frame, an Arrow table, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


_SAMPLE_ROWS = 100
_ARROW_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Frame:
    """A `resolver.Header` over columns in memory."""

    library: Library = "pandas"
    index: Any = None

    def __init__(self, labels: list[Any], height: int) -> None:
        #: The names as the caller has them, which need not be text.
        self.labels = labels
        self.height = height
        self._samples: dict[int, Column] = {}
        self.names = list(map(str, labels))
        self.words = spell_out(self.names, lambda places: form_a_bar(self.rows(places)))

    def column(self, place: int) -> Any:
        raise NotImplementedError

    def kind(self, place: int) -> str:
        """NumPy's letter for the column's type."""
        raise NotImplementedError

    def stacked(self, places: list[int]) -> Column:
        """Columns of numbers, one below the other."""
        return np.concatenate([as_floats(self.column(place)) for place in places])

    def holds_numbers(self, place: int) -> bool:
        return self.kind(place) in "iuf"

    def holds_flags(self, place: int) -> bool:
        if not self.height:
            return self.kind(place) in "biu"
        return bool(np.isin(self._sample(place), (0, 1)).all())

    def rows(self, places: Sequence[int]) -> list[list[float]]:
        rows = np.column_stack([self._sample(place) for place in places])
        sample: list[list[float]] = rows[~np.isnan(rows).any(axis=1)].tolist()
        return sample

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"{cause.replace('it has', 'there is')} among {listed(self.labels)}. "
            "Say which is which by fields={'time': ..., 'close': ...}"
        )

    def _sample(self, place: int) -> Column:
        if place not in self._samples:
            step = max(1, self.height // _SAMPLE_ROWS)
            rows = np.arange(0, self.height, step)
            try:
                self._samples[place] = as_floats(self.column(place).take(rows))
            except ValueError:
                self._samples[place] = np.full(len(rows), np.nan)
        return self._samples[place]


class PandasFrame(Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.index = frame.index
        self._by_name = frame.columns.is_unique
        self._kinds: list[str] = []
        super().__init__(frame.columns.tolist(), len(frame))

    def column(self, place: int) -> Any:
        if self._by_name:  # which is quicker
            return self.frame[self.labels[place]]
        return self.frame.iloc[:, place]

    def kind(self, place: int) -> str:
        self._kinds = self._kinds or [dtype.kind for dtype in self.frame.dtypes]
        return self._kinds[place]

    def stacked(self, places: list[int]) -> Column:
        frame = self.frame
        if places != list(range(len(self.labels))):
            frame = frame.iloc[:, places]
        return as_floats(frame.to_numpy().T.ravel())


class ArrowFrame(Frame):
    def __init__(self, table: pa.Table, library: Library = "arrow") -> None:
        self._table = table
        self.library = library
        super().__init__(table.column_names, len(table))

    def column(self, place: int) -> Any:
        # Polars hands its text over as views, for which Arrow has few functions.
        column = self._table.column(place)
        kind = column.type
        if pa.types.is_dictionary(kind) and kind.value_type in _ARROW_VIEWS:
            return column.cast(pa.dictionary(kind.index_type, _ARROW_VIEWS[kind.value_type]))
        return column.cast(_ARROW_VIEWS[kind]) if kind in _ARROW_VIEWS else column

    def kind(self, place: int) -> str:
        return arrow_kind(self._table.field(place).type)


def as_frame(bars: Any) -> Frame:
    """Raises InputError for anything but a table."""
    if isinstance(bars, pd.DataFrame):
        return PandasFrame(bars)
    if isinstance(bars, pa.Table):
        return ArrowFrame(bars)
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(bars, polars.DataFrame | polars.LazyFrame):
        return ArrowFrame(bars.lazy().collect().to_arrow(), "polars")
    if hasattr(bars, "__arrow_c_stream__"):
        try:
            return ArrowFrame(pa.RecordBatchReader.from_stream(bars).read_all())
        except pa.ArrowInvalid as error:
            raise InputError(f"the bars are not a table of columns: {error!s:.200}") from None
    raise InputError(
        "bars must be a pandas DataFrame or Series, a Polars frame or an Arrow table or stream, "
        f"not {type(bars).__name__}"
    )
