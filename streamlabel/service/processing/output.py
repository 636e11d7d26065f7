"""Collects what the labelers produce between two commits, and numbers it."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from streamlabel.schema import Label, Window
from streamlabel.wire import entries

#: `windows` repeats the other two among opened windows and marks, for symbols that have features.
STREAMS = ("labels", "censored", "windows")
_SUFFIXES = {"labels": "", "censored": ".c", "windows": ".w"}


class Batch:
    """The entries of one log that are not committed yet."""

    def __init__(self, log: str, end: int) -> None:
        self.log = log
        #: The offset of the next entry.
        self.end = end
        self.lines: list[bytes] = []
        #: The name and symbol of each line.
        self.addresses: list[tuple[str, str]] = []

    def add(self, line: bytes, name: str, symbol: str) -> None:
        self.lines.append(line)
        self.addresses.append((name, symbol))
        self.end += 1

    def add_labels(self, labels: list[Label], names: list[str], mixed: bool) -> None:
        self.lines += entries.label_lines(labels, names, self.end, self.log, mixed)
        self.addresses += zip(names, map(attrgetter("symbol"), labels), strict=True)
        self.end += len(labels)

    def clear(self) -> None:
        self.lines, self.addresses = [], []


class Output:
    def __init__(self, log: str, ends: Mapping[str, int]) -> None:
        self.batches = {name: Batch(log + _SUFFIXES[name], ends.get(name, 0)) for name in STREAMS}
        self._labels, self._censored, self._mixed = self.batches.values()
        self._fresh: list[Label] = []
        self._fresh_names: list[str] = []
        self._marks: dict[tuple[str, str], int] = {}

    @property
    def ends(self) -> dict[str, int]:
        return {name: batch.end for name, batch in self.batches.items()}

    def labelled(self, name: str, labels: list[Label], featured: bool) -> None:
        self._fresh += labels
        self._fresh_names += [name] * len(labels)
        if featured:
            self._mixed.add_labels(labels, [name] * len(labels), mixed=True)

    def encode(self) -> None:
        """Labels wait for this, since many are encoded faster at once."""
        if self._fresh:
            self._labels.add_labels(self._fresh, self._fresh_names, mixed=False)
            self._fresh, self._fresh_names = [], []

    def censored(self, name: str, windows: Iterable[Window], featured: bool) -> None:
        for window in windows:
            self._add_window(self._censored, name, window)
            if featured:
                self._add_window(self._mixed, name, window)

    def opened(self, name: str, window: Window) -> None:
        self._marks.pop((name, window.symbol), None)
        self._add_window(self._mixed, name, window)

    def reached(self, name: str, symbol: str, time: int) -> None:
        """Only the last of a symbol's marks in one message is logged, by `end_message`."""
        self._marks[name, symbol] = time

    def closed(self, name: str, symbol: str, time: int) -> None:
        self._marks.pop((name, symbol), None)
        self._add_mark(name, symbol, time, closed=True)

    def end_message(self) -> None:
        if self._marks:
            for (name, symbol), time in self._marks.items():
                self._add_mark(name, symbol, time, closed=False)
            self._marks.clear()

    def clear(self) -> None:
        self._labels.end += len(self._fresh)
        self._fresh, self._fresh_names = [], []
        for batch in self.batches.values():
            batch.clear()

    def _add_window(self, batch: Batch, name: str, window: Window) -> None:
        batch.add(entries.window_line(window, name, batch.end, batch.log), name, window.symbol)

    def _add_mark(self, name: str, symbol: str, time: int, closed: bool) -> None:
        mixed = self._mixed
        mixed.add(entries.mark_line(symbol, time, closed, name, mixed.end, mixed.log), name, symbol)
