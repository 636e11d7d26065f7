"""examples/kafka_bridge.py, against librdkafka's mock cluster, which this process holds."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import streamlabel as sl
from tests.brokers import PATIENCE, eventually
from tests.markets import random_bars
from tests.service.helpers import assert_right, expected_labels, service
from tests.service.offline import records

EXAMPLE = Path(__file__).parents[2] / "examples/kafka_bridge.py"
BARS = random_bars(5, 300, "ABC").drop(columns="side")
CONFIG = sl.Config()
NO_BARS = [b"{", None, b'{"symbol": "A"}', b" " * 200_000]


@contextmanager
def bridge(folder, url):
    """Ends it by kill -9."""
    with (folder / "bridge.log").open("w") as log:
        words = [sys.executable, EXAMPLE, "kafka.json", url]
        process = subprocess.Popen(words, cwd=folder, stderr=log)

    def output():
        text = (folder / "bridge.log").read_text()
        assert process.poll() is None, text
        return text

    try:
        yield output
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
async def test_the_bridge_loses_nothing_when_it_is_killed(mosquitto, tmp_path):
    producer = Producer({"test.mock.num.brokers": 3, "enable.idempotence": True})
    partitions = {}
    for topic in "bars", "labels":
        cluster = producer.list_topics(topic, PATIENCE)
        partitions[topic] = [TopicPartition(topic, n, 0) for n in cluster.topics[topic].partitions]
    servers = ",".join(f"{each.host}:{each.port}" for each in cluster.brokers.values())
    kafka = {"bootstrap.servers": servers, "session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
    (tmp_path / "kafka.json").write_text(json.dumps(kafka))
    # It joins no group, so it only reads the bridge's offsets.
    reader = Consumer(kafka | {"group.id": "streamlabel", "enable.auto.commit": False})
    reader.assign(partitions["labels"])
    expected = expected_labels(BARS, CONFIG)
    labels = {}

    def produce(bars):
        for bar in records(bars):
            bar["time"] = pd.Timestamp(bar["time"]).value // 10**6
            producer.produce("bars", json.dumps(bar), key=bar["symbol"])
        assert producer.flush(PATIENCE) == 0

    def committed():
        return sum(max(each.offset, 0) for each in reader.committed(partitions["bars"], PATIENCE))

    def has_all_labels():
        for message in reader.consume(1000, 0):
            label = json.loads(message.value())
            assert message.key().decode() == label["symbol"]
            assert labels.setdefault(label["offset"], label) == label
        return len(labels) >= len(expected)

    async def until(condition):
        await eventually(lambda: output() is not None and condition())

    for junk in NO_BARS:
        producer.produce("bars", junk, key="A")
    produce(BARS[:300])
    with closing(reader):
        # The first kill comes while it holds bars that no service has.
        with bridge(tmp_path, mosquitto.url) as output:
            async with service(mosquitto.url, tmp_path, CONFIG):
                await until(lambda: committed() == 300 + len(NO_BARS))
            assert output().count("no bar at") == len(NO_BARS)
            waits = output().count("waiting:")
            produce(BARS[300:600])
            await until(lambda: output().count("waiting:") > waits)
        assert committed() == 300 + len(NO_BARS)
        async with service(mosquitto.url, tmp_path, CONFIG) as running:
            # The second comes as soon as the service has them.
            with bridge(tmp_path, mosquitto.url) as output:
                await until(lambda: running.status().counts.bars)
            produce(BARS[600:])
            with bridge(tmp_path, mosquitto.url) as output:
                await until(has_all_labels)
                await until(lambda: committed() == len(BARS) + len(NO_BARS))
    found = [{k: v for k, v in labels[n].items() if v is not None} for n in sorted(labels)]
    assert_right(msgspec.convert(found, list[sl.LoggedLabel]), expected)
