import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from tests.markets import FIXED, assert_close, closes, random_bars, random_config

PRICES = ["open", "high", "low", "close"]
UNSCALED = ["start", "end", "outcome", "label", "score", "ret", "volatility", "uniqueness"]


@pytest.mark.parametrize("seed", range(40))
def test_raw_prices_label_as_adjusted_ones(seed):
    config, raw = random_config(seed), random_bars(seed, symbols=["A"])
    raw["split"], raw["dividend"] = 1.0, 0.0
    adjusted = raw.copy()
    for at, split, dividend in [(90, 2, 0), (150, 1, 0.8), (151, 0.25, 0), (220, 3, 0.4)]:
        raw.loc[at, ["split", "dividend"]] = split, dividend
        previous = raw["close"][at - 1] / split
        if config.returns == "difference":
            raw.loc[at:, PRICES] = raw.loc[at:, PRICES] / split - dividend
        else:
            raw.loc[at:, PRICES] *= (previous - dividend) / previous / split
    columns = UNSCALED
    if config.returns == "difference":  # amounts are then in the shares of their day
        columns = ["start", "end", "outcome", "score"]
        config = config.replace(volatility="ewm", threshold=0, timeout="zero", span=9)
    found = sl.label(raw, config, columns=columns)
    assert len(found) > 5
    assert_close(found, sl.label(adjusted, config, columns=columns))


def test_prices_of_a_label_are_in_the_shares_of_its_last_bar():
    label = sl.label(closes(100, 50.5, 52, split=[1, 2, 1]), **FIXED).iloc[0]
    assert label[["entry", "upper", "lower", "exit"]].tolist() == [50, 51, 49, 52]


def test_attribution_in_differences_is_restated_by_a_split():
    bars = closes(100, 102, 52, split=[1, 1, 2], side=[1, 0, 0])
    settings = {"returns": "difference", "volatility": 10, "events": "signal", "horizon": 2}
    label = sl.label(bars, **settings, weights=True).iloc[0]
    assert label["attribution"] == label["ret"] == 2


def test_orcl_with_its_two_splits(market_data):
    file = pd.read_csv(market_data / "formats/wiki_orcl_2000_two_splits.csv", index_col="Date")
    raw = file[["Open", "High", "Low", "Close"]]
    adjusted = file[["Adj. Open", "Adj. High", "Adj. Low", "Adj. Close"]].set_axis(PRICES, axis=1)
    expected = sl.label(adjusted, columns=UNSCALED)
    assert np.count_nonzero(file["Split Ratio"] != 1) == 2
    assert_close(sl.label(raw.assign(split=file["Split Ratio"]), columns=UNSCALED), expected)
    assert sl.label(raw)["ret"].min() < -0.45 < -0.2 < expected["ret"].min()
