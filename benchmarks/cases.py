"""What is compared with whom, and the ratio that we aim at."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.compare import Comparison
from benchmarks.inputs import Market, real, trades, walk
from benchmarks.workers import Entry

Input = Callable[[], Market]
LONG = {"horizon": 1000, "width": 30}
_LONG_TEXT = "horizon 1000, width 30"

NOTES = """\
Times are each side's best, volatility included. Ours is the public call, frame in and out, with
validation. Unless a row says otherwise the bars are closes, the horizon is 10 and the width is 2.

- vectorbt gives the label alone. Its kernels take and return bare arrays and validate nothing. It
  runs on the fastest of its numba and Rust engines and of both memory orders, on one thread.
- finmlkit's kernel gives four arrays (sign, exit bar, return and a weight) to our 15 columns, from
  closes, on all cores. Its barriers are in log returns, so the answers are compared with
  `returns="log"`. It finds each horizon by a binary search of the stamps.
- ml4t-engineer's public call takes a Polars frame, validates it and adds seven columns. Its private
  kernel gets arrays that are already sorted by symbol, validates nothing and returns five arrays.
- Weights are timed together with their labels. ml4t-engineer has no CUSUM filter.
- Dollar bars are checked against ml4t-engineer, since finmlkit carries a bar's excess into the
  next. Both add a VWAP and a count of trades to each bar, and finmlkit a median size.
- The plain-Python labeler returns the same records from a scan of its open windows, and validates
  nothing.
- Peers also label warm-up bars and windows that the data cuts short. The check leaves those out."""


def _labels(key: str, work: str, market: Input, target: float | None, **rules: Any) -> Comparison:
    ours = Entry("ours", "label", {"columns": ["label"], **rules})
    peer = Entry("vectorbt", "kernels", rules)
    return Comparison(f"label-{key}", f"{work}; label only", market, ours, [peer], target)


def _records(key: str, work: str, market: Input, target: float | None, **rules: Any) -> Comparison:
    ours, peer = Entry("ours", "label", rules), Entry("finmlkit", "kernels", rules)
    work, coinciding = f"{work}; whole records", {"returns": "log"}
    return Comparison(f"records-{key}", work, market, ours, [peer], target, coinciding)


def _ml4t(
    call: str, key: str, work: str, market: Input, target: float, long: bool = False, **rules: Any
) -> Comparison:
    # Its horizons in time end on the first bar at or after the deadline.
    deadline = {"deadline": "next_bar"} if isinstance(rules.get("horizon"), str) else {}
    ours = Entry("ours", "label", {"long": long, **deadline, **rules})
    peer = Entry("ml4t", call, rules)
    return Comparison(f"{key}-{call}", f"{work}; whole records", market, ours, [peer], target)


def _frame(key: str, work: str, market: Input) -> Comparison:
    ours, peer = Entry("ours", "label"), Entry("vectorbt", "bolb")
    return Comparison(f"frame-{key}", f"{work}, frame in and out", market, ours, [peer], 4)


def _update(key: str, work: str, market: Input, target: float, **rules: Any) -> Comparison:
    ours, peer = Entry("ours", "update", rules), Entry("plain", "update", rules)
    return Comparison(f"update-{key}", f"`update`, {work}", market, ours, [peer], target)


def _dollar_bars(count: int) -> Comparison:
    size = {"size": 100_000.005}  # no sum of cents lands on it, so rounding decides no bar
    ours, ml4t, finmlkit = (
        Entry(side, "dollar_bars", size) for side in ("ours", "ml4t", "finmlkit")
    )
    work, market = f"dollar bars from {count:,} trades", partial(trades, count)
    return Comparison("dollar-bars", work, market, ours, [ml4t], 2, unchecked=[finmlkit])


def _sized(scale: float) -> Iterator[Comparison]:
    """The rows that run at their usual size and at ten times it."""
    bars, symbols, few = int(1_000_000 * scale), int(500 * scale), int(2766 * max(scale, 1))
    one, one_text = partial(walk, 1, bars), f"{bars:,} bars"
    many, many_text = partial(walk, symbols, 2520), f"{symbols:,} symbols x 2,520 bars"
    yield _labels("one", one_text, one, 3.5)
    yield _labels("many", many_text, many, 3.5)
    yield _records("one", one_text, one, 4)
    yield _records("many", many_text, many, 4)
    yield _labels("long", f"{one_text}, {_LONG_TEXT}", one, 5, **LONG)
    yield _records("long", f"{one_text}, {_LONG_TEXT}", one, 8, **LONG)
    for call, target in (("public", 5), ("kernel", 2)):
        yield _ml4t(call, "ranges", f"{bars:,} high/low bars", partial(one, ranges=True), target)
        work = f"{many_text}, high/low, interleaved"
        yield _ml4t(call, "interleaved", work, partial(many, ranges=True), target, long=True)
    yield _frame("small", f"{few:,} bars", partial(walk, 1, few))
    yield _records("cusum", f"{one_text}, CUSUM events", one, 2, events="cusum")
    weights = _records("weights", f"{one_text}, with weights", one, 2, weights=True)
    # ml4t-engineer counts the entry bar in a window. Its Python loop would take a minute at 10M.
    yield replace(weights, unchecked=[Entry("ml4t", "public", {"weights": True})] * (scale <= 1))
    yield _dollar_bars(bars)


def targets(scale: float) -> Iterator[Comparison]:
    yield from _sized(scale)
    bars = int(1_000_000 * scale)
    work, market = f"{bars:,} bars, log returns", partial(walk, 1, bars)
    yield _records("log", work, market, 3, returns="log")
    bars = int(50_000 * scale)
    market = partial(walk, 1, bars)
    yield _update("short", f"{bars:,} bars", market, 1.5)
    yield _update("ranges", f"{bars:,} high/low bars", partial(market, ranges=True), 1.5)
    yield _update("long", f"{bars:,} bars, {_LONG_TEXT}", market, 20, **LONG)


def tenfold(scale: float) -> Iterator[Comparison]:
    yield from _sized(10 * scale)
    bars = int(500_000 * scale)
    yield _update("short", f"{bars:,} bars", partial(walk, 1, bars), 1.5)


def untuned(scale: float, data: Path | None) -> Iterator[Comparison]:
    """Inputs of other shapes, each held to the target of the row that it resembles."""
    bars, symbols = int(1_000_000 * scale), int(10_000 * scale)
    fat, fat_text = partial(walk, 1, bars, fat_tails=True), f"{bars:,} bars, fat tails"
    yield _labels("fat", fat_text, fat, 2)
    yield _records("fat", fat_text, fat, 3)
    yield _labels("fat-long", f"{fat_text}, {_LONG_TEXT}", fat, 5, **LONG)
    flat, flat_text = partial(walk, 1, bars, flat_stretches=True), f"{bars:,} bars, a third flat"
    yield _labels("flat", flat_text, flat, 2)
    yield _labels("flat-long", f"{flat_text}, {_LONG_TEXT}", flat, 5, **LONG)
    uneven = partial(walk, 1, bars, ranges=True, uneven=True)
    work = f"{bars:,} uneven high/low bars, horizon"
    yield _ml4t("kernel", "time", f"{work} 20 minutes", uneven, 2, horizon="20m")
    yield _ml4t("kernel", "time-long", f"{work} 1 day, width 30", uneven, 2, horizon="1d", width=30)
    short, short_text = partial(walk, symbols, 50), f"{symbols:,} symbols x 50 bars"
    yield _labels("few", short_text, short, 2)
    yield _records("few", short_text, short, 3)
    work = f"{short_text}, high/low, interleaved"
    yield _ml4t("kernel", "few", work, partial(short, ranges=True), 2, long=True)
    if data:
        yield _frame("aapl", "AAPL daily bars", partial(real, data / "aapl_daily.csv"))
        btc, work = partial(real, data / "btc_perp_1m.csv"), "BTC minute bars"
        yield _labels("btc", work, btc, 2)
        yield _records("btc", work, btc, 3)
        yield _labels("btc-long", f"{work}, {_LONG_TEXT}", btc, 5, **LONG)
        work, btc = f"{work}, high/low", partial(btc, ranges=True)
        yield _ml4t("public", "btc", f"{work}, horizon 2 hours", btc, 5, horizon="2h")
        yield _update("btc", work, btc, 1.5)
