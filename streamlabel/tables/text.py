"""Columns of text as people save them: padded, and with many spellings of a missing value."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.errors import InputError

NULLS = ["", *"null nan n/a n/d na #n/a none - -- . <na> nat \\n".split()]  # noqa: SIM905
SPACES = " \u00a0\u202f"


def as_trimmed_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without padding, and null where it spells a missing value."""
    text = pc.utf8_trim(column.cast(pa.string()), SPACES + '\t"')
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(NULLS)), None, text)


def refuse_nested(name: object, column: Any) -> None:
    """Raises InputError unless the column has one value in each cell."""
    if isinstance(column, pa.ChunkedArray):
        is_nested = pa.types.is_nested(column.type)
    else:
        is_nested = column.dtype == object and any(map(pd.api.types.is_list_like, column))
    if is_nested:
        raise InputError(f"the column {name!r:.50} holds lists or objects, not single values")
