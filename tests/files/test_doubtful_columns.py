"""Columns and cells that could be taken for something else."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamlabel as sl
from tests.files.files import FIELDS, read


def daily(rows=150, start=100, seed=0):
    random = np.random.default_rng(seed)
    close = start * np.exp(random.normal(0, 0.01, rows).cumsum())
    opening = np.r_[start, close[:-1]] * random.uniform(0.998, 1.002, rows)
    high = np.maximum(opening, close) * random.uniform(1, 1.01, rows)
    low = np.minimum(opening, close) * random.uniform(0.99, 1, rows)
    prices = {"open": opening, "high": high, "low": low, "close": close, "volume": 5000.0}
    return pd.DataFrame(prices, pd.bdate_range("2021-03-01", periods=rows, name="date")).round(2)


def returns(bars, **options):
    return sl.label(bars, **options).ret.tolist()


BARS = daily()
CLOSE = BARS.close
MEAN, WIDTH = CLOSE.rolling(20).mean(), 3 * CLOSE.rolling(20).std()
PIVOT = (BARS.high + BARS.low + CLOSE) / 3
ADDED = {
    "bollinger": {"upper": MEAN + WIDTH, "lower": MEAN - WIDTH},
    "unnamed bands": {"a": MEAN * 1.1, "b": MEAN * 0.9},
    "a future and a strike": {"future": CLOSE * 1.003 + 0.01, "strike": CLOSE // 5 * 5 - 5},
    "quantiles": {"q95": CLOSE + WIDTH / 3, "q05": CLOSE - WIDTH / 3, "fair": CLOSE * 1.001},
    "a lone peak": {"hi": BARS.high},
    "year": {"52w high": BARS.high.cummax(), "52w low": BARS.low.cummin()},
    "targets": {"target": CLOSE * 1.02, "stop_loss": CLOSE * 0.98},
    "limits": {"up_limit": CLOSE.shift() * 1.1, "down_limit": CLOSE.shift() * 0.9},
    "pivots": {"r1": 2 * PIVOT - BARS.low, "s1": 2 * PIVOT - BARS.high},
    "others": {"ma": MEAN, "peak": CLOSE.cummax(), "lag1": CLOSE.shift()},
}


@pytest.mark.parametrize("spell", [str.lower, str.upper])
@pytest.mark.parametrize("own", [["close"], ["open", "close"]])
@pytest.mark.parametrize("added", ADDED)
def test_a_researchers_columns_change_no_label(tmp_path, added, own, spell):
    whole = BARS[own].assign(**ADDED[added]).rename(columns=spell)
    for bars in (whole, whole.dropna()):
        known = returns(BARS.loc[bars.index, own])
        assert returns(bars) == returns(read(tmp_path, bars.to_csv())) == known


@pytest.mark.parametrize("names", [("highest", "lowest"), ("max", "min")])
def test_a_bars_own_extremes_count_though_they_rest_on_few_ticks(names):
    for bars in (BARS, BARS.round()):
        renamed = bars.rename(columns=dict(zip(("high", "low"), names, strict=True)))
        assert returns(renamed) == returns(bars)


@pytest.mark.parametrize("added", ["unnamed bands", "quantiles", "others"])
def test_nor_do_they_in_a_panel_in_time_order(tmp_path, added):
    one = BARS[["close"]].assign(**ADDED[added]).dropna()
    panel = pd.concat({f"S{n}": one * (1 + n) for n in range(30)}, names=["symbol"])
    panel = panel.swaplevel().sort_index()
    flat = panel.reset_index()
    for bars in (panel, flat, pa.table(flat), read(tmp_path, panel.to_csv())):
        assert np.array(sl.label(bars)["ret"]).tolist() == returns(panel[["close"]])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("factor", [np.nan, 0, 1])
def test_highs_that_begin_late_are_not_dropped(tmp_path, factor, order):
    bars = daily(400).rename(columns={"high": "haut", "low": "bas"})
    for name in ("haut", "bas"):
        bars.loc[bars.index[:200], name] = bars.close * factor
    bars = bars[::order]
    for load in (lambda: sl.label(bars), lambda: read(tmp_path, bars.to_csv())):
        with pytest.raises(sl.InputError, match="high=haut,low=bas"):
            load()


def test_a_channel_that_meets_the_close_is_named_until_it_is_a_feature_or_denied(tmp_path):
    bars = BARS[["close"]].assign(highest=CLOSE.rolling(5).max(), lowest=CLOSE.rolling(5).min())
    for load in (lambda: sl.label(bars), lambda: read(tmp_path, bars.to_csv())):
        with pytest.raises(sl.InputError, match="high=highest,low=lowest"):
            load()
    assert returns(bars, features=["highest", "lowest"]) == returns(CLOSE)
    assert returns(bars, fields={"high": None, "low": None}) == returns(CLOSE)
    bars.iloc[140, 1] = 1  # one row that it does not enclose
    assert returns(bars) == returns(read(tmp_path, bars.to_csv())) == returns(CLOSE)


def test_renko_bricks_may_leave_the_range_of_their_bar(tmp_path):
    steps = np.where(np.arange(150) % 7 < 5, 1.0, -1.0)
    close = 100 + steps.cumsum()
    opening = close - steps
    bars = BARS.assign(open=opening, high=opening + 0.3, low=opening - 0.3, close=close)
    assert returns(bars) == returns(read(tmp_path, bars.to_csv())) != []


@pytest.mark.parametrize("name", ["終値調整値", "修正後終値", "AdjustmentClose", "前复权收盘价"])
def test_adjusted_closes_of_east_asia(tmp_path, name):
    bars = read(tmp_path, BARS.assign(**{name: CLOSE / 2}).to_csv())
    assert bars.high.tolist() == pytest.approx((BARS.high / 2).tolist())


def test_a_companys_name_is_its_symbol_where_there_is_no_code(tmp_path):
    text = "日期,股票名称,收盘价\n2024-03-04,平安银行,10\n2024-03-05,贵州茅台,1700\n"
    assert list(read(tmp_path, text).symbol) == ["平安银行", "贵州茅台"]


def test_a_minus_that_marks_a_fall(tmp_path):
    text = "일자,현재가,거래량\n20240304,+71000,5\n20240305,-70500,6\n"
    assert list(read(tmp_path, text).close) == [71000, 70500]


def test_garbled_names_bring_advice_that_works(tmp_path):
    bars = daily().round()  # so that some closes meet their high
    data = bars.to_csv(header=["開盤價", "最高價", "最低價", "收盤價", "成交股數"]).encode("big5")
    with pytest.raises(sl.InputError, match="--encoding"):
        read(tmp_path, data)
    assert read(tmp_path, data, encoding="big5")[FIELDS].values.tolist() == bars.values.tolist()


@pytest.mark.parametrize(("price", "volume"), [(-1, 0), (-99.99, 0), (-999, -999)])
def test_a_day_of_placeholders_is_no_bar(tmp_path, price, volume):
    bars = BARS.copy()
    bars.iloc[50] = [price] * 4 + [volume]
    known = returns(BARS.drop(index=BARS.index[50]))
    assert returns(bars) == returns(read(tmp_path, bars.to_csv())) == known
    bars.iloc[50, -1] = 10
    assert read(tmp_path, bars.to_csv()).close[50] == price


def test_a_close_that_alone_is_adjusted_for_an_early_split(tmp_path):
    bars = BARS.copy()
    bars.iloc[:30, :3] *= 2
    for load in (lambda: sl.label(bars), lambda: read(tmp_path, bars.to_csv())):
        with pytest.raises(sl.InputError, match="close lies outside the range"):
            load()
    assert len(read(tmp_path, bars.to_csv(), fields={"high": "high"})) == len(bars)
    settled = BARS.assign(close=np.where(np.arange(150) % 5, CLOSE, BARS.high * 1.01))
    settled.loc[BARS.index[1], "close"] = BARS.low.iloc[1] * 0.99
    assert len(read(tmp_path, settled.to_csv())) == len(bars)


def test_actions_find_a_symbol_in_small_letters_and_are_not_upside_down(tmp_path):
    raw = BARS.copy()
    raw.iloc[:60, :4] *= 4
    actions = tmp_path / "actions.csv"
    for name, symbol in (("nvda.csv", "NVDA"), ("NVDA.csv", "nvda")):
        actions.write_text(f"symbol,date,split\n{symbol},{BARS.index[60].date()},4\n")
        bars = read(tmp_path, raw.to_csv(), name, actions=actions)
        assert returns(bars) == pytest.approx(returns(BARS))
    actions.write_text(f"date,split\n{BARS.index[60].date()},1:4\n")
    with pytest.raises(sl.InputError, match=r"split of 0\.25.*new shares per old"):
        read(tmp_path, raw.to_csv(), actions=actions)


def test_a_mean_price_before_the_volume(tmp_path):
    rows = BARS.reset_index().astype({"date": str}).assign(count=7)
    rows.insert(5, "vwap", PIVOT.to_numpy())
    bars = read(tmp_path, json.dumps({"error": [], "result": {"XBT": rows.values.tolist()}}))
    assert bars[FIELDS].values.tolist() == BARS.values.tolist()


def test_a_price_of_one_beside_another_symbols_thousand(tmp_path):
    rows = [f"{day.date()},ETH,1230.5,9\n{day.date()},USDT,1,234.5\n" for day in BARS.index]
    assert set(read(tmp_path, "date,symbol,close,volume\n" + "".join(rows)).close) == {1, 1230.5}


@pytest.mark.parametrize("first", ["A\nB", "A\r\n\r\nB"])
def test_a_line_break_in_the_first_rows_symbol(tmp_path, first):
    text = f'symbol,date,close\n"{first}",2024-03-04,1\nB,2024-03-05,2\n'
    assert list(read(tmp_path, text).symbol) == [first, "B"]


def test_a_line_break_in_a_columns_name(tmp_path):
    assert read(tmp_path, 'Date,Close,"Adj\nClose"\n2024-03-04,8,4\n').close[0] == 4
