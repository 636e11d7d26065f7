"""What a place for labels must do, and the offsets that it keeps with them."""

from typing import NamedTuple, Protocol

import pyarrow as pa

from streamlabel.errors import StreamlabelError


class Offset(NamedTuple):
    """The sink has the labels of this log before `next`."""

    log: str
    next: int


#: By instance.
Offsets = dict[str, Offset]


class SinkError(StreamlabelError):
    """The sink refuses the labels, and will go on doing so."""


class OutageError(SinkError):
    """The sink cannot be written just now. It still holds its last commit."""


class Sink(Protocol):
    """Takes the labels of one set of rules, or of all. Its `str` holds no password."""

    #: How long labels gather for a commit, by default.
    commit_seconds: float

    def open(self) -> Offsets:
        """Make what is missing, and say where to go on."""

    def commit(self, rows: pa.Table, before: Offsets, after: Offsets) -> int:
        """Add the rows that it lacks and the `advanced` offsets, or nothing. Counts those rows."""

    def close(self) -> None: ...


def advanced(stored: Offsets, before: Offsets, after: Offsets) -> Offsets:
    """What to store when a writer has moved from `before` to `after`. Another may be ahead of it.

    Raises OutageError if the sink has lost labels that the writer has passed.
    """
    for instance, offset in before.items():
        if not _has_reached(stored.get(instance), offset):
            raise OutageError(f"it no longer stands at offset {offset.next} of {offset.log}")
    result = dict(stored)
    for instance, offset in after.items():
        found = stored.get(instance)
        if found == before.get(instance) or not _has_reached(found, offset):
            result[instance] = offset
    return result


def _has_reached(stored: Offset | None, offset: Offset) -> bool:
    return stored is not None and stored.log == offset.log and stored.next >= offset.next
