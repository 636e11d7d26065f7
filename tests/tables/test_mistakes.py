"""A newcomer's mistakes give the right labels or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel.cli.main import main

NEW_YORK = "America/New_York"
SESSION = {"session": f"09:30-16:00 {NEW_YORK}"}


@pytest.fixture(autouse=True, scope="module")
def compiled():
    """So that the notice of compiling is not among a test's warnings."""
    sl.label(minutes(), **SESSION)
    sl.label(minutes()[::-1], signals=signals_on(minutes(), stop=1))


def minutes(first="09:30", last="15:59", days=3):
    """Stamped in New York."""
    dates = pd.bdate_range("2024-03-05", periods=days).strftime("%Y-%m-%d")
    times = [pd.date_range(f"{day} {first}", f"{day} {last}", freq="min") for day in dates]
    time = times[0].append(times[1:]).tz_localize(NEW_YORK)
    close = 130 * np.exp(np.random.default_rng(0).normal(0, 0.0005, len(time)).cumsum())
    is_busy = (time.strftime("%H:%M") >= "09:30") & (time.hour < 16)
    return pd.DataFrame({"time": time, "close": close, "volume": np.where(is_busy, 1000, 20)})


def naive(frame, zone=NEW_YORK):
    return frame.assign(time=frame["time"].dt.tz_convert(zone).dt.tz_localize(None))


def signals_on(bars, **columns):
    return bars[["time"]][50::40].assign(side=1, **columns)


@pytest.mark.parametrize("hours", [("09:30", "15:59"), ("04:00", "19:59")])
@pytest.mark.parametrize("days", [1, 30])
def test_local_stamps_without_a_zone_are_refused_under_a_session(hours, days, caplog):
    bars = minutes(*hours, days)
    for call, wrong in (sl.label, naive(bars)), (sl.sweep, pl.from_pandas(naive(bars))):
        with pytest.raises(sl.InputError, match=f"look like the time in {NEW_YORK}"):
            call(wrong, **SESSION)
    right = sl.label(bars, **SESSION)
    assert sl.label(naive(bars, "UTC"), **SESSION)["ret"].equals(right["ret"])
    assert not caplog.text


def test_a_market_that_never_closes_fits_any_session(caplog):
    bars = naive(minutes("00:00", "23:59")).drop(columns="volume")
    assert len(sl.label(bars, **SESSION))
    assert not caplog.text


def test_files_of_local_stamps(tmp_path, capsys, caplog):
    bars, signals, out = (str(tmp_path / name) for name in ("a.csv", "s.csv", "out.csv"))
    command = ["label", bars, "-o", out, "--session", SESSION["session"]]
    naive(minutes()).to_csv(bars, index=False)
    assert main(command) != 0
    assert f"--timezone {NEW_YORK}" in capsys.readouterr().err
    assert main([*command, "--timezone", NEW_YORK]) == 0
    assert not caplog.text
    with pytest.raises(sl.InputError, match="look like the time in"):
        sl.sweep(sl.read_bars(bars), **SESSION)

    naive(minutes(), "UTC").to_csv(bars, index=False)
    naive(signals_on(minutes())).to_csv(signals, index=False)
    assert main([*command, "--signals", signals]) != 0
    assert "signals: their times have no zone" in capsys.readouterr().err


def test_local_signals_without_a_zone_are_refused_under_a_session():
    bars = minutes()
    signals = signals_on(bars)
    bars = naive(bars, "UTC")
    with pytest.raises(sl.SignalError, match="look like the time in"):
        sl.label(bars, signals=naive(signals), **SESSION)
    labels = sl.label(bars, signals=naive(signals, "UTC"), **SESSION, unresolved=True)
    assert labels["start"].tolist() == naive(signals, "UTC")["time"].tolist()


def test_dates_of_signals_do_not_slip_a_day_on_a_file_in_another_zone(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=9, tz="Asia/Tokyo")
    pd.DataFrame({"date": days, "close": 100.0}).to_csv(tmp_path / "a.csv", index=False)
    signals = pd.Series(1, days[2:3].tz_localize(None))
    with pytest.raises(sl.SignalError, match="tz_localize"):
        sl.label(sl.read_bars(tmp_path / "a.csv"), signals=signals)


@pytest.mark.parametrize("rules", [{}, {"every": "1h"}, {"entry": "next_open", **SESSION}])
def test_a_signal_from_before_the_bars_is_no_trade_on_the_first(rules):
    bars = minutes().assign(symbol="A", open=lambda frame: frame["close"])
    first = bars["time"][0]
    signals = pd.Series(1, [first - pd.Timedelta(hours=hours) for hours in (1000, 170, 167, 0)])
    rules = {"volatility": 0.001, "horizon": 2, **rules}
    rows = sl.label(bars, signals=signals, unresolved=True, **rules)
    assert (rows["reason"] == "warmup").tolist() == [True, True, False, False]
    assert rows["ret"].notna().tolist() == [False, False, True, True]

    labeler = sl.Labeler(events="signal", **rules)
    censored = []
    labeler.on_censored = censored.extend
    for time in signals.index:
        labeler.signal("A", time, 1)
    assert labeler.update_many(bars)["ret"].tolist() == rows["ret"][2:].tolist()
    assert [window.reason for window in censored] == ["warmup", "warmup"]


def test_a_signal_waits_over_a_weekend():
    bars = minutes(days=5)
    saturday = pd.Series(1, [pd.Timestamp("2024-03-09", tz=NEW_YORK)])
    labels = sl.label(bars, signals=saturday, volatility=0.001)
    assert labels["start"].tolist() == [pd.Timestamp("2024-03-11 09:30", tz=NEW_YORK)]


@pytest.mark.parametrize("term", ["profit", "stop"])
def test_a_signals_width_that_is_a_price_is_refused(term):
    bars = minutes()
    with pytest.raises(sl.SignalError, match=r"in row 0.*below 1000.*stop_price"):
        sl.label(bars, signals=signals_on(bars, **{term: 1280}))
    assert len(sl.label(bars, signals=signals_on(bars, **{term: 128})))


@pytest.mark.parametrize(
    ("of_bars", "of_signals", "words"),
    [
        ({"symbol": "spy_1m"}, {"symbol": "SPY"}, "no bars of 'SPY', only of 'spy_1m'"),
        ({"side": -1}, {}, "own sides open windows"),
        ({}, {"Stop Loss": 120}, "name a price stop_price"),
        ({}, {"take_profit": 140}, "name a price profit_price"),
    ],
)
def test_signals_that_do_not_do_what_they_seem_to(of_bars, of_signals, words, caplog):
    bars = minutes()
    sl.label(bars, signals=signals_on(bars, symbol="SPY", sl=120, stop_price=120))
    assert not caplog.text
    sl.label(bars.assign(**of_bars), signals=signals_on(bars, **of_signals))
    assert words in caplog.text


@pytest.mark.parametrize(
    ("bars", "rules", "words"),
    [
        (minutes()[:15], {}, "needs 20 bars to warm up"),
        (minutes().assign(close=np.nan), {}, "no row has a close"),
        (minutes(), {**SESSION, "interval": "30s", "volatility": 0.01}, "setting interval"),
    ],
)
def test_why_there_are_no_labels(bars, rules, words, caplog):
    assert sl.label(bars, **rules).empty
    assert words in caplog.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"volatility": pd.Series([0.01, 0.02])}, "column volatility"),
        ({"timezone": NEW_YORK}, "tz_localize"),
        ({"stop_price": 120}, "column of the bars or the signals"),
        ({"horizon": None}, "0 turns it off"),
        ({"session": "09:30-16:00 EST"}, "no summer time"),
        ({"bars": "prices.csv"}, "read_bars"),
        ({"signals": "signals.csv"}, "read_signals"),
        ({"signals": pd.date_range("2024", periods=2)}, "pd.Series"),
        ({"signals": pd.Series(1, pd.to_datetime(["2024-03-05", None]))}, "row 1 has no time"),
    ],
)
def test_a_wrong_argument_is_told_where_it_belongs(arguments, words):
    with pytest.raises(sl.StreamlabelError, match=words):
        sl.label(**{"bars": minutes(), **arguments})
