"""The state file: one SQLite database, in which every value carries a checksum.

`symbols` and `meta` hold a checkpoint, `journal` the input since then, and three tables the logs.
"""

import sqlite3
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from streamlabel.errors import StateError
from streamlabel.service.processing.output import STREAMS
from streamlabel.service.processing.symbol_state import Saved
from streamlabel.wire.errors import StorageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"slbl")
#: The file remembers where this many closed or idle symbols stopped.
MAX_SHELVED = 1_000_000

_SCHEMA = [
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE symbols (symbol TEXT NOT NULL UNIQUE, live INTEGER, value BLOB NOT NULL)",
    "CREATE INDEX symbols_by_life ON symbols (live)",
    "CREATE TABLE journal (id INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    *(
        f"CREATE TABLE {stream} (first INTEGER PRIMARY KEY, count INTEGER, value BLOB NOT NULL)"
        for stream in STREAMS
    ),
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
]
_PLAIN, _COMPRESSED = b"\0", b"\1"
_SMALL = 2**13
_pack = msgspec.msgpack.Encoder().encode
T = TypeVar("T")


def seal(data: bytes) -> bytes:
    """The data, compressed if it is large, then a byte that says which, then a checksum."""
    body = zstd.compress(data, 1) + _COMPRESSED if len(data) > _SMALL else data + _PLAIN
    return body + zlib.crc32(body).to_bytes(4)


class Store:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        """Raises StateError, and leaves the file as it is, if it is not ours to use."""
        self.path = path
        if path.is_dir():
            raise StateError(f"cannot use the state file {path}: it is a folder; name a file in it")
        self._connections: list[sqlite3.Connection] = []
        try:
            with self._explaining():
                if not read_only:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    self._lock()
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
            return self._unpack(value, kind)
        return None

    def put(self, key: str, value: object) -> None:
        self.write("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, seal(_pack(value)))

    def journal(self, kind: type[T]) -> Iterator[T]:
        for (value,) in self.rows("SELECT value FROM journal ORDER BY id"):
            yield self._unpack(value, kind)

    def append_journal(self, entry: object) -> int:
        """Returns its size before compression, which is what recovery has to work through."""
        data = _pack(entry)
        self.write("INSERT INTO journal (value) VALUES (?)", seal(data))
        return len(data)

    def live_symbols(self) -> Iterator[tuple[str, Saved]]:
        for symbol, value in self.rows("SELECT symbol, value FROM symbols WHERE live = 1"):
            yield symbol, self._unpack(value, Saved)

    def shelved_symbol(self, symbol: str) -> Saved | None:
        try:
            query = "SELECT value FROM symbols WHERE symbol = ?"
            row = self._db.execute(query, (symbol,)).fetchone()
        except UnicodeEncodeError:
            return None
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from None
        return self._unpack(row[0], Saved) if row else None

    def save_symbols(self, changes: Mapping[str, Saved | None]) -> int:
        """Write them in place of the journal, and return how many bytes they took."""
        kept = [(name, saved.live, seal(_pack(saved))) for name, saved in changes.items() if saved]
        forgotten = [(name,) for name, saved in changes.items() if saved is None]
        self._db.executemany("INSERT OR REPLACE INTO symbols VALUES (?, ?, ?)", kept)
        self._db.executemany("DELETE FROM symbols WHERE symbol = ?", forgotten)
        if not all(live for _, live, _ in kept):
            self.write(
                "DELETE FROM symbols WHERE rowid IN "
                "(SELECT rowid FROM symbols WHERE live = 0 ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_SHELVED,
            )
        self.write("DELETE FROM journal")
        return sum(len(value) for *_, value in kept)

    def unseal(self, value: object) -> bytes:
        if not isinstance(value, bytes) or zlib.crc32(value[:-4]).to_bytes(4) != value[-4:]:
            raise self.damaged("a checksum is wrong")
        return zstd.decompress(value[:-5]) if value[-5:-4] == _COMPRESSED else value[:-5]

    def damaged(self, cause: object) -> StateError:
        return StateError(
            f"the state file {self.path} is damaged ({cause}) and was left as it is: "
            "restore a copy, or start afresh with another --state"
        )

    def _unpack(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(self.unseal(value), type=kind)
        except msgspec.DecodeError as error:
            raise self.damaged(error) from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StateError(f"cannot use the state file {self.path}: {error}") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self.damaged(error) from None

    def _connect(self, path: Path, mode: str, timeout: float = 5) -> sqlite3.Connection:
        uri = f"{path.resolve().as_uri()}?mode={mode}"
        connection = sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)
        self._connections.append(connection)
        return connection

    def _lock(self) -> None:
        """The system drops the lock when we die. It is on a file of its own, to let readers in."""
        lock = self._connect(Path(f"{self.path.resolve()}.lock"), "rwc", timeout=0)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise StateError(
                f"another service is using {self.path}: stop it, or give this one another --state"
            ) from None

    def _check(self, thoroughly: bool) -> None:
        if thoroughly and self._is_empty():
            return
        if self._pragma("application_id") != APPLICATION_ID:
            raise StateError(f"{self.path} is not a streamlabel state file; it was left as it is")
        if (version := self._pragma("user_version")) != FORMAT:
            raise StateError(
                f"the state file {self.path} has format {version}, but this streamlabel reads "
                f"format {FORMAT}: upgrade streamlabel, or use another --state"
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
