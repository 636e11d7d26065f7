"""The example scripts and the manual's code, run as a user would."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(script, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{script}.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def percentages(output):
    return [float(number) for number in re.findall(r"([\d.]+)%", output)]


def test_purged_cross_validation():
    shuffled, purged, majority = percentages(run("purged_cross_validation"))
    assert shuffled > purged + 5 > majority + 10


def test_meta_labels():
    model, majority, _, every_crossing, chosen = percentages(run("meta_labels"))
    assert model > majority and chosen > every_crossing + 2


def test_live_learner():
    output = run("live_learner")
    first, both = (int(n.replace(",", "")) for n in re.findall(r"on ([\d,]+) labels", output))
    assert both == pytest.approx(2 * first, rel=0.05)
    model, *baselines = percentages(output)[3:]
    assert model > max(baselines) + 2


def test_on_real_prices_purging_takes_the_edge_away(market_data):
    output = run("purged_cross_validation", market_data / "aapl_daily.csv")
    shuffled, purged, majority = percentages(output)
    assert shuffled > majority > purged


def test_the_manual(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["manual"])
    names = {"bars": runpy.run_path(ROOT / "examples" / "market.py")["load"]()}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/learning.md").read_text(), re.S):
        exec(code, names)
    assert names["units"] == pytest.approx(1000)
    assert set(names["baseline"].bars) == {5} and set(names["baseline"].label) == {-1, 0, 1}
    assert names["learner"].scores.model > names["learner"].scores.majority
