"""Both pages in headless Firefox, by mouse and keyboard."""

import shutil

import pytest
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

import streamlabel as sl
from streamlabel.wire.access import free_port
from tests.brokers import PATIENCE
from tests.markets import random_bars

pytestmark = pytest.mark.slow
BARS = random_bars(2, 300, "A").drop(columns="side")
LABELS = sl.label(BARS, columns=["row", "outcome"]).set_index("row")
STARTS = LABELS.start.dt.strftime("%F %H:%M")


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.navigate(url)
        self.until("document.body.classList.contains('ready')")

    def until(self, condition):
        Wait(self.driver, PATIENCE).until(lambda _: self.value(condition), message=condition)

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def mouse(self):
        return self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    def press(self, key):
        self.driver.actions.sequence("key", "keyboard").send_keys(key).perform()

    def move_to(self, mouse, bar):
        left, right = self.value("price.layout.xaxis.range")
        area = self.find("#price .nsewdrag")
        from_middle = area.rect["width"] * ((bar - left) / (right - left) - 0.5)
        return mouse.pointer_move(round(from_middle), 0, 100, origin=area)

    def click(self, bar):
        self.move_to(self.mouse(), bar).click().perform()

    def until_picked(self, bar):
        self.until(f"picked.innerText.includes('start\\t{STARTS[bar]}')")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("install firefox")
    folder = tmp_path_factory.mktemp("firefox")
    files = {"workspace": str(folder), "gecko_log": str(folder / "log")}
    driver = Marionette(port=free_port(), bin=program, app="fxdesktop", headless=True, **files)
    try:
        driver.start_session()
        driver.set_window_rect(width=1300, height=1200)
        yield Firefox(driver)
    finally:
        driver.cleanup()


def test_the_report(firefox, tmp_path):
    firefox.open(sl.write_report(BARS, tmp_path / "r.html", focus=BARS.time[150]).as_uri())
    firefox.until_picked(150)
    firefox.click(145)
    firefox.until_picked(145)

    profits = LABELS.index[LABELS.outcome == "profit"]
    nearest = abs(profits - 145).argmin()
    firefox.find("#kind").send_keys(Keys.ARROW_DOWN)
    firefox.until_picked(profits[nearest])
    firefox.press(Keys.ARROW_RIGHT)
    firefox.until_picked(profits[nearest + 1])
    assert firefox.value("kind.value") == "Profits"

    firefox.find("#zoom-all").click()
    drag = firefox.move_to(firefox.mouse(), 100).pointer_down()
    firefox.move_to(drag, 160).pointer_up().perform()
    firefox.until("Math.abs(price.layout.xaxis.range[1] - 160) < 2")


def test_the_live_page(firefox, served):
    served.start(sl.Config()).replay(BARS[:250])
    served.state()
    firefox.open(served.url)
    firefox.click(220)
    firefox.until_picked(220)
    firefox.press(Keys.ARROW_LEFT)
    firefox.until_picked(219)
    served.replay(BARS)
    firefox.until(f"headline.innerText.includes('{len(LABELS)}')")
    served.stop()
    firefox.until("health.innerText === 'stopped'")
