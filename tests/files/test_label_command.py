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
from streamlabel.files.signals import read_signal_file
from streamlabel.files.writer import TableWriter
from tests.files.files import assert_same, comparable, in_chunks, random_bars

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


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("rows", [101, 600, 10_000])
@pytest.mark.parametrize("order", ORDERS)
def test_chunks_give_the_labels_of_the_whole(tmp_path, order, rows, rules):
    ORDERS[order].to_csv(path := tmp_path / "bars.csv", index=False)
    known = sl.label(sl.read_bars(path, features="rsi"), features=["rsi"], **rules)
    with History(path, chunk_rows=rows, features="rsi") as history:
        labels = in_chunks(history, sl.Config(**rules))
    assert len(known) > 300
    assert_same(comparable(labels), comparable(known))


@pytest.mark.parametrize("rows", [101, 10_000])
def test_a_fold_number_is_only_a_feature_once_it_is_denied(tmp_path, rows):
    bars = random_bars(300)
    bars.assign(split=np.arange(300) // 100 + 1).to_csv(path := tmp_path / "A.csv", index=False)
    with History(path, chunk_rows=rows, features="split", fields={"split": None}) as history:
        labels = in_chunks(history, sl.Config())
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
        exact = loaded.get("time_ns", loaded.time)
        assert [pd.Timestamp(stamp).value for stamp in exact] == list(times.asi8)


def random_signals(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(0, len(BARS), 300)
    signals = pd.DataFrame(
        {
            "symbol": random.choice(["A", "B", "C", "AA"], 300, p=[0.5, 0.3, 0.18, 0.02]),
            "time": BARS.time.iloc[rows].array + pd.to_timedelta(random.integers(0, 900, 300), "s"),
            "side": random.choice([1, -1, 0], 300),
            "horizon": random.choice(["5", "20min", "0"], 300),
            "stop_price": np.where(random.random(300) < 0.1, BARS.close.iloc[rows], np.nan),
            "confidence": random.random(300),
        }
    )
    return pd.concat([signals, signals[signals.stop_price.isna()][:5]], ignore_index=True)


@pytest.mark.parametrize("rows", [101, 10_000], ids=["in pieces", "whole"])
@pytest.mark.parametrize("more", [[], ["unresolved"], ["complete"], ["unresolved", "complete"]])
@pytest.mark.parametrize(
    ("rules", "seed"),
    [
        ({"indicators": ["rsi:5"], "entry": "next_open", "excursions": True}, None),
        ({"session": "01:00-09:00 UTC", "horizon": "30min", "trail": True}, None),
        ({"every": "15min", "horizon": 3, "span": 3}, None),
        ({"horizon": 0, "profit": 9, "stop": 9}, None),
        ({"indicators": ["ret:2"]}, 1),
    ],
)
@pytest.mark.slow
def test_it_does_all_that_label_does(source, rules, seed, more, rows):
    more = dict.fromkeys(more, True)
    signals = file = None
    with History(source, chunk_rows=rows, features="rsi") as history:
        if seed:
            signals = random_signals(seed)
            signals.to_csv(source.with_name("signals.csv"), index=False)
            file = read_signal_file(source.with_name("signals.csv"), history.options)
        labels = in_chunks(history, sl.Config(**rules), signals=file, **more)
    bars = pa.table(sl.read_bars(source, features="rsi"))
    known = sl.label(bars, features=["rsi"], signals=signals, **rules, **more).to_pandas()
    assert len(known) > 50
    words = dict.fromkeys({"outcome", "reason"} & set(known), str)
    assert_same(labels.astype(words), known.astype(words))


def test_the_summary_counts_classes_on_complete_entries(source, capsys):
    assert main(["label", str(source), "--horizon", "50", "--profit", "9"]) == 0
    known = sl.label(sl.read_bars(source), horizon=50, profit=9, complete=True)
    share = (known.outcome == "profit").mean()
    assert f"of {len(known):,} complete entries {share:.1%} profit" in capsys.readouterr().err


def test_the_summary_says_why_there_are_no_labels(tmp_path, capsys):
    random_bars(100).to_csv(path := tmp_path / "A.csv")
    assert main(["label", str(path), "--horizon", "10s"]) == 0
    assert "no labels because no bar came within the horizon of 10s" in capsys.readouterr().err


def test_a_late_refusal_leaves_standard_output_empty(source, capsys):
    BARS.assign(low=BARS.low.mask(BARS.index == 1190, 999)).to_csv(source, index=False)
    assert main(["label", str(source)]) == 1
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("command", ["label", "replay", "report"])
def test_commands_share_their_reading_options(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help-all"])
    assert {"--map", "--no-adjust", "--actions"} <= set(capsys.readouterr().out.split())
