"""The offsets from UTC in which stamps are written, where they change with summer time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.engine.columns import Column
from streamlabel.files.formats import open_grid
from streamlabel.files.layout import find_layout
from streamlabel.files.options import ReadOptions
from streamlabel.files.sources import FileSource
from streamlabel.files.stamps import TimeColumn
from streamlabel.schema import MISSING
from streamlabel.tables.text import as_trimmed_text
from streamlabel.tables.zones import apply_zones

_ZONE = re.compile(r"([+-]\d\d?(:?\d\d)?|[A-Z]*)$")


@dataclass
class Offsets:
    """Each of the `offsets` holds from its stamp in `since`. All are nanoseconds."""

    since: Column
    offsets: Column

    def local(self, stamps: Column) -> Column:
        return np.asarray(stamps + self.offsets[np.searchsorted(self.since[1:], stamps, "right")])

    def utc(self, local: int) -> int:
        changes = (self.since + self.offsets)[1:]
        return local - int(self.offsets[np.count_nonzero(changes <= local)])

    def __str__(self) -> str:
        lengths = (timedelta(microseconds=own // 1000) for own in np.unique(self.offsets).tolist())
        return " and ".join(str(timezone(length)) for length in lengths)


def read_offsets(sources: Iterable[FileSource], options: ReadOptions) -> Offsets | None:
    """None unless every stamp has an offset, not all the same, and no moment has two."""
    pieces = [piece for source in sources for piece in _written(source, options)]
    stamps, offsets = np.concatenate(pieces, axis=1)
    if (offsets == MISSING).any() or (offsets == offsets[0]).all():
        return None
    order = np.argsort(stamps, kind="stable")
    stamps, offsets = stamps[order], offsets[order]
    changes = np.flatnonzero(np.diff(offsets)) + 1
    if (stamps[changes] == stamps[changes - 1]).any():
        return None
    firsts = np.append(0, changes)
    return Offsets(stamps[firsts], offsets[firsts])


def _written(source: FileSource, options: ReadOptions) -> Iterator[Column]:
    """Batches of stamps over their offsets. The reader keeps none, so the file is read again."""
    layout = find_layout(open_grid(source, options), options, source.name)
    if layout is None:
        return
    times = TimeColumn(layout, options, [])
    place = layout.time if layout.clock is None else layout.clock
    for whole in layout.scan([*times.types]):
        batch, stamps = times.read(whole)
        offsets = np.full(len(stamps.values), MISSING)
        if stamps.zone is None:
            offsets = _offsets_of(as_trimmed_text(batch.columns[place]))
        yield np.stack([stamps.values, offsets])


def _offsets_of(text: pa.ChunkedArray) -> Column:
    ends = pc.utf8_slice_codeunits(text, -len("+05:30")).combine_chunks().dictionary_encode()
    names = [_ZONE.findall(end)[0][0] for end in ends.dictionary.to_pylist()]
    at_epoch = apply_zones(np.zeros(len(names), np.int64), pa.array(names, pa.string()))
    if at_epoch.zone is not None:
        return np.full(len(text), MISSING)
    return np.asarray(-at_epoch.values[ends.indices.to_numpy()])  # MISSING is its own negative
