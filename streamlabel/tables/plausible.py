"""Whether a column can be the field that it is named after, by the `Values` in the schema.

A column "split" may number the folds of a cross-validation, and "side" may be anything at all.
"""

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.schema import BAR, HOLE_FLAGS, LABEL, Values
from streamlabel.times import DAY

#: Fewer impossible values than this are bad bars, and say nothing of the column.
_MANY = 6
#: No symbol has `_MANY` splits, dividends or the like within both of these. Weekly ones pass.
_CROWDED_BARS = 15
_CROWDED_NANOSECONDS = 30 * DAY


#: The fields of which the schema says what they can hold.
CHECKED = frozenset(name for name, field in BAR.items() if field.values != Values())


def advice(field: str) -> str:
    if field in LABEL:  # a feature cannot have the name of a label's column
        return (
            f"If it is something else, rename it or leave it out by --map {field}= "
            f"(fields={{{field!r}: None}} in Python)"
        )
    return (
        f"If it is something else, name it in --features or leave it out by --map {field}= "
        f"(features=[...] or fields={{{field!r}: None}} in Python)"
    )


def objection(
    field: str, column: Column, codes: Column | None, time: Column, tick: int, *, strict: bool
) -> str | None:
    """Why these numbers are plainly not this field, as words that follow "it", or else None.

    `codes` has each row's symbol, unless there is only one. `time` counts `tick` nanoseconds.
    With `strict`, a single impossible value is enough.
    """
    values = BAR[field].values
    faults = _impossible(values, column)
    if faults.any():
        impossible = np.flatnonzero(faults)
        many = len(impossible) >= max(_MANY, np.count_nonzero(~np.isnan(column)) / 5)
        if strict or many:
            return f"holds values such as {column[impossible[0]]:g}"
    return crowding(field, column, codes, time, tick)


def crowding(
    field: str, column: Column, codes: Column | None, time: Column, tick: int
) -> str | None:
    """The objection to a field that is an event, such as a split, on bar after bar."""
    values = BAR[field].values
    # Holes may well come one after another.
    if (
        values.neutral
        and field not in HOLE_FLAGS
        and _crowded(events(values, column), codes, time, tick)
    ):
        return f"has a {field} on bar after bar (if so, confirm it by --map {field}=COLUMN)"
    return None


def events(values: Values, column: Column) -> Column:
    """The rows at which something happened."""
    happened = ~np.isnan(column)
    for neutral in values.neutral:
        happened &= column != neutral
    return np.flatnonzero(happened)


def with_one_neutral(field: str, column: Column) -> Column:
    """Vendors write no split as 0 or as 1. The engine takes the first of the field's neutrals.

    Likewise an empty side is no bet.
    """
    neutrals = BAR[field].values.neutral
    blank = BAR[field].values.blank
    if blank is not None and np.isnan(column).any():
        column = np.where(np.isnan(column), blank, column)
    for other in neutrals[1:]:
        if (column == other).any():
            column = np.where(column == other, neutrals[0], column)
    return column


def _impossible(values: Values, column: Column) -> Column:
    impossible: Column = column < values.least
    if values.only:
        impossible = ~np.isnan(column)
        for value in values.only:
            impossible &= column != value
    return impossible


def _crowded(rows: Column, codes: Column | None, time: Column, tick: int) -> bool:
    if len(rows) < _MANY:
        return False
    if codes is None:
        codes = np.zeros(len(time), np.int8)
    rows = rows[np.lexsort((time[rows], codes[rows]))]
    # A row that is given twice counts once.
    rows = rows[_is_new(time[rows], codes[rows])]
    first = rows[: 1 - _MANY]
    last = rows[_MANY - 1 :]
    soon = time[last] - time[first] < _CROWDED_NANOSECONDS // tick
    soon &= codes[first] == codes[last]
    if not soon.any():
        return False
    # Only now is it worth numbering all the bars.
    order = np.lexsort((time, codes))
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(_is_new(time[order], codes[order]))
    return bool((soon & (number[last] - number[first] <= _CROWDED_BARS)).any())


def _is_new(time: Column, codes: Column) -> Column:
    return np.append(True, (time[1:] != time[:-1]) | (codes[1:] != codes[:-1]))
