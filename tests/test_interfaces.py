"""The one promise: the same bars give the same bits through every interface.

To hold a new setting to it, add a line to `SETTINGS`. A new field is a line in `untidy_bars`.
Spark and the feeds are held to `sl.label` in their own folders, beside their servers.
"""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.files.bars import History
from streamlabel.schema import HOLE_FLAGS
from streamlabel.service.embedded import embedded_broker
from tests.brokers import Mosquitto
from tests.files.files import in_chunks
from tests.markets import (
    ALL_COLUMNS,
    as_frame,
    as_given,
    assert_identical,
    by_start,
    feed,
    random_bars,
)
from tests.service.helpers import service, whole_log

SETTINGS = [
    {},
    {"events": "cusum", "returns": "log", "volatility": "afml", "horizon": "20h", "cusum": 0.5},
    {
        "events": "signal",
        "volatility": "atr",
        "profit": 3,
        "stop": 0,
        "cost": 0.002,
        "misprint": 1.5,
    },
    {"returns": "difference", "touch": "close", "timeout": "sign", "horizon": 3},
    {"entry": "next_open", "trail": True, "tie": "path", "indicators": "standard", "misprint": 0},
    {"volatility": "given", "horizon": "20h", "deadline": "next_bar", "max_idle": "14h"},
    {"session": "18:00-17:00 America/Chicago", "stamped": "close", "min_periods": 3},
    {"session": "24/5", "overnight": "hold", "every": "3h", "min_periods": 3},
    {"events": "signal", "late_signal": "next", "interval": "2h", "volatility": 0.01},
]


def untidy_bars():
    """In time order, as a feed would have sent them."""
    rng = np.random.default_rng(11)
    symbols = ["AAPL", "BTC/USDT", "@ES#", "NA", "late", "early", "one bar", "7203"]
    bars = random_bars(11, size=200, symbols=symbols)

    def sometimes(share, values, otherwise=np.nan):
        return np.where(rng.random(len(bars)) < share, values, otherwise)

    bars["seq"] = bars.groupby("symbol").cumcount()
    bars["volume"] = sometimes(0.8, 100.0)
    bars["split"] = sometimes(0.005, 2.0)
    bars["dividend"] = sometimes(0.01, 0.05)
    bars["side"] = sometimes(0.95, bars["side"])
    bars["stop"] = sometimes(0.2, 1.5)
    bars["horizon"] = sometimes(0.2, rng.choice(["4", "6h"], len(bars)), None)
    bars["rsi"] = sometimes(0.9, rng.random(len(bars)))
    bars["volatility"] = np.where(bars["seq"] % 9, 0.012, np.nan)
    for name in ("open", "high", "low"):
        bars[name] = sometimes(0.95, bars[name])
    bars["roll"] = sometimes(0.01, 0.03)
    for flag in HOLE_FLAGS:
        bars[flag] = sometimes(0.003, True, False)
    bars["final"] = (bars["symbol"] == "NA") & (bars["seq"] == 100)

    # Misprints, a crash that lasts, a last bar that is left waiting, and a long pause.
    has_crashed = (bars["symbol"] == "AAPL") & (bars["seq"] >= 90)
    is_left = (bars["symbol"] == "early") & (bars["seq"] == 70)
    scale = np.where(has_crashed | is_left, 0.1, sometimes(0.006, 100, 1))
    for name in ("open", "high", "low", "close"):
        bars[name] *= scale
    bars["low"] *= sometimes(0.003, 0.01, 1)
    bars.loc[len(bars) * 3 // 4 :, "time"] += pd.Timedelta(weeks=5)
    away = np.where(bars["side"] == -1, -0.02, 0.02)
    bars["profit_price"] = sometimes(0.1, bars["close"] * (1 + away))
    bars["stop_price"] = sometimes(0.1, bars["close"] * (1 - away))

    # Quotes beside the prices, in place of them, from some day on, and only at the close.
    bars["cost"] = sometimes(0.2, 0.004)
    is_quoted = bars["symbol"].isin(["AAPL", "BTC/USDT", "@ES#"]) & (rng.random(len(bars)) < 0.95)
    is_quoted |= (bars["symbol"] == "7203") & (bars["seq"] > 60)
    spread = rng.exponential(0.002, len(bars)) - 0.0002
    for name in ("open", "high", "low", "close"):
        is_given = is_quoted & ((bars["symbol"] != "@ES#") | (name == "close"))
        bars[f"bid_{name}"] = (bars[name] * (1 - spread)).where(is_given)
        bars[f"ask_{name}"] = (bars[name] * (1 + spread)).where(is_given)
        bars[name] = bars[name].mask(is_given & (bars["symbol"] == "BTC/USDT"))

    # Symbols that begin late or end early have no bar in some chunks. Lost bars are holes in seq.
    absent = (bars["symbol"] == "late") & (bars["seq"] < 120)
    absent |= (bars["symbol"] == "early") & (bars["seq"] > 70)
    absent |= (bars["symbol"] == "one bar") & (bars["seq"] != 50)
    absent |= (rng.random(len(bars)) < 0.01) & (bars["seq"] < 190) & (bars["symbol"] != "early")
    bars = bars[~absent]
    times_sent = rng.choice([1, 2], len(bars), p=[0.95, 0.05])
    return bars.loc[bars.index.repeat(times_sent)].reset_index(drop=True)


BARS = untidy_bars()
#: A table may also have rows that are no bars, and any order.
NO_BARS = BARS[["symbol", "time"]][::40].assign(time=lambda rows: rows["time"] + pd.Timedelta("1s"))
TABLE = pd.concat([BARS, NO_BARS]).sample(frac=1, random_state=0, ignore_index=True)
FIELDS = as_given(BARS)
WANTED = {"columns": ALL_COLUMNS, "features": ["rsi"], "fields": FIELDS}
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, duckdb.from_df]


def as_pandas(labels):
    return labels if isinstance(labels, pd.DataFrame) else labels.to_pandas()


def with_rsi(labels):
    features = pd.DataFrame([label.features for label in labels], dtype=float)
    return as_frame(labels).join(features)


def whole_table(convert):
    def interface(config, _):
        return as_pandas(sl.label(convert(TABLE), config, **WANTED))

    return interface


def bar_by_bar(config, _):
    bars = BARS.assign(features=[{"rsi": rsi} for rsi in BARS["rsi"]]).drop(columns="rsi")
    return with_rsi(feed(sl.Labeler(config), bars))


def in_chunks_across_snapshots(config, _):
    """Each chunk comes from another library, and some are empty or a single row."""
    labeler = sl.Labeler(config)
    cuts = sorted([*range(0, len(BARS), 97), 97, 195, len(BARS)])
    parts = []
    for number in range(len(cuts) - 1):
        chunk = BARS[cuts[number] : cuts[number + 1]].reset_index(drop=True)
        convert = LIBRARIES[number % len(LIBRARIES)]
        labels = as_pandas(labeler.update_many(convert(chunk), **WANTED))
        parts.append(labels.astype({"symbol": str, "outcome": str}))
        labeler = sl.Labeler.restore(labeler.snapshot())
    return pd.concat(filter(len, parts))


def from_the_command(config, folder):
    TABLE.to_csv(folder / "bars.csv", index=False)
    given = config.model_dump(mode="json", exclude_defaults=True, exclude={"weights", "excursions"})
    flags = [f"--columns={','.join(ALL_COLUMNS)}", "--features=rsi"]
    flags += [f"--map={name}={name}" for name in FIELDS]
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, list):
            value = ",".join(value)
        flags.append(flag if value is True else f"{flag}={value}")
    output = folder / "labels.parquet"
    assert main(["label", str(folder / "bars.csv"), "-o", str(output), *flags]) == 0
    return pd.read_parquet(output)


def from_a_file_in_chunks(config, folder):
    TABLE.to_parquet(folder / "bars.parquet")
    with History(
        folder / "bars.parquet", chunk_rows=150, features=["rsi"], fields=FIELDS
    ) as history:
        return in_chunks(history, config, ALL_COLUMNS)


def from_read_bars(config, folder):
    TABLE.to_csv(folder / "bars.csv", index=False)
    bars = sl.read_bars(folder / "bars.csv", features=["rsi"], fields=FIELDS)
    return sl.label(bars, config, columns=ALL_COLUMNS, features=["rsi"])


INTERFACES = {
    "pandas": whole_table(pd.DataFrame),
    "polars": whole_table(pl.from_pandas),
    "arrow": whole_table(pa.Table.from_pandas),
    "duckdb": whole_table(duckdb.from_df),
    "bar by bar": bar_by_bar,
    "chunks": in_chunks_across_snapshots,
    "command": from_the_command,
    "file in chunks": from_a_file_in_chunks,
    "read_bars": from_read_bars,
}


async def through(url, config, folder):
    async with service(url, folder, config):
        await replay(BARS, url, features=["rsi"], fields=FIELDS)
        return with_rsi(await whole_log(url))


@pytest.fixture(params=SETTINGS, ids=lambda settings: " ".join(settings) or "defaults")
def config(request, monkeypatch):
    if request.param.get("entry") == "next_open":  # it refuses a bar without an open
        for name in ("BARS", "TABLE"):
            bars = globals()[name]
            monkeypatch.setitem(
                globals(), name, bars.fillna({"open": bars["close"].fillna(bars["bid_close"])})
            )
    return sl.Config(**request.param, weights=True, excursions=True)


def assert_agrees(labels, config):
    expected = sl.label(BARS.drop_duplicates(), config, **WANTED)
    assert len(expected) > 50
    assert_identical(by_start(labels), expected)


@pytest.mark.parametrize("interface", INTERFACES)
def test_without_a_broker(interface, config, tmp_path):
    assert_agrees(INTERFACES[interface](config, tmp_path), config)


@pytest.mark.slow
async def test_through_the_embedded_broker(config, tmp_path):
    async with embedded_broker() as url:
        assert_agrees(await through(url, config, tmp_path), config)


async def test_through_mosquitto(config, tmp_path):
    with Mosquitto(tmp_path) as broker:
        assert_agrees(await through(broker.url, config, tmp_path), config)
