"""Text files as blocks of whole lines in UTF-8."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from streamlabel.errors import InputError
from streamlabel.history.sources import Source

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 4 << 20
HEAD_BYTES = 1 << 16
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]


def detect_encoding(start: bytes) -> str:
    from charset_normalizer import from_bytes

    # The sample may end within a character.
    sample = start.rstrip(bytes(range(128, 256))) if len(start) == HEAD_BYTES else start
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False)
    # Its own ranking goes by language, of which a table has too little.
    fitting = {name for match in matches for name in match.could_be_from_charset}
    if not fitting:
        raise InputError(
            "it is not CSV, Parquet, JSON Lines or xlsx; if it is text, name its --encoding"
        )
    return min(fitting, key=_ENCODINGS.index)


class Text(NamedTuple):
    source: Source
    encoding: str

    def blocks(self, size: int) -> Iterator[tuple[bytearray, float]]:
        """UTF-8 in pieces of whole lines, each with the share of the file read so far."""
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
                rest = block[end:]
                if len(rest) > MAX_LINE_BYTES:
                    raise InputError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                del block[end:]
                if block:
                    yield block, done()
            if block:
                yield block, 1.0
