"""Rows of one symbol that share a stamp. Files may overlap; the rest is the engine's to judge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.files.ordering import LINES_PER_FILE, ORIGIN
from streamlabel.names import OHLCV, PRICES
from streamlabel.schema import BAR_COLUMNS
from streamlabel.tables.values import as_counts, as_floats, factorize


class Kept(NamedTuple):
    table: pa.Table
    #: How many of its bars have the stamp of the one before, and no `seq`.
    sharing: int = 0
    #: How many rows a later version of their bar has replaced.
    revised: int = 0


def drop_repeats(
    table: pa.Table,
    symbols: list[str],
    place: Callable[[int | None], str],
    on_conflict: Callable[[int, int], None],
) -> Kept:
    """The rows that count, of a table in which those of one symbol and stamp are neighbours.

    `place` names the file and line of a row. `on_conflict` hears of two rows that cannot both be
    bars of one instrument, before that is refused.
    """
    times = table["time"].to_numpy()
    follows = times[1:] == times[:-1]
    if follows.any():
        codes = table["symbol"].to_numpy()
        follows &= codes[1:] == codes[:-1]
    if not follows.any():
        return Kept(table)
    tied = np.flatnonzero(np.append(follows, False) | np.append(False, follows))
    identity = np.zeros(len(table))
    identity[tied] = _number_alike(table.take(tied))
    rows = np.arange(len(table))
    if ORIGIN in table.column_names:
        rows = np.delete(rows, _overlap(table, tied, identity[tied], place))
    revised = 0
    try:
        rows = _admitted(table, rows, identity, symbols, place)
    except InputError:
        is_pair = (np.diff(times[rows]) == 0) & (np.diff(codes[rows]) == 0)
        pairs = np.flatnonzero(is_pair & (np.diff(identity[rows]) != 0))
        replaced = _revises(table.take(rows[pairs]), table.take(rows[pairs + 1]))
        for pair in pairs[~replaced][:1]:
            on_conflict(int(rows[pair]), int(rows[pair + 1]))
        # An earlier version may itself stand twice.
        stale = np.isin(identity[rows], identity[rows[pairs[replaced]]])
        stale &= np.append(is_pair, False)
        revised = int(stale.sum())
        rows = _admitted(table, rows[~stale], identity, symbols, place)
    sharing = (np.diff(times[rows]) == 0) & (np.diff(codes[rows]) == 0)
    return Kept(table.take(rows), int(sharing.sum()) * ("seq" not in table.column_names), revised)


def _revises(earlier: pa.Table, later: pa.Table) -> NDArray[np.bool_]:
    """Whether each later row is the earlier one's bar, as it went on to be or with new volume."""
    old, new = ({name: as_floats(rows[name]) for name in OHLCV} for rows in (earlier, later))
    grown = (new["open"] == old["open"]) & (new["high"] >= old["high"]) & (new["low"] <= old["low"])
    grown &= ~(new["volume"] < old["volume"])
    same = np.all([np.isclose(new[name], old[name], 0, 0, equal_nan=True) for name in PRICES], 0)
    return np.asarray(
        (grown | same) & ~(same & np.isclose(new["volume"], old["volume"], 0, 0, True))
    )


def _number_alike(table: pa.Table) -> NDArray[Any]:
    """One number for the rows that agree in every field, whatever their features."""
    compared = [name for name in ("symbol", *BAR_COLUMNS) if name in table.column_names]
    codes = np.column_stack([factorize(table[name])[0] for name in compared])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def _overlap(
    table: pa.Table, tied: NDArray[Any], identity: NDArray[Any], place: Callable[[int], str]
) -> NDArray[Any]:
    """The rows whose bar an earlier file holds too. Raises InputError where files disagree."""
    files = table[ORIGIN].to_numpy()[tied] // LINES_PER_FILE
    _, first, alike = np.unique(identity, return_index=True, return_inverse=True)
    again = files != files[first][alike]
    if "seq" not in table.column_names:
        # Two files with different bars for one stamp are two series, or two revisions of one.
        rows = tied[~again]
        clash = np.diff(files[~again]) != 0
        for name in ("symbol", "time"):
            clash &= np.diff(table[name].to_numpy()[rows]) == 0
        if clash.any():
            earlier, later = rows[clash.argmax() :][:2].tolist()
            raise InputError(
                f"{place(later)}: it has the symbol and time of {place(earlier)}, "
                "but a different bar"
            )
    return np.asarray(tied[again])


def _admitted(
    table: pa.Table,
    rows: NDArray[Any],
    identity: NDArray[Any],
    symbols: list[str],
    place: Callable[[int | None], str],
) -> NDArray[Any]:
    # The compiled code takes a while to load, and most files never need it here.
    from streamlabel.engine.batch import admitted

    # Whether a price is fit depends on the rules, so a row's identity stands in for its values.
    fields = {"time": table["time"].to_numpy()[rows], "close": identity[rows] + 1}
    if "seq" in table.column_names:
        fields["seq"] = as_counts(table["seq"])[rows]
    try:
        counted, _ = admitted(
            BarColumns(symbols, table["symbol"].to_numpy()[rows], fields), Config()
        )
    except StaleBarError as error:
        raise StaleBarError(
            f"{place(int(rows[error.row]))}: {error}. Remove one of the two rows, or name the "
            "column that tells them apart by --map symbol=COLUMN"
        ) from None
    except BarError as error:
        raise type(error)(f"{place(int(rows[error.row]))}: {error}") from None
    except InputError as error:
        raise InputError(
            f"{place(None)}: {error}. For a file, see --map symbol=COLUMN and --bars"
        ) from None
    return np.asarray(rows[np.sort(counted)])
