"""What a cell of text looks like. These tests find the table; they read no values."""

import re

NULLS = ["", *"null nan n/a n/d na #n/a none - -- . <na> nat \\n".split()]  # noqa: SIM905
NULL_SPELLINGS = sorted({case for text in NULLS for case in (text, text.upper(), text.title())})
NULL_SPELLINGS.append("NaN")

CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₿]|USDT?|EUR|GBP|JPY|CHF|INR|zł|kr)"
SPACES = " \u00a0\u202f"

#: An epoch that a spreadsheet has given thousands separators.
GROUPED_EPOCH = rf"\d{{1,3}}(?:[,.{SPACES}]\d{{3}}){{3,6}}"

_WEEKDAY = r"(?:[A-Za-z]{3,9},? )?"
#: The ways to write a day. `first` and `second` are the day and the month, in either order.
DAYS = (
    r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[日일]?",
    r"(?P<year>(?:1[89]|2[01])\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)",
    r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    _WEEKDAY + r"(?P<day>\d\d?)[-/. ]*(?P<month>[A-Za-z]{3,9})[-/., ]*(?P<year>\d{4}|\d\d)",
    _WEEKDAY + r"(?P<month>[A-Za-z]{3,9})[-/. ]+(?P<day>\d\d?)[-/, ]+(?P<year>\d{4}|\d\d)",
    r"(?P<year>\d{4})[-/](?P<month>[A-Za-z]{3,9})[-/](?P<day>\d\d?)",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<sec>\d\d)"
    r"(?:[.,: ]?(?P<fraction>\d{1,9}))?)?)?(?:[- ]?(?P<half>[AaPp])\.?[Mm]\.?)?"
)
_ZONE = r"(?P<zone>(?:GMT|UTC)?[+-]\d\d?(?::?\d\d)?|[A-Z][A-Za-z_]*(?:/[A-Za-z_+-]+)*)"
STAMPS = [rf"^{day}(?:(?:[TD_-]|,? +|){_CLOCK})?(?: ?{_ZONE})?$" for day in DAYS]

_STAMPS = [re.compile(pattern) for pattern in STAMPS]
_NUMBER = re.compile(
    rf"\(?[-+\u2212]?{CURRENCY}? ?-?[.,]?\d[\d.,'{SPACES}]*"
    rf"(?:[eE][-+]?\d+)?[KkMmBb%]?{CURRENCY}?\)?"
)
_DAY_NUMBER = re.compile(r"-?\d{5,19}(?:[.,]\d+)?|\d[.,]\d+[eE]\+?\d\d|" + GROUPED_EPOCH)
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


def stamp_pattern(cell: str) -> str | None:
    """The one of `STAMPS` that the cell follows."""
    return next((stamp.pattern for stamp in _STAMPS if stamp.match(cell[:_LONGEST])), None)


def is_stamp(cell: str) -> bool:
    """A date in words or digits, an epoch, or a spreadsheet's day number."""
    return stamp_pattern(cell) is not None or _DAY_NUMBER.fullmatch(cell[:_LONGEST]) is not None


def is_time_of_day(cell: str) -> bool:
    return _TIME_OF_DAY.fullmatch(cell) is not None


def is_data(row: list[str]) -> bool:
    """Whether a row has a stamp and a number besides."""
    if len(row) > 1 and _ISO_DAY.fullmatch(row[0]) and is_number(row[-1]):  # as most rows are
        return True
    stamp = next((place for place, cell in enumerate(row) if is_stamp(cell)), None)
    return stamp is not None and any(map(is_number, row[:stamp] + row[stamp + 1 :]))
