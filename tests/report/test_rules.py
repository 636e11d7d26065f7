"""The report and the plots under every rule of time and trades, against `label` and pandas."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import streamlabel as sl
from tests.markets import FIXED, closes, random_bars, untidy_case
from tests.pages import assert_draws_its_quote, with_quotes


def drawn(bars, start, *config, **options):
    ax = sl.plot.window(bars, start, *config, ax=Figure().subplots(), **options)
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def as_shown(times, figures):
    local = times.dt.tz_convert(figures["zone"]).dt.tz_localize(None)
    return local.dt.as_unit("ms").astype("int64").tolist()


def quoted(candle, price, sides, rows):
    """The bid for each +1, and the ask for each -1."""
    bids, asks = (candle.get(f"{quote}_{price}", candle[price])[rows] for quote in ("bid", "ask"))
    return np.where(sides > 0, bids, asks)


@pytest.mark.parametrize("seed", range(40))
def test_each_box_stands_on_its_bars(written, seed):
    config, bars = untidy_case(seed)
    rows = sl.label(bars, config, unresolved=True, columns=["end", "known", "outcome", "reason"])
    complete = sl.label(bars, config, complete=True)
    figures = written(bars, config)
    assert figures["all"]["windows"] == rows.reason.dropna().astype(str).value_counts().to_dict()
    for symbol in figures["symbols"]:
        own = rows[(rows.symbol == symbol["name"]) & rows.reason.isna()]
        classes = complete.label[complete.symbol == symbol["name"]]
        assert symbol.get("classes", [0] * 3) == [(classes == sign).sum() for sign in (1, -1, 0)]
        box, candle = symbol["box"], symbol["candle"]
        last = box["bar"] + box["length"]
        assert candle["time"][box["bar"]].tolist() == as_shown(own.start, figures)
        assert candle["time"][last].tolist() == as_shown(own.end, figures)
        assert (candle["time"][last] + box["wait"]).tolist() == as_shown(own.known, figures)
        entry = quoted(candle, "close", -box["side"], box["bar"])
        if config.entry == "next_open":
            entry = quoted(candle, "open", -box["side"], box["bar"] + 1)
        np.testing.assert_allclose(box["entry"], entry, rtol=1e-5)
        # An exit is at a price that its bar had, or else at a barrier that the bar passed.
        assert (box["exit"] <= quoted(candle, "high", box["side"], last) * (1 + 1e-5)).all()
        assert (box["exit"] >= quoted(candle, "low", box["side"], last) * (1 - 1e-5)).all()
        timeouts = (own.outcome == "timeout").to_numpy()
        assert (box["horizon"] == box["length"])[timeouts].all()
        assert ((box["horizon"] >= box["length"]) | (box["horizon"] == 0)).all()


@pytest.mark.parametrize("deadline", ["strict", "next_bar"])
def test_a_deadline_stands_on_the_last_bar_that_can_touch(written, deadline):
    bars = random_bars(3, symbols="A").drop(columns="side")
    box = written(bars, horizon="5h", deadline=deadline)["symbols"][0]["box"]
    due = bars.time[box["bar"]] + pd.Timedelta("5h")
    last = bars.time.searchsorted(due, "right") - 1
    if deadline == "next_bar":
        last = bars.time.searchsorted(due)
    assert (box["bar"] + box["horizon"] == last)[due < bars.time.max()].all()


def test_a_session_on_spy(written, market_data):
    bars = sl.read_bars(market_data / "spy_1m.csv")
    figures = written(bars, session="XNYS", stamped="close", profit=5, stop=5, horizon="30min")
    (symbol,) = figures["symbols"]
    assert (symbol["bars"], symbol["outcomes"]) == (8970, [2678, 2939, 3311])
    assert figures["zone"] == "America/New_York"
    times, box = pd.to_datetime(symbol["candle"]["time"], unit="ms"), symbol["box"]
    start = times[box["bar"]]
    due = np.minimum(start + pd.Timedelta("30min"), start.floor("D") + pd.Timedelta("16h"))
    assert (times[box["bar"] + box["horizon"]] == due).all()


def test_a_horizon_in_periods():
    bars = closes(*[100] * 5, 103, *[100] * 14)
    bars["time"] = pd.date_range("2024-01-01", periods=20, freq="15min", tz="UTC")
    lines = drawn(bars, "2024", every="1h", horizon=3, **FIXED)
    assert lines["exit"].tolist() == [[2, 103]]
    assert lines["vertical barrier"].tolist() == [[12, 98], [12, 102]]


def test_entry_at_the_next_open():
    bars = closes(100, 113, 113, open=[100, 110, 113], high=[100, 114, 113], low=[100, 109, 113])
    lines = drawn(bars, "2024", entry="next_open", horizon=2, **FIXED)
    np.testing.assert_allclose(lines["profit barrier"], [[0.7, 112.2], [2, 112.2]])
    np.testing.assert_allclose([lines["entry"], lines["exit"]], [[[0.7, 110]], [[1, 112.2]]])


TRAILING = [
    {},
    {"entry": "next_open"},
    {"returns": "difference"},
    {"returns": "log", "touch": "close"},
    {"horizon": "4h", "every": "2h"},
]


@pytest.mark.parametrize("quoted", [False, True])
@pytest.mark.parametrize("rules", TRAILING)
def test_a_trailing_stop_starts_where_a_fixed_one_stands(rules, quoted):
    bars = random_bars(5, 90, "A")
    bars = with_quotes(bars) if quoted else bars
    rules = {"profit": 6, "stop": 2, "horizon": 5} | rules
    fixed = sl.label(bars, **rules).set_index("start")
    labels = sl.label(bars, trail=True, **rules)
    labels = labels[labels.start.isin(fixed.index)].groupby(["outcome", "side"]).tail(3)
    assert set(labels.outcome) >= {"stop", "timeout"}
    for label in labels.itertuples():
        level = "lower" if label.side > 0 else "upper"
        x, y = drawn(bars, label, trail=True, **rules)["trailing stop"].T
        assert y[0] == pytest.approx(fixed[level][label.start])
        assert (x[-1], y[-1]) == (label.bars, pytest.approx(getattr(label, level)))
        assert (label.side * np.diff(y) >= -1e-9).all()


#: Both last bars reach 58 and close at 49. The first stays above a stop at 46, the second meets 52.
THROUGH = closes(50, 49).assign(open=50.0, high=[50, 58], low=[50, 49])
MET = closes(50, 56, 49).assign(open=[50, 50, 56], high=[50, 56, 58], low=[50, 50, 49])
POINTS = {"trail": True, "profit": 0, "stop": 4, "volatility": 1, "returns": "difference"}


@pytest.mark.parametrize("own_width", [False, True])
def test_a_bar_that_moves_the_stop_and_closes_beyond_it(own_width):
    rules = POINTS | ({"stop": 40, "fields": {"stop": "width"}} if own_width else {})
    for bars, steps in ((THROUGH, [46, 54, 54]), (MET, [46, 52, 52])):
        line = drawn(bars.assign(width=4), bars.time[0], **rules)["trailing stop"]
        assert line[:, 1].tolist() == steps


@pytest.mark.slow
def test_the_page_tells_of_a_close_beyond_the_moved_stop(open_report):
    for bars, steps in ((THROUGH, [46, 54, 54]), (MET, [46, 52, 52])):
        report = open_report(bars, focus=bars.time[0], **POINTS)
        assert report.traces()["trailing stop"]["y"] == steps
        assert ("closed beyond it" in report.text("#picked .story")) == (bars is THROUGH)


def barriers(bars, **rules):
    ax = sl.plot.barriers(bars, ax=Figure().subplots(), **FIXED, **rules)
    return {part.get_label(): part for part in (*ax.lines, *ax.collections)}


def test_trailing_stops_among_the_barriers_of_many_windows():
    bars = closes(100, 99, 97, 97.5, 100, 100).drop(columns="time")
    rules = {"trail": True, "profit": 9, "horizon": 4}
    steps = barriers(bars.assign(side=[-1, 0, 0, 0, 0, 0]), events="signal", **rules)
    stops = [102, 1.02 * 99, 1.02 * 97, 1.02 * 97]
    expected = [[[bar, stop], [bar + 1, stop]] for bar, stop in enumerate(stops)]
    np.testing.assert_allclose(steps["stop barrier"].get_segments(), expected)
    np.testing.assert_allclose(steps["profit barrier"].get_segments(), [[[0, 91], [4, 91]]])
    band = barriers(closes(100, 101, 102, 90), **rules)["lower barrier"]
    np.testing.assert_allclose(band.get_ydata(), [98, 0.98 * 101, 0.98 * 102])


@pytest.mark.parametrize("stamped", ["open", "close"])
def test_no_line_crosses_the_night(stamped):
    bars = closes(*[100] * 72).assign(time=pd.date_range("2024", periods=72, freq="h", tz="UTC"))
    parts = barriers(bars, session="09:00-17:00 UTC", stamped=stamped)
    for name in ("close", "upper barrier"):
        x, y = parts[name].get_data()
        joined = ~np.isnan(np.diff(y))
        assert (np.diff(x)[joined] == np.timedelta64(1, "h")).all()
        assert np.isnan(y).sum() == 2


@pytest.mark.slow
def test_the_page_draws_a_window_as_the_plot_does(open_report):
    bars = random_bars(5, 90, "A")
    rules = {"profit": 6, "horizon": "32430s", "entry": "next_open", "trail": True}
    labels = sl.label(bars, **rules)
    report = open_report(bars, focus=labels.start[0], **rules)
    for label in labels[:15].itertuples():
        first = bars.time.searchsorted(label.start)
        lines, traces = drawn(bars, label, **rules), report.traces()
        for name, points in {
            "trailing stop": lines["trailing stop"],
            "touch": [*lines["entry"], *lines["exit"]],
        }.items():
            shown = np.column_stack([np.subtract(traces[name]["x"], first), traces[name]["y"]])
            np.testing.assert_allclose(shown, points, rtol=1e-5)
        assert report.shapes()["vertical"]["x0"] - first == lines["vertical barrier"][0, 0]
        known = None if label.known == label.end else label.known.strftime("%F %T")
        assert report.picked().get("known") == known
        report.page.keyboard.press("ArrowRight")


def test_signals_with_price_barriers(written):
    bars = closes(100, 100, 99, 94, 94, 94)
    signals = pd.DataFrame(
        {
            "symbol": ["asset", "asset", "asset", "other"],
            "time": bars.time[0] + pd.to_timedelta(["12h", "2D", "99D", "1D"]),
            "side": [-1, 1, 1, 1],
            "profit_price": [95, 90, None, None],
            "stop_price": [107, None, None, None],
            "horizon": [4, None, None, None],
        }
    )
    label = sl.label(bars, signals=signals, **FIXED).iloc[0]
    lines = drawn(bars, label, signals=signals, **FIXED)
    assert lines["profit barrier"].tolist() == [[0, 95], [4, 95]]
    assert lines["stop barrier"].tolist() == [[0, 107], [4, 107]]
    figures = written(bars, signals=signals, **FIXED)
    (symbol,) = figures["symbols"]
    assert [symbol["box"][name].item() for name in ("bar", "upper", "lower")] == [1, 107, 95]
    assert symbol["windows"] == {"crossed": 1, "waiting": 1}
    assert "Signals for symbols that have no bars: 1, of 'other'." in figures["notes"]
    exec(figures["call"]["python"], names := {"sl": sl, "bars": bars, "signals": signals})
    assert names["labels"].iloc[0].equals(label)


def test_the_grid_varies_the_windows_of_signals(written):
    bars = random_bars(1).drop(columns="side")
    signals = bars[50:300:7][["symbol", "time"]].assign(side=-1)
    labels = sl.label(bars, signals=signals, profit=1, stop=1, horizon=40)
    cell = written(bars, signals=signals)["all"]["grid"][0][-1]
    assert cell == [(labels.label == sign).sum() for sign in (1, -1, 0)]


def test_they_say_why_the_settings_leave_no_labels(written):
    bars = closes(100, 101, 102)
    short, shut = {"horizon": "1h", **FIXED}, {"session": "09:30-16:00 UTC", **FIXED}
    assert "Make it longer than a bar" in written(bars, **short)["whyNoLabels"]
    with pytest.raises(sl.InputError, match="no labels: no bar came within the horizon of 1h"):
        sl.plot.window(bars, "2024", **short)
    for show in (written, sl.plot.barriers, lambda bars, **rules: drawn(bars, "2024", **rules)):
        with pytest.raises(sl.InputError, match="none of the 3 bars lies inside the session"):
            show(bars, **shut)


@pytest.mark.parametrize("returns", ["simple", "difference"])
def test_a_side_with_only_closes_is_drawn_with_the_range_that_it_was_tested_on(returns):
    bars = random_bars(5, 60, "A")
    bars = bars.assign(bid_close=bars.close - 0.3, ask_close=bars.close + 0.3)
    rules = {"entry": "next_open", "returns": returns}
    for label in sl.label(bars, **rules).groupby("side").tail(1).itertuples():
        other = bars.assign(side=-label.side)
        ax = sl.plot.window(other, label.start, ax=Figure().subplots(), **rules)
        opens = {round(body.get_center()[0]): body.get_y() for body in ax.patches}
        assert opens[1] == pytest.approx(label.entry, rel=1e-12)


@pytest.mark.parametrize("rules", [{}, {"entry": "next_open"}])
def test_a_window_is_drawn_on_the_quote_that_decided_it(rules):
    bars = with_quotes(random_bars(5, 60, "A"))
    labels = sl.label(bars, **rules)
    for label in labels.groupby(["outcome", "side"]).tail(1).itertuples():
        quote = "bid" if label.side > 0 else "ask"
        ax = sl.plot.window(bars, label, ax=Figure().subplots(), **rules)
        wicks = np.array(ax.collections[0].get_segments())
        rows = bars.time.searchsorted(label.start) + wicks[:, 0, 0].astype(int)
        np.testing.assert_allclose(
            wicks[:, :, 1], bars.loc[rows, [f"{quote}_low", f"{quote}_high"]]
        )
        assert ax.get_ylabel() == quote
    both = barriers(bars)
    for quote in ("bid", "ask"):
        np.testing.assert_allclose(both[f"{quote} close"].get_ydata(), bars[f"{quote}_close"])
    assert "ask close" not in barriers(bars.drop(columns="side"))


@pytest.mark.slow
def test_the_page_draws_the_quote_that_decided_the_label(open_report):
    bars = with_quotes(random_bars(5, 60, "A"))
    labels = sl.label(bars)[:8]
    assert set(labels.side) == {1, -1}
    report = open_report(bars, focus=labels.start[0])
    for label in labels.itertuples():
        assert_draws_its_quote(report, bars, label)
        report.page.keyboard.press("ArrowRight")
