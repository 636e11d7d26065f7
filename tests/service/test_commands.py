"""The commands, run as a user runs them."""

import asyncio
import io
import json
import subprocess
import sys
import urllib.request

import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamlabel as sl
from tests.brokers import eventually, free_port
from tests.markets import assert_identical, by_start, random_bars
from tests.service.helpers import COMMAND, Served, expected_labels, plain, streamlabel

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
        metrics = {sample.name: sample.value for family in families for sample in family.samples}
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


@pytest.mark.parametrize("command", ["serve", "replay", "tail", "status", "export"])
def test_help_imports_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], command, "--help"]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr.split()
    assert not {"numpy", "pandas", "numba", "aiomqtt"} & set(imported)
