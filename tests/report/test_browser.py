"""The page in headless Chromium."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.schema import LABEL_COLUMNS
from tests.markets import FIXED, closes, random_bars
from tests.pages import number

pytestmark = pytest.mark.slow


def assert_shows(report, label, bar, horizon=10):
    """The panel and the box are those of `label`, which opened on that bar."""
    facts, shapes, touch = report.picked(), report.shapes(), report.traces()["touch"]
    for name in ("entry", "exit", "upper", "lower"):
        assert number(facts[name]) == pytest.approx(label[name], rel=1e-5)
    assert number(facts["ret"]) == pytest.approx(label.ret, rel=6e-3)
    assert report.text("#picked .verdict").startswith(label.outcome)
    above, below = ("profit", "stop") if label.side > 0 else ("stop", "profit")
    assert shapes[above]["y0"] == pytest.approx(label.upper)
    assert shapes[below]["y0"] == pytest.approx(label.lower)
    assert (shapes[above]["x0"], shapes["vertical"]["x0"]) == (bar, bar + horizon)
    assert touch["x"] == [bar, bar + label.bars]
    assert touch["y"] == pytest.approx([label.entry, label.exit])


def drag(report, first, last):
    mouse, start, end = report.page.mouse, report.point_at(first), report.point_at(last)
    mouse.move(*start)
    mouse.down()
    mouse.move(*end, steps=4)
    mouse.up()


def test_zoom_and_pick_on_aapl(open_report, market_data):
    bars = pd.read_csv(market_data / "aapl_daily.csv").iloc[:-2]
    labels = sl.label(bars, weights=True).set_axis(range(20, 20 + 2737))[:2700]
    report = open_report(bars)
    page, mouse = report.page, report.page.mouse
    assert [row[1] for row in report.rows("#by-outcome")] == ["1,344", "369", "1,024"]

    page.click("#zoom-all")
    assert report.span() == [-1, len(bars)]
    assert max(report.traces()["high"]["y"]) == pytest.approx(bars.High.max())
    assert min(report.traces()["low"]["y"]) == pytest.approx(bars.Low.min())

    drag(report, 1000, 1120)
    report.until(lambda: "bodies" in report.traces())
    assert report.span() == pytest.approx([1000, 1120], abs=8)

    zoomed = report.span()
    mouse.click(*report.point_at(1050))
    report.until(lambda: "touch" in report.traces())
    assert_shows(report, labels.loc[1050], 1050)
    assert report.picked()["start"] == bars.Date[1050][:10]
    assert report.span() == zoomed

    page.keyboard.press("ArrowRight")
    assert_shows(report, labels.loc[1051], 1051)
    page.click("#zoom-in")
    assert np.diff(report.span()) == pytest.approx(np.diff(zoomed) / 2)

    before = report.span()
    page.keyboard.down("Shift")
    drag(report, 1060, 1040)
    page.keyboard.up("Shift")
    report.until(lambda: report.span() == pytest.approx(np.add(before, 20), abs=0.5))
    assert_shows(report, labels.loc[1051], 1051)

    page.fill("#goto", "2000-09-28")
    crash = bars.index[bars.Date.str.startswith("2000-09-28")][0]
    assert_shows(report, labels.loc[crash], crash)
    assert "opened beyond the stop" in report.text("#picked .story")

    page.click("#overview")
    assert report.traces()["touch"]["x"][0] == pytest.approx(len(bars) / 2, rel=0.1)


def test_a_time_horizon_on_btc(open_report, market_data):
    bars = pd.read_csv(market_data / "btc_perp_1m.csv", parse_dates=["timestamp"])
    settings = {"horizon": "2h", "profit": 12, "stop": 8}
    labels = sl.label(bars, weights=True, **settings).set_index("start")
    report = open_report(bars, focus="2022-01-20 12:00", **settings)
    assert report.picked()["start"] == "2022-01-20 12:00"
    bar, due = bars.timestamp.searchsorted(pd.to_datetime(["2022-01-20 12:00", "2022-01-20 14:00"]))
    assert_shows(report, labels.loc["2022-01-20 12:00"], bar, due - bar)
    assert number(report.headline()["Effective sample size"][0]) == round(labels.uniqueness.sum())
    assert report.text("#call") == 'labels = sl.label(bars, profit=12, stop=8, horizon="2h")'


def test_switching_symbol_and_kind(open_report):
    bars = random_bars(3, symbols=("A", "B", "C"))
    settings = {"profit": 0.5, "stop": 0.5, "events": "signal"}
    labels = sl.label(bars, columns=[*LABEL_COLUMNS, "gapped"], **settings)
    report = open_report(bars, **settings)
    assert number(report.headline()["Labels"][0]) == len(labels)
    assert [number(row[2]) for row in report.rows("#symbols")] == labels.groupby(
        "symbol", observed=True
    ).size().tolist()

    report.page.select_option("#symbol", label="B")
    own, times = labels[labels.symbol == "B"], bars[bars.symbol == "B"].time
    headline, touches = report.headline(), (own.outcome != "timeout").sum()
    assert number(headline["Labels"][0]) == len(own)
    for kind in ("Ambiguous", "Gapped"):
        flagged = own[own[kind.lower()]]
        share = number(headline[f"{kind} touches"][0])
        assert share == pytest.approx(len(flagged) / touches, abs=6e-4)
        report.page.select_option("#kind", label=kind)
        place, _, count = report.text("#picked .note").split()[:3]
        assert int(count) == len(flagged)
        label = flagged.iloc[int(place) - 1]
        assert_shows(report, label, times.searchsorted(label.start))

    report.page.click("#symbols td button >> text=C")
    assert report.text("#charted") == "C"
    assert sum(map(sum, (t["y"] for t in report.traces("#holding").values()))) == (
        (labels.symbol == "C").sum()
    )


def test_users_text_stays_text(open_report):
    names = ["</script><b id=x>a", "<img src=x onerror=console.log(1)>", "$title ${x}", "__proto__"]
    title = "</title><i id=x>&amp; $style"
    report = open_report(random_bars(1, 60, names), title=title)
    assert report.text("h1") == title
    assert report.page.title().startswith(title)
    assert [row[0] for row in report.rows("#symbols")] == sorted(names)
    for name in names:
        report.page.select_option("#symbol", label=name)
        assert report.text("#charted") == name
    assert report.page.locator("#x, img").count() == 0


def test_no_labels(open_report):
    report = open_report(closes(100, 100.1, 100.2), **FIXED)
    assert report.headline() == {"Labels": ["0", "3 still open"]}
    assert [row[2] for row in report.rows("#open")] == ["100.000", "100.100", "100.200"]
    assert report.traces()["close"]["y"] == pytest.approx([100, 100.1, 100.2])


def test_negative_prices_with_no_times_and_one_barrier(open_report):
    prices = pd.Series(np.sin(np.arange(200) / 5))
    settings = {"returns": "difference", "stop": 0, "horizon": 30, "timeout": "sign"}
    report = open_report(prices, focus=100, **settings)
    label = sl.label(prices, **settings).set_index("start").loc[100]
    facts = report.picked()
    assert (facts["start"], facts["lower"]) == ("100", "off")
    assert number(facts["ret"]) == pytest.approx(label.ret, rel=6e-3)
    assert set(report.shapes()) == {"entry", "profit", "vertical"}
    assert report.headline()["Gapped touches"][1] == "only closes count"


def test_large_integer_times_have_an_axis(open_report):
    bars = random_bars(1, 200, "A")
    report = open_report(bars.assign(time=bars.time.dt.as_unit("ns").astype("int64")))
    left, right = report.span()
    assert any(left + 1 < bar < right for bar in report.layout()["xaxis"]["tickvals"])


def test_a_long_history_shows_its_extremes(open_report):
    size = 400_000
    close = 100 * np.exp(np.random.default_rng(5).normal(0, 1e-4, size).cumsum())
    time = pd.date_range("2020-01-01", periods=size, freq="min")
    bars = pd.DataFrame({"high": close, "low": close, "close": close}, time)
    bars.iloc[123_457, 0], bars.iloc[301_001, 1] = 250, 40
    report = open_report(bars)
    report.page.click("#zoom-all")
    for chart in ("#price", "#overview"):
        traces = report.traces(chart)
        assert (max(traces["high"]["y"]), min(traces["low"]["y"])) == pytest.approx((250, 40))
    assert "can be picked" in report.text("#chart-note")
    report.page.mouse.click(*report.point_at(200_000))
    report.until(lambda: np.diff(report.span()) < 100)
    start = pd.Timestamp(report.picked()["start"])
    assert_shows(report, sl.label(bars).set_index("start").loc[start], time.get_loc(start))


def test_findings_are_shown_as_text(open_report):
    bars = random_bars(0, symbols=["<i>A</i>"]).drop(columns="side")
    bars["time"] = pd.bdate_range("2020-01-01", periods=len(bars))
    assert open_report(bars).page.is_hidden("#findings-card")
    bars.loc[100, "high"] *= 100
    shown = open_report(bars).text("#findings")
    assert shown.startswith("misprint: ")
    assert "'<i>A</i>' at 2020-05-20" in shown
