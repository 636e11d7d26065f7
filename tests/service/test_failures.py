"""Real processes and brokers that die, disks that fill up, publishes that are denied."""

import asyncio
import os
import random
import resource
import signal
import urllib.error
import urllib.request

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.client.status import statuses
from streamlabel.service.storage.reader import StateReader
from streamlabel.wire.errors import DeniedError, ServiceError
from tests.brokers import PATIENCE, TUNED, Mosquitto, Nats, eventually, free_port
from tests.markets import as_frame, assert_identical, by_start, random_bars
from tests.service.helpers import (
    Served,
    assert_right,
    bar,
    expected_labels,
    plain,
    service,
    take,
    whole_log,
)
from tests.service.offline import records
from tests.service.proxy import Proxy

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("STREAMLABEL_TEST_KILLS", 4))
CONFIG = sl.Config()


def logged(path):
    with StateReader(path) as state:
        return state.log.end


def health(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health") as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def in_slices(bars, count):
    step = -(-len(bars) // count)
    return [bars[start : start + step] for start in range(0, len(bars), step)]


async def test_kill_9_among_clocks(mosquitto, tmp_path):
    bars = random_bars(5, 40 * KILLS, "ABC")
    expected = expected_labels(bars, sl.Config(horizon="3h", min_periods=3))
    rng = random.Random(2)
    async with Served(mosquitto.url, tmp_path, "--horizon", "3h", "--min-periods", 3) as served:
        async with sl.Publisher(mosquitto.url) as publisher:
            for some in in_slices(bars, KILLS):
                for record in records(some):
                    before = pd.Timestamp(record["time"]).value - 1
                    await publisher.advance(before, record["symbol"])
                    await publisher.send([sl.Bar(**record)])
                await asyncio.sleep(rng.uniform(0, 0.01))
                await served.kill()
                await served.start()
            assert (await publisher.flush()).counted == len(bars)
        assert_right(await whole_log(mosquitto.url), expected)
    assert "does not lead" not in served.output


@pytest.mark.parametrize("kind", ["mosquitto", "nats"])
async def test_kill_9_during_a_replay(kind, tmp_path):
    rng, bars = random.Random(1), random_bars(12, 600 * KILLS, [f"S{n}" for n in range(20)])
    bars["time"] -= bars["time"].max() - bars["time"].min()
    expected = expected_labels(bars, CONFIG)
    with {"mosquitto": Mosquitto, "nats": Nats}[kind](tmp_path / "broker") as broker:
        async with Served(broker.url, tmp_path) as served:
            reading = asyncio.create_task(
                take(len(expected), sl.subscribe(broker.url, offset=0), patience=None)
            )
            interrupted = 0
            for some in in_slices(bars, KILLS):
                before = logged(served.state)
                sending = asyncio.create_task(replay(some, broker.url, patience=None))
                await eventually(lambda before=before: logged(served.state) > before)
                await asyncio.sleep(rng.uniform(0, 0.02))
                interrupted += not sending.done()
                await served.kill()
                await served.start()
                assert (await sending).counted == len(some)
            assert_right(await asyncio.wait_for(reading, 120), expected)
    assert interrupted > KILLS / 2


@pytest.mark.parametrize("kind", ["mosquitto", "nats"])
async def test_kill_9_between_plain_clients(kind, tmp_path):
    """Only our acknowledgements and the broker's redelivery stand between a crash and a loss."""
    rng, bars = random.Random(2), random_bars(13, 60 * KILLS, [f"S{n}" for n in range(10)])
    expected = expected_labels(bars, CONFIG)
    broker = Nats(tmp_path, ack_wait=1) if kind == "nats" else Mosquitto(tmp_path, *TUNED)
    with broker:
        async with (
            Served(broker.url, tmp_path, "--redelivery-wait", 3) as served,
            plain(broker.url, "labels/#", "streamlabel/main/refused") as client,
        ):

            async def send(rows):
                for row in rows:
                    await client.send(f"bars/{row['symbol']}", row)

            for some in in_slices(bars, KILLS):
                before = logged(served.state)
                sending = asyncio.create_task(send(records(some)))
                await eventually(lambda before=before: logged(served.state) > before)
                await asyncio.sleep(rng.uniform(0, 0.02))
                await served.kill()
                await served.start()
                await sending
            await eventually(
                lambda: len({x["id"] for x in client.items("labels/")}) >= len(expected)
            )
            # NATS may resend a bar just as we acknowledge it, under a new number: that is refused.
            assert kind == "nats" or not client.on("streamlabel/")
            assert_right(await whole_log(broker.url), expected)
            first = {}
            assert all(first.setdefault(x["id"], x) == x for x in client.items("labels/"))


@pytest.mark.parametrize("kind", ["mosquitto", "nats"])
async def test_a_broker_that_starts_late_and_is_killed_again_and_again(kind, tmp_path):
    bars, broker = (
        random_bars(14, 1500, "ABCDEFGH"),
        {"mosquitto": Mosquitto, "nats": Nats}[kind](tmp_path / "broker"),
    )
    expected, served = expected_labels(bars, CONFIG), Served(broker.url, tmp_path)
    served.launch()
    try:
        reading = asyncio.create_task(take(len(expected), sl.subscribe(broker.url)))
        await eventually(lambda: "trying again" in served.output)
        with broker:
            for some in in_slices(bars, 3):
                before = logged(served.state)
                sending = asyncio.create_task(replay(some, broker.url))
                await eventually(lambda before=before: logged(served.state) > before)
                broker.kill()
                await asyncio.to_thread(broker.start)
                assert (await sending).counted == len(some)
            assert_right(await reading, expected)
            # The last kill can come after the last label, and a new broker retains no status.
            async with asyncio.timeout(PATIENCE):
                while not (found := await statuses(broker.url)):
                    await asyncio.sleep(0.1)
    finally:
        await served.kill()
    (status,) = found
    assert status.counts.connections >= 2
    assert kind == "nats" or status.counts.sessions_lost >= 1


async def test_connections_that_go_silent_and_are_cut(mosquitto, tmp_path):
    bars = random_bars(15, 2000, "ABCDEFGH")
    expected = expected_labels(bars, CONFIG)
    async with Proxy(mosquitto) as proxy, service(proxy.url, tmp_path, CONFIG) as running:
        reading = asyncio.create_task(take(len(expected), sl.subscribe(proxy.url, offset=0)))
        for some in in_slices(bars, 3):
            before = running.status().end
            sending = asyncio.create_task(replay(some, proxy.url))
            await eventually(lambda before=before: running.status().end > before)
            await proxy.cut(after=0.2)
            assert (await sending).counted == len(some)
        assert_right(await reading, expected)
        await eventually(lambda: running.status().counts.connections == 4)


async def test_a_full_disk_stops_the_service_until_there_is_room(mosquitto, tmp_path):
    bars, port = random_bars(16, 5000), free_port()
    expected, url = expected_labels(bars, CONFIG), mosquitto.url
    async with (
        Served(url, tmp_path, "--metrics-port", port) as served,
        plain(url, "labels/#") as client,
    ):
        await replay(bars[:500], url)
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (2**18, unlimited))
        sending = asyncio.create_task(replay(bars, url))
        await eventually(lambda: health(port)[0] == 503)
        assert (
            "cannot write" in health(port)[1] and "cannot write" in (await statuses(url))[0].problem
        )
        assert not sending.done()
        assert max(label["offset"] for label in client.items("labels/")) < logged(served.state)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert (await sending).counted == len(bars) - 500
        assert_right(await whole_log(url), expected)
        await eventually(lambda: health(port) == (200, "ok\n"))
    assert served.output.count("cannot write") == 1


async def test_denied_labels_are_kept_and_published_once_allowed(tmp_path):
    bars, rules = random_bars(17), tmp_path / "acl"
    expected = expected_labels(bars, CONFIG)
    rules.write_text("topic readwrite bars/#\ntopic readwrite streamlabel/#\ntopic read labels/#\n")
    with Mosquitto(tmp_path, f"acl_file {rules}") as broker:
        async with plain(broker.url, "labels/#") as client:
            async with service(broker.url, tmp_path, CONFIG) as running:
                await replay(bars, broker.url)
                problem = await eventually(lambda: running.status().problem)
                assert "labels/default/" in problem and "Not authorized" in problem
            async with service(broker.url, tmp_path, CONFIG) as running:
                await eventually(lambda: running.status().counts.publishes_denied)
                assert running.status().labels.published == 0 and not client.messages
                rules.write_text("topic readwrite #\n")
                broker.reload()
                await eventually(lambda: running.status().labels.published == len(expected))
                assert running.status().problem is None
            await eventually(
                lambda: len({x["id"] for x in client.items("labels/")}) == len(expected)
            )


async def test_a_replay_waits_for_the_labels_to_be_published(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlabel.service.storage.outbox.MAX_UNDER_WAY", 50)
    bars = random_bars(24, 40, [f"S{n}" for n in range(200)]).drop(columns="side")
    with Mosquitto(tmp_path, "max_inflight_messages 1") as broker:
        async with service(broker.url, tmp_path) as running:
            await replay(bars, broker.url)
            log = running.status().labels
    assert log.end > 7000 and log.end - log.published <= 100


async def test_denied_bars_are_an_error_for_their_publisher(tmp_path):
    rules = tmp_path / "acl"
    rules.write_text("topic read #\ntopic readwrite streamlabel/#\n")
    with Mosquitto(tmp_path, f"acl_file {rules}") as broker:
        async with service(broker.url, tmp_path):
            with pytest.raises(DeniedError, match="Not authorized"):
                await replay(random_bars(18), broker.url)


async def test_sigterm_under_load_publishes_all_that_was_committed(tuned, tmp_path):
    bars = random_bars(19, 200, [f"S{n}" for n in range(100)])
    async with Served(tuned.url, tmp_path) as served, plain(tuned.url, "labels/#") as client:
        sending = asyncio.create_task(replay(bars, tuned.url))
        await eventually(lambda: logged(served.state))
        assert await served.stop(signal.SIGTERM) == 0
        (status,) = await statuses(tuned.url)
        assert (status.online, status.problem) == (False, "stopped")
        assert status.labels.published == logged(served.state)
        await served.start()
        await sending
        expected = expected_labels(bars, CONFIG)
        await eventually(
            lambda: sum(m.payload.count(b"{") for m in client.messages) >= len(expected)
        )
        assert sorted(x["offset"] for x in client.items("labels/")) == list(range(len(expected)))
        labels = await whole_log(tuned.url)
        assert_identical(by_start(as_frame(labels)), expected)
        await served.kill()
        (will,) = await statuses(tuned.url)
    assert not will.online and "lost" in will.problem


async def test_a_second_service_of_the_same_name_is_turned_away(mosquitto, tmp_path):
    async with service(mosquitto.url, tmp_path) as first:
        with pytest.raises(ServiceError, match="another service is running as 'main'"):
            async with service(mosquitto.url, tmp_path / "other"):
                pass
        assert (first.status().counts.connections, first.status().problem) == (1, None)


async def test_a_retained_bar_does_not_count_when_we_subscribe(any_url, tmp_path):
    async with plain(any_url) as client:
        await client.send("bars/A", bar(5), retain=True)
        async with service(any_url, tmp_path) as running:
            await client.send("bars/A", [bar(0), bar(1)])
            await eventually(lambda: running.status().counts.bars >= 2)
            assert (running.status().counts.bars, running.status().counts.refused) == (2, 0)


async def test_a_flood_of_bad_input_is_counted_but_not_echoed(tuned, tmp_path, caplog):
    async with (
        service(tuned.url, tmp_path) as running,
        plain(tuned.url, "streamlabel/+/refused") as client,
    ):
        for _ in range(1500):
            await client.send("bars/A", b"nonsense")
        await client.send("bars/A", [bar(0), bar(1, 110)])
        await eventually(lambda: sum(refusal["count"] for refusal in client.on("")) == 1500)
        await eventually(lambda: running.status().end == 1)
    assert client.on("")[0]["topic"] == "bars/A" and "not JSON" in client.on("")[0]["reasons"][0]
    assert len(client.messages) < 1000 and len(caplog.records) < 25
