"""Many signals on the stamps of bars run as those bars' own terms. No label may show it."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine import signals as signal_tables

SETTINGS = [
    {},
    {"entry": "next_open", "cost": 0.001},
    {"weights": True, "excursions": True, "horizon": 40},
    {"trail": True, "indicators": "standard"},
    {"unresolved": True, "weights": True},
    {"unresolved": True, "entry": "next_open"},
    {"complete": True, "volatility": "atr"},
]
KINDS = ["sides", "terms", "quotes", "jump", "misprint", "far last", "repeat", "twin", "between"]


def market(kind, seed):
    random = np.random.default_rng(seed)
    count = 450
    close = 100 * np.exp(random.normal(0, 0.003, count).cumsum())
    if kind == "jump":
        close[200:] *= 100
    if kind == "misprint":
        close[200] *= 100
    if kind == "far last":
        close[-1] *= 100
    opening = close * np.exp(random.normal(0, 0.002, count))
    prices = {"open": opening, "high": close * 1.01, "low": close * 0.99, "close": close}
    if kind == "quotes":
        sides = {"bid": 0.999, "ask": 1.001}
        prices = {
            f"{s}_{name}": own * by for s, by in sides.items() for name, own in prices.items()
        }
    time = pd.date_range("2024-01-01", periods=count // 3, freq="h").repeat(3)
    bars = pd.DataFrame({"symbol": ["B", "A", "C"] * (count // 3), "time": time, **prices})

    signals = bars[["symbol", "time"]].assign(side=random.choice([1, -1, 0, np.nan], count))
    signals.loc[[200, count - 1], "side"] = 1
    signals["number"] = np.arange(count)
    if kind == "terms":
        terms = {"profit": 3, "stop": 1, "horizon": 4, "cost": 0.002, "stop_price": close * 0.99}
        for name, value in terms.items():
            signals[name] = np.where(random.random(count) < 0.4, value, np.nan)
    if kind == "between":
        signals.loc[200, "time"] -= pd.Timedelta("1min")
    if kind == "twin":
        signals = pd.concat([signals, signals.loc[[200]].assign(side=-1)])
    if kind == "repeat":
        bars = pd.concat([bars, bars.loc[[100]]])
    signals = signals[(signals["number"] % 7 != 3)]
    return bars, signals.sample(frac=1, random_state=seed)


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_those_of_signals_that_wait(kind, monkeypatch):
    for seed, settings in enumerate(SETTINGS):
        bars, signals = market(kind, seed)
        found = [sl.label(bars, signals=signals, threads=n, **settings) for n in (1, 4)]
        with monkeypatch.context() as patch:
            patch.setattr(signal_tables.SignalTable, "as_terms", lambda *_: None)
            expected = sl.label(bars, signals=signals, **settings)
        assert len(expected) > 100
        for labels in found:
            pd.testing.assert_frame_equal(labels, expected, check_exact=True)


@pytest.mark.parametrize("kind", ["sides", "terms", "jump", "misprint"])
def test_a_sweep_is_that_of_signals_that_wait(kind, monkeypatch):
    bars, signals = market(kind, 0)
    grid = {"profit": [1, 2], "horizon": [5, 20]}
    found = sl.sweep(bars, signals=signals, **grid)
    monkeypatch.setattr(signal_tables.SignalTable, "as_terms", lambda *_: None)
    pd.testing.assert_frame_equal(found, sl.sweep(bars, signals=signals, **grid), check_exact=True)


@pytest.mark.parametrize("kind", ["sides", "terms", "quotes", "jump"])
def test_none_of_them_waits(kind, monkeypatch):
    monkeypatch.delattr(signal_tables.SignalTable, "job")
    bars, signals = market(kind, 0)
    assert len(sl.label(bars, signals=signals)) > 100
