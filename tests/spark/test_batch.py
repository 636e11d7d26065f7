import datetime as dt
import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.errors import PythonException
from pyspark.sql import functions as sql

import streamlabel as sl
from streamlabel.spark import label
from tests.files.test_quotes import untidy as untidy_quotes
from tests.spark.markets import assert_same, market, shuffled, to_arrow, with_every_field
from tests.untidy_tables import untidy_table

pytestmark = pytest.mark.slow


def frame_of(spark, bars):
    return spark.createDataFrame(to_arrow(shuffled(bars)))


def test_two_worker_processes_give_the_labels_of_one(spark, tmp_path):
    bars = market(symbols=40, length=7000)  # more than a chunk for each worker
    shuffled(bars).to_parquet(tmp_path / "bars.parquet")
    labels = label(spark.read.parquet(str(tmp_path / "bars.parquet")), horizon="30min", profit=3)

    def note_worker(batches):
        yield from batches
        (tmp_path / f"daemon-{os.getppid()}").touch()

    found = labels.mapInArrow(note_worker, labels.schema).toArrow()
    assert_same(found, sl.label(bars, horizon="30min", profit=3))
    assert len(list(tmp_path.glob("daemon-*"))) == 2  # each executor has a Python daemon


def test_quotes_under_oandas_names_with_zeros_and_a_revised_row(spark):
    bars, tidy = untidy_quotes()
    bars.columns = [name[:5].replace("_", ".") for name in bars]
    assert_same(label(frame_of(spark, bars)).toArrow(), sl.label(tidy))


def test_real_daily_bars_with_dates_and_no_symbol(spark, market_data):
    bars = pd.read_csv(market_data / "aapl_daily.csv")
    bars["Date"] = pd.to_datetime(bars["Date"].str[:10])
    labels = label(frame_of(spark, bars.assign(Date=bars["Date"].dt.date)), symbol="AAPL")
    assert labels.schema["start"].dataType.simpleString() == "date"
    assert_same(labels.toArrow(), sl.label(bars, symbol="AAPL"))


def test_times_without_a_zone_stay_so(spark):
    bars = market(start="2024-03-10 01:00")
    bars["time"] = bars["time"].dt.tz_localize(None)
    frame = spark.createDataFrame(
        to_arrow(shuffled(bars)),
        "symbol string, time timestamp_ntz, open double, high double, low double, close double",
    )
    labels = label(frame, horizon="20min", stop=0)
    assert labels.schema["end"].dataType.simpleString() == "timestamp_ntz"
    assert_same(labels.toArrow(), sl.label(bars, horizon="20min", stop=0))


def test_nanoseconds_numbered_symbols_and_shared_stamps_with_seq(spark):
    bars = market(symbols=3)
    bars["symbol"] = bars["symbol"].str[1:].astype(int)
    bars["seq"] = 2**60 + np.arange(len(bars)) // 3
    bars["time"] = 1_700_000_000 * 10**9 + np.arange(len(bars)) // 12
    bars.loc[100, "close"] = None
    bars = pd.concat([bars, bars[50:60]])
    columns = ["end", "nth", "ret", "uniqueness"]
    found = label(frame_of(spark, bars), columns=columns).toArrow()
    assert_same(found, sl.label(bars, columns=columns))


def test_deadlines_on_dates_and_of_a_bars_own(spark):
    bars = with_every_field(market(symbols=2, step="1D", start="2024-01-01"))
    bars["time"] = bars["time"].dt.tz_localize(None)
    bars["horizon"] = np.resize(["36h", "5D", "3"], len(bars))
    options = {"volatility": "given", "indicators": ["ret:2"], "excursions": True}
    options["fields"] = {"horizon": "horizon"}
    found = label(frame_of(spark, bars.assign(time=bars["time"].dt.date)), **options).toArrow()
    expected = sl.label(bars, **options)
    assert (expected["known"].dt.hour == 12).any()
    assert_same(found, expected)


def test_signals_unresolved_windows_and_complete_entries(spark):
    bars = with_every_field(market(symbols=3))
    signals = bars[["symbol", "time"]][::7].reset_index(drop=True)
    signals["symbol"] = signals["symbol"].replace("S2", "without bars")
    signals["time"] += pd.Timedelta("10s")
    signals["side"] = np.resize([1, -1, 1, 0], len(signals))
    signals["horizon"] = np.resize(["150s", "20min"], len(signals))
    signals["p"] = np.linspace(0, 1, len(signals))
    keys = ["symbol", "signal_time"]
    options = {"features": ["rsi"], "unresolved": True}
    found = label(frame_of(spark, bars), signals=frame_of(spark, signals), **options).toArrow()
    expected = sl.label(to_arrow(bars), signals=to_arrow(signals), **options)
    assert {"waiting", "no_side", "warmup", None} <= set(expected["reason"].to_pylist())
    assert found.column_names == expected.column_names
    order = [(key, "ascending") for key in keys]
    assert repr(found.cast(expected.schema).sort_by(order).to_pylist()) == repr(
        expected.sort_by(order).to_pylist()
    )

    found = label(frame_of(spark, bars), complete=True, features=["rsi"]).toArrow()
    assert len(found) < len(sl.label(bars))
    assert_same(found, sl.label(bars, complete=True, features=["rsi"]))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("time date, side int", "need a symbol column"),
        ("symbol string, time date", "no side"),
        ("symbol string, side int", "no time"),
        ("symbol string, time timestamp, side int", "cast their times"),
        ("symbol string, time date, side int, ret double", "'ret' is also a column"),
    ],
)
def test_doubtful_signals_are_refused_at_once(spark, schema, message):
    bars = spark.createDataFrame([], "symbol string, time date, close double")
    with pytest.raises(sl.StreamlabelError, match=message):
        label(bars, signals=spark.createDataFrame([], schema))


def test_features_of_any_type_come_back_as_they_were(spark):
    bars = market(symbols=2, length=40)
    numbers = range(len(bars))
    features = {
        "a.b": pa.array([None if n % 3 else 2**60 + n for n in numbers]),
        "ratio": pa.array([[None, float("inf"), 0.5][n % 3] for n in numbers]),
        "money": pa.array([Decimal(n) / 100 for n in numbers], pa.decimal128(9, 2)),
        "seen": pa.array([dt.datetime(2020, 1, 1, 0, 0, 0, n, dt.UTC) for n in numbers]),
        "features": pa.array([{"rsi": n} for n in numbers], pa.map_(pa.string(), pa.int64())),
    }
    table = pa.table({**{n: to_arrow(bars)[n] for n in bars}, **features})
    found = label(spark.createDataFrame(table), features=list(features)[:-1]).toArrow()
    found = found.sort_by([("symbol", "ascending"), ("start", "ascending")])
    entered = sl.label(bars.assign(n=numbers), features=["n"])["n"].to_numpy()
    assert len(entered) > 20
    for name, values in features.items():
        assert found[name].to_pylist() == values.take(entered).to_pylist()


def test_rows_that_share_a_stamp_without_seq_fail_the_job(spark):
    bars = market(symbols=1)
    bars.loc[101, "time"] = bars.loc[100, "time"]
    with pytest.raises(PythonException, match=r"'S0' at 2024-03-10T06:40.*need a rising seq"):
        label(frame_of(spark, bars)).count()


def test_audit_lists_what_has_no_label(spark):
    bars = market(symbols=2).assign(seq=np.arange(400) // 2)
    bars.loc[200, "close"] = -1.0
    nameless, timeless = bars[:1].drop(columns="symbol"), bars[:1].drop(columns="time")
    given = pd.concat([bars, nameless, timeless])
    rows = label(frame_of(spark, given), audit=True).toArrow()
    is_label = pc.field("kind") == "label"
    assert_same(rows.filter(is_label).drop(["kind", "reason"]), sl.label(bars.drop(200)))

    others = rows.filter(~is_label).to_pandas()
    invalid = " ".join(others[others["kind"] == "invalid"]["reason"])
    assert invalid.count("is refused") == 3
    assert all(cause in invalid for cause in ("no symbol", "no time", "at or below zero"))
    labeler = sl.Labeler()
    labeler.update_many(bars[:200:2])
    censored = others[others["kind"] == "censored"]
    assert sorted(censored["start"]) == labeler.open_windows()["start"].tolist() != []
    assert set(censored["reason"]) == {"gap"}


def test_no_bars_give_no_labels(spark):
    labels = label(frame_of(spark, market()).where("close < 0"))
    assert labels.columns == sl.label(market()).columns.tolist()
    assert labels.count() == 0


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ("time string, close double", {}, "time column 'time' is string: cast it to a timestamp"),
        ("Date date, Close string", {}, "close column 'Close' is string: cast it to a number"),
        ("time date, close double, seq double", {}, "cast it to an integer"),
        ("symbol string, close double", {}, "no time column among 'symbol', 'close'"),
        ("time date, AAPL double", {}, "no close column"),
        ("time date, close double", {"events": "signal"}, "no side column"),
        ("time date, close double", {"volatility": "given"}, "no volatility column"),
        ("time date, close double", {"complete": True, "audit": True}, "neither a stream nor"),
        ("time date, close double", {"features": ["rsi"]}, "'rsi' must be one column"),
        ("time date, close double, kind int", {"features": "kind", "audit": True}, "rename"),
        ("time date, close double", {"proft": 1}, "did you mean 'profit'"),
    ],
)
def test_a_frame_that_cannot_be_labelled_is_refused_at_once(spark, schema, options, message):
    with pytest.raises(sl.StreamlabelError, match=message):
        label(spark.createDataFrame([], schema), **options)


def test_a_column_that_stands_twice_is_refused(spark):
    frame = spark.createDataFrame([], "time date, close double")
    with pytest.raises(sl.InputError, match="several columns could be the close"):
        label(frame.select("*", sql.lit(1.0).alias("close")))


def test_columns_mean_what_they_do_in_pandas(spark):
    bars = market(symbols=3).rename(columns={"high": "top"})
    bars["Adj Close"] = bars["close"] * np.linspace(0.5, 1, len(bars))
    bars["split"] = "train"
    options = {"fields": {"high": "top"}, "features": ["split"]}
    assert_same(label(frame_of(spark, bars), **options).toArrow(), sl.label(bars, **options))


def test_a_vendors_raw_prices_and_divisors(spark):
    bars = market(symbols=1, step="1D").assign(symbol="ACME", trade_count=1, vwap=1.0)
    bars = bars.rename(columns={"time": "timestamp"})
    bars.loc[100:, ["open", "high", "low", "close"]] /= 4
    for given in (bars, bars.assign(cfacpr=np.where(bars.index < 100, 4.0, 1.0))):
        found = label(frame_of(spark, given)).toArrow()
        assert pc.min(found["ret"]).as_py() > -0.5
        assert_same(found, sl.label(given))


def test_a_pandas_frame_is_pointed_elsewhere():
    with pytest.raises(sl.InputError, match=r"see streamlabel\.label"):
        label(market())


@pytest.mark.parametrize("seed", range(10))
def test_an_untidy_table_gives_the_labels_of_its_tidy_bars(spark, seed):
    case = untidy_table(seed)
    found = label(frame_of(spark, case.table), **case.options, **case.rules)
    assert_same(found.drop(*case.features).toArrow(), case.expected)


def test_columns_that_would_be_misread_are_refused_before_any_job(spark):
    bars = market(symbols=1)
    with pytest.raises(sl.InputError, match="--map stop=stop"):
        label(frame_of(spark, bars.assign(stop=0)))
    bars.loc[150, "close"], bars.loc[160, "close"] = bars["high"][150], bars["low"][160]
    with pytest.raises(sl.InputError, match="high=haut,low=bas"):
        label(frame_of(spark, bars.rename(columns={"high": "haut", "low": "bas"})))


def test_a_last_close_of_zero_fails_the_job(spark):
    bars = pd.DataFrame({"time": pd.date_range("2024", periods=4), "close": [9.0, 0, 9, 0]})
    assert label(frame_of(spark, bars[:3]), volatility=0.01, horizon=1).count() == 1
    with pytest.raises(Exception, match="total loss"):
        label(frame_of(spark, bars)).count()


def test_a_stream_must_be_told_what_an_exchange_means(spark, tmp_path):
    bars = spark.readStream.schema("time timestamp, close double, exchange string")
    bars = bars.parquet(str(tmp_path))
    with pytest.raises(sl.InputError, match="'suffix': 'exchange'"):
        label(bars)
    assert label(bars, fields={"suffix": "exchange"}).isStreaming
