"""What is particular to PostgreSQL."""

import zlib

import psycopg
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sql

from streamlabel.sinks.database import Database

#: Without these, a server that has vanished is waited for over hours. The URL's own win.
_OPTIONS = {
    "application_name": "streamlabel",
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "10",
    "tcp_user_timeout": "60000",
}


class PostgreSql(Database):
    # A primary that has become a standby gives the last of these.
    outages = (
        psycopg.OperationalError,
        psycopg.InterfaceError,
        psycopg.errors.IdleInTransactionSessionTimeout,
        psycopg.errors.UndefinedTable,
        psycopg.errors.ReadOnlySqlTransaction,
    )

    def __init__(self, url: sql.URL, table: str, name: str | None) -> None:
        url = url.set(drivername="postgresql+psycopg", query={**_OPTIONS, **url.query})
        engine = sql.create_engine(
            url,
            client_encoding="utf8",
            isolation_level="READ COMMITTED",
            connect_args={"prepare_threshold": None},  # a pooler may change the session
        )
        super().__init__(engine, table, name)

    def lock(self, connection: sql.Connection) -> None:
        # A writer whose machine has died must not hold the lock for long.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        key = zlib.crc32(f"streamlabel {self.labels.name}".encode())
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({key})")

    def insert(self, connection: sql.Connection, rows: pa.Table) -> int:
        """COPY is by far the fastest way in, but cannot skip a row. So it fills a second table."""
        table = self.quoted(self.labels.name)
        columns = ", ".join(map(self.quoted, rows.column_names))
        # Behind a pooler, the session may have the table of a writer with other columns.
        staged = f"pg_temp.streamlabel_{zlib.crc32(columns.encode())}"
        connection.exec_driver_sql(
            f"CREATE TEMP TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS "
            f"AS SELECT {columns} FROM {table} WITH NO DATA"
        )
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(rows, text)
        driver = connection.connection.driver_connection
        assert driver is not None
        statement = f"COPY {staged} ({columns}) FROM STDIN (FORMAT csv, HEADER)"
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(memoryview(text.getvalue()))
        return connection.exec_driver_sql(
            f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged} ON CONFLICT DO NOTHING"
        ).rowcount
