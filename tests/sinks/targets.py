"""The three kinds of sink, read back without streamlabel."""

import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from streamlabel.schema import LABEL
from streamlabel.sinks.target import sink_for

TIMES = [name for name, field in LABEL.items() if field.kind == "time"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def exactly(rows):
    """With each stamp's twin in its place. The stamp must be the twin, rounded down."""
    for name in TIMES:
        stamps = pd.to_datetime([row[name] for row in rows], utc=True, format="ISO8601")
        for row, stamp in zip(rows, stamps.as_unit("us").asi8.tolist(), strict=True):
            assert row[name] is None or stamp == row[f"{name}_ns"] // 1000
            row[name] = row[f"{name}_ns"]
    return rows


class Target:
    table = None

    def sink(self, name=None):
        return sink_for(self.output, self.table, name)

    def assert_holds(self, labels):
        """These labels and no others, each once, with every field as it was."""
        assert labels
        rows = sorted(self.rows(), key=lambda row: (row["instance"], row["id"]))
        labels = sorted(labels, key=lambda label: (label.log.split(".")[0], label.id))
        assert [row["id"] for row in rows] == [label.id for label in labels]
        for row, label in zip(rows, labels, strict=True):
            if isinstance(row["features"], str):
                row["features"] = json.loads(row["features"])
            fields = {name: getattr(label, name) for name in label.__struct_fields__}
            expected = {name: value if value == value else None for name, value in fields.items()}
            assert {name: row[name] for name in fields} == expected


class Parquet(Target):
    def __init__(self, path):
        self.path = path
        self.output = str(path)

    def count(self):
        return sum(len(pq.ParquetFile(file).read([])) for file in self.path.glob("*.parquet"))

    def rows(self):
        table = pq.read_table(self.path)
        rows = table.to_pylist()
        assert {table[name].type for name in TIMES} == {pa.timestamp("us", "UTC")}
        return exactly(rows)

    def drop(self):
        shutil.rmtree(self.path)

    def drop_column(self, name):
        for file in self.path.glob("*.parquet"):
            pq.write_table(pq.read_table(file).drop_columns(name), file)


class Sql(Target):
    def __init__(self, output, connect):
        self.output = output
        self.table = "labels"
        self._connect = connect

    def execute(self, statement):
        with closing(self._connect()) as connection:
            cursor = connection.execute(statement.replace("{}", quoted(self.table)))
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in (cursor if names else ())]

    def count(self):
        try:
            return self.execute("SELECT count(*) AS n FROM {}")[0]["n"]
        except (sqlite3.OperationalError, psycopg.errors.UndefinedTable):
            return 0

    def rows(self):
        return exactly(self.execute("SELECT * FROM {}"))

    def drop(self):
        self.execute("DROP TABLE {}")

    def drop_column(self, name):
        self.execute(f"ALTER TABLE {{}} DROP COLUMN {name}")


def in_sqlite(path):
    return Sql(f"sqlite:///{path}", lambda: sqlite3.connect(path, 60, isolation_level=None))


def in_postgres(url):
    return Sql(url, lambda: psycopg.connect(url, autocommit=True))
