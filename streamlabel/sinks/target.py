"""Which sink `-o` names. No message here quotes it, since it may hold a password."""

import re
from importlib.util import find_spec
from pathlib import Path

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.sinks.folder import Folder
from streamlabel.sinks.sink import Sink

_FILE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".db", ".sqlite", ".sqlite3", ".duckdb")
_FORMS = "a folder, postgresql://user@host/database or sqlite:///labels.db"


def is_url(target: str) -> bool:
    """A mistyped one too, which must not become the name of a file."""
    return re.search(r"^(postgres|postgresql|sqlite)(\+\w+)?:|://", target) is not None


def sink_for(target: str, table: str | None, name: str | None) -> Sink:
    if is_url(target):
        return _database(target, "labels" if table is None else table, name)
    if table is not None:
        raise ConfigError("--table goes with a database's URL, not with a folder")
    path = Path(target).expanduser()
    if target in ("", "-") or (
        not path.is_dir() and (path.exists() or path.suffix in _FILE_SUFFIXES)
    ):
        raise ConfigError(f"--follow writes to no single file: give -o {_FORMS}")
    return Folder(path, name)


def _database(target: str, table: str, name: str | None) -> Sink:
    if find_spec("sqlalchemy") is None:
        raise MissingExtraError("export to a database", "sql")
    import sqlalchemy as sql

    try:
        url = sql.make_url(target)
    except (sql.exc.ArgumentError, ValueError):
        raise ConfigError(f"the URL cannot be read: give -o {_FORMS}") from None
    if url.get_backend_name() == "sqlite":
        from streamlabel.sinks.sqlite import Sqlite

        return Sqlite(url, table, name)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise ConfigError(f"the URL is of another kind: give -o {_FORMS}")
    if re.search("[@?].*@", target):
        # A part of the password would pass for the host, which messages show.
        raise ConfigError("in the URL's user, password and options, write @ as %40 and ? as %3F")
    if find_spec("psycopg") is None:
        raise MissingExtraError("export to PostgreSQL", "sql")
    from streamlabel.sinks.postgresql import PostgreSql

    try:
        return PostgreSql(url, table, name)
    except sql.exc.ArgumentError:
        raise ConfigError("the URL's hosts and ports cannot be read") from None
