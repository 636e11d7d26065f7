"""A streaming query from one folder of Parquet files to another. As a script, one that stalls."""

import os
import sys
import time
from pathlib import Path

from streamlabel.spark import label
from tests.spark.cluster import session
from tests.spark.markets import shuffled

#: Those of the query that stalls.
RULES = {
    "features": ["rsi"],
    "session": "XNYS",
    "interval": "10min",
    "every": "20min",
    "horizon": "75min",
    "entry": "next_open",
    "trail": True,
    "volatility": "given",
    "indicators": ["ret:2", "rsi:3"],
    "excursions": True,
}


def deliver(folder, *batches):
    """Each is one file, and so one micro-batch."""
    (folder / "bars").mkdir(exist_ok=True)
    for bars in batches:
        number = len(os.listdir(folder / "bars")) + 1
        path = folder / "bars" / f"{number}.parquet"
        shuffled(bars).to_parquet(path)
        os.utime(path, (10**9 + number,) * 2)  # Spark takes the oldest file first


def run(spark, folder, after=None, **options):
    """Until the files are used up. `after` is a further step on the labels' Arrow batches."""
    source = str(folder / "bars")
    reader = spark.readStream.schema(spark.read.parquet(source).schema)
    labels = label(reader.option("maxFilesPerTrigger", 1).parquet(source), **options)
    if after:
        labels = labels.mapInArrow(after, labels.schema)
    writer = labels.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    query = writer.trigger(availableNow=True).start(str(folder / "labels"))
    try:
        assert query.awaitTermination(600)
    finally:
        query.stop()
    return [step.observedMetrics["streamlabel_default"].asDict() for step in query.recentProgress]


def written(spark, folder):
    return spark.read.parquet(str(folder / "labels")).toArrow()


if __name__ == "__main__":
    folder = Path(sys.argv[1])

    def stall_in_second_micro_batch(batches):
        yield from batches
        if (folder / "checkpoint" / "commits" / "0").exists():
            (folder / "stalled").touch()
            time.sleep(600)

    with session(folder, workers=2) as spark:
        run(spark, folder, stall_in_second_micro_batch, **RULES)
