"""The rows on next-open entry, trailing stops, periods and indicators, and what settings cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cases import LONG, Input
from benchmarks.compare import Comparison, Overhead
from benchmarks.inputs import Market, in_new_york, real, walk
from benchmarks.workers import Entry

_SIDES = {"long": 1, "short": -1}
_STANDARD = {"indicators": "standard"}

NOTES = """\
- backtesting.py places a market order on every bar, with its barriers around the next open. Where
  a bar opens beyond the profit and then reaches the stop, it takes the stop and we take the open,
  so both sides leave those rows out. It closes a trade that times out at the open after our exit.
- ml4t-engineer labels every trailed exit -1, so its label is compared with our `outcome`. It lets a
  bar close through the stop that it has moved, so the answers are compared on bars that close at
  their best price.
- pandas only builds the hourly bars. We also label them, on the minutes.
- For indicators, ours is the time that they add to the labels, on one thread. TA-Lib has no EWM
  deviation and no time of day: it is timed for a rolling deviation, and checked on the rest."""


def _next_open(key: str, work: str, market: Input) -> Iterator[Comparison]:
    for name, side in _SIDES.items():
        ours, peer = (Entry(who, "next_open", {"side": side}) for who in ("ours", "backtesting"))
        text = f"next-open entry, {name}, {work}"
        yield Comparison(f"next-open-{key}{name}", text, market, ours, [peer])


def _closing_at(price: str, market: Market) -> Market:
    return replace(market, fields=market.fields | {"close": market.fields[price]})


def _trailing(bars: int, target: float, horizon: int, width: float) -> Iterator[Comparison]:
    for name, side in _SIDES.items():
        rules = {"horizon": horizon, "width": width, "side": side, "trail": True}
        ours = Entry("ours", "label", rules)
        peer = Entry("ml4t", "kernel", rules)
        work = f"trailing stops, {name}, {bars:,} bars, horizon {horizon}, width {width}"
        market = partial(walk, 1, bars, ranges=True)
        at_best = partial(_closing_at, "high" if side > 0 else "low")
        key = f"trail-{horizon}-{name}"
        yield Comparison(key, work, market, ours, [peer], target, checked_on=at_best)


def _hourly(key: str, work: str, market: Input) -> Comparison:
    ours = Entry("ours", "label", {"every": "1h"})
    peer = Entry("resampling", "hourly")
    return Comparison(key, f'`every="1h"`, {work}', market, ours, [peer], 1, {"complete": True})


def _indicators(call: str, bars: int, target: float, **options: Any) -> Comparison:
    plain = Entry("ours", call, options)
    return Comparison(
        f"indicators-{call}",
        f"the standard indicators in `{call}`, {bars:,} bars",
        partial(walk, 1, bars, ranges=True, volume=True),
        plain.with_options(**_STANDARD),
        [Entry("ta_lib", call)],
        target,
        baseline=plain,
    )


def comparisons(scale: float, data: Path | None) -> Iterator[Comparison]:
    bars = int(1_000_000 * scale)
    few = int(3000 * scale)
    yield from _next_open("", f"{few:,} bars", partial(walk, 1, few, ranges=True, gaps=True))
    yield from _trailing(bars, 2, horizon=10, width=2)
    yield from _trailing(bars, 5, **LONG)
    yield _hourly("every", f"{bars:,} minute bars", partial(walk, 1, bars, ranges=True))
    # A timeout for every bar lets the peer know which bars have a label.
    every_bar = {"horizon": 1, "width": 0}
    yield replace(_indicators("label", bars, 0.5, threads=1), coinciding=every_bar)
    yield replace(_indicators("update", bars // 20, 2), coinciding=every_bar)
    if data:
        aapl = partial(real, data / "aapl_daily.csv", ranges=True)
        yield from _next_open("aapl-", "AAPL daily bars", aapl)


def overheads(scale: float) -> Iterator[Overhead]:
    bars = int(1_000_000 * scale)
    market = partial(walk, 1, bars, ranges=True)
    plain = Entry("ours", "label", {"threads": 1})
    excursions = {"excursions": True}
    yield Overhead("excursions", market, plain, excursions, 1.5)
    yield Overhead("excursions-long", market, plain.with_options(**LONG), excursions, 1.5)
    yield Overhead("next-open", market, plain, {"entry": "next_open"})
    quotes = {"quotes": True}
    yield Overhead("quotes", market, plain, quotes, 2)
    yield Overhead("quotes-long", market, plain.with_options(**LONG), quotes, 2)
    few = partial(walk, 1, bars // 20, ranges=True)
    yield Overhead("update-quotes", few, Entry("ours", "update"), quotes, 2)

    for dtype in ("str", "object"):
        yield Overhead(f"dates-{dtype}", market, Entry("ours", "dated"), {"dates": dtype}, 2.5)

    panel = partial(walk, 500, bars // 100, ranges=True)
    yield Overhead("update-many", panel, Entry("ours", "panel"), {"call": "update_many"}, 1.5)
    days = partial(walk, 400, bars // 4000, ranges=True)
    for key, call in (("day-frames", "update"), ("day-values", "values")):
        yield Overhead(key, days, Entry("ours", "days", {"call": call}), {"call": "update_many"}, 1)
    signals = {"signals": bars // 5}
    yield Overhead("signals", market, Entry("ours", "signalled"), signals, 2)
    yield Overhead(
        "signals-early", market, Entry("ours", "signalled"), {**signals, "early": "1s"}, 2
    )
    yield Overhead("suspect", market, Entry("ours", "jumping"), {"factor": 100})
    stocks = partial(walk, 100, bars // 100, ranges=True)
    yield Overhead("hedge", stocks, Entry("ours", "hedged"), {"against": "S00000"})
    yield Overhead("hedge-span", stocks, Entry("ours", "hedged"), {"against": "S00000", "span": 60})

    clocks: dict[str, dict[str, Any]] = {
        "deadline": {"horizon": "10min"},
        "session": {"session": "XNYS"},
        "session-interval": {"session": "XNYS", "interval": "1min", "horizon": "10min"},
    }
    for key, settings in clocks.items():
        yield Overhead(key, partial(in_new_york, bars), plain, settings)
    for key, settings in clocks.items():
        market = partial(in_new_york, bars // 20)
        yield Overhead(f"update-{key}", market, Entry("ours", "update"), settings)
