"""Clock messages bring labels sooner, and never other ones."""

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.wire.entries import LoggedMark, LoggedWindow
from tests.service.helpers import (
    FIXED,
    assert_right,
    bar,
    expected_labels,
    minute,
    service,
    whole_log,
)
from tests.service.offline import read_log, records

TIMED = FIXED.replace(horizon="5min")


def stamp(number):
    return pd.Timestamp(minute(number)).value


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_silent_symbol_times_out_and_the_clock_survives_a_restart(offline, checkpoint):
    service = offline(TIMED)
    for symbol in "AB":
        service.send(f"bars/{symbol}", [bar(0), bar(1, 100.5)])
    assert not service.send("clock/A", {"time": minute(5)})
    assert [(x.symbol, x.end, x.known) for x in service.labels] == [("A", stamp(1), stamp(5))]
    service.restart(checkpoint)
    assert "the clock had already said" in service.send("bars/A", bar(4))[0]
    assert not service.send("clock", {"time": minute(6)})
    assert [label.symbol for label in service.labels] == ["A", "B"]
    assert ("B", "empty") in [(window.symbol, window.reason) for window in service.censored]


def test_a_bad_clock_is_refused(offline):
    service = offline(TIMED)
    service.send("bars/A", [bar(0), bar(1)])
    assert "max_ahead" in service.send("clock", {"time": "2030-01-01"})[0]
    assert "ticker" in service.send("clock", {"time": minute(9), "ticker": "B"})[0]
    assert not service.send("clock/unknown", {"time": minute(9)})
    assert (service.labels, list(service.table.states)) == ([], ["A"])


def test_the_clock_finishes_a_time_bar_only_when_its_interval_is_over(offline):
    def trade(second, price):
        return {"time": stamp(0) + second * 10**9, "price": price, "size": 1}

    service = offline(FIXED, trade_bars="time:1min")
    service.send("trades/A", [trade(1, 100), trade(61, 101)])
    service.send("clock", {"time": stamp(0) + 90 * 10**9})
    assert not service.send("trades/A", trade(100, 110))
    assert not service.labels
    service.send("clock", {"time": stamp(2) - 1})
    service.restart()
    assert [(label.end, label.outcome) for label in service.labels] == [(stamp(1), "profit")]
    assert "the clock" in service.send("trades/A", trade(110, 50))[0]
    assert not service.send("trades/A", [trade(120, 90), trade(180, 90)])
    assert [label.outcome for label in service.labels] == ["profit", "stop"]


@pytest.mark.parametrize(
    ("spec", "session", "zone"),
    [
        ("time:1D", "09:30-16:00 America/New_York", None),
        ("time:1D", None, "America/New_York"),
        ("time:2D", None, "Asia/Tokyo"),
    ],
)
@pytest.mark.parametrize("has_clocks", [False, True])
@pytest.mark.slow
def test_daily_bars_of_trades_are_those_of_the_table(offline, spec, session, zone, has_clocks):
    times = pd.date_range("2024-03-05", periods=203, freq="90min", tz="UTC")
    trades = pd.DataFrame({"symbol": "A", "time": times, "price": range(100, 303), "size": 1})
    config = FIXED.replace(session=session, overnight="hold")
    service = offline(config, trade_bars=spec, trade_timezone=zone)
    for start in range(0, 203, 10):
        if has_clocks:
            assert not service.send("clock", {"time": times[start].value - 1})
        assert not service.send("trades", records(trades[start : start + 10]))
        service.restart(checkpoint=start % 20)
    bars = sl.build_bars(trades, spec, session=session, timezone=zone)
    assert_right(service.labels, expected_labels(bars, config))


def test_the_learners_log_follows_the_names_with_indicators(offline):
    service = offline(FIXED.replace(name="model", indicators="ret:1"), FIXED)
    service.send("bars/A", [bar(0), bar(1, 101)])
    service.send("clock", {"time": minute(3)})
    first, second, mark = read_log(service.journal, "windows")
    assert isinstance(first, LoggedWindow) and first.features == {"ret_1": None}
    assert (second.name, second.features) == ("model", {"ret_1": pytest.approx(0.01)})
    assert isinstance(mark, LoggedMark) and (mark.name, mark.time) == ("model", stamp(3))


async def test_a_publisher_sends_many_clocks_at_once_and_in_order(mosquitto, tmp_path):
    symbols = [f"S{n}" for n in range(500)]
    async with service(mosquitto.url, tmp_path, TIMED) as running:
        async with sl.Publisher(mosquitto.url) as publisher:
            await publisher.send(sl.Bar(symbol=s, **bar(n)) for n in (0, 1) for s in symbols)
            for symbol in symbols:
                await publisher.advance(minute(5), symbol)
            await publisher.send([sl.Bar(symbol="S0", **bar(5))])
            await publisher.advance(stamp(6))
            progress = await publisher.flush()
        assert (progress.counted, progress.refused, progress.number) == (1000, 1, 4)
        assert running.status().open_windows == 0
        assert len(await whole_log(mosquitto.url)) == 500
