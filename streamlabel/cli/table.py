"""Labels as they arrive: a table on a terminal, JSON Lines anywhere else."""

import math
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable
from typing import Any, TextIO

from streamlabel.schema import Label
from streamlabel.times import DAY, SECOND, format_stamp

_ORDER = (
    *("name", "symbol", "start", "end", "bars", "side"),
    *("entry", "exit", "ret", "outcome", "label", "score"),
)
_FIRST_TO_GO = ("score", "end", "label", "exit", "entry", "bars", "side")
_TEXT = ("name", "symbol", "start", "end", "outcome")
_HEADINGS = {"start": "start (UTC)", "end": "end (UTC)"}
# Room for what is usual, so that the columns seldom move once rows are on the screen.
_WIDTHS = {"bars": 4, "entry": 8, "exit": 8, "ret": 8, "outcome": 7}
_COLOURS = {"profit": "32", "stop": "31", "timeout": "2"}
_LONGEST_SYMBOL = 32
_GAP = "  "


def label_printer(out: TextIO | None = None, *, json: bool = False) -> Callable[[Any], None]:
    """A function that prints one label at once. `json` asks for JSON Lines even on a terminal."""
    stream = out or sys.stdout
    if stream.isatty() and not json:
        return TerminalTable(stream).add
    from streamlabel.wire.entries import to_json

    def print_line(label: Any) -> None:
        stream.buffer.write(to_json(label) + b"\n")
        stream.buffer.flush()

    return print_line


def printable(text: str) -> str:
    """`text` with everything that a terminal would act on, or hide, written as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class TerminalTable:
    """Only ever appends, so that the terminal's scrollback holds every row.

    Columns widen and appear as rows need them, and the heading is repeated whenever they do.
    """

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._widths: dict[str, int] = {}
        self._layout: dict[str, int] = {}
        self._stamp_length = 0
        self._rows_since_heading = 0

    def add(self, label: Label) -> None:
        cells = self._cells(label)
        for name, text in cells.items():
            least = self._widths.get(name) or max(len(_heading(name)), _WIDTHS.get(name, 0))
            self._widths[name] = max(least, text_width(text))
        screen = shutil.get_terminal_size()
        layout, lines = self._fitting(screen.columns), []
        if layout != self._layout or self._rows_since_heading >= max(screen.lines - 2, 5):
            self._layout, self._rows_since_heading = layout, 0
            lines.append(self._paint(self._row({name: _heading(name) for name in layout}), "1"))
        lines.append(self._row(cells, _COLOURS[label.outcome]))
        self._rows_since_heading += 1
        print(*lines, sep="\n", file=self._out, flush=True)

    def _cells(self, label: Label) -> dict[str, str]:
        self._stamp_length = max(self._stamp_length, *map(_stamp_length, (label.start, label.end)))
        symbol = printable(label.symbol)
        if len(symbol) > _LONGEST_SYMBOL:
            symbol = symbol[: _LONGEST_SYMBOL - 3] + "..."
        encoding = self._out.encoding or "utf-8"
        cells = {
            "symbol": symbol.encode(encoding, "backslashreplace").decode(encoding),
            "start": self._stamp(label.start),
            "end": self._stamp(label.end),
            "bars": str(label.bars),
            "entry": _price(label.entry, like=label.entry),
            "exit": _price(label.exit, like=label.entry),
            "ret": format(label.ret, "+.1e" if 0 < abs(label.ret) < 1e-4 else "+.5f"),
            "outcome": label.outcome,
            "label": f"{label.label:+d}" if label.label else "0",
            "score": f"{label.score:+.2f}",
        }
        name = getattr(label, "name", "default")
        if name != "default" or "name" in self._widths:
            cells["name"] = printable(name)
        if label.side != 1 or "side" in self._widths:
            cells["side"] = f"{label.side:+d}"
        return cells

    def _stamp(self, stamp: int) -> str:
        whole, _, fraction = format_stamp(stamp)[:-1].replace("T", " ").partition(".")
        return f"{whole}.{fraction:0<3}"[: self._stamp_length]

    def _fitting(self, columns: int) -> dict[str, int]:
        layout = {name: self._widths[name] for name in _ORDER if name in self._widths}
        for name in _FIRST_TO_GO:
            if sum(layout.values()) + len(_GAP) * (len(layout) - 1) > columns:
                layout.pop(name, None)
        return layout

    def _row(self, cells: dict[str, str], colour: str = "") -> str:
        parts = []
        for name, width in self._layout.items():
            padding = " " * (width - text_width(cells[name]))
            text = self._paint(cells[name], colour) if name in ("outcome", "label") else cells[name]
            parts.append(text + padding if name in _TEXT else padding + text)
        return _GAP.join(parts).rstrip()

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._coloured and code else text


def _heading(name: str) -> str:
    return _HEADINGS.get(name, name)


def text_width(text: str) -> int:
    """Terminal cells: two for a wide character, none for a combining one."""
    if text.isascii():
        return len(text)
    spacing = [c for c in text if not unicodedata.combining(c)]
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)


def _stamp_length(stamp: int) -> int:
    """How much of "2024-01-02 03:04:05.678" says something."""
    lengths = ((DAY, 10), (60 * SECOND, 16), (SECOND, 19))
    return next((length for unit, length in lengths if stamp % unit == 0), 23)


def _price(price: float, like: float) -> str:
    """With the decimals that suit the size of `like`, so that entry and exit line up."""
    if not 1e-4 <= abs(like) < 1e9:
        return f"{price:.5g}"
    digits = math.floor(math.log10(abs(like))) + 1
    return f"{price:.{2 if digits > 2 else 6 - digits}f}"
