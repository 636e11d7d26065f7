"""`subscribe` gives each label once and in order, whatever becomes of the messages."""

import asyncio
import random
import shutil
from collections import deque

import msgspec
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.client.follower import LogFollower
from streamlabel.client.replay import replay
from streamlabel.wire.entries import LoggedMark
from streamlabel.wire.errors import OffsetError
from streamlabel.wire.protocol import Extent, Origin, Span
from tests.brokers import Mosquitto, eventually
from tests.markets import random_bars
from tests.service.helpers import (
    FIXED,
    Served,
    assert_right,
    bar,
    expected_labels,
    plain,
    service,
    take,
    whole_log,
)

CONFIG = sl.Config()
ORIGIN = Origin("run", 0)


def flat(start, stop):
    return pd.DataFrame([bar(n, symbol="A") for n in range(start, stop)]).astype(
        {"time": "datetime64[ns, UTC]"}
    )


@pytest.mark.slow
async def test_100000_bars_through_a_default_mosquitto_to_a_slow_reader(mosquitto, tmp_path):
    bars = random_bars(20, 200, [f"S{n}" for n in range(500)])
    expected = expected_labels(bars, CONFIG)
    async with Served(mosquitto.url, tmp_path):
        labels = sl.subscribe(mosquitto.url, offset=0)
        reading = asyncio.create_task(take(len(expected), labels, pause=0.1, patience=600))
        assert (await replay(bars, mosquitto.url)).counted == 100_000
        assert_right(await reading, expected)


@pytest.mark.slow
async def test_lost_last_labels_are_noticed_without_a_later_one(tmp_path):
    """Under MQTT 3.1.1 this broker confirms, and drops, every label of the symbol `lost`."""
    rules = tmp_path / "acl"
    rules.write_text("topic deny labels/default/lost\ntopic readwrite #\n")
    with Mosquitto(tmp_path, f"acl_file {rules}") as broker:
        async with (
            service(broker.url, tmp_path, protocol="3.1.1"),
            plain(broker.url, "labels/#") as client,
        ):
            labels = sl.subscribe(broker.url, offset=0)
            await client.send("bars/kept", [bar(0), bar(1, 110)])
            assert (await anext(labels)).symbol == "kept"
            await client.send("bars/lost", [bar(0), bar(1, 110)])
            assert [label.symbol for label in await take(1, labels)] == ["lost"]
            assert [label["symbol"] for label in client.items("labels/")] == ["kept"]


@pytest.mark.parametrize("template", ["labels/{name}/{symbol}", "out/packed"])
async def test_filters_by_symbol_and_name(mosquitto, tmp_path, template):
    url, bars = mosquitto.url, random_bars(21, 600, ["A", "BTC/USDT", "C"])
    configs = CONFIG, CONFIG.replace(name="wide.3", profit=3)
    many = ["C", *(f"unknown{n}" for n in range(200))]
    filters = [
        {"symbols": "BTC/USDT"},
        {"name": "wide.3"},
        {"symbols": ["A", "C"], "name": "default"},
        {"symbols": many},
    ]

    def wanted(labels, symbols=("A", "BTC/USDT", "C"), name=None):
        symbols = [symbols] if isinstance(symbols, str) else symbols
        return [x for x in labels if x.symbol in symbols and name in (None, x.name)]

    async with service(url, tmp_path, *configs, labels_topic=template):
        await replay(bars[:300], url)
        readers = [sl.subscribe(url, offset=0, **options) for options in filters]
        firsts = [await anext(reader) for reader in readers]
        await replay(bars, url)
        everything = await whole_log(url)
        for options, first, reader in zip(filters, firsts, readers, strict=True):
            own = wanted(everything, **options)
            assert [first, *await take(len(own) - 1, reader)] == own


async def test_it_starts_now_or_resumes_from_a_saved_offset(mosquitto, tmp_path):
    url = mosquitto.url
    async with service(url, tmp_path), plain(url, "streamlabel/main/reply/#") as client:
        await replay(flat(0, 12), url)
        from_now = asyncio.create_task(take(3, sl.subscribe(url)))
        await eventually(lambda: any(reply["type"] == "span" for reply in client.on("")))
        await replay(flat(12, 20), url)
        assert [label.offset for label in await from_now] == [10, 11, 12]
        last = (await from_now)[-1]
    async with service(url, tmp_path):
        for offset in (13, {last.log: last.offset + 1}):
            rest = await take(None, sl.subscribe(url, offset=offset, follow=False))
            assert [label.offset for label in rest] == list(range(13, 18))


async def test_a_saved_offset_is_refused_by_a_new_state_file(mosquitto, tmp_path):
    url = mosquitto.url
    async with service(url, tmp_path / "old"):
        await replay(flat(0, 12), url)
        following = sl.subscribe(url, offset=9)
        last = await anext(following)
    newcomer = asyncio.create_task(take(3, sl.subscribe(url)))
    await eventually(lambda: mosquitto.log.read_text().count("New client") >= 5)
    async with service(url, tmp_path / "new"):
        await replay(flat(0, 5), url)
        assert [label.offset for label in await newcomer] == [0, 1, 2]
        with pytest.raises(OffsetError, match="beyond the log"):
            await take(1, sl.subscribe(url, offset=10))
        await replay(flat(0, 50), url)
        for labels in (following, sl.subscribe(url, offset={last.log: 10})):
            with pytest.raises(OffsetError, match=f"{last.log} has been replaced"):
                await take(1, labels)


async def test_a_restored_backup_is_an_error_for_whoever_had_read_further(mosquitto, tmp_path):
    url, state, backup = mosquitto.url, tmp_path / "state.db", tmp_path / "backup.db"
    async with service(url, tmp_path):
        await replay(flat(0, 7), url)
    shutil.copy(state, backup)
    async with service(url, tmp_path):
        await replay(flat(0, 12), url)
        following = sl.subscribe(url, offset=9)
        last = await anext(following)
    shutil.copy(backup, state)
    async with service(url, tmp_path):
        with pytest.raises(OffsetError, match="restored from an older copy"):
            await take(1, sl.subscribe(url, offset={last.log: 10}))
        await replay(flat(7, 50), url)
        with pytest.raises(OffsetError, match="gone back from offset 10 to 5"):
            await take(1, following)


@pytest.mark.slow
async def test_a_filtered_reader_gets_past_the_labels_of_others(mosquitto, tmp_path):
    url, reached = mosquitto.url, {}
    async with service(url, tmp_path, retention_mb=0.001) as running:
        await replay(flat(0, 3).assign(symbol="rare"), url)
        labels = sl.subscribe(url, offset=0, symbols="rare", reached=reached)
        log = (await anext(labels)).log
        waiting = asyncio.create_task(take(1, labels))
        for end in range(100, 2001, 100):
            await replay(flat(end - 100, end), url)
            await eventually(lambda: reached.get(log) == running.status().end)
            if running.status().labels.first > 1:
                break
        waiting.cancel()
        await asyncio.gather(waiting, return_exceptions=True)
        await replay(flat(3, 4).assign(symbol="rare"), url)
        assert running.status().labels.first > 1
        assert len(await take(1, sl.subscribe(url, offset=reached, symbols="rare"))) == 1


@pytest.mark.slow
async def test_expired_labels_are_an_error_unless_the_earliest_will_do(mosquitto, tmp_path):
    url = mosquitto.url
    async with service(url, tmp_path, retention_mb=0.00001) as running:
        await replay(flat(0, 4500), url)
        await replay(flat(0, 5002), url)
        await eventually(lambda: running.status().labels.first > 4000)
        with pytest.raises(OffsetError, match="offset 0 has expired"):
            await whole_log(url)
        kept = await take(None, sl.subscribe(url, offset="earliest", follow=False))
        assert [x.offset for x in kept] == list(range(running.status().labels.first, 5000))


async def test_stray_messages_on_our_topics_are_ignored(mosquitto, tmp_path):
    url = mosquitto.url
    async with service(url, tmp_path), plain(url) as client:
        await replay(flat(0, 3), url)
        labels = sl.subscribe(url, offset=0)
        await anext(labels)
        for topic in ("labels/default/A", "streamlabel/main/request", "streamlabel/x/status"):
            for payload in (b"{", b"[]", b'[{"offset": 1}]', b'{"type": "fetch", "client": "#"}'):
                await client.send(topic, payload)
        await replay(flat(0, 4), url)
        assert [label.offset for label in await take(1, labels)] == [1]


async def test_no_message_exceeds_the_limit_that_the_broker_announces(tmp_path):
    with Mosquitto(tmp_path, "max_packet_size 9000") as broker:
        async with service(broker.url, tmp_path, FIXED, labels_topic="labels") as running:
            await replay(flat(0, 1002), broker.url)
            assert len(await whole_log(broker.url)) == 1000
            await eventually(lambda: running.status().labels.published == 1000)
            assert running.status().counts.connections == 1


@pytest.mark.parametrize("offset", [-1, "latest", 1.5, {"main.0": "3"}])
def test_an_impossible_offset_is_refused_at_once(offset):
    with pytest.raises(sl.ConfigError, match="offset"):
        sl.subscribe(offset=offset)


@pytest.mark.parametrize("seed", range(30))
def test_the_follower_mends_any_loss_repeat_and_disorder(seed, monkeypatch):
    monkeypatch.setattr("streamlabel.client.follower.MAX_EARLY", 20)
    rng, ready, log, travelling = random.Random(seed), deque(), [], []
    follower = LogFollower("log", 0, ready, filtered=False)
    for tick in range(4000):
        now = tick / 10
        if len(log) < 500:
            fresh = [LoggedMark("A", 0, offset=len(log) + n) for n in range(rng.randint(0, 9))]
            log += fresh
            travelling.append((follower.on_live, fresh))
        if tick % 10 == 0:
            travelling.append((follower.on_extent, Extent("log", 0, len(log), 0, 0, 0, ORIGIN)))
        if follower.should_ask(now):
            stop = min(follower.next + 30, len(log))
            span = Span("log", follower.next, stop, 0, len(log), ORIGIN, True, msgspec.Raw())
            travelling.append((follower.on_span, span, log[span.start : stop]))
        rng.shuffle(travelling)
        while travelling and rng.random() < 0.7:
            deliver, *message = travelling.pop()
            for _ in range(rng.choice([0, 1, 1, 2])):
                deliver(*message, now)
    assert list(ready) == log
