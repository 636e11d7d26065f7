"""The labels of a `History`, as `label` gives them, in bounded memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamlabel.config import Config
from streamlabel.errors import InputError
from streamlabel.files.bars import History, OutOfOrder
from streamlabel.files.spill import sort_on_disk
from streamlabel.schema import WEIGHT_COLUMNS, Window
from streamlabel.tables import Labeler
from streamlabel.tables.results import choose_columns


class Labelling:
    """Labels come out of the labeler as they resolve, and wait on disk to be put in order."""

    def __init__(self, history: History, config: Config, columns: Sequence[str] | None) -> None:
        self._history = history
        self._columns = choose_columns(config, columns, list(history.options.features))
        weighted = any(name in self._columns for name in WEIGHT_COLUMNS)
        self._config = config.replace(weights=True) if weighted else config
        self.labels = self.still_open = self.censored = 0
        self._none = pa.table({})

    def tables(self, folder: Path | None = None) -> Iterator[pa.Table]:
        """By symbol then start; at least one table. Every bar is checked before the first."""
        try:
            tables = self._in_order(sort=False, folder=folder)
            first = next(tables, None)
        except OutOfOrder:
            tables = self._in_order(sort=True, folder=folder)
            first = next(tables, None)
        yield self._named(self._none) if first is None else first
        yield from tables

    def _in_order(self, sort: bool, folder: Path | None) -> Iterator[pa.Table]:
        rows = self._history.chunk_rows
        return map(self._named, sort_on_disk(self._resolve(sort), self._keys, rows, folder))

    def _keys(self, table: pa.Table) -> tuple[NDArray[Any], NDArray[Any]]:
        ranks = self._history.symbols.ranks(table["symbol"].to_numpy())
        return ranks, table["start"].to_numpy()

    def _named(self, table: pa.Table) -> pa.Table:
        if len(table):
            table = _by_nth(table)
        table = table.select(["symbol", *self._columns, *self._history.options.features])
        names = pa.array(self._history.symbols.by_code(), pa.string())
        return table.set_column(0, "symbol", names.take(table["symbol"]))

    def _resolve(self, sort: bool) -> Iterator[pa.Table]:
        history, labeler = self._history, Labeler(self._config)
        self.labels = self.censored = 0
        labeler.on_censored = self._count_censored
        features, columns = history.options.features, [*self._columns, "nth"]
        for bars in history.tables(sort=sort):
            try:
                if self._config.events == "signal" and "side" not in bars.column_names:
                    raise InputError('events = "signal" needs a side column of +1, -1 and 0')
                labels = labeler.update_many(
                    history.to_frame(bars),
                    columns=columns,
                    features=features,
                    repeated_stamps="across",
                )
            except InputError as error:
                place = history.place(bars, getattr(error, "row", None))
                raise type(error)(f"{place}: {error}") from None
            table = pa.Table.from_pandas(labels, preserve_index=False).replace_schema_metadata()
            table = table.set_column(0, "symbol", [history.symbols.encode(table["symbol"])])
            self.labels, self._none = self.labels + len(table), table.schema.empty_table()
            yield table
        self.still_open = labeler.open_count

    def _count_censored(self, windows: list[Window]) -> None:
        self.censored += len(windows)


def _by_nth(table: pa.Table) -> pa.Table:
    """Windows that share a symbol and start go in the order of their bars, not of their ends."""
    nth = table["nth"].to_numpy()
    if not nth.any():
        return table
    symbol, start = table["symbol"].to_numpy(), table["start"].to_numpy()
    group = np.cumsum(np.append(False, (symbol[1:] != symbol[:-1]) | (start[1:] != start[:-1])))
    return table.take(np.lexsort((nth, group)))
