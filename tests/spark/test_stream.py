import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow.compute as pc
import pytest
from pyspark import TaskContext
from pyspark.errors import StreamingQueryException

import streamlabel as sl
from streamlabel.spark.stream import group_of
from tests.spark.cluster import kill
from tests.spark.markets import assert_same, market, with_every_field
from tests.spark.queries import RULES, deliver, run, written

pytestmark = pytest.mark.slow


def test_a_killed_query_resumes_with_no_label_lost_or_repeated(spark, tmp_path):
    bars = with_every_field(market(symbols=20, length=300, step="10min", start="2024-03-11"))
    deliver(tmp_path, bars[:2010], bars[2010:5005], bars[5005:])
    command = [sys.executable, "-m", "tests.spark.queries", tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as driver:
        process, deadline = psutil.Process(driver.pid), time.monotonic() + 600
        try:
            while not (tmp_path / "stalled").exists():
                assert driver.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            kill([process, *process.children(recursive=True)])
    assert driver.returncode == -signal.SIGKILL
    # The worst moment: a worker has saved the second micro-batch's state, but not its labels.
    assert list(tmp_path.glob("checkpoint/state/0/*/2.delta"))
    assert not (tmp_path / "checkpoint/commits/1").exists()

    assert len(run(spark, tmp_path, **RULES)) == 2
    assert_same(written(spark, tmp_path), sl.label(bars, **RULES))


def test_late_and_bad_bars_stop_nothing_and_count_once_though_tasks_fail(spark, tmp_path):
    # One symbol's micro-batch spans several Arrow batches, each with times from all over it.
    bars = market(symbols=2, length=12_000)
    first, second = bars[:200], bars[200:]
    last = first[-1:]
    late = [first[10:13], last.assign(close=last["low"])]
    repeats = [last, second[:5]]
    bad = [
        second[7:8].assign(close=-1.0),
        second[8:9].assign(close=np.inf),
        second[9:10].drop(columns="symbol"),
        second[10:11].drop(columns="time"),
    ]
    future = last.assign(time=last["time"] + pd.Timedelta(days=36_500))
    deliver(tmp_path, pd.concat([first, future]), pd.concat([second, *late, *repeats, *bad]))

    def fail_each_first_attempt(batches):
        yield from batches
        task = TaskContext.get()
        if task.attemptNumber() == 0 and task.partitionId() == 0:
            (tmp_path / f"failed-{task.stageId()}").touch()
            raise RuntimeError("a worker fails")

    counts = pd.DataFrame(run(spark, tmp_path, fail_each_first_attempt, audit=True))
    assert len(list(tmp_path.glob("failed-*"))) == 2
    rows, expected = written(spark, tmp_path), sl.label(bars)
    assert_same(rows.filter(pc.field("kind") == "label").drop(["kind", "reason"]), expected)
    assert counts["late"].tolist() == [0, 4]
    assert counts["invalid"].tolist() == [1, 4]
    assert counts["labels"].sum() == len(expected)
    kinds = rows["kind"].to_pandas().value_counts().to_dict()
    assert kinds == {"label": len(expected), "late": 4, "invalid": 5}


def test_changed_settings_are_refused_and_the_old_ones_go_on(spark, tmp_path):
    bars = market(symbols=2)
    old, new = bars[bars["symbol"] == "S0"], bars[bars["symbol"] == "S1"]
    assert len({0, group_of("S0"), group_of("S1")}) == 3  # so the new symbol meets no saved state
    deliver(tmp_path, old[:100])
    run(spark, tmp_path)
    deliver(tmp_path, new, old[100:])
    with pytest.raises(StreamingQueryException, match=r"profit was 2\.0 and is now 3\.0"):
        run(spark, tmp_path, profit=3)
    run(spark, tmp_path)
    assert_same(written(spark, tmp_path), sl.label(bars))
