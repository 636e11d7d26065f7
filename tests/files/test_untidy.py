"""Made-up files in the shapes of real ones that are easily misread, and others of each kind."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from tests.files.files import FIELDS, assert_same, random_bars, read

UNTIDY = Path(__file__).parent / "untidy"
RULES = {"volatility": 0.01, "horizon": 2}
REF = pd.read_csv(UNTIDY / "reference.csv", parse_dates=["date"])
EXITS = [51, 50.3, 50.4]


def assert_reference(bars, fields=FIELDS):
    assert list(bars.time) == list(REF.date.dt.tz_localize("UTC"))
    assert bars[fields].values.tolist() == REF[fields].values.tolist()


def meeting(bars):
    """With one close at its high, and one at its low."""
    bars = bars.copy()
    bars.loc[1, "close"], bars.loc[3, "close"] = bars.high[1], bars.low[3]
    return bars


def exits(bars, **rules):
    return sl.label(bars, **RULES, **rules).exit.tolist()


@pytest.mark.parametrize(
    "name",
    [
        *["highest_lowest.csv", "nse_volume.csv", "akshare.csv", "netease_gbk.csv", "strict.xlsx"],
        *["finam_yymmdd.csv", "freqtrade.json", "bars.feather", "coinmarketcap.csv"],
    ],
)
def test_these_hold_the_reference_bars(name):
    bars = sl.read_bars(UNTIDY / name)
    assert_reference(bars)
    assert set(bars.symbol) <= {"ACME", Path(name).stem}


@pytest.mark.parametrize("path", sorted(UNTIDY.glob("*.csv")), ids=lambda path: path.name)
def test_a_frame_gives_the_files_labels_or_is_refused(path):
    def labels(load):
        try:
            return sl.label(load(path), **RULES)[["bars", "entry", "exit"]].values.tolist()
        except (sl.InputError, UnicodeError):
            return None

    assert labels(pd.read_csv) in (None, labels(sl.read_bars))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("close_outside_range.csv", "close lies outside the range.*Only the close is raw"),
        ("symbol_case.csv", "'acme' and 'ACME'"),
        ("bhavcopy_EQ130324.CSV", "no time column.*--date-format"),
    ],
)
def test_refusals_name_the_cause(name, cause):
    with pytest.raises(sl.InputError, match=cause):
        sl.read_bars(UNTIDY / name)


def test_the_advice_of_those_refusals_works():
    assert len(sl.read_bars(UNTIDY / "close_outside_range.csv", fields={"close": "Adj Close"})) > 20
    assert len(sl.read_bars(UNTIDY / "bid_ask.csv", bars="time:1min", fields={"price": "bid"})) == 4
    for date_format in ("%d%m%y", "EQ%d%m%y"):
        bars = sl.read_bars(UNTIDY / "bhavcopy_EQ130324.CSV", date_format=date_format)
        assert list(bars.time) == [pd.Timestamp("2024-03-13", tz="UTC")] * 2
        assert bars.symbol.nunique() == 2


def test_a_bond_is_not_its_companys_share():
    bars = sl.read_bars(UNTIDY / "nse_share_and_bond.csv")
    assert set(bars.symbol) == {"ACME", "ACME:N2", "BOLT", "CRUX", "DART"}
    assert_reference(bars[bars.symbol == "ACME"], FIELDS[:4])


@pytest.mark.parametrize("symbol", [{"symbol": "BP"}, {}])
def test_a_venue_tells_instruments_apart(tmp_path, capsys, symbol):
    london = REF.assign(**symbol, venue="LSE")
    both = pd.concat([london, london.assign(venue="NYSE", **(REF[FIELDS] * 12))])
    bars = read(tmp_path, both.to_csv(index=False))
    assert set(bars.symbol) == ({"BP:LSE", "BP:NYSE"} if symbol else {"LSE", "NYSE"})
    assert_reference(bars[bars.symbol.str.endswith("LSE")])
    assert main(["label", str(tmp_path / "X.csv"), "--volatility", "0.01", "--horizon", "2"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).exit.tolist()[:3] == EXITS


def test_a_revised_row_replaces_the_first(tmp_path):
    assert sl.read_bars(UNTIDY / "last_day_twice.csv").volume.tolist() == [900, 800, 850, 712]
    forming = REF[1:2].assign(high=50.1, close=50.0, volume=10)
    assert_reference(read(tmp_path, pd.concat([REF[:1], forming, forming, REF[1:]]).to_csv()))
    with pytest.raises(sl.StaleBarError, match=r"line 7.*differs.*--map symbol"):
        read(tmp_path, pd.concat([REF, forming.assign(open=50.05)]).to_csv())


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_day_again_at_a_later_hour_is_no_bar(tmp_path, order):
    forming = REF[4:].assign(close=50.35, volume=10)
    live = REF[4:].assign(date=REF.date[4] + pd.Timedelta("16h"))
    bars = pd.concat([REF[:4], forming, live])[::order]
    assert_reference(read(tmp_path, bars.to_csv()))
    assert exits(bars) == EXITS


@pytest.mark.parametrize("flag", [0, -1])
def test_a_range_that_lies_below_its_close_is_absent(tmp_path, flag):
    bars = REF.copy()
    bars.loc[2, FIELDS[:3]] = flag
    assert exits(bars) == exits(read(tmp_path, bars.to_csv())) == EXITS


@pytest.mark.parametrize("returns", ["simple", "difference"])
def test_a_halted_days_zeros_are_no_prices(returns):
    path = UNTIDY / "halt_day_zeros.csv"
    rules = {"returns": returns, "horizon": 2, "volatility": 0.01 if returns == "simple" else 0.5}
    for bars in (sl.read_bars(path), pd.read_csv(path)):
        assert sl.label(bars, **rules).exit.tolist() == EXITS


@pytest.mark.parametrize("columns", [FIELDS, FIELDS[:4], ["close"]])
def test_a_day_of_nothing_but_zeros_is_no_bar(tmp_path, columns):
    bars = REF[["date", *columns]].copy()
    bars.loc[2, columns] = 0
    known = exits(bars.drop(index=2))
    assert exits(bars) == exits(read(tmp_path, bars.to_csv())) == known


def test_prices_that_really_reach_zero_stay(tmp_path):
    spread = REF.assign(**(REF[FIELDS[:4]] - 50))
    bars = read(tmp_path, spread.to_csv())
    assert bars[FIELDS].values.tolist() == spread[FIELDS].values.tolist()
    flat = REF.assign(**dict.fromkeys(FIELDS[:4], (1, 0, -1, 0, 1)), volume=0)
    for bars in (flat, read(tmp_path, flat.to_csv())):
        labels = sl.label(bars, returns="difference", volatility=5, horizon=1)
        assert labels.exit.tolist() == [0, -1, 0, 1]


def test_crsp(tmp_path):
    assert sl.read_bars(UNTIDY / "crsp.csv").close.tolist() == REF.close.tolist()
    text = "PERMNO,date,TICKER,PRC,CFACPR\n"
    text += "7,20240313,A,100,2\n7,20240314,B,-50.5,1\n7,20240315,B,0,1\n"
    bars = read(tmp_path, text)
    assert (list(bars.symbol), list(bars.close)) == (["7", "7"], [50, 50.5])
    assert sl.label(pd.read_csv(io.StringIO(text)), volatility=0.01, horizon=1).exit[0] == 50.5


def test_prices_taken_once_a_day_are_no_trades():
    assert sl.read_bars(UNTIDY / "coingecko.csv").close.tolist() == REF.close.tolist()


@pytest.mark.parametrize("bars", [REF, random_bars(200, ("A", "B"))], ids=["five", "many"])
def test_a_high_and_low_under_other_names_are_not_dropped(tmp_path, bars):
    bars = meeting(bars)
    renamed = bars.rename(columns={"high": "Topp", "low": "Bunn"})
    for load in (lambda: read(tmp_path, renamed.to_csv()), lambda: sl.label(renamed)):
        with pytest.raises(sl.InputError, match="high=Topp,low=Bunn"):
            load()
    assert exits(renamed, fields={"high": "Topp", "low": "Bunn"}) == exits(bars)
    assert len(exits(renamed, fields={"high": None, "low": None}))
    assert len(exits(renamed, features=["Topp", "Bunn"]))


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("date,open,BidHigh,BidLow,close", "high=BidHigh,low=BidLow"),
        ("DATE,OPEN,HI,LO,CLOSE", "high=HI,low=LO"),
        ("date,first,peak,trough,close", "high=peak,low=trough"),
    ],
)
def test_the_advice_names_both_columns(tmp_path, header, advice):
    with pytest.raises(sl.InputError, match=advice):
        read(tmp_path, meeting(REF).iloc[:, :5].to_csv(index=False, header=header.split(",")))


def test_dates_in_chinese_characters(tmp_path):
    assert_reference(read(tmp_path, REF.to_csv(date_format="%Y年%m月%d日")))


def test_closes_alone_as_json(tmp_path):
    closes = REF.set_index("date").close
    assert_reference(read(tmp_path, closes.to_json(date_format="iso")), ["close"])
    panel = pd.DataFrame({"A": closes, "B": 7.0}).to_json(orient="index", date_format="iso")
    assert set(read(tmp_path, panel).symbol) == {"A", "B"}


def test_indicators_are_no_highs_or_lows():
    close = random_bars(300).set_index("time").close
    mean, spread = close.rolling(20).mean(), 2 * close.rolling(20).std()
    bars = pd.DataFrame({"close": close, "upper": mean + spread, "lower": mean - spread})
    bars = bars.assign(mean=mean, bid=close - 0.01, ask=close + 0.01, lag=close.shift())
    assert exits(bars) == exits(close)
    assert exits(bars.dropna()) == exits(close[19:])


@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        ("gbk", "日期,开盘价,最高价,最低价,收盘价,成交量"),
        ("shift_jis", "日付,始値,高値,安値,終値,出来高"),
        ("cp949", "날짜,시가,고가,저가,종가,거래량"),
        ("cp1251", "Дата,Открытие,Максимум,Минимум,Закрытие,Объем"),
        ("cp1252", "Data,Abertura,Máxima,Mínima,Último,Vol."),
    ],
)
def test_other_scripts(tmp_path, encoding, header):
    bars = random_bars(2000, ("X",))
    text = bars.drop(columns="symbol").to_csv(index=False, header=header.split(","))
    assert_same(read(tmp_path, text.encode(encoding)), bars)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "values"])
def test_a_frame_saved_as_json(tmp_path, orient, indent, indexed):
    frame = REF.set_index("date") if indexed and orient not in ("records", "values") else REF
    text = frame.to_json(orient=orient, indent=indent, date_format="iso")
    assert_reference(read(tmp_path, text, "X.json"))


def test_a_table_inside_an_apis_reply(tmp_path):
    rows = json.loads((UNTIDY / "freqtrade.json").read_text())
    results = [dict(zip("tohlcv", row, strict=True)) for row in rows]
    columns = dict(zip("tohlcv", zip(*rows, strict=True), strict=True))
    for reply in ({"status": "OK", "results": results}, columns | {"s": "ok"}):
        assert_reference(read(tmp_path, json.dumps(reply)))
    with pytest.raises(sl.InputError, match=r"several tables \(A, B\)"):
        read(tmp_path, json.dumps({"A": results, "B": results}))


def test_a_time_beyond_any_calendar(tmp_path):
    table = pa.table({"time": pa.array([1, 2**62], pa.timestamp("s")), "close": [1, 2]})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write(table)
    with pytest.raises(sl.InputError, match="outside the years"):
        sl.read_bars(tmp_path / "a.arrow")


def test_arrow_files_and_streams(tmp_path):
    bars = random_bars(300, ("A", "B"))
    pl.from_pandas(bars).write_ipc(tmp_path / "a.arrow", compression="zstd")
    pl.from_pandas(bars).write_ipc_stream(tmp_path / "a.arrows")
    with pa.CompressedOutputStream(tmp_path / "a.arrow.gz", "gzip") as packed:
        packed.write((tmp_path / "a.arrow").read_bytes())
    for name in ("a.arrow", "a.arrows", "a.arrow.gz"):
        assert_same(sl.read_bars(tmp_path / name), bars)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"),
        (b"ACME 2024030400500005100\nACME 2024030500500005100\n", "fixed width"),
        (b"date        open  close volume\n2024-03-04         50.5    100\n", "fixed width"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, data, name):
    with pytest.raises(sl.InputError, match=name):
        read(tmp_path, data)


@pytest.mark.parametrize(
    "text",
    [
        "date,close,volume\n2024-03-04,999.5,\n2024-03-05,1,234.5,\n",
        "date,close,note\n2024-03-04,999.5\n2024-03-05,1,234.5\n",
        "2024-03-04,999.5\n2024-03-05,1,234.5\n",
        "date,close,note\n2024-03-04,1,233.5,\n2024-03-05,1,234.5,\n",
    ],
)
def test_an_unquoted_thousands_comma_is_refused(tmp_path, text):
    with pytest.raises(sl.InputError, match=r"line [23]: the comma in 1,\d+\.5 splits"):
        read(tmp_path, text)


def test_whole_prices_before_a_trailing_comma_are_no_thousands(tmp_path):
    bars = read(tmp_path, "date,open,high,low,close\n2024-03-04,500,510.5,490,505,\n")
    assert bars[FIELDS[:4]].values.tolist() == [[500, 510.5, 490, 505]]


def test_a_thousands_comma_that_fills_a_short_row_is_a_misprint(tmp_path):
    rows = [f"2024-03-{day:02},{1230 + day},7" for day in range(1, 9)]
    rows[4] = "2024-03-05,1,235.5"
    labels = sl.label(read(tmp_path, "\n".join(["date,close,volume", *rows])), **RULES)
    assert set(labels.exit) == {1233, 1234, 1238}


def test_a_files_name_gives_its_symbol_with_composed_accents(tmp_path):
    assert set(read(tmp_path, REF.to_csv(), "Nestle\u0301.csv").symbol) == {"Nestl\u00e9"}
    with pytest.raises(sl.InputError, match="encoded in two ways"):
        read(tmp_path, REF.assign(symbol=["Nestle\u0301", *["Nestl\u00e9"] * 4]).to_csv())


@pytest.mark.parametrize("ticker", ["LAST", "PRICE"])
def test_a_ticker_named_like_a_close_hides_no_other(tmp_path, ticker):
    panel = pd.DataFrame({"Date": REF.date, "AAPL": REF.close, ticker: 7.0, "KO": REF.close + 9})
    text = panel.to_csv(index=False)
    for load in (lambda: sl.label(panel), lambda: read(tmp_path, text)):
        with pytest.raises(sl.InputError, match="may be the close, or a ticker"):
            load()
    assert set(read(tmp_path, text, fields={"price": None}).symbol) == {"AAPL", ticker, "KO"}
    assert set(read(tmp_path, text, fields={"close": ticker}).close) == {7}
    with pytest.raises(sl.InputError, match="may be the close, or a ticker"):
        read(tmp_path, f"Date,{ticker},KO\n2024-03-05,1,2\n")
    assert set(read(tmp_path, f"Date,{ticker},Shares\n2024-03-05,1,2\n").symbol) == {"X"}


@pytest.mark.parametrize(
    ("folders", "symbols"),
    [
        (("lse", "nyse"), {"lse/BP", "nyse/BP"}),
        (("lse/2023", "nyse/2024"), {"lse/BP", "nyse/BP"}),
        (("2023/Dec", "2024/Jan"), {"BP"}),
        (("prices_2023", "prices_2024"), {"BP"}),
    ],
)
def test_namesakes_in_other_folders(tmp_path, folders, symbols):
    for folder, rows in zip(folders, (REF[:2], REF[2:]), strict=True):
        (tmp_path / folder).mkdir(parents=True)
        rows.to_csv(tmp_path / folder / "BP.csv")
    assert set(sl.read_bars(tmp_path).symbol) == symbols
    assert set(sl.read_bars(tmp_path, symbol="BP").symbol) == {"BP"}


@pytest.mark.parametrize(
    ("options", "hour"), [({}, 0), ({"session": "10:00-16:00 Australia/Sydney"}, 10)]
)
def test_daily_bars_from_trades_follow_the_zone_or_session(options, hour):
    zone = "Australia/Sydney"
    bars = sl.read_bars(UNTIDY / "trades_local_days.csv", bars="time:1D", timezone=zone, **options)
    assert bars[["open", "close"]].values.tolist() == [[20, 22], [30, 32]]
    assert list(bars.time) == [pd.Timestamp(2024, 3, day, hour, tz=zone) for day in (4, 5)]
    trades = pd.read_csv(UNTIDY / "trades_local_days.csv", parse_dates=["time"])[::-1]
    trades["time"] = trades.time.dt.tz_localize(zone)
    built = sl.build_bars(trades, "time:1D", timezone=zone, **options)
    assert built[["time", *FIELDS]].values.tolist() == bars[["time", *FIELDS]].values.tolist()


def test_six_digits_are_a_date_only_where_the_order_is_plain(tmp_path):
    for days in (["130324", "140324", "150324"], ["201001", "201002", "201003"], ["240313"]):
        with pytest.raises(sl.InputError, match="--date-format"):
            read(tmp_path, "date,close\n" + "".join(f"{day},1\n" for day in days))


def test_a_file_of_closes_has_no_opens_to_trade_at(tmp_path, capsys):
    bars = read(tmp_path, REF[["date", "close"]].to_csv())
    assert list(bars.open) == list(bars.close)
    with pytest.raises(sl.BarError, match="no open"):
        exits(bars[1:], entry="next_open")
    assert main(["label", str(tmp_path / "X.csv"), "--entry", "next_open"]) == 1
    assert "no open" in capsys.readouterr().err
    assert exits(bars.assign(open=REF.open), entry="next_open")


def test_a_bars_further_fields_come_along(tmp_path):
    bars = REF.assign(volatility=0.01, stop_price=49.0, profit_price=[51.2, *[np.nan] * 4])
    bars = bars.assign(roll=[0, 0, -0.1, 0, 0], after_gap=False, final=np.arange(5) == 4)
    bars.loc[4, FIELDS] = 0
    known = sl.label(bars, volatility="given")
    assert (known.exit[0], known.exit.iloc[-1]) == (51.2, 0)
    bars.to_parquet(tmp_path / "X.parquet")
    for found in (read(tmp_path, bars.to_csv()), sl.read_bars(tmp_path / "X.parquet")):
        assert sl.label(found, volatility="given").ret.tolist() == known.ret.tolist()
    assert_reference(read(tmp_path, REF.assign(volatility="calm").to_csv()))


def test_local_midnights_end_on_the_days_that_dates_do(tmp_path):
    days = pd.bdate_range("2023-01-02", periods=300)
    bars = random_bars(300).assign(time=days)
    zoned = bars.assign(time=days.tz_localize("America/New_York"))
    rules = {"horizon": "28D", "profit": 0, "stop": 0}
    ends = sl.label(read(tmp_path, zoned.to_csv()), **rules).end
    assert list(ends.dt.date) == list(sl.label(bars, **rules).end.dt.date)


def test_a_negative_close_among_closes_alone_is_no_placeholder(tmp_path):
    path = tmp_path / "oil.csv"
    path.write_text("date,close\n2020-04-17,18.3\n2020-04-20,-37.6\n2020-04-21,8.9\n")
    for bars in (sl.read_bars(path), pd.read_csv(path)):
        with pytest.raises(sl.BarError, match="at or below zero"):
            sl.label(bars, **RULES)
