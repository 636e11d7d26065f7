"""Parquet bars to Parquet labels: one plain process, then Spark on one worker and on two.

Each side is held to as many cores as it has workers, Spark's driver included.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow.dataset
from pyspark.sql import SparkSession

import streamlabel as sl
from benchmarks.inputs import walk
from benchmarks.tables import duration, figure, table
from streamlabel.spark import label
from tests.spark.cluster import session

#: Seconds of bars in one file, and so in one micro-batch.
SECONDS = 10
#: Micro-batches that start workers and warm up the JVM and the volatility.
WARM_UP = 5
Row = tuple[str, ...]


def write_bars(folder: Path, symbols: int, files: int) -> None:
    market = walk(symbols, files * SECONDS, ranges=True)
    times = pd.date_range("2024-01-02", periods=files * SECONDS, freq="s", tz="UTC", unit="us")
    folder.mkdir()
    for number in range(files):
        own = slice(number * SECONDS, (number + 1) * SECONDS)
        bars = market.part(own).long_frame().assign(time=times[own].repeat(symbols))
        path = folder / f"{number:04}.parquet"
        bars.to_parquet(path)


def cpu_seconds() -> float:
    """Of this process and all that it has started."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def clocks() -> tuple[float, float]:
    return time.perf_counter(), cpu_seconds()


def second_run(work: Callable[[], object]) -> tuple[float, float]:
    work()
    wall, cpu = clocks()
    work()
    return time.perf_counter() - wall, cpu_seconds() - cpu


def row(job: str, side: str, bars: int, wall: float, cpu: float) -> Row:
    return job, side, f"{bars:,}", duration(wall), figure(bars / wall), duration(cpu / bars)


def count_rows(path: Path) -> int:
    return int(pyarrow.dataset.dataset(path).count_rows())


def plain(folder: Path, streamed: list[Path]) -> Iterator[Row]:
    source, side = folder / "bars", "one process"
    timing = second_run(lambda: sl.label(pd.read_parquet(source)).to_parquet(folder / "whole"))
    yield row("batch", side, count_rows(source), *timing)

    labeler, marks = sl.Labeler(), []
    (folder / "pieces").mkdir()
    for path in streamed:
        labeler.update_many(pd.read_parquet(path)).to_parquet(folder / "pieces" / path.name)
        (folder / "snapshot").write_bytes(labeler.snapshot())
        marks.append(clocks())
    yield micro_batch_row(side, streamed, marks)


def micro_batch_row(side: str, streamed: list[Path], marks: list[tuple[float, float]]) -> Row:
    steps = pd.DataFrame(marks).diff()[WARM_UP:]
    medians = (statistics.median(steps[clock]) for clock in steps)
    return row("one micro-batch", side, count_rows(streamed[0]), *medians)


def on_spark(spark: SparkSession, side: str, folder: Path, streamed: list[Path]) -> Iterator[Row]:
    source, output = folder / "bars", Path(tempfile.mkdtemp(dir=folder))
    bars = spark.read.parquet(str(source))
    timing = second_run(lambda: label(bars).write.parquet(str(output / "whole"), "overwrite"))
    yield row("batch", side, count_rows(source), *timing)

    (output / "bars").mkdir()
    reader = spark.readStream.schema(bars.schema).parquet(str(output / "bars"))
    writer = label(reader).writeStream.option("checkpointLocation", str(output / "checkpoint"))
    query, marks = writer.start(str(output / "pieces")), []
    for path in streamed:
        os.link(path, output / "bars" / path.name)
        query.processAllAvailable()
        marks.append(clocks())
    query.stop()
    yield micro_batch_row(side, streamed, marks)
    for name in ("whole", "pieces"):
        if count_rows(output / name) != count_rows(folder / name):
            raise SystemExit(f"{side} and one process disagree on the number of labels")


def hold_to(cores: list[int]) -> None:
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the symbols")
    symbols = 1000 if parser.parse_args().quick else 10_000
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_bars(folder / "bars", symbols, files=50)
        streamed = sorted((folder / "bars").iterdir())[: WARM_UP + 7]
        hold_to(cores[:1])
        rows = list(plain(folder, streamed))
        for workers, side in enumerate(("Spark, one worker", "Spark, two workers"), 1):
            hold_to(cores[:workers])
            partitions = {"spark.sql.shuffle.partitions": workers}
            with session(folder, workers, java_options="", **partitions) as spark:
                rows += on_spark(spark, side, folder, streamed)
    header = "job", "on", "bars", "time", "bars a second", "CPU time a bar"
    print(f"Second bars of {symbols:,} symbols, from Parquet to Parquet:\n")
    print(table(header, sorted(rows, key=lambda cells: cells[0])))


if __name__ == "__main__":
    main()
