"""Where a symbol that is new to the labeler starts: in the vendor's history, or in a table."""

import functools
import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streamlabel.errors import InputError
from streamlabel.feeds.clock import Clock, insist
from streamlabel.feeds.resume import Resumable
from streamlabel.feeds.source import Candle, Source, describe, is_same_price
from streamlabel.times import DAY, format_stamp

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("streamlabel.feeds")

#: How many of a table's bars are compared with the vendor's, at each end.
COMPARED = 20
_LONG_WEEKEND = 4 * DAY


async def reach_back(
    source: Source, clock: Clock, symbols: Sequence[str], bars: int, end: int
) -> dict[str, int]:
    """For each symbol, a start that leaves so many bars up to `end`, as far as there are any."""
    reach = bars * source.interval
    if source.dense or not bars:
        return dict.fromkeys(symbols, max(1, end - reach + 1))
    starts: dict[str, int] = {}
    while symbols:
        start, short = max(1, end - reach + 1), []
        for first in range(0, len(symbols), source.batch):
            group, stamps = symbols[first : first + source.batch], defaultdict(set)
            for candle in await insist(clock, functools.partial(source.history, group, start, end)):
                if start <= candle.time <= end:
                    stamps[candle.symbol].add(candle.time)
            for symbol in group:
                starts[symbol] = min(sorted(stamps[symbol])[-bars:], default=end + 1)
                short += [symbol] if len(stamps[symbol]) < bars else []
        if reach > 4 * bars * source.interval + _LONG_WEEKEND or start == 1:
            for symbol in short:
                if starts[symbol] > end:
                    log.warning("%s: the vendor has no recent bars. Is the name right?", symbol)
            break
        symbols, reach = short, 4 * reach
    return starts


class Rows(NamedTuple):
    """One symbol's part of a table: an array of stamps, and one with a row of OHLCV for each."""

    times: Any
    values: Any

    @property
    def first(self) -> int:
        return int(self.times[0])

    def cut(self, start: int | None, stop: int | None) -> "Rows":
        return Rows(self.times[start:stop], self.values[start:stop])

    def candles(self, symbol: str) -> list[Candle]:
        pairs = zip(self.times.tolist(), self.values.tolist(), strict=True)
        return [Candle(symbol, time, *row) for time, row in pairs]


async def from_table(
    source: Source,
    clock: Clock,
    table: "pd.DataFrame | None",
    symbols: Sequence[str],
    resume: Mapping[str, Resumable | None],
) -> dict[str, Rows]:
    """The rows that have yet to go out, once they are known to be the vendor's own bars."""
    given = {}
    for symbol, whole in ({} if table is None else _by_symbol(table, symbols)).items():
        rows = whole.cut(0, -1)  # The last may have been saved before it was finished.
        unsent = rows
        if position := resume.get(symbol):
            at = int(rows.times.searchsorted(position.time))
            if at >= len(rows.times) - 1 or rows.values[at, 3] != position.close:
                continue
            unsent = rows.cut(at + 1, None)
        _check_spacing(symbol, whole, source.interval)
        await _compare(source, clock, rows.cut(-COMPARED, None).candles(symbol), "last")
        if type(source).actions is not Source.actions:
            # Adjusted prices agree with raw ones after the latest action, and differ before it.
            await _compare(source, clock, rows.cut(0, COMPARED).candles(symbol), "first")
        given[symbol] = unsent
    return given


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


def _by_symbol(table: "pd.DataFrame", symbols: Sequence[str]) -> dict[str, Rows]:
    import pandas as pd

    if not isinstance(table, pd.DataFrame) or not {"symbol", "time", "close"} <= set(table):
        raise InputError("history: needs the columns symbol, time and close, as read_bars gives")
    bars = table.reindex(columns=list(Candle._fields)).dropna(subset="close")
    bars["time"] = pd.DatetimeIndex(pd.to_datetime(bars["time"], utc=True)).as_unit("ns").asi8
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
    symbol, start, end = ours[0].symbol, ours[0].time, ours[-1].time
    reply = await insist(clock, lambda: source.history([symbol], start, end))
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
            price, true = getattr(candle, field), getattr(other, field)
            if not (math.isnan(price) or is_same_price(price, true)):
                raise InputError(
                    f"{unfit} its {field} at {format_stamp(candle.time)} is {price}, the vendor's "
                    f"{true}. It must hold this vendor's unadjusted prices, each stamped with the "
                    "start of its bar in the right time zone"
                )
    if traded := [time for time, candle in theirs.items() if candle.volume != 0]:
        raise InputError(f"{unfit} it lacks the vendor's bar of {format_stamp(min(traded))}")
