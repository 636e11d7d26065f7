"""Vendors' own files, as history and as what the loopback servers serve."""

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.feeds import Candle
from streamlabel.times import DAY, SECOND
from tests.feeds.market import MINUTE, ManualClock
from tests.feeds.running import running
from tests.feeds.test_warm_start import table
from tests.feeds.vendors import AlpacaServer, Binance


def by_stamp(symbol, bars):
    rows = zip(bars.time, *(bars[name].tolist() for name in Candle._fields[2:]), strict=True)
    return {time.value: Candle(symbol, time.value, *values) for time, *values in rows}


@pytest.mark.parametrize(
    ("kind", "name", "symbol"),
    [(Binance, "binance_klines_ms.csv", "BTC/USDT"), (AlpacaServer, "alpaca.csv", "AAPL")],
)
async def test_a_download_and_the_feed_label_as_one_batch(market_data, kind, name, symbol):
    bars = sl.read_bars(market_data / "formats" / name)
    now = bars.time.iloc[-1].value + MINUTE + 40 * SECOND
    vendor = kind(ManualClock(now), {symbol: by_stamp(symbol, bars)})
    async with vendor, running(vendor, history=bars.iloc[:400]) as run:
        fed = sl.label(table(run.bars))
    pd.testing.assert_frame_equal(fed.iloc[:, 1:], sl.label(bars).iloc[:, 1:], check_exact=True)


async def test_raw_orcl_with_the_vendors_splits_labels_as_adjusted_orcl(market_data):
    path = market_data / "formats" / "wiki_orcl_2000_two_splits.csv"
    raw = sl.read_bars(path, adjust=False, timezone="America/New_York")
    now = raw.time.iloc[-1].value + DAY + MINUTE
    vendor = AlpacaServer(ManualClock(now), {"ORCL": by_stamp("ORCL", raw)}, DAY)
    for day in pd.read_csv(path).query("`Split Ratio` == 2").Date:
        vendor.list_action("forward_splits", day, symbol="ORCL", new_rate=2, old_rate=1)
    async with vendor, running(vendor, warm=300) as run:
        fed = sl.label(table(run.bars))
    adjusted = sl.label(sl.read_bars(path, timezone="America/New_York"))
    assert sum(bar.split == 2 for bar in run.bars) == 2
    columns = ["start", "end", "outcome", "ret"]
    pd.testing.assert_frame_equal(fed[columns], adjusted[columns], rtol=1e-9)
