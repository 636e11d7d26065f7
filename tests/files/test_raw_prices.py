"""Splits in the files of vendors whose prices are raw."""

import re

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.files.bars import History
from tests.files.files import (
    FIELDS,
    as_frame,
    assert_same,
    comparable,
    in_chunks,
    random_bars,
    read,
)

# Hourly, through an evening that reaches past midnight UTC.
DAYS = pd.bdate_range("2024-01-02", periods=12, tz="America/New_York")
TIMES = pd.DatetimeIndex([day + pd.Timedelta(hours=h) for day in DAYS for h in range(9, 20)])
ADJUSTED = random_bars(len(TIMES)).assign(symbol="NVDA", time=TIMES.tz_convert("UTC").as_unit("ns"))
EX_DATE = DAYS[6]
RAW = ADJUSTED.copy()
RAW.loc[TIMES < EX_DATE, FIELDS[:4]] *= 8


def polygon(bars, ticker="NVDA"):
    flat = bars[FIELDS].assign(ticker=ticker, window_start=bars.time.astype("int64"))
    return flat.assign(transactions=5).to_csv(index=False)


def test_an_unexplained_overnight_step_is_censored_and_kept_out_of_volatility(tmp_path, caplog):
    labels = sl.label(read(tmp_path, polygon(RAW)), unresolved=True)
    assert re.search(r"'NVDA' at 2024-01-10T14:00.*may be a split.*--actions", caplog.text)
    assert labels.ret.min() > -0.1
    assert labels.volatility.max() < 0.02
    assert set(labels.reason.dropna()) == {"split", "open"}
    framed = sl.label(pd.read_csv(tmp_path / "X.csv"), unresolved=True)
    np.testing.assert_allclose(framed.ret, labels.ret, atol=1e-12)


@pytest.mark.parametrize("rows", [11, 33, 1000])
def test_chunks_do_not_hide_it(tmp_path, rows):
    known = sl.label(read(tmp_path, polygon(RAW)))
    with History(tmp_path / "X.csv", chunk_rows=rows) as history:
        assert_same(comparable(in_chunks(history, sl.Config())), comparable(known))
        assert "1 step of split size" in history.summary()
        assert as_frame(history.in_time_order()).possible_split.sum() == 1


def test_a_labeler_sees_the_step_between_two_frames(tmp_path):
    known = sl.label(read(tmp_path, polygon(RAW)))
    frame = pd.read_csv(tmp_path / "X.csv")
    labeler = sl.Labeler()
    labels = pd.concat(labeler.update_many(day) for _, day in frame.groupby(TIMES.date))
    np.testing.assert_allclose(labels.sort_values("start").ret, known.ret, atol=1e-12)


def test_a_repeat_of_the_bar_after_a_split_stays_a_repeat(tmp_path):
    known = sl.label(read(tmp_path, polygon(RAW)))
    frame = pd.read_csv(tmp_path / "X.csv")
    np.testing.assert_allclose(sl.label(pd.concat([frame, frame])).ret, known.ret, atol=1e-12)


def test_elsewhere_a_crash_is_a_label(tmp_path):
    (tmp_path / "none.csv").write_text("symbol,date,split\n")
    for bars in (
        read(tmp_path, RAW.to_csv()),
        read(tmp_path, polygon(RAW, "O:NVDA240119C00500000")),
        read(tmp_path, polygon(RAW), actions=tmp_path / "none.csv"),
        read(tmp_path, polygon(RAW), fields={"after_gap": None}),
        read(tmp_path, polygon(RAW), fields={"possible_split": None}),
    ):
        assert sl.label(bars).ret.min() < -0.8


@pytest.mark.parametrize(
    "text",
    [
        "symbol,date,split,dividend\nNVDA,2024-01-10,8,\nKO,2024-01-11,,0.5\n",
        "ticker,execution_date,split_from,split_to\nNVDA,2024-01-10,1,8\nNVDA,2021-07-20,1,4\n",
        "Date,Stock Splits\n2024-01-10,8:1\n",
        "Date,Dividends,Stock Splits\n2024-01-10 00:00:00-05:00,0.0,8.0\n",
        '{"results": [{"ticker": "NVDA", "ex_date": "2024-01-10", "ratio": "8-for-1"}]}',
    ],
)
def test_actions_give_the_labels_of_adjusted_prices(tmp_path, text):
    (actions := tmp_path / "actions.txt").write_text(text)
    known = sl.label(ADJUSTED)
    labels = sl.label(read(tmp_path, polygon(RAW), actions=actions))
    assert list(labels.outcome) == list(known.outcome)
    np.testing.assert_allclose(labels.ret, known.ret, atol=1e-12)
    with History(tmp_path / "X.csv", chunk_rows=11, actions=actions) as history:
        assert_same(comparable(in_chunks(history, sl.Config())), comparable(labels))


def test_a_weekends_dividend_lands_on_monday(tmp_path):
    (actions := tmp_path / "actions.csv").write_text("date,dividend\n2024-01-06,0.25\n")
    bars = read(tmp_path, polygon(RAW), actions=actions)
    assert list(bars.time[bars.dividend > 0]) == [DAYS[4] + pd.Timedelta(hours=9)]


def test_a_split_is_not_applied_twice(tmp_path):
    (actions := tmp_path / "actions.csv").write_text("date,split\n2024-01-10,8\n")
    with pytest.raises(sl.InputError, match=r"line 68.*split of 8.*adjusted already"):
        read(tmp_path, polygon(ADJUSTED), actions=actions)
    with pytest.raises(sl.InputError, match="give --no-adjust"):
        read(tmp_path, RAW.assign(adj_close=ADJUSTED.close).to_csv(), actions=actions)
