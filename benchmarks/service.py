"""The durable service beside the plain one, on one tuned Mosquitto and the same messages.

Every run's labels are checked against `sl.label`. Time runs from the first publish until a
subscriber has the last label. The state file is in the temporary folder. With TMPDIR=/dev/shm a
sync costs nothing, which shows how much of each figure is the disk's.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import psutil
import uvloop

import streamlabel as sl
from benchmarks.tables import duration, figure, table, verdict
from streamlabel.wire import mqtt
from streamlabel.wire.broker import as_broker
from streamlabel.wire.transport import Link
from tests.brokers import TUNED, Mosquitto, eventually

BY_SYMBOL, PACKED = "labels/{name}/{symbol}", "labels/{name}"
WARM_UP = 32
SIDES = ("plain", "ours")


class Traffic:
    """Minute bars of several symbols, as messages, and the labels that they must give."""

    def __init__(self, symbols: int, minutes: int, per_message: int, seed: int = 0) -> None:
        rng, shape = np.random.default_rng(seed), (WARM_UP + minutes, symbols)
        close = 100 * np.exp(np.cumsum(0.001 * rng.standard_t(4, shape), axis=0))
        first = np.vstack([close[:1], close[:-1]])
        prices = {
            "open": first,
            "high": np.maximum(first, close) * (1 + rng.exponential(0.0003, shape)),
            "low": np.minimum(first, close) * (1 - rng.exponential(0.0003, shape)),
            "close": close,
        }
        stamps = pd.date_range("2024-01-01", periods=shape[0], freq="min", tz="UTC")
        bars = pd.DataFrame({name: values.ravel().round(4) for name, values in prices.items()})
        bars["symbol"] = np.tile([f"S{n}" for n in range(symbols)], shape[0])
        bars["time"] = stamps.repeat(symbols)
        self.labels = sl.label(bars).astype({"symbol": str})
        ends = self.labels["end"].value_counts().reindex(stamps, fill_value=0).cumsum().tolist()
        #: How many labels there are after the warm-up, and after each later minute.
        self.totals: list[int] = ends[WARM_UP - 1 :]
        texts = np.repeat(stamps.strftime("%Y-%m-%dT%H:%M:%SZ"), symbols)
        rows = bars.assign(time=texts).to_dict("records")
        self.warm_up = _messages(rows[: WARM_UP * symbols], 1000)
        self.messages = _messages(rows[WARM_UP * symbols :], per_message)
        self.bars = minutes * symbols

    def check(self, payloads: list[bytes]) -> None:
        found = pd.DataFrame([label for text in payloads for label in msgspec.json.decode(text)])
        found["start"] = pd.to_datetime(found["start"])
        found = found.sort_values(["symbol", "start"], ignore_index=True)
        wanted = self.labels.sort_values(["symbol", "start"], ignore_index=True)
        same = all(found[c].tolist() == wanted[c].tolist() for c in ("start", "bars", "label"))
        if not (same and np.allclose(found["ret"], wanted["ret"], rtol=1e-9, atol=1e-12)):
            raise SystemExit("the labels differ from those of sl.label")


def _messages(rows: list[dict], size: int) -> list[tuple[str, bytes]]:
    return [
        (
            f"bars/{rows[n]['symbol']}",
            msgspec.json.encode(rows[n : n + size] if size > 1 else rows[n]),
        )
        for n in range(0, len(rows), size)
    ]


@dataclass
class Run:
    """One service process, warmed up, and a connection that sends bars and receives labels."""

    link: Link
    process: psutil.Process
    payloads: list[bytes]
    received: int = 0

    async def exchange(self, messages: list[tuple[str, bytes]], total: int) -> float:
        """Seconds from sending the messages until there have been `total` labels in all."""
        began = time.perf_counter()
        for start in range(0, len(messages), 200):
            for topic, payload in messages[start : start + 200]:
                self.link.publish(topic, payload)
            self.link.flush()
            if start + 200 < len(messages):
                await self._receive(0)
        async with asyncio.timeout(600):
            while self.received < total:
                await self._receive(1)
        return time.perf_counter() - began

    async def _receive(self, timeout: float) -> None:
        await self.link.wait(timeout)
        self.link.take_answers()
        for message in self.link.take():
            self.payloads.append(message.payload)
            self.received += message.payload.count(b"{")

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@asynccontextmanager
async def started(side: str, traffic: Traffic, template: str) -> AsyncIterator[Run]:
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name), *TUNED) as broker:
        words = ["benchmarks.plain_service", str(broker.port), template]
        if side == "ours":
            words = ["streamlabel", "serve", "--broker", broker.url, "--labels-topic", template]
            words += ["--state", f"{name}/state.db"]
        log = Path(name, "log")
        with log.open("w") as errors:
            process = subprocess.Popen([sys.executable, "-m", *words], stderr=errors)
        try:
            await eventually(lambda: "connected to" in log.read_text())
            async with mqtt.connect(as_broker(broker.url)) as link:
                await link.subscribe(["labels/#"], qos=0)
                run = Run(link, psutil.Process(process.pid), [])
                await run.exchange(traffic.warm_up, traffic.totals[0])
                yield run
                traffic.check(run.payloads)
        finally:
            process.kill()
            process.wait()


async def throughput(
    work: str, traffic: Traffic, template: str, rounds: int, target: int
) -> list[str]:
    seconds, cpu = dict.fromkeys(SIDES, np.inf), dict.fromkeys(SIDES, np.inf)
    for side in SIDES * rounds:
        async with started(side, traffic, template) as run:
            before = run.cpu_seconds
            took = await run.exchange(traffic.messages, traffic.totals[-1])
            seconds[side] = min(seconds[side], took)
            cpu[side] = min(cpu[side], run.cpu_seconds - before)
    cells = [
        f"{traffic.bars / seconds[s]:,.0f} bars/s ({duration(cpu[s] / traffic.bars)} CPU a bar)"
        for s in SIDES
    ]
    ratio = seconds["plain"] / seconds["ours"]
    return [work, *cells, f"{figure(ratio)}x", verdict(ratio, target)]


async def by_minute(traffic: Traffic, template: str, pause: float) -> dict[str, list[float]]:
    """For each minute that resolves labels, the time to its last. The sides take turns."""
    step = len(traffic.messages) // (len(traffic.totals) - 1)
    times: dict[str, list[float]] = {side: [] for side in SIDES}
    async with (
        started("plain", traffic, template) as plain,
        started("ours", traffic, template) as ours,
    ):
        for minute, total in enumerate(traffic.totals[1:]):
            for side, run in zip(SIDES, (plain, ours), strict=True):
                await asyncio.sleep(pause)
                resolves = total > run.received
                took = await run.exchange(traffic.messages[minute * step :][:step], total)
                times[side] += [took] * resolves
    return times


async def latency(minutes: int) -> list[list[str]]:
    times = await by_minute(Traffic(1, minutes, 1), BY_SYMBOL, 0.004)
    rows = []
    for share in (50, 99):
        plain, ours = (float(np.percentile(times[side], share)) for side in SIDES)
        target = f"within 1.5x {'met' if ours <= 1.5 * plain else '**missed**'}"
        cells = duration(plain), duration(ours), f"{figure(ours / plain)}x the time"
        rows.append([f"idle bar to label, p{share}", *cells, target])
    return rows


async def burst(symbols: int, template: str) -> list[str]:
    times = await by_minute(Traffic(symbols, 9, min(symbols, 1000)), template, 0.5)
    plain, ours = (float(np.median(times[side])) for side in SIDES)
    work = f"{symbols:,}-symbol burst to its last label, labels on `{template}`, median"
    return [work, duration(plain), duration(ours), f"{figure(plain / ours)}x", ""]


def disk_sync() -> str:
    with tempfile.TemporaryFile() as file:
        times = []
        for _ in range(300):
            time.sleep(0.002)
            began = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    middle, worst = (duration(float(np.percentile(times, share))) for share in (50, 99))
    return f"One write and sync of this disk takes {middle} (p50) and {worst} (p99)."


async def measure(quick: bool, only: list[str]) -> None:
    shrink, rounds = (10, 1) if quick else (1, 3)
    rows = []
    if "single" in only:
        traffic = Traffic(100, 400 // shrink, 1)
        rows.append(
            await throughput("one bar a message, 100 symbols", traffic, BY_SYMBOL, rounds, 4)
        )
    if "arrays" in only:
        for symbols, template in ((1, BY_SYMBOL), (1000, BY_SYMBOL), (1000, PACKED)):
            traffic = Traffic(symbols, 300_000 // shrink // symbols, 1000)
            work = f"1,000 bars a message, {symbols:,} symbol{'s' * (symbols > 1)}, `{template}`"
            rows.append(await throughput(work, traffic, template, rounds, 3))
    if "latency" in only:
        rows += await latency(4000 // shrink)
    if "burst" in only:
        rows += [await burst(10_000 // shrink, template) for template in (PACKED, BY_SYMBOL)]
    print(table(("work", "plain service", "ours, durable", "ratio", "target"), rows))
    print(disk_sync(), end="\n\n")


if __name__ == "__main__":
    parts = ["single", "arrays", "latency", "burst"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    uvloop.run(measure(args.quick, args.only))
