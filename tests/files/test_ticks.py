"""Trades to bars."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from msgspec.structs import asdict

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.cli.main import main
from streamlabel.files.bars import History
from tests.files.files import FIELDS, as_frame, assert_same

SPECS = ["time:30s", "tick:7", "volume:200", "dollar:2e4"]
SPECS += ["tick_imbalance:3", "volume_imbalance:150", "dollar_imbalance:1e4"]


@pytest.fixture(scope="module")
def trades():
    random, rows = np.random.default_rng(3), 1500
    waits = pd.to_timedelta((random.integers(0, 4, rows) * 1300).cumsum(), "ms")
    return pd.DataFrame(
        {
            "symbol": random.choice(["B", "A"], rows),
            "time": (pd.Timestamp("2024-01-01", tz="UTC") + waits).as_unit("ns"),
            "price": 100 + random.normal(size=rows).cumsum().round(2) / 10,
            "size": random.integers(1, 90, rows).astype(float),
        }
    )


def by_symbol(bars):
    return bars.astype({"symbol": str}).sort_values(["symbol", "seq"])


def test_time_bars_are_what_pandas_resamples(trades):
    bars = sl.build_bars(trades, "time:30s")
    for symbol, own in trades.set_index("time").groupby("symbol"):
        intervals = own.resample("30s")
        known = intervals.price.ohlc().assign(volume=intervals["size"].sum()).dropna()[:-1]
        ours = bars[bars.symbol == symbol]
        assert list(ours.time) == list(known.index)
        assert np.array_equal(ours[FIELDS], known)
        assert list(ours.trades) == list(intervals.size()[known.index])
        turnover = (own.price * own["size"]).resample("30s").sum()[known.index]
        assert np.allclose(ours.vwap, turnover / known.volume)


@pytest.fixture(scope="module")
def sided(trades):
    """Prices that often stand still, and a side on most trades."""
    sides = np.random.default_rng(4).choice([1, -1, np.nan], len(trades))
    return trades.assign(price=trades.price.round(1), side=sides)


def by_a_loop(trades, spec):
    kind, size = spec.split(":")
    known = []
    for symbol, own in trades.groupby("symbol"):
        ticks = np.sign(own.price.diff()).replace(0, np.nan).ffill().fillna(0)
        sides = own.side.fillna(ticks) if "side" in own else ticks
        held = []
        for time, price, amount, side in zip(own.time, own.price, own["size"], sides, strict=True):
            worth = {"t": 1, "v": amount, "d": price * amount}[kind[0]]
            held.append((price, amount, worth * side if "_" in kind else worth, side > 0))
            prices, amounts, worths, buys = np.array(held).T
            if abs(worths.sum()) >= float(size):
                bar = [symbol, time, prices[0], max(prices), min(prices), price, sum(amounts)]
                vwap = pytest.approx(np.average(prices, weights=amounts), rel=1e-13)
                known.append([*bar, amounts @ buys, len(held), vwap])
                held = []
    return known


@pytest.mark.parametrize("spec", SPECS[1:])
@pytest.mark.parametrize("without", [[], ["side"]])
def test_filled_bars_are_what_a_loop_gives(sided, spec, without):
    trades = sided.drop(columns=without)
    bars = by_symbol(sl.build_bars(trades, spec)).drop(columns="seq")
    assert len(bars) > 50
    assert bars.values.tolist() == by_a_loop(trades, spec)


@pytest.mark.parametrize(
    ("name", "buy", "sell"),
    [
        ("side", 1, -1),
        ("Side", "Buy", "SELL"),
        ("side", "B", "A"),
        ("taker_side", "b", "s"),
        ("isBuyerMaker", False, True),
    ],
)
def test_sides_as_exchanges_write_them(tmp_path, sided, name, buy, sell):
    spec = "volume_imbalance:150"
    known = by_symbol(sl.build_bars(sided, spec))
    written = sided.drop(columns="side").assign(**{name: sided.side.map({1: buy, -1: sell})})
    written.to_csv(tmp_path / "t.csv", index=False)
    written.to_parquet(tmp_path / "t.parquet")
    assert_same(by_symbol(sl.build_bars(written, spec)), known)
    for path in tmp_path.iterdir():
        assert_same(by_symbol(sl.read_bars(path, bars=spec)), known)
    for table in pl.from_pandas(written), pa.table(written):
        bars = sl.build_bars(table, spec)
        assert type(bars) is type(table)
        assert_same(by_symbol(bars.to_pandas()), known)
    by_ticks = sl.build_bars(sided.drop(columns="side"), spec)
    assert_same(sl.build_bars(written, spec, fields={"side": None}), by_ticks)


def test_a_file_without_sides_beside_one_with(tmp_path, sided):
    sided[:700].drop(columns="side").to_csv(tmp_path / "1.csv", index=False)
    sided[700:].to_csv(tmp_path / "2.csv", index=False)
    known = sl.build_bars(sided.assign(side=sided.side.mask(sided.index < 700)), "tick_imbalance:3")
    assert_same(by_symbol(sl.read_bars(tmp_path, bars="tick_imbalance:3")), by_symbol(known))


def test_binance_trades_have_no_header(tmp_path):
    lines = [f"{n},5.0,{n},0.5,170000000{n}000,{n == 2},True\n" for n in (1, 2, 3)]
    (tmp_path / "t.csv").write_text("".join(lines))
    assert sl.read_bars(tmp_path / "t.csv", bars="tick:3").buy_volume.tolist() == [4]


@pytest.mark.parametrize("odd", [0, 2, "left"])
def test_a_side_that_cannot_be_read_is_not_guessed(odd):
    trades = pd.DataFrame({"price": [1, 2, 3, 4], "size": 1, "side": [1, 1, odd, 1]})
    with pytest.raises(sl.BarError, match=r"row 2: .* its side is not buy or sell"):
        sl.build_bars(trades, "tick_imbalance:2")
    np.testing.assert_equal(sl.build_bars(trades, "tick:2").buy_volume.values, [2, np.nan])


def test_a_bar_s_statistics_come_back_as_features(tmp_path, sided):
    sided.to_csv(tmp_path / "t.csv", index=False)
    options = ["--bars", "tick_imbalance:3", "--features", "vwap,trades"]
    assert (
        main(["label", str(tmp_path / "t.csv"), *options, "-o", str(tmp_path / "l.parquet")]) == 0
    )
    known = sl.label(sl.build_bars(sided, "tick_imbalance:3"), features=["vwap", "trades"])
    labels = pd.read_parquet(tmp_path / "l.parquet")
    assert sorted(zip(labels.vwap, labels.trades, strict=True)) == sorted(
        zip(known.vwap, known.trades, strict=True)
    )
    with pytest.raises(sl.ConfigError, match="no feature 'rsi'"):
        sl.read_bars(tmp_path / "t.csv", bars="tick:3", features=["rsi"])


@pytest.mark.parametrize("spec", SPECS)
def test_one_trade_at_a_time_across_snapshots(trades, spec):
    builder, bars = BarBuilder(spec), []
    for number, (symbol, time, price, size) in enumerate(trades.itertuples(index=False)):
        bars += filter(None, [builder.update(symbol, time.value, price, size, number)])
        if number % 11 == 0:
            saved = {name: builder.snapshot_symbol(name) for name in builder.symbols}
            builder = BarBuilder(spec)
            for name, state in saved.items():
                builder.restore_symbol(name, state)
            assert builder.update(symbol, time.value, price, size, number) is None
    frame = pd.DataFrame(map(asdict, bars)).astype({"time": "datetime64[ns, UTC]"})
    assert_same(frame, sl.build_bars(trades, spec))


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(("rows", "step"), [(97, 1), (97, -1), (10_000, -1)])
@pytest.mark.slow
def test_files_in_any_chunks_and_either_direction(tmp_path, trades, spec, rows, step):
    trades[::step].to_csv(tmp_path / "t.csv", index=False)
    known = by_symbol(sl.build_bars(trades, spec))
    assert_same(by_symbol(sl.build_bars(trades[::step], spec)), known)
    with History(tmp_path / "t.csv", chunk_rows=rows, bars=spec) as history:
        assert_same(by_symbol(history.frame()), known)
        fields = ["symbol", "time", *FIELDS, "seq"]
        assert_same(as_frame(history.in_time_order())[fields], history.frame()[fields])


def test_bars_that_share_a_stamp_are_accepted_by_a_stream():
    builder, labeler = BarBuilder("tick:1"), sl.Labeler(volatility=0.01)
    for price in (100, 100, 103):
        bar = builder.update("A", 5, price, 1)
        labels = labeler.update("A", bar.time, bar.close, seq=bar.seq)
    assert [label.bars for label in labels] == [2, 1]


def test_fractions_fill_a_round_size():
    builder = BarBuilder("volume:1")
    assert [builder.update("A", n, 5, 0.1) is not None for n in range(10)] == [False] * 9 + [True]


@pytest.mark.parametrize(
    ("trade", "cause"),
    [((9, 1, 1), "older"), ((11, np.nan, 1), "price"), ((11, 1, -1), "size"), ((11, "x", 1), "x")],
)
def test_a_bad_trade_changes_nothing(trade, cause):
    builder = BarBuilder("volume:10")
    builder.update("A", 10, 5, 1)
    before = builder.snapshot_symbol("A")
    with pytest.raises(sl.BarError, match=cause):
        builder.update("A", *trade, trade_id=4)
    with pytest.raises(sl.BarError, match="price"):
        builder.update_many(["A", "B"], [0, 1], [11, 12], [5, np.inf], [1, 1])
    assert builder.snapshot_symbol("A") == before
    assert list(builder.symbols) == ["A"]


def test_snapshots_are_checked():
    builder = BarBuilder("tick:5")
    builder.update("A", 1, 1, 1)
    saved = builder.snapshot_symbol("A")
    with pytest.raises(sl.StateError, match="damaged"):
        builder.restore_symbol("A", saved[:30] + b"\xff" + saved[31:])
    with pytest.raises(sl.StateError, match="another kind or size"):
        BarBuilder("tick:6").restore_symbol("A", saved)


@pytest.mark.parametrize(
    "spec", ["dollar", "tick:1.5", "time:5", "volume:0", "range:1", "tick:nan", "time_imbalance:1"]
)
def test_impossible_specs(spec):
    with pytest.raises(sl.ConfigError, match="no kind of bar"):
        BarBuilder(spec)


def test_the_builder_needs_no_pandas():
    code = "import sys, streamlabel.bars.builder; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("spec", ["time:20s", "time:1min"])
def test_a_lower_misprint_leaves_out_the_bar_of_an_off_market_print(spec):
    bars = sl.read_bars(Path(__file__).parent / "dirty" / "offmarket_print.csv", bars=spec)
    rules = {"volatility": 0.001, "horizon": 1, "unresolved": True}
    assert 84.6 in set(sl.label(bars, **rules).entry)
    assert max(sl.label(bars, misprint=1.05, **rules).entry) < 81
