"""What a cell of text looks like. These tests find the table; they read no values."""

import re

from streamlabel.tables.dates import is_stamp
from streamlabel.tables.text import NULLS, SPACES

NULL_SPELLINGS = sorted({case for text in NULLS for case in (text, text.upper(), text.title())})
NULL_SPELLINGS.append("NaN")

CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₿]|USDT?|EUR|GBP|JPY|CHF|INR|zł|kr)"
_NUMBER = re.compile(
    rf"\(?[-+\u2212]?{CURRENCY}? ?-?[.,]?\d[\d.,'{SPACES}]*"
    rf"(?:[eE][-+]?\d+)?[KkMmBb%]?{CURRENCY}?\)?"
)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.{0,30}|\d{1,6}")
_LONGEST = 64
_NULLS = frozenset(NULLS)


def is_null(cell: str) -> bool:
    return cell.lower() in _NULLS


def without_nulls(column: list[str]) -> list[str]:
    return [cell for cell in column if cell.lower() not in _NULLS]


def is_number(cell: str) -> bool:
    return len(cell) < _LONGEST and _NUMBER.fullmatch(cell) is not None


def is_time_of_day(cell: str) -> bool:
    return _TIME_OF_DAY.fullmatch(cell) is not None


def is_data(row: list[str]) -> bool:
    """Whether a row has a stamp and a number besides."""
    if len(row) > 1 and _ISO_DAY.fullmatch(row[0]) and is_number(row[-1]):  # as most rows are
        return True
    stamp = next((place for place, cell in enumerate(row) if is_stamp(cell)), None)
    return stamp is not None and any(map(is_number, row[:stamp] + row[stamp + 1 :]))
