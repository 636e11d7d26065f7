"""What a learner has published, in an SQLite file, so that an id never has two answers.

A prediction is committed before it is published. After a crash the learner goes back to its
checkpoint and meets some windows again, perhaps with another fit, and those get the stored answer.
The oldest rows expire. Their windows are then never published again, since the answer is unknown.
"""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from streamlabel.errors import StateError
from streamlabel.learn.models.base import Classes
from streamlabel.learn.records import Prediction
from streamlabel.schema import label_id

SUFFIX = ".predictions"
_APPLICATION_ID = int.from_bytes(b"slpr")
_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE learner (model TEXT NOT NULL, target TEXT NOT NULL, classes TEXT);
CREATE TABLE predictions (
    name TEXT, symbol TEXT, start INTEGER, nth INTEGER,
    prediction TEXT, probability REAL, version TEXT, made_at INTEGER, in_sample INTEGER,
    UNIQUE (start, symbol, nth, name)
);
CREATE TABLE expired (name TEXT, symbol TEXT, until INTEGER, PRIMARY KEY (name, symbol));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT};
"""
_INSERT = "INSERT OR IGNORE INTO predictions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_FIRST_ANSWER = """
SELECT prediction, probability, version, made_at, in_sample FROM predictions
WHERE name = ? AND symbol = ? AND start = ? AND nth = ?
"""
_NOTE_EXPIRED = """
INSERT INTO expired SELECT name, symbol, max(start) FROM predictions WHERE rowid < ? GROUP BY 1, 2
ON CONFLICT DO UPDATE SET until = max(until, excluded.until) RETURNING *
"""
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_ANY_WORD = "SELECT 1 FROM predictions WHERE prediction LIKE '\"%'"
_ALL = """
SELECT name, symbol, start, nth, json_extract(prediction, '$') AS prediction, probability, version,
made_at, in_sample FROM predictions WHERE name = coalesce(?, name) ORDER BY rowid
"""
#: Rows expire, and are exported, this many at a time.
_EXPIRED_AT_ONCE = 500
_CHUNK = 100_000
_encode = msgspec.json.Encoder(enc_hook=np.generic.item).encode


def store_beside(checkpoint: Path) -> Path:
    return checkpoint.with_name(checkpoint.name.removesuffix(".learner") + SUFFIX)


class PredictionStore:
    def __init__(
        self, path: Path, model: str, target: str, classes: Classes | None, retention_mb: float
    ) -> None:
        self._path = path
        self._limit = retention_mb * 2**20
        with _explaining(path):
            self._db = sqlite3.connect(path)
            try:
                self._open(model, target, None if classes is None else _encode(classes).decode())
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._db.close()

    def keep(self, name: str, made: Prediction) -> None:
        """Store it, or give it the answer that its id already has.

        If that answer has expired, it gets none, and its `made_at` is None.
        """
        key = name, made.symbol, made.start, made.nth
        made.made_at = (
            made.made_at or time.time_ns() // 1000 * 1000
        )  # a checkpoint of 0.2.0 has none
        try:
            if made.start > self._expired.get((name, made.symbol), -math.inf):
                answer = _encode(made.prediction).decode(), float(made.probability)
                row = *key, *answer, made.version, made.made_at, made.in_sample
                if self._db.execute(_INSERT, row).rowcount:
                    return
            first = self._db.execute(_FIRST_ANSWER, key).fetchone()
        except sqlite3.Error as error:
            raise _unusable(self._path, error) from None
        text, probability, made.version, made.made_at, in_sample = first or ("null", *[None] * 4)
        made.prediction = msgspec.json.decode(text)
        made.probability = math.nan if probability is None else probability
        made.in_sample = bool(in_sample)

    def commit(self) -> None:
        """When this returns, all that was kept is on the disk."""
        with _explaining(self._path):
            while self._one(_USED_BYTES) > self._limit and self._expire():
                pass
            self._db.commit()

    def _open(self, model: str, target: str, classes: str | None) -> None:
        if not self._one("SELECT count(*) FROM sqlite_master"):
            self._db.executescript(_SCHEMA)
            self._db.execute("INSERT INTO learner VALUES (?, ?, ?)", (model, target, classes))
            self._db.commit()
        _check_format(self._db, self._path)
        kept = self._db.execute("SELECT target, classes FROM learner").fetchone()
        for stored, own in zip(kept, (target, classes), strict=True):
            if stored != own:
                raise StateError(
                    f"{self._path} holds predictions of {stored!r}, not {own!r}: "
                    "remove it to start afresh, or give this learner another name"
                )
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        #: The latest start that has expired, by the rules' name and the symbol.
        self._expired: dict[tuple[str, str], int] = {}
        self._note_expired(self._db.execute("SELECT * FROM expired"))

    def _expire(self) -> bool:
        """Drop the oldest rows, and say whether there were any."""
        oldest = self._one("SELECT min(rowid) FROM predictions")
        if oldest is None:
            return False
        end = [oldest + _EXPIRED_AT_ONCE]
        self._note_expired(self._db.execute(_NOTE_EXPIRED, end))
        self._db.execute("DELETE FROM predictions WHERE rowid < ?", end)
        return True

    def _note_expired(self, rows: sqlite3.Cursor) -> None:
        self._expired.update(((name, symbol), until) for name, symbol, until in rows)

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]


def read_frames(paths: Sequence[Path], name: str | None = None) -> Iterator[pd.DataFrame]:
    """Each file's predictions in the order in which they were made, also while its learner runs."""
    types = {
        **dict.fromkeys(
            ("model", "id", "name", "symbol", "version", "target", "classes"), "string"
        ),
        **dict.fromkeys(("prediction", "probability"), "float64"),
        "nth": "int64",
        "in_sample": "bool",
    }
    for path in paths:
        with _reading(path) as db:
            if db.execute(_ANY_WORD).fetchone():
                types["prediction"] = "string"
    for path in paths:
        with _reading(path) as db:
            model, target, classes = db.execute("SELECT * FROM learner").fetchone()
            for frame in pd.read_sql(_ALL, db, params=[name], chunksize=_CHUNK):
                rows: Any = frame.itertuples()
                frame.insert(0, "id", [label_id(row.name, row) for row in rows])
                frame.insert(0, "model", model)
                for column in "start", "made_at":
                    frame[column] = frame[column].astype("datetime64[ns]").dt.tz_localize("UTC")
                yield frame.assign(target=target, classes=classes).astype(types)


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{path.resolve().as_uri()}?mode=ro"
    with _explaining(path), closing(sqlite3.connect(uri, uri=True)) as db:
        _check_format(db, path)
        yield db


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    query = "SELECT * FROM pragma_application_id, pragma_user_version"
    application, version = db.execute(query).fetchone()
    if application != _APPLICATION_ID:
        raise StateError(f"{path} is not a learner's file of predictions")
    if version > _FORMAT:
        raise StateError(f"{path} was written by a later release of streamlabel")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _unusable(path, error) from None


def _unusable(path: Path, error: sqlite3.Error) -> StateError:
    return StateError(f"cannot use the file of predictions {path}: {error}")
