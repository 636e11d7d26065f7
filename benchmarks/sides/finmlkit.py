"""finmlkit's kernels, arrays in and out, on all cores."""

from typing import Any

import numba
import numpy as np
from finmlkit.bar.base import comp_bar_ohlcv
from finmlkit.bar.logic import _dollar_bar_indexer
from finmlkit.feature.core.volatility import ewms
from finmlkit.label.tbm import triple_barrier
from finmlkit.label.weights import average_uniqueness, return_attribution
from finmlkit.sampling.filters import cusum_filter

from benchmarks.agreement import Answer
from benchmarks.inputs import MINUTE, Array, Market
from benchmarks.sides.job import SPAN, Job, fastest, windows


def _volatility(close: Array, returns: str) -> Any:
    changes = np.empty_like(close)
    changes[0] = np.nan
    np.divide(close[1:], close[:-1], out=changes[1:])
    if returns == "log":
        np.log(changes, out=changes)
    else:
        changes -= 1
    return ewms(changes, SPAN)


def _uniqueness(stamps: Array, firsts: Array, ends: Array) -> Any:
    """On one thread: it starts a parallel loop for each event, so more threads slow it down."""
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    found = average_uniqueness(stamps, firsts, ends)
    numba.set_num_threads(threads)
    return found


def kernels(
    market: Market,
    horizon: int = 10,
    width: float = 2,
    returns: str = "simple",
    events: str = "every_bar",
    weights: bool = False,
) -> Job:
    """Its barriers are always in log returns: `returns` changes only the volatility."""

    def build(market: Market, joined: bool) -> Job:
        symbols, count = market.close.shape
        # Its horizon is a duration, so it gets even stamps, with a long pause between symbols.
        together = symbols if joined else 1
        stamps = np.add.outer(np.arange(together) * (count + horizon), np.arange(count))
        stamps = stamps.ravel() * MINUTE
        # It prints a warning for an event on the last bar.
        every_bar = np.add.outer(np.arange(together) * count, np.arange(SPAN, count - 1)).ravel()

        def label(close: Array) -> dict[str, Array]:
            if joined:
                volatility = np.stack([_volatility(row, returns) for row in close])
            else:
                volatility = _volatility(close[0], returns)[None]
            close = close.ravel()
            if events == "cusum":
                warm = slice(SPAN - 1, -1)
                starts = cusum_filter(close[warm], 2 * volatility[0, warm]) + warm.start
                targets = volatility[0][starts]
            else:
                starts, targets = every_bar, volatility[:, SPAN:-1].ravel()
            terms = (float(width), float(width)), horizon * 60.0, 0.0, None, 0.0
            signs, ends, ret, _ = triple_barrier(stamps, close, starts, targets, *terms)
            found = {"start": starts, "end": ends, "sign": signs, "ret": ret, "target": targets}
            if weights:  # it counts the entry bar as part of a window, which we do not
                firsts = starts + 1
                found["uniqueness"], concurrent = _uniqueness(stamps, firsts, ends)
                found["attribution"] = return_attribution(firsts, ends, close, concurrent, False)
            return found

        def answer(parts: list[dict[str, Array]]) -> Answer:
            found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            at = np.concatenate([part["start"] + k * count for k, part in enumerate(parts)])
            found["bars"] = found.pop("end") - found.pop("start")
            found["volatility"] = found.pop("target")
            # It labels a timeout by its sign.
            found["label"] = found.pop("sign") * (abs(found["ret"]) >= width * found["volatility"])
            by_bar = {name: np.zeros(market.close.size, found[name].dtype) for name in found}
            for name, values in found.items():
                by_bar[name][at] = values
            return windows(market, horizon, **by_bar)

        groups = np.split(market.close, symbols // together)
        return Job(lambda: [label(close) for close in groups], answer, note="kernel")

    return fastest(market, [False, True], build) if len(market.close) > 1 else build(market, False)


@numba.njit
def _to_array(indices: Any) -> Array:
    """Faster than its own `np.array(indices)`, which walks the list from Python."""
    return np.asarray(indices)


def dollar_bars(market: Market, size: float) -> Job:
    """It carries each bar's excess into the next, so its bars cannot be compared with ours."""
    price, volume = market.close[0], market.fields["volume"][0]

    def run() -> tuple[Array, Any]:
        ends = _to_array(_dollar_bar_indexer(price, volume, size))
        return market.time[ends[1:]], comp_bar_ohlcv(price, volume, ends)

    return Job(run, note="kernels")
