"""The report's equity and drawdown are those of `backtest`."""

import pandas as pd
import pytest

import streamlabel as sl
from tests.markets import random_bars, untidy_case


def assert_agrees(written, bars, config, **options):
    labels = sl.label(bars, config, unresolved=True, **options)
    expected = sl.backtest(labels, bars, config=config)
    shown = written(bars, config, **options)["backtest"]
    assert shown["equity"][-1] == pytest.approx(expected.equity.iloc[-1])
    assert max(shown["equity"]) == pytest.approx(expected.equity.max())
    assert max(shown["drawdowns"]) == pytest.approx(expected.drawdown)
    assert shown["verdict"] == expected.verdict
    return shown


@pytest.mark.parametrize("seed", range(8))
def test_untidy_bars_with_sides(written, seed):
    config, bars = untidy_case(seed, size=70)
    config = config.replace(returns="log" if seed % 2 else "simple", volatility=0.01, cost=0.004)
    assert_agrees(written, bars.drop(columns="cost", errors="ignore").assign(side=-1), config)


def test_a_long_history_of_signals_keeps_its_extremes(written):
    bars = random_bars(1, 5000, "A").drop(columns="side")
    times = [*bars["time"][::7], pd.Timestamp("2099", tz="UTC")]
    signals = pd.DataFrame({"symbol": "A", "time": times, "side": -1, "cost": 0.001})
    signals.loc[100, "symbol"] = "A2"
    shown = assert_agrees(written, bars, sl.Config(entry="next_open"), signals=signals)
    assert len(shown["time"]) <= 3002


def test_there_is_none_without_sides_or_in_points(written):
    bars = random_bars(1, 100)
    assert written(bars.drop(columns="side"))["backtest"] is None
    assert written(bars, returns="difference")["backtest"] is None


@pytest.mark.slow
def test_the_page_draws_it_for_all_symbols_together(open_report):
    bars = random_bars(1, 200)
    expected = sl.backtest(sl.label(bars, unresolved=True), bars)
    report = open_report(bars)
    traces = report.traces("#equity")
    assert traces["equity"]["y"] == pytest.approx(expected.equity.tolist())
    assert traces["drawdown"]["y"] == pytest.approx(expected.drawdowns.tolist())
    assert report.text("#backtest-verdict").lower().startswith(expected.verdict)
    report.page.select_option("#symbol", label="A")
    assert report.page.is_hidden("#backtest")
