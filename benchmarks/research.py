"""The rows on sweeps, trends, resampling, backtests and imbalance bars."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.compare import Comparison
from benchmarks.inputs import Market, real_panel, spans, trades, walk
from benchmarks.scaling import Cost
from benchmarks.workers import Entry

WIDTHS = [1, 1.5, 2, 3, 4]
GRID = {"profit": WIDTHS, "stop": WIDTHS, "horizon": [5, 10, 20, 50]}

NOTES = """\
- vectorbt works out volatility once for all settings. Neither it nor the loop is timed for adding
  up its labels. The loop asks `label` for only the four columns that a sweep's row needs.
- Bootstraps are random, so the sides are checked on the uniqueness of the labels that they draw
  from. The peers' indicator matrix is built beforehand, and not timed.
- purgedcv's intervals are half open, so it is given ends that are one nanosecond later.
- In the backtests every bar has a bet of its own size, long or short, which ends at a close.
  vectorbt is handed the weights, and is not timed for making them of the labels."""


def _sweeps(scale: float) -> Iterator[Comparison]:
    bars = int(100_000 * scale)
    work = f"sweep of 100 settings on {bars:,} closes"
    market = partial(walk, 1, bars)
    ours = Entry("ours", "sweep", GRID)
    yield Comparison("sweep", work, market, ours, [Entry("vectorbt", "sweep", GRID)], 3)
    yield Comparison("sweep-loop", work, market, ours, [Entry("ours", "label_loop", GRID)], 3)


def _trends(key: str, side: str, bars: int, longest: int, target: float | None) -> Comparison:
    options = {"shortest": 5, "longest": longest}
    work = f"trends of 5 to {longest} on {bars:,} closes"
    ours = Entry("ours", "trends", options)
    peer = Entry(side, "trends", options)
    return Comparison(f"trends-{key}", work, partial(walk, 1, bars), ours, [peer], target)


def _on_spans(call: str, work: str, count: int, sides: list[str], target: float) -> Comparison:
    peers = [Entry(side, call) for side in sides]
    work = f"{work} of {count:,} labels"
    return Comparison(call, work, partial(spans, count), Entry("ours", call), peers, target)


def _imbalance_bars(measure: str, count: int, size: int) -> Comparison:
    options = {"measure": measure, "size": size}
    ours = Entry("ours", "imbalance_bars", options)
    peer = Entry("ml4t", "imbalance_bars", options)
    work = f"{measure} imbalance bars of {size:,} from {count:,} trades"
    market = partial(trades, count, sides=True)
    return Comparison(f"{measure}-imbalance", work, market, ours, [peer], 3)


def _backtests(scale: float, data: Path | None) -> Iterator[Comparison]:
    bars = int(1_000_000 * scale)
    markets: dict[str, tuple[str, Callable[[], Market]]] = {
        "panel": (f"{bars:,} labels of 400 symbols", partial(walk, 400, bars // 400 + 10)),
        "one": (f"{bars:,} labels of one symbol", partial(walk, 1, bars + 10)),
    }
    if data:
        stocks = partial(real_panel, data / "us_stocks_daily.parquet")
        markets["stocks"] = ("88 stocks' daily labels", stocks)
    ours, peers = Entry("ours", "backtest"), [Entry("vectorbt", "backtest")]
    for key, (work, market) in markets.items():
        yield Comparison(f"backtest-{key}", f"backtest of {work}", market, ours, peers, 3)
    trials = {"sharpes": [-0.02, 0.0, 0.01, 0.015, 0.03]}
    yield Comparison(
        "deflated",
        "deflated Sharpe ratio of 2,500 returns",
        partial(walk, 1, 2500, fat_tails=True),
        Entry("ours", "deflated", trials),
        [Entry("purgedcv", "deflated", trials)],
    )


def comparisons(scale: float, data: Path | None = None) -> Iterator[Comparison]:
    yield from _sweeps(scale)
    yield _trends("short", "pymlfinance", int(200_000 * scale), 20, 5)
    yield _trends("long", "pymlfinance", int(50_000 * scale), 100, 5)
    yield _trends("ml4t", "ml4t", int(1000 * scale), 20, None)
    peers = ["risklab", "pymlfinance"]
    yield _on_spans("bootstrap", "sequential bootstrap", int(2000 * scale), peers, 20)
    yield _on_spans("folds", "15 combinatorial folds", int(60_000 * scale), ["purgedcv"], 2)
    yield from _backtests(scale, data)
    yield _imbalance_bars("tick", int(1_000_000 * scale), 100)
    yield _imbalance_bars("volume", int(1_000_000 * scale), 1000)


def costs(scale: float) -> Iterator[Cost]:
    count = int(1_000_000 * scale)
    for longest in 20, 1000:
        work = f"`sequential_bootstrap`, {count:,} labels of up to {longest:,} bars"
        market = partial(spans, count, longest)
        yield Cost(f"bootstrap-{longest}", work, market, Entry("ours", "bootstrap"))
