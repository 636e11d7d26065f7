import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.learn.task import AT_ENTRY
from tests import reference
from tests.markets import (
    FIXED,
    as_frame,
    assert_close,
    assert_identical,
    by_start,
    closes,
    feed,
    random_bars,
    random_config,
)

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


@pytest.mark.parametrize("seed", range(24))
def test_nothing_that_a_model_may_take_shows_a_later_action(seed):
    config = random_config(seed).replace(
        returns=["difference", "simple", "difference", "log"][seed % 4],
        entry=["close", "next_open"][seed % 3 == 0],
        indicators=["ret:2", "rsi:3", "ema:4", "vol:5", "range:3"],
        horizon=30,
        events="every_bar",
    )
    bars = random_bars(seed, 160, symbols=["A"]).assign(side=1)
    later = bars.assign(split=1.0, dividend=0.0, roll=0.0)
    later.loc[100, ["split", "dividend", "roll"]] = 3, 0.2, 0.1
    later.loc[100:, PRICES] /= 3
    columns = [*AT_ENTRY, *config.indicator_names]
    found, expected = (
        sl.label(own, config, columns=[*AT_ENTRY], unresolved=True) for own in (later, bars)
    )
    found, expected = (own[own["start"] < bars["time"][100]] for own in (found, expected))
    assert len(found) > 50
    assert_identical(found, expected[columns])


@pytest.mark.parametrize("returns", ["simple", "difference"])
@pytest.mark.slow
def test_hundreds_of_open_windows_through_many_rolls(returns):
    """So many take their rolls late. A snapshot makes them catch up, and must change no bit."""
    bars = random_bars(3, 700, symbols=["A"])
    bars["roll"] = np.resize([0, 0.03, 0, 0, 0, -0.02, 0, 0], 700)
    bars["split"] = np.where(bars.index == 400, 1.1, 1)
    config = sl.Config(profit=18, stop=25, horizon=0, returns=returns)
    labeler, streamed, most_open = sl.Labeler(config), [], 0
    for first in range(0, 700, 2):
        streamed += feed(labeler, bars[first : first + 2])
        most_open = max(most_open, len(labeler.windows("A")))
        labeler = sl.Labeler.restore(labeler.snapshot())
    assert most_open > 150
    found = sl.label(bars, config, fields={"roll": "roll"})
    assert_identical(by_start(as_frame(streamed)), found)
    assert_close(found, reference.label(bars, config)[found.columns])
    still_open = sl.label(bars, config, fields={"roll": "roll"}, unresolved=True)
    still_open = still_open[still_open["outcome"] == "open"]
    assert still_open["upper"].tolist() == [window.upper for window in labeler.windows("A")]


def test_orcl_with_its_two_splits(market_data):
    file = pd.read_csv(market_data / "formats/wiki_orcl_2000_two_splits.csv", index_col="Date")
    raw = file[["Open", "High", "Low", "Close"]]
    adjusted = file[["Adj. Open", "Adj. High", "Adj. Low", "Adj. Close"]].set_axis(PRICES, axis=1)
    expected = sl.label(adjusted, columns=UNSCALED)
    assert np.count_nonzero(file["Split Ratio"] != 1) == 2
    assert_close(sl.label(raw.assign(split=file["Split Ratio"]), columns=UNSCALED), expected)
    assert sl.label(raw)["ret"].min() < -0.45 < -0.2 < expected["ret"].min()
