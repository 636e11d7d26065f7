"""Spark reads the Parquet that we write, with no option and to the nanosecond."""

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from tests.markets import random_bars
from tests.sinks.labels import RELEASED, label, unpack_released, write
from tests.sinks.targets import Parquet

pytestmark = pytest.mark.slow


def column(spark, path, expression):
    return sorted(row[0] for row in spark.read.parquet(str(path)).selectExpr(expression).collect())


@pytest.mark.parametrize("nanoseconds", [0, 7])
def test_the_labels_of_a_file(spark, tmp_path, nanoseconds):
    bars = random_bars(0, 100, ["A"]).drop(columns="side")
    bars["time"] = pd.date_range("2024-03-01", periods=len(bars), freq="min", tz="UTC", unit="ns")
    bars["time"] += pd.Timedelta(nanoseconds)
    bars.to_parquet(tmp_path / "bars.parquet")
    path = tmp_path / "labels.parquet"
    assert main(["label", str(tmp_path / "bars.parquet"), "-o", str(path)]) == 0
    starts = [start.value for start in sl.label(bars)["start"]]
    assert column(spark, path, "unix_micros(start)") == [start // 1000 for start in starts]
    if nanoseconds:
        assert column(spark, path, "start_ns") == starts


def test_a_sinks_folder_that_the_last_release_began(spark, tmp_path):
    unpack_released(tmp_path)
    target = Parquet(tmp_path / "labels")
    write(target, [label(6)], 6)
    starts = sorted(each.start for each in [*RELEASED, label(6)])
    assert column(spark, target.path, "start_ns") == starts
    assert column(spark, target.path, "unix_micros(start)") == [start // 1000 for start in starts]
