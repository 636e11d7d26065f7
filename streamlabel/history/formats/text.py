"""Text files as blocks of whole lines in UTF-8."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from streamlabel.errors import InputError
from streamlabel.history.sources import Source

BLOCK_BYTES = 16 << 20
MAX_LINE_BYTES = 4 << 20
HEAD_BYTES = 1 << 16
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def detect_encoding(start: bytes) -> str:
    from charset_normalizer import from_bytes

    # The sample may end within a character.
    sample = start.rstrip(bytes(range(128, 256))) if len(start) == HEAD_BYTES else start
    match = from_bytes(sample, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(
            "it is not CSV, Parquet, JSON Lines or xlsx; if it is text, name its --encoding"
        )
    return match.encoding


class Text(NamedTuple):
    source: Source
    encoding: str

    def blocks(self, size: int) -> Iterator[tuple[bytes, float]]:
        """UTF-8 in pieces of whole lines."""
        with self.source.open() as (raw, done):
            stream = pa.transcoding_input_stream(
                pa.PythonFile(raw, "r"), self.encoding.replace("_", "-"), "utf-8"
            )
            rest = stream.read(3).removeprefix(b"\xef\xbb\xbf")
            while data := stream.read(size):
                end = _last_line_end(data)
                if len(rest) + len(data) - end > MAX_LINE_BYTES:
                    raise InputError(
                        f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                    )
                if end:
                    yield b"".join((rest, memoryview(data)[:end])), done()
                rest = data[end:] if end else rest + data
            if rest:
                yield rest, 1.0


def _last_line_end(data: bytes) -> int:
    # A final CR may be half of a CRLF.
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
