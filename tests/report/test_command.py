"""`streamlabel report`, on files of bars and on the state file of a real service."""

import asyncio
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import running
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.reader import StateReader
from tests.markets import random_bars
from tests.pages import number, read_page
from tests.released import archive
from tests.service.offline import Offline, records

BARS = random_bars(7, symbols="ABC")
CONFIGS = [
    sl.Config(name="all", weights=True, excursions=True),
    sl.Config(name="some", events="cusum"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BARS.to_csv("bars.csv", index=False)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "state.db"

    async def serve():
        async with embedded_broker() as url:
            settings = ServiceSettings(broker=url, protocol="3.1.1", state=path)
            async with running(settings, CONFIGS):
                await replay(BARS, settings)

    with ThreadPoolExecutor() as pool:  # the browser's driver may hold this thread's event loop
        pool.submit(asyncio.run, serve()).result()
    return str(path)


def test_a_file(tmp_path, capsys):
    with open("bars.csv", "a") as file:
        file.write("A,2030-01-01 00:00:00+00:00,,,,,\n")
    assert main(["report", str(tmp_path / "bars.csv"), "--profit", "3", "--only", "A,C"]) == 0
    figures, labels = read_page(tmp_path / "report.html"), sl.label(BARS, profit=3)
    assert [symbol["name"] for symbol in figures["symbols"]] == ["A", "C"]
    assert figures["all"]["labels"] == (labels.symbol != "B").sum()
    assert figures["title"] == "bars.csv"
    assert " from bars.csv, " in figures["notes"][0]
    assert "skipped 1 " in figures["notes"][0]
    assert f"wrote report.html: {figures['all']['labels']} labels" in capsys.readouterr().err


@pytest.mark.parametrize(("only", "count"), [("A", 3), ("A,B", 6), ("C", 0)])
def test_only_leaves_out_the_signals_of_the_other_symbols(only, count, caplog):
    signals = BARS[BARS.symbol != "C"].groupby("symbol").nth([40, 60, 80])[["symbol", "time"]]
    signals.assign(side=1).rename(columns={"symbol": "ticker"}).to_csv("signals.csv", index=False)
    assert main(f"report bars.csv --map side= --signals signals.csv --only {only}".split()) == 0
    figures = read_page(Path("report.html"))
    assert sum(symbol["labels"] for symbol in figures["symbols"]) == count
    assert "no bars" not in caplog.text + str(figures["notes"])


@pytest.mark.parametrize(("profit", "count"), [("0.05", 1), ("0.1", 0)])
def test_only_the_width_that_was_given_is_questioned_and_once(profit, count, caplog):
    assert main(["report", "bars.csv", "--profit", profit, "--trail"]) == 0
    assert caplog.text.count("counts volatilities") == count


def in_tokyo(frame):
    return frame.assign(time=frame.time.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None))


def write_inputs(kind):
    """Returns the flags that they need."""
    bars = BARS.drop(columns="side")
    in_tokyo(bars).to_csv("bars.csv", index=False)
    if kind == "signals":
        signals = BARS[100::9][["symbol", "time", "side"]]
        signals["horizon"] = np.resize(["3", "9h", None], len(signals))
        in_tokyo(signals).to_csv("bets.csv", index=False)
        return ["--signals", os.path.abspath("bets.csv"), "--timezone", "Asia/Tokyo"]
    if kind == "actions":
        bars.loc[(bars.symbol == "A") & (bars.time < "2021-03-15"), "open":"close"] *= 2
        bars.to_csv("bars.csv", index=False)
        Path("splits.csv").write_text("symbol,date,split\nA,2021-03-15,2\n")
        return ["--actions", os.path.abspath("splits.csv"), "--entry", "next_open", "--trail"]
    if kind == "trades":
        trades = bars[["symbol", "time"]].assign(price=bars.close, size=1)
        trades.to_csv("bars.csv", index=False)
        return ["--bars", "tick:3", "--indicators", "rsi:5"]
    bars.loc[400, ["open", "high", "low", "close"]] = 0
    bars.to_csv("bars.csv", index=False, date_format="%d/%m/%Y %H:%M")
    return ["--dayfirst", "--session", "02:00-20:00 UTC", "--horizon", "5h", "--every", "2h"]


@pytest.mark.parametrize("kind", ["signals", "actions", "trades", "session"])
def test_the_page_and_its_calls_give_what_the_label_command_does(kind, tmp_path):
    flags = write_inputs(kind)
    assert main(["label", "bars.csv", *flags, "-o", "labels.parquet"]) == 0
    expected = pd.read_parquet("labels.parquet")
    assert len(expected) > 30
    assert main(["report", "bars.csv", *flags]) == 0
    figures = read_page(tmp_path / "report.html")
    assert str(tmp_path) not in str(figures)
    returns = np.concatenate([symbol["box"]["ret"] for symbol in figures["symbols"]])
    np.testing.assert_allclose(returns, expected.ret, rtol=1e-4)
    exec(figures["call"]["python"], names := {"sl": sl})
    assert names["labels"].ret.tolist() == expected.ret.tolist()
    assert main([*shlex.split(figures["call"]["command"])[1:], "-o", "again.html"]) == 0
    assert read_page(tmp_path / "again.html")["all"] == figures["all"]


def test_it_says_why_there_are_no_labels(capsys):
    assert main(["report", "bars.csv", "--horizon", "1min"]) == 0
    assert "Make it longer than a bar" in capsys.readouterr().err


def test_a_state_file_whose_oldest_bars_have_expired(tmp_path):
    bars = random_bars(3, 8000, "A").drop(columns="side")
    with Offline(
        tmp_path / "s.db", sl.Config(), bar_retention_mb=0.15, publish_bars=False
    ) as service:
        for start in range(0, len(bars), 2000):
            service.send("bars", records(bars[start : start + 2000]))
        service.journal.checkpoint()
    assert main(["report", "s.db"]) == 0
    figures = read_page(tmp_path / "report.html")
    (symbol,) = figures["symbols"]
    candle, box = symbol["candle"], symbol["box"]
    real = np.count_nonzero(candle["high"] > candle["low"])
    assert 0 < real < len(bars)
    np.testing.assert_allclose(candle["high"][-real:], bars.high[-real:], rtol=1e-6)
    np.testing.assert_allclose(candle["close"][box["bar"]], sl.label(bars).entry, rtol=1e-6)
    assert figures["grid"] is None
    assert "no longer holds the bars of" in figures["notes"][-1]


def test_a_released_state_file_has_no_bars_but_all_its_labels(tmp_path):
    archive.unpack("service-stopped", tmp_path)
    with StateReader("state.db") as released:
        name = released.configs[0].name
        count = sum(map(len, released.labels(name=name)))
    assert main(["report", "state.db", "--name", name]) == 0
    figures = read_page(tmp_path / "report.html")
    assert sum(symbol["boxes"] for symbol in figures["symbols"]) == count > 0
    assert not figures["hasBars"]


def test_a_state_file_gives_the_figures_that_its_bars_do(state, tmp_path):
    assert main(["report", state, "--name", "all", "-o", "state.html"]) == 0
    ours = read_page(tmp_path / "state.html")
    theirs = read_page(sl.write_report(BARS, "bars.html", CONFIGS[0]))
    assert ours["all"] == theirs["all"]
    for part in ("candle", "box"):
        np.testing.assert_equal(ours["symbols"][1][part], theirs["symbols"][1][part])


@pytest.mark.slow
def test_a_state_file_with_few_events_and_no_weights(state, tmp_path, open_page):
    assert main(["report", state, "--name", "some", "--only", "B", "--focus", "2021"]) == 0
    report = open_page(tmp_path / "report.html")
    labels = sl.label(BARS, CONFIGS[1]).query("symbol == 'B'")
    assert number(report.headline()["Labels"][0]) == len(labels)
    assert report.traces()["touch"]["y"] == pytest.approx(
        labels[["entry", "exit"]].iloc[0].tolist()
    )
    assert "needs weights = true" in report.headline()["Effective sample size"][1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bars.csv -o bars.csv", "name the page .html"),
        ("bars.csv -o nowhere/r.html", "there is no folder nowhere"),
        ("bars.csv --only Z", "no symbol 'Z'"),
        ("absent.csv", "absent.csv"),
        ("STATE", "all, some: pick one set by --name"),
        ("STATE bars.csv", "give no other file"),
        ("STATE --name all --stop 1", "stop: a state file's labels are final"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(words, cause, state, tmp_path, capsys):
    assert main(["report", *(state if word == "STATE" else word for word in words.split())]) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["bars.csv"]
    assert len(sl.read_bars("bars.csv")) == len(BARS)


def test_without_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert main(["report", "bars.csv"]) == 1
    assert "'report' extra" in capsys.readouterr().err
