"""`streamlabel report`, on files of bars and on the state file of a real service."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import running
from streamlabel.service.settings import ServiceSettings
from tests.markets import random_bars
from tests.pages import number, read_page

BARS = random_bars(7, symbols="ABC")
CONFIGS = [sl.Config(name="all", weights=True), sl.Config(name="some", events="cusum")]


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


def test_a_state_file_gives_the_figures_that_its_bars_do(state, tmp_path):
    assert main(["report", state, "--name", "all", "-o", "state.html"]) == 0
    ours = read_page(tmp_path / "state.html")
    theirs = read_page(sl.write_report(BARS, "bars.html", CONFIGS[0]))
    for name in ("classes", "effective", "windows", "holding", "returns", "overTime", "oldestOpen"):
        assert ours["all"][name] == theirs["all"][name]
    for name, values in theirs["symbols"][1]["box"].items():
        warm_up = 20 if name == "bar" else 0
        np.testing.assert_array_equal(ours["symbols"][1]["box"][name] + warm_up, values)


def test_a_state_file_with_few_events_and_no_weights(state, tmp_path, open_page):
    assert main(["report", state, "--name", "some", "--only", "B", "--focus", "2021"]) == 0
    report = open_page(tmp_path / "report.html")
    labels = sl.label(BARS, CONFIGS[1]).query("symbol == 'B'")
    assert number(report.headline()["Labels"][0]) == len(labels)
    assert report.traces()["touch"]["y"] == pytest.approx(
        labels[["entry", "exit"]].iloc[0].tolist()
    )
    assert "needs weights = true" in report.headline()["Effective sample size"][1]
    assert "needs the bars" in report.text("#grid-note")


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
