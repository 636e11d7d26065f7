"""What a running service says of itself: metrics, `status --symbols` and `windows`."""

import asyncio
import json
import time

import aiohttp
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.service import activity, queries
from streamlabel.service.monitor import monitoring
from streamlabel.wire.access import free_port
from tests.brokers import eventually
from tests.markets import random_bars
from tests.service.helpers import bar, plain, service
from tests.service.offline import records

BARS = random_bars(3, 200, "ABC").drop(columns="side")
CONFIGS = [sl.Config(name="even"), sl.Config(name="signed", stop=0, timeout="sign")]


@pytest.fixture
async def served(mosquitto, tmp_path):
    """Bars as columns and one by one, a symbol that warms up, and two with refused bars."""
    async with service(mosquitto.url, tmp_path, *CONFIGS) as running, plain(mosquitto.url) as feed:
        await sl.replay(BARS[:-30], running.settings)
        for record in records(BARS[-30:]):
            await feed.send(f"bars/{record['symbol']}", record)
        await feed.send("bars/new", [bar(n, seq=n) for n in (1, 2, 3)])
        await feed.send("bars/new", bar(0))
        await feed.send("bars", [bar(1, -5, symbol="bad"), bar(2, -6, symbol="bad")])
        await feed.send("bars", b"{")
        await eventually(lambda: running.status().counts.refused == 4)
        await eventually(lambda: not running.status().held)
        yield running


async def command(served, capsys, *words):
    code = await asyncio.to_thread(main, [*words, "--broker", served.settings.broker])
    return code, *capsys.readouterr()


async def test_metrics_have_labels_and_the_last_bars_age(served):
    port = free_port()
    async with monitoring(served, "127.0.0.1", port), aiohttp.ClientSession() as web:
        text = await (await web.get(f"http://127.0.0.1:{port}/metrics")).text()
        assert await (await web.get(f"http://127.0.0.1:{port}/health")).text() == "ok\n"
        with pytest.raises(sl.ConfigError, match="metrics_port: cannot listen"):
            await monitoring(served, "127.0.0.1", port).__aenter__()
    metrics = {
        (sample.name.removeprefix("streamlabel_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    for config in CONFIGS:
        outcomes = sl.label(BARS, config).outcome
        for outcome in ("profit", "stop", "timeout"):
            assert metrics["labels_total", config.name, outcome] == (outcomes == outcome).sum()
        assert metrics["censored_total", config.name, "idle"] == 0
    causes = [metrics["refused_total", cause] for cause in ("out_of_order", "bad_bar", "malformed")]
    assert causes == [1, 2, 1]
    age = time.time() - pd.Timestamp(bar(3)["time"]).timestamp()
    assert metrics["last_bar_age_seconds",] == pytest.approx(age, abs=60)


@pytest.mark.slow
async def test_status_lists_every_symbol(served, capsys, monkeypatch):
    monkeypatch.setattr(queries, "LISTED_SYMBOLS", 2)
    _, out, _ = await command(served, capsys, "status", "--symbols", "--json")
    rows = {(row["symbol"], row["name"]): row for row in json.loads(out)["by_symbol"]}
    assert [symbol for symbol, name in rows if name == "even"] == ["A", "B", "C", "bad", "new"]
    for config in CONFIGS:
        for symbol, own in BARS.groupby("symbol"):
            labeler = sl.Labeler(config)
            labels = labeler.update_many(own).label
            row = rows[symbol, config.name]
            assert row["classes"] == [(labels == value).sum() for value in (1, -1, 0)]
            assert (pd.Timestamp(row["time"]), row["close"]) == tuple(
                own.iloc[-1][["time", "close"]]
            )
            assert row["volatility"] == labeler.position(symbol).volatility
            assert row["open_windows"] == len(labeler.windows())
    assert (rows["bad", "even"]["time"], rows["bad", "even"]["refused"]["count"]) == (None, 2)

    _, out, _ = await command(served, capsys, "status", "--symbols")
    line = next(line for line in out.splitlines() if line.startswith("new"))
    assert "2024-01-01 00:03:00" in line and "warming up (3)" in line and "older than" in line


@pytest.mark.slow
async def test_windows(served, capsys):
    labeler = sl.Labeler(CONFIGS[1])
    labeler.update_many(BARS)
    expected = labeler.windows("B")
    _, out, _ = await command(served, capsys, "windows", "B", "--name", "signed", "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    assert expected
    assert [(pd.Timestamp(r["start"]).value, r["upper"], r["lower"]) for r in rows] == [
        (window.start, window.upper, None) for window in expected
    ]
    _, out, _ = await command(served, capsys, "windows", "B")
    assert out.count("\nsigned ") == len(expected) and "\neven " in out
    assert await command(served, capsys, "windows", "new") == (0, "", "new has no open window\n")
    for words, cause in {"Z": "no live bars of 'Z'", "B --name x": "even, signed, but no"}.items():
        code, _, error = await command(served, capsys, "windows", *words.split())
        assert code == 1 and cause in error


def test_counts_start_afresh_and_stay_bounded(offline, monkeypatch):
    monkeypatch.setattr(activity, "MAX_REFUSED_SYMBOLS", 3)
    served = offline()
    served.send("bars/A", [bar(1), bar(2, 110), bar(3)])
    served.restart()
    served.send("bars/A", bar(4, 120))
    counted = served.journal.intake.activity
    assert counted.by_symbol["default"] == {"A": [0, 1, 0]}
    served.send("close/A", {})
    assert (counted.by_symbol["default"], counted.censored) == ({}, {("default", "closed"): 1})
    served.send("bars", [bar(1, -1, symbol=f"S{number}") for number in range(9)])
    assert list(counted.refused) == ["S6", "S7", "S8"]
