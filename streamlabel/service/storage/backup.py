"""Copies a state file, and puts a copy back.

Every copy is marked as restored. A service that opens such a file gives its logs a new name, since
the old one has used the later offsets, and doubts every symbol, since it has missed their bars.
"""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamlabel.errors import StateError
from streamlabel.service.storage.checkpoint import load_checkpoint
from streamlabel.service.storage.store import TABLES, Store, lock
from streamlabel.wire.errors import StorageError

#: SQLite's files beside a database. Beside any other database they damage it.
_SIDE_FILES = ("-wal", "-shm", "-journal")


def back_up(state: Path, copy: Path) -> None:
    """Write the state as of this moment. Only an earlier backup is replaced, and only whole."""
    copy = copy.resolve()
    if copy.exists() and not is_backup(copy):
        raise StateError(f"{copy} exists and is not a backup; it was left as it is")
    with _draft(state, beside=copy) as draft:
        for suffix in _SIDE_FILES:
            Path(f"{copy}{suffix}").unlink(missing_ok=True)
        draft.replace(copy)


def restore(copy: Path, state: Path) -> Path | None:
    """Put the copy in the state file's place. Returns where the file that was there has gone."""
    state = state.resolve()
    if state.is_dir() or copy.resolve() == state:
        raise StateError(f"cannot restore to {state}: name the service's state file with --state")
    state.parent.mkdir(parents=True, exist_ok=True)
    with closing(lock(state)), _draft(copy, beside=state) as draft:
        return put_in_place(draft, state)


def put_in_place(draft: Path, state: Path) -> Path | None:
    """The caller holds the lock. Returns where the file that was there has gone."""
    kept = Path(f"{state}.replaced-{time.time_ns() // 10**6}")
    # The database goes first: without its write-ahead log, it would pass for an older self.
    for suffix in ("", *_SIDE_FILES):
        if Path(f"{state}{suffix}").exists():
            os.rename(f"{state}{suffix}", f"{kept}{suffix}")
    draft.replace(state)
    return kept if kept.exists() else None


def is_backup(path: Path) -> bool:
    try:
        with closing(Store(path, read_only=True)) as store:
            return bool(store.get("restored", bool))
    except StateError:
        return False


@contextmanager
def _draft(source: Path, beside: Path) -> Iterator[Path]:
    """A checked and marked copy of `source` in one file, on the disk that `beside` is on."""
    if not source.is_file():
        raise StateError(f"there is no file {source}")
    with tempfile.TemporaryDirectory(prefix=f".{beside.name}.", dir=beside.parent) as folder:
        draft = Path(folder, source.name)
        with closing(Store(source, read_only=True)) as store:
            load_checkpoint(store)
            try:
                # One read transaction. SQLite's backup API starts over at each commit beside it.
                store.write("VACUUM INTO ?", str(draft))
            except sqlite3.OperationalError as error:
                raise StorageError(f"cannot write a copy in {beside.parent}: {error}") from None
            except sqlite3.DatabaseError as error:
                raise store.damaged(error) from None
            _check_values(store, draft)
        with closing(Store(draft)) as store, store.transaction():
            store.put("restored", True)
        with closing(sqlite3.connect(draft)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
        draft.chmod(source.stat().st_mode & 0o777 | 0o600)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        yield draft


def _check_values(source: Store, draft: Path) -> None:
    """A damaged file must not replace a good one. Raises StateError, which names the source."""
    with closing(sqlite3.connect(draft)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for table in TABLES.intersection(name for (name,) in tables):
            for (value,) in database.execute(f"SELECT value FROM {table}"):
                source.unseal(value)
