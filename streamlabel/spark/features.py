"""Features wait for their labels in Arrow, so that every Spark type comes back as it was."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.engine.streaming import Engine
from streamlabel.spark import ipc

#: The one feature that the engine itself holds: the number of the bar's row here.
ROW = "row"


class FeatureRows:
    """The features of the bars whose windows may be open, or may yet open."""

    def __init__(self) -> None:
        #: `symbol`, `features` and a rising ROW.
        self._table: pa.Table | None = None
        self._trimmed_size = 0

    def add(self, bars: pa.Table) -> Column:
        """Hold a table of `symbol` and `features`, and return the number of each row."""
        earlier = [self._table] if self._table else []
        first = earlier[0][ROW][-1].as_py() + 1 if earlier else 0
        numbers = np.arange(first, first + len(bars))
        added = bars.append_column(ROW, pa.array(numbers))
        # A restart in another session zone changes the Arrow type of timestamps.
        self._table = pa.concat_tables([*(held.cast(added.schema) for held in earlier), added])
        return numbers

    def take(self, numbers: Column) -> pa.ChunkedArray:
        assert self._table is not None
        return self._table["features"].take(np.searchsorted(self._table[ROW].to_numpy(), numbers))

    def trim(self, engine: Engine) -> None:
        """Drop what the engine's symbols no longer need, once the table has doubled."""
        if self._table is None or len(self._table) < 2 * self._trimmed_size:
            return
        needed = [features[ROW] for features in engine.bar_features()]
        is_open = pc.is_in(self._table[ROW], pa.array(needed, pa.int64()))
        known = pc.is_in(self._table["symbol"], pa.array([*engine.symbols], pa.string()))
        self._table = self._table.filter(pc.or_(is_open, pc.invert(known)))
        self._trimmed_size = len(self._table)

    def dump(self) -> bytes:
        return ipc.pack(self._table.combine_chunks()) if self._table else b""

    def load(self, data: bytes) -> None:
        self._table = ipc.unpack(data) if data else None
