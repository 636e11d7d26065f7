import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import streamlabel as sl
from tests.markets import FIXED, closes, feed, random_bars


@pytest.fixture
def ax():
    return Figure().subplots()


def lines(ax):
    return {line.get_label(): (line.get_xdata(), line.get_ydata()) for line in ax.lines}


def points(ax):
    return {name: np.column_stack(xy).tolist() for name, xy in lines(ax).items()}


def test_equity_and_drawdown_have_a_line_for_each_path():
    bars = closes(100, 110, 99, 99)
    labels = sl.label(bars, profit=0, stop=0, horizon=1, **FIXED)
    result = sl.backtest(labels, bars, [[1] * 3, [0.5] * 3])
    top, bottom = Figure().subplots(2)
    assert sl.plot.equity(result, ax=top).get_title("left").startswith("could be luck")
    assert sl.plot.drawdown(result, ax=bottom).get_title("left") == "Greatest drawdown: 10.0%"
    drawn = [line.get_ydata() for line in (*top.lines[:2], *bottom.lines)]
    equity = [[1, 1.1, 0.99, 0.99], [1, 1.05, 0.9975, 0.9975]]
    np.testing.assert_allclose(drawn, [*equity, [0, 0, 0.1, 0.1], [0, 0, 0.05, 0.05]])
    assert bottom.yaxis_inverted()
    with pytest.raises(sl.InputError, match="result of backtest"):
        sl.plot.equity(labels)


def test_a_window(ax):
    bars = closes(100, 101, 99, 97, 96, 95, 95)
    assert sl.plot.window(bars, "2024-01-01", horizon=5, ax=ax, **FIXED) is ax
    drawn = points(ax)
    assert drawn["profit barrier"] == [[0, 102], [5, 102]]
    assert drawn["stop barrier"] == [[0, 98], [5, 98]]
    assert drawn["vertical barrier"] == [[5, 98], [5, 102]]
    assert (drawn["entry"], drawn["exit"]) == ([[0, 100]], [[3, 97]])
    assert ax.get_title("left") == "asset, 2024-01-01: stop after 3 bars"


def test_a_short_window_with_no_stop_and_no_horizon(ax):
    bars = closes(100, 105, 97, side=[-1, 0, 0])
    sl.plot.window(bars, "2024", events="signal", stop=0, horizon=0, ax=ax, **FIXED)
    assert points(ax)["profit barrier"] == [[0, 98], [2, 98]]
    assert not {"stop barrier", "vertical barrier"} & set(points(ax))


def test_a_window_from_a_row_or_a_record(ax):
    bars = random_bars(4, 80)
    row = sl.label(bars, profit=3).iloc[-9]
    sl.plot.window(bars, row, profit=3, ax=ax)
    assert points(ax)["exit"] == [[row.bars, row.exit]]
    record = feed(sl.Labeler(profit=3), bars)[7]
    sl.plot.window(bars, record, profit=3, ax=ax)
    assert points(ax)["exit"] == [[record.bars, record.exit]]
    with pytest.raises(sl.ConfigError, match="pass the same ones"):
        sl.plot.window(bars, row, ax=ax)


def test_barriers(ax):
    bars = random_bars(4, 400)
    labels = sl.label(bars.drop(columns="side")).query("symbol == 'B'")
    labels = labels[labels.start.between("2021-03-10", "2021-03-20 23:59")]
    sl.plot.barriers(
        bars.drop(columns="side"), symbol="B", start="2021-03-10", end="2021-03-20", ax=ax
    )
    for name in ("upper", "lower"):
        x, y = lines(ax)[f"{name} barrier"]
        assert (x == labels.start.dt.tz_localize(None)).all()
        assert (y == labels[name]).all()


def test_the_barriers_of_events_stand_only_while_their_windows_do(ax):
    bars = closes(100, 101, 103, 103, 103, 90, side=[1, 0, 0, 0, 1, 0])
    sl.plot.barriers(bars.drop(columns="time"), events="signal", ax=ax, **FIXED)
    upper = next(drawn for drawn in ax.collections if drawn.get_label() == "profit barrier")
    np.testing.assert_allclose(
        upper.get_segments(), [[[0, 102], [2, 102]], [[4, 105.06], [5, 105.06]]]
    )


def test_volatility_scores_and_outcomes():
    labels = sl.label(random_bars(5))
    own = labels[labels.symbol == "A"]
    assert (sl.plot.volatility(labels, symbol="A").lines[0].get_ydata() == own.volatility).all()
    drawn = lines(sl.plot.labels(own))
    assert (drawn["label 0"][1] == own.score[own.label == 0]).all()
    assert len(drawn["label -1"][0]) == (own.label == -1).sum()
    heights = [patch.get_height() for patch in sl.plot.outcomes(labels).patches]
    assert heights == [(labels.outcome == name).sum() for name in ("profit", "stop", "timeout")]
    pyplot.close("all")


def test_a_long_line_keeps_its_spikes(ax):
    close = 100 + np.random.default_rng(1).normal(0, 0.1, 100_000)
    close[[33_333, 77_777]] = 150, 60
    sl.plot.barriers(pd.Series(close), ax=ax)
    _, drawn = lines(ax)["close"]
    assert (drawn.max(), drawn.min()) == (150, 60)
    assert len(drawn) < 20_000


def test_a_symbol_is_not_mathtext(ax):
    sl.plot.volatility(sl.label(random_bars(1, 60, [r"$\oops^$"])), ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert ax.get_title("left").startswith(r"$\oops^$")


def test_errors_name_their_cause(ax, monkeypatch):
    bars = random_bars(1, 60)
    with pytest.raises(sl.InputError, match="symbol= as one of 'A', 'B'"):
        sl.plot.barriers(bars, ax=ax)
    with pytest.raises(sl.InputError, match="no label starts at or after 2030"):
        sl.plot.window(bars, "2030", symbol="A", ax=ax)
    with pytest.raises(sl.InputError, match="2021 is a number"):
        sl.plot.barriers(bars, start=2021, symbol="A", ax=ax)
    with pytest.raises(sl.InputError, match="'2021-13' is not a date"):
        sl.plot.barriers(bars, end="2021-13", symbol="A", ax=ax)
    with pytest.raises(sl.InputError, match="pick one row"):
        sl.plot.window(bars, sl.label(bars).head(1), ax=ax)
    with pytest.raises(sl.InputError, match="these are labels"):
        sl.plot.barriers(sl.label(bars), ax=ax)
    with pytest.raises(sl.InputError, match="labels with score"):
        sl.plot.labels(sl.label(bars, columns=["label"]), ax=ax)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="'report' extra"):
        sl.plot.outcomes(sl.label(bars))
