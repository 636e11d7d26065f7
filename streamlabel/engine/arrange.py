"""Decides the order of a table's rows, and which of them count. Nothing else does."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import checks
from streamlabel.engine.chunk import Chunk, screen
from streamlabel.engine.columns import BarColumns, Column, bar_dtype, mean_prices, nanoseconds
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import BarError, ConfigError, InputError
from streamlabel.kernel import many_bars
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.names import OHLCV, PRICES
from streamlabel.schema import HOLE_FLAGS, MISSING, QUOTES
from streamlabel.times import DAY, MAX_STAMP, SECOND, format_stamp

#: Where rows that differ, share a stamp and have no `seq` count as consecutive bars.
Sharing = Literal["within", "across", "never"]
_SHARING = {"within": many_bars.WITHIN, "across": many_bars.WITHIN | many_bars.ACROSS, "never": 0}
_ANY_RULES = Config(returns="difference")


def in_nanoseconds(bars: BarColumns) -> BarColumns:
    if bars.tick == 1:
        return bars
    time = nanoseconds(bars.fields["time"], bars.tick)
    return replace(bars, fields={**bars.fields, "time": time}, tick=1)


def group(bars: BarColumns) -> Chunk:
    """The rows by symbol, and otherwise as they stand."""
    # The kernel trusts the types, lengths and codes that it is given.
    columns = {
        name: np.ascontiguousarray(values, bar_dtype(name)) for name, values in bars.fields.items()
    }
    size = len(bars)
    symbols = len(bars.symbols)
    if any(values.shape != (size,) for values in columns.values()):
        raise InputError("the columns of the bars differ in length")
    if bars.codes is None or (symbols == 1 and len(bars.codes) == size):
        return Chunk(columns, np.arange(symbols + 1) * (size // max(symbols, 1)))
    codes = bars.codes
    if len(codes) != size or (size and not 0 <= codes.min() <= codes.max() < symbols):
        raise InputError("a row has no symbol")
    return Chunk(columns, *_sort_keys(codes, symbols))


def _sort_keys(keys: Column, limit: int) -> tuple[Column, Column | None]:
    """Where each key starts, and the order that sorts them, if they need it."""
    keys = np.ascontiguousarray(keys, np.int64)
    bounds = np.zeros(limit + 1, np.int64)
    if many_bars.count_keys(address_of(keys), len(keys), address_of(bounds), limit):
        return bounds, None
    order = np.empty(len(keys), np.int64)
    free = bounds.copy()
    many_bars.place_keys(address_of(keys), len(keys), address_of(free), limit, address_of(order))
    return bounds, order


def counting_order(keys: Column, limit: int) -> Column:
    """A stable argsort, in linear time, of keys from 0 up to `limit`."""
    _, order = _sort_keys(keys, limit)
    return np.arange(len(keys)) if order is None else order


def tidy(chunk: Chunk) -> Chunk:
    """Without the rows that have no close, and with each symbol's rows in order of time."""
    columns = chunk.columns
    absent = np.isnan(mean_prices(columns, "close"))
    if absent.any():
        acts = (np.abs(columns.get("split", 1) - 1) > 0) | (columns.get("dividend", 0) > 0)
        for name in ("roll", "final", *HOLE_FLAGS):
            acts |= np.abs(columns.get(name, 0)) > 0
        if (lost := absent & acts).any():
            raise InputError(
                f"row {lost.argmax()} has a split or dividend, or another event, but no close: "
                "move it to the symbol's next bar"
            )
        chunk = chunk.keep(~(absent if chunk.order is None else absent[chunk.order]))

    time = chunk.in_order("time")
    if (time == MISSING).any():
        raise InputError(f"row {chunk.rows(np.argmin(time, keepdims=True))[0]} has no time")
    keys = [time]
    falls = time[1:] < time[:-1]
    if "seq" in columns:
        seq = chunk.in_order("seq")
        keys.insert(0, seq)
        falls |= (time[1:] == time[:-1]) & (seq[1:] < seq[:-1])
    if not chunk.within_symbols(falls).any():
        return chunk

    rises = time[1:] > time[:-1]
    positions = np.arange(chunk.size)
    for symbol in np.unique(chunk.symbols_at(np.flatnonzero(falls))).tolist():
        first, last = chunk.bounds[symbol : symbol + 2]
        own = positions[first:last]
        if not rises[first : last - 1].any():  # newest first, so within a stamp as well
            own = own[::-1]
        positions[first:last] = own[np.lexsort([key[own] for key in keys])]
    return replace(chunk, order=chunk.rows(positions))


def judge(
    rules: bytes,
    chunk: Chunk,
    states: Column | None,
    sharing: Sharing,
    tick: int = 1,
    prices: dict[str, Column] | None = None,
) -> Column:
    """The verdict on the bar at each position. `prices` are the real ones, if it has stand-ins."""
    if sharing not in _SHARING:
        raise ConfigError(f"repeated_stamps: must be one of {', '.join(_SHARING)}")
    allowed = np.full(chunk.symbols, _SHARING[sharing], np.int8)
    verdicts = screen(rules, chunk, states, allowed)
    if not verdicts.any() or not len(shared := np.flatnonzero(verdicts == admission.SHARES_STAMP)):
        return verdicts
    prices = prices or chunk.columns
    if "open" in prices:  # a renko brick opens where the last one closed, and no revision does
        before, rows = chunk.rows((shared - 1).clip(0)), chunk.rows(shared)
        opening = prices["open"][rows]
        if ((opening == prices["close"][before]) & (opening != prices["open"][before])).all():
            return verdicts
    time = chunk.in_order("time")
    # A short chunk of dollar bars may well fall within one busy second.
    _refuse_if_most_stamps_repeat(chunk, verdicts, fewest=3 if states is None else 50)
    for symbol in np.unique(chunk.symbols_at(shared)).tolist():
        first, last = chunk.bounds[symbol : symbol + 2]
        if _is_on_grid(time[first:last], tick):
            allowed[symbol] = 0
    return verdicts if allowed.all() else screen(rules, chunk, states, allowed)


def _is_on_grid(time: Column, tick: int) -> bool:
    """Whether these are the stamps of time bars: in whole minutes, or at a regular step."""
    steps = np.diff(time)
    if not len(steps := steps[steps > 0]):
        return bool(time[0] != 0 and time[0] % (DAY // tick) == 0)
    regular = int((steps == steps.min()).sum()) if steps.min() >= SECOND / tick else 0
    return 2 * regular >= max(len(steps), 20) or not (steps % (60 * SECOND // tick)).any()


def _refuse_if_most_stamps_repeat(chunk: Chunk, verdicts: Column, fewest: int) -> None:
    """Dollar bars share a stamp now and then. Trades and mixed symbols do so all the time."""
    shared = verdicts[verdicts < admission.REPEAT] == admission.SHARES_STAMP
    extra_rows = np.count_nonzero(shared)
    repeated_stamps = np.count_nonzero(shared[1:] & ~shared[:-1])
    if extra_rows >= fewest and 2 * repeated_stamps > len(shared) - extra_rows:
        raise InputError(
            "most stamps repeat. If the rows are of several symbols, add a symbol column; "
            "if they are trades, aggregate the ticks into bars first; "
            "if they really are consecutive bars, number them in a seq column"
        )


def admit(
    rules: bytes,
    bars: BarColumns,
    states: Column | None = None,
    sharing: Sharing = "within",
    refused: list[BarError] | None = None,
    sort: bool = True,
) -> Chunk:
    """The bars that count, in order. A bad one raises BarError, or is added to `refused`."""
    chunk = group(bars)
    verdicts = screen(rules, chunk, states, np.zeros(chunk.symbols, np.int8))
    if not verdicts.any():
        return chunk
    if sort:
        chunk = tidy(chunk)
    verdicts = judge(rules, chunk, states, sharing, bars.tick)
    positions = np.flatnonzero(verdicts > admission.REPEAT)
    for position in positions[np.argsort(chunk.rows(positions))]:
        error = _refusal(bars, chunk, position, verdicts[position])
        if refused is None:
            raise error
        refused.append(error)
    counts = verdicts < admission.REPEAT
    return chunk if counts.all() else chunk.keep(counts)


class Repeats(NamedTuple):
    """What becomes of the rows that have the symbol and stamp of another."""

    #: The rows that equal the one before, and those that a later version of their bar replaces.
    repeated: Column
    revised: Column
    #: How many rows are bars of their own, though they have the stamp of the one before.
    sharing: int = 0
    #: For the first two rows that can be neither one bar nor two.
    error: InputError | None = None


def find_repeats(bars: BarColumns, sharing: Sharing = "within") -> Repeats:
    """Whatever the rules make of the prices. A chunk's rows are held only against each other."""
    chunk = tidy(group(bars))
    nothing = np.empty(0, np.int64)
    if not _have_the_stamp_before(chunk).any():
        return Repeats(nothing, nothing)
    # Whether a price is fit depends on the rules, so a number for each distinct row stands in.
    stand_in = {name: own for name, own in chunk.columns.items() if name in ("time", "seq")}
    numbers = _number_alike(chunk)
    rules = encode_rules(_ANY_RULES, bars.tick)
    judged = replace(chunk, columns={**stand_in, "close": numbers})
    verdicts = screen(rules, judged, None, np.full(chunk.symbols, many_bars.WITHIN, np.int8))
    repeated = chunk.rows(np.flatnonzero(verdicts == admission.REPEAT))
    judged = judged.keep(verdicts != admission.REPEAT)

    error = None
    try:
        verdicts = judge(rules, judged, None, sharing, bars.tick, chunk.columns)
        later = np.flatnonzero(verdicts == admission.CONFLICT)
    except InputError as crowded:
        error = crowded
        later = np.flatnonzero(_have_the_stamp_before(judged))
    old, new = judged.rows(later - 1), judged.rows(later)
    replaces = _revises(chunk.columns, old, new)
    if error is None and chunk.columns.keys().isdisjoint(PRICES[:3]):
        # Closes alone show no growth, but only a symbol's last bar can have been forming.
        symbols = judged.symbols_at(later)
        time, starts, ends = judged.in_order("time"), judged.bounds[:-1], judged.bounds[1:] - 1
        replaces |= (later == ends[symbols]) & (time[later] > time[starts[symbols]])
    if sharing == "never":  # the rows may have no order, so only a bar's growth shows the later
        sizes = [own for name, own in chunk.columns.items() if name in ("high", "low", "volume")]
        replaces &= ~np.all([_equal(own[old], own[new]) for own in sizes], axis=0)
    revised = np.flatnonzero(np.isin(numbers, numbers[old[replaces]]))
    if replaces.all():
        shared = _have_the_stamp_before(judged).sum() - len(later)
        return Repeats(np.setdiff1d(repeated, revised), revised, int(shared))
    if error is None:
        error = _refusal(bars, judged, later[replaces.argmin()], admission.CONFLICT)
    else:  # trades may look like each other's revisions
        revised = nothing
    return Repeats(repeated, revised, 0, error)


def _have_the_stamp_before(chunk: Chunk) -> Column:
    """By position. A higher `seq` makes a bar another one."""
    time = chunk.in_order("time")
    tied = time[1:] == time[:-1]
    if "seq" in chunk.columns:
        seq = chunk.in_order("seq")
        tied &= (seq[1:] == seq[:-1]) | (seq[1:] == MISSING) | (seq[:-1] == MISSING)
    return np.append(False, chunk.within_symbols(tied))[: chunk.size]


def _number_alike(chunk: Chunk) -> Column:
    """By row, a number from 1 that is the same only for neighbours that agree in every field."""
    tied = np.flatnonzero(_have_the_stamp_before(chunk))
    earlier, later = chunk.rows(tied - 1), chunk.rows(tied)
    differs = np.ones(chunk.size, bool)
    compared = (values for name, values in chunk.columns.items() if name != "seq")
    differs[tied] = ~np.all([_equal(own[earlier], own[later]) for own in compared], axis=0)
    numbers = np.zeros(len(chunk.columns["time"]))
    numbers[chunk.rows(np.arange(chunk.size))] = differs.cumsum()
    return numbers


def _equal(one: Column, other: Column) -> Column:
    return np.asarray((one == other) | ((one != one) & (other != other)))


def _revises(columns: dict[str, Column], earlier: Column, later: Column) -> Column:
    """Whether each later row is the earlier one's bar, as it went on to be or with new volume."""
    absent = np.full(len(later), np.nan)
    old, new = (
        {name: columns[name][rows] if name in columns else absent for name in (*OHLCV, *QUOTES)}
        for rows in (earlier, later)
    )
    same_prices = np.all([_equal(old[name], new[name]) for name in (*PRICES, *QUOTES)], axis=0)
    grown = (new["open"] == old["open"]) & (new["high"] >= old["high"]) & (new["low"] <= old["low"])
    grown &= ~(new["volume"] < old["volume"])
    return np.where(same_prices, ~_equal(old["volume"], new["volume"]), grown)


def _refusal(bars: BarColumns, chunk: Chunk, position: Column, verdict: int) -> BarError:
    row = int(chunk.rows(position))
    count = int(chunk.columns["time"][row])
    stamp = count * bars.tick
    # Small numbers are more likely a table's own row numbers than moments of 1970.
    is_date = DAY <= abs(stamp) <= MAX_STAMP
    when = format_stamp(stamp) if is_date else str(count)
    error = checks.refusal(verdict, bars.symbols[int(chunk.symbols_at(position))], when)
    error.row = row
    return error
