"""The service that a competent user writes in an afternoon, as the yardstick for ours.

It has aiomqtt, pydantic, QoS 1, uvloop and TCP_NODELAY, and keeps nothing on disk.

    python -m benchmarks.plain_service PORT TOPIC
"""

import socket
import sys
from datetime import datetime
from typing import Any

import aiomqtt
import uvloop
from msgspec.structs import asdict
from pydantic import BaseModel, TypeAdapter

from benchmarks.plain import PlainLabeler


class Bar(BaseModel):
    symbol: str
    time: datetime
    open: float
    high: float
    low: float
    close: float


class Label(BaseModel):
    symbol: str
    start: datetime
    end: datetime
    bars: int
    outcome: str
    label: int
    score: float
    ret: float
    side: int
    entry: float
    exit: float
    upper: float
    lower: float
    volatility: float
    ambiguous: bool


async def serve(port: int, template: str) -> None:
    bars_in, labels_out = TypeAdapter(list[Bar]), TypeAdapter(list[Label])
    labeler: Any = PlainLabeler()
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=no_delay) as client:
        await client.subscribe("bars/#", qos=1)
        print("connected to the broker", file=sys.stderr, flush=True)
        async for message in client.messages:
            payload = message.payload
            is_array = payload.startswith(b"[")
            bars = (
                bars_in.validate_json(payload) if is_array else [Bar.model_validate_json(payload)]
            )
            by_symbol: dict[str, list[Label]] = {}
            for bar in bars:
                prices = bar.close, bar.open, bar.high, bar.low
                for label in labeler.update(bar.symbol, bar.time, *prices):
                    key = bar.symbol if "{symbol}" in template else ""
                    by_symbol.setdefault(key, []).append(Label(**asdict(label)))
            for symbol, labels in by_symbol.items():
                topic = template.format(name="default", symbol=symbol)
                await client.publish(topic, labels_out.dump_json(labels), qos=1)


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
