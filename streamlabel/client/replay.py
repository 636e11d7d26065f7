"""Publishes a history's bars in time order, flat out or at a multiple of real time."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from streamlabel.client.history import History, as_bars
from streamlabel.client.pacing import check_speed, read_piece, when_due
from streamlabel.client.packing import pack
from streamlabel.client.publisher import WINDOW, Publisher
from streamlabel.schema import Bar
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings, as_broker
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.protocol import Progress


async def replay(
    bars: History,
    broker: str | BrokerSettings = DEFAULT_BROKER,
    *,
    features: Sequence[str] = (),
    fields: Mapping[str, Any] | None = None,
    speed: float | None = None,
    patience: float | None = 60,
    warm: bool = False,
) -> Progress:
    """Send what `read_bars` returns, or chunks of it, and wait until the service has committed it.

    Bars that the service already has are skipped, so a replay can be repeated or resumed. Those
    that it has missed fill their holes, and the windows there get their labels.

    Args:
        bars: A frame that `label` takes, or several that follow one another in time.
        broker: A URL, or `BrokerSettings`.
        features: Columns that come back with the labels.
        fields: The column that holds a field, as for `label`.
        speed: A multiple of real time; by default, flat out. At a speed, a silent symbol's
            clock is sent too, so that its labels come when their deadlines pass. The pace
            starts at the newest bar that the service has of these symbols.
        patience: Raise ServiceError after so many seconds without progress.
        warm: Publish no labels of these bars, as for a symbol that comes from another instance.
    """
    check_speed(speed)
    async with Publisher(broker, patience=patience, warm=warm) as publisher:
        records = as_bars(bars, features, fields, await publisher.statuses())
        if speed is not None:
            records = await _catch_up(publisher, records)
        async for some, clocks in when_due(records, speed):
            if some:
                await publisher.send(some)
            for symbol, stamp in clocks.items():
                await publisher.advance(stamp, symbol)
        return await publisher.flush()


async def _catch_up(publisher: Publisher, pieces: Iterator[list[Bar]]) -> Iterator[list[Bar]]:
    """Send the bars up to the newest that the service has of their symbols, and return the rest."""
    asked: set[str] = set()
    newest = None
    while piece := await read_piece(pieces):
        if symbols := {bar.symbol for bar in piece} - asked:
            asked |= symbols
            for reached in (await publisher.positions(symbols)).values():
                newest = reached.time if newest is None else max(newest, reached.time)
        passed = 0 if newest is None else bisect_right(piece, newest, key=attrgetter("time"))
        await publisher.send(piece[:passed])
        if passed < len(piece):
            return chain([piece[passed:]], pieces)
    return pieces


async def replay_unpaced(
    bars: History,
    broker: str | BrokerSettings = DEFAULT_BROKER,
    *,
    features: Sequence[str] = (),
    speed: float | None = None,
) -> int:
    """Publish on `bars/<symbol>`, whether or not anyone listens. A broker may drop some."""
    sent = 0
    unconfirmed: set[int] = set()
    settings = as_broker(broker)
    prefix = ""
    services = []
    async with mqtt.connect(settings) as link:
        if name := settings.instance:
            known = await presence.discover(link, name)
            if name not in known:
                raise ServiceError(f"no service has run as {name!r}, so its topics are unknown")
            prefix = known[name].prefix
            services = [known[name]]

        async def settle(allowed: int) -> None:
            while len(unconfirmed) > allowed:
                await link.wait(1)
                link.take()
                for packet, refusal in link.take_answers():
                    if refusal:
                        raise DeniedError(f"the broker refused our publish: {refusal}")
                    unconfirmed.discard(packet)

        async for some, _ in when_due(as_bars(bars, features, None, services), speed):
            for symbol, run in groupby(some, attrgetter("symbol")):
                for payload, _ in pack(run, link.packet_bytes):
                    unconfirmed.add(link.publish(f"{prefix}bars/{topics.escape(symbol)}", payload))
                    await settle(WINDOW)
            sent += len(some)
        await settle(0)
    return sent
