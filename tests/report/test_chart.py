"""The price chart that the report shares with the live page, on a phone's screen."""

import itertools

import pandas as pd
import pytest

import streamlabel as sl
from tests.report.test_using import PHONE, daily

pytestmark = pytest.mark.slow
#: What to add to the prices of each symbol, and then to multiply them by.
SCALES = {
    "plain": (0, 1),
    "dear": (0, 1.23e7),
    "cheap": (0, 1.23e-5),
    "tiny": (0, 1.23e-11),
    "pegged": (7.8e7, 1e-7),
}


@pytest.fixture(scope="module")
def shared(open_shared, tmp_path_factory):
    close = daily().set_index("time").close
    bars = pd.DataFrame({name: (close + add) * by for name, (add, by) in SCALES.items()})
    path = tmp_path_factory.mktemp("chart") / "r.html"
    return open_shared(sl.write_report(bars, path, trail=True), **PHONE)


@pytest.fixture
def report(shared):
    shared.page.select_option("#symbol", label="plain")
    shared.page.fill("#goto", "")
    shared.page.fill("#goto", "2024-06-03")
    shared.page.locator("#goto").blur()
    shared.page.locator("#overview").scroll_into_view_if_needed()
    return shared


def test_a_tap_on_a_barrier_picks_its_window_and_elsewhere_the_bars(report):
    (bar, _), profit = report.traces()["touch"]["x"], report.shapes()["profit"]["y0"]
    trail = report.traces()["trailing stop"]
    on_trail = trail["x"][-1] - 0.2, trail["y"][-2]
    for place in ((bar + 6, profit), on_trail, (bar + 10, report.shapes()["entry"]["y0"])):
        report.page.touchscreen.tap(*report.point_at(*place))
        assert report.picked()["start"] == "2024-06-03"
    report.page.touchscreen.tap(*report.point_at(bar - 6, profit))
    assert report.traces()["touch"]["x"][0] == bar - 6


def test_a_tap_leaves_no_tooltip_over_the_box_but_a_mouse_gets_one(report):
    bar = report.traces()["touch"]["x"][0]
    tooltip = report.page.locator("#price .hovertext")
    report.page.touchscreen.tap(*report.point_at(bar - 2))
    report.page.wait_for_timeout(200)
    assert not tooltip.is_visible()
    report.page.mouse.move(*report.point_at(bar + 3))
    report.until(tooltip.is_visible)


@pytest.mark.parametrize("symbol", SCALES)
def test_the_prices_on_the_axis_are_whole_and_apart(report, symbol):
    report.page.select_option("#symbol", label=symbol)
    script = """chart => [...chart.querySelectorAll(".ytick text, .annotation-text")]
        .filter(text => getComputedStyle(text).visibility === "visible")
        .map(text => text.getBoundingClientRect())
        .map(box => [box.top, box.bottom, box.left - chart.getBoundingClientRect().left])"""
    for _ in range(5):
        report.page.keyboard.press("ArrowRight")
        texts = sorted(report.page.eval_on_selector("#price", script))
        assert len(texts) > 3
        assert min(left for _, _, left in texts) >= 0
        assert all(above[1] <= below[0] for above, below in itertools.pairwise(texts))
