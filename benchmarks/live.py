"""What an open live page costs the service, by CPU time.

Two services work through the same backlog at the same time, so that neither is idle. One has a page
open, which asks each second, sorted by class balance, and for another symbol now and then.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import numpy as np
import psutil

from benchmarks.service import Traffic
from benchmarks.tables import duration, table
from streamlabel.client.status import statuses
from streamlabel.wire import mqtt, topics
from streamlabel.wire.access import free_port
from streamlabel.wire.broker import as_broker
from tests.brokers import TUNED, Mosquitto

NAMES = ("plain", "shown")
SYMBOLS = (100, 10_000)
BARS = 1_000_000
TARGET = 0.05
SECONDS_A_SYMBOL = 10


async def keep_open(port: int, symbols: list[str], waits: list[float]) -> None:
    began = time.monotonic()
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while True:
            symbol = symbols[int(time.monotonic() - began) // SECONDS_A_SYMBOL]
            request = {"symbol": symbol, "sort": "class balance"}
            asked = time.monotonic()
            answer = await session.get(f"http://127.0.0.1:{port}/state", params=request)
            state = await answer.json()
            waits.append(time.monotonic() - asked)
            await asyncio.sleep(1 / 3 if state.get("reading") else 1)


async def send(url: str, messages: list[tuple[str, bytes]], labels: int) -> None:
    """All at once. Returns when both services have published this many labels in all."""
    async with mqtt.connect(as_broker(url)) as link, asyncio.timeout(900):
        await link.subscribe([topics.status(name) for name in NAMES], qos=0)
        for topic, payload in messages:
            link.publish(topic, payload)
        link.flush()
        published = dict.fromkeys(map(topics.status, NAMES), 0)
        while min(published.values()) < labels:
            await link.wait(1)
            link.take_answers()
            for message in link.take():
                published[message.topic] = json.loads(message.payload)["labels"]["published"]


def cpu_seconds(services: list[subprocess.Popen]) -> np.ndarray:
    return np.array([sum(psutil.Process(own.pid).cpu_times()[:2]) for own in services])


async def measure(url: str, folder: Path, symbols: int, size: int, is_open: bool) -> list[str]:
    traffic = Traffic(symbols, size, per_message=1000)
    port = free_port()
    with ExitStack() as stack:
        services = []
        for name, flags in zip(NAMES, ([], ["--web-port", str(port)]), strict=True):
            command = [sys.executable, "-m", "streamlabel", "serve", "--broker", url, *flags]
            command += ["--instance", name, "--state", str(folder / f"{name}.db")]
            command += ["--labels-topic", "labels/{name}"]
            services.append(
                stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            )
            stack.callback(services[-1].terminate)
        while sum(status.online for status in await statuses(url)) < 2:
            if any(own.poll() is not None for own in services):
                raise SystemExit("a service did not start")
            await asyncio.sleep(0.5)
        await send(url, traffic.warm_up, traffic.totals[0])

        waits: list[float] = []
        names = traffic.labels["symbol"].unique().tolist()
        page = asyncio.create_task(keep_open(port, names, waits) if is_open else asyncio.sleep(0))
        before = cpu_seconds(services)
        await send(url, traffic.messages, traffic.totals[-1])
        plain, shown = cpu_seconds(services) - before
        if page.done():
            page.result()
        page.cancel()
    cost = 1 - plain / shown
    answers = [duration(float(how(waits))) if waits else "" for how in (np.median, np.max)]
    target = f"under {TARGET:.0%} {'met' if cost < TARGET else '**missed**'}"
    work = f"{symbols:,} symbols x {size:,} bars"
    return [work, duration(plain), duration(shown), f"{cost:.1%}", *answers, target]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the bars")
    parser.add_argument("--closed", action="store_true", help="open no page, to see the noise")
    args = parser.parse_args()
    rows = []
    for symbols in SYMBOLS:
        size = BARS // symbols // (10 if args.quick else 1)
        with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name), *TUNED) as broker:
            work = measure(broker.url, Path(name), symbols, size, not args.closed)
            rows.append(asyncio.run(work))
        print(*rows[-1], sep="  ", file=sys.stderr)
    header = ("work", "CPU without a page", "with one", "rate lost", "median answer", "slowest")
    print(table((*header, "target"), rows))


if __name__ == "__main__":
    main()
