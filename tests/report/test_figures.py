"""What the page holds, against pandas on the labels of `label`."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from benchmarks.inputs import walk
from streamlabel.report import content, thinning
from tests.markets import ALL_COLUMNS, FIXED, closes, random_bars, random_config


def by_class(labels):
    return [(labels.label == value).sum() for value in (1, -1, 0)]


def milliseconds(times):
    return times.dt.tz_localize(None).dt.as_unit("ms").astype("int64").to_numpy()


@pytest.mark.parametrize("seed", range(12))
def test_figures_and_boxes(written, seed):
    bars, config = random_bars(seed), random_config(seed)
    labels = sl.label(bars, config, columns=ALL_COLUMNS)
    complete = sl.label(bars, config, complete=True)
    figures = written(bars.sample(frac=1, random_state=seed), config)
    for scope in (figures["all"], *figures["symbols"]):
        names = [scope["name"]] if "name" in scope else ["A", "B"]
        own, whole = labels[labels.symbol.isin(names)], complete[complete.symbol.isin(names)]
        assert scope["classes"] == by_class(whole)
        assert scope["effective"] == pytest.approx(own.uniqueness.sum())
        gapped = 0 if config.touch == "close" else own.gapped.sum()
        assert (scope["ambiguous"], scope["gapped"]) == (own.ambiguous.sum(), gapped)
        for code, outcome in enumerate(("profit", "stop", "timeout")):
            ret = own.ret[own.outcome == outcome]
            for chart in ("holding", "returns", "uniqueness"):
                assert sum(scope[chart]["counts"][code]) == len(ret)
            if len(ret):
                assert scope["byOutcome"][code]["mean"] == pytest.approx(ret.mean(), rel=1e-4)
        edges, counts = scope["overTime"]["edges"], scope["overTime"]["counts"]
        losses = milliseconds(whole.start[whole.label < 0])
        assert counts[1] == np.histogram(losses, edges)[0].tolist()
    for symbol in figures["symbols"]:
        own, box, candle = labels[labels.symbol == symbol["name"]], symbol["box"], symbol["candle"]
        assert (candle["time"][box["bar"]] == milliseconds(own.start)).all()
        assert (candle["time"][box["bar"] + box["length"]] == milliseconds(own.end)).all()
        assert (candle["close"][box["bar"]] == box["entry"]).all()
        timeouts = (own.outcome == "timeout").to_numpy()
        assert (box["horizon"] == box["length"])[timeouts].all()
        for name in ("exit", "upper", "lower", "ret", "score", "volatility", "uniqueness"):
            np.testing.assert_allclose(box[name], own[name], rtol=2e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"profit": 3, "stop": 1},
        {"horizon": "5h", "timeout": "sign"},
        {"horizon": 0},
        {"profit": 0, "stop": 0, "horizon": 1},
        {"max_idle": "10h", "volatility": 0.02, "horizon": 2},
    ],
)
def test_each_cell_of_the_grid_is_what_those_settings_give(written, settings):
    bars, config = random_bars(2), sl.Config(**settings)
    figures = written(bars, config)
    widths, horizons = figures["grid"]["widths"], figures["grid"]["horizons"]
    assert [config.profit, config.stop] in widths
    assert config.model_dump(mode="json")["horizon"] in horizons
    own = bars[bars.symbol == "B"]
    tables = [
        sl.label(own, config, profit=profit, stop=stop, horizon=horizon, complete=True)
        for profit, stop in widths
        for horizon in horizons
    ]
    cells = [cell for row in figures["symbols"][1]["grid"] for cell in row]
    assert cells == [by_class(labels) for labels in tables]


def test_a_symbol_with_closes_alone_adds_no_gapped_touches(written):
    bars = random_bars(1)
    bars.loc[bars.symbol == "B", ["open", "high", "low"]] = np.nan
    touched = sl.label(bars, columns=ALL_COLUMNS).query("symbol == 'A' and outcome != 'timeout'")
    figures = written(bars)
    assert [symbol["closesOnly"] for symbol in figures["symbols"]] == [False, True]
    assert figures["all"]["touches"] == len(touched)
    assert figures["all"]["gapped"] == touched.gapped.sum()


def test_returns_that_differ_by_rounding_are_not_spread_out(written):
    (symbol,) = written(closes(*100 * 1.03 ** np.arange(50)), **FIXED)["symbols"]
    assert len(symbol["returns"]["counts"][0]) <= 2


def test_what_has_no_label(written):
    bars = closes(100, 100, 100, np.nan, 100, 103, 103, seq=[1, 2, 3, 4, 9, 10, 11])
    figures = written(pd.concat([bars, bars[-1:]]), **FIXED)
    (symbol,) = figures["symbols"]
    assert (symbol["bars"], symbol["labels"]) == (6, 1)
    assert symbol["windows"] == {"gap": 3, "open": 2}
    assert figures["notes"] == ["Rows with no close, or that repeat the row before: 2."]
    assert written(random_bars(1).drop(columns="side"), min_periods=33)["all"]["leading"] == 66


@pytest.mark.parametrize("returns", ["simple", "difference"])
def test_a_box_fits_its_bars_across_a_split_and_dividend(written, returns):
    bars = closes(100, 100, 50, 49, 49, 60, split=[1, 1, 2, 1, 1, 1], dividend=[0, 0, 0, 1, 0, 0])
    (symbol,) = written(bars, returns=returns, **FIXED)["symbols"]
    assert symbol["candle"]["close"] == pytest.approx([49, 49, 49, 49, 49, 60])
    assert symbol["box"]["entry"] == pytest.approx([49] * 5)


def test_bars_that_share_a_stamp(written):
    bars = closes(100, 101, 104, 104.5, 100, 100.1, 100.2, side=[0, 1, 1, 0, 0, 0, 0])
    bars["seq"] = range(len(bars))
    bars.loc[1, "time"], bars.loc[3, "time"] = bars.time[0], bars.time[2]
    box = written(bars, events="signal", **FIXED)["symbols"][0]["box"]
    assert (box["bar"].tolist(), box["length"].tolist()) == ([1, 2], [1, 2])


def test_a_signal_keeps_its_own_vertical_barrier(written):
    bars = closes(100, 100, 100, 110, 110, 110, side=[1, 1, 1, 0, 0, 0])
    bars["horizon"] = [5, "3D", None, None, None, None]
    figures = written(bars, events="signal", **FIXED)
    assert figures["symbols"][0]["box"]["horizon"].tolist() == [
        5,
        3,
        0,
    ]  # the last is past the data
    assert figures["grid"] is None


def test_times_are_those_of_the_frames_zone(written):
    bars = closes(100, 103)
    figures = written(bars.assign(time=bars.time.dt.tz_convert("Asia/Tokyo")), **FIXED)
    first = pd.Timestamp(figures["symbols"][0]["candle"]["time"][0], unit="ms")
    assert (figures["zone"], str(first)) == ("Asia/Tokyo", "2024-01-01 09:00:00")


def test_thinning_keeps_every_extreme_and_count(written, monkeypatch):
    monkeypatch.setattr(thinning, "SINGLE_BARS", 2_000)
    bars = pd.concat([random_bars(1, 20_000, ["long"]), random_bars(2, 100, ["short"])])
    bars = bars.drop(columns="side")
    own = bars[bars.symbol == "long"]
    labels, focus = sl.label(own), own.time.iloc[7_000]
    long, short = written(bars, focus=focus)["symbols"]
    assert short["candles"] == 100
    assert long["candles"] < 3_000
    assert long["labels"] == len(labels) > 5 * long["boxes"]
    candle, box = long["candle"], long["box"]
    merged = own.groupby(np.searchsorted(candle["bar"], np.arange(len(own)), "right"))
    for name, how in {"open": "first", "high": "max", "low": "min", "close": "last"}.items():
        assert (candle[name] == merged[name].agg(how).astype("float32")).all()
    assert set(range(6_600, 7_400)) <= set(box["bar"])
    assert {own.high.argmax(), own.low.argmin(), *box["bar"]} <= set(candle["bar"])
    extremes = [box["ret"].min(), box["ret"].max()]
    assert extremes == pytest.approx([labels.ret.min(), labels.ret.max()], rel=1e-4)


def test_totals_count_the_symbols_that_have_no_chart(written, monkeypatch):
    monkeypatch.setattr(content, "MOST_SYMBOLS", 2)
    bars = pd.concat([random_bars(1, 50, "A"), random_bars(2, 80, "BC")])
    figures = written(bars)
    assert [symbol["name"] for symbol in figures["symbols"]] == ["B", "C"]
    assert (figures["symbolCount"], figures["all"]["labels"]) == (3, len(sl.label(bars)))


@pytest.mark.slow
@pytest.mark.parametrize(("symbols", "size"), [(1, 1_000_000), (500, 2_520)])
def test_a_large_page_stays_under_10_mb(tmp_path, symbols, size):
    bars = walk(symbols, size, ranges=True, fat_tails=True, uneven=True).long_frame()
    assert sl.write_report(bars, tmp_path / "r.html").stat().st_size < 10e6


def test_bad_input_leaves_an_older_page_alone(tmp_path):
    path = tmp_path / "r.html"
    path.write_text("older")
    with pytest.raises(sl.BarError, match="at or below zero"):
        sl.write_report(closes(100, -1), path)
    with pytest.raises(sl.InputError, match="no bars"):
        sl.write_report(closes(), path)
    with pytest.raises(sl.InputError, match="'soon' is not a date"):
        sl.write_report(closes(100), path, focus="soon")
    assert path.read_text() == "older"
