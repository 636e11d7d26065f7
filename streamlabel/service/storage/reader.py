"""Reads a state file, also while its service runs, and never writes to it."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from streamlabel.engine.columns import by_field
from streamlabel.errors import ConfigError, StateError
from streamlabel.schema import (
    BAR,
    EXTRA_COLUMNS,
    LABEL,
    LABEL_COLUMNS,
    WEIGHT_COLUMNS,
    Bar,
    Window,
    label_id,
)
from streamlabel.service.processing.changes import BarsCounted
from streamlabel.service.repair.published import published_since
from streamlabel.service.repair.relabelling import Relabelling
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.checkpoint import load_checkpoint
from streamlabel.service.storage.log import Log
from streamlabel.service.storage.marks import Marks
from streamlabel.service.storage.recovery import Recovered, recover
from streamlabel.service.storage.store import APPLICATION_ID, Store
from streamlabel.times import MAX_STAMP
from streamlabel.wire import entries
from streamlabel.wire.entries import LoggedLabel, LoggedWindow
from streamlabel.wire.offsets import check_offset

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_BARS = 100_000
#: The type of a column, by the kind of its field. Any other is text, and an object is JSON.
_LABEL_TYPES = {"count": "int64", "sign": "int64", "number": "float64", "flag": "bool"}
#: A bar may lack any value.
_BAR_TYPES = {"count": "Int64", "sign": "Int64", "number": "float64", "flag": "boolean"}
_LABEL_KINDS = {name: field.kind for name, field in LABEL.items()} | {"offset": "count"}
_BAR_KINDS = {name: field.kind for name, field in BAR.items()} | {"nth": "count"}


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
            self.log.ancestors = self._checkpoint.header.ancestors.get("labels", {})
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
        for lines in self.log.chunks(start):
            labels = entries.read_labels(entries.as_array(lines))
            yield [label for label in labels if name in (None, label.name)]

    def frames(
        self, offset: int | None = None, name: str | None = None
    ) -> Iterator["pd.DataFrame"]:
        """The same as one or more DataFrames with equal columns. Features are JSON text."""
        weights = any(config.weights for config in self.configs) or self._checkpoint.header.retired
        extras = [column for column in EXTRA_COLUMNS if weights or column not in WEIGHT_COLUMNS]
        columns = [*LABEL_COLUMNS, *extras, "features", "name", "id", "offset", "log"]
        is_empty = True
        for labels in self.labels(offset, name):
            is_empty = False
            values = {column: [getattr(label, column) for label in labels] for column in columns}
            yield _as_frame(values, _LABEL_KINDS, _LABEL_TYPES)
        if is_empty:
            yield _as_frame({column: [] for column in columns}, _LABEL_KINDS, _LABEL_TYPES)

    @property
    def expired_bars(self) -> int:
        """How many of the oldest bars are no longer kept, because of `bar_retention_mb`."""
        if self._store.format == 1:
            return 0
        return Log(self._store, "bars", "").first

    def bars(self) -> Iterator[list[Bar]]:
        """The bars that counted and are still kept, in that order, with times in nanoseconds.

        Those that later ones have replaced are left out.
        """
        marks = Marks(None, None)
        for run in bar_log.retained(self._store):
            marks.note(run)
        for runs in bar_log.in_chunks(bar_log.retained(self._store), _CHUNK_BARS):
            yield [bar for run in runs for bar in marks.standing(run)]

    def bar_frames(
        self, name: str | None = None, symbols: Collection[str] = ()
    ) -> Iterator["pd.DataFrame"]:
        """The same as one or more DataFrames, with a column for each field that any bar has.

        They are marked with what the service censored, under the rules of this name or under any.
        A bar without a side gets the one that it had under those rules. The bars of `symbols` may
        warm another instance, so they leave no window open that has had its label.
        """
        self._check_name(name)
        unopened: set[tuple[str, int]] = set()
        while symbols and (found := self._labelled_yet_open(name, symbols, unopened)):
            if found <= unopened:
                raise StateError(f"{min(found)[0]!r} cannot move: a window would get two labels")
            unopened |= found
        for values in self._marked(name, symbols, unopened):
            yield _as_frame(values, _BAR_KINDS, _BAR_TYPES)

    def _labelled_yet_open(
        self, name: str | None, symbols: Collection[str], unopened: set[tuple[str, int]]
    ) -> set[tuple[str, int]]:
        """By symbol and start, the windows that these bars leave open and the log may have."""

        def runs() -> Iterator[BarsCounted]:
            for values in self._marked(name, symbols, unopened):
                rows = zip(*values.values(), strict=True)
                if bars := [Bar(**dict(zip(values, row, strict=True))) for row in rows]:
                    yield BarsCounted.of(by_field(bars), "", ())

        again = Relabelling(self._recovered.table, dict.fromkeys(symbols, MAX_STAMP), runs())
        windows = {series: again.windows(*series) for series in again.starts()}
        starts = {series: min(w.start for w in own) for series, own in windows.items() if own}
        published, expired = published_since(self._store, starts, self._checkpoint.header.repairs)
        return {
            (window.symbol, window.start)
            for series, own in windows.items()
            for window in own
            if series in expired or label_id(series[0], window) in published
        }

    def _marked(
        self, name: str | None, symbols: Collection[str], unopened: set[tuple[str, int]]
    ) -> Iterator[dict[str, list[Any]]]:
        marks = Marks(name, self._censored_since())
        present = {"symbol", "time", "close"}
        lacks_side = False
        for change in bar_log.history(self._store):
            marks.note(change)
            if isinstance(change, BarsCounted):
                present.update(change.columns)
                lacks_side = lacks_side or None in change.column("side")
        if marks.has_revisions:
            revised = self._censored(name, containing=b'"revised"')
            marks.note_revised((one.name, one) for one in revised if one.reason == "revised")
        for symbol, start in unopened:
            marks.open_nothing(symbol, start)
        present |= marks.fields
        usual_side = self._usual_side(name) if lacks_side and "side" in present else None
        columns = [name for name in BAR if name in present]
        is_empty = True
        for runs in bar_log.in_chunks(bar_log.retained(self._store), _CHUNK_BARS):
            is_empty = False
            values: dict[str, list[Any]] = {column: [] for column in columns}
            for run in runs:
                for column, own in marks.apply(run, columns).items():
                    values[column] += own
            if usual_side is not None:
                values["side"] = [usual_side if x is None else x for x in values["side"]]
            if symbols:
                chosen = [symbol in symbols for symbol in values["symbol"]]
                values = {column: list(compress(own, chosen)) for column, own in values.items()}
            yield values
        if is_empty:
            yield {column: [] for column in columns}

    def open_windows(self, name: str | None = None) -> list[Window]:
        self._check_name(name)
        engines = self._recovered.table.labelers.engines
        return [w for own, e in engines.items() if name in (None, own) for w in e.windows()]

    def censored(self, name: str | None = None) -> list[LoggedWindow]:
        self._check_name(name)
        return list(self._censored(name))

    def _censored(self, name: str | None, containing: bytes = b"") -> Iterator[LoggedWindow]:
        log = Log(self._store, "censored", "")
        for lines in log.chunks(log.first):
            chosen = [line for line in lines if containing in line]
            for window in entries.read_mixed(entries.as_array(chosen)):
                if isinstance(window, LoggedWindow) and name in (None, window.name):
                    yield window

    def _censored_since(self) -> int | None:
        """The start of the oldest censored window that is kept, if older ones have expired."""
        if not Log(self._store, "censored", "").first:
            return None
        return next((window.start for window in self._censored(None)), MAX_STAMP)

    @cached_property
    def _recovered(self) -> Recovered:
        return recover(self._store, self._checkpoint)

    def _usual_side(self, name: str | None) -> int:
        """A live bar without a side is long or no signal, but an empty cell is never a bet."""
        configs = [config for config in self.configs if config.name == name] or self.configs
        sides = {0 if config.takes_signals else 1 for config in configs}
        if len(sides) > 1:
            raise ConfigError(
                'name: a bar without a side opens nothing under events = "signal", and is long '
                "under the other rules: say with --name which rules these bars are for"
            )
        return sides.pop()

    def _check_name(self, name: str | None) -> None:
        names = [config.name for config in self.configs] + self._checkpoint.header.retired
        if name is not None and name not in names:
            raise ConfigError(f"name: {self._store.path} has {', '.join(names)}, but no {name!r}")


def _as_frame(
    values: dict[str, list[Any]], kinds: Mapping[str, str], types: dict[str, str]
) -> "pd.DataFrame":
    import pandas as pd

    columns: dict[str, Any] = {}
    for name, column in values.items():
        kind = kinds.get(name, "other")
        if kind == "time":
            columns[name] = pd.Series(column, dtype="datetime64[ns]").dt.tz_localize("UTC")
        elif kind in types:
            columns[name] = pd.Series(column, dtype=types[kind])
        elif name == "symbol":
            columns[name] = pd.Series(column, dtype="string")
        else:
            columns[name] = pd.Series([_as_text(value) for value in column], dtype="string")
    return pd.DataFrame(columns)


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()
