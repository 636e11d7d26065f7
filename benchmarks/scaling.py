"""How our cost per bar changes with open windows, history and chunk size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.inputs import Market, walk
from benchmarks.tables import duration
from benchmarks.workers import Entry, Workers


@dataclass(frozen=True)
class Cost:
    header = ("work", "per bar", "state")

    key: str
    work: str
    market: Callable[[], Market]
    entry: Entry

    def measure(self, workers: Workers) -> list[str]:
        market = self.market()
        workers.load(market)
        bars = market.close.size - self.entry.options.get("history", 0)
        (seconds,) = workers.race([self.entry])
        return [self.work, duration(seconds / bars), workers.prepare(self.entry)]


def costs(scale: float) -> Iterator[Cost]:
    timed, bars = int(50_000 * scale), int(1_000_000 * scale)
    horizons = (10, 100, 1000, 10_000, 100_000)
    # Barriers so wide that few windows touch one, and nearly a horizon of them stay open.
    rules = [{"horizon": horizon, "width": 3 * math.sqrt(horizon)} for horizon in horizons]
    for horizon, wide in zip(horizons, rules, strict=True):
        entry = Entry("ours", "update", {**wide, "history": 2 * horizon + 20})
        market = partial(walk, 1, 2 * horizon + 20 + timed)
        yield Cost(f"open-update-{horizon}", f"`update`, horizon {horizon:,}", market, entry)
        work = f"`update`, trailing stops, horizon {horizon:,}"
        yield Cost(f"open-trail-{horizon}", work, market, entry.with_options(trail=True))
    for horizon, wide in zip(horizons, rules, strict=True):
        entry, work = Entry("ours", "label", wide), f"`label`, {bars:,} bars, horizon {horizon:,}"
        yield Cost(f"open-label-{horizon}", work, partial(walk, 1, bars), entry)
        entry, work = entry.with_options(trail=True), f"{work}, trailing stops"
        yield Cost(f"open-label-trail-{horizon}", work, partial(walk, 1, bars), entry)
    for history in (1000, bars // 10, 10 * bars):
        entry, work = Entry("ours", "update", {"history": history}), f"after {history:,} bars"
        market = partial(walk, 1, history + timed)
        yield Cost(f"history-{history}", f"`update`, {work}", market, entry)
    for symbols, chunks in (
        (1, (1, 100, 10_000, 1_000_000)),
        (500, (500, 50_000)),
        (10_000, (10_000,)),
    ):
        for chunk in chunks:
            length = max(30, min(bars, 200 * chunk) // symbols)
            work = f"`update_many`, {symbols:,} symbol{'s' * (symbols > 1)}, chunks of {chunk:,}"
            entry = Entry("ours", "update_many", {"chunk": chunk})
            yield Cost(f"chunks-{symbols}x{chunk}", work, partial(walk, symbols, length), entry)
