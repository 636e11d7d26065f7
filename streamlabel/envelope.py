"""The one wrapper around stored bytes: what they are, their format and a checksum."""

import struct
import zlib
from typing import NamedTuple

from streamlabel.errors import StateError

_HEADER = struct.Struct("<4sII")


class Envelope(NamedTuple):
    """Four bytes of magic, then the format and a CRC-32 of the body, little-endian."""

    magic: bytes
    #: The format that this release writes. It reads that one and every earlier one.
    format: int
    #: What to call it in an error, such as "snapshot".
    subject: str

    def seal(self, body: bytes) -> bytes:
        return _HEADER.pack(self.magic, self.format, zlib.crc32(body)) + body

    def format_of(self, data: bytes) -> int:
        """Raises StateError if the data is something else, or from a newer release."""
        if len(data) < _HEADER.size or data[:4] != self.magic:
            raise StateError(f"these bytes are not a streamlabel {self.subject} of this kind")
        found: int = _HEADER.unpack_from(data)[1]
        if not 1 <= found <= self.format:
            raise StateError(
                f"the {self.subject} has format {found}, and this streamlabel reads up to format "
                f"{self.format}: open it with the newer release that wrote it"
            )
        return found

    def unseal(self, data: bytes) -> memoryview:
        """The body. Raises StateError as `format_of` does, or if it is damaged."""
        self.format_of(data)
        body = memoryview(data)[_HEADER.size :]
        if zlib.crc32(body) != _HEADER.unpack_from(data)[2]:
            raise self.damaged("its checksum does not match")
        return body

    def damaged(self, cause: object) -> StateError:
        return StateError(f"the {self.subject} is damaged: {cause}")
