"""TA-Lib's calls for the standard indicators. The arithmetic that scales them is not timed."""

from typing import Any

import numpy as np
import talib
from talib import stream

from benchmarks.agreement import Answer
from benchmarks.inputs import Array, Market
from benchmarks.sides.job import SPAN, Job


def _calls(library: Any, close: Array, high: Array, low: Array, volume: Array) -> list[Any]:
    return [
        *(library.ROCP(close, length) for length in (1, 5, 20)),
        library.RSI(close, 14),
        library.EMA(close, 20),
        library.WILLR(high, low, close, 20),
        library.EMA(volume, 20),
        library.STDDEV(close, 20),
    ]


def _columns(market: Market) -> list[Array]:
    return [market.fields[name][0] for name in ("close", "high", "low", "volume")]


def _answer(market: Market, values: Any, first: int) -> Answer:
    """`values` start at the bar `first`. The last bar has no label."""
    close, _, _, volume = (column[first:] for column in _columns(market))
    found = dict(zip(("ret_1", "ret_5", "ret_20", "rsi_14"), values, strict=False))
    found["ema_20"] = close / values[4] - 1
    found["range_20"] = 1 + values[5] / 100
    found["volume_20"] = volume / values[6]
    found["at"] = np.arange(first, len(market.time))
    return {name: column[SPAN - first : -1] for name, column in found.items()}


def label(market: Market, **_: int) -> Job:
    columns = _columns(market)
    return Job(lambda: _calls(talib, *columns), lambda found: _answer(market, found, 0))


def update(market: Market, **_: int) -> Job:
    columns = _columns(market)
    bars = list(zip(*(column[SPAN + 1 :].tolist() for column in columns), strict=True))

    def start() -> list[Any]:
        return _calls(stream, *(column[: SPAN + 1] for column in columns))

    def run() -> None:
        one, five, twenty, rsi, average, place, activity, spread = (own.update for own in start())
        for close, high, low, volume in bars:
            one(close)
            five(close)
            twenty(close)
            rsi(close)
            average(close)
            place(high, low, close)
            activity(volume)
            spread(close)

    def answer(_: None) -> Answer:
        streams = start()
        rows = [[own.value for own in streams]]
        for close, high, low, volume in bars:
            inputs = [*[(close,)] * 5, (high, low, close), (volume,), (close,)]
            rows.append([own.update(*given) for own, given in zip(streams, inputs, strict=True)])
        return _answer(market, np.array(rows).T, SPAN)

    return Job(run, answer, note="streaming calls")
