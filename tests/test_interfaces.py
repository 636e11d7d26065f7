"""The one promise: the same bars give the same bits through every interface.

Spark and the feeds are held to `sl.label` in their own folders, beside their servers.
"""

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.service.embedded import embedded_broker
from tests.brokers import Mosquitto
from tests.markets import ALL_COLUMNS, as_frame, assert_identical, by_start, feed, random_bars
from tests.service.helpers import service, streamlabel, whole_log

BARS = random_bars(11, size=400, symbols=["AAPL", "BTC/USDT", "@ES#"])
BARS["split"] = [2.0 if row % 301 == 300 else 1.0 for row in BARS.index]


def bar_by_bar(config, _):
    return as_frame(feed(sl.Labeler(config), BARS))


def in_chunks_across_snapshots(config, _):
    labeler, parts = sl.Labeler(config), []
    for first in range(0, len(BARS), 97):
        parts.append(labeler.update_many(BARS[first : first + 97], columns=ALL_COLUMNS))
        labeler = sl.Labeler.restore(labeler.snapshot())
    return pd.concat(parts)


def from_a_file(config, folder):
    BARS.to_csv(folder / "bars.csv", index=False)
    given = config.model_dump(mode="json", exclude_defaults=True, exclude={"weights"})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    output, columns = folder / "labels.parquet", ",".join(ALL_COLUMNS)
    streamlabel(
        "label", folder / "bars.csv", "-o", output, "--columns", columns, *flags, check=True
    )
    return pd.read_parquet(output)


async def through(url, config, folder):
    async with service(url, folder, config):
        await replay(BARS, url)
        return as_frame(await whole_log(url))


@pytest.fixture(
    params=[
        {},
        {"events": "cusum", "returns": "log", "volatility": "afml", "horizon": "20h"},
        {"events": "signal", "volatility": "atr", "profit": 3, "stop": 0, "cost": 0.002},
    ]
)
def config(request):
    return sl.Config(**request.param, weights=True)


def assert_agrees(labels, config):
    expected = sl.label(BARS, config, columns=ALL_COLUMNS)
    assert len(expected) > 50
    assert_identical(by_start(labels), expected)


@pytest.mark.parametrize("interface", [bar_by_bar, in_chunks_across_snapshots, from_a_file])
def test_without_a_broker(interface, config, tmp_path):
    assert_agrees(interface(config, tmp_path), config)


async def test_through_the_embedded_broker(config, tmp_path):
    async with embedded_broker() as url:
        assert_agrees(await through(url, config, tmp_path), config)


async def test_through_mosquitto(config, tmp_path):
    with Mosquitto(tmp_path) as broker:
        assert_agrees(await through(broker.url, config, tmp_path), config)
