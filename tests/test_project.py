"""The README, the manual, the example settings and the wheel, as a new user meets them."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli import options
from streamlabel.cli.main import COMMANDS, main
from tests.markets import random_bars

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_bars(0, size=600, symbols=["A"]).drop(columns="side").to_csv("prices.csv", index=False)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(page, prices, capsys):
    scope = {}
    exec("\n".join(blocks(page, "python")), scope)
    assert len(scope["labels"]) > 400
    assert re.search("profit|stop", capsys.readouterr().out)


@pytest.mark.parametrize("page", ["docs/files.md", "docs/migrating.md", "docs/plots.md"])
def test_the_examples_on_a_users_own_data_run(page, prices):
    bars = pd.read_csv("prices.csv").assign(time=pd.bdate_range("2007-01-01", periods=600))
    trades = bars[["time", "close"]].rename(columns={"close": "price"}).assign(size=3000)
    for name, table in {"aapl.csv": bars, "SPY.csv": bars, "trades.csv": trades}.items():
        table.to_csv(name, index=False)
    scope = {"sl": sl, "trades": trades, "close": bars.set_index("time")["close"]}
    exec("\n".join(blocks(page, "python")), scope)
    assert len(scope["labels"]) > 400


@pytest.mark.parametrize("page", ["docs/time.md", "docs/trades.md"])
def test_the_examples_on_time_and_trades_run(page, prices):
    time = pd.date_range("2024-03-04 12:00", periods=600, freq="1min", tz="UTC")
    bars = pd.read_csv("prices.csv").assign(time=time).set_index("time")
    bars.to_csv("spy_minutes.csv")
    scope = {"bars": bars}
    exec("\n".join(blocks(page, "python")), scope)
    assert len(scope["labels"]) > 300


def test_the_readmes_file_commands_run(prices):
    for line in "\n".join(blocks("README.md", "sh")).splitlines():
        if re.match("streamlabel (label|report)", line):
            assert main(shlex.split(line, comments=True)[1:]) == 0
    assert len(pd.read_parquet("labels.parquet")) > 400
    assert Path("report.html").stat().st_size > 10_000


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_flags_that_the_manual_gives_them(page):
    script = "\n".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"^streamlabel ([^>|\n]*)", script, re.M):
        command, *words = shlex.split(line, comments=True)
        parser = ArgumentParser(allow_abbrev=False)
        import_module(f"streamlabel.cli.{command}").add_arguments(parser)
        assert parser.parse_known_args(words)[1] == [], line


def test_the_manual_lists_every_page_and_setting():
    readme, rules = (ROOT / "README.md").read_text(), (ROOT / "docs/rules.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in sl.Config.model_fields if f"`{name}`" not in rules] == []


def load(*words):
    parser = ArgumentParser()
    options.add_rules(parser)
    return options.load_configs(parser.parse_args(list(map(str, words))))


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.toml")), ids=lambda file: file.name)
def test_the_example_settings_label(file):
    bars = random_bars(0, 6000, "A")
    bars["time"] = pd.date_range("2024-01-02", periods=len(bars), freq="min", tz="UTC")
    for config in load("--config", file):
        assert config != sl.Config()
        assert len(sl.label(bars, config)) > 10


def test_flags_win_over_the_environment_and_that_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "rules.toml"
    file.write_text("profit = 1\nstop = 1\nspan = 9\n[labels.a]\nhorizon = 3\n[labels.b]\n")
    monkeypatch.setenv("STREAMLABEL_PROFIT", "5")
    monkeypatch.setenv("STREAMLABEL_STOP", "5")
    assert load("--config", file, "--stop", 7, "--halflife", 4, "--name", "a") == [
        sl.Config(name="a", profit=5, stop=7, halflife=4, horizon=3)
    ]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_help_loads_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", "-m", "streamlabel", command, "--help"]
    run = subprocess.run(words, capture_output=True, text=True, check=True)
    assert run.stdout.startswith(f"usage: streamlabel {command}")
    assert not re.findall(r"\| +(numpy|pandas|numba|pyarrow|matplotlib)$", run.stderr, re.M)


RESEARCH = """
import numpy as np, pandas as pd, polars as pl, streamlabel as sl
from streamlabel.learn import sequential_bootstrap, uniqueness

close = 50 * np.exp(np.random.default_rng(0).normal(0, 0.01, 900).cumsum())
days = pd.date_range("2020-01-01", periods=300).repeat(3)
panel = pd.DataFrame({"time": days, "symbol": ["A", "B", "C"] * 300, "close": close})
panel = panel.assign(open=close, high=close * 1.01, low=close * 0.99, volume=100)
panel.to_csv("bars.csv", index=False)
one = panel[panel.symbol == "A"].drop(columns="symbol").set_index("time")
for bars in (panel, one, sl.read_bars("bars.csv"), pl.from_pandas(panel)):
    for rules in ({}, {"returns": "log"}, {"entry": "next_open", "cost": 0.001}):
        sl.sweep(bars, profit=[1, 2], stop=[1, 2.5], horizon=[3, 20], **rules)
        labels = sl.label(bars, unresolved=True, **rules)
        sl.backtest(labels, bars, 0.5, max_gross=2, **rules)
    sl.sweep(bars, horizon=["3D", "9D"], weights=True)
    sl.label_trends(bars, (4, 9))
    sl.label_trends(bars, returns="log")
    sequential_bootstrap(labels, 50)
    sequential_bootstrap(labels, 50, bars=bars)
    uniqueness(labels)
trades = panel[["time", "symbol"]].assign(price=close, size=7)
for spec in ("time:5D", "volume:50", "dollar:900"):
    sl.build_bars(trades, spec)
sl.build_bars(panel[["time", "symbol"]].assign(bid=close, ask=close + 0.1), "time:5D")
"""


@pytest.mark.slow
def test_the_wheel_runs_the_demo_outside_the_checkout_and_compiles_nothing(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"streamlabel/py.typed", "streamlabel/report/assets/page.html"} < {*wheel.namelist()}
        wheel.extractall(tmp_path / "site")
    installed = {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(*words, **variables):
        environment = os.environ | installed | variables
        options = {"capture_output": True, "text": True, "check": True, "timeout": 600}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, **options)

    demo = run("-m", "streamlabel", "demo")
    assert len(demo.stdout.splitlines()) > 10
    assert "compiling" not in demo.stderr
    assert "compiling" not in run("-c", RESEARCH).stderr
    assert not list((tmp_path / "cache").rglob("*.bin"))
    one_sort = "from streamlabel.engine.arrange import counting_order as f; f([1, 0], 2)"
    assert "compiling" not in run("-c", one_sort).stderr
    assert "compiling" in run("-c", one_sort, NUMBA_CPU_NAME="generic").stderr
