"""Bars in over real brokers, and the labels of `sl.label` out."""

import asyncio
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.client.publisher import Publisher
from streamlabel.client.replay import replay, replay_unpaced
from streamlabel.service.inputs import Bar, Signal
from streamlabel.wire.entries import LoggedLabel, LoggedMark, LoggedWindow
from streamlabel.wire.protocol import Reached
from tests.brokers import eventually
from tests.markets import as_frame, assert_identical, by_start, random_bars, random_config
from tests.service.helpers import (
    assert_right,
    bar,
    expected_labels,
    minute,
    plain,
    service,
    take,
    whole_log,
)

ODD_SYMBOLS = ("BTC/USDT", "@ES#", "BRK.B", "a +b", "日経", "$n", "50%2F")


async def test_a_replay_gives_the_labels_of_the_frame(any_url, tmp_path):
    bars, config = random_bars(1, 400, ODD_SYMBOLS), sl.Config(weights=True)
    expected = expected_labels(bars, config)
    early = asyncio.create_task(take(len(expected), sl.subscribe(any_url)))
    async with plain(any_url):
        await asyncio.sleep(0.3)
    async with service(any_url, tmp_path, config):
        done = await replay(bars, any_url)
        assert (done.counted, done.skipped, done.refused) == (len(bars), 0, 0)
        assert_right(await early, expected)
        assert_right(await whole_log(any_url), expected)


@pytest.mark.slow
async def test_plain_clients_need_nothing_of_ours(any_url, tmp_path):
    async with service(any_url, tmp_path), plain(any_url, "labels/#") as client:
        await client.send("bars/BTC%2FUSDT", {"time": 1704067200, "close": 100}, retain=True)
        await client.send("bars/BTC/USDT", {"time": 1704067260000, "close": "97.0"})
        await eventually(lambda: client.on("labels/"))
    (label,) = client.items("labels/default/BTC%2FUSDT")
    assert label.pop("log").startswith("main.")
    assert label == {
        "symbol": "BTC/USDT",
        "start": "2024-01-01T00:00:00Z",
        "end": "2024-01-01T00:01:00Z",
        "bars": 1,
        "outcome": "stop",
        "label": -1,
        "score": -1.0,
        "ret": pytest.approx(-0.03),
        "side": 1,
        "entry": 100.0,
        "exit": 97.0,
        "upper": 102.0,
        "lower": 98.0,
        "volatility": 0.01,
        "ambiguous": False,
        "meta": 0,
        "gapped": True,
        "id": "default:BTC/USDT:1704067200000000000:0",
        "offset": 0,
        "name": "default",
    }


async def test_several_named_rules_run_on_one_feed(mosquitto, tmp_path):
    bars = random_bars(2)
    configs = [random_config(seed).replace(name=f"rules.{seed}") for seed in range(12)]
    async with service(mosquitto.url, tmp_path, *configs):
        await replay(bars, mosquitto.url)
        labels = await whole_log(mosquitto.url)
    for config in configs:
        own = as_frame([label for label in labels if label.name == config.name])
        assert_identical(by_start(own), expected_labels(bars, config))


async def test_real_prices_give_the_known_answer(mosquitto, tmp_path, market_data):
    bars = sl.read_bars(market_data / "aapl_daily.csv")
    bars = bars[bars["time"] < "2010-12-30"]
    async with service(mosquitto.url, tmp_path, sl.Config()):
        await replay(bars, mosquitto.url)
        outcomes = [label.outcome for label in await whole_log(mosquitto.url)]
    assert [outcomes.count(name) for name in ("profit", "stop", "timeout")] == [1344, 1024, 369]


@pytest.mark.parametrize(
    "name",
    [
        "dollar_bars_duplicate_ts",
        "long_multisymbol_wiki",
        "wide_closes_panel",
        "yfinance_multiindex_multi",
        "databento_ohlcv_1s",
    ],
)
@pytest.mark.slow
async def test_vendor_files_replay_as_they_label(mosquitto, tmp_path, market_data, name):
    bars = sl.read_bars(market_data / "formats" / f"{name}.csv")
    async with service(mosquitto.url, tmp_path, sl.Config()):
        await replay(bars, mosquitto.url)
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, sl.Config()))


async def test_rows_that_share_stamps_replayed_in_parts_and_again(mosquitto, tmp_path):
    bars, config = random_bars(3, 600), sl.Config()
    bars["time"] += pd.to_timedelta(bars.index % 997, "ms")  # as dollar bars end at any time
    repeats = np.random.default_rng(3).random(len(bars)) < 0.2
    bars["time"] = bars["time"].mask(repeats).groupby(bars["symbol"]).ffill().fillna(bars["time"])
    bars = bars.sort_values("time", kind="stable", ignore_index=True)
    mid_stamp = bars.index[bars.duplicated(["symbol", "time"])][60]
    cut = bars["time"][900]
    async with service(mosquitto.url, tmp_path, config) as running:
        await replay(bars[:mid_stamp], mosquitto.url)
        resumed = await replay(bars[bars["time"] < cut], mosquitto.url)
        await replay(bars[bars["time"] >= cut], mosquitto.url)
        again = await replay(bars, mosquitto.url)
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, config))
        counts = running.status().counts
    assert resumed.skipped == mid_stamp
    assert (again.counted, again.skipped) == (0, len(bars))
    assert (counts.bars, counts.refused, counts.censored) == (len(bars), 0, 0)


async def test_chunks_may_end_among_rows_that_share_a_stamp(mosquitto, tmp_path):
    bars = random_bars(25, 300, ["A"])
    bars["time"] += pd.to_timedelta(bars.index**2 % 997, "ms")  # as dollar bars end at any time
    bars["time"] = bars["time"].mask(bars.index % 10 < 2).ffill().bfill()
    chunks = [bars[a:b] for a, b in pairwise([0, 50, 51, 100, 201, 300])]
    async with service(mosquitto.url, tmp_path, sl.Config()):
        await replay(chunks, mosquitto.url)
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, sl.Config()))


async def test_a_leap_that_ends_a_file_is_labelled_as_in_the_frame(mosquitto, tmp_path):
    bars = random_bars(26, 60, ["A"])
    bars.loc[59, "time"] += pd.Timedelta(days=45)
    bars.loc[59, ["open", "high", "low", "close"]] *= 0.4
    async with service(mosquitto.url, tmp_path, sl.Config()):
        done = await replay(bars, mosquitto.url)
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, sl.Config()))
    assert (done.counted, done.skipped, done.held) == (60, 0, 0)


async def test_a_publisher_is_told_of_each_bar_that_is_lost(mosquitto, tmp_path):
    async def outcome(*bars):
        async with Publisher(mosquitto.url) as publisher:
            await publisher.send(Bar(**{"symbol": "A", **fields}) for fields in bars)
            done = await publisher.flush()
        return done.counted, done.skipped, done.refused, done.unowned

    async with service(mosquitto.url, tmp_path, symbols="A"):
        assert await outcome(bar(2), bar(4), bar(4, 150), bar(3, -1), bar(9)) == (3, 1, 1, 0)
        assert await outcome(bar(2), bar(4, 150), bar(9)) == (0, 3, 0, 0)
        assert await outcome(bar(4)) == (0, 0, 1, 0)
        assert await outcome(bar(1), bar(6), bar(9, 150), bar(9, symbol="B")) == (0, 0, 3, 1)
        assert await outcome(bar(6)) == (1, 0, 0, 0)


async def test_a_publisher_takes_the_values_of_numpy_and_pandas(mosquitto, tmp_path):
    stamp, features = pd.Timestamp(minute(0)), {"x": np.float32(0.5), "row": np.arange(2)}
    async with service(mosquitto.url, tmp_path), Publisher(mosquitto.url) as publisher:
        await publisher.send([Bar(symbol="A", time=stamp, close=np.float64(1), features=features)])
        await publisher.send([Bar(symbol="A", time=np.int64(stamp.value + 1), close=np.int64(2))])
        with pytest.raises(sl.InputError, match="holds a object"):
            await publisher.send([Bar(symbol="A", time=stamp, close=object())])
        await publisher.flush()
        (label,) = await whole_log(mosquitto.url)
    assert (label.end, label.features) == (stamp.value + 1, {"x": 0.5, "row": [0, 1]})


@pytest.mark.slow
async def test_listed_symbols_come_in_either_spelling_or_on_the_bare_topic(any_url, tmp_path):
    async with (
        service(any_url, tmp_path, symbols="BTC/USDT,BRK.B") as running,
        plain(any_url) as client,
    ):
        await client.send("bars/BTC/USDT", bar(0))
        await client.send("bars/BRK%2EB", bar(0))
        await eventually(lambda: running.status().counts.bars == 2)
        await client.send("bars", [bar(1, symbol="BRK.B"), bar(1, symbol="other")])
        await eventually(lambda: running.status().counts.bars == 3)


async def test_splits_dividends_and_own_terms_cross_the_wire(mosquitto, tmp_path):
    bars, rng = random_bars(4, 400, ["A"]), np.random.default_rng(4)
    bars.loc[200:, ["open", "high", "low", "close"]] /= 4
    bars.loc[200, "split"], bars.loc[100, "dividend"] = 4.0, 0.8
    bars["profit"], bars["horizon"] = rng.choice([np.nan, 1, 5], 400), rng.choice([np.nan, 3], 400)
    config = sl.Config(events="signal", weights=True, cost=0.002)
    async with service(mosquitto.url, tmp_path, config):
        assert (await replay(bars, mosquitto.url)).refused == 0
        assert_right(await whole_log(mosquitto.url), expected_labels(bars, config))


async def test_a_replay_keeps_to_its_speed(mosquitto, tmp_path):
    bars = pd.DataFrame([bar(n, symbol="A") for n in range(5)]).astype(
        {"time": "datetime64[ns, UTC]"}
    )
    clock = asyncio.get_running_loop().time
    async with service(mosquitto.url, tmp_path):
        began = clock()
        assert (await replay(bars, mosquitto.url, speed=240)).counted == 5
    assert clock() - began >= 1


async def test_a_publisher_learns_where_each_symbol_stopped(any_url, tmp_path):
    many = [f"S{n}" for n in range(400)]
    async with service(any_url, tmp_path), Publisher(any_url) as publisher:
        await publisher.send(Bar(symbol=name, time=5, close=9.5, seq=7) for name in many)
        await publisher.close_symbol("S1")
    async with service(any_url, tmp_path), Publisher(any_url) as publisher:
        found = await publisher.positions([*many, "unknown"])
    assert found == dict.fromkeys(many, Reached(5, 7, 9.5))


async def test_a_learner_sees_entries_labels_and_marks_in_order(mosquitto, tmp_path):
    url, config = mosquitto.url, sl.Config(volatility=0.01, events="signal")
    async with service(url, tmp_path, config), Publisher(url) as publisher:
        await publisher.send([Bar(symbol="A", features={"rsi": 70}, **bar(0))])
        await publisher.send([Bar(symbol="no features", side=1, **bar(0))])
        await publisher.signal(Signal(symbol="A", time=minute(0), side=-1, features={"p": 0.6}))
    async with service(url, tmp_path, config), Publisher(url) as publisher:
        await publisher.send([Bar(symbol="A", side=1, **bar(1, 97))])
        await publisher.close_symbol("A")
        await publisher.flush()
        mark, first, label, second, censored, end = await whole_log(url, windows=True)
        assert [plain.id for plain in await whole_log(url)] == [label.id]
    assert isinstance(mark, LoggedMark) and (mark.time, mark.closed) == (first.start, False)
    assert isinstance(first, LoggedWindow) and isinstance(label, LoggedLabel)
    assert first.features == label.features == {"rsi": 70, "p": 0.6}
    assert (label.id, label.outcome, label.meta) == (first.id, "profit", 1)
    assert (second.reason, censored.reason, censored.id) == (None, "closed", second.id)
    assert end.closed and end.offset == 5


@pytest.mark.slow
async def test_two_instances_split_the_symbols(mosquitto, tmp_path):
    url, bars, config = mosquitto.url, random_bars(5, 200, "ABC"), sl.Config()
    async with (
        service(url, tmp_path, config, instance="one", symbols="A,B") as one,
        service(url, tmp_path, config, instance="two", symbols=["C", "BRK.B"]) as two,
    ):
        done = await replay(bars, url)
        labels = await whole_log(url)
        assert_identical(by_start(as_frame(labels)), expected_labels(bars, config))
        only_c = expected_labels(bars[bars["symbol"] == "C"], config)
        assert_right(await whole_log(url, instance="two"), only_c)
        with pytest.raises(sl.StreamlabelError, match="several services"):
            await take(None, sl.subscribe(url, offset=5))
        before = one.status().counts.messages
        async with plain(url) as client:
            await client.send("bars/C", {"time": "2021-05-01", "close": 100})
            await client.send("bars/BRK.B", bar(0))
            await eventually(lambda: two.status().counts.bars == 202)
        assert one.status().counts.messages == before
        assert one.status().counts.connections == 1
    assert (done.counted, done.skipped, done.unowned) == (600, 0, 0)


@pytest.mark.slow
async def test_instances_can_take_feeds_under_different_prefixes(mosquitto, tmp_path):
    url, bars = mosquitto.url, random_bars(6, 50)
    async with (
        service(url, tmp_path, instance="eu", prefix="eu/") as eu,
        service(url, tmp_path, instance="us", prefix="us/") as us,
    ):
        with pytest.raises(sl.ConfigError, match="eu, us take different topics"):
            await replay(bars, url)
        await replay(bars, us.settings)
        assert (eu.status().counts.bars, us.status().counts.bars) == (0, 100)
        await replay_unpaced(bars, eu.settings)
        await eventually(lambda: eu.status().counts.bars == 100)
