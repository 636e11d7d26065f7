"""The real `streamlabel feed`, `serve` and Mosquitto, on one-second bars by the wall clock."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.feeds import Clock
from streamlabel.schema import LABEL_COLUMNS
from streamlabel.times import SECOND, format_stamp, to_nanoseconds
from tests.brokers import Mosquitto, eventually
from tests.feeds.market import MINUTE, unfinished, walk
from tests.feeds.vendors import AlpacaServer, Binance

pytestmark = pytest.mark.slow

SYMBOLS = ["BTC/USDT", "ETH/USDT"]
#: Short, so that nearly every bar resolves a label and no test waits long for one.
HORIZON = 3


@asynccontextmanager
async def command(folder, name, *words):
    """Runs in the background, with its output in NAME.out and NAME.err."""
    with (folder / f"{name}.out").open("wb") as out, (folder / f"{name}.err").open("wb") as err:
        process = subprocess.Popen(
            [sys.executable, "-m", "streamlabel", *map(str, words)], stdout=out, stderr=err
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(name, (folder / f"{name}.err").read_text())


def flags(vendor):
    return ["--rest-url", vendor.urls["rest_url"], "--stream-url", vendor.urls["stream_url"]]


@asynccontextmanager
async def live_binance():
    clock = Clock()
    now = clock.now() // SECOND * SECOND
    times = range(now - 2500 * SECOND, now + 1000 * SECOND, SECOND)

    async def trade():
        for time in times[2500:-1]:
            await clock.sleep_until(time + SECOND)
            for bars in vendor.bars.values():
                await vendor.send(bars[time], unfinished(bars[time + SECOND]))

    async with Binance(clock, {s: walk(s, times) for s in SYMBOLS}, SECOND) as vendor:
        trading = asyncio.create_task(trade())
        try:
            yield vendor
        finally:
            trading.cancel()


def table(vendor):
    frame = pd.DataFrame([candle for bars in vendor.bars.values() for candle in bars.values()])
    return frame.assign(time=pd.to_datetime(frame.time, utc=True))


def batch(bars, through, **settings):
    """One run's labels that end by `through`, as tuples."""
    labels = sl.label(bars, **settings)
    labels = labels.assign(start=labels.start.astype("int64"), end=labels.end.astype("int64"))
    return sorted(labels[labels.end <= through].itertuples(index=False, name=None))


def received(labels, through):
    rows = (tuple(getattr(label, name) for name in LABEL_COLUMNS) for label in labels)
    return sorted(row for row in rows if row[2] <= through)


async def collect(url, labels):
    async with aclosing(aiter(sl.subscribe(url, offset=0))) as stream:
        async for label in stream:
            labels.append(label)


async def reached(labels, symbols, time, process):
    """Wait for a label of each symbol that ends after `time`."""

    def done():
        assert process.poll() is None
        return {label.symbol for label in labels if label.end > time} == set(symbols)

    await eventually(done)


async def test_labels_equal_one_batch_through_restarts_and_a_cut_stream(tmp_path):
    labels, clock = [], Clock()
    with Mosquitto(tmp_path) as broker:
        serve = ["serve", "--broker", broker.url, "--state", tmp_path / "state.db"]
        serve += ["--horizon", HORIZON]
        async with live_binance() as vendor, command(tmp_path, "serve", *serve):
            bars = table(vendor)
            bars[bars.time < bars.time[1200]].to_csv(tmp_path / "saved.csv", index=False)
            feed = ["feed", "binance", *SYMBOLS, "--interval", "1s", "--grace", "1s"]
            feed += ["--broker", broker.url, "--history", tmp_path / "saved.csv", *flags(vendor)]
            collecting = asyncio.create_task(collect(broker.url, labels))

            async with command(tmp_path, "killed", *feed) as process:
                await eventually(lambda: vendor.subscribers or process.poll())
                await reached(labels, SYMBOLS, clock.now(), process)
            await eventually(lambda: not vendor.subscribers)

            async with command(tmp_path, "stopped", *feed) as process:
                await eventually(lambda: vendor.subscribers or process.poll())
                await vendor.cut()
                await eventually(lambda: vendor.subscribers)
                await reached(labels, SYMBOLS, through := clock.now(), process)
                process.send_signal(signal.SIGTERM)
                assert await asyncio.to_thread(process.wait, 60) == 0
            collecting.cancel()
    assert len(labels) > 4900
    assert received(labels, through) == batch(bars, through, horizon=HORIZON)
    said = (tmp_path / "stopped.err").read_text()
    assert "2 resumed" in said
    assert "holes: 0, late corrections: 0" in said
    assert "Traceback" not in said


async def test_a_split_reaches_the_service_and_the_keys_reach_no_log(tmp_path):
    labels, clock = [], Clock()
    today = pd.Timestamp.now("America/New_York").normalize() - pd.DateOffset(days=1)
    times = range(today.value - 100 * MINUTE, today.value + 100 * MINUTE, MINUTE)
    vendor = AlpacaServer(clock, {"AAPL": walk("AAPL", times)})
    for time in times[100:]:
        symbol, _, *prices, volume = candle = vendor.bars["AAPL"][time]
        vendor.bars[symbol][time] = type(candle)(symbol, time, *(p / 4 for p in prices), volume)
    vendor.list_action("forward_splits", str(today.date()), symbol="AAPL", new_rate=4, old_rate=1)
    with Mosquitto(tmp_path) as broker:
        serve = ["serve", "--broker", broker.url, "--state", tmp_path / "state.db"]
        async with vendor, command(tmp_path, "serve", *serve):
            feed = ["feed", "alpaca", "AAPL", "--since", format_stamp(times[0]), *flags(vendor)]
            collecting = asyncio.create_task(collect(broker.url, labels))
            async with command(tmp_path, "feed", *feed, "--broker", broker.url) as process:
                await reached(labels, ["AAPL"], times[180], process)
            collecting.cancel()
    bars = table(vendor).assign(split=lambda bars: 1.0 + 3 * (bars.time == today))
    assert received(labels, times[180]) == batch(bars, times[180])
    assert min(label.ret for label in labels) > -0.1
    assert AlpacaServer.SECRET not in (tmp_path / "feed.err").read_text()


async def test_label_prints_labels_without_a_broker(tmp_path):
    def printed():
        lines = (tmp_path / "feed.out").read_text().split("\n")[:-1]
        return [
            sl.Label(**{name: row[name] for name in (*LABEL_COLUMNS, "meta", "gapped")} | stamps)
            for row in map(json.loads, lines)
            for stamps in [{name: to_nanoseconds(row[name]) for name in ("start", "end")}]
        ]

    async with live_binance() as vendor:
        bars, through = table(vendor), Clock().now()
        since = pd.Timestamp(through - 100 * SECOND, tz="UTC")
        feed = ["feed", "binance", "BTC/USDT", "--interval", "1s", "--since", since.isoformat()]
        feed += ["--grace", "1s", "--horizon", HORIZON]
        async with command(tmp_path, "feed", *feed, "--label", "--profit", 3, *flags(vendor)) as p:
            await eventually(lambda: p.poll() or any(label.end > through for label in printed()))
    bars = bars[(bars.symbol == "BTC/USDT") & (bars.time >= since)]
    assert received(printed(), through) == batch(bars, through, profit=3, horizon=HORIZON) != []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["binance", "BTC/USDT", "--profit", "3"], "give it to `serve`, or add --label"),
        (["binance", "BTC/USDT", "--tape", "sip", "--label"], "only to alpaca"),
        (["binance", "BTC/USDT", "--since", "yesterday", "--label"], "not ISO 8601"),
        (["binanse", "BTC/USDT", "--label"], "did you mean 'binance'"),
        (["binance", "btcusdt", "--label"], "did you mean 'BTC/USDT'"),
    ],
)
async def test_a_mistake_gets_one_line(words, cause, tmp_path):
    async with (
        live_binance() as vendor,
        command(tmp_path, "feed", "feed", *words, *flags(vendor)) as p,
    ):
        assert await asyncio.to_thread(p.wait, 120) == 1
    (line,) = (tmp_path / "feed.err").read_text().splitlines()
    assert cause in line
