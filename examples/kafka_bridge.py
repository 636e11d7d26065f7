"""Bars from the Kafka topic `bars` to the service, and its labels to the topic `labels`.

pip install confluent-kafka
echo '{"bootstrap.servers": "localhost:9092"}' > kafka.json
python examples/kafka_bridge.py kafka.json mqtt://localhost:1883

A bar is a JSON object of `sl.Bar`'s fields. Key it by its symbol, so that Kafka keeps it in order.
The bridge exits if Kafka fails it. Start it again: nothing is lost, however it was stopped.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

import msgspec
from confluent_kafka import Consumer, KafkaException, Producer

import streamlabel as sl

OFFSET_FILE = Path("kafka-bridge.offset")
MAX_BAR_BYTES = 25_000


def read_bars(messages):
    for message in messages:
        if message.error():
            raise KafkaException(message.error())
        try:
            if len(message) > MAX_BAR_BYTES:
                raise ValueError("it is too long")
            bar = msgspec.json.decode(message.value() or b"", type=sl.Bar)
        except (ValueError, RecursionError) as error:
            logging.warning("no bar at %d:%d: %s", message.partition(), message.offset(), error)
        else:
            bar.time = str(bar.time)  # so that an epoch may be in any unit, as over MQTT
            yield bar


async def bars_from_kafka(kafka, broker):
    group = {"group.id": "streamlabel", "auto.offset.reset": "earliest"}
    consumer = Consumer(group | kafka | {"enable.auto.commit": False})
    consumer.subscribe(["bars"])
    async with sl.Publisher(broker) as publisher:
        while True:
            if messages := await asyncio.to_thread(consumer.consume, 10_000, 0.1):
                await publisher.send(read_bars(messages))
                # The service commits first. After a crash, it skips the bars that come again.
                await publisher.flush()
                await asyncio.to_thread(consumer.commit, asynchronous=False)


def check_delivery(error, _):
    if error:
        raise KafkaException(error)


async def labels_to_kafka(kafka, broker):
    producer = Producer(kafka | {"enable.idempotence": True, "on_delivery": check_delivery})
    reached = json.loads(OFFSET_FILE.read_text()) if OFFSET_FILE.exists() else {}
    waiting = asyncio.Queue(10_000)

    async def read():
        async for label in sl.subscribe(broker, offset=dict(reached) or "earliest"):
            await waiting.put(label)

    async def write():
        while True:
            labels = [await waiting.get()]
            labels += [waiting.get_nowait() for _ in range(waiting.qsize())]
            for label in labels:
                producer.produce("labels", msgspec.json.encode(label), key=label.symbol)
                reached[label.log] = label.offset + 1
            # Kafka confirms first. After a crash, these labels may come again, with the same ids.
            while await asyncio.to_thread(producer.flush, 1):
                pass
            draft = OFFSET_FILE.with_suffix(".part")
            draft.write_text(json.dumps(reached))
            draft.replace(OFFSET_FILE)

    await asyncio.gather(read(), write())


async def main(settings_file, broker):
    kafka = json.loads(Path(settings_file).read_text())
    await asyncio.gather(bars_from_kafka(kafka, broker), labels_to_kafka(kafka, broker))


asyncio.run(main(*sys.argv[1:]))
