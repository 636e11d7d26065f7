"""Files that could be taken for something else."""

import pandas as pd
import pytest

import streamlabel as sl
from tests.files.files import FIELDS, assert_same, random_bars, read

DAYS = [f"{day:%Y-%m-%d}" for day in pd.date_range("2020", periods=150)]


def test_only_a_repeat_of_the_row_before_is_dropped(tmp_path):
    bars = random_bars(60, ties=True)
    other = bars[30:31].assign(volume=0.5)
    table = pd.concat([bars[:31], other, bars[30:31], bars[30:]], ignore_index=True)
    found = read(tmp_path, table.to_csv(index=False))
    assert_same(found, table.drop(index=33))
    assert_same(sl.label(found), sl.label(table))


@pytest.mark.parametrize("field", ["side", "split", "dividend"])
def test_rows_that_differ_only_in_a_signal_or_action_are_no_repeats(tmp_path, field):
    bars = read(tmp_path, f"date,close,{field}\n1709649001,9,\n1709649001,9,1\n")
    assert bars[field].fillna(0).tolist() == [0, 1]


def test_two_rows_for_one_day_are_not_two_bars(tmp_path):
    text = "date,close\n2024-03-04,9\n2024-03-05,9\n2024-03-05,9.5\n"
    assert read(tmp_path, text).close.tolist() == [9, 9.5]  # the last row may be revised
    with pytest.raises(sl.StaleBarError, match=r"2024-03-05.*differs"):
        read(tmp_path, text + "2024-03-06,9\n")


def test_files_may_overlap_in_rows_that_share_a_stamp(tmp_path):
    bars = random_bars(200, ties=True)
    for name in ("a.csv", "b.csv"):
        bars.to_csv(tmp_path / name, index=False)
    assert_same(sl.read_bars(tmp_path), bars)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [("2,0", "a split but no close"), ("1,0.5", "a dividend but no"), ("2:1,", "not a number")],
)
def test_an_action_without_a_close_is_not_lost(tmp_path, cells, cause):
    text = "date,close,split,dividend\n2024-03-04,100,1,0\n2024-03-05,,{}\n2024-03-06,50,1,0\n"
    assert len(read(tmp_path, text.format("1,0"))) == 2
    with pytest.raises(sl.InputError, match=f"line 3.*{cause}"):
        read(tmp_path, text.format(cells))


def test_a_long_run_of_the_ticker_na_is_no_blank_column(tmp_path):
    text = "symbol,date,close\n" + "".join(f"NA,{day},1\n" for day in DAYS) + "ZZ,2024-03-05,50\n"
    assert set(read(tmp_path, text).symbol) == {"NA", "ZZ"}
    assert set(read(tmp_path, "symbol,date,close\n,2024-03-05,1\n").symbol) == {"X"}


def test_an_adjusted_close_is_blank_only_if_it_is_so_to_the_end(tmp_path):
    text = "date,close,adj close\n" + "".join(f"{day},100,\n" for day in DAYS)
    assert set(read(tmp_path, text).close) == {100}
    with pytest.raises(sl.InputError, match="no adjusted close"):
        read(tmp_path, text + "2024-03-05,100,50\n")


@pytest.mark.parametrize(("cell", "close"), [("50.5", 50.5), ("true", 100), ("1", 100)])
def test_a_column_named_adjusted_is_a_price_or_a_flag(tmp_path, cell, close):
    assert read(tmp_path, f"date,close,adjusted\n2024-03-05,100,{cell}\n").close[0] == close


@pytest.mark.parametrize(
    "header",
    [
        "Datum;Zuletzt;Eröffn.;Hoch;Tief;Vol.;+/- %",
        "Fecha;Último;Apertura;Máximo;Mínimo;Vol.;% var.",
        "Data;Último;Abertura;Máxima;Mínima;Vol.;Var%",
        "Date;Dernier;Ouv.; Plus Haut;Plus Bas;Vol.;Variation %",
        "Tarih;Şimdi;Açılış;Yüksek;Düşük;Hac.;Fark %",  # noqa: RUF001
        "日期;收盘;开盘;高;低;交易量;涨跌幅",
    ],
)
def test_an_index_in_whole_points_from_investing_com(tmp_path, header):
    bars = read(tmp_path, f"{header}\n25.03.2024;1.002;990;1.017;985;;1,50%\n")
    assert bars[FIELDS[:4]].values.tolist() == [[990, 1017, 985, 1002]]


@pytest.mark.parametrize(
    "header", ["LOW,OPEN,T,DAY,NA,KO", "BID,PX,TS,C,H,V", "A,B,SIZE,SIDE,VOL,KO"]
)
def test_a_few_tickers_that_all_look_like_fields(tmp_path, header):
    closes = [50, 120, 70, 55, 17, 260]
    bars = read(tmp_path, f"Date,{header}\n2024-03-05,{','.join(map(str, closes))}\n")
    assert dict(zip(bars.symbol, bars.close, strict=True)) == dict(
        zip(header.split(","), closes, strict=True)
    )


def test_a_row_of_such_tickers_is_not_the_header(tmp_path):
    tickers = ("DAY", "DT", "LOW", "OPEN", "SYM", "TS", "VOL")
    bars = random_bars(100, tickers)
    assert_same(read(tmp_path, bars.pivot(index="time", columns="symbol").to_csv()), bars)


def test_a_bar_under_unknown_names_is_no_panel_unless_the_user_says_so(tmp_path):
    bars = random_bars(100).drop(columns=["symbol", "volume"])
    bars.loc[7, "close"] = bars.high[7]
    text = bars.to_csv(index=False, header=["Tid", "Start", "Topp", "Bunn", "Slutt"])
    with pytest.raises(sl.InputError, match=r"no close column.*--map close=$"):
        read(tmp_path, text)
    assert read(tmp_path, text, fields={"close": None}).symbol.nunique() == 4


def test_pasted_files_must_agree_on_their_columns(tmp_path):
    text = "Date,Open,Close\n2024-03-05,10,12\nDate,{}\n2024-03-06,13,11\n"
    assert list(read(tmp_path, text.format("Open,Close")).close) == [12, 11]
    with pytest.raises(sl.InputError, match=r"line 3.*other columns"):
        read(tmp_path, text.format("Close,Open"))


@pytest.mark.parametrize(
    ("columns", "volume"),
    [("Volume USDT,Volume OP", 7), ("Volume OP,Volume BUSD", 3), ("Volume MA,Volume Delta", 0)],
)
def test_volume_is_in_the_base_currency(tmp_path, columns, volume):
    bars = read(tmp_path, f"date,symbol,close,{columns}\n2024-03-05,OP/USDT,1,3,7\n")
    assert bars.volume.fillna(0)[0] == volume


@pytest.mark.parametrize(
    "text",
    [
        "ts_event,action,price,size\n2024-03-05T14:30:00Z,T,10.5,3\n"
        "2024-03-05T14:30:01Z,A,2.5,50\n2024-03-05T14:30:02Z,T,11.5,4\n",
        "20240305 143000 1230000;10.5;10.25;10.5;3\n20240305 143002 0000000;11.5;11.5;11.75;4\n",
    ],
    ids=["databento", "ninjatrader"],
)
def test_orders_and_quotes_are_not_trades(tmp_path, text):
    bars = read(tmp_path, text, bars="tick:2")
    assert bars[FIELDS].values.tolist() == [[10.5, 11.5, 10.5, 11.5, 7]]


def test_the_year_one_is_not_a_year_of_two_digits(tmp_path):
    with pytest.raises(sl.InputError, match=r"line 3.*0001-01-01.*not a valid time"):
        read(tmp_path, "date,close\n2024-03-05,1\n0001-01-01,2\n")


def test_an_unfinished_bar_in_a_recorded_stream_is_no_bar(tmp_path):
    text = (
        '{"time": 1709649000, "close": 1, "closed": false}\n'
        '{"time": 1709649000, "close": 2, "volume": NaN, "closed": true}\n'
    )
    assert list(read(tmp_path, text).close) == [2]


def test_a_flag_that_turns_to_other_words_names_its_line(tmp_path):
    text = "date,close,calm\n" + "".join(f"{day},1,True\n" for day in DAYS)
    assert read(tmp_path, text, features="calm").calm.all()
    with pytest.raises(sl.InputError, match=r"line 152.*'maybe'.*neither true nor false"):
        read(tmp_path, text + "2024-03-05,1,maybe\n", features="calm")
