"""What other programs find in the files that we write."""

import base64
import csv
import datetime
import decimal
import json
import os
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.files.writer import TableWriter

WHOLE = [-2000, 1_700_000_000 * 10**9, None]
FINE = [-1, 1_700_000_000_123_456_789, None]


def chunk(stamps, zone="UTC"):
    symbols = pa.array(["A", "B", "A"]).dictionary_encode()
    return pa.table({"symbol": symbols, "start": pa.array(stamps, pa.timestamp("ns", zone))})


def write(path, *chunks):
    with TableWriter(path) as out:
        for each in chunks:
            out.write(each)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize("parts", [[WHOLE], [FINE, WHOLE], [WHOLE, WHOLE, FINE, WHOLE]])
def test_parquet_has_microseconds_and_twins_only_where_they_are_needed(tmp_path, parts, zone):
    path = tmp_path / "out.parquet"
    write(path, *(chunk(part, zone) for part in parts))
    exact = [stamp for part in parts for stamp in part]
    table = pq.read_table(path)
    assert table["start"].type == pa.timestamp("us", zone)
    assert table["start"].cast(pa.int64()).to_pylist() == [x and x // 1000 for x in exact]
    assert table["symbol"].to_pylist() == ["A", "B", "A"] * len(parts)
    assert table.column_names[2:] == ["start_ns"] * (FINE in parts)
    if FINE in parts:
        assert pl.read_parquet(path)["start_ns"].to_list() == exact
        assert [x for (x,) in duckdb.sql(f"SELECT start_ns FROM '{path}'").fetchall()] == exact


def test_parquet_into_a_pipe_gets_its_twins_too(tmp_path):
    pipe = tmp_path / "pipe.parquet"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_bytes)
        write(pipe, chunk(WHOLE), chunk(FINE))
    assert pq.read_table(pa.BufferReader(reading.result()))["start_ns"].to_pylist() == WHOLE + FINE


def test_a_column_with_a_twins_name_is_not_overwritten(tmp_path):
    with pytest.raises(sl.InputError, match="'start_ns' is needed"):
        write(tmp_path / "out.parquet", chunk(FINE).append_column("start_ns", [[1, 2, 3]]))
    assert not [*tmp_path.iterdir()]


def test_our_own_bars_are_read_back_to_the_nanosecond(tmp_path):
    time = pd.to_datetime([1_700_000_000 * 10**9 + n for n in (0, 1, 1001)], utc=True)
    write(tmp_path / "bars.parquet", pd.DataFrame({"time": time, "close": [1.0, 1.1, 1.2]}))
    assert sl.read_bars(tmp_path / "bars.parquet")["time"].tolist() == time.tolist()


BYTES = b'\xff\0,"\n'
ENCODED = base64.b64encode(BYTES).decode()
FEATURES = {
    "binary": (pa.array([BYTES]), ENCODED),
    "large": (pa.array([BYTES], pa.large_binary()), ENCODED),
    "fixed": (pa.array([BYTES], pa.binary(5)), ENCODED),
    "view": (pa.array([BYTES], pa.binary_view()), ENCODED),
    "uuid": (pa.array([b"\xff" * 16], pa.uuid()), "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    "date": (pa.array([datetime.date(2024, 3, 1)]), "2024-03-01"),
    "decimal": (pa.array([decimal.Decimal("1.5")]), "1.5"),
    "text view": (pa.array(["a,b"], pa.string_view()), "a,b"),
}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", FEATURES)
def test_a_feature_of_any_type_is_written(tmp_path, kind, suffix):
    values, text = FEATURES[kind]
    time = pd.date_range("2024-03-01", periods=2)
    bars = pa.table({"time": time, "close": [100.0, 90.0], "x": pa.concat_arrays([values] * 2)})
    with pa.ipc.new_file(tmp_path / "bars.arrow", bars.schema) as file:
        file.write(bars)
    out = tmp_path / f"out.{suffix}"
    words = ["label", tmp_path / "bars.arrow", "--volatility", 0.01, "--features", "x", "-o", out]
    assert main(list(map(str, words))) == 0
    if suffix == "parquet":
        assert pq.read_table(out)["x"].to_pylist() == values.to_pylist()
    else:
        lines = out.read_text().splitlines()
        rows = csv.DictReader(lines) if suffix == "csv" else map(json.loads, lines)
        assert [str(row["x"]) for row in rows] == [text]
