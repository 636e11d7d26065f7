import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from tests.markets import random_bars, untidy_case


def test_it_is_that_of_pandas_and_lines_up_with_shuffled_rows():
    bars = random_bars(0)
    changes = bars.groupby("symbol")["close"].pct_change().groupby(bars["symbol"])
    expected = changes.transform(lambda own: own.ewm(span=9, min_periods=9).std())
    shuffled = bars.sample(frac=1, random_state=0)
    found = sl.volatility(shuffled, span=9)
    pd.testing.assert_series_equal(found, expected[shuffled.index], check_names=False, rtol=1e-12)
    np.testing.assert_array_equal(sl.volatility(pl.from_pandas(shuffled), span=9), found)


@pytest.mark.parametrize("seed", range(40))
def test_each_label_has_the_volatility_of_its_entry_bar(seed):
    config, bars = untidy_case(seed)
    config = config.replace(events="every_bar")
    if config.returns == "difference":  # a label states it in the prices of its end
        bars = bars.drop(columns="split", errors="ignore")
    labels = sl.label(bars, config, columns=["row", "volatility"])
    found = sl.volatility(bars, config)
    np.testing.assert_array_equal(found.iloc[labels["row"]], labels["volatility"])


def test_symbols_side_by_side_get_a_column_each():
    wide = pd.DataFrame({name: random_bars(n, 50, [name])["close"] for n, name in enumerate("AB")})
    wide.loc[:9, "A"] = np.nan
    expected = wide.pct_change().ewm(span=5, min_periods=5).std()
    pd.testing.assert_frame_equal(sl.volatility(wide, span=5), expected)
    levels = pd.concat({"Close": wide, "Open": wide}, axis=1)
    pd.testing.assert_frame_equal(sl.volatility(levels, span=5), expected)
    pd.testing.assert_frame_equal(sl.volatility(wide.stack(), span=5).unstack(), expected)


def test_rows_that_do_not_count_have_none():
    bars = random_bars(0, size=48, symbols=["A"])
    bars["time"] = pd.date_range("2024-03-04", periods=48, freq="h", tz="UTC")
    bars.loc[10, ["open", "high", "low", "close"]] = np.nan
    found = sl.volatility(bars, volatility=0.01, session="08:00-16:00 UTC")
    assert found.dropna().index.tolist() == [8, 9, *range(11, 16), *range(32, 40)]
    assert sl.volatility(bars[:0]).empty


def test_it_can_be_given_back():
    bars = random_bars(1)
    given = sl.label(bars.assign(volatility=sl.volatility(bars, halflife=5)), volatility="given")
    pd.testing.assert_frame_equal(given, sl.label(bars, halflife=5))
