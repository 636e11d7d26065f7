"""The page as people use it: in their own zone, by touch, by keyboard, and to copy a call."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.report import thinning
from tests.markets import random_bars
from tests.pages import number, read_page

pytestmark = pytest.mark.slow
PHONE = {"width": 390, "has_touch": True, "is_mobile": True}


def daily(size=300, symbols="A", seed=1):
    """Bars on weekdays from Monday 1 January 2024."""
    bars = random_bars(seed, size, symbols).drop(columns="side")
    days = pd.bdate_range("2024-01-01", periods=size)
    return bars.assign(time=days[bars.groupby("symbol").cumcount()])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("written_in", "flags", "named"),
    [
        ("Asia/Tokyo", [], "UTC+09:00"),
        ("Europe/Berlin", [], "UTC+01:00 and UTC+02:00"),
        (None, ["--timezone", "Europe/Berlin"], "Europe/Berlin"),
    ],
)
def test_dates_are_the_markets_own(open_page, tmp_path, written_in, flags, named):
    bars = daily()
    bars.assign(time=bars.time.dt.tz_localize(written_in)).to_csv("bars.csv", index=False)
    assert main(["report", "bars.csv", *flags, "--focus", "2024-07-01"]) == 0
    report = open_page(tmp_path / "report.html")
    assert report.text("#extent") == f"300 bars, 2024-01-01 to 2025-02-21, {named}"
    for day in ("2024-07-01", "2024-12-02"):
        assert report.picked()["start"] == day
        close = bars.close[bars.time == day].item()
        assert number(report.picked()["entry"]) == pytest.approx(close, rel=1e-5)
        report.page.fill("#goto", "2024-12-02")


def test_a_date_that_may_be_the_markets_next_shows_its_hour(open_report):
    bars = daily()
    bars["time"] = bars.time.dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")
    assert "2023-12-31 15:00 to 2025-02-20 15:00, UTC" in open_report(bars).text("#extent")


def test_no_old_line_stays_on_the_chart(open_report):
    report = open_report(daily(), profit=6, stop=6, horizon=30, focus="2024-06-03")
    assert report.drawn_shapes() == 6
    for _ in range(3):
        report.page.click("#zoom-in")
    assert "vertical" not in report.shapes()
    assert report.drawn_shapes() == 5
    report.page.select_option("#kind", label="Ambiguous")
    assert report.drawn_shapes() == 0


def test_a_tap_picks_and_a_swipe_scrolls_or_pans(open_page):
    report = open_page(sl.write_report(daily(), "r.html", focus="2024-06-03").resolve(), **PHONE)
    page = report.page
    page.locator("#overview").scroll_into_view_if_needed()
    for bar in (105, 115):
        page.touchscreen.tap(*report.point_at(bar))
        report.until(lambda bar=bar: report.traces()["touch"]["x"][0] == bar)
    area = page.locator("#overview .nsewdrag").bounding_box()
    page.touchscreen.tap(area["x"] + 0.75 * area["width"], area["y"] + 20)
    report.until(lambda: abs(report.traces()["touch"]["x"][0] - 225) <= 2)

    before, picked = report.span(), report.picked()
    report.swipe(*report.point_at(220), right=100)
    report.until(lambda: report.span()[0] < before[0] - 10)
    assert report.picked() == picked
    for chart in ("#price", "#holding"):
        page.locator(chart).scroll_into_view_if_needed()
        area, top = page.locator(chart).bounding_box(), page.evaluate("scrollY")
        report.swipe(200, area["y"] + 150, down=-120)
        report.until(lambda top=top: page.evaluate("scrollY") > top + 50)


@pytest.mark.parametrize("width", [390, 920])
def test_the_headline_fits(open_page, width):
    report = open_page(sl.write_report(daily(), "r.html").resolve(), width=width)
    assert report.overflow() == []


def test_a_day_without_a_label_says_why(open_report, monkeypatch):
    monkeypatch.setattr(thinning, "SINGLE_BARS", 600)
    bars = daily(5000)
    report = open_report(bars, focus="2024-03-01")
    outcome = sl.label(bars).set_index("start").outcome["2024-03-04"]
    report.page.select_option("#kind", label="Stops" if outcome == "profit" else "Profits")
    for day, cause in {
        "2024-01-03": "warming up",
        "2024-03-02": "no bar on that day",
        "2024-03-04": "None of that day's labels",
        "2033-03-01": "--focus 2033-03-01",
    }.items():
        report.page.fill("#goto", day)
        assert report.picked() == {}
        assert cause in report.text("#picked")
    report.page.fill("#goto", "2024-03-02")
    report.page.click("#next")
    assert "2024-03-04" < report.picked()["start"] < "2024-05"


def test_the_calls_give_the_labels_that_the_page_shows(open_page, tmp_path):
    bars = daily(symbols=["A", "B's"]).rename(columns={"close": "px"})
    bars["Adj Close"] = bars.px * np.linspace(0.2, 1, len(bars))
    bars.to_csv("my bars.csv", index=False)
    flags = "--only B's --no-adjust --timezone Asia/Tokyo --map close=px --halflife 5 --weights"
    assert main(["report", str(tmp_path / "my bars.csv"), *flags.split()]) == 0
    report = open_page(tmp_path / "report.html")
    own = bars[bars.symbol == "B's"].drop(columns="Adj Close").rename(columns={"px": "close"})
    own["time"] = own.time.dt.tz_localize("Asia/Tokyo")
    report.page.locator("#grid button").first.press("Enter")
    for place, rules in {"#call": {}, "#cell": {"profit": 1, "stop": 1, "horizon": 2}}.items():
        expected = sl.label(own, halflife=5, **rules)
        counted = sl.label(own, halflife=5, complete=bool(rules), **rules)
        python, command = report.page.locator(f"{place} pre").all_inner_texts()
        exec(python, names := {"sl": sl})
        assert names["labels"].start.tolist() == counted.start.tolist()
        np.testing.assert_allclose(names["labels"].ret, counted.ret)
        assert main([*shlex.split(command)[1:], "-o", "again.html"]) == 0
        (symbol,) = read_page(tmp_path / "again.html")["symbols"]
        np.testing.assert_allclose(symbol["box"]["exit"], expected.exit, rtol=1e-6)


def test_every_ambiguous_label_of_a_thinned_panel_can_be_reached(open_report, monkeypatch):
    monkeypatch.setattr(thinning, "SINGLE_BARS", 900)
    bars = daily(2000, "ABC")
    bars["high"] = bars["low"] = bars["open"] = bars.close
    for symbol, row in (("B", 700), ("C", 1300)):
        wide = bars.index[bars.symbol == symbol][row]
        bars.loc[wide, ["high", "low"]] = bars.close[wide] * np.array([1.2, 0.8])
    ambiguous = sl.label(bars).query("ambiguous")
    assert set(ambiguous.symbol) == {"B", "C"}
    report = open_report(bars)
    report.page.select_option("#kind", label="Ambiguous")
    seen = set()
    for _ in range(len(ambiguous)):
        seen.add((report.text("#charted"), report.picked()["start"], report.picked()["end"]))
        report.page.keyboard.press("ArrowRight")
    days = [ambiguous[name].dt.strftime("%Y-%m-%d") for name in ("start", "end")]
    assert seen == set(zip(ambiguous.symbol, *days, strict=True))


def test_the_keyboard_steps_and_keeps_its_place(open_report):
    bars = daily(symbols="AB")
    stops = sl.label(bars).query("symbol == 'A' and outcome == 'stop'").start.dt.strftime("%F")
    report = open_report(bars, focus=stops.iloc[5])
    page = report.page
    page.select_option("#kind", label="Stops")
    page.press("#kind", "ArrowRight")
    assert (page.input_value("#kind"), report.picked()["start"]) == ("Stops", stops.iloc[6])
    page.fill("#goto", stops.iloc[20])
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.press("#goto", key)
    assert report.picked()["start"] == stops.iloc[20]
    page.keyboard.type("17")  # the cursor is on the day
    assert page.input_value("#goto") == stops.iloc[20][:8] + "17"
    page.press("#symbols th button >> text=labels", "Enter")
    assert report.focused() == "labels ↓"
    page.press("#symbols td button >> text=B", "Enter")
    assert report.focused() == "symbol"


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_shares_on_the_bars_can_be_read(open_page, scheme):
    report = open_page(sl.write_report(daily(), "r.html").resolve(), color_scheme=scheme)
    script = "all => all.map(getComputedStyle).map(style => [style.color, style.backgroundColor])"
    pairs = report.page.eval_on_selector_all("#headline .balance span", script)
    assert len(pairs) == 3
    for pair in pairs:
        dark, light = sorted(map(luminance, pair))
        assert (light + 0.05) / (dark + 0.05) >= 4.5


def test_a_pegged_price_shows_enough_digits(open_report):
    bars = daily()[["time", "close"]]
    bars["close"] = 7.8 + 1e-7 * bars.close
    label = sl.label(bars).set_index("start").loc["2024-06-03"]
    report = open_report(bars, focus="2024-06-03")
    for name in ("entry", "upper", "lower"):
        width = label.upper - label.entry
        assert number(report.picked()[name]) == pytest.approx(label[name], abs=width / 10, rel=0)
    ticks = report.page.locator("#price .ytick").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 1


def test_class_balance_sorts_by_the_commonest_class(open_report):
    steps = {"falls": [-3] * 40, "mixed": [3, -3] * 20, "rises": [3, 3, 3, -3] * 10}
    closes = pd.DataFrame(steps, pd.date_range("2024", periods=40)).cumsum() + 150
    report = open_report(closes, volatility=0.001)
    report.page.click("#symbols th button >> text=class balance")
    assert [row[0] for row in report.rows("#symbols")] == ["falls", "rises", "mixed"]
