"""Rows of one symbol that share a stamp. Files may overlap; the rest is the engine's to judge."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, InputError
from streamlabel.files.ordering import LINES_PER_FILE, ORIGIN
from streamlabel.files.prices import fields_of
from streamlabel.schema import BAR_COLUMNS
from streamlabel.tables.values import factorize


def drop_repeats(
    table: pa.Table,
    symbols: list[str],
    skipped: Counter[str],
    place: Callable[[pa.Table, int | None], str],
) -> tuple[pa.Table, int]:
    """The rows that count, and how many of them have the stamp of the one before.

    In `table` the rows of one symbol and stamp are neighbours. `place` names the file and line of
    a row.
    """
    times = table["time"].to_numpy()
    follows = times[1:] == times[:-1]
    if follows.any():
        codes = table["symbol"].to_numpy()
        follows &= codes[1:] == codes[:-1]
    if not follows.any():
        return table, 0
    # The compiled code takes a while to load, and most files never need it here.
    from streamlabel.engine.arrange import find_repeats

    tied = np.flatnonzero(np.append(follows, False) | np.append(False, follows))
    if len(again := _overlap(table, tied, place)):
        table = _without(table, again)
    fields = fields_of(table, (name for name in BAR_COLUMNS if name not in ("time", "horizon")))
    fields["time"] = table["time"].to_numpy()
    if "horizon" in table.column_names:  # still text, of which only equality matters here
        fields["horizon"] = factorize(table["horizon"])[0]
    repeats = find_repeats(BarColumns(symbols, table["symbol"].to_numpy(), fields))
    if error := repeats.error:
        remedy = "For a file, see --map symbol=COLUMN and --bars"
        if isinstance(error, BarError):
            remedy = (
                "Remove one, name the column that tells them apart by --map symbol=COLUMN or "
                "suffix=COLUMN, or number consecutive bars in a column seq"
            )
        raise type(error)(f"{place(table, getattr(error, 'row', None))}: {error}. {remedy}")
    skipped["repeated rows"] += len(again) + len(repeats.repeated)
    skipped["rows since revised"] += len(repeats.revised)
    return _without(table, np.append(repeats.repeated, repeats.revised)), repeats.sharing


def _without(table: pa.Table, rows: Column) -> pa.Table:
    return table.take(np.delete(np.arange(len(table)), rows)) if len(rows) else table


def _overlap(table: pa.Table, tied: Column, place: Callable[[pa.Table, int], str]) -> Column:
    """The rows whose bar an earlier file holds too. Raises InputError where files disagree."""
    files = table[ORIGIN].to_numpy()[tied] // LINES_PER_FILE
    if files.min() == files.max():
        return tied[:0]
    compared = table.select([n for n in ("symbol", *BAR_COLUMNS) if n in table.column_names])
    # By way of NumPy, where a null and a NaN are one.
    values = [factorize(own.to_numpy())[0] for own in compared.take(tied).columns]
    _, first, alike = np.unique(values, axis=1, return_index=True, return_inverse=True)
    again = files != files[first][alike.ravel()]
    if "seq" not in table.column_names:
        # Two files with different bars for one stamp are two series, or two revisions of one.
        rows = tied[~again]
        clash = np.diff(files[~again]) != 0
        for name in ("symbol", "time"):
            clash &= np.diff(table[name].to_numpy()[rows]) == 0
        if clash.any():
            earlier, later = rows[clash.argmax() :][:2].tolist()
            raise InputError(
                f"{place(table, later)}: it has the symbol and time of {place(table, earlier)}, "
                "but a different bar"
            )
    return np.asarray(tied[again])
