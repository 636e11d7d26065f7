"""The records that the kernel works on. Every field is an 8-byte word.

A change to `KEPT_STATE`, `WINDOW` or `PAST` changes the snapshot format: see `snapshot`.
"""

from typing import Any

import numpy as np

from streamlabel.schema import CensorReason

#: The most bars that the kernel takes at a time.
TILE = 16384
LEVELS = TILE.bit_length()
#: The farthest that `search` looks ahead bar by bar.
SHORT_REACH = 24
# The padding lets it look past the end, and keeps the columns from falling into one cache set.
COLUMN = TILE + SHORT_REACH

#: An absent integer. Absent floats are NaN.
MISSING = -(2**63)
NEVER = 2**63 - 1

EWM, AFML, ATR, FIXED = range(4)
SIMPLE, LOG, DIFFERENCE = range(3)
EVERY_BAR, CUSUM, SIGNAL = range(3)
#: The last two are censored windows, which share the labels' way out of the kernel.
PROFIT, STOP, TIMEOUT, GAP, IDLE = range(5)
CENSOR_REASONS: dict[int, CensorReason] = {GAP: "gap", IDLE: "idle"}


def _words(integers: str = "", floats: str = "") -> list[tuple[Any, ...]]:
    return [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]


def _columns(fields: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return [(name, kind, (COLUMN,)) for name, kind in fields]


def _record(fields: list[tuple[Any, ...]]) -> np.dtype[np.void]:
    return np.dtype(fields, align=True)


#: A `Config`. Durations are in the unit of the stamps; a horizon or `idle_from` of 0 is off.
RULES = _record(
    _words(
        "estimator returns events horizon_bars horizon_time warmup atr_window day idle_from "
        "close_only tie_is_profit timeout_is_sign weights",
        "profit stop fixed alpha min_volatility threshold cusum cost",
    )
)

# The columns of a chunk. The last four are a signal's own widths and horizon: all or none.
_BAR = [
    *_words("time seq", "close open high low volume split dividend side profit stop"),
    *_words("horizon_bars horizon_time"),
]
OHLCV = tuple(name for name, _ in _BAR)
BAR_WORDS = len(_BAR)
FIRST_FLOAT, AFTER_FLOATS = OHLCV.index("close"), OHLCV.index("horizon_bars")

#: Up to TILE bars as given, then what the kernel derives from each. `first`, `top` and `bottom`
#: are the open, high and low that can touch a barrier. The totals are those of `weights`.
BARS = _record(
    _columns(_BAR)
    + _columns(_words("ending", "before first top bottom change volatility"))
    + _columns(_words(floats="share share_rest gain gain_rest"))
)

# `number` counts the symbol's bars; `last_bar` and `last_time` are the vertical barrier.
_KEPT_WINDOW = _words(
    "number start nth side last_bar last_time",
    "entry upper lower volatility profit stop share share_rest gain gain_rest",
)
WINDOW = _record(_KEPT_WINDOW)
WINDOW_WORDS = len(_KEPT_WINDOW)
WINDOW_BYTES = WINDOW.itemsize

#: A window in a book: its reserved `row` of output, the bar `at` which it ends within the tile
#: (-1 while open), and the `next` slot that ends after it.
SLOT = _record(_KEPT_WINDOW + _words("row at next"))
SLOT_BYTES = SLOT.itemsize

#: The nearest barriers among the windows beneath a node of a book's tree.
NODE = _record(_words("last_bar last_time", "upper lower"))
NODE_BYTES = NODE.itemsize

#: Up to TILE windows as columns, then what `settle` adds. `opened` and `at` index the tile.
WINDOWS = _record(
    _columns(_KEPT_WINDOW)
    + _columns(_words("opened limit at row", "given_side first top bottom close"))
    + _columns(_words("end bars outcome label ambiguous meta gapped position"))
    + _columns(_words(floats="score ret exit uniqueness attribution"))
)

#: An earlier close (for `afml`) or true range (for `atr`).
PAST = _record(_words("time", "value"))
PAST_BYTES = PAST.itemsize

# The latest bar as it was given comes first. `sharing_start` windows have the stamp `newest_start`.
_KEPT_STATE = _BAR + _words(
    "bars newest_start sharing_start returns_seen live remembered",
    "volatility mean spread weight weight_squares range_sum range_rest rise fall "
    "share share_rest gain gain_rest",
)
KEPT_STATE = _record(_KEPT_STATE)
KEPT_STATE_BYTES = KEPT_STATE.itemsize

#: One symbol, with the memory that it owns. All zeros is a symbol that has seen nothing.
STATE = _record(_KEPT_STATE + _words("slots tree capacity used past past_capacity oldest"))
STATE_WORDS = STATE.itemsize // 8

#: Rows of `output_table`: a column of WINDOWS, then the address, stride and size of its copy.
MAX_OUTPUTS = 24

#: A call's arguments and results. `sources` holds the address of each bar column, or 0, and
#: `order` that of the rows to take from them. Windows open only at positions in the given range.
#: `tally` is the address of a count of open windows, or 0.
JOB = _record(
    [
        *_words("rows tally censored capacity order outputs open_from open_until"),
        *_words("first_number position wants_returns screened opened symbol"),
        ("sources", "i8", (BAR_WORDS,)),
        ("output_table", "i8", (MAX_OUTPUTS, 4)),
    ]
)

#: All that one thread needs. Only the pages that it touches take up memory.
WORK = _record(
    [
        ("job", JOB),
        ("rules", RULES),
        ("spare", STATE),
        ("bars", BARS),
        ("fresh", WINDOWS),
        ("ended", WINDOWS),
        ("highest", "f8", (LEVELS, COLUMN)),
        ("lowest", "f8", (LEVELS, COLUMN)),
    ]
)
