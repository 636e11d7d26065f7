"""Reads a state file, also while its service runs, and never writes to it."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from streamlabel.errors import ConfigError, StateError
from streamlabel.schema import EXTRA_COLUMNS, LABEL_COLUMNS, WEIGHT_COLUMNS, Window
from streamlabel.service.processing.intake import Intake
from streamlabel.service.storage.journal import load_checkpoint, recover
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.store import APPLICATION_ID, Store
from streamlabel.wire import entries
from streamlabel.wire.entries import LoggedLabel, LoggedWindow
from streamlabel.wire.protocol import check_offset

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_BYTES = 2**23
_INTEGERS = ("bars", "label", "side", "meta", "nth", "offset")
_TYPES = {
    **dict.fromkeys(_INTEGERS, "int64"),
    **dict.fromkeys(["ambiguous", "gapped"], "bool"),
    **dict.fromkeys(["symbol", "outcome", "id", "name", "features"], "string"),
    **dict.fromkeys(["start", "end"], "int64"),
}


def is_state_file(path: str | PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        header = file.read(72)
    # While its first service runs, a file's own header may not name its application yet.
    is_ours = int.from_bytes(header[68:]) in (APPLICATION_ID, 0)
    return header.startswith(b"SQLite format 3\0") and is_ours


class StateReader:
    """The file as it was at the moment of opening."""

    def __init__(self, path: str | PathLike[str]) -> None:
        if not Path(path).is_file():
            raise StateError(f"there is no state file {path}: name it with --state")
        self._store = Store(Path(path), read_only=True)
        try:
            self._store.freeze()
            self._checkpoint = load_checkpoint(self._store)
            self.configs = self._checkpoint.header.configs
            self.log = Log(self._store, "labels", self._checkpoint.header.log)
        except BaseException:
            self._store.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def labels(
        self, offset: int | None = None, name: str | None = None
    ) -> Iterator[list[LoggedLabel]]:
        """The log in chunks, from `offset` or else from the oldest label that it still has."""
        self._check_name(name)
        start = self.log.first if offset is None else offset
        check_offset(start, self.log.name, self.log.first, self.log.end)
        for array in _arrays(self.log, start):
            yield [label for label in entries.read_labels(array) if name in (None, label.name)]

    def frames(
        self, offset: int | None = None, name: str | None = None
    ) -> Iterator["pd.DataFrame"]:
        """The same as one or more DataFrames with equal columns. Features are JSON text."""
        weights = any(config.weights for config in self.configs) or self._checkpoint.header.retired
        extras = [column for column in EXTRA_COLUMNS if weights or column not in WEIGHT_COLUMNS]
        columns = [*LABEL_COLUMNS, *extras, "features", "name", "id", "offset"]
        frame = None
        for labels in self.labels(offset, name):
            yield (frame := _as_frame(labels, columns))
        if frame is None:
            yield _as_frame([], columns)

    def open_windows(self, name: str | None = None) -> list[Window]:
        self._check_name(name)
        engines = self._intake.market.labelers.engines
        return [w for own, e in engines.items() if name in (None, own) for w in e.windows()]

    def censored(self, name: str | None = None) -> list[LoggedWindow]:
        self._check_name(name)
        log = Log(self._store, "censored", "")
        return [
            window
            for array in _arrays(log, log.first)
            for window in entries.read_mixed(array)
            if isinstance(window, LoggedWindow) and name in (None, window.name)
        ]

    @cached_property
    def _intake(self) -> Intake:
        return recover(self._store, self._checkpoint)[0]

    def _check_name(self, name: str | None) -> None:
        names = [config.name for config in self.configs] + self._checkpoint.header.retired
        if name is not None and name not in names:
            raise ConfigError(f"name: {self._store.path} has {', '.join(names)}, but no {name!r}")


def _arrays(log: Log, offset: int) -> Iterator[bytes]:
    while offset < log.end:
        lines = log.read(offset, _CHUNK_BYTES)
        offset += len(lines)
        yield entries.as_array(lines)


def _as_frame(labels: list[LoggedLabel], columns: list[str]) -> "pd.DataFrame":
    import msgspec
    import pandas as pd

    values = {column: [getattr(label, column) for label in labels] for column in columns}
    values["features"] = [
        None if given is None else msgspec.json.encode(given).decode()
        for given in values["features"]
    ]
    frame = pd.DataFrame(
        {name: pd.Series(values[name], dtype=_TYPES.get(name, "float64")) for name in columns}
    )
    for column in ("start", "end"):
        frame[column] = pd.to_datetime(frame[column], unit="ns", utc=True)
    return frame
