"""Collects what the labelers produce between two commits, and numbers it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from streamlabel.engine.columns import LabelColumns
from streamlabel.schema import Bar, Label, Window
from streamlabel.service.activity import Activity
from streamlabel.service.processing import label_blocks
from streamlabel.service.storage.sealing import seal, unseal
from streamlabel.wire import entries

#: `windows` repeats the other two among opened windows and marks, for symbols that have features.
STREAMS = ("labels", "censored", "windows")
_SUFFIXES = {"labels": "", "censored": ".c", "windows": ".w"}
_ROW_BYTES = 2**17
#: Beyond this many lines a batch keeps them compressed only, and labels wait no longer for theirs.
_MAX_LINES = 100_000
_MAX_WAITING = 5000


class Row(NamedTuple):
    """Consecutive entries of a log, as the state file holds them."""

    entries: int
    sealed: bytes


def lines_in(data: bytes, symbol: str | None = None) -> list[bytes]:
    """Those of a row that has been unsealed. With a symbol, it may leave out the others'."""
    if data.startswith(label_blocks.MARK):
        return label_blocks.read(data, symbol)[0]
    return data.split(b"\n")


class UncommittedEntries:
    """The entries of one log that are not committed yet."""

    def __init__(self, log: str, end: int) -> None:
        self.log = log
        #: The offsets of the first entry and of the next.
        self.start = end
        self.end = end
        #: The latest entries, and the name and symbol of each.
        self.lines: list[bytes] = []
        self.addresses: list[tuple[str, str]] = []
        self._older: list[Row] = []

    def __len__(self) -> int:
        return self.end - self.start

    def add(self, lines: list[bytes], addresses: Iterable[tuple[str, str]]) -> None:
        if len(self.lines) >= _MAX_LINES:
            self._seal_lines()
        self.lines += lines
        self.addresses += addresses
        self.end += len(lines)

    def add_labels(self, labels: list[Label], names: list[str], mixed: bool) -> None:
        lines = entries.label_lines(labels, names, self.end, self.log, mixed)
        self.add(lines, zip(names, [label.symbol for label in labels], strict=True))

    def add_columns(self, labels: Mapping[str, LabelColumns]) -> None:
        if count := sum(map(len, labels.values())):
            self._seal_lines()
            block = label_blocks.pack(labels, self.end, self.log)
            self._older.append(Row(count, seal(block, compress=False)))
            self.end += count

    def _seal_lines(self) -> None:
        self._older = self.rows()
        self.lines = []
        self.addresses = []

    def rows(self) -> list[Row]:
        runs = entries.runs(self.lines, _ROW_BYTES)
        return self._older + [Row(len(run), seal(b"\n".join(run))) for run in runs]

    def all_lines(self) -> Iterator[bytes]:
        for row in self._older:
            yield from lines_in(unseal(row.sealed))
        yield from self.lines

    def clear(self, end: int) -> None:
        self.start = end
        self.end = end
        self.lines = []
        self.addresses = []
        self._older = []


class LogOutput:
    def __init__(self, log: str, ends: Mapping[str, int]) -> None:
        self._batches = {
            name: UncommittedEntries(log + _SUFFIXES[name], ends.get(name, 0)) for name in STREAMS
        }
        self.activity = Activity()
        self._labels = self._batches["labels"]
        self._censored = self._batches["censored"]
        self._mixed = self._batches["windows"]
        # Labels wait for their lines, since many are encoded faster at once.
        self._waiting: list[Label] = []
        self._waiting_names: list[str] = []
        self._marks: dict[tuple[str, str], int] = {}

    @property
    def batches(self) -> dict[str, UncommittedEntries]:
        self._encode_waiting()
        return self._batches

    def labelled(self, name: str, labels: list[Label], featured: bool) -> None:
        self.activity.note_labels(name, labels)
        names = [name] * len(labels)
        self._waiting += labels
        self._waiting_names += names
        if len(self._waiting) >= _MAX_WAITING:
            self._encode_waiting()
        if featured:
            self._mixed.add_labels(labels, names, mixed=True)

    def labelled_columns(self, labels: Mapping[str, LabelColumns]) -> None:
        """What one run of bars without features has resolved, by the name of the rules."""
        self._encode_waiting()
        for name, own in labels.items():
            self.activity.note_columns(name, own)
        self._labels.add_columns(labels)

    def censored(self, name: str, windows: list[Window], featured: bool) -> None:
        self.activity.note_censored(name, windows)
        for window in windows:
            _add_window(self._censored, name, window)
            if featured:
                _add_window(self._mixed, name, window)

    def counted(self, name: str, bar: Bar, replaces: bool = False) -> None:
        mixed = self._mixed
        line = entries.bar_line(bar, replaces, name, mixed.end, mixed.log)
        mixed.add([line], [(name, bar.symbol)])

    def reached(self, name: str, symbol: str, time: int, opened: list[Window]) -> None:
        """Log the windows or, if none has opened, a mark. Only a message's last mark is kept."""
        if not opened:
            self._marks[name, symbol] = time
        for window in opened:
            self._marks.pop((name, symbol), None)
            _add_window(self._mixed, name, window)

    def closed(self, name: str, symbol: str, time: int) -> None:
        self._marks.pop((name, symbol), None)
        self._add_mark(name, symbol, time, closed=True)

    def end_message(self) -> None:
        if self._marks:
            for (name, symbol), time in self._marks.items():
                self._add_mark(name, symbol, time, closed=False)
            self._marks.clear()

    def clear(self) -> None:
        for batch in self.batches.values():
            batch.clear(batch.end)

    def _encode_waiting(self) -> None:
        if self._waiting:
            self._labels.add_labels(self._waiting, self._waiting_names, mixed=False)
            self._waiting = []
            self._waiting_names = []

    def _add_mark(self, name: str, symbol: str, time: int, closed: bool) -> None:
        mixed = self._mixed
        line = entries.mark_line(symbol, time, closed, name, mixed.end, mixed.log)
        mixed.add([line], [(name, symbol)])


def _add_window(batch: UncommittedEntries, name: str, window: Window) -> None:
    batch.add([entries.window_line(window, name, batch.end, batch.log)], [(name, window.symbol)])
