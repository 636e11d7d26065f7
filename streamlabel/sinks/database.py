"""A table of labels, and beside it a table of offsets. One transaction writes both."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy.schema import CreateColumn

from streamlabel.errors import ConfigError
from streamlabel.sinks.rows import KEY, STORED_SCHEMA, as_stored
from streamlabel.sinks.sink import Offset, Offsets, OutageError, SinkError, advanced

#: PostgreSQL cuts a name at 63 bytes, and the table of offsets needs 8 more.
_MAX_NAME_BYTES = 55
_TYPES: dict[pa.DataType, Any] = {
    pa.timestamp("us", "UTC"): sql.DateTime(timezone=True),
    pa.int64(): sql.BigInteger,
    pa.float64(): sql.Double,
    pa.bool_(): sql.Boolean,
    pa.string(): sql.Text,
}
#: Not jsonb, which refuses some JSON and rewrites numbers.
_JSON = sql.Text().with_variant(sql.JSON(), "postgresql")


class Database(ABC):
    commit_seconds = 1.0
    #: The driver's errors that may pass.
    outages: tuple[type[Exception], ...]

    def __init__(self, engine: sql.Engine, table: str, name: str | None) -> None:
        if not table.isprintable() or not 0 < len(table.encode()) <= _MAX_NAME_BYTES:
            raise ConfigError(f"--table must be printable, and of 1 to {_MAX_NAME_BYTES} bytes")
        self._engine = engine
        self._name = name or ""
        tables = sql.MetaData()
        columns = map(_column, STORED_SCHEMA)
        self.labels = sql.Table(table, tables, *columns, sql.PrimaryKeyConstraint(*KEY), quote=True)
        self._offsets = sql.Table(
            f"{table}_offsets",
            tables,
            sql.Column("name", sql.Text, primary_key=True),
            sql.Column("instance", sql.Text, primary_key=True),
            sql.Column("log", sql.Text, nullable=False),
            sql.Column("next", sql.BigInteger, nullable=False),
            quote=True,
        )

    def __str__(self) -> str:
        url = self._engine.url
        shown = sql.URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database)
        return f"the table {self.labels.name!r} of {shown}"

    @abstractmethod
    def lock(self, connection: sql.Connection) -> None:
        """Keep other writers waiting until the transaction ends."""

    @abstractmethod
    def insert(self, connection: sql.Connection, rows: pa.Table) -> int:
        """Add the rows whose key is new, and count them."""

    def upgrade(self, connection: sql.Connection) -> None:  # noqa: B027
        """Bring up to date the rows that an older release wrote."""

    def open(self) -> Offsets:
        self.close()
        with self._transaction() as connection:
            had_labels = self._prepare(connection, self.labels)
            self._prepare(connection, self._offsets)
            if not had_labels:
                connection.execute(self._offsets.delete())
            self.upgrade(connection)
            return self._stored(connection)

    def commit(self, rows: pa.Table, before: Offsets, after: Offsets) -> int:
        with self._transaction() as connection:
            offsets = advanced(self._stored(connection), before, after)
            added = self.insert(connection, as_stored(rows)) if len(rows) else 0
            connection.execute(self._offsets.delete().where(self._offsets.c.name == self._name))
            for instance, offset in offsets.items():
                connection.execute(self._offsets.insert().values((self._name, instance, *offset)))
        return added

    def close(self) -> None:
        self._engine.dispose()

    def quoted(self, name: str) -> str:
        """A name for `exec_driver_sql`."""
        return self._engine.dialect.identifier_preparer.quote_identifier(name)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                self.lock(connection)
                yield connection
        except (sql.exc.DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", error)
            kind = OutageError if isinstance(cause, self.outages) else SinkError
            raise kind(str(cause).partition("\n")[0]) from None

    def _prepare(self, connection: sql.Connection, table: sql.Table) -> bool:
        """Make the table, or add the columns that it lacks. Says whether it was there."""
        inspector = sql.inspect(connection)
        if not inspector.has_table(table.name):
            table.create(connection)
            return False
        key = table.primary_key.columns.keys()
        if set(inspector.get_pk_constraint(table.name)["constrained_columns"]) != set(key):
            raise SinkError(
                f"{table.name!r} is another table, without the primary key ({', '.join(key)}): "
                "name a new one with --table"
            )
        present = {column["name"] for column in inspector.get_columns(table.name)}
        for column in table.columns:
            if column.name not in present:
                added = CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {self.quoted(table.name)} ADD {added}")
        return True

    def _stored(self, connection: sql.Connection) -> Offsets:
        found = connection.execute(self._offsets.select().where(self._offsets.c.name == self._name))
        return {row.instance: Offset(row.log, row.next) for row in found}


def _column(field: pa.Field) -> sql.Column[Any]:
    return sql.Column(field.name, _JSON if field.name == "features" else _TYPES[field.type])
