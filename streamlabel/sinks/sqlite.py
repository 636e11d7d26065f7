"""What is particular to SQLite."""

import sqlite3

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sql

from streamlabel.errors import ConfigError
from streamlabel.sinks.database import Database
from streamlabel.sinks.rows import STORED_SCHEMA

_LOCK_SECONDS = 60


class Sqlite(Database):
    outages = (sqlite3.OperationalError,)

    def __init__(self, url: sql.URL, table: str, name: str | None) -> None:
        if url.database in (None, "", ":memory:") or url.host or url.username or url.query:
            raise ConfigError(
                "write SQLite's URL as sqlite:///labels.db or sqlite:////data/labels.db"
            )
        engine = sql.create_engine(
            url.set(drivername="sqlite"),
            connect_args={"timeout": _LOCK_SECONDS},
            paramstyle="named",  # or SQLAlchemy 2.0 takes %(x)s in a table's name for a parameter
        )
        super().__init__(engine, table, name)

    def lock(self, connection: sql.Connection) -> None:
        # With a write-ahead log, a long query holds up no commit.
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def upgrade(self, connection: sql.Connection) -> None:
        """Release 0.2.0 gave every stamp six decimals."""
        stamps = [self.quoted(f.name) for f in STORED_SCHEMA if pa.types.is_timestamp(f.type)]
        changes = ", ".join(
            f"{name} = CASE WHEN {name} GLOB '*.000000' THEN substr({name}, 1, 19) "
            f"WHEN {name} GLOB '*.???000' THEN substr({name}, 1, 23) ELSE {name} END"
            for name in stamps
        )
        padded = " OR ".join(f"{name} GLOB '*.???000'" for name in stamps)
        connection.exec_driver_sql(
            f"UPDATE {self.quoted(self.labels.name)} SET {changes} WHERE {padded}"
        )

    def insert(self, connection: sql.Connection, rows: pa.Table) -> int:
        names = ", ".join(map(self.quoted, rows.column_names))
        places = ", ".join("?" * rows.num_columns)
        return connection.exec_driver_sql(
            f"INSERT INTO {self.quoted(self.labels.name)} ({names}) VALUES ({places}) "
            "ON CONFLICT DO NOTHING",
            list(zip(*map(_values, rows.columns), strict=True)),
        ).rowcount


def _values(column: pa.ChunkedArray) -> list[object]:
    """Stamps are text in UTC, with the fewest of 0, 3 or 6 decimals that they need.

    SQLite compares them as text, so they must be spelled as its own functions spell them.
    """
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us")).cast(pa.string())
        column = pc.replace_substring_regex(column, r"(\.000)?000$", "")
    return list(column.to_pylist())
