"""The statistics, on simulated markets with and without an edge."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streamlabel as sl

DAYS = 500


def market(seed, symbols=6, staggered=False, drift=0):
    """Fair prices that share a factor, with fat tails and volatility that clusters.

    If `staggered`, each symbol closes at an hour of its own. `drift` is an edge.
    """
    rng = np.random.default_rng(seed)
    steps = symbols if staggered else 1
    mood = pd.Series(rng.normal(0, 4, DAYS + 100)).ewm(span=60).mean()[100:].to_numpy()
    size = 0.005 * np.exp(mood).repeat(steps)[:, None] / steps**0.5
    shocks = rng.standard_t(5, (DAYS * steps, 1)) + 0.5 * rng.normal(size=(DAYS * steps, symbols))
    prices = 100 * np.cumprod(1 + size * (shocks + drift), axis=0)
    days = pd.date_range("2020-01-01", periods=DAYS)
    frames = [
        {"symbol": f"S{n}", "time": days + pd.Timedelta(hours=n % steps)}
        | {"close": prices[n % steps :: steps, n]}
        for n in range(symbols)
    ]
    return pd.concat(map(pd.DataFrame, frames), ignore_index=True)


def views(rng, count):
    """Each day's side for so many strategies. Each holds one view of the whole market for weeks."""
    sides = np.cumprod(rng.choice([1, -1], (count, DAYS), p=[0.95, 0.05]), axis=1)
    return sides * rng.choice([1, -1], (count, 1))


def labelled(bars):
    columns = ["end", "bars", "side", "entry", "exit", "ret", "row"]
    return sl.label(bars, profit=4, stop=3, horizon=20, unresolved=True, columns=columns)


@pytest.mark.parametrize("staggered", [False, True])
def test_luck_is_seldom_called_skill(staggered):
    skill, deflated, best = [], [], []
    for seed in range(60):
        bars = market(seed, staggered=staggered)
        labels = labelled(bars)
        sides = views(np.random.default_rng([seed, 1]), 10)
        found = sl.backtest(labels, bars, sides[:, labels["row"] % DAYS])
        skill += list(found.verdict == "skill")
        deflated += list(found.deflated(1) > 0.95)
        best.append(found.deflated(10).max() > 0.95)
    assert 0 < np.mean(skill) <= 0.05
    assert 0.02 < np.mean(deflated) <= 0.08
    assert np.mean(best) <= 0.05


@pytest.mark.parametrize(("way", "verdict"), [(1, "skill"), (-1, "worse than luck")])
def test_a_planted_edge_is_found(way, verdict):
    verdicts = []
    for seed in range(20):
        [sides] = views(np.random.default_rng([seed, 2]), 1)
        bars = market(seed, drift=0.45 * np.roll(sides, 1)[:, None])
        labels = labelled(bars)
        verdicts.append(sl.backtest(labels, bars, way * sides[labels["row"] % DAYS]).verdict)
    assert verdicts.count(verdict) >= 16


def test_the_figures_follow_their_formulas():
    bars = market(1, drift=0.3 * views(np.random.default_rng(0), 1).T)
    found = sl.backtest(labelled(bars), bars)
    returns, count = found.returns, len(found.returns)
    sharpe = returns.mean() / returns.std()
    assert found.sharpe == pytest.approx(sharpe * 365.25**0.5)

    centred, width = (returns - returns.mean()).to_numpy(), round(count**0.5)
    lagged = sum((1 - lag / width) * centred[lag:] @ centred[:-lag] for lag in range(1, width))
    ratio = 1 + 2 * lagged / (centred @ centred)
    assert ratio > 1
    assert found.t_value == pytest.approx(sharpe * (count / ratio) ** 0.5)

    trials = np.array([0.1, -0.4, 0.9, 0.3])
    best = 0.4227843 * stats.norm.ppf(1 - 1 / 4) + 0.5772157 * stats.norm.ppf(1 - 1 / (4 * np.e))
    sharpe = returns.mean() / returns.std(ddof=0)
    skew, excess = stats.skew(returns, bias=False), stats.kurtosis(returns, bias=False)
    shape = 1 - skew * sharpe + (excess + 2) / 4 * sharpe**2
    for given, spread in ((trials, trials.std(ddof=1) / 365.25**0.5), (4, (count - 1) ** -0.5)):
        expected = stats.norm.cdf((sharpe - best * spread) * ((count - 1) / shape) ** 0.5)
        assert found.deflated(given) == pytest.approx(expected, rel=1e-6)


def test_returns_that_never_vary_say_nothing():
    bars = market(0)
    found = sl.backtest(labelled(bars), bars, size=0)
    assert found.verdict == "too little evidence"
    assert np.isnan([found.sharpe, found.deflated(3)]).all()
