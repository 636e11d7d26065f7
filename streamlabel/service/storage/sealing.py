"""Each value in the state file: its data, a byte that says if that is compressed, and a CRC-32."""

import sys
import zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PLAIN = b"\0"
_COMPRESSED = b"\1"
#: Less than this fits a page or two as it is.
_SMALL = 2**13
_LEVEL = 1


def seal(data: bytes, compress: bool = True) -> bytes:
    body = data + _PLAIN
    if compress and len(data) > _SMALL:
        body = zstd.compress(data, _LEVEL) + _COMPRESSED
    return body + zlib.crc32(body).to_bytes(4)


def unseal(value: object) -> bytes:
    """Raises ValueError if it is damaged."""
    if not isinstance(value, bytes) or zlib.crc32(value[:-4]).to_bytes(4) != value[-4:]:
        raise ValueError("a checksum is wrong")
    if value[-5:-4] == _COMPRESSED:
        return zstd.decompress(value[:-5])
    return value[:-5]
