"""Made-up files with the faults that real ones have, as files and as frames."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.files.bars import History
from tests.files.files import FIELDS, in_chunks, random_bars, read

DIRTY = Path(__file__).parent / "dirty"
RULES = {"volatility": 0.01, "horizon": 2}


def dirty(name):
    return pd.read_csv(DIRTY / f"{name}.csv")


@pytest.fixture(params=["frame", "file", "chunks"])
def label(request, tmp_path):
    def through(bars, fields=None, adjust=True, **rules):
        rules = RULES | rules
        if request.param == "frame":
            return sl.label(bars, fields=fields, adjust=adjust, **rules)
        bars.to_csv(path := tmp_path / "asset.csv", index=False)
        if request.param == "file":
            return sl.label(sl.read_bars(path, fields=fields, adjust=adjust), **rules)
        with History(path, chunk_rows=10, fields=fields, adjust=adjust) as history:
            return in_chunks(history, sl.Config(**rules))

    return through


def test_metastocks_date_is_a_known_name(label):
    labels = label(dirty("newest_first_unknown_date"), volatility=0.005)
    assert labels.outcome.tolist() == ["profit"] * 7


@pytest.mark.parametrize("written", [int, str, lambda day: 86_400 * day % 10**9 + 10**9])
def test_rows_under_an_unknown_date_are_not_taken_in_their_order(written):
    bars = dirty("newest_first_unknown_date").rename(columns={"<DTYYYYMMDD>": "Stichtag"})
    bars["Stichtag"] = bars.Stichtag.map(written)
    with pytest.raises(sl.InputError, match="'Stichtag' looks like one"):
        sl.label(bars)
    rules = {"volatility": 0.005, "horizon": 2}
    assert set(sl.label(bars, fields={"time": "Stichtag"}, **rules).outcome) == {"profit"}
    assert set(sl.label(bars, fields={"time": None}, **rules).outcome) == {"stop"}


@pytest.mark.parametrize("spell", [str, lambda name: name.strip("<>").title()])
def test_a_first_price_beside_an_open(label, spell):
    bars = dirty("open_is_previous_close").rename(columns=spell)
    with pytest.raises(sl.InputError, match="could be the open"):
        label(bars)
    assert label(bars, fields={"open": "first"}).exit[0] == 95
    assert label(bars.drop(columns=spell("<OPEN>"))).exit[0] == 95


def test_a_revised_last_row(label):
    bars = dirty("revised_last_row")
    assert sl.read_bars(DIRTY / "revised_last_row.csv").volume.tolist() == [100] * 29 + [120]
    bars.loc[30, ["high", "close"]] = 55
    assert label(bars).exit.tolist() == label(bars.drop(29)).exit.tolist()
    assert label(bars).outcome.iloc[-1] == "profit"


def test_a_negative_adjusted_close(label):
    bars = dirty("negative_adj_close")
    with pytest.raises(sl.InputError, match=r"(row 0|line 2).*adjust=False"):
        label(bars)
    assert label(bars, adjust=False).entry[0] == 50.1731


def test_ticks_with_their_quotes(label):
    with pytest.raises(sl.InputError, match="trades, not bars: build bars"):
        label(dirty("quotes_taken_for_range"))
    assert len(sl.read_bars(DIRTY / "quotes_taken_for_range.csv", bars="time:1min")) == 2


@pytest.mark.parametrize("unit", ["ms", "datetime"])
def test_ticks_at_uneven_times(label, unit):
    stamps = 1_709_510_400_000 + np.random.default_rng(0).integers(1, 9000, 500).cumsum()
    time = stamps if unit == "ms" else pd.to_datetime(stamps, unit="ms")
    ticks = pd.DataFrame({"time": time, "price": random_bars(500).close})
    with pytest.raises(sl.InputError, match="trades, not bars"):
        label(ticks)
    assert len(label(ticks, fields={"close": "price"})) > 400


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("adjusted_close", [False, True])
def test_yahoos_split_counts_only_where_the_prices_show_it(label, order, adjusted_close):
    unapplied = dirty("yahoo_split_not_applied")
    applied = unapplied.copy()
    applied.iloc[:30, 1:5] /= 4
    known = sl.label(applied.drop(columns="Stock Splits"), **RULES).ret.tolist()
    for bars in (unapplied, applied):
        bars = bars.assign(**{"Adj Close": bars.Close}) if adjusted_close else bars
        assert label(bars[::order]).ret.tolist() == pytest.approx(known)


def test_a_stream_sees_yahoos_split_between_two_chunks():
    bars = dirty("yahoo_split_not_applied")
    labeler = sl.Labeler(**RULES)
    labels = pd.concat([labeler.update_many(bars[:30]), labeler.update_many(bars[30:])])
    assert labels.sort_values("start").ret.tolist() == sl.label(bars, **RULES).ret.tolist()


def test_a_dividend_that_the_prices_do_not_show(label):
    bars = dirty("dividend_100x")
    with pytest.raises(sl.BarError, match=r"2024-04-15 do not show its dividend of 30"):
        label(bars)
    assert label(bars, fields={"dividend": "dividend"}).ret.max() > 1.5
    assert label(bars.assign(dividend=bars.dividend / 100)).ret.max() < 0.05
    bars.iloc[30:, 1:5] -= 30
    assert label(bars).ret.abs().max() < 0.1


@pytest.mark.parametrize(("listed", "shown"), [(2, 1), (1.25, 1), (0.5, 2), (4, 2)])
def test_a_split_that_the_prices_do_not_show(label, listed, shown):
    bars = dirty("dividend_100x").drop(columns="dividend")
    bars.iloc[30:, 1:5] /= shown
    assert label(bars.assign(split=np.where(bars.index == 30, shown, 1))).ret.abs().max() < 0.05
    with pytest.raises(sl.BarError, match=f"do not show its split of {listed}"):
        label(bars.assign(split=np.where(bars.index == 30, listed, 1)))


def test_a_small_split_on_the_day_of_a_crash_is_no_cause_of_it(label):
    bars = dirty("dividend_100x").drop(columns="dividend")
    bars.iloc[30:, 1:5] /= 3
    assert label(bars.assign(split=np.where(bars.index == 30, 1.01, 1))).ret.min() < -0.6


def test_binances_short_names():
    from_file = sl.read_bars(DIRTY / "aggtrades_short_names.csv", bars="time:1min")
    trades = dirty("aggtrades_short_names")
    trades["T"] = pd.to_datetime(trades["T"], unit="ms")
    for bars in (from_file, sl.build_bars(trades, "time:1min")):
        assert bars[["volume", "buy_volume"]].values.tolist() == [[7, 5]]


def test_the_volume_of_taiwans_exchange(tmp_path):
    text = "Date,Trade Volume,Trade Value,Opening Price,Highest Price,Lowest Price,Closing Price\n"
    bars = read(tmp_path, text + "2024-03-04,900,45000,50,51,49,50.5\n")
    assert bars[FIELDS].values.tolist() == [[50, 51, 49, 50.5, 900]]


@pytest.mark.parametrize(
    ("columns", "notes"),
    [
        (["close", "fair", "strike"], "only closes were used; left the columns 'fair', 'strike'"),
        (["KO", "PEP"], "read as a column of closes for each symbol; only closes were used"),
    ],
)
def test_the_summary_says_how_the_columns_were_read(tmp_path, capsys, caplog, columns, notes):
    given = random_bars(50)
    bars = pd.DataFrame({name: given.close * n for n, name in enumerate(columns, 1)})
    bars.set_index(given.time).to_csv(tmp_path / "a.csv")
    assert main(["label", str(tmp_path / "a.csv")]) == 0
    assert notes in capsys.readouterr().err
    with caplog.at_level(logging.INFO, "streamlabel"):
        sl.label(bars.set_index(given.time))
    assert notes in caplog.text
