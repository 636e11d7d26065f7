import json
import os
import pty
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.demo import sample_bars
from streamlabel.learn.catalogue import make_learner
from tests.markets import assert_identical, by_start, random_bars

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path):
    """The demo's working folder and its folder for temporary files. It must stay empty."""
    folder = tmp_path / "home"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def start(home):
    processes = []

    def start_demo(*words, stdout=subprocess.PIPE, **environment):
        process = subprocess.Popen(
            [sys.executable, "-m", "streamlabel", "demo", *map(str, words)],
            cwd=home,
            env={**os.environ, "TMPDIR": str(home), **environment},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            # A shell that runs the tests in the background tells its children to ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield start_demo
    for process in processes:
        process.kill()
        process.wait()


def received(text):
    labels = pd.DataFrame(map(json.loads, text.splitlines()))
    labels["known"] = labels.get("known", labels.end).fillna(labels.end)
    stamps = {name: pd.to_datetime(labels[name]) for name in ("start", "end", "known")}
    return labels.assign(**stamps)


def test_its_labels_are_those_of_label_to_the_bit(start):
    process = start()
    out, err = process.communicate(timeout=300)
    expected = sl.label(sample_bars())
    assert process.returncode == 0
    assert len(expected) > 1_000
    assert_identical(by_start(received(out)), by_start(expected))
    assert f"1,047 bars gave {len(expected):,} labels" in err
    assert f"{(expected.outcome == 'stop').sum():,} stop" in err
    rules = sl.Config(indicators="standard")
    learner = make_learner("logistic", features=rules.indicator_names)
    learner.run(sl.label(sample_bars(), rules))
    assert str(learner.scores) in err and "GOOG  2008-10-14T00:00:00Z  predicts" in err


def test_a_file_under_its_own_rules(start, tmp_path):
    path = tmp_path / "bars.csv"
    random_bars(1, symbols=("BTC/USDT", "ES#")).to_csv(path, index=False)
    out, _ = start(path, "--profit", 3, "--horizon", "5h").communicate(timeout=300)
    expected = sl.label(sl.read_bars(path), profit=3, horizon="5h")
    assert_identical(by_start(received(out)), by_start(expected))


def test_a_refused_bar_is_named_and_fails_the_run(start, tmp_path):
    path = tmp_path / "bars.csv"
    path.write_text("time,close\n2024-01-01,5\n2024-01-02,-1\n2024-01-03,6\n2024-01-04,7\n")
    process = start(path, "--volatility", 0.01)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 1
    assert "at or below zero" in err
    # The refused bar lies in the first window, which is censored.
    assert received(out).entry.tolist() == [6]


def test_a_table_on_a_terminal(start):
    screen, device = pty.openpty()
    process = start("--speed", 1e9, stdout=device, NO_COLOR="1")
    os.close(device)
    with open(screen) as lines:
        heading, first = lines.readline(), lines.readline()
        for _ in range(len(sl.label(sample_bars())) - 1):
            while not lines.readline().startswith("GOOG"):
                pass
        assert process.wait(300) == 0
    assert heading.startswith("symbol")
    assert re.match(r"GOOG +2004-09-17 .* profit", first)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_stops_cleanly_midway(start, home, stop):
    process = start("--speed", 2e6)
    assert json.loads(process.stdout.readline())["offset"] == 0
    assert list(home.glob("*/state.db"))
    process.send_signal(stop)
    _, err = process.communicate(timeout=300)
    assert process.returncode == 130
    assert err.rstrip().endswith("A subscriber receives:")


def test_it_stops_quietly_when_its_reader_does(start):
    process = start("--speed", 2e6)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read().rstrip().endswith("A subscriber receives:")
    assert process.wait(300) == 141


def test_a_first_run_says_that_it_compiles_and_can_be_interrupted(start, tmp_path):
    process = start(NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert "compiling" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=300) == ("", "")
    assert process.returncode == -signal.SIGINT
