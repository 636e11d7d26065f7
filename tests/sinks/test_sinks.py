"""Each sink by itself: what a commit stores, and what it refuses."""

from contextlib import closing
from math import nan

import pandas as pd
import pytest

from streamlabel.cli.main import main
from streamlabel.sinks import folder
from streamlabel.sinks.rows import as_rows
from streamlabel.sinks.sink import Offset, OutageError, SinkError
from tests.brokers import free_port
from tests.sinks.labels import RELEASED, at, label, unpack_released, write
from tests.sinks.postgres import PASSWORD
from tests.sinks.targets import in_sqlite

DATABASES = pytest.mark.parametrize("target", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(autouse=True)
def no_broker(monkeypatch):
    monkeypatch.setenv("STREAMLABEL_BROKER", f"mqtt://127.0.0.1:{free_port()}")


def test_every_value_comes_back_and_text_stays_text(target):
    symbols = ["007", "1e3", "NULL", "\\N", "\\.", 'a","b', "'); DROP TABLE labels; --", "%s", "円"]
    features = {"nul": "\0", "line": "a\n\\.\n", "deep": {"x": [1, None]}, "big": 2**63, "": 5e-324}
    labels = [label(n, symbol) for n, symbol in enumerate(symbols)]
    labels.append(label(20, features=features, upper=nan, uniqueness=None, ret=5e-324))
    labels.append(label(21, features={}, start=-1_000_000_001, entry=1.7976931348623157e308))
    assert write(target, labels) == len(labels)
    target.assert_holds(labels)


@DATABASES
@pytest.mark.parametrize("table", ['x"; DROP TABLE y; --', "100% :a %(b)s ?", "a.B", "é" * 27])
def test_a_tables_name_stays_text(target, table):
    target.table = table
    write(target, [label(0, uniqueness=None)])
    target.drop_column("uniqueness")
    write(target, [label(1)], 1)
    target.assert_holds([label(0, uniqueness=None), label(1)])


def test_a_new_field_gets_a_column_that_is_null_in_earlier_rows(target):
    write(target, [label(0)])
    target.drop_column("attribution")
    write(target, [label(1)], 1)
    target.assert_holds([label(0, attribution=None), label(1)])


@pytest.mark.parametrize("small", [0, 1000])
def test_the_first_label_of_an_id_stays_and_instances_keep_theirs_apart(target, small, monkeypatch):
    monkeypatch.setattr(folder, "_SMALL_ROWS", small)
    labels = [label(n, "AB"[n // 4]) for n in range(8)]
    for first in range(0, 8, 2):
        write(target, labels[first : first + 2], first)
    new = [label(1, log="other.1"), label(8)]
    again = [label(0, ret=9.0), label(7, "B", log="main.2"), *new, label(8, ret=9.0)]
    assert write(target, again, 8) == 2
    target.assert_holds(labels + new)


def test_an_offset_can_be_committed_without_rows(target):
    write(target, [], 4)
    with closing(target.sink()) as sink:
        assert sink.open() == at(4)
    write(target, [label(4)], 4)
    target.assert_holds([label(4)])


def test_a_slow_writer_does_not_take_the_offset_back(target):
    with closing(target.sink()) as slow:
        slow.open()
        write(target, [label(n) for n in range(5)])
        assert slow.commit(as_rows([label(0)]), {}, at(1)) == 0
        assert slow.open() == at(5)
        with pytest.raises(OutageError, match="no longer stands at offset 9"):
            slow.commit(as_rows([label(9)]), at(9), at(10))
    assert target.count() == 5
    with closing(target.sink("wide")) as other:
        assert other.open() == {}


@DATABASES
def test_rows_do_not_count_without_their_offset(target):
    with closing(target.sink()) as sink:
        sink.open()
        with pytest.raises(SinkError, match=r"(?i)not.null"):
            sink.commit(as_rows([label(0)]), {}, {"main": Offset(None, 1)})
    assert target.count() == 0


@DATABASES
def test_another_table_is_left_alone(target, capsys):
    target.execute("CREATE TABLE labels (id text)")
    assert main(["export", "--follow", "-o", target.output]) == 1
    assert "name a new one with --table" in capsys.readouterr().err
    target.execute("INSERT INTO labels VALUES ('mine')")
    assert target.execute("SELECT * FROM labels") == [{"id": "mine"}]


def test_sqlite_understands_the_stamps_and_features(tmp_path):
    target = in_sqlite(tmp_path / "labels.db")
    write(target, [label(0, features={"rsi": 0.5})])
    query = "SELECT datetime(start) AS start, json_extract(features, '$.rsi') AS rsi FROM labels"
    assert target.execute(query) == [{"start": "2023-11-14 22:13:20", "rsi": 0.5}]


@pytest.mark.parametrize("is_released", [False, True])
def test_sqlite_finds_and_orders_stamps_as_people_write_them(tmp_path, is_released):
    target = in_sqlite(tmp_path / "labels.db")
    if is_released:
        unpack_released(tmp_path)
    write(target, RELEASED)
    fractions = ["", "", ".000001", ".000100", ".120", ".123456"]
    found = target.execute("SELECT start FROM labels ORDER BY start")
    assert [row["start"] for row in found] == [f"2024-03-01 15:58:00{part}" for part in fractions]
    assert len(target.execute("SELECT 1 FROM labels WHERE start = '2024-03-01 15:58:00'")) == 2


@pytest.mark.parametrize("target", ["parquet", "sqlite"], indirect=True)
def test_what_the_last_release_wrote_goes_on(target, tmp_path):
    unpack_released(tmp_path)
    with closing(target.sink()) as sink:
        assert sink.open() == at(6)
    assert write(target, [RELEASED[1], label(6)], 6) == 1
    target.assert_holds([*RELEASED, label(6)])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--merge", "takes only -o"),
        ("--merge -o out", "takes only -o"),
        ("--merge -o taken", "theirs.parquet is damaged, or"),
        ("--follow", "no single file"),
        ("--follow -o out.csv", "no single file"),
        ("--follow -o taken", "theirs.parquet is damaged, or"),
        ("--follow -o out --table t", "--table goes with"),
        ("--follow -o out --bars", "leave out --bars"),
        ("--follow -o out --commit-seconds nan", "above 0"),
        ("--follow -o sqlite://", "sqlite:///labels.db"),
        ("--follow -o sqlite:///no/such.db", "unable to open"),
        ("--follow -o sqlite:///taken/theirs.parquet", "not a database"),
        (f"--follow -o sqlite:///x.db --table {'x' * 56}", "55 bytes"),
        ("--follow -o mysql://u:SECRET@HOST/d", "another kind"),
        ("--follow -o postgresql:/u:SECRET@HOST/d", "cannot be read"),
        ("--follow -o postgresql://u:SECRET/d", "cannot be read"),
        ("--follow -o postgresql://u:a@SECRET@HOST/d", "%40"),
        ("--follow -o postgresql://HOST/d?password=a@SECRET", "%40"),
        ("--follow -o postgres://u:SECRET@HOST/d", "refused"),
        ("--follow -o postgresql://HOST/d?password=SECRET", "refused"),
        ("--follow -o postgresql://u:SECRET@HOST/d?colour=red", "colour"),
        ("--follow postgresql://HOST/d?password=SECRET", "unrecognized"),
        ("-o postgresql://u:SECRET@HOST/d", "need --follow"),
    ],
)
def test_a_mistake_gets_its_cause_and_shows_no_password(
    words, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet("taken/theirs.parquet")
    unused = f"127.0.0.1:{free_port()}"
    with pytest.raises(SystemExit) as ended:
        raise SystemExit(main(["export", *words.replace("HOST", unused).split()]))
    said = capsys.readouterr().err
    assert ended.value.code and cause in said and "SECRET" not in said
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_wrong_password_is_an_error(postgres, capsys):
    assert main(["export", "--follow", "-o", postgres.url().replace(PASSWORD, "SECRET")]) == 1
    said = capsys.readouterr().err
    assert "authentication failed" in said and "SECRET" not in said
