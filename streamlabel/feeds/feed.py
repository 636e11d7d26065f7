"""A source's bars, from history into the live stream, in order of time."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import timedelta
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from streamlabel.errors import ConfigError
from streamlabel.feeds import table, warm
from streamlabel.feeds.actions import ActionCalendar
from streamlabel.feeds.adjustments import Adjustments
from streamlabel.feeds.candle_finisher import CandleFinisher
from streamlabel.feeds.clock import Clock, Retry, retried
from streamlabel.feeds.listener import Listener
from streamlabel.feeds.planner import CandleRequest, Planner
from streamlabel.feeds.records import Counts, Update
from streamlabel.feeds.resume import Resumable
from streamlabel.feeds.slices import Slice
from streamlabel.feeds.source import HOUR, Candle, Source, VendorDownError, length_of
from streamlabel.schema import Bar
from streamlabel.times import DAY, SECOND, to_nanoseconds

if TYPE_CHECKING:
    import pandas as pd

#: Enough for the `afml` estimator on minute bars, and for an EWM with a span of 200.
DEFAULT_WARM = 2000
MAX_WARM = 1_000_000
MAX_SYMBOLS = 20_000
#: A backfill goes through time in slices of about this many bars at most.
SLICE_BARS = 200_000
#: An absent bar is given so many further grace periods to turn up, before the clock passes it.
_CLOCK_MARGIN = 4


class Feed:
    """`async for bar in Feed(source, symbols)` yields finished bars until it is left.

    Each is a `streamlabel.Bar` with a `seq`, and a `time` in integer nanoseconds. A feed runs
    once, and closes its source. Of `resume`, `history`, `since` and `warm`, the first that covers
    a symbol says where it starts.

    Args:
        source: An `Exchange`, `Alpaca`, or a `Source` of your own.
        symbols: As the vendor names them.
        warm: Start so many bars ago.
        since: Start at this time.
        history: Start with these bars, from `read_bars(..., adjust=False)`.
        resume: Go on after each symbol's position, such as `labeler.position(symbol)`.
        grace: How long a bar is held for corrections after its end.
        clock: In place of the wall clock.
    """

    def __init__(
        self,
        source: Source,
        symbols: Sequence[str],
        *,
        warm: int = DEFAULT_WARM,
        since: Any = None,
        history: "pd.DataFrame | None" = None,
        resume: Mapping[str, Resumable | None] | None = None,
        grace: str | timedelta | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.source = source
        self.symbols = list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols))
        self.resume = resume or {}
        self.counts = Counts()
        #: It has once been through all history, up to the present.
        self.has_caught_up = False
        self._warm = warm
        self._history = history
        self._since = None if since is None else to_nanoseconds(since)
        self._grace = source.grace if grace is None else length_of("grace", grace)
        self._clock = clock or Clock()
        # Daily and weekly bars need not start at a multiple of their length, but do on the hour.
        self._step = math.gcd(source.interval, HOUR)
        self._clock_ahead = 0
        self._told: dict[str, int] = {}
        if not 0 < len(self.symbols) <= MAX_SYMBOLS:
            raise ConfigError(f"symbols: a feed takes from 1 to {MAX_SYMBOLS:,}")
        if not 0 <= warm <= MAX_WARM:
            raise ConfigError(f"warm: must be from 0 to {MAX_WARM:,} bars; for more, use since")
        if not SECOND <= self._grace <= DAY:
            raise ConfigError("grace: must be from 1s to 1D")
        if self._since is not None and not 0 <= self._since <= self._clock.now():
            raise ConfigError("since: must lie between 1970 and now")

    async def __aiter__(self) -> AsyncGenerator[Bar, None]:
        async with aclosing(self.batches()) as batches:
            async for bars in batches:
                for bar in bars:
                    yield bar

    async def batches(self) -> AsyncGenerator[list[Bar], None]:
        """The same bars, in lists of those that became ready together."""
        async with aclosing(self.updates()) as updates:
            async for update in updates:
                if update.bars:
                    yield update.bars

    async def updates(self) -> AsyncGenerator[Update, None]:
        """The same lists, with what to tell `Labeler.advance` of the symbols that are silent."""
        source = self.source
        clock = self._clock
        listening = None
        try:
            await retried(clock, lambda: source.open(self.symbols))
            whole = {} if self._history is None else table.by_symbol(self._history, self.symbols)
            given = await table.unsent(source, clock, whole, self.resume)
            finishers = await self._make_finishers(given)
            for symbol, rows in whole.items():
                finishers[symbol].adjustments = Adjustments(rows.actions(symbol, source.dense))
            calendar = ActionCalendar(source, list(finishers.values()), self.counts)
            await retried(clock, lambda: calendar.refresh(clock.now()))
            for part in table.in_time_order(given, SLICE_BARS):
                bars = [bar for s, rows in part for bar in finishers[s].take_given(rows)]
                yield Update(_by_time(bars), {})
            listener = Listener(source, finishers, self.counts, clock, self._grace)
            if source.streams:
                listening = asyncio.create_task(listener.run())
            async with aclosing(self._rounds(finishers, calendar, listening)) as rounds:
                async for bars in rounds:
                    listener.drop_if_stalled()
                    clocks = self._new_clocks(finishers)
                    if bars or clocks:
                        yield Update(_by_time(bars), clocks)
        finally:
            if listening:
                listening.cancel()
                await asyncio.gather(listening, return_exceptions=True)
            await source.close()

    def _new_clocks(self, finishers: Mapping[str, CandleFinisher]) -> dict[str, int]:
        clocks = {}
        for symbol, finisher in finishers.items():
            through = finisher.silent_through(_CLOCK_MARGIN * self._grace)
            if through is not None and through > self._told.get(symbol, 0):
                clocks[symbol] = through
        self._told |= clocks
        return clocks

    async def _make_finishers(self, given: Mapping[str, table.Rows]) -> dict[str, CandleFinisher]:
        starts = {symbol: rows.first for symbol, rows in given.items()}
        fresh = [s for s in self.symbols if s not in given and not self.resume.get(s)]
        if self._since is None:
            end = self._finished_by(self._clock.now())
            starts |= await warm.reach_back(self.source, self._clock, fresh, self._warm, end)
        else:
            starts |= dict.fromkeys(fresh, self._since)
        return {
            s: CandleFinisher(s, self.source, self.counts, starts.get(s, 0), self.resume.get(s))
            for s in self.symbols
        }

    async def _rounds(
        self,
        by_symbol: Mapping[str, CandleFinisher],
        calendar: ActionCalendar,
        listening: asyncio.Task[None] | None,
    ) -> AsyncGenerator[list[Bar], None]:
        """Move all symbols through time together: in slices while behind, then bar by bar."""
        interval = self.source.interval
        finishers = list(by_symbol.values())
        usual = max(1, min(self.source.page - 1, SLICE_BARS // len(finishers))) * interval
        current = Slice(finishers, usual)
        planner = Planner(self.source, finishers)
        calendar_retry = Retry()
        while True:
            now = self._clock.now()
            bars = []
            end = min(self._finished_by(now), current.start + current.span)
            await self._refresh(calendar, calendar_retry, planner.rate_limit, now)
            if fresh := calendar.is_fresh(now):
                bars = [bar for finisher in finishers for bar in finisher.take_streamed(end)]
            if end - current.start <= interval:
                yield bars  # They are the earliest, and need not wait for others' history.
                bars = []
            if not fresh or now < planner.rate_limit.until:
                yield bars
                until = planner.rate_limit.until
                if not fresh:
                    until = max(until, calendar_retry.until)
                await self._sleep_until(min(until, self._next_bar(now)), listening)
                continue

            requests = planner.first_tries(end, current.span, now)
            answered = await self._fetch_all(planner, requests, bars, now)
            yield bars
            if not answered:
                continue
            if retry := planner.retry(end, current.span, now):
                bars = []
                answered = await self._fetch_all(planner, retry, bars, now)
                yield bars
                if answered or now < planner.rate_limit.until:
                    continue
            wanted = calendar.is_wanted(now)
            if any(r.end < end for r in requests) or (wanted and now >= calendar_retry.until):
                continue  # A symbol is catching up, or its bar awaits the list of actions.

            waiting = planner.waiting()
            wakes = list(waiting.values())
            if wanted:
                wakes.append(calendar_retry.until)
            if stall := current.stalled_until(waiting, now):
                wakes.append(stall)
            else:
                current.move_past(min(end, self._finished_by(now)), self.counts.bars)
                if current.start < self._finished_by(now):
                    continue
                self.has_caught_up = True
            await self._sleep_until(min([self._next_bar(now), *wakes]), listening)

    async def _refresh(
        self, calendar: ActionCalendar, retry: Retry, rate_limit: Retry, now: int
    ) -> None:
        if now < max(retry.until, rate_limit.until):
            return
        try:
            await calendar.refresh(now)
            retry.reset()
        except VendorDownError as error:
            if error.wait:
                rate_limit.fail(error, self._clock.now())
            else:
                retry.fail(error, self._clock.now())

    async def _fetch_all(
        self, planner: Planner, requests: list[CandleRequest], bars: list[Bar], asked_at: int
    ) -> bool:
        """Add to `bars`. Stops at a failure, which may have been slow, to let streamed bars out."""
        for request in requests:
            try:
                bars += await self._fetch(request, asked_at)
            except VendorDownError as error:
                planner.note_failure(request, error, self._clock.now())
                return False
            planner.note_success(request, self._clock.now())
        return True

    async def _fetch(self, request: CandleRequest, asked_at: int) -> list[Bar]:
        finishers, start, end, is_probe = request
        replies: dict[str, list[Candle]] = defaultdict(list)
        for candle in await self.source.history(
            [finisher.symbol for finisher in finishers], start, end
        ):
            replies[candle.symbol].append(candle)
        now = self._clock.now()
        if self.source.vendor_time is not None:
            self._clock_ahead = max(0, now - self.source.vendor_time - SECOND)
        end = min(end, self._finished_by(asked_at))
        if not is_probe:
            return [bar for t in finishers for bar in t.take_fetched(replies[t.symbol], end, now)]
        trading = []
        for finisher in finishers:
            if any(finisher.last < candle.time <= end for candle in replies[finisher.symbol]):
                trading.append(finisher)
            else:
                finisher.note_no_bars(end)
        if not trading:
            return []
        start = min(finisher.anchor for finisher in trading)
        return await self._fetch(CandleRequest(trading, start, end, is_probe=False), asked_at)

    def _next_bar(self, now: int) -> int:
        """When the next bar can go out."""
        return self._finished_by(now) + self._step + self.source.interval + self._delay

    @property
    def _delay(self) -> int:
        return self._grace + self._clock_ahead

    def _finished_by(self, now: int) -> int:
        """The latest stamp that a bar can have if it has ended and its grace period has too."""
        return (now - self._delay) // self._step * self._step - self.source.interval

    async def _sleep_until(self, moment: int, listening: asyncio.Task[None] | None) -> None:
        """Wakes early to raise what has ended the listener."""
        sleeping = asyncio.create_task(self._clock.sleep_until(moment))
        try:
            watched = [sleeping, listening] if listening else [sleeping]
            await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
        finally:
            sleeping.cancel()
        if listening and listening.done():
            listening.result()


def _by_time(bars: list[Bar]) -> list[Bar]:
    return sorted(bars, key=attrgetter("time"))
