"""`streamlabel label` and the writer behind it."""

import csv
import io
import os
import stat

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.files.bars import History
from streamlabel.files.labelling import Labelling
from streamlabel.files.writer import TableWriter
from tests.files.files import assert_same, random_bars

BARS = random_bars(1200, ("B", "C", "A"), ties=True).assign(
    rsi=np.arange(1200) / 7, side=np.resize([1, 0, -1, 0, 0], 1200)
)
ORDERS = {
    "by time": BARS,
    "by symbol": BARS.sort_values("symbol", kind="stable"),
    "newest first": BARS[::-1],
    "one row late": pd.concat([BARS.drop(index=5), BARS.loc[[5]]]),
    "shuffled": BARS.sample(frac=1, random_state=0),
}
RULES = [
    {},
    {"horizon": "45min", "profit": 3, "volatility": "atr", "span": 5, "weights": True},
    {"events": "signal", "horizon": 0},
]


@pytest.fixture
def source(tmp_path):
    BARS.to_csv(tmp_path / "bars.csv", index=False)
    return tmp_path / "bars.csv"


def comparable(labels):
    return labels.astype({"outcome": str})


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("rows", [101, 600, 10_000])
@pytest.mark.parametrize("order", ORDERS)
def test_chunks_give_the_labels_of_the_whole(tmp_path, order, rows, rules):
    ORDERS[order].to_csv(path := tmp_path / "bars.csv", index=False)
    known = sl.label(sl.read_bars(path, features="rsi"), features=["rsi"], **rules)
    with History(path, chunk_rows=rows, features="rsi") as history:
        tables = list(Labelling(history, sl.Config(**rules), None).tables())
    assert len(known) > 300
    assert_same(comparable(pa.concat_tables(tables).to_pandas()), comparable(known))


@pytest.mark.parametrize("rows", [101, 10_000])
def test_a_fold_number_that_begins_at_a_chunks_end_is_no_split(tmp_path, rows):
    bars = random_bars(300)
    bars.assign(split=np.arange(300) // 100 + 1).to_csv(path := tmp_path / "A.csv", index=False)
    with History(path, chunk_rows=rows, features="split") as history:
        labels = pa.concat_tables(Labelling(history, sl.Config(), None).tables()).to_pandas()
    assert set(labels.pop("split")) == {1, 2, 3}
    assert_same(comparable(labels), comparable(sl.label(bars)))


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.parquet", "o.jsonl"])
def test_every_format_holds_the_same_bits(source, name):
    target = source.with_name(name)
    assert main(["label", str(source), "-o", str(target), "--stop", "0"]) == 0
    known = comparable(sl.label(sl.read_bars(source), stop=0))
    if name == "o.parquet":
        labels = pd.read_parquet(target)
    elif name == "o.jsonl":
        labels = pd.read_json(target, lines=True, precise_float=True)
    else:
        labels = pd.read_csv(target, sep="\t" if "tsv" in name else ",", engine="pyarrow")
    assert_same(labels.astype(known.dtypes.drop("symbol")), known)


def test_standard_output_and_the_summary(source, capsys):
    assert main(["label", str(source), "--columns", "label,meta", "--features", "rsi"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("symbol,start,label,meta,rsi\nA,2024-01-01T")
    assert err.startswith("read 1,200 bars of 3 symbols")
    assert f"{out.count(chr(10)) - 1:,} written" in err
    assert err.count("\n") == 1


def test_no_labels_still_have_a_header(source, capsys):
    assert main(["label", str(source), "--min-periods", "5000", "--columns", "label"]) == 0
    assert capsys.readouterr().out == "symbol,start,label\n"


def test_a_refused_bar_names_its_line_and_spoils_nothing(source, capsys):
    broken = BARS.copy()
    broken.loc[1000, ["high", "low"]] = 1, 2
    broken.to_csv(source, index=False)
    (target := source.with_name("old.csv")).write_text("precious")
    assert main(["label", str(source), "-o", str(target)]) == 1
    assert "bars.csv, line 1002: " in capsys.readouterr().err
    assert target.read_text() == "precious"
    assert sorted(os.listdir(source.parent)) == ["bars.csv", "old.csv"]


def test_the_output_may_not_be_an_input(source, capsys):
    (link := source.parent / "link.txt").symlink_to(source)
    before = source.read_bytes()
    assert main(["label", str(source), "-o", str(link)]) == 1
    assert main(["label", str(source.parent), "-o", str(source)]) == 1
    assert capsys.readouterr().err.count("would overwrite an input") == 2
    assert source.read_bytes() == before


def test_reading_flags(tmp_path, capsys):
    rows = "".join(f"0{day}/02/2024;{100 + 3 * day},5\n" for day in (1, 2))
    (path := tmp_path / "a.csv").write_text("Tag;Schluss\n" + rows)
    flags = "--map time=Tag,close=Schluss --dayfirst --timezone Europe/Berlin --symbol DAX"
    assert (
        main(["label", str(path), *flags.split(), "--volatility", "0.01", "--columns", "exit"]) == 0
    )
    assert capsys.readouterr().out.splitlines()[1] == "DAX,2024-01-31T23:00:00Z,106.5"


def test_text_cannot_become_a_formula_and_reads_back(tmp_path):
    symbols = ["+1", "-2", '=HYPERLINK("x","y")', "@ES#", "A,B"]
    bars = random_bars(5).assign(symbol=symbols, **{"=name": -1.5})
    with TableWriter(tmp_path / "o.csv") as output:
        output.write(bars)
    header, *rows = csv.reader(io.StringIO((tmp_path / "o.csv").read_text()))
    assert [row[0] for row in rows] == [*(f"'{symbol}" for symbol in symbols[:4]), "A,B"]
    assert (header[-1], rows[0][-1]) == ("'=name", "-1.5")
    assert list(sl.read_bars(tmp_path / "o.csv").symbol) == symbols


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.jsonl.gz"])
def test_an_interrupted_writer_leaves_nothing(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), TableWriter(tmp_path / name) as output:
        output.write(BARS)
        raise KeyboardInterrupt
    assert not os.listdir(tmp_path)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (target := tmp_path / "o.csv").touch(0o600)
    with TableWriter(target) as output:
        output.write(BARS)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_later_chunks_may_bring_more_categories_and_finer_stamps(tmp_path):
    times = pd.to_datetime([0, *range(1, 301)], utc=True)
    frame = pd.DataFrame({"symbol": [f"S{n}" for n in range(301)], "time": times})
    for name, load in (("o.parquet", pd.read_parquet), ("o.csv", pd.read_csv)):
        with TableWriter(tmp_path / name) as output:
            for chunk in (frame[:1], frame[1:]):
                output.write(chunk.astype({"symbol": "category"}))
        loaded = load(tmp_path / name)
        assert list(loaded.symbol) == list(frame.symbol)
        assert list(map(pd.Timestamp, loaded.time)) == list(times)
