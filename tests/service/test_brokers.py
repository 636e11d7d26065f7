"""Backlogs, limits on size, and the habits of particular brokers."""

import asyncio
import re

import pytest

import streamlabel as sl
from streamlabel.client.status import statuses
from streamlabel.wire import mqtt
from streamlabel.wire.protocol import Located, ReplyReader, reply_payloads
from tests.brokers import PATIENCE, TUNED, Mosquitto, RabbitMq, eventually
from tests.service.helpers import bar, plain, service, take, whole_log


def flat(symbol, start, stop, **fields):
    return [sl.Bar(symbol=symbol, **bar(n), **fields) for n in range(start, stop)]


async def publish(url, bars, patience=PATIENCE, **settings):
    async with sl.Publisher(sl.BrokerSettings(broker=url, **settings), patience=patience) as sender:
        await sender.send(bars)
        return await sender.flush()


@pytest.mark.parametrize(("count", "size"), [(40, 500_000), (3, 17 * 2**20)])
@pytest.mark.slow
async def test_it_starts_behind_a_backlog_larger_than_its_inbox(tuned, tmp_path, count, size):
    async with service(tuned.url, tmp_path):
        pass
    async with plain(tuned.url) as client:
        for number in range(count):
            await client.send("bars/A", bar(number, padding="x" * size))
    async with (
        asyncio.timeout(PATIENCE),
        service(tuned.url, tmp_path, max_message_bytes=2**25) as running,
    ):
        await eventually(lambda: running.status().counts.bars == count)
        assert len(await whole_log(tuned.url)) == count - 2
        assert running.status().counts.connections == 1


@pytest.mark.parametrize("limit", ["max_packet_size 9000", "message_size_limit 9000"])
async def test_a_label_over_the_limit_blocks_none_and_reaches_subscribers(tmp_path, limit, caplog):
    # The broker takes the bar. Its label is larger, since it is decorated and spelled out.
    features = {"note": "x" * 8800}
    with Mosquitto(tmp_path, limit) as broker:
        async with (
            service(broker.url, tmp_path) as running,
            plain(broker.url, "labels/#") as client,
        ):
            await client.send("bars/A", bar(0, features=features))
            await client.send("bars/A", [bar(n) for n in range(1, 6)])
            labels = await take(4, sl.subscribe(broker.url, offset=0))
            assert [label.features for label in labels] == [features, None, None, None]
            await eventually(lambda: running.status().labels.published == 4)
            await eventually(lambda: {x["offset"] for x in client.items("labels/")} == {1, 2, 3})
            await eventually(lambda: running.status().problem is None)
            assert running.status().counts.connections == 1
    assert "--packet-bytes" in caplog.text


async def test_a_publisher_over_an_unannounced_limit_is_told_the_setting(tmp_path):
    with Mosquitto(tmp_path, "message_size_limit 9000") as broker:
        async with service(broker.url, tmp_path):
            with pytest.raises(sl.DeniedError, match="--packet-bytes"):
                await publish(broker.url, flat("A", 0, 500))
            assert (await publish(broker.url, flat("A", 0, 500), packet_bytes=8000)).counted == 500


def test_a_reply_in_parts_is_whole_or_absent():
    answer = Located(1, {f"S{n}": sl.Reached(n, None, 1.0) for n in range(150)})
    parts = list(reply_payloads(answer, 1000))
    assert max(map(len, parts)) <= 1000
    reader = ReplyReader()
    for lost in range(len(parts)):
        rest = list(reply_payloads(answer, 1000))
        del rest[lost]
        assert not any(reader.read("main", part) for part in rest)
    assert [reader.read("main", part) for part in parts][-1] == answer


async def test_a_broker_that_wants_ids_and_few_filters_at_a_time(tmp_path, monkeypatch):
    sizes = []
    subscribe = mqtt.aiomqtt.Client.subscribe
    monkeypatch.setattr(
        mqtt.aiomqtt.Client,
        "subscribe",
        lambda client, filters: sizes.append(len(filters)) or subscribe(client, filters),
    )
    symbols = [f"S{n}" for n in range(50)]
    with Mosquitto(tmp_path, *TUNED, "allow_zero_length_clientid false") as broker:
        async with service(broker.url, tmp_path, symbols=symbols):
            await publish(broker.url, flat("S49", 0, 5))
            assert len(await whole_log(broker.url, symbols=symbols)) == 3
    assert max(sizes) == 8


def test_it_works_on_a_loop_that_cannot_watch_sockets_like_that_of_windows(mosquitto, tmp_path):
    class Loop(asyncio.SelectorEventLoop):
        add_reader = asyncio.AbstractEventLoop.add_reader
        add_writer = asyncio.AbstractEventLoop.add_writer

    async def main():
        async with service(mosquitto.url, tmp_path):
            await publish(mosquitto.url, flat("A", 0, 500))
            return await whole_log(mosquitto.url)

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert len(runner.run(main())) == 498


async def test_a_stopped_instance_stalls_only_its_own_symbols(mosquitto, tmp_path):
    url = mosquitto.url
    async with service(url, tmp_path, instance="two", symbols="B"):
        pass
    async with service(url, tmp_path, instance="one", symbols="A"), sl.Publisher(url) as sender:
        for start in range(40):
            await sender.send(flat("A", start, start + 1))
        assert (await sender.positions(["A"])).keys() == {"A"}
        with pytest.raises(sl.ServiceError, match="'two' is offline"):
            await publish(url, flat("B", 0, 1), patience=1)
        await sender.send([*flat("A", 40, 41), *flat("B", 0, 5), *flat("C", 0, 2)])
        async with service(url, tmp_path, instance="two", symbols="B"):
            done = await sender.flush()
            assert (done.counted, done.unowned, done.refused) == (46, 2, 0)
            assert len(await whole_log(url, instance="two")) == 3


@pytest.mark.slow
async def test_rabbitmq_which_shows_no_retained_status_to_a_wildcard(tmp_path):
    with RabbitMq(tmp_path / "broker") as broker:
        url = broker.url
        async with (
            service(url, tmp_path, symbols="A"),
            service(url, tmp_path, instance="two", symbols="BRK.B,BTC/USDT"),
        ):
            bars = [*flat("A", 0, 500), *flat("BRK.B", 0, 50), *flat("BTC/USDT", 0, 50)]
            assert (await publish(url, bars)).counted == 600
            found = await statuses(url)
            assert [(s.instance, s.online) for s in found] == [("main", True), ("two", True)]
            async with sl.Publisher(url) as sender:
                assert (await sender.positions(["A", "BRK.B"])).keys() == {"A", "BRK.B"}
            assert len(await whole_log(url)) == 594

            async with plain(url, "streamlabel/main/reply/#") as client:
                from_now = asyncio.create_task(take(1, sl.subscribe(url, symbols="A")))
                await eventually(lambda: client.messages)
            await publish(url, flat("A", 500, 501))
            assert [label.offset for label in await from_now] == [498]
        with pytest.raises(sl.ServiceError, match=re.escape("'main' is offline")):
            await publish(url, flat("A", 501, 502), patience=4)
