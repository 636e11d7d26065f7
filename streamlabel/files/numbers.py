"""Numbers as people write them, to correctly rounded doubles."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from streamlabel.errors import InputError
from streamlabel.files.cells import CURRENCY
from streamlabel.tables.text import SPACES, as_trimmed_text

_OTHER = {".": ",", ",": "."}
_EXPONENTS = {"[Kk]": "e3", "[Mm]": "e6", "[Bb]": "e9"}


def find_decimal_mark(texts: Iterable[list[str]], in_doubt: str | None = None) -> str:
    """The mark of the first number that can be read in only one way; by default the point.

    It reads on only while there are numbers such as 1,234, which are refused if nothing tells.
    """
    doubtful = None
    for batch in texts:
        text = "\n".join([cell for cell in batch if len(cell) < 64])
        if doubtful or "," in text or re.search(r"\.\d+\.", text):
            found = [(at.start(), mark) for mark in _OTHER if (at := _telling(mark).search(text))]
            if found:
                return min(found)[1]
        if not (doubtful := doubtful or re.search(r"\d+,\d{3}", text)):
            break
    if doubtful and not in_doubt:
        raise InputError(
            f"the comma in {doubtful[0]!r} may mark decimals or thousands: "
            "name the decimal mark by --decimal . or --decimal ,"
        )
    return in_doubt if doubtful and in_doubt else "."


def _telling(mark: str) -> re.Pattern[str]:
    """Matches a number in which `mark` must be the decimal mark, or the other cannot be."""
    this = re.escape(mark)
    other = re.escape(_OTHER[mark])
    return re.compile(
        rf"\d{this}(?:\d\d?|\d{{4,}})(?![\d.,])|(?:^-?0|\d{{4}}|\d[{other}{SPACES}]\d{{3}}){this}\d"
        rf"|\d{other}\d{{2,3}}{other}\d{{3}}",
        re.MULTILINE,
    )


def parse_numbers(
    column: pa.ChunkedArray, decimal: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray | None]:
    """The values, and which cells are neither a number nor missing (None if there are none)."""
    if column.type == pa.float64():
        return column, None
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.float64(), safe=False), None
    if pa.types.is_decimal(column.type):
        decimal = "."
    text = as_trimmed_text(column)
    if decimal == ".":
        try:
            return text.cast(pa.float64()), None
        except pa.ArrowInvalid:
            pass
    text = pc.replace_substring_regex(text, rf"[{SPACES}]?{CURRENCY}[{SPACES}]?|^\+|%$", "")
    text = pc.replace_substring_regex(text, "^(?:\\((.*)\\)$|\u2212)", r"-\1")
    separator = f"[{_OTHER[decimal]}'\u2019{SPACES}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}})"
    number = rf"^-?(?:{whole}(?:\{decimal}\d*)?|\{decimal}\d+)(?:[eE][-+]?\d+| ?[KkMmBb])?$"
    valid = pc.match_substring_regex(text, number)
    text = pc.replace_substring_regex(pc.if_else(valid, text, None), separator, "")
    text = pc.replace_substring(text, ",", ".")
    if pc.any(pc.match_substring_regex(text, "[KkMmBb]$")).as_py():
        for suffix, exponent in _EXPONENTS.items():
            text = pc.replace_substring_regex(text, suffix, exponent)
    return text.cast(pa.float64()), pc.invert(valid).fill_null(False)
