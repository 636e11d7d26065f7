"""Splits and dividends come from the vendor, and land on one bar."""

import pandas as pd
import pytest
from msgspec.structs import replace

import streamlabel as sl
from streamlabel.times import DAY, SECOND, to_nanoseconds
from tests.feeds.market import MINUTE, ManualClock, jumps, minute, walk
from tests.feeds.running import running
from tests.feeds.vendors import AlpacaServer

TODAY = "2024-06-05"
#: Yesterday's session runs past midnight UTC. Today's first bar is minute 0.
TIMES = [*map(minute, range(-900, -830)), *map(minute, range(30))]
TODAY_OPENS = minute(0)
UNIT = {"old_symbol": "AAPL", "new_symbol": "AAPL", "old_rate": 2, "new_rate": 3}


def market(factor=1.0, start=TODAY_OPENS - 2 * MINUTE, times=TIMES, ex_date=TODAY_OPENS):
    """Raw prices that fall by `factor` overnight."""
    bars = {
        time: candle._replace(**{k: getattr(candle, k) * factor for k in candle._fields[2:6]})
        if time < ex_date
        else candle
        for time, candle in walk("AAPL", times).items()
    }
    return AlpacaServer(ManualClock(start), {"AAPL": bars})


def marked(bars):
    return [(b.time, b.split or 1, b.dividend or 0) for b in bars if b.split or b.dividend]


def split(vendor, new_rate=4, old_rate=1, day=TODAY):
    kind = "forward_splits" if new_rate > old_rate else "reverse_splits"
    vendor.list_action(kind, day, symbol="AAPL", new_rate=new_rate, old_rate=old_rate)


@pytest.mark.parametrize(("new_rate", "old_rate"), [(4, 1), (1, 8)])
async def test_a_live_split_labels_as_adjusted_prices_do(new_rate, old_rate):
    vendor = market(new_rate / old_rate)
    split(vendor, new_rate, old_rate)
    async with vendor, running(vendor) as run:
        await run.trade(0, 21)
    assert marked(run.bars) == [(TODAY_OPENS, new_rate / old_rate, 0)]

    def outcomes(bars):
        frame = pd.DataFrame(bar._asdict() for bar in bars).astype({"time": "datetime64[ns]"})
        return sl.label(frame)[["start", "end", "outcome"]].to_numpy().tolist()

    adjusted = list(walk("AAPL", TIMES).values())[: len(run.bars)]
    assert outcomes(run.bars) == outcomes(adjusted)
    assert outcomes([replace(bar, split=None) for bar in run.bars]) != outcomes(adjusted)


@pytest.mark.parametrize("stop", [minute(-850), minute(-5), minute(1, 40), minute(3)])
async def test_an_action_lands_once_wherever_the_feed_restarts(stop):
    vendor, labeler = market(4, start=stop), sl.Labeler()
    split(vendor)
    async with vendor:
        async with running(vendor) as before:
            for bar in before.bars:
                labeler.update(**bar._asdict())
        vendor.clock.time = minute(10, 40)
        async with running(vendor, resume={"AAPL": labeler.position("AAPL")}) as after:
            bars = before.bars + after.bars
    assert [bar.time for bar in bars] == TIMES[:80]
    assert marked(bars) == [(TODAY_OPENS, 4, 0)]


async def test_a_dividend_is_found_though_filed_under_its_day_of_payment():
    vendor = market(start=minute(5))
    paid = {"symbol": "AAPL", "process_date": "2024-07-20"}
    vendor.list_action("cash_dividends", TODAY, rate=0.25, **paid)
    vendor.list_action("cash_dividends", TODAY, rate=2.0, special=True, **paid)
    vendor.actions.append(vendor.actions[0])
    vendor.list_action("capital_gains_distributions", TODAY, long_term_rate=0.5, **paid)
    vendor.list_action("cash_dividends", "2024-06-06", rate=9.0, **paid)
    vendor.list_action("cash_dividends", "2024-06-04", rate=9.0, **paid)
    async with vendor, running(vendor) as run:
        assert marked(run.bars) == [(TODAY_OPENS, 1, 2.75)]


async def test_actions_during_a_halt_are_joined_on_the_next_bar():
    vendor = market(start=minute(5), times=[minute(-5000), minute(-4999), *TIMES[70:]])
    vendor.list_action("cash_dividends", "2024-06-03", symbol="AAPL", rate=1.0)
    split(vendor, day="2024-06-04")
    async with vendor, running(vendor) as run:
        assert marked(run.bars) == [(TODAY_OPENS, 4, 0.25)]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("spin_offs", {"source_symbol": "AAPL", "new_symbol": "KID", "new_rate": 1}),
        ("stock_dividends", {"symbol": "AAPL", "rate": 1.0}),
        ("cash_dividends", {"symbol": "AAPL"}),
        ("unit_splits", UNIT | {"alternate_symbol": "AAPLW", "alternate_rate": 0.5}),
        ("unit_splits", UNIT | {"new_symbol": "KID"}),
        ("cash_dividends", {"symbol": "AAPL", "rate": 30.0, "currency": "JPY"}),
    ],
)
async def test_an_action_that_cannot_be_priced_censors(kind, fields):
    vendor = market(1.2, start=minute(5))
    vendor.list_action(kind, TODAY, **fields)
    async with vendor, running(vendor) as run:
        assert (jumps(run.bars), marked(run.bars)) == ([TODAY_OPENS], [])


async def test_a_reorganization_censors_from_its_effective_date():
    vendor = market(1.2, start=minute(5))
    shares = [{"symbol": "AAPL", "source_rate": 10, "new_rate": 9}]
    record = {"id": "1", "symbol": "AAPL", "cash_rate": 5.0, "stock_movements": shares}
    dates = {"effective_date": TODAY, "process_date": "2024-06-07"}
    vendor.actions.append(("reorganizations", record | dates))
    async with vendor, running(vendor) as run:
        assert (jumps(run.bars), marked(run.bars)) == ([TODAY_OPENS], [])


async def test_no_bar_goes_out_while_actions_are_unknown():
    vendor = market(4, start=minute(-30))
    async with vendor, running(vendor) as run:
        vendor.actions_down = True
        split(vendor)
        await run.trade(0, 3)
        assert run.bars[-1].time < TODAY_OPENS
        vendor.actions_down = False
        await run.trade(3, 6)
    assert [bar.time for bar in run.bars] == TIMES[:75]
    assert marked(run.bars) == [(TODAY_OPENS, 4, 0)]


async def test_an_empty_list_does_not_undo_a_known_action():
    vendor = market(4, start=minute(-30))
    split(vendor)
    async with vendor, running(vendor) as run:
        vendor.actions.clear()
        await run.trade(0, 3)
    assert marked(run.bars) == [(TODAY_OPENS, 4, 0)]


@pytest.mark.parametrize(
    ("kind", "fields", "shares"),
    [
        ("stock_dividends", {"symbol": "AAPL", "rate": 1.25}, 1.25),
        ("stock_dividends", {"symbol": "AAPL", "rate": 0.25}, 1.25),
        ("stock_dividends", {"symbol": "AAPL", "rate": 2.5, "additional_rate": 1.5}, 2.5),
        ("stock_dividends", {"symbol": "AAPL", "rate": 1.0, "additional_rate": 1.0}, 2.0),
        ("unit_splits", UNIT, 1.5),
    ],
)
async def test_a_stock_dividend_or_unit_split_of_known_size_rescales(kind, fields, shares):
    vendor = market(shares, start=minute(5))
    vendor.list_action(kind, TODAY, **fields)
    async with vendor, running(vendor) as run:
        assert (jumps(run.bars), marked(run.bars)) == ([], [(TODAY_OPENS, shares, 0)])


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(("new_rate", "old_rate"), [(5, 4), (1, 8)])
async def test_a_split_listed_just_before_its_bar_is_asked_for_in_time(
    new_rate, old_rate, streamed
):
    vendor = market(new_rate / old_rate)
    vendor.bars["MSFT"], vendor.stream_down = walk("MSFT", TIMES), not streamed
    async with vendor, running(vendor) as run:
        await run.trade(0, 1)
        split(vendor, new_rate, old_rate)
        await run.advance(minute(1, 35))
    assert marked(run.of("AAPL")) == [(TODAY_OPENS, new_rate / old_rate, 0)]
    assert (jumps(run.of("AAPL")), vendor.action_requests) == ([], ["AAPL,MSFT", "AAPL"])


async def test_a_bar_that_may_be_a_split_waits_for_the_list_and_holds_up_no_other():
    vendor = market(4)
    vendor.bars["MSFT"] = walk("MSFT", TIMES)
    async with vendor, running(vendor) as run:
        vendor.actions_down = True
        await run.trade(0, 3)
        assert (run.of("AAPL")[-1].time, run.of("MSFT")[-1].time) == (TIMES[69], minute(1))
        split(vendor)
        vendor.actions_down = False
        await run.trade(3, 6)
    assert [bar.time for bar in run.of("AAPL")] == TIMES[:75]
    assert (jumps(run.of("AAPL")), marked(run.bars)) == ([], [(TODAY_OPENS, 4, 0)])


@pytest.mark.parametrize(("factor", "censors"), [(2, True), (0.1, True), (1.5, False)])
async def test_an_unexplained_move_censors_only_if_it_is_too_like_a_split(factor, censors):
    async with market(factor) as vendor, running(vendor) as run:
        await run.trade(0, 3)
    assert [bar.time for bar in run.bars] == TIMES[:72]
    assert (jumps(run.bars), marked(run.bars)) == ([TODAY_OPENS] * censors, [])


async def test_an_old_crash_that_the_vendor_has_had_time_to_explain_is_a_price_move():
    vendor = market(4, start=minute(0) + 8 * DAY)
    async with vendor, running(vendor, since=TIMES[0]) as run:
        assert ([bar.time for bar in run.bars], jumps(run.bars)) == (TIMES, [])


async def test_an_action_that_is_listed_late_censors_the_windows_still_open(caplog):
    vendor, censored = market(1.05), []
    async with vendor, running(vendor) as run:
        await run.trade(0, 3)
        split(vendor, 21, 20)
        await run.trade(3, 25)
    labeler = sl.Labeler(volatility=0.5, horizon=15)
    labeler.on_censored = censored.extend
    labels = [label for bar in run.bars for label in labeler.update(**bar._asdict())]
    (noticed,) = jumps(run.bars)
    assert minute(2) <= noticed <= minute(10)
    assert TIMES[69] in [window.start for window in censored]
    assert not [label for label in labels if label.start < TODAY_OPENS and label.end >= noticed]
    assert (marked(run.bars), run.feed.counts.late_actions) == ([], 1)
    assert "only now listed a corporate action of 2024-06-05T04:00:00Z (split 1.05" in caplog.text


async def test_a_late_action_from_before_the_first_bar_censors_nothing():
    async with market(start=minute(5)) as vendor, running(vendor, warm=3) as run:
        split(vendor)
        await run.trade(5, 25)
    assert (jumps(run.bars), run.feed.counts.late_actions) == ([], 0)


async def test_daily_bars_follow_new_york_across_daylight_saving():
    days = pd.bdate_range("2024-10-28", "2024-11-08", tz="America/New_York")
    times = [to_nanoseconds(day) for day in days]
    vendor = market(4, times[4] + 600 * MINUTE, times, ex_date=times[5])
    vendor.interval = DAY
    split(vendor, day="2024-11-04")
    async with vendor, running(vendor, warm=3) as run:
        await run.advance(times[5] + DAY + 34 * SECOND)
        assert [bar.time for bar in run.bars] == times[1:5]
        await run.advance(times[5] + DAY + 35 * SECOND)
    assert [bar.time for bar in run.bars] == times[1:6]
    assert (jumps(run.bars), marked(run.bars)) == ([], [(times[5], 4, 0)])
