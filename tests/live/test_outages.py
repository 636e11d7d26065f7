"""The live page while runs, learners and brokers end or are killed."""

import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.learn.catalogue import make_learner
from streamlabel.learn.process import LearnerProcess
from streamlabel.wire.broker import as_broker
from tests.brokers import PATIENCE, TUNED, Mosquitto, wait_for
from tests.live.served import ServedPage
from tests.markets import random_bars
from tests.pages import number
from tests.pipeline.secrets import addresses
from tests.service.helpers import COMMAND, streamlabel

pytestmark = pytest.mark.slow
#: Headless Chromium shows every tab.
HIDE = "Object.defineProperty(document, 'hidden', { value: true })"


@contextmanager
def command(folder, *words):
    """Yields the process and its log, and ends by `kill -9`."""
    log = folder / "command.log"
    with log.open("w") as output:
        words = [*COMMAND, *map(str, words)]
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=output)
    try:
        yield process, log
    finally:
        process.kill()
        process.wait()


def test_a_page_outlives_a_killed_run_and_hears_of_the_files_end(tmp_path, open_page):
    bars = random_bars(1, 103, "A").drop(columns="side")
    start = pd.Timestamp("2024-01-01", tz="UTC")
    # At this speed the first 100 take a second, and then none comes for a day.
    seconds = [*range(100), *(10**7 + 150 * n for n in range(3))]
    bars = bars.assign(time=start + pd.to_timedelta(seconds, "s"))
    bars.to_csv(tmp_path / "bars.csv", index=False)
    words = ("run", "bars.csv", "--state", "state.db", "--speed", 100)

    with command(tmp_path, *words) as (_, log):
        wait_for(lambda: "the broker is at" in log.read_text())
        live = open_page(addresses(log.read_text())[1] + "#find=a")
        live.until(lambda: live.headline()["Bars"][0] == "100")
    live.until(lambda: "does not answer" in live.text("#alert"))
    assert (live.page.title(), live.page.input_value("#find")) == ("main: lost", "a")

    with command(tmp_path, *words) as (process, log):
        assert process.wait(PATIENCE) == 0
    assert "skipped 100 bars" in log.read_text()
    live.page.wait_for_event("requestfailed")
    assert live.page.title() == "main: finished"
    assert "The files have come to their end" in live.text("#alert")
    assert number(live.headline()["Labels"][0]) == len(sl.label(bars))


def test_each_page_has_its_own_learners_and_the_truth_about_them(tmp_path, open_page):
    bars = random_bars(2, 150, "AB").drop(columns="side").assign(size=1.0)
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        one, two = (ServedPage(broker.url, tmp_path) for _ in range(2))
        try:
            one.start(sl.Config(), instance="one", symbols=["A"])
            two.start(sl.Config(), instance="two", symbols=["B"])
            one.run(sl.replay(bars, broker.url, features=["size"]))
            settings = as_broker(broker.url)
            other = LearnerProcess(make_learner("logistic"), "other", settings, None, symbols=["B"])
            learning = two.spawn(other.run())
            words = ("learn", "--as", "mine", "--instance", "one", "--broker", broker.url)
            live = open_page(one.url, 390)

            def rows():
                return [row for row in live.rows("#learners") if row[2] != "recent"]

            with command(tmp_path, *words):
                one.state(lambda state: state["learners"])
                live.until(lambda: [row[:2] for row in rows()] == [["mine", "live"]])
                live.until(lambda: rows()[0][6] != "0")
                scored = int(rows()[0][6])
            live.until(lambda: rows()[0][1] == "offline")
            assert int(rows()[0][6]) >= scored
            assert live.page.eval_on_selector(
                "#learners", "box => box.scrollWidth <= box.clientWidth"
            )
            status = streamlabel("status", "--instance", "one", "--broker", broker.url).stdout
            assert "It left no scores" in status and "other" not in status

            hidden = live
            hidden.page.evaluate(HIDE)
            live = open_page(two.url)
            live.until(lambda: [row[:2] for row in rows()] == [["other", "live"]])
            broker.kill()
            live.until(lambda: rows()[0][1] == "offline")
            assert "no heartbeat" in rows()[0][-1]
            hidden.until(lambda: hidden.page.title() == "one: unhealthy")
            learning.cancel()
        finally:
            one.close()
            two.close()
