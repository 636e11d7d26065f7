"""Deadlines, sessions, holes and last bars, on cases whose answers are plain."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamlabel as sl
from streamlabel.schema import HOLE_FLAGS
from tests.markets import FIXED, as_frame, assert_identical, by_start, closes, feed, untidy_case

NEW_YORK = "America/New_York"


def at(zone=NEW_YORK, **prices):
    """Closes by their stamps, as in `at(**{"2024-03-01 15:58": 100})`."""
    return pd.Series(list(prices.values()), pd.DatetimeIndex(list(prices), tz=zone), float)


def minutes(first, last, step="1min"):
    time = pd.date_range(first, last, freq=step, tz=NEW_YORK)
    return pd.DataFrame({"time": time, "close": 100 + np.arange(len(time)) % 2 / 100})


WEEKEND = at(**{"2024-03-01 15:58": 100, "2024-03-01 15:59": 100.1, "2024-03-04 09:30": 105})


def test_no_bar_after_the_deadline_touches():
    first, second, _ = sl.label(WEEKEND, **FIXED, horizon="30min", unresolved=True).itertuples()
    assert (first.outcome, first.exit) == ("timeout", 100.1)
    assert (f"{first.end:%H:%M}", f"{first.known:%H:%M}") == ("15:59", "16:28")
    assert (second.outcome, second.reason) == ("censored", "empty")
    loose = sl.label(WEEKEND, **FIXED, horizon="30min", deadline="next_bar")
    assert loose["outcome"].tolist() == ["profit", "profit"]


def test_the_clock_brings_the_label_of_a_silent_symbol():
    labeler = sl.Labeler(**FIXED, horizon="30min")
    labeler.update_many(WEEKEND[:2])
    assert labeler.advance("2024-03-01T16:27:59-05:00") == []
    labels = labeler.advance("2024-03-01T16:28-05:00")
    assert_identical(as_frame(labels), sl.label(WEEKEND, **FIXED, horizon="30min"))
    with pytest.raises(sl.StaleBarError, match="clock"):
        labeler.update("asset", "2024-03-01T16:10-05:00", 100)


@pytest.mark.parametrize("seed", range(40))
def test_the_clock_changes_no_bit(seed):
    config, bars = untidy_case(seed, size=100)
    bars = bars.drop(columns=["seq", *HOLE_FLAGS], errors="ignore")
    bars = bars.drop_duplicates(["symbol", "time"])
    labeler, labels = sl.Labeler(config), []
    for row in range(len(bars)):
        bar = bars[row : row + 1]
        for early in ("45min", "1us"):
            labels += labeler.advance(
                bar["time"].item() - pd.Timedelta(early), bar["symbol"].item()
            )
        labels += feed(labeler, bar)
    assert_identical(by_start(as_frame(labels)), sl.label(bars, config))


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/Berlin", "Australia/Sydney"])
@pytest.mark.parametrize("deadline", ["strict", "next_bar"])
@pytest.mark.parametrize("horizon", ["1D", "7D", "28D"])
def test_days_end_on_the_same_dates_through_changes_of_the_clocks(zone, deadline, horizon):
    days = pd.bdate_range("2022-01-03", "2023-12-29")
    rules = {"volatility": 0.5, "horizon": horizon, "deadline": deadline}
    expected = sl.label(pd.Series(100.0, days), **rules)
    for index in (days.tz_localize(zone), days.tz_localize(zone).tz_convert("UTC")):
        bars = pd.DataFrame({"time": index, "close": 100.0})
        labels = sl.label(bars, **rules)
        ends = labels["end"].dt.tz_convert(zone).dt.tz_localize(None)
        assert ends.tolist() == expected["end"].tolist()
        assert_identical(by_start(as_frame(feed(sl.Labeler(**rules), bars))), labels)


@pytest.mark.parametrize(
    ("session", "day", "last_end"),
    [
        ("XNYS", "2023-11-24", "12:59"),  # a half day
        ("XNYS", "2023-11-27", "15:59"),
        ("09:30-16:00 America/New_York", "2023-11-24", "15:59"),
        ("CME_Equity", "2023-11-28", "16:59"),
    ],
)
def test_windows_end_at_the_close(session, day, last_end):
    bars = minutes(f"{day} 04:00", f"{day} 17:30")
    labels = sl.label(bars, **FIXED, horizon=0, session=session)
    assert set(labels["end"].dt.strftime("%H:%M")) == {last_end}
    assert set(labels["known"] - labels["end"]) == {pd.Timedelta("1min")}


def test_a_lunch_break_ends_no_window_and_is_no_hole():
    time = pd.date_range("2024-03-04 09:30", "2024-03-04 16:00", freq="30min", tz="Asia/Hong_Kong")
    trading = time[time.hour != 12]
    labels = sl.label(
        pd.Series(100.0, trading), **FIXED, session="XHKG", interval="30min", horizon=2
    )
    window = labels.set_index("start").loc["2024-03-04 11:30+08:00"]
    assert f"{window['end']:%H:%M}" == "13:30"


def test_no_return_spans_a_night():
    days = [minutes(f"2024-03-0{day} 09:30", f"2024-03-0{day} 15:59") for day in (4, 5)]
    calm = sl.label(pd.concat(days), session="XNYS")
    days[1]["close"] *= 1.5
    jumpy = sl.label(pd.concat(days), session="XNYS")
    assert jumpy["volatility"].tolist() == approx(calm["volatility"].tolist())


@pytest.mark.parametrize("shown_by", ["seq", "interval", *HOLE_FLAGS])
def test_a_hole_censors_and_stays_out_of_volatility(shown_by):
    bars = minutes("2024-03-04 10:00", "2024-03-04 12:00").drop(index=[60, 61])
    bars.loc[62:, "close"] *= 1.5
    rules = {"interval": "1min"} if shown_by == "interval" else {}
    marks = {"seq": {"seq": bars.index}} | {flag: {flag: bars.index == 62} for flag in HOLE_FLAGS}
    labels = sl.label(bars.assign(**marks.get(shown_by, {})), **rules, unresolved=True)
    assert (labels["reason"] == HOLE_FLAGS.get(shown_by, "gap")).sum() == 10
    assert labels["volatility"].max() < 2e-4


def test_a_price_within_rounding_of_a_barrier_touches_it():
    labels = sl.label(closes(100, 105, high=[100, 110]), volatility=0.1, profit=1)
    assert labels["outcome"].tolist() == ["profit"]


def test_the_last_bar_ends_every_window_and_may_be_worth_nothing():
    bars = closes(100, 100, 0, side=[1, -1, 1], final=[False, False, True])
    labels = sl.label(bars, **FIXED, profit=0, unresolved=True)
    assert labels[["outcome", "ret"]].to_numpy().tolist() == [["stop", -1], ["timeout", 1]]
    unmarked = bars.drop(columns="final")
    with pytest.raises(sl.BarError, match="total loss"):
        sl.label(unmarked, **FIXED)
    halted = sl.label(unmarked.assign(volume=[1, 1, 0]), **FIXED, unresolved=True)
    assert halted["outcome"].tolist() == ["open", "open"]


@pytest.mark.parametrize("roll", [7, -7])
def test_a_roll_is_no_move(roll):
    bars = closes(100, 100.5, 100.5 + roll, roll=[0, 0, roll])
    label = sl.label(bars, **FIXED, horizon=2).iloc[0]
    assert (label["outcome"], label["ret"]) == ("timeout", approx(0.005))


def test_complete_entries_are_those_whose_horizon_the_data_holds():
    bars = closes(100, 90, 80, 70, 60, 50)
    assert len(sl.label(bars, **FIXED, horizon=3)) == 5
    assert len(sl.label(bars, **FIXED, horizon=3, complete=True)) == 3
    assert len(sl.label(bars, **FIXED, horizon="84h", complete=True)) == 2


@pytest.mark.parametrize(
    ("rules", "cause"),
    [({"horizon": "1h"}, "longer than a bar"), ({"session": "XNYS"}, "inside the session")],
)
def test_it_says_why_there_are_no_labels(rules, cause, caplog):
    assert sl.label(closes(*range(100, 140)), **rules).empty
    assert cause in caplog.text
