"""The service's memory and state file over 10M bars of 10,000 symbols, through a default Mosquitto.

One symbol in a hundred is delisted, and a new one listed, every ten minutes.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import uvloop

from benchmarks.tables import table
from streamlabel.client.publisher import Publisher
from streamlabel.client.status import statuses
from streamlabel.service.inputs import Bar
from streamlabel.times import SECOND
from tests.brokers import Mosquitto
from tests.service.helpers import Served

RETENTION_MB = 100
#: Room on disk for 20,000 symbols at a page each, the journal, censored windows and SQLite's log.
SPARE_MB = 200
#: Memory counts as flat if it grows by less than this share after the first third of the run.
TOLERANCE = 0.1


def minutes(symbols: int, count: int) -> Iterator[list[Bar]]:
    rng, numbers, close = np.random.default_rng(0), np.arange(symbols), np.full(symbols, 100.0)
    for minute in range(count):
        if minute % 10 == 0:
            numbers[minute // 10 % 100 :: 100] += symbols
        close *= np.exp(0.001 * rng.standard_t(4, symbols))
        stamp = (1_700_000_040 + 60 * minute) * SECOND
        pairs = zip(numbers.tolist(), close.round(4).tolist(), strict=True)
        yield [Bar(symbol=f"S{number}", time=stamp, close=price) for number, price in pairs]


async def soak(symbols: int, count: int, folder: Path) -> bool:
    flags = "--max-idle", "5min", "--retention-mb", RETENTION_MB, "--labels-topic", "labels/{name}"
    flags += "--bar-retention-mb", RETENTION_MB // 5
    rows, sizes = [], []
    with Mosquitto(folder) as broker:
        async with Served(broker.url, folder, *flags) as served, Publisher(broker.url) as publisher:
            process, began = psutil.Process(served.process.pid), time.perf_counter()
            for minute, bars in enumerate(minutes(symbols, count), 1):
                await publisher.send(bars)
                sizes.append(process.memory_info().rss / 1e6)
                if minute % (count // 10) == 0:
                    on_disk = sum(path.stat().st_size for path in folder.glob("state.db*")) / 1e6
                    peak = max(sizes[-count // 10 :])
                    rows.append([f"{minute * symbols:,}", f"{peak:.0f} MB", f"{on_disk:.0f} MB"])
            done = await publisher.flush()
            seconds = time.perf_counter() - began
            (status,) = await statuses(broker.url)
    growth = max(sizes) / max(sizes[: count // 3]) - 1
    print(table(("bars", "peak memory", f"on disk, retention_mb = {RETENTION_MB}"), rows))
    print(
        f"\n{done.counted:,} bars counted, at {done.counted / seconds:,.0f} a second; "
        f"{status.end:,} labels; {status.symbols:,} symbols in memory at the end. "
        f"Memory grew by {growth:.1%} after the first third.\n"
    )
    is_bounded = growth < TOLERANCE and on_disk < 1.2 * RETENTION_MB + SPARE_MB
    return done.counted == symbols * count and is_bounded


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the symbols")
    size = 1000 if parser.parse_args().quick else 10_000
    with tempfile.TemporaryDirectory() as name:
        raise SystemExit(0 if uvloop.run(soak(size, 1000, Path(name))) else 1)
