"""The service is unhealthy when its input is mostly refused, or has stopped."""

from datetime import timedelta

import pandas as pd
import pytest

from streamlabel.service.health import InputHealth
from tests.brokers import eventually
from tests.service.helpers import FIXED, bar, plain, service

SECOND = 10**9


def watch(running, stale_after=None, now=0):
    return InputHealth(running.journal.intake, running.configs, stale_after, now)


def test_refusals_count_for_a_minute_or_until_enough_input_follows(offline):
    running = offline()
    health = watch(running)
    problems = []
    for second, closes in (
        (1, [-1] * 3),
        (2, [1] * 30),
        (3, [-1] * 40),
        (900, []),
        (901, [1] * 20),
    ):
        running.send("bars/A", [bar(100 * second + n, close) for n, close in enumerate(closes)])
        health.observe(second * SECOND)
        problems.append(health.problem(second * SECOND) is not None)
    assert problems == [False, False, True, True, False]


@pytest.mark.parametrize("session", ["XNYS", "09:30-16:00 America/New_York"])
def test_nights_and_weekends_are_not_stale(offline, session):
    friday = pd.Timestamp("2024-01-05T20:58Z").value
    health = watch(offline(FIXED.replace(session=session)), timedelta(minutes=5), friday)
    assert health.problem(pd.Timestamp("2024-01-08T14:32Z").value) is None
    assert "stale_after (5min)" in health.problem(pd.Timestamp("2024-01-08T14:34Z").value)


@pytest.mark.parametrize(
    ("rules", "words"),
    [({"horizon": "10s"}, "longer than a bar"), ({"session": "12:00-13:00 UTC"}, "session")],
)
def test_the_log_says_once_why_there_are_no_labels(offline, caplog, rules, words):
    running = offline(FIXED.replace(**rules), FIXED.replace(name="sound"))
    health = watch(running)
    for number in range(20):
        running.send("bars/A", bar(number))
        health.observe(0)
    (line,) = [line for line in caplog.messages if "so far" in line]
    assert "'default' has no labels" in line and words in line


@pytest.mark.slow
async def test_the_status_follows_the_bars(mosquitto, tmp_path):
    async with (
        service(mosquitto.url, tmp_path, stale_after="3s") as running,
        plain(mosquitto.url, "streamlabel/main/status") as client,
    ):
        await eventually(lambda: "stale_after" in str(client.on("streamlabel")[-1:]))
        await client.send("bars/A", bar(0))
        await eventually(lambda: running.status().problem is None)
