import io
import os
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.engine.sweep import sweep_columns
from streamlabel.schema import OUTCOMES
from streamlabel.tables.shapes import read_table
from tests import reference
from tests.markets import assert_close, closes, random_bars, untidy_case

SEEDS = int(os.environ.get("STREAMLABEL_TEST_SEEDS", 40))


def summary(labels):
    counts = {f"{name}s": (labels["outcome"] == name).sum() for name in OUTCOMES}
    means = labels[["ret", "bars", "ambiguous", "uniqueness"]].astype(float).mean()
    means = means.rename({"ret": "mean_ret", "bars": "mean_bars"})
    return {"labels": len(labels), **counts, **means}


def one_by_one(bars, config, grid, **call):
    """A run of `label` for each setting, cut down to the entries that are complete in all."""
    columns = ["row", "outcome", "ret", "bars", "ambiguous", "uniqueness"]
    found = []
    for profit, stop, horizon in product(*grid.values()):
        rules = config.replace(profit=profit, stop=stop, horizon=horizon)
        labels = sl.label(bars, rules, columns=columns, complete=True, **call)
        found.append(labels.set_index("bet" if call else "row"))
    shared = set.intersection(*(set(labels.index) for labels in found))
    return pd.DataFrame([summary(labels[labels.index.isin(shared)]) for labels in found])


def random_grid(seed, config):
    rng = np.random.default_rng(seed)
    horizons = [[3, 30], [1, 2, 70], ["1h", "2D"], [5, "3h"], [4, 0], [0]][rng.integers(6)]
    profits = [0.5, 1, 3] if 0 in horizons or seed % 3 else [0, 0.5, 3]
    stops = [1, 0.5, 4] if config.trail or seed % 2 else [0, 1, 2]
    return {"profit": profits, "stop": stops, "horizon": horizons}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_row_is_that_of_its_own_labels_under_any_settings(seed):
    config, bars = untidy_case(seed)
    grid = random_grid(seed, config)
    found = sl.sweep(bars, config, threads=1 + seed % 3, **grid)
    assert_close(found, one_by_one(bars, config, grid))


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_on_a_table_of_signals(seed):
    config, bars = untidy_case(seed)
    signals = bars.sample(150, replace=True, random_state=seed)
    signals = signals.filter(["symbol", "time", "side", "stop", "horizon"]).assign(bet=range(150))
    signals["time"] -= pd.Timedelta(seed % 2, "min")
    bars = bars.drop(columns="side")
    grid = random_grid(seed, config)
    found = sl.sweep(bars, config, signals=signals, **grid)
    assert_close(found, one_by_one(bars, config, grid, signals=signals))


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_on_signals_that_repeat_each_other_under_some_settings(seed):
    config, bars = untidy_case(seed)
    rng = np.random.default_rng(seed)
    grid = random_grid(seed, config) | {"profit": [1, 3]}
    signals = bars.sample(50, random_state=seed).sample(150, replace=True, random_state=seed)
    signals = signals[["symbol", "time", "side"]].reset_index(drop=True).assign(bet=range(150))
    for name in rng.choice(list(grid), 2):
        own = np.array([*filter(None, grid[name]), 1, None, None], object)
        signals[name] = pd.Series(
            rng.choice(own, 150), dtype=object if name == "horizon" else float
        )
    bars = bars.drop(columns=["side", "profit", "stop", "horizon"], errors="ignore")
    grid["horizon"] = [next(filter(None, grid["horizon"]), 6)]

    expected = []
    for widths in product(grid["profit"], grid["stop"]):
        rules = config.replace(profit=widths[0], stop=widths[1], horizon=grid["horizon"][0])
        expected.append(summary(sl.label(bars, rules, signals=signals, complete=True)))
    assert_close(sl.sweep(bars, config, signals=signals, **grid), pd.DataFrame(expected))


def test_a_signal_counts_once_where_a_setting_makes_it_another_s_repeat():
    bars = closes(100, 100, 98.5, 100, 100, 100)
    signals = pd.DataFrame({"time": bars["time"][0], "side": 1, "horizon": [None, 3]})
    found = sl.sweep(bars, signals=signals, stop=[1, 2], horizon=[1, 3], volatility=0.01)
    assert found["labels"].tolist() == [2, 1, 2, 1]
    assert found["stops"].tolist() == [1, 1, 0, 0]


def test_a_numpy_scalar_is_one_value():
    bars = random_bars(0)
    found = sl.sweep(bars, profit=np.array(3.0), horizon=np.array(4))
    assert found.equals(sl.sweep(bars, profit=3, horizon=4))


@pytest.mark.parametrize("settings", [{}, {"trail": True}, {"tie": "profit"}])
@pytest.mark.slow
def test_brute_force_agrees_on_windows_that_span_tiles(settings):
    bars = random_bars(1, size=1300, symbols=["A"]).drop(columns="side")
    grid = {"profit": [0.5, 4, 20], "stop": [0.5, 15], "horizon": [7, 200]}
    config = sl.Config(weights=True, **settings)
    found = sl.sweep(bars, config, **grid)
    assert len(found) == 12
    for row in found.iloc[[0, 5, 11]].to_dict("records"):
        labels = reference.label(bars, config.replace(**{name: row[name] for name in grid}))
        expected = summary(labels[labels["start"] < bars["time"].iloc[-200]])
        assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(SEEDS // 8))
def test_a_grid_that_needs_several_passes(seed, monkeypatch):
    config, bars = untidy_case(seed)
    grid = {"profit": [0, 1, 2, 3], "stop": [0.5, 1, 4], "horizon": [1, 2, 3, 5, 40, "3h"]}
    expected = sl.sweep(bars, config, **grid)
    monkeypatch.setattr("streamlabel.engine.sweep._ROWS_A_PASS", 1)
    pd.testing.assert_frame_equal(sl.sweep(bars, config, **grid), expected)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_the_report_s_classes_for_each_symbol(seed):
    config, bars = untidy_case(seed)
    widths = [(2, 1), (0, int(config.trail)), (1, 1)]
    totals = sweep_columns(read_table(bars).bar_columns(config), config, widths, [4])
    for row, (profit, stop) in enumerate(widths):
        rules = config.replace(profit=profit, stop=stop, horizon=4)
        labels = sl.label(bars, rules, complete=True)
        for name, sign in ("positive", 1), ("negative", -1):
            expected = labels["symbol"][labels["label"] == sign].value_counts(sort=False)
            assert totals[name][row, 0].tolist() == expected.tolist()


def test_rows_name_their_settings_in_the_library_of_the_bars():
    bars = pl.from_pandas(random_bars(0))
    found = sl.sweep(bars, sl.Config(stop=3), profit=np.array([1, 2, 2]), horizon=[5, "2h"])
    settings = [(1, 3, "5"), (1, 3, "2h"), (2, 3, "5"), (2, 3, "2h")]
    assert found.select("profit", "stop", "horizon").rows() == settings
    assert "uniqueness" not in found.columns


@pytest.mark.parametrize("size", [0, 3])
def test_too_few_bars_count_nothing(size):
    found = sl.sweep(closes(*[100] * size), profit=[1, 2, 3], stop=[1, 2])
    assert found["labels"].tolist() == [0] * 6
    assert found["mean_ret"].isna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profit": []}, "at least one value"),
        ({"stop": [1, -1]}, "stop: "),
        ({"horizon": [5, "soon"]}, "horizon: "),
        ({"span": [5, 10]}, "span: "),
        ({"stop": [1, 0], "trail": True}, "needs a stop"),
        ({"profit": [1, 0], "stop": [1, 0], "horizon": [5, 0]}, "no window could ever end"),
        ({"profit": range(1, 10**12)}, "up to 10,000"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(sl.ConfigError, match=message):
        sl.sweep(random_bars(0), **settings)


def test_the_command_gives_the_same_rows(tmp_path, capsys):
    bars = random_bars(0).drop(columns="side")
    bars.to_csv(tmp_path / "bars.csv", index=False)
    flags = ["--profit", "1,2", "--horizon", "5", "--horizon", "20", "--span", "7"]
    assert main(["sweep", str(tmp_path / "bars.csv"), *flags]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_close(found, sl.sweep(bars, profit=[1, 2], horizon=[5, 20], span=7))


def test_the_command_takes_signals_and_writes_a_file(tmp_path):
    bars = random_bars(0)
    signals = bars[["symbol", "time", "side"]][::5]
    bars = bars.drop(columns="side")
    paths = [str(tmp_path / name) for name in ("bars.csv", "signals.csv", "out.parquet")]
    bars.to_csv(paths[0], index=False)
    signals.to_csv(paths[1], index=False)
    assert main(["sweep", paths[0], "--signals", paths[1], "-o", paths[2], "--stop", "1,2"]) == 0
    assert_close(pd.read_parquet(paths[2]), sl.sweep(bars, signals=signals, stop=[1, 2]))


@pytest.mark.parametrize("tool", [sl.sweep, sl.label_trends, sl.volatility])
def test_each_tool_takes_a_halted_day_s_zeros_as_label_does(tool):
    bars = random_bars(0, symbols=["A"])
    zeros, absent = bars.copy(), bars.copy()
    zeros.loc[100, ["open", "high", "low"]] = 0
    absent.loc[100, ["open", "high", "low"]] = np.nan
    assert tool(zeros).equals(tool(absent))
