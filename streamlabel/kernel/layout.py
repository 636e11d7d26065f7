"""The records that the kernel works on.

Snapshots store `KeptState`, `WindowRecord` and its queues' records by the names of their fields. A
field that is new to a snapshot starts at 0 or, if it is a bar's, as absent.
"""

from typing import TYPE_CHECKING, Annotated, Generic, TypeVar

from streamlabel.indicators import KINDS, MAX_INDICATORS
from streamlabel.kernel.runtime.records import Cells, Record
from streamlabel.schema import BAR, BAR_COLUMNS, ENDINGS, QUOTES

#: The most bars that the kernel takes at a time.
TILE = 16384
LEVELS = TILE.bit_length()
#: The farthest that `search` looks ahead bar by bar.
SHORT_REACH = 24
# The padding lets it look past the end. With a page more, the columns do not fall into one set of
# the cache, nor of the table of pages.
COLUMN = TILE + SHORT_REACH + 512

#: Later than any bar or stamp.
NEVER = 2**63 - 1

EWM, AFML, ATR, FIXED, GIVEN = range(5)
SIMPLE, LOG, DIFFERENCE = range(3)
EVERY_BAR, CUSUM, SIGNAL = range(3)
TIE_STOP, TIE_PROFIT, TIE_PATH = range(3)
TOUCH_HIGH_LOW, TOUCH_CLOSE, TOUCH_NOTHING = range(3)
#: A bar's three sets of prices: see `rules/quotes.py`.
OWN, BID, ASK = -1, 0, 1
#: What becomes of a bar that has waited for the next: see `suspects.py`.
UNSUSPECTED, BORNE_OUT, MISPRINTED, REPLACED = range(4)
PROFIT, STOP, TIMEOUT = map(ENDINGS.index, ("profit", "stop", "timeout"))
GAP, IDLE, EMPTY, CROSSED = map(ENDINGS.index, ("gap", "idle", "empty", "crossed"))
MISPRINT, SPLIT, REVISED = map(ENDINGS.index, ("misprint", "split", "revised"))
WARMUP, STILL_OPEN = map(ENDINGS.index, ("warmup", "open"))
RET, RSI, EMA, VOL, RANGE, VOLUME, TIME_OF_DAY = range(len(KINDS))
INDICATOR_FIELDS = tuple(f"indicator_{index}" for index in range(MAX_INDICATORS))

Ints = Annotated[Cells[int], COLUMN]
Floats = Annotated[Cells[float], COLUMN]
Int = TypeVar("Int")
Float = TypeVar("Float")


class RulesRecord(Record):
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
    #: The first and the last stamp that a bar may have.
    earliest: int
    latest: int
    touch: int
    tie: int
    timeout_is_sign: int
    weights: int
    #: No bar after a deadline can touch.
    strict: int
    #: The address of the `Part`s of the sessions, and how many there are.
    parts: int
    part_count: int
    #: They come from a calendar, which knows the days without one.
    knows_holidays: int
    exits_at_close: int
    #: 1 if a bar is stamped at its close: its interval then holds the moment before its stamp.
    stamp_shift: int
    interval: int
    every: int
    #: Some setting makes deadlines, or makes the passing of time matter.
    is_timed: int
    next_open: int
    trail: int
    excursions: int
    #: Windows follow their highest and lowest price, for either of those two.
    follows: int
    late_signal_waits: int
    #: How many of a window's first words these rules keep up.
    window_words: int
    indicator_count: int
    indicator_kinds: Annotated[Cells[int], MAX_INDICATORS]
    indicator_lengths: Annotated[Cells[int], MAX_INDICATORS]
    #: The most bars that one of them looks back.
    look_back: int
    profit: float
    stop: float
    fixed_volatility: float
    alpha: float
    min_volatility: float
    threshold: float
    cusum: float
    cost: float
    misprint: float


class Part(Record):
    """A session, or the part of one on either side of a break: from `open` up to `close`."""

    open: int
    close: int
    session_open: int
    session_close: int


class PriceFields(Record, Generic[Float]):
    """A bar has these three times in a row: its own, the bid's and the ask's."""

    open: Float
    high: Float
    low: Float
    close: Float


class Prices(PriceFields[float]):
    """Of one bar."""


class PriceColumns(PriceFields[Floats]):
    """Of a tile."""


_PRICES_FIRST = dict.fromkeys((*Prices.hints, *QUOTES, *BAR_COLUMNS))
#: A bar's fields in the kernel's order: the integers, then the prices, then the other floats.
BAR_FIELDS = tuple(sorted(_PRICES_FIRST, key=lambda name: BAR[name].is_float))
BAR_WORDS = len(BAR_FIELDS)
BAR_INTEGERS = sum(not BAR[name].is_float for name in BAR_FIELDS)
#: The fields that nearly all bars have, and a bit for each. The kernel looks at the others only
#: if there are some.
USUAL_FIELDS = frozenset({"time", "seq", "open", "high", "low", "close", "volume"})
USUAL_BITS = sum(1 << BAR_FIELDS.index(name) for name in USUAL_FIELDS)
#: Where the bar's own prices start, where its quotes do, and where those end.
FIRST_PRICE, FIRST_QUOTE = map(BAR_FIELDS.index, ("open", QUOTES[0]))
AFTER_QUOTES = FIRST_QUOTE + len(QUOTES)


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
        profit_price: Float
        stop_price: Float
        roll: Float
        final: Float
        after_gap: Float
        possible_split: Float
        after_revision: Float
        cost: Float
        bid_close: Float
        ask_close: Float
    else:
        __annotations__ = {name: Float if BAR[name].is_float else Int for name in BAR_FIELDS}


class BarRecord(BarFields[int, float]):
    """One bar. Or a signal, whose `seq` says which of its symbol's signals it is."""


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
    #: A deadline at or before this stamp ends its window on this bar.
    reached: Ints
    #: How many more windows end on this bar than open on it.
    ending: Ints
    #: The running totals of `weights`.
    share: Floats
    share_rest: Floats
    gain: Floats
    gain_rest: Floats
    #: The extremes of runs of bars, for an indicator.
    run_top: Floats
    run_bottom: Floats
    if not TYPE_CHECKING:
        __annotations__.update(dict.fromkeys(INDICATOR_FIELDS, Floats))


class WindowFields(Record, Generic[Int, Float]):
    #: The entry bar, counted as `KeptState.bars` and as `KeptState.seen` count.
    number: Int
    ordinal: Int
    start: Int
    nth: Int
    side: Int
    #: The vertical barrier, as the number of a bar (of a period, with `every`) and as a stamp.
    last_bar: Int
    last_time: Int
    #: NaN until the next open, if the window enters there.
    entry: Float
    upper: Float
    lower: Float
    volatility: Float
    #: The widths, in volatilities.
    profit: Float
    stop: Float
    #: Its own, or NaN.
    cost: Float
    #: Which of the symbol's signals opened it, from 1; 0 if a bar did. The fields from here on
    #: are kept up only under the settings that need them.
    signal: Int
    signal_time: Int
    #: Barriers that were given as prices, or NaN.
    profit_price: Float
    stop_price: Float
    #: The extremes since entry, and what to multiply the best by, or add to it, to get the stop.
    highest: Float
    lowest: Float
    trail: Float
    #: The totals of `weights` at entry.
    share: Float
    share_rest: Float
    gain: Float
    gain_rest: Float
    if not TYPE_CHECKING:
        __annotations__.update(dict.fromkeys(INDICATOR_FIELDS, Float))


class WindowRecord(WindowFields[int, float]):
    """One open window."""


class Slot(Record):
    """A place among a symbol's open windows. The window's words in use follow it."""

    #: The row of output that it has reserved in this call, or NO_ROW.
    row: int
    #: The tile's bar that ends it, or OPEN.
    at: int
    #: The slot that ends after it.
    next: int
    #: How many of `State.restatements` its window has taken.
    restated: int


class Windows(WindowFields[Ints, Floats]):
    """Up to TILE windows as columns, then what becomes of each."""

    #: The tile's bars that open it, that are its vertical barrier, and that end it.
    opened: Ints
    limit: Ints
    at: Ints
    row: Ints
    #: Kept for it while the windows of the other side are sought.
    aside: Ints
    #: The prices of the bar that ends it.
    opening: Floats
    top: Floats
    bottom: Floats
    close: Floats
    #: While a trailing stop is sought: the worst move against it within the run ahead.
    reversal: Floats
    #: Where its first and last bars stand in the chunk. Those of earlier chunks come before it.
    position: Ints
    end_position: Ints
    #: The position of the bar whose arrival shows it to have ended.
    moment: Ints
    by_deadline: Ints
    # The rest of a label.
    end: Ints
    bars: Ints
    outcome: Ints
    label: Ints
    ambiguous: Ints
    meta: Ints
    gapped: Ints
    known: Ints
    score: Floats
    ret: Floats
    exit: Floats
    uniqueness: Floats
    attribution: Floats
    net: Floats
    mae: Floats
    mfe: Floats


class Node(Record):
    """The nearest barriers among the windows beneath a node of the tree."""

    last_bar: int
    last_time: int
    upper: float
    lower: float


class TrailNode(Record):
    """A node of the tree that follows the prices since each window's entry."""

    #: Prices that every window beneath has seen, and that the children have not been told of.
    highest: float
    lowest: float
    #: The tightest `trail` among the long and among the short windows beneath.
    long_trail: float
    short_trail: float
    #: Their nearest stops, as they now stand.
    lower: float
    upper: float


class Restatement(Record):
    """A split, dividend or roll: earlier prices become `price * factor - shift`."""

    factor: float
    shift: float


class Past(Record):
    """An earlier close (for `afml`) or true range (for `atr`)."""

    time: int
    value: float


class Recent(Record):
    """A bar that indicators still look back to."""

    close: float
    top: float
    bottom: float


class Moments(Record):
    """The running sums of an exponentially weighted deviation."""

    seen: int
    mean: float
    #: The weighted variance, before its correction for bias.
    spread: float
    weight: float
    weight_squares: float


class Running(Record):
    """What one indicator remembers."""

    #: Its value on the latest bar, and how many bars it has taken in.
    value: float
    seen: int
    #: An average of closes or volumes; for the RSI, the last close.
    level: float
    #: The RSI's average gain and loss.
    gain: float
    loss: float
    #: The extremes of a range, and how many bars ago they were.
    top: float
    bottom: float
    top_age: int
    bottom_age: int
    moments: Moments


class Queue(Record):
    """Records of one kind, oldest first: `length` of them from the index `oldest` on."""

    address: int
    capacity: int
    oldest: int
    length: int


class KeptState(BarRecord):
    """What a snapshot keeps of a symbol. It starts with the latest bar, as that was given."""

    #: Bars and signals taken in all.
    seen: int
    signals: int
    #: How many bars have come since the last that counted, which is here. They lay outside the
    #: session, or were misprints.
    outside: int
    counted: BarRecord
    #: The stamp of the last bar before the latest on which a window could open.
    previous_time: int
    #: No bar stamped at or before `clock` is still to come.
    has_clock: int
    clock: int
    #: `sharing_start` windows have the stamp `newest_start`.
    newest_start: int
    sharing_start: int
    #: The bar in `State.suspect` may open windows.
    suspect_opens: int
    #: The latest bar was a misprint, so a hole lies before the next.
    follows_misprint: int
    #: Bars that have counted. It and all that follows start afresh after a pause or a last bar.
    bars: int
    live: int
    #: Two of its bars have shared a stamp; two have been less than a day apart.
    shares_stamps: int
    is_intraday: int
    #: The longest time from one of its bars to the next, or 0.
    longest_step: int
    #: A suspect has counted. No label that ends on or after it was known before `borne_out_at`.
    has_waited: int
    borne_out_at: int
    #: A hole or a night lies before the next bar that counts.
    has_break: int
    #: The stamp of the latest split, dividend or roll, or 0.
    restated_at: int
    #: One more than the ordinal of the latest bar, if its close has since been revised.
    revised: int
    #: The side, if only one, whose entry at that close has stayed as it was.
    unrevised_side: int
    #: A bar with quotes has counted, so longs and shorts are tested on different prices.
    has_quotes: int
    #: Where its latest bar that counted lies.
    part: Part
    #: With `every`: periods finished, and the one in progress, if it has bars.
    periods: int
    period_bars: int
    period_last: int
    period_has_break: int
    period_previous: float
    period_open: float
    period_top: float
    period_bottom: float
    period_volume: float
    #: Volatility after the latest bar, and the estimators' running sums.
    estimate: float
    moments: Moments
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
    slot_bytes: int
    tree: int
    #: The address of the `TrailNode`s, if windows follow prices.
    trail_tree: int
    #: 1 if each of those two is followed by its twin, for the windows that leave at the ask.
    has_ask_trees: int
    capacity: int
    used: int
    past: Queue
    recent: Queue
    running: Queue
    #: Those that some open windows have yet to take, and the address of each node's count of them.
    restatements: Queue
    node_restatements: int
    #: The signals that wait for their bar, and their hash table. They outlast a fresh start.
    waiting: Queue
    copies: int
    copy_capacity: int
    copies_used: int
    #: The one bar, if any, that may be a misprint and waits for the next.
    suspect: Queue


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
    #: The bars have columns beyond time, seq, prices, quotes and volume; they have quotes.
    has_more: int
    has_quotes: int
    #: Every bar has been screened and accepted.
    screened: int
    #: Windows open only at positions from one up to the other.
    open_from: int
    open_until: int
    #: If not 0, volatility starts afresh so many bars before `open_from`. It soon forgets where
    #: it began, which the caller checks by its sums as they stand at both of those positions.
    lead_in: int
    has_skipped: int
    sums_from: Moments
    sums_until: Moments
    #: What to add to a bar's ordinal to get its position.
    to_position: int
    #: The address of the `Output` records, how many there are, and how many rows they have.
    outputs: int
    output_count: int
    capacity: int
    #: Whether they need more than a window's own fields and its outcome; more than a table's
    #: usual columns; and positions.
    wants_returns: int
    wants_extras: int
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
    #: The same for columns of `Bars`, which are copied to the bars' positions.
    bar_outputs: int
    bar_output_count: int
    #: The addresses of columns for each period's volatility, and for the factor and the shift by
    #: which a bar has restated earlier prices.
    period_estimates: int
    factors: int
    shifts: int
    #: Those of columns of bytes, which get a 1 for each suspect, for each misprint, and for each
    #: bar after a long pause. A misprint must not have come in an earlier call.
    suspects: int
    misprints: int
    long_pauses: int
    #: The address of the signals of all symbols, and of where each symbol's start.
    signals: int
    signal_bounds: int
    #: No bar of the call may open windows; whether those at hand may.
    opens_nothing: int
    opens: int
    #: Windows that are open at a symbol's end get a row too.
    lists_open: int
    #: Those rows will be read for their prices, and not only counted.
    shows_open: int
    #: A signal opens a window even if these rules give it the terms of another.
    keeps_repeats: int
    #: Nothing will look at the windows that this tile leaves open.
    is_last_tile: int
    #: 1 while the kernel is still at work on a bar that `State.seen` counts already.
    is_after_bar: int
    #: The address of the addresses of the `Setup`s that run in step with this job, and how many.
    variants: int
    variant_count: int
    #: It is one of them, and need not work out again what the tile's bars alone decide.
    is_variant: int
    #: How many bars have counted, how many of those had to wait, and how many are left waiting.
    counted: int
    waited: int
    left_waiting: int
    #: The address of the count of open windows over all symbols.
    tally: int
    #: Python has more to do than pass a bar on: see `one_bar.step`.
    careful: int


class Setup(Record):
    """What to do. A variant has no more than this."""

    job: Job
    rules: RulesRecord
    #: The fields of a bar or signal that are not arguments of the call.
    given: BarRecord
    spare: State


class Runs(Record):
    """The tables that the searches skip through, with a column for each level."""

    #: The extremes of the runs of 1, 2, 4, ... bars.
    highest: Annotated[Cells[float], LEVELS * COLUMN]
    lowest: Annotated[Cells[float], LEVELS * COLUMN]
    #: For trailing stops: each run's deepest fall from a high; then its steepest rise from a low.
    reversals: Annotated[Cells[float], 2 * LEVELS * COLUMN]


class Work(Setup):
    """All that one thread needs. Only the pages that it touches take up memory."""

    #: How many levels of each pair of tables hold for this tile, on the bid and on the ask.
    levels: Annotated[Cells[int], 2]
    trail_levels: Annotated[Cells[int], 2]
    #: Another version of the bar in `given`.
    revision: BarRecord
    #: While the tile is a suspect: what becomes of it, and the next bar, which has shown that.
    fate: int
    deciding: BarRecord
    deciding_ordinal: int
    bars: Bars
    #: In its first cells, the symbol's latest bar, for what happens between two bars.
    latest: Bars
    #: The windows that the tile opens, and those of earlier tiles that it ends.
    fresh: Windows
    ended: Windows
    bid_runs: Runs
    ask_runs: Runs
    #: For a symbol with quotes: the tile's closes, and its prices that can touch, on each.
    bid: Bars
    ask: Bars


#: How many words every window uses, and how many come before the indicators.
CORE_WORDS = WindowRecord.word("signal")
FULL_WORDS = WindowRecord.word(INDICATOR_FIELDS[0])
