"""Each vendor's layout, holding the same bar: open 10, high 13, low 9, close 12 and volume 700."""

import pytest

import streamlabel as sl
from tests.files.files import FIELDS, read, stamps

DAY, MINUTE = "2024-03-05T00:00:00", "2024-03-05T14:30:00"
PLAIN = "Date,Open,High,Low,Close,Volume\n2024-03-05,10,13,9,12,700\n"

EXPORTS = {
    "yahoo": ("X.csv", "Date,Open,High,Low,Close,Adj Close,Volume\n2024-03-05,20,26,18,24,12,700"),
    "yahoo's page": (
        "X.csv",
        "Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume\nMar 5, 2024\t10\t13\t9\t12\t12\t700\n"
        "Mar 4, 2024\t0.24 Dividend\n",
    ),
    "yfinance history": (
        "X.csv",
        "Datetime,Open,High,Low,Close,Volume,Dividends,Stock Splits\n"
        "2024-03-05 09:30:00-05:00,10,13,9,12,700,0.2,4.0",
        MINUTE,
    ),
    "yfinance download": (
        "f.csv",
        "Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,\n2024-03-05,12,13,9,10,700",
    ),
    "yfinance by ticker": (
        "f.csv",
        "Ticker,X,X,X,X,X\nPrice,Open,High,Low,Close,Volume\nDate,,,,,\n2024-03-05,10,13,9,12,700",
    ),
    "yfinance with its index reset": (
        "f.csv",
        "Date,Close,High,Low,Open,Volume\n,X,X,X,X,X\n2024-03-05,12,13,9,10,700",
    ),
    "quantmod": (
        "f.csv",
        '"Index","X.Open","X.High","X.Low","X.Close","X.Volume","X.Adjusted"\n'
        "2024-03-05,20,26,18,24,700,12",
    ),
    "binance ms": (
        "X-1m-2024-03-05.csv",
        "1709649000000,10,13,9,12,700,1709649059999,8400,5,300,3600,0",
        MINUTE,
    ),
    "binance us": (
        "X-1m-2024-03.csv",
        "1709649000000000,10,13,9,12,700,1709649059999999,8400,5,300,3600,0",
        MINUTE,
    ),
    "binance futures": (
        "X.csv",
        "open_time,open,high,low,close,volume,close_time,quote_volume,count\n"
        "1709649000000,10,13,9,12,700,1709649059999,8400,5",
        MINUTE,
    ),
    "metatrader 4": ("X.csv", "2024.03.05,14:30,10,13,9,12,700", MINUTE),
    "metatrader 5": (
        "X_M1_202403050000_202403060000.csv",
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>\n"
        "2024.03.05\t14:30:00\t10\t13\t9\t12\t700\t0\t3",
        MINUTE,
    ),
    "metatrader 5 chart": ("X.csv", "2024.03.05 14:30,10,13,9,12,700,0".encode("utf-16"), MINUTE),
    "tradingview": (
        "X, 1.csv",
        "time,open,high,low,close,Plot,Plot,Volume,Volume MA,Signal\n"
        "1709649000,10,13,9,12,NaN,1,700,650,0.3",
        MINUTE,
    ),
    "tradingview iso": (
        "X, 60_1a2b3.csv",
        "time,open,high,low,close,Volume\n2024-03-05T15:30:00+01:00,10,13,9,12,700",
        MINUTE,
    ),
    "nasdaq": ("X.csv", "Date,Close/Last,Volume,Open,High,Low\n03/05/2024,$12.00,700,$10,$13,$9"),
    "investing": (
        "X Historical Data.csv",
        '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"\n'
        '"Mar 05, 2024","12.0","10.0","13.0","9.0","0.70K","1.2%"',
    ),
    "stooq": (
        "x.us.txt",
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>\n"
        "X,5,20240305,143000,10,13,9,12,700,0",
        MINUTE,
    ),
    "stooq saved again": (
        "x.txt",
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\nX,D,20240305,0,10,13,9,12,700",
    ),
    "stooq in polish": (
        "X.csv",
        "Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen\n2024-03-05,10,13,9,12,700",
    ),
    "notes that look like data": ("X.csv", "Exported,2024-05-01,rows,12\n" + PLAIN),
    "histdata": ("DAT_ASCII_X_M1_202403.csv", "20240305 143000;10;13;9;12;700", MINUTE),
    "ninjatrader": ("X.Last.txt", "20240305;10;13;9;12;700"),
    "a compact time apart": ("X.csv", "20240305;143000;10;13;9;12;700", MINUTE),
    "dukascopy": (
        "X_Candlestick_1_M_BID_05.03.2024-05.03.2024.csv",
        "Gmt time,Open,High,Low,Close,Volume\n05.03.2024 14:30:00.000,10,13,9,12,700",
        MINUTE,
    ),
    "dukascopy jforex": (
        "X.csv",
        "Time (EET),Open,High,Low,Close,Volume \n2024.03.05 16:30:00,10,13,9,12,700",
        MINUTE,
    ),
    "cryptodatadownload": (
        "f.csv",
        "https://www.CryptoDataDownload.com\n"
        "Date,Symbol,Open,High,Low,Close,Volume USD,Volume BTC\n"
        "2024-03-05 02-PM,X,10,13,9,12,8400,700",
        "2024-03-05T14:00:00",
    ),
    "polygon": (
        "X.jsonl",
        '{"v":700,"vw":11,"o":10,"c":12,"h":13,"l":9,"t":1709649000000,"n":4}',
        MINUTE,
    ),
    "databento fixed point": (
        "f.csv",
        "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n"
        "1709649000000000000,33,1,5,10000000000,13000000000,9000000000,12000000000,700,X",
        MINUTE,
    ),
    "databento json": (
        "f.json",
        '{"hd":{"ts_event":"1709649000000000000","rtype":33},"open":"10000000000","high":'
        '"13000000000","low":"9000000000","close":"12000000000","volume":"700","symbol":"X"}',
        MINUTE,
    ),
    "alpaca": (
        "f.jsonl",
        '{"T":"b","S":"X","o":10,"h":13,"l":9,"c":12,"v":700,"t":"2024-03-05T14:30:00Z"}',
        MINUTE,
    ),
    "interactive brokers": (
        "X.csv",
        ",date,open,high,low,close,volume,average,barCount\n"
        "0,20240305  14:30:00,10,13,9,12,700,11,4",
        MINUTE,
    ),
    "interactive brokers with a zone": (
        "X.csv",
        "Date,Open,High,Low,Close,Volume\n20240305 09:30:00 US/Eastern,10,13,9,12,700",
        MINUTE,
    ),
    "alpha vantage": (
        "X.csv",
        "date,1. open,2. high,3. low,4. close,5. adjusted close,6. volume,8. split coefficient\n"
        "2024-03-05,20,26,18,24,12,700,1.0",
    ),
    "a symbol first and no header": ("f.csv", "X,2024-03-05,10,13,9,12,700"),
}


@pytest.mark.parametrize("vendor", EXPORTS)
def test_export(tmp_path, vendor):
    name, text, *time = EXPORTS[vendor]
    bars = read(tmp_path, text, name)
    assert list(bars.columns) == ["symbol", "time", *FIELDS]
    assert bars[["symbol", *FIELDS]].values.tolist() == [["X", 10, 13, 9, 12, 700]]
    assert stamps(bars) == (time or [DAY])


@pytest.mark.parametrize(
    "text",
    [
        "1,10,2,20,1709649000000,True,True\n2,12,3,36,1709649000007,False,True",
        "3000000001,10,2,7,8,1709649000000,True,True\n3000000002,12,3,9,9,1709649000007,False,True",
        "id,price,qty,quote_qty,time\n1,10,2,20,1709649000000\n2,12,3,36,1709649000007",
        "20240305 143000;10;2\n20240305 143001;12;3",
        "ts_recv,ts_event,side,price,size,symbol\n1709649000100000000,1709649000000000000,A,10,2,X\n"
        "1709649001100000000,1709649001000000000,B,12,3,X",
    ],
    ids=["binance", "binance aggregate", "binance futures", "ninjatrader", "databento"],
)
def test_trades(tmp_path, text):
    with pytest.raises(sl.InputError, match="trades, not bars"):
        read(tmp_path, text)
    assert read(tmp_path, text, bars="tick:2")[FIELDS].values.tolist() == [[10, 12, 10, 12, 5]]


@pytest.mark.parametrize("header", ["Date,HD,LOW", ",DAY,TS", "Datum,DT,SYM"])
def test_tickers_that_are_names_of_fields(tmp_path, header):
    bars = read(tmp_path, f"{header}\n2024-03-05,10.5,20.5\n")
    assert list(bars.symbol) == header.split(",")[1:]


def test_a_daily_price_and_volume_are_bars(tmp_path):
    assert len(read(tmp_path, "Date,Price,Volume\n2024-03-05,10,5\n2024-03-06,11,5\n")) == 2


def test_bars_are_not_taken_for_trades(tmp_path):
    with pytest.raises(sl.InputError, match="holds bars already"):
        read(tmp_path, PLAIN, bars="tick:2")


def test_wide_closes_may_have_tickers_that_look_like_fields(tmp_path):
    tickers = ["C", "H", "L", "LOW", "O", "T", "V", *(f"S{n}" for n in range(8))]
    values = ",".join(str(10 * n + 10) for n in range(len(tickers)))
    bars = read(tmp_path, f"Date,{','.join(tickers)}\n2024-03-05,{values}\n")
    assert dict(zip(bars.symbol, bars.close, strict=True)) == {
        ticker: 10 * n + 10 for n, ticker in enumerate(tickers)
    }


@pytest.mark.parametrize(
    "text",
    [
        "Date,Ouverture,Haut,Bas,Dernier\n2024-03-05,100,103,99,103\n2024-03-06,102,104,100,101",
        "Date,Open,High,Low,Volume\n2024-03-05,10,13,9,700",
        "Date,Bid,Spread\n2024-03-05,10,11",
        "Datum,Schluss,Volumen\n2024-03-05,10,700",
        "1709649000,9,13,10,12,700",
    ],
    ids=["foreign names", "no close", "one side", "foreign volume", "low first without a header"],
)
def test_parts_of_a_bar_are_not_guessed(tmp_path, text):
    with pytest.raises(sl.InputError, match=r"Its columns are.*--map"):
        read(tmp_path, text)


def test_columns_are_mapped_by_number_or_either_way_round(tmp_path):
    columns = {"low": 2, "high": 3, "open": 4, "close": 5, "volume": 6}
    bars = read(tmp_path, "1709649000,9,13,10,12,700", fields=columns)
    assert bars[FIELDS].values.tolist() == [[10, 13, 9, 12, 700]]
    assert read(tmp_path, "Tag,Kurs\n2024-03-05,4", fields={"Kurs": "close"}).close[0] == 4


def test_the_symbol_option_names_a_file_without_one(tmp_path):
    assert list(read(tmp_path, PLAIN, symbol="BTC/USD").symbol) == ["BTC/USD"]


def test_symbols_stay_text(tmp_path):
    bars = read(tmp_path, "ticker,date,close\nNA,2024-03-05,1\n0700,2024-03-05,2\n")
    assert list(bars.symbol) == ["0700", "NA"]


def test_files_of_one_series_join_and_other_intervals_do_not(tmp_path):
    (tmp_path / "B-1m-2024-03-05.csv").write_text("1709649000000,10,13,9,12,700")
    (tmp_path / "B-1m-2024-03-06.csv").write_text("1709735400000,10,13,9,12,700")
    assert list(sl.read_bars(tmp_path).symbol) == ["B", "B"]
    (tmp_path / "B-1h-2024-03-07.csv").write_text("1709820000000,10,13,9,12,700")
    assert list(sl.read_bars(tmp_path).symbol) == ["B-1m", "B-1m", "B-1h"]


SPLIT = (
    "Date,Open,High,Low,Close,Adj Close,Split Ratio,Ex-Dividend\n"
    "2024-03-05,100,110,90,104,52,1,0\n2024-03-06,52,54,50,53,53,2,0\n"
)


def test_adjusting_scales_the_range_and_drops_the_actions(tmp_path):
    bars = read(tmp_path, SPLIT)
    assert bars[FIELDS[:4]].values.tolist() == [[50, 55, 45, 52], [52, 54, 50, 53]]
    assert not {"split", "dividend"} & set(bars)


def test_raw_prices_come_with_their_actions(tmp_path):
    bars = read(tmp_path, SPLIT, adjust=False)
    assert bars[["close", "split", "dividend"]].values.tolist() == [[104, 1, 0], [53, 2, 0]]


def test_yahoos_splits_are_never_applied_twice(tmp_path):
    text = "Date,Close,Adj Close,Dividends,Stock Splits\n2024-03-05,52,51,0.5,2\n"
    bars = read(tmp_path, text, adjust=False)
    assert "split" not in bars
    assert list(bars.dividend) == [0.5]


def test_adjusted_and_raw_closes_are_not_mixed(tmp_path):
    with pytest.raises(sl.InputError, match=r"line 3.*no adjusted close.*--no-adjust"):
        read(tmp_path, "Date,Close,Adj Close\n2024-03-05,104,52\n2024-03-06,106,\n")


def test_a_feature_cannot_bring_back_a_split_that_is_adjusted_for(tmp_path):
    bars = read(tmp_path, SPLIT, features=["Split Ratio"])
    assert bars["Split Ratio"].max() > 1
    adjusted = sl.label(read(tmp_path, SPLIT), volatility=0.01, horizon=1)
    named = read(tmp_path, SPLIT.replace("Split Ratio", "split"), features=["split"])
    for carrying in (bars, named):
        assert (
            sl.label(carrying, volatility=0.01, horizon=1).ret.tolist()
            == adjusted.ret.tolist()
            != []
        )


def test_signals_and_features_are_carried(tmp_path):
    text = (
        "Date,Close,Side,Horizon,RSI 14,Regime,Other\n"
        "2024-03-05,1,buy,2D,55.5,calm,x\n2024-03-06,2,-1,3,,wild,y\n"
    )
    bars = read(tmp_path, text, features=["rsi_14", "Regime"])
    assert list(bars.columns[7:]) == ["side", "horizon", "rsi_14", "Regime"]
    assert bars.iloc[0, 7:].tolist() == [1, "2D", 55.5, "calm"]
    with pytest.raises(sl.InputError, match="no column 'macd'"):
        read(tmp_path, text, features="macd")
