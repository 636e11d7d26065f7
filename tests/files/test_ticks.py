"""Trades to bars."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import asdict

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.files.bars import History
from tests.files.files import FIELDS, assert_same

SPECS = ["time:30s", "tick:7", "volume:200", "dollar:2e4"]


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


@pytest.mark.parametrize("spec", SPECS[1:])
def test_filled_bars_are_what_a_loop_gives(trades, spec):
    kind, size = spec.split(":")
    known = []
    for symbol, own in trades.groupby("symbol"):
        held = []
        for _, time, price, amount in own.itertuples(index=False):
            held.append((price, amount, {"tick": 1, "volume": amount}.get(kind, price * amount)))
            prices, amounts, worth = zip(*held, strict=True)
            if sum(worth) >= float(size):
                known.append(
                    [symbol, time, prices[0], max(prices), min(prices), price, sum(amounts)]
                )
                held = []
    assert by_symbol(sl.build_bars(trades, spec)).iloc[:, :7].values.tolist() == known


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
def test_files_in_any_chunks_and_either_direction(tmp_path, trades, spec, rows, step):
    trades[::step].to_csv(tmp_path / "t.csv", index=False)
    known = by_symbol(sl.build_bars(trades, spec))
    assert_same(by_symbol(sl.build_bars(trades[::step], spec)), known)
    with History(tmp_path / "t.csv", chunk_rows=rows, bars=spec) as history:
        assert_same(by_symbol(history.frame()), known)
        assert_same(pd.concat(history.in_time_order()), history.frame())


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
    "spec", ["dollar", "tick:1.5", "time:5", "volume:0", "range:1", "tick:nan"]
)
def test_impossible_specs(spec):
    with pytest.raises(sl.ConfigError, match="no kind of bar"):
        BarBuilder(spec)


def test_the_builder_needs_no_pandas():
    code = "import sys, streamlabel.bars.builder; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
