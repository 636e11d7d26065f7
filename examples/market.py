"""Bars for the examples: those of the file named on the command line, or else made-up ones."""

import sys

import numpy as np
import pandas as pd

import streamlabel as sl

FEATURES = ["fast", "slow", "last"]


def load(days=1500):
    """Bars in time order, with features that look only backwards."""
    bars = sl.read_bars(sys.argv[1]) if len(sys.argv) > 1 else made_up(days)
    bars["last"] = bars.groupby("symbol").close.pct_change() * 100
    for name, span in ("fast", 5), ("slow", 30):
        bars[name] = bars.groupby("symbol")["last"].ewm(span=span).mean().droplevel(0)
    return bars


def made_up(days, symbols=("AAA", "BBB", "CCC", "DDD")):
    """Prices with trends that last for weeks, so that there is something to find."""
    rng = np.random.default_rng(7)
    shape = days, len(symbols)
    trend = pd.DataFrame(rng.normal(0, 0.03, shape)).ewm(span=60, adjust=False).mean()
    closes = 100 * np.exp((trend + rng.normal(0, 0.01, shape)).cumsum().to_numpy())
    index = pd.MultiIndex.from_product(
        [pd.bdate_range("2015-01-01", periods=days), symbols], names=["time", "symbol"]
    )
    return pd.DataFrame({"close": closes.ravel()}, index).reset_index()
