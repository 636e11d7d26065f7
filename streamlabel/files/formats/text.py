"""Text files as blocks of whole lines in UTF-8."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from streamlabel.errors import InputError
from streamlabel.files.sources import FileSource

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 4 << 20
HEAD_BYTES = 1 << 16


class Text(NamedTuple):
    source: FileSource
    encoding: str

    def blocks(self, size: int, whole_lines: bool = True) -> Iterator[tuple[bytearray, float]]:
        """UTF-8 in pieces, each with the share of the file read so far."""
        with self.source.open() as (raw, done):
            stream: Any = raw
            if codecs.lookup(self.encoding).name != "utf-8":
                stream = pa.transcoding_input_stream(
                    pa.PythonFile(raw, "r"), self.encoding, "utf-8"
                )
            # Most files are far smaller than a block.
            size = min(size, max(HEAD_BYTES, 2 * self.source.size))
            rest = stream.read(3).removeprefix(codecs.BOM_UTF8)
            while True:
                block = bytearray(len(rest) + size)
                block[: len(rest)] = rest
                with memoryview(block) as view:
                    count = stream.readinto(view[len(rest) :])
                del block[len(rest) + count :]
                if count < size:
                    if not (more := stream.read(1)):
                        break
                    block += more
                # A final CR may be half of a CRLF.
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
                if not whole_lines:
                    end = len(block)
                rest = block[end:]
                if len(rest) > MAX_LINE_BYTES:
                    raise InputError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                del block[end:]
                if block:
                    yield block, done()
            if block:
                yield block, 1.0
