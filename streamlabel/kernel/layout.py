"""The records that the kernel works on.

Snapshots store `KeptState`, `Window` and `Past` by the names of their fields. A field that is new
to a snapshot starts at 0 or, if it is a bar's, as absent.
"""

from typing import TYPE_CHECKING, Annotated, Generic, TypeVar

from streamlabel.kernel.runtime.records import Cells, Record
from streamlabel.schema import BAR, BAR_COLUMNS, ENDINGS

#: The most bars that the kernel takes at a time.
TILE = 16384
LEVELS = TILE.bit_length()
#: The farthest that `search` looks ahead bar by bar.
SHORT_REACH = 24
# The padding lets it look past the end, and keeps the columns from falling into one cache set.
COLUMN = TILE + SHORT_REACH

#: Later than any bar or stamp.
NEVER = 2**63 - 1

EWM, AFML, ATR, FIXED, GIVEN = range(5)
SIMPLE, LOG, DIFFERENCE = range(3)
EVERY_BAR, CUSUM, SIGNAL = range(3)
PROFIT, STOP, TIMEOUT, GAP, IDLE = map(ENDINGS.index, ("profit", "stop", "timeout", "gap", "idle"))

Ints = Annotated[Cells[int], COLUMN]
Floats = Annotated[Cells[float], COLUMN]
Int = TypeVar("Int")
Float = TypeVar("Float")


class Rules(Record):
    """A `Config`. Durations are in the unit of the stamps, and a setting of 0 is off."""

    estimator: int
    returns: int
    events: int
    #: Bars, or a duration below zero.
    horizon: int
    warmup: int
    atr_window: int
    day: int
    #: The shortest pause that is beyond `max_idle`.
    idle_from: int
    close_only: int
    tie_is_profit: int
    timeout_is_sign: int
    weights: int
    profit: float
    stop: float
    fixed_volatility: float
    alpha: float
    min_volatility: float
    threshold: float
    cusum: float
    cost: float


#: A bar's fields in the kernel's order: the integers, then the floats.
BAR_FIELDS = tuple(sorted(BAR_COLUMNS, key=lambda name: BAR[name].is_float))
BAR_WORDS = len(BAR_FIELDS)
BAR_INTEGERS = sum(not BAR[name].is_float for name in BAR_FIELDS)


class BarFields(Record, Generic[Int, Float]):
    """A bar as it was given."""

    if TYPE_CHECKING:  # those that the kernel reads by name
        time: Int
        seq: Int
        horizon: Int
        close: Float
        open: Float
        high: Float
        low: Float
        volume: Float
        split: Float
        dividend: Float
        volatility: Float
        side: Float
        profit: Float
        stop: Float
    else:
        __annotations__ = {name: Float if BAR[name].is_float else Int for name in BAR_FIELDS}


class Bar(BarFields[int, float]):
    """One bar."""


class Bars(BarFields[Ints, Floats]):
    """Up to TILE bars as given, then what the kernel derives from each."""

    #: The close before.
    previous: Floats
    #: The open, high and low that can touch a barrier.
    opening: Floats
    top: Floats
    bottom: Floats
    #: The return since the close before.
    change: Floats
    #: Volatility, with this bar in it.
    estimate: Floats
    #: How many more windows end on this bar than open on it.
    ending: Ints
    #: The running totals of `weights`.
    share: Floats
    share_rest: Floats
    gain: Floats
    gain_rest: Floats


class WindowFields(Record, Generic[Int, Float]):
    #: The entry bar, counted as `KeptState.bars` and as `KeptState.seen` count.
    number: Int
    ordinal: Int
    start: Int
    nth: Int
    side: Int
    #: The vertical barrier, as a bar's number and as a stamp.
    last_bar: Int
    last_time: Int
    entry: Float
    upper: Float
    lower: Float
    volatility: Float
    #: The widths, in volatilities.
    profit: Float
    stop: Float
    #: Which of the symbol's signals opened it, from 1; 0 if a bar did. The fields from here on
    #: are kept up only under the settings that need them.
    signal: Int
    #: The totals of `weights` at entry.
    share: Float
    share_rest: Float
    gain: Float
    gain_rest: Float


class Window(WindowFields[int, float]):
    """One open window."""


class Slot(Window):
    """A window among a symbol's open windows."""

    #: The row of output that it has reserved in this call, or NO_ROW.
    row: int
    #: The tile's bar that ends it, or OPEN.
    at: int
    #: The slot that ends after it.
    next: int


class Windows(WindowFields[Ints, Floats]):
    """Up to TILE windows as columns, then what becomes of each."""

    #: The tile's bars that open it, that are its vertical barrier, and that end it.
    opened: Ints
    limit: Ints
    at: Ints
    row: Ints
    #: The prices of the bar that ends it.
    opening: Floats
    top: Floats
    bottom: Floats
    close: Floats
    #: Where its first and last bars stand in the chunk. Those of earlier chunks come before it.
    position: Ints
    end_position: Ints
    # The rest of a label.
    end: Ints
    bars: Ints
    outcome: Ints
    label: Ints
    ambiguous: Ints
    meta: Ints
    gapped: Ints
    score: Floats
    ret: Floats
    exit: Floats
    uniqueness: Floats
    attribution: Floats


class Node(Record):
    """The nearest barriers among the windows beneath a node of the tree."""

    last_bar: int
    last_time: int
    upper: float
    lower: float


class Past(Record):
    """An earlier close (for `afml`) or true range (for `atr`)."""

    time: int
    value: float


class KeptState(Bar):
    """What a snapshot keeps of a symbol. It starts with the latest bar, as that was given."""

    #: Bars taken in all, and since the symbol last started afresh.
    seen: int
    signals: int
    bars: int
    #: `sharing_start` windows have the stamp `newest_start`.
    newest_start: int
    sharing_start: int
    #: How many windows are open, and how many `Past` values are remembered.
    live: int
    remembered: int
    #: Volatility after the latest bar, and the estimators' running sums.
    estimate: float
    returns_seen: int
    mean: float
    spread: float
    weight: float
    weight_squares: float
    range_sum: float
    range_rest: float
    #: The CUSUM filter's sums.
    rise: float
    fall: float
    #: The running totals of `weights`.
    share: float
    share_rest: float
    gain: float
    gain_rest: float


class State(KeptState):
    """One symbol, with the memory that it owns. All zeros is a symbol that has seen nothing."""

    slots: int
    tree: int
    capacity: int
    used: int
    past: int
    past_capacity: int
    oldest: int


class Output(Record):
    """Where one column of `Windows` is copied to."""

    column: int
    address: int
    #: Bytes from one row to the next, and in one value.
    stride: int
    size: int


class Job(Record):
    """A call's arguments and results. An address of 0 stands for none."""

    #: The address of each of the bar's columns, how long they are, and the rows to take from them.
    sources: Annotated[Cells[int], BAR_WORDS]
    source_rows: int
    order: int
    #: How many of each column's first cells in `Work.bars` are known to be absent.
    absent: Annotated[Cells[int], BAR_WORDS]
    #: The bars have columns beyond time, seq, prices and volume.
    has_more: int
    #: Every bar has been screened and accepted.
    screened: int
    #: Windows open only at positions from one up to the other.
    open_from: int
    open_until: int
    #: What to add to a bar's ordinal to get its position.
    to_position: int
    #: The address of the `Output` records, how many there are, and how many rows they have.
    outputs: int
    output_count: int
    capacity: int
    #: Whether they need more than a window's own fields and its outcome, and need positions.
    wants_returns: int
    wants_positions: int
    #: Rows written or reserved, how many of them are censored, and how many are reserved.
    rows: int
    censored: int
    reserved: int
    #: How many windows this call has opened and left open, and where to list their positions.
    left_open: int
    left_open_positions: int
    #: The symbol of the latest single bar or signal.
    symbol: int
    #: A bit for each field of a `Label` that has a value under these rules.
    shown: int
    #: The address of the count of open windows over all symbols.
    tally: int
    #: Python has more to do than pass a bar on: see `one_bar.step`.
    careful: int


class Work(Record):
    """All that one thread needs. Only the pages that it touches take up memory."""

    job: Job
    rules: Rules
    #: The fields of a bar or signal that are not arguments of the call.
    given: Bar
    spare: State
    bars: Bars
    #: The windows that the tile opens, and those of earlier tiles that it ends.
    fresh: Windows
    ended: Windows
    #: A column for each level: the extremes of the runs of 1, 2, 4, ... bars.
    highest: Annotated[Cells[float], LEVELS * COLUMN]
    lowest: Annotated[Cells[float], LEVELS * COLUMN]


WINDOW_WORDS = Window.words()
#: How many of them every window uses.
CORE_WORDS = Window.word("signal")
