"""The state file: one SQLite database, in which every value carries a checksum.

`symbols` and `meta` hold a checkpoint, and `journal` the changes since then. Four tables hold the
logs: of labels, of censored windows, the learners', and of bars. `breaks` holds what came between
those bars. Values are MessagePack maps, so a field with a default can be added without a new
format.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from streamlabel.errors import StateError
from streamlabel.service.processing.output import STREAMS
from streamlabel.service.processing.symbol_state import Phase, StoredSymbol
from streamlabel.service.storage import format1
from streamlabel.service.storage.sealing import seal, unseal
from streamlabel.wire.errors import StorageError

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"slbl")
#: The file remembers where this many closed or idle symbols stopped.
MAX_REMEMBERED = 1_000_000

_LOG_TABLE = "CREATE TABLE {} (first INTEGER PRIMARY KEY, count INTEGER, value BLOB NOT NULL)"
_BREAKS_TABLE = "CREATE TABLE breaks (id INTEGER PRIMARY KEY, last INTEGER, value BLOB NOT NULL)"
_SCHEMA = [
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE symbols (symbol TEXT NOT NULL UNIQUE, live INTEGER, value BLOB NOT NULL)",
    "CREATE INDEX symbols_by_life ON symbols (live)",
    "CREATE TABLE journal (id INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    *map(_LOG_TABLE.format, (*STREAMS, "bars")),
    _BREAKS_TABLE,
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
]
#: Other programs, such as Litestream, may keep tables of their own in the file.
TABLES = {statement.split()[2] for statement in _SCHEMA if statement.startswith("CREATE TABLE")}
_pack = msgspec.msgpack.Encoder().encode
T = TypeVar("T")


class StateInUseError(StateError):
    """Another process holds the state file's lock."""


def lock(path: Path) -> sqlite3.Connection:
    """Keeps other writers from a state file until it is closed, or until we die.

    The lock is on a file of its own, to let readers in.
    """
    with ExitStack() as unless_locked:
        try:
            connection = sqlite3.connect(f"{path.resolve()}.lock", timeout=0, isolation_level=None)
            unless_locked.callback(connection.close)
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise StateError(f"cannot use the state file {path}: {error}") from None
            raise StateInUseError(
                f"another service is using {path}: stop it, or use another --state"
            ) from None
        unless_locked.pop_all()
    return connection


class Store:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        """Raises StateError, and leaves the file as it is, if it is not ours to use."""
        self.path = path
        self.format = FORMAT
        if path.is_dir():
            raise StateError(f"cannot use the state file {path}: it is a folder; name a file in it")
        self._connections: list[sqlite3.Connection] = []
        try:
            with self._explaining():
                if not read_only:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    self._connections.append(lock(path))
                if read_only or path.exists():
                    # Closing a connection that may write would change even a file that we refuse.
                    self._db = self._connect(path, "ro")
                    self._check(thoroughly=not read_only)
                if not read_only:
                    self._open_for_writing()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on the disk when it ends. Raises StorageError."""
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except BaseException as error:
            with suppress(sqlite3.Error):
                self._db.rollback()
            if isinstance(error, sqlite3.OperationalError):
                raise StorageError(f"cannot write {self.path}: {error}") from None
            if isinstance(error, sqlite3.DatabaseError):
                raise self.damaged(error) from None
            raise

    @contextmanager
    def upgrading(self) -> Iterator[None]:
        """A transaction that starts by bringing format 1 up to date, and dropping its journal."""
        with self.transaction():
            for (rowid,) in list(self.rows("SELECT rowid FROM symbols")):
                query = "SELECT symbol, value FROM symbols WHERE rowid = ?"
                ((symbol, value),) = self.rows(query, rowid)
                upgraded = seal(_pack(self._decode_symbol(symbol, value)))
                self.write("UPDATE symbols SET value = ? WHERE rowid = ?", upgraded, rowid)
            self.write("DELETE FROM journal")
            self.write(_LOG_TABLE.format("bars"))
            self.write(_BREAKS_TABLE)
            self.write(f"PRAGMA user_version = {FORMAT}")
            yield
        self.format = FORMAT

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        with self._explaining(), closing(self._db.execute(query, values)) as cursor:
            yield from cursor

    def write(self, statement: str, *values: Any) -> None:
        self._db.execute(statement, values)

    def freeze(self) -> None:
        """From now on, see the file as it is at this moment."""
        self._db.execute("BEGIN")
        next(self.rows("SELECT count(*) FROM meta"))

    def get(self, key: str, kind: type[T]) -> T | None:
        for (value,) in list(self.rows("SELECT value FROM meta WHERE key = ?", key)):
            return self.unpack(value, kind)
        return None

    def put(self, key: str, value: object) -> None:
        self.write("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, seal(_pack(value)))

    def journal(self, kind: type[T]) -> Iterator[T]:
        for (value,) in self.rows("SELECT value FROM journal ORDER BY id"):
            yield self.unpack(value, kind)

    def append_journal(self, entry: object) -> int:
        """Returns its size before compression, which is what recovery has to work through."""
        data = _pack(entry)
        self.write("INSERT INTO journal (value) VALUES (?)", seal(data))
        return len(data)

    def live_symbols(self) -> Iterator[tuple[str, StoredSymbol]]:
        for symbol, value in self.rows("SELECT symbol, value FROM symbols WHERE live = 1"):
            yield symbol, self._decode_symbol(symbol, value)

    def departed_symbols(self, count: int) -> Iterator[tuple[str, StoredSymbol]]:
        """The last so many to have left memory, the latest first."""
        query = "SELECT symbol, value FROM symbols WHERE live = 0 ORDER BY rowid DESC LIMIT ?"
        for symbol, value in self.rows(query, count):
            yield symbol, self._decode_symbol(symbol, value)

    def stored_symbol(self, symbol: str) -> StoredSymbol | None:
        # No other symbol is ever admitted, and SQLite cannot take a lone surrogate.
        if not symbol.isprintable():
            return None
        for (value,) in list(self.rows("SELECT value FROM symbols WHERE symbol = ?", symbol)):
            return self._decode_symbol(symbol, value)
        return None

    def save_symbols(self, symbols: Mapping[str, StoredSymbol | None]) -> int:
        """Write them, or forget those that are None. Returns how many bytes they took."""
        kept = [
            (name, stored.state.phase is Phase.LIVE, seal(_pack(stored)))
            for name, stored in symbols.items()
            if stored is not None
        ]
        forgotten = [(name,) for name, stored in symbols.items() if stored is None]
        self._db.executemany("INSERT OR REPLACE INTO symbols VALUES (?, ?, ?)", kept)
        self._db.executemany("DELETE FROM symbols WHERE symbol = ?", forgotten)
        if not all(live for _, live, _ in kept):
            self.write(
                "DELETE FROM symbols WHERE rowid IN "
                "(SELECT rowid FROM symbols WHERE live = 0 ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_REMEMBERED,
            )
        return sum(len(value) for *_, value in kept)

    def unseal(self, value: object) -> bytes:
        try:
            return unseal(value)
        except ValueError as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> StateError:
        return StateError(
            f"the state file {self.path} is damaged ({cause}) and was left as it is: "
            "use `streamlabel restore`, or start afresh with another --state"
        )

    def unpack(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(self.unseal(value), type=kind)
        except msgspec.DecodeError as error:
            raise self.damaged(error) from None

    def _decode_symbol(self, symbol: str, value: object) -> StoredSymbol:
        if self.format == 1:
            return self.unpack(value, format1.Symbol).upgraded(symbol)
        return self.unpack(value, StoredSymbol)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StateError(f"cannot use the state file {self.path}: {error}") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self.damaged(error) from None

    def _connect(self, path: Path, mode: str) -> sqlite3.Connection:
        uri = f"{path.resolve().as_uri()}?mode={mode}"
        # A repair reads in a thread, while nothing writes.
        connection = sqlite3.connect(uri, isolation_level=None, uri=True, check_same_thread=False)
        self._connections.append(connection)
        return connection

    def _check(self, thoroughly: bool) -> None:
        if thoroughly and self._is_empty():
            return
        if self._pragma("application_id") != APPLICATION_ID:
            raise StateError(f"{self.path} is not a streamlabel state file; it was left as it is")
        self.format = self._pragma("user_version")
        if not 1 <= self.format <= FORMAT:
            raise StateError(
                f"the state file {self.path} has format {self.format}, but this streamlabel reads "
                f"up to format {FORMAT}: upgrade streamlabel, or use another --state"
            )
        if thoroughly and (verdict := self._pragma("quick_check(1)")) != "ok":
            raise self.damaged(" ".join(verdict.split()))

    def _open_for_writing(self) -> None:
        self._db = self._connect(self.path, "rwc")
        if len(self._connections) > 2:
            self._connections.pop(1).close()
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
            self._pragma(pragma)
        self._pragma(f"journal_size_limit = {2**26}")
        # Some builds zero every freed page by default, which doubles the writing.
        self._pragma("secure_delete = OFF")
        if self._is_empty():
            with self.transaction():
                for statement in _SCHEMA:
                    self.write(statement)

    def _is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()

    def _pragma(self, name: str) -> Any:
        rows = self._db.execute(f"PRAGMA {name}").fetchall()
        return rows[0][0] if rows else None
