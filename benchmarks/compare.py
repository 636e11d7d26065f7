"""One row of a table: the answers are checked, and then the sides are timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks import agreement
from benchmarks.environments import PEERS, BenchmarkError
from benchmarks.inputs import Market
from benchmarks.tables import duration, figure, verdict
from benchmarks.workers import Entry, Workers

_OWN_SIDES = {"plain": "plain Python", "ours": "streamlabel", "resampling": "pandas"}


@dataclass(frozen=True)
class Comparison:
    header = (
        *("work", "beside", "theirs", "ours", "ratio", "target"),
        *("ours, one thread", "ratio", "rows that agree"),
    )

    key: str
    work: str
    market: Callable[[], Market]
    ours: Entry
    #: The fastest of these is the one to beat.
    peers: Sequence[Entry]
    target: float | None = None
    #: Options for both sides under which their rules coincide, if the timed ones do not.
    coinciding: dict[str, Any] = field(default_factory=dict)
    #: Peers that are timed although no option makes their rules ours.
    unchecked: Sequence[Entry] = ()
    #: The part of our work that the peers do not do. Its time is taken off ours.
    baseline: Entry | None = None
    #: Makes of the timed bars others on which the rules coincide, if no option does.
    checked_on: Callable[[Market], Market] | None = None

    def measure(self, workers: Workers) -> list[str]:
        market = self.market()
        workers.load(self.checked_on(market) if self.checked_on else market)
        agreed = self._check(workers)
        if self.checked_on:
            workers.load(market)
        peers = [*self.peers, *self.unchecked]
        has_threads = self.ours.call in ("label", "sweep") and "threads" not in self.ours.options
        alone = [self.ours.with_options(threads=1)] * has_threads
        times = workers.race([*peers, self.ours, *alone, *filter(None, [self.baseline])])
        theirs, ours, one_thread = min(times[: len(peers)]), times[len(peers)], times[-1]
        if self.baseline:
            ours -= times[-1]
        if ours <= 0:
            raise BenchmarkError("the times are too noisy to take one from the other")
        peer = peers[times.index(theirs)]
        name = PEERS[peer.side].name if peer.side in PEERS else _OWN_SIDES[peer.side]
        return [
            self.work,
            ", ".join(filter(None, (name, workers.prepare(peer)))),
            *(duration(theirs), duration(ours), f"{figure(theirs / ours)}x"),
            verdict(theirs / ours, self.target),
            *((duration(one_thread), f"{figure(theirs / one_thread)}x") if alone else ("", "")),
            f"all {agreed:,}",
        ]

    def _check(self, workers: Workers) -> int:
        ours = workers.answer(self.ours.with_options(**self.coinciding))
        return min(
            agreement.check(ours, workers.answer(peer.with_options(**self.coinciding)))
            for peer in self.peers
        )


@dataclass(frozen=True)
class Overhead:
    """The same bars through one of our calls, without some settings and with them."""

    header = ("work", "settings", "without", "with", "ratio", "limit")

    key: str
    market: Callable[[], Market]
    plain: Entry
    settings: dict[str, Any]
    limit: float | None = None

    def measure(self, workers: Workers) -> list[str]:
        market = self.market()
        workers.load(market)
        plain, changed = workers.race([self.plain, self.plain.with_options(**self.settings)])
        options = (f"{name} {value}" for name, value in self.plain.options.items())
        return [
            ", ".join([f"`{self.plain.call}`", f"{market.close.size:,} bars", *options]),
            ", ".join(f"`{name}={value!r}`" for name, value in self.settings.items()),
            *(duration(plain), duration(changed), f"{figure(changed / plain)}x"),
            verdict(changed / plain, self.limit, at_most=True),
        ]
