"""A table of history as the start of a feed: checked against the vendor, and its holes filled."""

import functools
import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streamlabel.errors import InputError
from streamlabel.feeds.clock import Clock, retried
from streamlabel.feeds.resume import Resumable
from streamlabel.feeds.source import Action, Candle, Source, describe, is_same_price
from streamlabel.times import format_stamp

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("streamlabel.feeds")

#: How many of a table's bars are compared with the vendor's, at each end.
COMPARED = 20
_COLUMNS = [*Candle._fields, "split", "dividend", "seq"]
#: In a row of `Rows.values`: the place of the close, and the number of prices and volume.
_CLOSE = 3
_OHLCV = 5


class Rows(NamedTuple):
    """One symbol's part of a table: its stamps, and for each OHLCV, split, dividend and seq."""

    times: Any
    values: Any

    @property
    def first(self) -> int:
        return int(self.times[0])

    def cut(self, start: int | None, stop: int | None) -> "Rows":
        return Rows(self.times[start:stop], self.values[start:stop])

    def candles(self, symbol: str) -> list[Candle]:
        pairs = zip(self.times.tolist(), self.values[:, :_OHLCV].tolist(), strict=True)
        return [Candle(symbol, time, *row) for time, row in pairs]

    def actions(self, symbol: str, dense: bool) -> list[Action]:
        """What the table says beyond prices. Where bars are dense, its stamps show its holes."""
        import numpy as np

        split, dividend, seq = self.values[:, _OHLCV:].T
        jumps = (np.abs(np.diff(seq, prepend=np.nan) - 1) > 0) & (not dense)
        return [
            Action(
                symbol=symbol,
                time=int(self.times[at]),
                split=float(split[at]),
                dividend=float(dividend[at]),
                unpriced="jump in the history's seq" if jumps[at] else None,
            )
            for at in np.flatnonzero((split != 1) | (dividend != 0) | jumps)
        ]


async def unsent(
    source: Source, clock: Clock, table: Mapping[str, Rows], resume: Mapping[str, Resumable | None]
) -> dict[str, Rows]:
    """The rows that have yet to go out, once they are known to be the vendor's own bars."""
    given = {}
    for symbol, whole in table.items():
        rows = whole.cut(0, -1)  # The last may have been saved before it was finished.
        at = 0
        if position := resume.get(symbol):
            at = int(rows.times.searchsorted(position.time))
            is_joined = at < len(rows.times) - 1 and (
                (rows.times[at], rows.values[at, _CLOSE]) == (position.time, position.close)
            )
            if not is_joined:
                log.warning(
                    "%s: the history is not used, since the symbol is already labelled up to %s "
                    "and goes on from there. To start with the history, use a new state file",
                    symbol,
                    format_stamp(position.time),
                )
                continue
        _check_spacing(symbol, whole, source.interval)
        await _compare(source, clock, rows.cut(-COMPARED, None).candles(symbol), "last")
        if source.lists_actions:
            # Adjusted prices agree with raw ones after the latest action, and differ before it.
            await _compare(source, clock, rows.cut(0, COMPARED).candles(symbol), "first")
        rows = rows.cut(at, None)
        if source.dense:
            rows = await _filled(source, clock, symbol, rows)
        given[symbol] = rows.cut(1 if position else 0, None)
    return given


async def _filled(source: Source, clock: Clock, symbol: str, rows: Rows) -> Rows:
    """With the bars that the vendor has for its holes. Holes within a page share a request."""
    import numpy as np

    times = rows.times
    interval = source.interval
    parts = [rows]
    asked = 0
    for at in np.flatnonzero(np.diff(times) > interval):
        while (start := max(int(times[at]) + interval, asked + 1)) < times[at + 1]:
            end = min(start + max(1, source.page - 1) * interval, int(times[-1]))
            reply = await retried(clock, functools.partial(source.history, [symbol], start, end))
            found = [c for c in reply if start <= c.time <= end and c.is_sound]
            if found:
                values = np.array([(*c[2:], 1.0, 0.0, math.nan) for c in found])
                parts.append(Rows(np.array([c.time for c in found]), values))
            # A vendor that answers with later bars has none before them.
            asked = max(end, min((c.time for c in reply), default=0) - 1)
    if len(parts) == 1:
        return rows
    # Of rows that share a stamp, this takes the first: the table's own.
    times, kept = np.unique(np.concatenate([part.times for part in parts]), return_index=True)
    if added := len(times) - len(rows.times):
        log.info("%s: the vendor supplied %d bars that the history lacks", symbol, added)
    return Rows(times, np.concatenate([part.values for part in parts])[kept])


def in_time_order(given: Mapping[str, Rows], size: int) -> Iterator[list[tuple[str, list[Candle]]]]:
    """All symbols' rows, in slices of time that hold about `size`."""
    if not given:
        return
    import numpy as np

    times = np.sort(np.concatenate([rows.times for rows in given.values()]))
    edges = [*np.unique(times[::size]), times[-1] + 1]
    for bounds in itertools.pairwise(edges):
        yield [
            (symbol, rows.cut(*rows.times.searchsorted(bounds)).candles(symbol))
            for symbol, rows in given.items()
        ]


def by_symbol(table: "pd.DataFrame", symbols: Sequence[str]) -> dict[str, Rows]:
    import pandas as pd

    from streamlabel.tables.clock import read_times

    if not isinstance(table, pd.DataFrame) or not {"symbol", "time", "close"} <= set(table):
        raise InputError("history: needs the columns symbol, time and close, as read_bars gives")
    bars = table.reindex(columns=_COLUMNS).dropna(subset="close")
    bars = bars.astype(dict.fromkeys(_COLUMNS[2:], float)).fillna({"split": 1.0, "dividend": 0.0})
    if not bars["split"].between(0, math.inf, inclusive="neither").all():
        raise InputError("history: a split must be above 0, in new shares per old; 1 is none")
    counts, clock = read_times(bars["time"])
    bars["time"] = clock.to_nanoseconds(counts)
    groups = {str(name): rows for name, rows in bars.groupby("symbol", observed=True)}
    names = {_bare(name): name for name in groups}
    if len(groups) == len(symbols) == 1:
        names = {_bare(symbols[0]): next(iter(groups))}  # The prices will show if it is another.
    found = {}
    for symbol in symbols:
        if name := (symbol if symbol in groups else names.get(_bare(symbol))):
            rows = groups[name].drop_duplicates().sort_values("time")
            found[symbol] = Rows(rows["time"].to_numpy(), rows.iloc[:, 2:].to_numpy(float))
    if not found:
        raise InputError(
            f"the history has none of the feed's symbols, but {', '.join(groups):.200}"
        )
    if absent := [symbol for symbol in symbols if symbol not in found]:
        log.warning("the history has no %.200s: the vendor's is used", ", ".join(absent))
    return found


def _bare(symbol: str) -> str:
    """BTC/USDT is BTCUSDT or btc-usdt in a file."""
    return re.sub(r"[\W_]", "", symbol).upper()


def _check_spacing(symbol: str, rows: Rows, interval: int) -> None:
    if len(rows.times) < 2:
        raise InputError(f"{symbol}: the history needs two bars or more")
    closest = int((rows.times[1:] - rows.times[:-1]).min())
    if closest != interval:
        found = f"are {describe(closest)} apart" if closest else "share stamps"
        raise InputError(f"{symbol}: the history's bars {found}, the feed's {describe(interval)}")


async def _compare(source: Source, clock: Clock, ours: list[Candle], which: str) -> None:
    symbol = ours[0].symbol
    start = ours[0].time
    end = ours[-1].time
    reply = await retried(clock, lambda: source.history([symbol], start, end))
    theirs = {candle.time: candle for candle in reply if start <= candle.time <= end}
    unfit = f"{symbol}: the history cannot be joined to the feed:"
    if not theirs:
        advice = "bring it up to date" if which == "last" else "cut off its oldest part"
        raise InputError(
            f"{unfit} the vendor has none of its {which} bars, from {format_stamp(start)} to "
            f"{format_stamp(end)}, to check it by. Check its time zone, or {advice}"
        )
    earliest = min(theirs) if which == "last" else start
    for candle in (candle for candle in ours if candle.time >= earliest):
        if (other := theirs.pop(candle.time, None)) is None:
            raise InputError(f"{unfit} the vendor has no bar at {format_stamp(candle.time)}")
        for field in ("close", "high", "low"):
            price = getattr(candle, field)
            true = getattr(other, field)
            if not (math.isnan(price) or is_same_price(price, true)):
                raise InputError(
                    f"{unfit} its {field} at {format_stamp(candle.time)} is {price}, the vendor's "
                    f"{true}. It must hold this vendor's unadjusted prices, each stamped with the "
                    "start of its bar in the right time zone"
                )
    if traded := [time for time, candle in theirs.items() if candle.volume != 0]:
        raise InputError(f"{unfit} it lacks the vendor's bar of {format_stamp(min(traded))}")
