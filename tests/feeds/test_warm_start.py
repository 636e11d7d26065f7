"""History, from the vendor or a table, hands over to live bars with no gap or repeat."""

import math

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.feeds import feed
from tests.feeds.market import candles_of, jumps, minute, unfinished
from tests.feeds.running import running, serve, truth
from tests.feeds.test_actions import TIMES, TODAY_OPENS, marked, market, split
from tests.feeds.test_holes import stopped_at
from tests.feeds.vendors import AlpacaServer, Binance, Coinbase, Kraken


def table(candles):
    frame = pd.DataFrame(candle._asdict() for candle in candles)
    return frame.assign(time=pd.to_datetime(frame.time, utc=True))


@pytest.mark.parametrize("kind", [Binance, Kraken, Coinbase, AlpacaServer])
async def test_by_default_the_first_live_bar_has_a_settled_volatility(kind):
    async with serve(kind, first=-3000) as vendor, running(vendor) as run:
        await run.trade(0, 2)
    labeler = sl.Labeler()
    for bar in run.bars:
        labeler.update(**bar._asdict())
    closes = pd.Series([candle.close for candle in truth(vendor, -3000, 1)])
    assert run.bars[-1].time == minute(0)
    assert math.isclose(
        labeler.position(run.bars[0].symbol).volatility,
        closes.pct_change().ewm(span=20).std().iloc[-1],
        rel_tol=1e-9,
    )


async def test_warm_counts_bars_not_minutes_over_a_weekend():
    async with serve(AlpacaServer, first=-4100) as vendor:
        for count in range(-4000, -5):
            del vendor.bars["AAPL"][minute(count)]
        async with running(vendor, warm=50) as run:
            assert candles_of(run.bars) == truth(vendor, -4046, -1)


async def test_without_warmth_the_feed_starts_with_the_open_bar():
    async with serve(Binance) as vendor, running(vendor, warm=0) as run:
        await run.trade(0, 3)
    assert candles_of(run.bars) == truth(vendor, 0, 2)


async def test_a_symbol_without_bars_is_pointed_out_and_holds_up_no_other(caplog):
    async with serve(AlpacaServer) as vendor:
        vendor.bars["APPL"] = {}
        async with running(vendor, warm=4) as run:
            await run.trade(0, 3)
    assert candles_of(run.bars) == truth(vendor, -5, 2)
    assert "APPL: the vendor has no recent bars" in caplog.text


async def test_a_table_older_than_the_vendors_memory_labels_as_one_batch(monkeypatch):
    monkeypatch.setattr(feed, "SLICE_BARS", 500)
    async with serve(Kraken, first=-2000, symbols=2) as vendor:
        saved = [c for symbol in vendor.bars for c in truth(vendor, -2000, -100, symbol)]
        saved[-1] = unfinished(saved[-1])
        history = table(saved[::-1])
        history["symbol"] = history.symbol.str.replace("/", "").str.lower()
        async with running(vendor, history=history) as run:
            await run.trade(0, 4)
    whole = table([c for symbol in vendor.bars for c in truth(vendor, -2000, 3, symbol)])
    pd.testing.assert_frame_equal(sl.label(table(run.bars)), sl.label(whole), check_exact=True)
    assert [bar.time for bar in run.bars] == sorted(bar.time for bar in run.bars)


@pytest.mark.parametrize("stopped", [-1500, -102, -50])
async def test_a_restart_takes_only_the_rest_of_the_table(stopped, caplog):
    async with serve(Kraken, first=-2000) as vendor:
        labeler = sl.Labeler()
        for seq, candle in enumerate(truth(vendor, -2000, stopped + 1)):
            labeler.update(**candle._asdict(), seq=seq)
        resume = {"ETH/USD": labeler.position("ETH/USD")}
        async with running(vendor, history=table(truth(vendor, -2000, -100)), resume=resume) as run:
            assert candles_of(run.bars) == truth(vendor, stopped + 1, 0)
            assert (run.bars[0].seq, jumps(run.bars)) == (2001 + stopped, [])
    assert ("ETH/USD: the history is not used" in caplog.text) == (stopped > -1500)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda bars: bars.iloc[::5], "are 5min apart, the feed's 1min"),
        (lambda bars: bars.assign(close=bars.close * 0.999), "unadjusted prices"),
        (lambda bars: bars.assign(time=bars.time + pd.Timedelta("1min")), "start of its bar"),
        (lambda bars: bars.assign(time=bars.time - pd.Timedelta("1h")), "right time zone"),
        (lambda bars: bars.iloc[:100], "bring it up to date"),
        (lambda bars: bars.drop(bars.index[-5]), "lacks the vendor's bar"),
        (lambda bars: bars.assign(split=0.0), "a split must be above 0"),
        (lambda bars: bars.iloc[:1], "two bars or more"),
        (lambda bars: pd.concat([bars.assign(symbol=s) for s in "AB"]), "but A, B"),
        (lambda bars: bars.drop(columns="time"), "needs the columns"),
    ],
)
async def test_a_table_that_is_not_the_feeds_own_past_is_refused(change, cause):
    async with serve(Kraken, first=-2000) as vendor:
        with pytest.raises(sl.InputError, match=cause):
            async with running(vendor, history=change(table(truth(vendor, -2000, -100)))):
                pass


async def test_a_raw_table_gets_the_vendors_split():
    vendor = market(4, start=minute(29, 40))
    split(vendor)
    async with vendor, running(vendor, history=table(truth(vendor, -900, 25))) as run:
        assert [bar.time for bar in run.bars] == TIMES[:-1]
        assert marked(run.bars) == [(TODAY_OPENS, 4, 0)]


async def test_an_adjusted_table_is_refused_though_its_latest_bars_agree():
    vendor = market(4, start=minute(29, 40))
    split(vendor)
    async with vendor:
        with pytest.raises(sl.InputError, match="unadjusted prices"):
            async with running(vendor, history=table(truth(market(1), -900, 25))):
                pass


def one_by_one(bars):
    labeler = sl.Labeler()
    labels = [label for bar in bars for label in labeler.update(**bar._asdict())]
    return sorted((label.start, label.end, label.ret) for label in labels)


def at_once(frame):
    labels = sl.label(frame)
    return list(
        zip(labels.start.astype("int64"), labels.end.astype("int64"), labels.ret, strict=True)
    )


async def test_a_table_of_closes_gives_bars_that_the_labeler_takes():
    async with serve(Binance, first=-300) as vendor:
        closes = table(truth(vendor, -300, -50))[["symbol", "time", "close"]]
        async with running(vendor, history=closes) as run:
            first = run.bars[0]
    assert (first.open, first.high, first.low, first.volume) == (None,) * 4
    expected = at_once(pd.concat([closes[:-1], table(truth(vendor, -51, 0))]))
    assert one_by_one(run.bars) == at_once(table(run.bars)) == expected != []
    assert run.feed.counts.late_corrections == 0


@pytest.mark.parametrize("row", [100, 249], ids=["inside", "last row"])
@pytest.mark.parametrize("stopped", [None, 50, 248])
async def test_a_tables_own_split_and_dividend_go_out_once(row, stopped):
    async with serve(Binance, first=-300) as vendor:
        history = table(truth(vendor, -300, -50)).assign(split=math.nan, dividend=0.0)
        history.loc[row, ["split", "dividend"]] = 2.0, 0.25
        resume = stopped and stopped_at(vendor, stopped - 300)
        async with running(vendor, history=history, resume=resume) as run:
            assert marked(run.bars) == [(minute(row - 300), 2, 0.25)] * (row > (stopped or 0))


@pytest.mark.parametrize("stated_at", [TODAY_OPENS, minute(3)])
async def test_a_split_that_both_table_and_vendor_have_is_applied_once(stated_at):
    vendor = market(4, start=minute(29, 40))
    split(vendor)
    history = table(truth(vendor, -900, 25))
    history.loc[history.time.astype("int64") == stated_at, "split"] = 4.0
    history.loc[history.time.astype("int64") == TODAY_OPENS, "dividend"] = 0.5
    async with vendor, running(vendor, history=history) as run:
        assert marked(run.bars) == [(TODAY_OPENS, 4, 0.5)]


@pytest.mark.parametrize("stopped", [None, -2951, -2900])
async def test_holes_in_a_table_are_filled_by_the_vendor_with_few_requests(stopped):
    async with serve(Binance, first=-3000) as vendor:
        history = table(truth(vendor, -3000, -50)).drop([*range(50, 1500), *range(1600, 2800, 7)])
        resume = stopped and stopped_at(vendor, stopped)
        async with running(vendor, history=history, resume=resume) as run:
            assert candles_of(run.bars) == truth(vendor, (stopped or -3001) + 1, 0)
    assert (jumps(run.bars), run.feed.counts.holes) == ([], 0)
    assert len(vendor.requests) <= 8


async def test_a_hole_in_a_table_that_the_vendor_cannot_fill_censors():
    async with serve(Kraken, first=-5000) as vendor:
        absent = [*range(100, 200), 1500, 3000, *range(4200, 4400)]
        history = table(truth(vendor, -5000, -50)).drop(absent)
        async with running(vendor, history=history) as run:
            assert jumps(run.bars) == [minute(count) for count in (-4800, -3499, -1999, -719)]
    assert candles_of(run.bars[-719:]) == truth(vendor, -719, 0)
    assert len(vendor.requests) <= 5


async def test_where_a_gap_may_be_quiet_time_the_tables_seq_tells():
    async with serve(Coinbase, first=-300) as vendor:
        history = table(truth(vendor, -300, -50)).drop(range(50, 60)).assign(seq=range(240))
        async with running(vendor, history=history.drop(100)) as run:
            assert jumps(run.bars) == [minute(-199)]
