"""A caller's pandas, Polars or Arrow table behind one face: its names, and a column at a time."""

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.names import listed, spell_out
from streamlabel.tables.values import arrow_kind, as_floats
from streamlabel.vendors import recognise

#: Whose table the caller gave, and so gets back.
Library = Literal["pandas", "polars", "arrow"]

Pandas: TypeAlias = "pd.DataFrame | pd.Series[Any]"


class ArrowLike(Protocol):
    """A Polars frame, an Arrow table, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


_SAMPLE_ROWS = 100
_ARROW_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Frame:
    """A `resolver.Header` over columns in memory. This base class has names, but no values."""

    library: Library = "pandas"
    index: Any = None

    def __init__(self, labels: list[Any], height: int = 0) -> None:
        #: The names as the caller has them, which need not be text.
        self.labels = labels
        self.height = height
        self.names = list(map(str, labels))
        self.words = spell_out(self.names)
        self.conventions = recognise(self.words)
        if ignored := self.conventions.ignored:
            self.words = ["" if word in ignored else word for word in self.words]

    def column(self, place: int) -> Any:
        return np.empty(0)

    @functools.cached_property
    def kinds(self) -> list[str]:
        """NumPy's letter for each column's type."""
        return ["f"] * len(self.labels)

    def stacked(self, places: Sequence[int]) -> Column:
        """Columns of numbers, one below the other."""
        return np.concatenate([as_floats(self.column(place)) for place in places])

    def of_numbers(self, places: Sequence[int]) -> list[int]:
        kinds = self.kinds if places else ()  # pandas is slow to list its types
        if set(kinds) <= set("iuf"):
            return list(places)
        return [place for place in places if kinds[place] in "iuf"]

    def holds_flags(self, place: int) -> bool:
        if not self.height:
            return self.kinds[place] in "biu"
        return bool(np.isin(self.rows([place]), (0, 1)).all())

    def rows(self, places: Sequence[int]) -> Column:
        rows = np.full((min(self.height, _SAMPLE_ROWS), len(places)), np.nan)
        for number, place in enumerate(places):
            with contextlib.suppress(ValueError):
                rows[:, number] = as_floats(self._first(place))
        return rows

    def scan(self, places: Sequence[int]) -> list[list[Column]]:
        """Columns of numbers from top to bottom, as one batch."""
        return [[as_floats(self.column(place)) for place in places]]

    def _first(self, place: int) -> Any:
        return self.column(place)[:_SAMPLE_ROWS]

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"{cause.replace('it has', 'there is')} among {listed(self.labels)}. "
            "Say which is which by fields={'time': ..., 'close': ...}, "
            "and likewise the open, high, low, volume and symbol. If each column holds a symbol's "
            "closes, give fields={'close': None}"
        )


class PandasFrame(Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self.index = frame.index
        self._by_name = frame.columns.is_unique
        super().__init__(frame.columns.tolist(), len(self.index))

    def column(self, place: int) -> Any:
        if self._by_name:  # which is quicker
            return self._frame[self.labels[place]]
        return self._frame.iloc[:, place]

    @functools.cached_property
    def kinds(self) -> list[str]:
        return list(map(attrgetter("kind"), self._frame.dtypes.to_numpy()))

    def stacked(self, places: Sequence[int]) -> Column:
        return as_floats(self._matrix(places).T.ravel())

    def rows(self, places: Sequence[int]) -> Column:
        if len(self.of_numbers(range(len(self.labels)))) == len(self.labels):
            matrix = self._frame.iloc[:_SAMPLE_ROWS].to_numpy()
            if matrix.dtype == np.float64:
                return np.asarray(matrix[:, places])
        return super().rows(places)

    def _first(self, place: int) -> Any:
        return self.column(place).values[:_SAMPLE_ROWS]

    def _matrix(self, places: Sequence[int]) -> Column:
        if len(places) < len(self.labels):
            return self._frame.iloc[:, list(places)].to_numpy()
        matrix = self._frame.to_numpy()
        return matrix if places == list(range(len(places))) else matrix.T[places].T


class ArrowFrame(Frame):
    def __init__(self, table: pa.Table, library: Library = "arrow") -> None:
        self._table = table
        self.library = library
        super().__init__(table.column_names, len(table))

    def column(self, place: int) -> Any:
        return without_views(self._table.column(place))

    @functools.cached_property
    def kinds(self) -> list[str]:
        return list(map(arrow_kind, self._table.schema.types))


def without_views(column: Any) -> Any:
    """Polars hands its text over as views, for which Arrow has few functions."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        # Its categories have unsigned codes too, which older pyarrow cannot hand to pandas.
        codes = kind.index_type if pa.types.is_signed_integer(kind.index_type) else pa.int32()
        return column.cast(pa.dictionary(codes, _ARROW_VIEWS.get(kind.value_type, kind.value_type)))
    return column.cast(_ARROW_VIEWS[kind]) if kind in _ARROW_VIEWS else column


def as_frame(bars: Any) -> Frame:
    """Raises InputError for anything but a table."""
    if isinstance(bars, pd.DataFrame):
        return PandasFrame(bars)
    if isinstance(bars, pa.Table):
        return ArrowFrame(bars)
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(bars, polars.DataFrame | polars.LazyFrame):
        frame = bars.lazy().collect()
        if any("\0" in name for name in frame.columns):  # Polars would panic
            raise InputError("a column's name has a NUL in it: was the file UTF-16? Use read_bars")
        return ArrowFrame(frame.to_arrow(), "polars")
    if hasattr(bars, "__arrow_c_stream__"):
        try:
            return ArrowFrame(pa.RecordBatchReader.from_stream(bars).read_all())
        except pa.ArrowInvalid as error:
            raise InputError(f"the bars are not a table of columns: {error!s:.200}") from None
    if isinstance(bars, str | os.PathLike):
        raise InputError("bars must be a table. Read a file with read_bars")
    raise InputError(
        "bars must be a pandas DataFrame or Series, a Polars frame or an Arrow table or stream, "
        f"not {type(bars).__name__}"
    )
