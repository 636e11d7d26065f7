"""A replay at a speed tells the clock what its history shows, and no more."""

import asyncio

import pandas as pd

import streamlabel as sl
from streamlabel.client.pacing import when_due
from streamlabel.client.replay import replay
from streamlabel.times import SECOND
from tests.brokers import Mosquitto
from tests.service.helpers import service, take


async def test_only_a_symbol_that_goes_on_without_a_hole_gets_a_clock():
    def bar(symbol, second, **fields):
        return sl.Bar(symbol=symbol, time=second * SECOND, close=1.0, **fields)

    early = [bar(s, n, seq=n) for n in (0, 1) for s in ("halted", "ended", "jump", "gap")]
    late = [bar("halted", 10**6, seq=2), bar("jump", 10**6, seq=3)]
    late.append(bar("gap", 10**6, after_gap=True))
    sent = []
    async for bars, clocks in when_due(iter([early, late]), speed=100):
        sent += bars
        if clocks:
            break
    assert sent == early
    assert list(clocks) == ["halted"] and SECOND < clocks["halted"] < late[0].time


async def test_a_halted_symbols_label_comes_long_before_its_next_bar(tmp_path):
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta([0, 1, 10**4], "min")
    bars = pd.DataFrame({"symbol": "A", "time": times, "close": [100, 100.1, 105]})
    rules = sl.Config(horizon="3min", volatility=0.01)
    with Mosquitto(tmp_path) as broker:
        async with service(broker.url, tmp_path, rules):
            replaying = asyncio.create_task(replay(bars, broker.url, speed=600))
            (label,) = await take(1, sl.subscribe(broker.url, offset=0))
            replaying.cancel()
            await asyncio.wait([replaying])
    (expected,) = sl.label(bars, rules).itertuples()
    assert (label.exit, label.known) == (expected.exit, expected.known.value)
