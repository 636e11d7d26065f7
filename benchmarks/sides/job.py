"""What the sides share."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from benchmarks.agreement import Answer
from benchmarks.inputs import Array, Market

SPAN = 20
MIN_VOLATILITY = 1e-9
_TRIAL_BARS = 1_300_000

Way = TypeVar("Way")


@dataclass(frozen=True)
class Job:
    #: The timed call.
    run: Callable[[], Any]
    #: Turns what `run` returned into a form that all sides share.
    answer: Callable[[Any], Answer] = lambda _: {}
    #: Called before each `run`, and not timed.
    reset: Callable[[], object] = lambda: None
    #: What was chosen or found on the way.
    note: str = ""

    def time(self) -> float:
        self.reset()
        started = time.perf_counter()
        _result = self.run()  # held, so that freeing it is not timed
        return time.perf_counter() - started


def fastest(market: Market, ways: Sequence[Way], build: Callable[[Market, Way], Job]) -> Job:
    """The job done in whichever of several ways is the fastest on the first of these bars."""
    sample = market.part(slice(_TRIAL_BARS), slice(max(1, _TRIAL_BARS // len(market.time))))
    for way in ways:  # compile
        build(market.part(slice(100), slice(2)), way).time()
    trials = [build(sample, way) for way in ways]
    best = np.full(len(ways), np.inf)
    for _ in range(5):
        times = [trial.time() for trial in trials]
        best = np.minimum(best, times)
        if sum(times) > 0.7:
            break
    return build(market, ways[best.argmin()])


def windows(market: Market, horizon: int | str, volatility: Array, **columns: Array) -> Answer:
    """A peer's rows, one a bar, less those for which we have no label by design.

    Peers also label bars that have no volatility yet, and windows that the data cuts short.
    `label` must be 0 where no barrier was touched.
    """
    count = len(market.time)
    if isinstance(horizon, str):
        complete = market.time + pd.Timedelta(horizon).value <= market.time[-1]
    else:
        complete = np.arange(count) + horizon < count
    shaped = {name: values.reshape(-1, count) for name, values in columns.items()}
    kept = (volatility.reshape(-1, count) > MIN_VOLATILITY) & (complete | (shaped["label"] != 0))
    kept[:, :SPAN] = False
    return {"at": np.flatnonzero(kept), **{name: rows[kept] for name, rows in shaped.items()}}


def streaming(market: Market, make_labeler: Callable[[], Any], note: str = "") -> Job:
    """One symbol's bars through `update`, one at a time."""
    prices = [market.fields[name][0].tolist() for name in market.fields]
    bars, labeler = list(zip(market.time.tolist(), *prices, strict=True)), None

    def reset() -> None:
        nonlocal labeler
        labeler = make_labeler()

    def run() -> None:
        update = labeler.update  # type: ignore[attr-defined]
        if len(prices) == 1:
            for stamp, close in bars:
                update("S", stamp, close)
        elif len(prices) == 4:
            for stamp, close, first, high, low in bars:
                update("S", stamp, close, first, high, low)
        elif "bid_close" in market.fields:
            for stamp, bid_o, bid_h, bid_l, bid_c, ask_o, ask_h, ask_l, ask_c in bars:
                update(
                    "S", stamp, bid_open=bid_o, bid_high=bid_h, bid_low=bid_l, bid_close=bid_c,
                    ask_open=ask_o, ask_high=ask_h, ask_low=ask_l, ask_close=ask_c,
                )  # fmt: skip
        else:
            for stamp, close, first, high, low, volume in bars:
                update("S", stamp, close, first, high, low, volume)

    def answer(_: None) -> Answer:
        update = make_labeler().update
        return _columns(market, [label for bar in bars for label in update("S", *bar)])

    return Job(run, answer, reset, note)


def _columns(market: Market, labels: Sequence[Any]) -> Answer:
    from streamlabel.schema import LABEL_COLUMNS

    names = (*LABEL_COLUMNS, "meta", "gapped")
    found = {name: np.array([getattr(label, name) for label in labels]) for name in names}
    for name in getattr(labels[0], "features", None) or ():
        found[name] = np.array([label.features[name] for label in labels], float)
    return {"at": market.time.searchsorted(found["start"]), **found}


def fold_rows(folds: Sequence[tuple[Array, Array]], count: int) -> Answer:
    """Every row of every fold, and whether it is under test."""
    at = [number * count + np.concatenate(fold) for number, fold in enumerate(folds)]
    tested = [np.repeat([False, True], list(map(len, fold))) for fold in folds]
    return {"at": np.concatenate(at), "tested": np.concatenate(tested)}


def bet_sizes(market: Market) -> Array:
    """A seeded size for the bet on each bar, long or short."""
    return np.random.default_rng(4).uniform(-1, 1, market.close.shape)


def held_returns(market: Market) -> Array:
    """The first symbol's, as one bet that is always open earns them."""
    return np.append(0, market.close[0, 1:] / market.close[0, :-1] - 1)
