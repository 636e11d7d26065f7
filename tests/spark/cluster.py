"""A Spark session whose executors are separate JVMs, all on loopback."""

import os
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
from pyspark import SparkContext
from pyspark.sql import SparkSession

# Short runs spend more on the optimizing compiler than they win back.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@contextmanager
def session(folder, workers, java_options=QUICK_START, **options):
    """With no `workers`, tasks run in the driver's JVM."""
    # Workers write under Spark's home, which would otherwise be the installed package.
    home = Path(tempfile.mkdtemp(dir=folder))
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(Path(pyspark.__file__).parent / part)
    os.environ.update(
        SPARK_HOME=str(home),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        SPARK_LOCAL_DIRS=str(folder),
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
    )
    settings = {
        "spark.master": f"local-cluster[{workers},1,1024]" if workers else "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.extraJavaOptions": java_options,
        "spark.executor.extraJavaOptions": java_options,
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(Path(folder) / "warehouse"),
        **options,
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    launched = SparkContext._gateway.proc
    try:
        yield spark
    finally:
        jvm = psutil.Process(launched.pid)
        started = [jvm, *jvm.children(recursive=True)]
        try:
            spark.stop()
        finally:
            kill(started)
            launched.wait()
            SparkContext._gateway = SparkContext._jvm = None


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
