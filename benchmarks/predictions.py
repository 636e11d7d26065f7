"""How soon a prediction follows its bar, beside that bar's labels; and how soon `run` predicts."""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.service import Traffic
from benchmarks.tables import duration, figure, table
from streamlabel.wire import mqtt
from streamlabel.wire.broker import as_broker
from tests.brokers import TUNED, Mosquitto, eventually, free_port
from tests.feeds.test_command import SYMBOLS, flags, live_binance

PAUSE = 0.01


@contextmanager
def started(folder: str, *words: str) -> Iterator[Path]:
    """A command in the background. Yields the file that has all its output."""
    log = Path(folder, f"{words[0]}.log")
    with log.open("w") as out:
        command = [sys.executable, "-m", "streamlabel", *words]
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=out)
    try:
        yield log
    finally:
        process.kill()
        process.wait()


async def delays(url: str, minutes: int) -> dict[str, list[float]]:
    """Seconds from a bar to its first label and to its prediction, for the bars that have both."""
    traffic = Traffic(1, minutes, 1)
    found: dict[str, list[float]] = {"labels": [], "predictions": []}
    async with mqtt.connect(as_broker(url)) as link, asyncio.timeout(600):
        await link.subscribe(["labels/#", "predictions/#"], qos=0)

        async def exchange(topic: str, payload: bytes, kinds: set[str]) -> dict[str, float]:
            took: dict[str, float] = {}
            began = time.perf_counter()
            link.publish(topic, payload)
            link.flush()
            while kinds - took.keys():
                await link.wait(1)
                link.take_answers()
                for message in link.take():
                    took.setdefault(message.topic.partition("/")[0], time.perf_counter() - began)
            return took

        await exchange(*traffic.warm_up[0], {"predictions"})
        await asyncio.sleep(1)
        for message, new_labels in zip(traffic.messages, np.diff(traffic.totals), strict=True):
            await asyncio.sleep(PAUSE)
            link.take()
            took = await exchange(*message, set(found) if new_labels else {"predictions"})
            if new_labels:
                for kind, times in found.items():
                    times.append(took[kind])
    return found


async def apart(folder: str, minutes: int) -> dict[str, list[float]]:
    with ExitStack() as stack:
        url = stack.enter_context(Mosquitto(Path(folder), *TUNED)).url
        serve = "serve", "--broker", url, "--indicators", "standard"
        log = stack.enter_context(started(folder, *serve))
        stack.enter_context(started(folder, "learn", "--broker", url, "--symbols", "S0"))
        await eventually(lambda: "connected to" in log.read_text())
        return await delays(url, minutes)


async def together(folder: str, minutes: int) -> dict[str, list[float]]:
    """A replay with a year between its two bars keeps `run` alive, and we send bars of our own."""
    # Across a jump in seq, the replay sends no clock either.
    Path(folder, "idle.csv").write_text("time,close,seq\n2020-01-01,1,0\n2021-01-01,1,9\n")
    port = free_port()
    with started(folder, "run", "idle.csv", "--speed", "1", "--learn", "--port", str(port)) as log:
        await eventually(lambda: "the broker is at" in log.read_text())
        return await delays(f"mqtt://127.0.0.1:{port}", minutes)


async def start_up(folder: str) -> list[str]:
    async with live_binance() as vendor:
        words = "run", "binance", *SYMBOLS, "--interval", "1s", "--learn", *flags(vendor)
        began = time.perf_counter()
        with started(folder, *words) as log:
            await eventually(lambda: '"catching_up":false' in log.read_text())
            took = time.perf_counter() - began
    work = "`run`, from its start through 4,000 bars of history to a live prediction"
    return [work, "", duration(took), "", f"within 10 s {_verdict(took <= 10)}"]


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


async def measure(minutes: int) -> None:
    rows = []
    for name, side in ("`serve` and `learn` on Mosquitto", apart), ("`run`", together):
        with tempfile.TemporaryDirectory() as folder:
            times = await side(folder, minutes)
        for share in 50, 99:
            label, said = (float(np.percentile(own, share)) for own in times.values())
            cells = duration(label), duration(said), f"{figure(said / label)}x"
            target = f"within 3x {_verdict(said <= 3 * label)}"
            rows.append([f"{name}, idle, p{share}", *cells, target])
    with tempfile.TemporaryDirectory() as folder:
        rows.append(await start_up(folder))
    print(table(("work", "bar to label", "to prediction", "ratio", "target"), rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the bars")
    uvloop.run(measure(300 if parser.parse_args().quick else 3000))
