"""What the logs hold and the wire carries: a line of JSON for each label, window or mark."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate, count, repeat
from math import nan
from operator import attrgetter
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, fields

from streamlabel.schema import LABEL, MISSING, Bar, Label, Window, label_id
from streamlabel.wire.stamps import Memo, read_time, stamp_text


class LoggedLabel(Label):
    """A label, and its place in a service's log."""

    #: The same on every run over the same bars.
    id: str = ""
    #: Counts the log's entries from 0, in the order in which they came about.
    offset: int = -1
    #: Names the rules that made it.
    name: str = ""
    #: Names the log, and starts with the instance's name. A new state file has new logs.
    log: str = ""


class LoggedWindow(Window):
    """A window that has just opened or, with a `reason`, has been censored."""

    id: str = ""
    offset: int = -1
    name: str = ""
    log: str = ""


class LoggedMark(Struct, gc=False):
    """A symbol's bars have reached `time` without opening a window, or the symbol is `closed`."""

    symbol: str
    time: int
    closed: bool = False
    offset: int = -1
    name: str = ""
    log: str = ""


class LoggedBar(Struct, gc=False):
    """A bar that has counted, under `log_bars`. It comes before all that it opens or resolves."""

    symbol: str
    time: int
    close: float
    open: float | None = None
    high: float | None = None
    low: float | None = None
    volume: float | None = None
    split: float | None = None
    #: It takes the place of the symbol's last bar, which was waiting as a possible misprint.
    replaces: bool = False
    offset: int = -1
    name: str = ""
    log: str = ""


Entry = LoggedLabel | LoggedWindow | LoggedMark | LoggedBar


class Address(Struct, gc=False):
    """The part of an entry that decides who gets it."""

    name: str
    symbol: str

    def matches(self, name: str | None, symbols: Container[str] | None) -> bool:
        return name in (None, self.name) and (symbols is None or self.symbol in symbols)


#: The fields of labels and windows that are stamps, and those that a message may leave out
#: because they equal another.
_TIMES = [name for name, field in LABEL.items() if field.kind == "time"]
_SAME_AS = {name: field.same_as for name, field in LABEL.items() if field.same_as}


def _on_the_wire(entry: type[Struct], kind: str | None) -> Any:
    """The entry with stamps as text, null for NaN and infinity, and unused fields left out."""
    columns: list[Any] = []
    hints = get_type_hints(entry)
    for field in fields(entry):
        hint = hints[field.name]
        if field.name in (*_TIMES, "time"):
            hint = str
        elif hint is float:
            hint = float | None
        if field.required:
            columns.append((field.name, hint))
        elif field.name in (*_TIMES, *_SAME_AS):
            columns.append((field.name, hint | None, None))
        else:
            columns.append((field.name, hint, field.default))
    tagging: Any = {"tag": kind, "tag_field": "kind"} if kind else {}
    return msgspec.defstruct(entry.__name__, columns, omit_defaults=True, gc=False, **tagging)


_WireLabel = _on_the_wire(LoggedLabel, None)
# Where labels, windows and marks are mixed, each says which `kind` it is.
_MixedLabel = _on_the_wire(LoggedLabel, "label")
_WireWindow = _on_the_wire(LoggedWindow, "window")
_WireMark = _on_the_wire(LoggedMark, "mark")
_WireBar = _on_the_wire(LoggedBar, "bar")

_encode = msgspec.json.Encoder().encode
_decode_labels = msgspec.json.Decoder(list[_WireLabel]).decode  # type: ignore[valid-type]
_decode_mixed = msgspec.json.Decoder(list[_MixedLabel | _WireWindow | _WireMark | _WireBar]).decode  # type: ignore[valid-type]
read_address = msgspec.json.Decoder(Address).decode
_stamp = Memo[str, int](read_time, 2**13).__getitem__
_text = Memo[int, str](stamp_text, 2**12).__getitem__
_LEFT_OUT = {field.name: repeat(field.default) for field in fields(_WireLabel)}


def _writer(entry: type[Struct]) -> Callable[[Any], bytes]:
    """Encodes the wire's twin of an entry, which still holds the entry's own values."""
    times, same_as = _fields_of(entry)

    def write(wire: Any) -> bytes:
        for name, other in same_as:
            if getattr(wire, name) == getattr(wire, other):
                setattr(wire, name, None)
        for name in times:
            stamp = getattr(wire, name)
            if stamp is not None:
                setattr(wire, name, None if stamp == MISSING else _text(stamp))
        return _encode(wire)

    return write


def _fields_of(entry: type[Struct]) -> tuple[list[str], list[tuple[str, str]]]:
    """Its own among `_TIMES` and `_SAME_AS`."""
    own = entry.__struct_fields__
    times = [name for name in _TIMES if name in own]
    return times, [pair for pair in _SAME_AS.items() if pair[0] in own]


_write_label = _writer(Label)
_write_window = _writer(Window)


def label_lines(
    labels: list[Label], names: list[str], offset: int, log: str, mixed: bool = False
) -> list[bytes]:
    """Lines for labels that follow one another in a log, from `offset` on."""
    kind = _MixedLabel if mixed else _WireLabel
    return [
        _write_label(kind(*astuple(label), label_id(name, label), place, name, log))
        for label, name, place in zip(labels, names, count(offset))
    ]


def column_lines(columns: Mapping[str, Iterable[Any]]) -> list[bytes]:
    """`label_lines` from columns, with stamps as text, and None for what is left out."""
    values = [columns.get(name, rest) for name, rest in _LEFT_OUT.items()]
    return list(map(_encode, map(_WireLabel, *values)))


def window_line(window: Window, name: str, offset: int, log: str) -> bytes:
    return _write_window(_WireWindow(*astuple(window), label_id(name, window), offset, name, log))


def mark_line(symbol: str, time: int, closed: bool, name: str, offset: int, log: str) -> bytes:
    return _encode(_WireMark(symbol, stamp_text(time), closed, offset, name, log))


def bar_line(bar: Bar, replaces: bool, name: str, offset: int, log: str) -> bytes:
    values = bar.close, bar.open, bar.high, bar.low, bar.volume, bar.split
    return _encode(_WireBar(bar.symbol, _text(int(bar.time)), *values, replaces, offset, name, log))


def to_json(label: LoggedLabel) -> bytes:
    """A label as it was on the wire."""
    return _write_label(_WireLabel(*astuple(label)))


def read_labels(array: bytes | msgspec.Raw) -> list[LoggedLabel]:
    """The entries in an array of labels. Raises ValueError."""
    return [_as_label(wire) for wire in _decode_labels(array)]


def read_mixed(array: bytes | msgspec.Raw) -> list[Entry]:
    """The entries in an array of labels, windows and marks. Raises ValueError."""
    return [_READERS[type(wire)](wire) for wire in _decode_mixed(array)]


def _reader(entry: Any) -> Callable[[Any], Any]:
    names = [name for name, hint in get_type_hints(entry).items() if hint is float]
    numbers = attrgetter(*names)
    times, same_as = _fields_of(entry)

    def read(wire: Any) -> Any:
        for name in times:
            if (text := getattr(wire, name)) is not None:
                setattr(wire, name, _stamp(text))
        if None in numbers(wire):
            for name in names:
                if getattr(wire, name) is None:
                    setattr(wire, name, nan)
        for name, other in same_as:
            if getattr(wire, name) is None:
                setattr(wire, name, getattr(wire, other))
        return entry(*astuple(wire))

    return read


_as_label = _reader(LoggedLabel)
_as_window = _reader(LoggedWindow)


def _with_time(entry: Any, wire: Any) -> Any:
    wire.time = _stamp(wire.time)
    return entry(*astuple(wire))


_READERS: dict[type, Any] = {
    _MixedLabel: _as_label,
    _WireWindow: _as_window,
    _WireMark: partial(_with_time, LoggedMark),
    _WireBar: partial(_with_time, LoggedBar),
}


def as_array(lines: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(lines)


def runs(lines: list[bytes], limit: int) -> Iterator[list[bytes]]:
    """The lines, cut into runs that each make an array of at most `limit` bytes if they can."""
    if len(lines) == 1:
        yield lines
        return
    lengths = [0, *accumulate(map(len, lines))]

    def size_before(place: int) -> int:
        return lengths[place] + place  # each line brings a comma

    start = 0
    while start < len(lines):
        beyond = bisect_left(range(len(lengths)), size_before(start) + limit, key=size_before)
        stop = max(beyond - 1, start + 1)
        yield lines[start:stop]
        start = stop
