"""Columns and text as compressed base64, which no content can break out of. See unpack.js."""

import base64
import gzip

import numpy as np

from streamlabel.engine.columns import Column


def pack_text(text: bytes) -> str:
    return base64.b64encode(gzip.compress(text, 6, mtime=0)).decode()


def pack_column(values: Column) -> dict[str, str]:
    """Integers exactly up to 2**53, and other numbers as float32.

    Neighbours are alike, so we store steps, and then all first bytes, all second bytes and so on.
    """
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            bits = values.astype("<f4").view("<i4")
        moves = np.diff(bits, prepend=np.int32(0))
        kind = "float"
        steps = (moves << 1) ^ (moves >> 31)  # small either way: no sign bits
    else:
        kind = "integer"
        steps = np.diff(values.astype("<f8"), prepend=0)
    planes = steps.view(np.uint8).reshape(-1, steps.itemsize).T
    return {"kind": kind, "bytes": pack_text(planes.tobytes())}


def shortened(values: Column) -> Column:
    """To a little over four significant digits, which is all that the page shows of them."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fraction * 2**16) / 2**16, exponent))
