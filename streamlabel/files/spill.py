"""A stable sort of more rows than fit in memory.

Sorted runs go to a temporary file in small blocks, which are read back in order of their first
rows. Whatever sorts before the first row of the next block is then final. At most one block of
each run waits in memory, so too many runs are first merged into fewer.
"""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from streamlabel.files.ordering import Keys, concatenate, in_chunks, sort_table
from streamlabel.files.threads import one_ahead

_BLOCKS_PER_CHUNK = 128
_MOST_RUNS = 512


class _Run(NamedTuple):
    #: Each block's offset and size in the file.
    blocks: list[tuple[int, int]]
    #: Each block's first row.
    heads: pa.Table


def sort_on_disk(
    tables: Iterable[pa.Table], keys: Keys, rows: int, folder: Path | None = None
) -> Iterator[pa.Table]:
    """Holds a few times `rows` in memory. Rows with equal keys come out in one chunk."""
    chunks = one_ahead(sort_table(chunk, keys) for chunk in in_chunks(tables, rows))
    first = list(itertools.islice(chunks, 1))
    if not first or len(first[0]) < rows:
        yield from first
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        spill = _Spill(file, keys, max(1, rows // _BLOCKS_PER_CHUNK))
        runs = [spill.write([first.pop()]), *(spill.write([chunk]) for chunk in chunks)]
        while len(runs) > _MOST_RUNS:
            groups = (runs[start : start + _MOST_RUNS] for start in range(0, len(runs), _MOST_RUNS))
            runs = [spill.write(spill.merge(group)) for group in groups]
        yield from spill.merge(runs)


class _Spill(NamedTuple):
    file: IO[bytes]
    keys: Keys
    block_rows: int

    def write(self, tables: Iterable[pa.Table]) -> _Run:
        blocks = []
        heads = []
        for table in tables:
            starts = np.arange(0, len(table), self.block_rows)
            heads.append(table.take(starts))
            for start in starts:
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, table.schema) as stream:
                    stream.write_table(table.slice(start, self.block_rows).combine_chunks())
                blocks.append((self.file.seek(0, os.SEEK_END), self.file.write(sink.getvalue())))
        return _Run(blocks, concatenate(heads))

    def _read(self, offset: int, size: int) -> pa.Table:
        self.file.seek(offset)
        return pa.ipc.open_stream(self.file.read(size)).read_all()

    def merge(self, runs: list[_Run]) -> Iterator[pa.Table]:
        blocks = [block for run in runs for block in run.blocks]
        heads = concatenate([run.heads for run in runs])
        majors, minors = self.keys(heads)
        order = np.lexsort((minors, majors)).tolist()
        # By block number, which is the order of arrival among equal keys.
        loaded: dict[int, pa.Table] = {}
        end = 0
        while end < len(order):
            # A round looks at every waiting block, so it reads as many to keep the work linear.
            start = end
            end = end + max(_BLOCKS_PER_CHUNK, len(loaded))
            for number in order[start:end]:
                loaded[number] = self._read(*blocks[number])
            final = [heads.slice(0, 0)]  # so that every chunk has every column
            for number in sorted(loaded):
                block = loaded.pop(number)
                count = len(block)
                if end < len(order):
                    (major, minor) = self.keys(block)
                    bound = order[end]
                    low, high = major.searchsorted([majors[bound], majors[bound] + 1])
                    count = int(low + minor[low:high].searchsorted(minors[bound]))
                final.append(block.slice(0, count))
                if count < len(block):
                    loaded[number] = block.slice(count)
            if len(table := concatenate(final)):
                yield sort_table(table.combine_chunks(), self.keys)
