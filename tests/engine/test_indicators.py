"""Indicators against TA-Lib and pandas."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import talib

import streamlabel as sl
from tests.markets import FIXED, assert_identical, feed, random_bars

BARS = random_bars(4, size=3000, symbols="A").drop(columns="side")
BARS["volume"] = np.random.default_rng(4).exponential(1000, len(BARS))
PRICES = ["open", "high", "low", "close"]


def computed(bars, indicators):
    return sl.label(bars, **FIXED, horizon=1, indicators=indicators, columns=[]).iloc[:, 2:]


def place_in_range(length):
    lowest = BARS["low"].rolling(length).min()
    return (BARS["close"] - lowest) / (BARS["high"].rolling(length).max() - lowest)


ORACLES = {
    "ret": lambda length: BARS["close"].pct_change(length),
    "rsi": lambda length: talib.RSI(BARS["close"], length),
    "ema": lambda length: BARS["close"] / talib.EMA(BARS["close"], length) - 1,
    "vol": lambda length: BARS["close"].pct_change().ewm(span=length, min_periods=length).std(),
    "range": place_in_range,
    "volume": lambda length: BARS["volume"] / talib.EMA(BARS["volume"], length),
}


@pytest.mark.parametrize("length", [2, 14, 1000])
@pytest.mark.parametrize("kind", ORACLES)
def test_each_is_its_oracles(kind, length):
    found = computed(BARS, [f"{kind}:{length}"])[f"{kind}_{length}"]
    np.testing.assert_allclose(found, ORACLES[kind](length)[:-1], rtol=1e-9, atol=1e-12)


def test_the_barriers_own_volatility_is_the_same_as_an_indicator():
    labels = sl.label(BARS, horizon=1, indicators="vol:20")
    assert_identical(labels, computed(BARS, "vol:20")[20:])


@pytest.mark.parametrize("length", [1, 2, 7, 16, 20])
def test_a_range_is_the_same_in_long_chunks_and_short_ones(length):
    bars = BARS[:900].round(dict.fromkeys(PRICES, 0))  # so that extremes tie
    labeler = sl.Labeler(**FIXED, horizon=1, indicators=f"range:{length}")
    cuts = [0, 100, 103, 104, 400, 430, 900]
    found = pd.concat(labeler.update_many(bars[a:b]) for a, b in pairwise(cuts))
    lowest = bars["low"].rolling(length).min()
    width = bars["high"].rolling(length).max() - lowest
    expected = ((bars["close"] - lowest) / width).mask(width == 0, 0.5)
    np.testing.assert_array_equal(found[f"range_{length}"], expected[:-1])


def test_the_time_of_day_runs_over_the_session():
    time = pd.date_range("2024-03-04 09:30", periods=4, freq="78min", tz="America/New_York")
    labels = sl.label(
        pd.Series(1.0, time), **FIXED, session="XNYS", indicators="standard", horizon=1
    )
    assert labels["time_of_day"].tolist() == [0, 0.2, 0.4]


def test_neither_a_split_nor_the_scale_moves_them():
    raw = BARS.assign(split=np.where(BARS.index == 500, 10, 1))
    raw.loc[:499, PRICES] *= 10
    raw.loc[:499, "volume"] /= 10
    for bars in (raw, BARS.assign(**BARS[PRICES] * 1e-4)):
        np.testing.assert_allclose(computed(bars, "standard"), computed(BARS, "standard"), 1e-8)


def test_they_are_the_same_bits_live_and_join_a_bars_own_features():
    bars = BARS[:300].assign(features=[{"own": n} for n in range(300)])
    labeler, labels = sl.Labeler(**FIXED, horizon=1, indicators="standard"), []
    for first in range(0, 300, 7):
        labels += feed(labeler, bars[first : first + 7])
        labeler = sl.Labeler.restore(labeler.snapshot())
    found = pd.DataFrame([label.features for label in labels])
    assert_identical(found, computed(BARS[:300], "standard").assign(own=range(299)))


@pytest.mark.parametrize(
    ("given", "cause"), [("macd", "choose from"), ("rsi", "rsi:N"), ("ret:99999", "10,000")]
)
def test_a_bad_name_is_refused(given, cause):
    with pytest.raises(sl.ConfigError, match=cause):
        sl.Config(indicators=[given])
