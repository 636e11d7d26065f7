"""What is particular to SQLite."""

import sqlite3

import pyarrow as pa
import sqlalchemy as sql

from streamlabel.errors import ConfigError
from streamlabel.sinks.database import Database

_LOCK_SECONDS = 60


class Sqlite(Database):
    outages = (sqlite3.OperationalError,)

    def __init__(self, url: sql.URL, table: str, name: str | None) -> None:
        if url.database in (None, "", ":memory:") or url.host or url.username or url.query:
            raise ConfigError(
                "write SQLite's URL as sqlite:///labels.db or sqlite:////data/labels.db"
            )
        engine = sql.create_engine(
            url.set(drivername="sqlite"), connect_args={"timeout": _LOCK_SECONDS}
        )
        super().__init__(engine, table, name)

    def lock(self, connection: sql.Connection) -> None:
        # With a write-ahead log, a long query holds up no commit.
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def insert(self, connection: sql.Connection, rows: pa.Table) -> int:
        names = ", ".join(map(self.quoted, rows.column_names))
        places = ", ".join("?" * rows.num_columns)
        return connection.exec_driver_sql(
            f"INSERT INTO {self.quoted(self.labels.name)} ({names}) VALUES ({places}) "
            "ON CONFLICT DO NOTHING",
            list(zip(*map(_values, rows.columns), strict=True)),
        ).rowcount


def _values(column: pa.ChunkedArray) -> list[object]:
    """Stamps are text in UTC, as SQLite's own functions write them."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us")).cast(pa.string())
    return list(column.to_pylist())
