"""What `backtest` takes, gives and refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.learn import CombinatorialPurgedKFold
from tests.markets import FIXED, closes, random_bars

HOLD = {"profit": 0, "stop": 0, **FIXED}


@pytest.fixture(scope="module")
def bars():
    return random_bars(1, 200).drop(columns="side")


@pytest.fixture(scope="module")
def labels(bars):
    return sl.label(bars, cost=0.001, unresolved=True)


@pytest.mark.parametrize("entry", ["close", "next_open"])
@pytest.mark.parametrize("returns", ["simple", "log"])
@pytest.mark.parametrize("cost", [0, 0.002])
def test_lone_long_bets_compound_to_their_returns(entry, returns, cost):
    bars = random_bars(2, 300, "A").assign(side=lambda own: own.index % 12 == 0)
    labels = sl.label(bars, events="signal", entry=entry, returns=returns, cost=cost, trail=True)
    net = labels["ret"] - cost
    expected = np.exp(net.sum()) if returns == "log" else (1 + net).prod()
    assert sl.backtest(labels, bars).equity.iloc[-1] == pytest.approx(expected, rel=1e-12)


def test_a_symbols_bets_are_averaged_and_the_book_is_scaled():
    bars = pd.DataFrame({"A": [100, 110, 121, 121], "B": [100, 100, 90, 90]})
    labels = sl.label(bars, horizon=2, **HOLD)
    found = sl.backtest(labels, bars, size=[1, 0, -1, -1])
    assert found.exposure.tolist() == pytest.approx([1, 1, 1, 0])
    assert found.returns.tolist() == pytest.approx([0, 0.05, 0.1, 0])
    assert sl.backtest(labels, bars, [1, 0, -1, -1], 5).exposure.tolist() == [2, 1.5, 1, 0]


def test_a_bet_that_is_turned_round_still_pays():
    bars = closes(100, 100)
    labels = sl.label(bars, horizon=1, cost=0.01, **HOLD)
    assert sl.backtest(labels, bars, -0.5).returns.tolist() == pytest.approx([0, -0.005])


def test_quotes_pay_the_spread_and_cannot_be_turned_round():
    bars = closes(100, 100, 100, bid_close=99.0, ask_close=101.0).drop(columns="close")
    labels = sl.label(bars, horizon=2, **HOLD)
    assert sl.backtest(labels, bars).equity.tolist() == pytest.approx([1, 100 / 101, 99 / 101])
    with pytest.raises(sl.InputError, match="would earn the spread"):
        sl.backtest(labels, bars, -1)


def test_splits_and_misprints_mark_nothing_false():
    bars = closes(100, 100, 50, 50, 5000, 50, 50, 5000, split=[1, 1, 2, 1, 1, 1, 1, 1])
    found = sl.backtest(sl.label(bars, horizon=3, unresolved=True, **HOLD), bars)
    assert found.exposure.max() == 1
    assert found.returns.abs().max() < 1e-15


def test_adjusted_prices_are_used_as_label_used_them():
    bars = closes(100, 52, 55, adj_close=[50, 52, 55])
    labels = sl.label(bars, horizon=2, **HOLD)
    assert sl.backtest(labels, bars).returns.tolist() == pytest.approx([0, 0.04, 3 / 52])
    with pytest.raises(sl.InputError, match="does not belong"):
        sl.backtest(labels, bars, adjust=False)


def test_losses_that_have_no_label_count_with_unresolved_rows():
    bars = closes(100, 103, 100, 90, 80)
    rules = {"stop": 0, "horizon": 0, **FIXED}
    assert sl.backtest(sl.label(bars, **rules), bars).equity.iloc[-1] == pytest.approx(1.03)
    found = sl.backtest(sl.label(bars, **rules, unresolved=True), bars)
    assert found.equity.iloc[-1] == pytest.approx(1.03 * 80 / 103)
    assert found.drawdown == pytest.approx(23 / 103)
    assert found.exposure.iloc[-1] == 1


def test_a_censored_window_leaves_at_its_last_close_and_pays_as_the_one_before():
    bars = closes(100, 100, 100, 110, 50, after_gap=[0, 0, 0, 0, 1], side=[1, 0, 1, 0, 0])
    labels = sl.label(bars, horizon=2, cost=0.01, unresolved=True, **HOLD)
    assert sl.backtest(labels, bars).returns.tolist() == pytest.approx([0, 0, -0.01, 0.09])


def test_ruin_is_final():
    bars = closes(100, 250, 200, 100)
    found = sl.backtest(sl.label(bars, horizon=1, **HOLD), bars, -1)
    assert found.returns.tolist() == [0, -1, 0, 0]
    assert found.drawdown == 1


def test_a_total_loss_on_a_final_bar_counts():
    bars = closes(100, 50, 0, final=[0, 0, 1])
    for returns in ("simple", "log"):
        labels = sl.label(bars, returns=returns, **HOLD)
        assert sl.backtest(labels, bars, 0.5).returns.tolist() == [0, -0.25, -0.5]


def test_session_labels_need_the_session_only_for_unresolved_rows():
    bars = random_bars(3, 400, "A").drop(columns="side")
    rules = {"session": "09:00-17:00 UTC", "overnight": "hold", **FIXED}
    labels = sl.label(bars, **rules, unresolved=True, profit=20, stop=20)
    inside = sl.backtest(labels.dropna(subset="end"), bars, **rules)
    assert inside.returns.index.hour.isin(range(9, 17)).all()
    everywhere = sl.backtest(labels.dropna(subset="end"), bars)
    assert everywhere.equity.iloc[-1] == pytest.approx(inside.equity.iloc[-1])
    with pytest.raises(sl.InputError, match="same session"):
        sl.backtest(labels, bars)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("dated", [True, False])
def test_polars_and_arrow_give_the_same(bars, convert, dated):
    bars = bars if dated else bars.assign(time=bars.groupby("symbol").cumcount())
    expected = sl.backtest(sl.label(bars, unresolved=True), bars).returns
    found = sl.backtest(sl.label(convert(bars), unresolved=True), convert(bars)).returns
    assert found.tolist() == expected.tolist()
    assert found.index.tolist() == expected.index.tolist()


def test_order_and_a_trip_through_csv_change_nothing(bars, labels, tmp_path):
    labels.sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    found = sl.backtest(pd.read_csv(tmp_path / "labels.csv"), bars[::-1])
    pd.testing.assert_series_equal(found.returns, sl.backtest(labels, bars).returns, atol=1e-12)


def test_signals_without_a_window_and_a_symbol_given_by_name(bars):
    own = bars[bars["symbol"] == "A"].drop(columns="symbol")
    times = [*own["time"].iloc[[0, 50, 50, 90]], pd.Timestamp("2030", tz="UTC")]
    signals = pd.DataFrame({"time": times, "side": -1})
    everything = sl.label(own, symbol="ACME", signals=signals, unresolved=True)
    assert len(everything) == 5
    expected = sl.backtest(sl.label(own, signals=signals), own).returns
    pd.testing.assert_series_equal(sl.backtest(everything, own).returns, expected)


def test_each_path_of_combinatorial_folds_is_a_backtest_of_its_own(bars, labels):
    folds, rng = CombinatorialPurgedKFold(labels, 4, 2), np.random.default_rng(0)
    paths = folds.backtest_paths(rng.uniform(-1, 1, len(test)) for _, test in folds.split(labels))
    found = sl.backtest(labels, bars, paths)
    assert "median of 3 paths" in repr(found)
    for number, sizes in enumerate(paths):
        alone = sl.backtest(labels, bars, sizes)
        assert found.returns[number].tolist() == alone.returns.tolist()
        for name in ("sharpe", "drawdown", "t_value", "verdict"):
            assert getattr(found, name)[number] == pytest.approx(getattr(alone, name))
        assert found.deflated(10)[number] == pytest.approx(alone.deflated(10))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda bars: bars.assign(symbol=bars["symbol"] + "X"), "'A' is not among"),
        (lambda bars: bars.assign(time=bars["time"] + pd.Timedelta("1s")), "stamp of its start"),
        (lambda bars: bars.drop(bars.index[200]), "does not belong"),
        (lambda bars: bars[:300], "does not belong"),
        (lambda bars: bars.assign(symbol=bars["symbol"].map({"A": "B", "B": "A"})), "not belong"),
        (lambda bars: bars[["symbol", "time", "close"]], "not a price of its bar"),
        (lambda bars: bars.assign(close=bars["close"] * 1.0001), "not a price of its bar"),
    ],
)
def test_labels_of_other_bars_are_refused(bars, labels, change, cause):
    with pytest.raises(sl.InputError, match=cause):
        sl.backtest(labels, change(bars))


def test_other_mistakes_are_refused_by_name(bars, labels):
    mistakes = {
        "lack 'start'": (bars, labels),
        "lack 'side'": (sl.label_trends(bars), bars),
        "no labels": (labels[:0], bars),
        "measures points": (sl.label(bars, returns="difference"), bars),
        "ret is not the return": (labels.assign(ret=labels["ret"] * 2), bars),
        "side is not": (labels.assign(side=0, ret=0), bars),
        "one number for each": (labels, bars, [1, 2]),
        "its index": (labels, bars, labels["ret"][::-1]),
        "must be a number": (labels, bars, "big"),
        "at most": (labels, bars, np.inf),
        "nothing to trade": (labels, bars, np.nan),
        "max_gross": (labels, bars, 1, 0),
    }
    for cause, arguments in mistakes.items():
        with pytest.raises(sl.StreamlabelError, match=cause):
            sl.backtest(*arguments)
    for trials in (0, 2.5, [1.0], [1.0, np.nan], "many"):
        with pytest.raises(sl.ConfigError, match="trials"):
            sl.backtest(labels, bars).deflated(trials)


def test_another_cost_is_paid_or_refused_and_never_ignored():
    bars = random_bars(2, 200, "AB")
    cheap, dear = (sl.label(bars, cost=cost) for cost in (0.001, 0.003))
    for cost in (0, 0.003):
        with pytest.raises(sl.ConfigError, match=r"another cost .* 0\.001\. .*drop"):
            sl.backtest(cheap, bars, cost=cost)
    stressed = sl.backtest(cheap.drop(columns="net"), bars, cost=0.003).returns
    np.testing.assert_allclose(stressed, sl.backtest(dear, bars, cost=0.003).returns, atol=1e-12)
    assert stressed.sum() < sl.backtest(cheap, bars).returns.sum()
