"""Publishes a history's bars in time order, flat out or at a multiple of real time."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

import pandas as pd

from streamlabel.client.packing import pack
from streamlabel.client.publisher import WINDOW, Publisher
from streamlabel.errors import ConfigError
from streamlabel.schema import Bar
from streamlabel.times import SECOND
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.protocol import Progress

_ROWS_AT_ONCE = 10_000

History = pd.DataFrame | Iterable[pd.DataFrame]


async def replay(
    bars: History,
    broker: str | BrokerSettings = DEFAULT_BROKER,
    *,
    speed: float | None = None,
    patience: float | None = 60,
) -> Progress:
    """Send what `read_bars` returns, or chunks of it, and wait until the service has committed it.

    Bars that the service already has are skipped, so a replay can be repeated or resumed.
    """
    async with Publisher(broker, patience=patience) as publisher:
        async for some in _when_due(bars, speed):
            await publisher.send(some)
        return await publisher.flush()


async def replay_unpaced(
    bars: History, broker: str | BrokerSettings = DEFAULT_BROKER, *, speed: float | None = None
) -> int:
    """Publish on `bars/<symbol>`, whether or not anyone listens. A broker may drop some."""
    sent = 0
    unconfirmed: set[int] = set()
    settings, prefix = as_broker(broker), ""
    async with mqtt.connect(settings) as link:
        if name := settings.instance:
            known = await presence.discover(link, name)
            if name not in known:
                raise ServiceError(f"no service has run as {name!r}, so its topics are unknown")
            prefix = known[name].prefix

        async def settle(allowed: int) -> None:
            while len(unconfirmed) > allowed:
                await link.wait(1)
                link.take()
                for packet, refusal in link.take_answers():
                    if refusal:
                        raise DeniedError(f"the broker refused our publish: {refusal}")
                    unconfirmed.discard(packet)

        async for some in _when_due(bars, speed):
            for symbol, run in groupby(some, attrgetter("symbol")):
                for payload, _ in pack(run, link.packet_bytes):
                    unconfirmed.add(link.publish(f"{prefix}bars/{topics.escape(symbol)}", payload))
                    await settle(WINDOW)
            sent += len(some)
        await settle(0)
    return sent


async def _when_due(bars: History, speed: float | None) -> AsyncIterator[list[Bar]]:
    if speed is not None and not 0 < speed < float("inf"):
        raise ConfigError("speed: must be a number above 0")
    origin: tuple[float, int] | None = None
    pieces = _as_bars(bars)
    # Reading a file blocks, and the connection must stay alive meanwhile.
    while piece := await asyncio.to_thread(next, pieces, None):
        if speed is None:
            yield piece
            continue
        stamps = [int(bar.time) for bar in piece]
        origin = origin or (time.monotonic(), stamps[0])
        due = [origin[0] + (stamp - origin[1]) / SECOND / speed for stamp in stamps]
        start = 0
        while start < len(piece):
            await asyncio.sleep(due[start] - time.monotonic())
            stop = bisect_right(due, max(time.monotonic(), due[start]), start)
            yield piece[start:stop]
            start = stop


def _as_bars(bars: History) -> Iterator[list[Bar]]:
    # Each symbol's last stamp so far, and how many bars have had it: a chunk may end among them.
    carried: dict[str, tuple[Any, int]] = {}
    for chunk in [bars] if isinstance(bars, pd.DataFrame) else bars:
        table = chunk[chunk["close"].notna()].sort_values("time", kind="stable", ignore_index=True)
        table["nth"] = table.groupby(["symbol", "time"], observed=True).cumcount()
        firsts = table.drop_duplicates("symbol")
        for symbol, stamp in zip(firsts["symbol"], firsts["time"], strict=True):
            if symbol in carried and carried[symbol][0] == stamp:
                continued = (table["symbol"] == symbol) & (table["time"] == stamp)
                table.loc[continued, "nth"] += carried[symbol][1]
        lasts = table.drop_duplicates("symbol", keep="last")
        places = zip(lasts["time"], lasts["nth"] + 1, strict=True)
        carried.update(zip(lasts["symbol"], places, strict=True))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            yield _rows(table.iloc[start : start + _ROWS_AT_ONCE])


def _rows(table: pd.DataFrame) -> list[Bar]:
    columns: dict[str, list[Any]] = {
        "symbol": table["symbol"].astype(str).tolist(),
        "time": pd.DatetimeIndex(table["time"]).as_unit("ns").astype("int64").tolist(),
    }
    for name in Bar.__struct_fields__:
        if name not in columns and name in table and (given := table[name].notna()).any():
            values = table[name].astype("Int64") if name in ("seq", "side") else table[name]
            columns[name] = values.astype(object).where(given, None).tolist()
    return [
        Bar(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    ]
