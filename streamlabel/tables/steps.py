"""The step from each symbol's bar before, and what it says of splits and dividends."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError
from streamlabel.splits import LIKELY_SPLIT, POSSIBLE_SPLIT, moved_overnight
from streamlabel.times import format_stamp

#: The fields that `clean_steps` holds against the prices.
STEP_FIELDS = ("split", "dividend", "listed_split")
_NAMED_IN_A_WARNING = 5
#: A file is read without the rules, so the default holds.
_MISPRINT = Config().misprint


class Previous(NamedTuple):
    """For each row, its symbol's bar before. A first bar has its own time, and no close."""

    time: Column
    close: Column


class LastBars:
    """Each symbol's last bar before a chunk. The chunk's rows may be in any order."""

    def __init__(self, bars: Sequence[Any] = (), tick: int = 1) -> None:
        """`bars` has, by code, None or something with a `time` in nanoseconds and a `close`."""
        self._time = np.array([bar.time // tick if bar else 0 for bar in bars], np.int64)
        self._close = np.array([bar.close if bar else np.nan for bar in bars], np.float64)

    def remember(self, codes: Column, time: Column, close: Column) -> None:
        """Go on to the next chunk. This one has each symbol's rows in order of time."""
        self._make_room(codes)
        priced = slice(None) if close.min(initial=1) > 0 else close > 0
        self._time[codes[priced]] = time[priced]
        self._close[codes[priced]] = close[priced]

    def previous(self, codes: Column, time: Column, close: Column) -> Previous:
        """Rows that share a stamp have the same bar before, so that a repeat stays one."""
        self._make_room(codes)
        before = Previous(time.copy(), np.full(len(time), np.nan))
        rows = np.flatnonzero(close > 0)
        rows = rows[np.lexsort((time[rows], codes[rows]))]
        codes, time, close = codes[rows], time[rows], close[rows]
        is_first = np.diff(codes, prepend=-1) != 0
        starts_stamp = is_first | (np.diff(time, prepend=0) != 0)
        starts = np.maximum.accumulate(np.where(starts_stamp, np.arange(len(rows)), 0))
        carried = np.where(np.isnan(self._close[codes]), time, self._time[codes])
        before.time[rows] = np.where(is_first[starts], carried, time[starts - 1])
        before.close[rows] = np.where(is_first[starts], self._close[codes], close[starts - 1])
        return before

    def closes_before(self, codes: Column, time: Column, close: Column, rows: Column) -> Column:
        """The last two such closes for a few rows, without sorting all the others by time."""
        self._make_room(codes)
        found = np.tile(self._close[codes[rows]], (2, 1))
        grouped = None
        if (codes[1:] < codes[:-1]).any():  # NumPy sorts 16-bit keys by radix
            grouped = np.argsort(codes.astype(np.min_scalar_type(len(self._close))), kind="stable")
        order = np.argsort(codes[rows], kind="stable")
        symbols, starts = np.unique(codes[rows[order]], return_index=True)
        firsts, lasts = (codes.searchsorted(symbols, side, grouped) for side in ("left", "right"))
        for asked, first, last in zip(np.split(order, starts[1:]), firsts, lasts, strict=True):
            own = slice(first, last) if grouped is None else grouped[first:last]
            stamps, closes = time[own], close[own]
            if not closes.min() > 0 or (stamps[1:] < stamps[:-1]).any():
                priced = np.flatnonzero(closes > 0)
                priced = priced[stamps[priced].argsort(kind="stable")]
                stamps, closes = stamps[priced], closes[priced]
            later = time[rows[asked]]
            for back in found:
                earlier = stamps.searchsorted(later) - 1
                asked, earlier = asked[earlier >= 0], earlier[earlier >= 0]
                back[asked], later = closes[earlier], stamps[earlier]
        return found

    def _make_room(self, codes: Column) -> None:
        if (new := int(codes.max(initial=0)) + 1 - len(self._time)) > 0:
            self._time = np.append(self._time, np.zeros(new, np.int64))
            self._close = np.append(self._close, np.full(new, np.nan))


def are_stocks(symbols: Sequence[Any], pattern: str) -> Column:
    return np.array([re.fullmatch(pattern, str(symbol)) is not None for symbol in symbols], bool)


def clean_steps(
    bars: BarColumns, last: LastBars, raw: Column | None, trusted: Collection[str]
) -> dict[str, Column]:
    """The fields `split` and `possible_split`, where the steps call for them.

    Args:
        raw: whether each row is of a stock in raw prices, with no splits given.
        trusted: the fields that count though the prices do not show them.

    Raises:
        BarError: for any other split or dividend that the prices do not show.
    """
    fields = bars.fields
    found: dict[str, Column] = {}
    if "listed_split" in fields:
        # Yahoo lists splits that its prices allow for already, but now and then they do not.
        rows, plain, allowing = _steps(bars, last, {"split": fields["listed_split"]})
        if len(shown := rows[plain > POSSIBLE_SPLIT * allowing]):
            found["split"] = np.array(fields.get("split", np.full(len(bars), np.nan)))
            found["split"][shown] = fields["listed_split"][shown]
    if actions := {name: own for name, own in fields.items() if name in ("split", "dividend")}:
        rows, plain, allowing = _steps(bars, last, actions, trusted)
        # One that is listed twice turns the step around, and leaves it as large.
        is_left = (allowing > LIKELY_SPLIT) & (POSSIBLE_SPLIT * allowing > plain)
        if len(unshown := rows[(allowing > POSSIBLE_SPLIT * plain) | is_left]):
            raise _not_shown(bars, int(unshown[0]))
    if raw is not None and len(rows := _possible_splits(bars, last, raw)):
        found["possible_split"] = np.zeros(len(bars))
        found["possible_split"][rows] = 1
    return found


def _steps(
    bars: BarColumns, last: LastBars, actions: dict[str, Column], trusted: Collection[str] = ()
) -> tuple[Column, Column, Column]:
    """The rows with a large action, and their steps as factors from 1 up: plain, and net of it."""
    assert bars.codes is not None
    close = bars.fields["close"]
    rows = np.empty(0, np.int64)
    if "split" in actions and "split" not in trusted:
        split = actions["split"]
        rows = np.flatnonzero((split > POSSIBLE_SPLIT) | (split < 1 / POSSIBLE_SPLIT))
    if "dividend" in actions and "dividend" not in trusted:
        paying = np.flatnonzero(actions["dividend"] > 0)
        rows = np.union1d(rows, paying[10 * actions["dividend"][paying] > close[paying]])
    if not len(rows):
        return rows, np.empty(0), np.empty(0)

    def given(values: Column | None, otherwise: Any) -> Any:
        return (
            otherwise
            if values is None
            else np.where(np.isnan(values[rows]), otherwise, values[rows])
        )

    before, earlier = last.closes_before(bars.codes, bars.fields["time"], close, rows)
    first = given(bars.fields.get("open"), close[rows])
    is_misprint = (_factor(before, earlier) > _MISPRINT) & (_factor(before, first) > POSSIBLE_SPLIT)
    before = np.where(is_misprint, earlier, before)
    allowed_for = before / given(actions.get("split"), 1) - given(actions.get("dividend"), 0)
    return rows, _factor(first, before), _factor(first, allowed_for)


def _factor(one: Column, other: Column) -> Column:
    with np.errstate(all="ignore"):
        return np.asarray(np.exp(np.abs(np.log(one / other))))


def _not_shown(bars: BarColumns, row: int) -> BarError:
    is_split = "split" in bars.fields and abs(bars.fields["split"][row] - 1) > 0
    name = "split" if is_split else "dividend"
    meaning = "new shares per old" if is_split else "cash a share, in the unit of the prices"
    error = BarError(
        f"the prices of {_bar(bars, row)} do not show its {name} of {bars.fields[name][row]:g}. "
        f"They may be adjusted already, or the date be wrong; a {name} is {meaning}. If it is "
        f"wrong, mend it in the bars or in --actions. If it is right, have it in a column of the "
        f"bars, and confirm that by --map {name}=COLUMN. A column of the bars that is no {name} "
        f"is left out by --map {name}= (fields={{...}} in Python)"
    )
    error.row = row
    return error


def _possible_splits(bars: BarColumns, last: LastBars, raw: Column) -> Column:
    assert bars.codes is not None
    time, close = bars.fields["time"], bars.fields["close"]
    before = last.previous(bars.codes, time, close)
    pause = (time - before.time) * float(bars.tick)
    opening = bars.fields.get("open", np.nan)
    rows = np.flatnonzero(raw & moved_overnight(LIKELY_SPLIT, pause, before.close, opening, close))
    if len(rows):
        named = [_bar(bars, row) for row in rows[:_NAMED_IN_A_WARNING].tolist()]
        more = f" and {len(rows) - len(named):,} more" * (len(rows) > len(named))
        logging.getLogger("streamlabel").warning(
            "these prices are raw, so the step to %s may be a split, and is not labelled. Give the "
            "splits by --actions (actions= in read_bars) or in a column split. If there are none, "
            "say so by --map possible_split= (fields={'possible_split': None} in Python)",
            ", ".join(named) + more,
        )
    return rows


def _bar(bars: BarColumns, row: int) -> str:
    assert bars.codes is not None
    count = int(bars.fields["time"][row])
    # Whole numbers below 10**8 are row numbers, or dates such as 20240305.
    when = format_stamp(count * bars.tick) if abs(count) >= 10**8 else str(count)
    return f"{bars.symbols[bars.codes[row]]!r:.40} at {when.removesuffix('T00:00:00Z')}"
