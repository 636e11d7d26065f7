import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import streamlabel as sl
from streamlabel.learn import Learner, bet_size
from tests.learn.cases import market


def test_prices():
    assert sl.position_size(100_000, 50, 48) == 1000
    assert sl.position_size(100_000, 50, 52, risk=0.01) == -500
    assert sl.position_size(100_000, -1, -3) == 1000
    assert sl.position_size(100_000, np.uint32(48), np.uint32(50)) == -1000


def test_leverage_is_capped_on_request():
    assert sl.position_size(100_000, 50, 50.125) == -16_000
    assert sl.position_size(100_000, 50, 50.125, max_leverage=2) == -4000
    assert sl.position_size(100_000, 50, 48, max_leverage=2) == 1000


def test_a_stop_that_fills_at_its_barrier_loses_the_share():
    bars = market(0).assign(side=lambda f: np.sign(f.hint))
    bars = bars.assign(high=bars.close * 1.02, low=bars.close * 0.98)
    labels = sl.label(bars, events="signal", profit=3, stop=1)
    units = sl.position_size(50_000, labels)
    stopped = (labels.outcome == "stop") & labels.exit.isin([*labels.upper, *labels.lower])
    assert set(labels.side[stopped]) == {-1, 1}
    np.testing.assert_allclose((units * (labels.exit - labels.entry))[stopped], -1000)


def test_each_bet_may_have_its_own_risk():
    labels = sl.label(market(0, 60)).sample(frac=1, random_state=0)
    risk = 0.01 * (labels.index % 3).to_series(index=labels.index)
    units = sl.position_size(1000, labels, risk=risk, max_leverage=1000)
    np.testing.assert_allclose(units * (labels.entry - labels.lower), 1000 * risk)


def test_an_open_window():
    labeler = sl.Labeler(events="signal", volatility=0.01, profit=5, stop=2)
    labeler.update("A", 0, 100)
    assert sl.position_size(10_000, labeler.signal("A", 0, -1)) == pytest.approx(-100)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((1000, 50, 50), {}, "equal to the entry"),
        ((1000, 50, np.nan), {}, "stop is off"),
        ((1000, 50), {}, "give a stop price"),
        ((1000, sl.Window("A", 0, 0, 1, 50, 52, 48, 0.02), 0.01), {}, "its own stop"),
        ((-1, 50, 48), {}, "capital"),
        ((1000, 50, 48), {"risk": 2}, "share of capital"),
        ((1000, 50, 48), {"max_leverage": 0}, "max_leverage"),
    ],
)
def test_bad_input(arguments, settings, message):
    with pytest.raises(sl.StreamlabelError, match=message):
        sl.position_size(*arguments, **settings)


def test_bet_size_is_the_normal_distribution_s():
    chance = pd.Series([0.51, 0.6, 0.9, 0.999], index=list("abcd"))
    for classes in 2, 3:
        known = 2 * norm.cdf((chance - 1 / classes) / np.sqrt(chance * (1 - chance))) - 1
        sizes = bet_size(chance, [1, -1, 1, 0], classes=classes)
        assert np.allclose(sizes, known * [1, -1, 1, 0])
        assert sizes.index.equals(chance.index)
    np.testing.assert_equal(bet_size([0, 0.3, 0.5, np.nan, 1], step=0.1), [0, 0, 0, np.nan, 1])
    assert bet_size(pl.Series([0.55, 0.8, 1]), step=0.6).tolist() == [0, 0.6, 1]
    assert bet_size(0.8, -1, step=0.25) == -0.5


def test_a_bet_has_a_size_just_where_it_is_expected_to_gain():
    chance, payoff = np.random.default_rng(0).uniform([0, 0.1], [1, 4], (500, 2)).T
    sizes = bet_size(chance, payoff=payoff)
    gain = chance * payoff - (1 - chance)
    deviation = np.sqrt(chance * payoff**2 + (1 - chance) - gain**2)
    assert np.allclose(sizes, np.maximum(2 * norm.cdf(gain / deviation) - 1, 0))
    assert bet_size(0.45, payoff=3) == pytest.approx(0.3123, abs=1e-4)
    assert bet_size([0.65, 0.75], payoff=1 / 3).tolist() == [0, 0]


@pytest.mark.parametrize(
    "given",
    [
        {"probability": 60},
        {"probability": [[0.4, 0.6]]},
        {"classes": 1},
        {"step": 2},
        {"payoff": 0},
        {"payoff": np.nan},
        {"payoff": [1, 2, 3], "probability": [0.6, 0.7]},
        {"payoff": 3, "classes": 3},
    ],
)
def test_impossible_bets(given):
    with pytest.raises(sl.StreamlabelError, match=next(iter(given))):
        bet_size(**{"probability": 0.6, **given})


def test_sizes_for_a_polars_table():
    labels = pl.DataFrame({"entry": [50.0, 50], "side": [1, -1], "upper": 54.0, "lower": 48.0})
    assert sl.position_size(100_000, labels).tolist() == [1000, -500]


def test_windows_before_the_first_fit_are_no_bets():
    bars = market(0, 200, edge=1)
    bets = sl.label(bars, features=["hint"], cost=0.001, unresolved=True)
    said = Learner(LogisticRegression(), target="meta", refit="3D").run(bets)
    answered = said["probability"].notna()
    assert 0 < answered.mean() < 0.9
    whole = sl.backtest(bets, bars, size=bet_size(said["probability"]))
    alone = sl.backtest(bets[answered], bars, size=bet_size(said["probability"][answered]))
    pd.testing.assert_series_equal(whole.returns, alone.returns)
