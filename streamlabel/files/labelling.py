"""The labels of a `History`, as `label` gives them, in bounded memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamlabel.config import Config
from streamlabel.engine.batch import computing
from streamlabel.engine.streaming import Engine
from streamlabel.errors import InputError
from streamlabel.files.bars import History, OutOfOrder
from streamlabel.files.spill import sort_on_disk
from streamlabel.names import OHLCV
from streamlabel.schema import BAR_COLUMNS, Window
from streamlabel.tables import results
from streamlabel.tables.features import ChunkFeatures
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table

_TIME = pa.timestamp("ns", "UTC")


class _NoField(Exception):
    """A feature that has counted as the field of its name turns out not to be one."""


class Labelling:
    """Labels come out of the engine as they resolve, and wait on disk to be put in order."""

    def __init__(self, history: History, config: Config, columns: Sequence[str] | None) -> None:
        self._history = history
        self._features = list(history.options.features)
        self._columns = results.choose_columns(config, columns, self._features)
        results.refuse_row(self._columns, "files are read in chunks")
        self._config = computing(config, self._columns)
        self.labels = 0
        self.still_open = 0
        self.censored = 0
        #: The fields that no column holds, whatever its name.
        self._absent = {field for field, name in history.options.fields.items() if name is None}
        self._empty = pa.table({})

    def tables(self, folder: Path | None = None) -> Iterator[pa.Table]:
        """By symbol then start; at least one table. Every bar is checked before the first."""
        sort = False
        while True:
            tables = sort_on_disk(self._resolve(sort), self._keys, self._history.chunk_rows, folder)
            try:
                first = next(tables, None)
                break
            except OutOfOrder:
                sort = True
            except _NoField:
                continue
        yield self._named(self._empty if first is None else first)
        yield from map(self._named, tables)

    def _keys(self, table: pa.Table) -> tuple[NDArray[Any], NDArray[Any]]:
        ranks = self._history.symbols.ranks(table["symbol"].to_numpy())
        return ranks, table["start"].to_numpy()

    def _named(self, table: pa.Table) -> pa.Table:
        if len(table):
            table = _by_nth(table)
        table = table.select(["symbol", *self._columns, *self._features])
        names = pa.array(self._history.symbols.by_code(), pa.string())
        return table.set_column(0, "symbol", names.take(table["symbol"]))

    def _resolve(self, sort: bool) -> Iterator[pa.Table]:
        engine = Engine(self._config)
        engine.on_censored = self._count_censored
        self.labels = 0
        self.censored = 0
        counted: set[str] = set()
        for bars in self._history.tables(sort=sort):
            try:
                table = self._read(bars)
                self._absent |= table.not_fields
                if counted & table.not_fields:
                    raise _NoField
                counted.update(table.fields)
                labels = self._label(engine, table)
            except InputError as error:
                place = self._history.place(bars, getattr(error, "row", None))
                raise type(error)(f"{place}: {error}") from None
            self.labels += len(labels)
            self._empty = labels.schema.empty_table()
            yield labels
        self.still_open = engine.open_count

    def _read(self, bars: pa.Table) -> Table:
        """The reader has settled every field but those that a feature is named after."""
        chosen = self._history.options.fields
        fields: dict[str, str | None] = dict.fromkeys(self._absent.intersection(BAR_COLUMNS))
        for name in ("symbol", *BAR_COLUMNS):
            settled = name not in self._features or name in OHLCV or chosen.get(name)
            if settled and name in bars.column_names:
                fields[name] = name
        place = bars.column_names.index("time")
        bars = bars.set_column(place, "time", bars["time"].cast(_TIME))
        names = pa.array(self._history.symbols.by_code(), pa.string())
        symbols = pa.DictionaryArray.from_arrays(bars["symbol"].to_numpy(), names, safe=False)
        bars = bars.set_column(bars.column_names.index("symbol"), "symbol", symbols)
        return read_table(bars, self._features, fields=fields, adjust=False)

    def _label(self, engine: Engine, table: Table) -> pa.Table:
        """With the history's codes for symbols, and `nth`."""
        if self._config.events == "signal" and "side" not in table.fields:
            raise InputError('events = "signal" needs a side column of +1, -1 and 0')
        given = ChunkFeatures(table)
        chunk = table.bar_columns(self._config)
        chunk.features = given or None
        shown = list(dict.fromkeys([*self._columns, "nth"]))
        labels = engine.update_columns(chunk, [*shown, "row"] if given else shown, "across")
        codes = np.array(list(map(self._history.symbols.code, table.symbols)), np.int32)
        own = results.arrow_columns(labels, shown, table.clock)
        return pa.table({"symbol": codes[labels.codes], **own, **given.columns(labels)})

    def _count_censored(self, windows: list[Window]) -> None:
        self.censored += len(windows)


def _by_nth(table: pa.Table) -> pa.Table:
    """Windows that share a symbol and start go in the order of their bars, not of their ends."""
    nth = table["nth"].to_numpy()
    if not nth.any():
        return table
    symbol = table["symbol"].to_numpy()
    start = table["start"].to_numpy()
    group = np.cumsum(np.append(False, (symbol[1:] != symbol[:-1]) | (start[1:] != start[:-1])))
    return table.take(np.lexsort((nth, group)))
