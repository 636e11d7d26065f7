"""Periods of whole weeks start on Monday."""

from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.bars.days import DayBuilder, LocalDays
from streamlabel.bars.spec import BarSpec
from tests.files.files import FIELDS, random_bars

TRADES = Path(__file__).parent / "dirty" / "weekly_trades.csv"


def march(day):
    return pd.Timestamp(2024, 3, day).value


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_weekly_bars_are_the_weeks_of_pandas(zone):
    bars = sl.read_bars(TRADES, bars="time:1W", timezone=zone)
    trades = pd.read_csv(TRADES, parse_dates=["time"], index_col="time")
    known = trades.price.resample("W-MON", label="left", closed="left").ohlc()[:-1]
    assert list(bars.time) == list(known.index.tz_localize(zone or "UTC"))
    assert bars[FIELDS[:4]].values.tolist() == known.values.tolist()


@pytest.mark.parametrize("every", ["1W", "14D"])
def test_weekly_windows_open_on_sunday(every):
    bars = random_bars(90).assign(time=pd.date_range("2024-01-03", periods=90, unit="s"))
    labels = sl.label(bars, every=every, volatility=0.01, horizon=1)
    assert set(labels.start.dt.day_name()) == {"Sunday"}
    assert set(labels.start.diff().dropna()) == {pd.Timedelta(every)}


@pytest.mark.parametrize(("last", "stamps"), [(8, [7, 11, 18]), (12, [11, 18])])
def test_a_stored_week_that_began_on_thursday_goes_on(monkeypatch, last, stamps):
    with monkeypatch.context() as released:
        released.setattr(BarSpec, "origin", 0)
        old = BarBuilder("time:1W")
        for day in range(7, last + 1):
            old.update("A", march(day), day, 1)
    builder = BarBuilder("time:1W")
    builder.restore_symbol("A", old.snapshot_symbol("A"))
    bars = []
    for day in range(last + 1, 26):
        said_complete = builder.complete_until(march(day - 1) - 1)
        if bar := builder.advance("A", march(day) - 1):
            assert bar.time > said_complete
            bars.append(bar)
        assert builder.update("A", march(day), day, 1) is None
    assert [bar.time for bar in bars] == list(map(march, stamps))
    assert np.sum([bar.trades for bar in bars]) == len(range(7, 25))


@pytest.mark.parametrize("step", [1, 2, 99])
def test_a_labelers_stored_week_ends_on_its_wednesday(step):
    """Release 0.2.0 made the snapshot, of the days up to Saturday, 20 January."""
    labeler = sl.Labeler.restore(Path(__file__).with_name("thursday_week.snapshot").read_bytes())
    bars = pd.DataFrame({"time": pd.date_range("2024-01-21", "2024-02-05"), "close": 100.2})
    labels = pd.concat(labeler.update_many(bars[n : n + step]) for n in range(0, len(bars), step))
    assert list(labels.end.dt.strftime("%a %d")) == ["Wed 24", "Sun 28", "Sun 04"]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_single_trades_make_the_same_weeks(zone):
    known = sl.read_bars(TRADES, bars="time:1W", timezone=zone)
    builder = DayBuilder("time:1W", LocalDays(ZoneInfo(zone)))
    trades = pd.read_csv(TRADES).itertuples(index=False)
    made = [builder.update("A", pd.Timestamp(t, tz=zone).value, *rest) for t, *rest in trades]
    assert [(bar.time, bar.close) for bar in made if bar] == [
        (bar.time.value, bar.close) for bar in known.itertuples()
    ]
