"""Formats, containers and their limits."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zipfile
from contextlib import ExitStack

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.files import sources, spill
from streamlabel.files.bars import History
from streamlabel.files.formats.workbook import Workbook
from tests.files.files import as_frame, assert_same, random_bars, read

BARS = random_bars(300, ("B", "A", "C"))
CSV = BARS.to_csv(index=False).encode()


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return data.getvalue()


def workbook(**sheets):
    data = io.BytesIO()
    with pd.ExcelWriter(data, engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2)
    return data.getvalue()


def json_lines(bars):
    rows = bars.astype({"time": str}).to_dict("records")
    return "\n".join(map(json.dumps, rows)).encode()


PACKED = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: zipped(a_csv=data, a_txt="a report"),
    "plain": lambda data: data,
}
CONTENTS = {
    "csv": lambda: CSV,
    "jsonl": lambda: json_lines(BARS),
    "parquet": lambda: BARS.to_parquet(),
    "indexed parquet": lambda: BARS.set_index(["symbol", "time"]).to_parquet(),
}


@pytest.mark.parametrize("packing", PACKED)
@pytest.mark.parametrize("content", CONTENTS)
def test_formats_are_known_by_content(tmp_path, content, packing):
    assert_same(read(tmp_path, PACKED[packing](CONTENTS[content]()), "no suffix"), BARS)


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zst", "zip"])
def test_a_download_that_was_cut_short(tmp_path, packing):
    with pytest.raises(sl.InputError, match=r"X\.csv: it (cannot be read|is cut short)"):
        read(tmp_path, PACKED[packing](CSV)[:-300])


@pytest.mark.parametrize("content", CONTENTS)
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CONTENTS[content]())))
    assert_same(sl.read_bars("-"), BARS)


def test_two_level_columns_in_parquet(tmp_path):
    wide = BARS.pivot(index="time", columns="symbol").rename(columns=str.title, level=0)
    assert_same(read(tmp_path, wide.to_parquet()), BARS)
    assert_same(read(tmp_path, wide.to_csv()), BARS)
    assert_same(read(tmp_path, wide.swaplevel(axis=1).to_csv()), BARS)


def test_a_feature_of_each_symbol_is_not_taken_from_the_first(tmp_path):
    wide = BARS.assign(rsi=1.5).pivot(index="time", columns="symbol")
    with pytest.raises(sl.InputError, match="several columns are named 'rsi'"):
        read(tmp_path, wide.to_csv(), features="rsi")


def test_a_key_that_first_appears_late_in_json_lines(tmp_path):
    last = b'\n{"symbol": "A", "time": "2030-01-01 00:00:00+00:00", "close": 5, "split": 2}'
    assert read(tmp_path, json_lines(BARS) + last).split.dropna().to_dict() == {300: 2}


def test_workbooks(tmp_path):
    bars = BARS.round(dict.fromkeys(["open", "high", "low", "close"], 6))
    sheet, notes = bars.assign(time=bars.time.dt.tz_localize(None)), pd.DataFrame({"about": ["x"]})
    assert_same(read(tmp_path, workbook(notes=notes, prices=sheet), "a.xlsx"), bars)
    two = workbook(one=sheet, two=sheet[:5])
    with pytest.raises(sl.InputError, match=r"one, two.*--sheet"):
        read(tmp_path, two, "a.xlsx")
    assert len(read(tmp_path, two, "a.xlsx", sheet="two")) == 5


def test_a_workbook_may_mix_numbers_and_text(tmp_path):
    sheet = pd.DataFrame({"date": ["2024-01-01", "2024-01-02"], "close": [1.234, "1,5"]})
    assert list(read(tmp_path, workbook(a=sheet), decimal=",").close) == [1.234, 1.5]


def test_a_workbook_that_is_too_large(tmp_path, monkeypatch):
    data = workbook(a=BARS.drop(columns="time"))
    monkeypatch.setattr("streamlabel.files.formats.workbook.MAX_IN_MEMORY_BYTES", len(data))
    with pytest.raises(sl.InputError, match="save it as CSV"):
        read(tmp_path, data)


def test_a_folder_of_mixed_and_overlapping_files(tmp_path):
    (tmp_path / "deep").mkdir()
    BARS[:200].to_csv(tmp_path / "one.CSV", index=False)
    BARS[150:].to_parquet(tmp_path / "deep" / "two.parquet")
    for name in ("README.txt", ".hidden.csv", "notes.md"):
        (tmp_path / name).write_text("not bars")
    (tmp_path / "empty.csv").touch()
    with History(tmp_path) as history:
        assert_same(history.frame(), BARS)
        assert history.summary().endswith("skipped 1 empty file, 50 repeated rows")


def test_files_that_disagree_on_a_bar(tmp_path):
    BARS[:200].to_csv(tmp_path / "a.csv", index=False)
    BARS[199:].assign(volume=0.5).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(sl.InputError, match=r"b\.csv, line 2: .*a\.csv, line 201.*different bar"):
        sl.read_bars(tmp_path)


@pytest.mark.parametrize("rows", [7, 256, 10_000])
def test_chunks_in_time_order(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(spill, "_MOST_RUNS", 3)
    monkeypatch.setattr(spill, "_BLOCKS_PER_CHUNK", 16)
    bars = random_bars(900, ("C", "A", "B"), ties=True)
    for symbol, own in bars.groupby("symbol"):
        own[:: -1 if symbol == "B" else 1].to_csv(tmp_path / f"{symbol}.csv", index=False)
    with History(tmp_path, chunk_rows=rows) as history:
        chunks = list(history.in_time_order())
    found = as_frame(chunks)[bars.columns]
    assert_same(found, bars.sort_values(["time", "symbol"], kind="stable"))
    assert max(chunk.height for chunk in chunks) <= 3 * max(rows, 16)


@pytest.mark.parametrize("packing", ["gz", "zip"])
def test_a_bomb_is_refused(tmp_path, monkeypatch, packing):
    monkeypatch.setattr(sources, "FREE_BYTES", 1 << 20)
    with pytest.raises(sl.InputError, match="more than 200 times its size"):
        read(tmp_path, PACKED[packing](b"date,close\n" + b"2024-01-01,1\n" * 300_000))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"date,close\n2024-01-01," + b"1" * (9 << 20), "line is over the limit"),
        (b"date" + b",x" * 100_001 + b"\n2024-01-01,1", "limit of 100,000 columns"),
        (b'{"a":' * 100_000, "not valid JSON"),
        (b"<html><body>Too many requests</body></html>", "no table.*Too many requests"),
        (bytes(range(256)) * 20, "not CSV, Parquet"),
        (b"PAR1 and no more", "cannot be read"),
        (b"", "no bars"),
        (b"Date,Close\n", "no bars"),
    ],
    ids=["long line", "wide", "deep", "web page", "binary", "parquet", "empty", "header"],
)
def test_what_is_no_table_of_bars(tmp_path, content, cause):
    with pytest.raises(sl.InputError, match=cause):
        read(tmp_path, content)


def test_bad_arguments(tmp_path):
    with pytest.raises(sl.InputError, match="no such file"):
        sl.read_bars(tmp_path / "absent.csv")
    with pytest.raises(sl.InputError, match="not a DataFrame"):
        sl.read_bars(BARS)
    with pytest.raises(sl.ConfigError, match="did you mean 'dayfirst'"):
        sl.read_bars(tmp_path, day_first=True)
    with pytest.raises(sl.ConfigError, match=r"timezone.*not a zone"):
        sl.read_bars(tmp_path, timezone="Mars/Olympus")


@pytest.mark.parametrize("rows", [[1], [5], range(1, 302), [1 << 20]], ids=str)
def test_a_stray_cell_in_a_sheets_last_column(tmp_path, rows):
    book = openpyxl.Workbook()
    book.active.append(["date", "close"])
    for day, close in enumerate(BARS.close.round(6)):
        book.active.append([45_000 + day, close])
    for row in rows:
        book.active[f"XFD{row}"] = "x"
    book.save(path := tmp_path / "a.xlsx")
    assert list(sl.read_bars(path).close) == list(BARS.close.round(6))
    (source,) = sources.open_sources([path], ExitStack())
    assert {len(row) for row in Workbook(source, None).head} == {2}


@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda rows: "\n".join(map(json.dumps, rows)),
        lambda rows: json.dumps({f"S{n}": {row["time"]: 1} for n, row in enumerate(rows)}),
        lambda rows: (
            ("time," + ",".join(f"S{n}" for n in range(2000)) + "\n1709649000" + ",1" * 2000)
            + "\nx" * 2000
        ),
    ],
    ids=["records", "lines", "columns", "csv"],
)
def test_a_table_that_is_nearly_all_blank_is_refused(tmp_path, save):
    rows = [{"time": 1709649000 + 60 * n, "close": 1, f"key{n}": 1} for n in range(2000)]
    with pytest.raises(sl.InputError, match="fills fewer than one in 100"):
        read(tmp_path, save(rows))


@pytest.mark.parametrize(
    ("encoding", "symbol", "price"),
    [
        ("cp949", "삼성전자", "1"),
        ("cp932", "トヨタ自動車", "1"),
        ("gbk", "贵州茅台", "1"),
        ("cp1251", "Сбербанк", "1"),
        ("cp1252", "MÜV2", "1"),
        ("cp1252", "BP", "£1"),
        ("cp1252", "SAP", "1 €"),
        ("utf-16-le", "BP", "1"),
    ],
)
def test_a_few_words_among_many_numbers_are_decoded(tmp_path, encoding, symbol, price):
    rows = "".join(f"{symbol},{1709649000 + 60 * n},{price}\n" for n in range(500))
    bars = read(tmp_path, f"symbol,time,close\n{rows}".encode(encoding))
    assert (set(bars.symbol), set(bars.close)) == ({symbol}, {1})
