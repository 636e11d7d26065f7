import pytest

import streamlabel as sl
from tests.spark.markets import assert_same, market
from tests.test_project import blocks

pytestmark = pytest.mark.slow


def test_the_examples_run(spark, tmp_path, capsys):
    bars = market(symbols=3, length=200)
    (tmp_path / "bars").mkdir()
    bars.to_parquet(tmp_path / "bars/0.parquet")
    partitions, scope = spark.conf.get("spark.sql.shuffle.partitions"), {"spark": spark}
    try:
        for code in blocks("docs/spark.md", "python"):
            for folder in ("bars", "labels", "checkpoint", "live-labels"):
                code = code.replace(f'"{folder}"', repr(str(tmp_path / folder)))
            exec(code, scope)
            if "query" in scope:
                scope["query"].processAllAvailable()
    finally:
        spark.conf.set("spark.sql.shuffle.partitions", partitions)
        if "query" in scope:
            scope["query"].stop()
    live = sl.label(bars, horizon="5min")
    assert_same(spark.read.parquet(str(tmp_path / "live-labels")).toArrow(), live)
    assert f"labels={len(live)}" in capsys.readouterr().out
