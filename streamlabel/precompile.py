"""Compiles what a wheel carries: the kernel, and the loops of the tools as they are usually called.

numba compiles a loop for the types that it is given, so each tool is called on a few made-up bars.
`python -m streamlabel.precompile` leaves the machine code in the cache.
"""

import logging

import numpy as np
import pandas as pd

import streamlabel as sl
from streamlabel.kernel.build import compile_all
from streamlabel.learn import sequential_bootstrap


def _call_tools(bars: pd.DataFrame) -> None:
    labels = sl.label(bars)
    sl.sweep(bars, profit=[1, 2, 3], stop=[1, 2, 3], horizon=[5, 10])
    sl.label_trends(bars)
    sl.backtest(labels, bars)
    sequential_bootstrap(labels)
    ticks = bars.drop(columns="close")
    sl.build_bars(ticks.assign(price=bars["close"], size=1.0), "tick:10")
    sl.build_bars(ticks.assign(bid=bars["close"], ask=bars["close"] + 0.01), "tick:10")


def main() -> None:
    logging.disable()
    compile_all()
    times = pd.date_range("2024-01-01", periods=400, freq="min")
    bars = pd.DataFrame({"time": times, "close": 100 + np.sin(np.arange(len(times)))})
    _call_tools(bars)
    _call_tools(bars.assign(symbol=np.resize(["A", "B"], len(bars))))


if __name__ == "__main__":
    main()
