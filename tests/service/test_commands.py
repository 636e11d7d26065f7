"""The commands, run as a user runs them."""

import asyncio
import io
import json
import resource
import signal
import subprocess
import sys
import urllib.request
from collections import Counter

import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamlabel as sl
from tests.brokers import PATIENCE, eventually, free_port
from tests.markets import assert_identical, by_start, confirmed, random_bars
from tests.service.helpers import (
    COMMAND,
    FIXED,
    Served,
    assert_right,
    expected_labels,
    plain,
    service,
    streamlabel,
    whole_log,
)

pytestmark = pytest.mark.slow

SETTINGS = """
horizon = 5

[labels.even]
[labels.wide]
profit = 3

[service]
broker = "{url}"
state = "{state}"
metrics_port = 1
"""


@pytest.fixture
def prices(tmp_path):
    path = tmp_path / "prices.csv"
    random_bars(23, 200, ["=A1", "BTC/USDT"]).to_csv(path, index=False)
    return path


async def test_serve_replay_tail_status_and_export(mosquitto, tmp_path, prices):
    port, config, offsets = free_port(), tmp_path / "service.toml", tmp_path / "offsets.json"
    config.write_text(SETTINGS.format(url=mosquitto.url, state=tmp_path / "state.db"))
    flags, environment = ("--config", config, "--stop", 1), {"STREAMLABEL_METRICS_PORT": str(port)}
    wide = expected_labels(sl.read_bars(prices), sl.Config(horizon=5, profit=3, stop=1))
    async with Served(mosquitto.url, tmp_path, *flags, env=environment) as served:
        assert "took 400 bars" in streamlabel("replay", prices, "--config", config).stderr
        again = streamlabel("replay", prices, "--config", config)
        assert again.returncode == 0 and "took 0 bars, and skipped 400" in again.stderr

        tail = "tail", "--config", config, "--name", "wide", "--offset", 0, "--offset-file", offsets
        text = "".join(streamlabel(*tail, "--count", n).stdout for n in (7, len(wide) - 7))
        labels = [json.loads(line) for line in text.splitlines()]
        assert len({label["id"] for label in labels}) == len(wide)

        out = tmp_path / "labels.parquet"
        assert (
            streamlabel("export", "--config", config, "--name", "wide", "-o", out).returncode == 0
        )
        exported = pd.read_parquet(out)
        assert exported["id"].tolist() == [label["id"] for label in labels]
        assert_identical(by_start(exported), wide)
        as_csv = pd.read_csv(io.StringIO(streamlabel("export", "--config", config).stdout))
        assert not as_csv["symbol"].str.startswith("=").any()

        status = streamlabel("status", "--config", config)
        assert status.returncode == 0 and "main: online, healthy" in status.stdout
        assert "even, wide" in status.stdout and "400 bars" in status.stdout

        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
        metrics = Counter()
        for family in families:
            for sample in family.samples:
                metrics[sample.name] += sample.value
        assert (metrics["streamlabel_bars_total"], metrics["streamlabel_healthy"]) == (400, 1)
        assert metrics["streamlabel_labels_total"] == len(as_csv)
        process = psutil.Process(served.process.pid)
        listening = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert not any("pandas" in mapped.path for mapped in process.memory_maps())
        assert await served.stop() == 0

    stopped = streamlabel("status", "--config", config)
    assert stopped.returncode == 1 and "offline, stopped" in stopped.stdout
    changed = streamlabel("serve", "--config", config)
    assert changed.returncode == 1 and "stop was 1.0 and is now 2.0" in changed.stderr
    waiting = streamlabel("replay", prices, "--config", config, "--patience", 2)
    assert waiting.returncode == 1 and "'main' is offline" in waiting.stderr
    assert streamlabel("status", "--config", config, "--forget", "main").returncode == 0
    assert "no service has run" in streamlabel("status", "--config", config).stderr


async def test_an_unpaced_replay_needs_no_service(tuned, prices):
    async with plain(tuned.url, "bars/#") as client:
        done = await asyncio.to_thread(
            streamlabel, "replay", prices, "--broker", tuned.url, "--unpaced"
        )
        assert "published 400 bars" in done.stderr
        await eventually(lambda: len(client.items("bars/")) == 400)
    times = [bar["time"] for bar in client.items("bars/")]
    assert times == sorted(times) and len(client.items("bars/BTC%2FUSDT")) == 200


def test_what_is_missing_is_named(tmp_path):
    nowhere = f"mqtt://127.0.0.1:{free_port()}"
    for words, cause in [
        (("status", "--broker", nowhere), f"cannot connect to {nowhere}"),
        (("export", "--state", tmp_path / "absent.db"), "there is no state file"),
        (("serve", "--state", tmp_path, "--broker", nowhere), "it is a folder"),
    ]:
        done = streamlabel(*words)
        assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


async def test_sigterm_ends_a_service_that_has_no_broker(tmp_path):
    served = Served(f"mqtt://127.0.0.1:{free_port()}", tmp_path)
    served.launch()
    try:
        await eventually(lambda: "trying again" in served.output)
    finally:
        assert await served.stop() == 0


@pytest.mark.parametrize(
    "command", ["serve", "replay", "tail", "status", "export", "backup", "restore"]
)
def test_help_imports_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], command, "--help"]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr.split()
    assert not {"numpy", "pandas", "numba", "aiomqtt"} & set(imported)


async def test_replay_sends_features_and_the_service_outlives_a_hangup(mosquitto, tmp_path):
    path = tmp_path / "prices.csv"
    bars = random_bars(5, 60, ["A"]).assign(x=range(60))
    bars.to_csv(path, index=False)
    async with Served(mosquitto.url, tmp_path, "--volatility", 0.01) as served:
        served.process.send_signal(signal.SIGHUP)
        done = streamlabel("replay", path, "--broker", mosquitto.url, "--features", "x")
        assert done.returncode == 0, done.stderr
        labels = sorted(await whole_log(mosquitto.url), key=lambda label: label.start)
        assert await served.stop() == 0
    expected = sl.label(bars, volatility=0.01, features=["x"])["x"].tolist()
    assert [label.features["x"] for label in labels] == expected != []


async def test_replay_takes_order_and_repeats_as_label_does(mosquitto, tmp_path):
    bars = random_bars(6, 80, ["A", "B"]).drop(columns="side")
    bars["horizon"] = ["3min", 4, None, None] * 40
    bars = confirmed(bars)
    untidy = pd.concat([bars, bars[::7]]).sample(frac=1, random_state=0)
    async with service(mosquitto.url, tmp_path):
        done = await sl.replay(untidy, mosquitto.url)
        assert (done.counted, done.skipped, done.refused) == (160, 0, 0)
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, FIXED))
        impossible = bars.assign(symbol=bars["symbol"].astype(str) + "2")
        impossible.loc[9, ["high", "low"]] = 1, 2
        done = await sl.replay(impossible, mosquitto.url)
        assert (done.counted, done.refused) == (159, 1)


@pytest.mark.parametrize("reader", ["head -n 100", "python"])
async def test_tail_saves_no_offset_beyond_a_reader_that_died(mosquitto, tmp_path, reader):
    offsets = tmp_path / "offsets.json"
    sink = reader.split()
    if reader == "python":  # it dies on the label at offset 99, with a buffered input
        sink = [sys.executable, "-c", "import sys\nfor n, _ in enumerate(sys.stdin): 1 / (99 - n)"]
    words = [*COMMAND, "tail", "--broker", mosquitto.url, "--offset-file", offsets]
    async with service(mosquitto.url, tmp_path):
        await sl.replay(random_bars(7, 400, ["A"]).drop(columns="side"), mosquitto.url)
        with subprocess.Popen(words, stdout=subprocess.PIPE) as tail:
            dying = subprocess.Popen(sink, stdin=tail.stdout, stdout=subprocess.DEVNULL)
            tail.stdout.close()
            assert await asyncio.to_thread(tail.wait, PATIENCE) == 141
            dying.wait()
    assert list(json.loads(offsets.read_text()).values()) == [99]


async def test_tail_repeats_nothing_after_sigterm(mosquitto, tmp_path):
    offsets = tmp_path / "offsets.json"
    words = [*COMMAND, "tail", "--broker", mosquitto.url, "--offset-file", offsets]
    async with service(mosquitto.url, tmp_path) as running:
        await sl.replay(random_bars(7, 400, ["A"]).drop(columns="side"), mosquitto.url)
        end = running.status().end
        with subprocess.Popen(words, stdout=subprocess.PIPE) as tail:
            await asyncio.to_thread(lambda: [tail.stdout.readline() for _ in range(end)])
            await eventually(lambda: offsets.exists() and f": {end - 1}}}" in offsets.read_text())
            tail.terminate()
            assert await asyncio.to_thread(tail.wait, PATIENCE) == 0
    assert list(json.loads(offsets.read_text()).values()) == [end]


def test_a_failed_write_leaves_the_last_good_report(tmp_path, prices):
    page = tmp_path / "report.html"
    page.write_text("good")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

    sl.label(sl.read_bars(prices))  # compiled before the limit applies
    done = streamlabel("report", prices, "-o", page, preexec_fn=fill_the_disk)
    assert done.returncode == 1 and "too large" in done.stderr
    assert page.read_text() == "good" and not list(tmp_path.glob("*.part"))
