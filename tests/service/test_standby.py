"""Standbys, as processes of their own, with a real broker and the real Litestream."""

import asyncio
import os
import shutil
import signal
import time
from contextlib import AsyncExitStack, closing, suppress
from itertools import pairwise

import aiohttp
import psutil
import pytest

import streamlabel as sl
from streamlabel.service.replica import Replica
from streamlabel.service.storage.store import Store
from streamlabel.wire.errors import RestoredError
from tests.brokers import PATIENCE, eventually, free_port, program
from tests.markets import random_bars
from tests.service.helpers import (
    Served,
    assert_right,
    expected_labels,
    plain,
    service,
    streamlabel,
    take,
    whole_log,
)

pytestmark = pytest.mark.slow

# They have no `seq`, so a bar that a takeover lost would change labels unnoticed.
BARS = random_bars(5, size=600, symbols=["A", "B"]).drop(columns="side")
BARS = BARS.sort_values("time", kind="stable")
EXPECTED = expected_labels(BARS, sl.Config())


@pytest.fixture
def replica(tmp_path):
    program("litestream")
    return tmp_path / "replica"


@pytest.fixture
async def launch(tuned, tmp_path):
    """Starts `serve` on a machine, which is a folder."""
    async with AsyncExitStack() as stack:

        def launch(machine, *flags):
            (tmp_path / machine).mkdir(exist_ok=True)
            served = Served(tuned.url, tmp_path / machine, *flags)
            served.log = tmp_path / f"{time.monotonic_ns()}.log"
            served.log.touch()
            served.launch()
            stack.push_async_exit(served)
            return served

        yield launch


async def says(served, text):
    await eventually(lambda: text in served.output or served.process.poll() is not None)
    assert text in served.output
    return served


async def ends(served):
    return await asyncio.to_thread(served.process.wait, PATIENCE)


def signal_machine(served, number):
    for process in [*psutil.Process(served.process.pid).children(recursive=True), served.process]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


async def health(port):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/health") as answer:
        return answer.status, await answer.text()


async def feed(url, bars):
    """One symbol through a `Publisher`, and the other as any MQTT client would send it."""
    async with sl.Publisher(url) as publisher, plain(url) as client:
        for row in bars.assign(time=bars["time"].map(str)).to_dict("records"):
            if row["symbol"] == "A":
                await publisher.send([sl.Bar(**row)])
            else:
                await client.send("bars/B", row)
            await asyncio.sleep(0.005)


async def through(url, failure):
    """Feeds all bars, fails a third of the way, and checks what a subscriber got meanwhile."""
    labels, arrivals = [], []
    feeding = asyncio.create_task(feed(url, BARS))
    try:
        async with asyncio.timeout(PATIENCE):
            async for label in sl.subscribe(url, offset="earliest"):
                labels.append(label)
                arrivals.append(time.monotonic())
                if len(labels) == len(EXPECTED) // 3:
                    failure()
                if len(labels) == len(EXPECTED):
                    break
            await feeding
    finally:
        feeding.cancel()
    print(f"no labels for {max(b - a for a, b in pairwise(arrivals)):.1f} s")
    assert_right(labels, EXPECTED)
    assert await whole_log(url) == labels


async def test_one_of_two_standbys_replaces_a_machine_that_is_lost(launch, tuned, replica):
    primary = await says(launch("one", "--replica", replica), "connected to")
    standbys = [launch(name, "--replica", replica, "--standby") for name in ("two", "three")]
    for standby in standbys:
        await says(standby, "standing by")

    def lose_machine():
        signal_machine(primary, signal.SIGKILL)
        shutil.rmtree(primary.state.parent)

    await through(tuned.url, lose_machine)
    assert sorted("taking over" in standby.output for standby in standbys) == [False, True]
    assert [standby.process.poll() for standby in standbys] == [None, None]


async def test_a_primary_that_wakes_up_is_silent_and_can_come_back(launch, tuned, replica):
    flags = "--replica", replica
    primary = await says(launch("one", *flags), "connected to")
    standby = await says(launch("two", *flags, "--standby"), "standing by")
    try:
        await through(tuned.url, lambda: signal_machine(primary, signal.SIGSTOP))
        # With its successor gone too, only the replica can tell it that its state is old.
        litestream = psutil.Process(standby.process.pid).children()
        await standby.kill()
        assert not psutil.wait_procs(litestream, timeout=PATIENCE)[1]
        async with plain(tuned.url, "labels/#", "streamlabel/main/status") as client:
            signal_machine(primary, signal.SIGCONT)
            assert await ends(primary) == 1
    finally:
        if primary.process.poll() is None:
            signal_machine(primary, signal.SIGKILL)
    assert "another service has taken over" in primary.output
    assert not client.on("labels/")
    assert not any(status["online"] for status in client.on("streamlabel/"))

    await says(launch("one", *flags), "connected to")
    assert_right(await whole_log(tuned.url), EXPECTED)


async def test_a_standby_outwaits_a_broker_restart_and_follows_a_clean_stop(launch, tuned):
    port = free_port()
    primary = await says(launch("one"), "connected to")
    standby = await says(launch("one", "--standby", "--metrics-port", port), "standing by")
    # No lock holds this one back, but only the name.
    elsewhere = await says(launch("two", "--standby"), "standing by")
    await sl.replay(BARS[:300], tuned.url)
    tuned.kill()
    await says(standby, "trying again")
    assert (await health(port))[0] == 503
    await asyncio.sleep(7)
    tuned.start()
    await eventually(lambda: primary.output.count("connected to") == 2)
    await asyncio.sleep(7)
    assert await health(port) == (200, "standing by\n")
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as answer:
        assert answer.status == 200 and "streamlabel_healthy 1.0" in await answer.text()
    assert await elsewhere.stop() == 0
    assert "taking over" not in standby.output + elsewhere.output

    assert await primary.stop() == 0
    await sl.replay(BARS[300:], tuned.url)
    assert_right(await whole_log(tuned.url), EXPECTED)
    assert await health(port) == (200, "ok\n")


async def test_nothing_is_published_that_the_replica_lacks(launch, tuned, replica):
    port = free_port()
    primary = await says(launch("one", "--replica", replica, "--metrics-port", port), "connected")
    (litestream,) = psutil.Process(primary.process.pid).children()
    async with plain(tuned.url, "labels/#") as client:
        litestream.suspend()
        try:
            replay = asyncio.create_task(sl.replay(BARS, tuned.url))
            await says(primary, "cannot write the replica")
            assert (await health(port))[0] == 503
            assert not client.messages and not replay.done()
        finally:
            litestream.resume()
        await replay
    assert_right(await whole_log(tuned.url), EXPECTED)


async def test_a_replica_that_was_left_behind_reuses_no_offset(launch, tuned, replica, tmp_path):
    primary = await says(launch("one", "--replica", replica), "connected to")
    await sl.replay(BARS[:300], tuned.url)
    assert await primary.stop() == 0
    async with service(tuned.url, tmp_path / "one", sl.Config()):
        await sl.replay(BARS[300:], tuned.url)
        last = (await whole_log(tuned.url))[-1]

    await says(launch("two", "--replica", replica), "connected to")
    with pytest.raises(RestoredError):
        await take(1, sl.subscribe(tuned.url, offset={last.log: last.offset + 1}))
    await sl.replay(BARS, tuned.url)
    assert_right(await whole_log(tuned.url), EXPECTED)


async def test_a_standby_without_the_state_does_not_start_afresh(launch, tuned, tmp_path):
    async with service(tuned.url, tmp_path, sl.Config()):
        await sl.replay(BARS, tuned.url)
        standby = await says(launch("two", "--standby"), "standing by")
    assert await ends(standby) == 1
    assert "does not hold the log" in standby.output


def test_a_replica_is_whole_after_commits_that_fill_the_write_ahead_log(replica, tmp_path):
    first, second = (Replica(str(replica), "main", tmp_path / name) for name in "ab")
    first.catch_up(0)
    with closing(Store(tmp_path / "a")) as store, first.replicating(store):
        for number in range(6):
            for size in (5_000_000 * (number % 2), 1000):
                with store.transaction():
                    store.append_journal(os.urandom(size))
            first.sync(number)
        second.catch_up(0)
        with closing(Store(tmp_path / "b")) as copy:
            assert list(copy.journal(bytes)) == list(store.journal(bytes))


def test_a_replica_needs_litestream(tmp_path):
    done = streamlabel("serve", "--replica", "copy", cwd=tmp_path, env=os.environ | {"PATH": ""})
    assert done.returncode and "needs the program litestream" in done.stderr
