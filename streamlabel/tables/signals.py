"""A table of signals, read as a table of bars is."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel import names
from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns
from streamlabel.errors import InputError, SignalError
from streamlabel.schema import BARRIER_PRICES, MISSING, TERMS
from streamlabel.tables import cleaning, hours, shapes
from streamlabel.tables.frames import Frame, as_frame
from streamlabel.tables.resolver import Naming
from streamlabel.tables.stamps import find_times
from streamlabel.tables.table import Table
from streamlabel.tables.text import refuse_nested

#: Other backtesters' names. Some mean prices by them and some fractions, so they are not read.
_LOOKALIKES = {
    "stop": ("stoploss", "sl", "slprice", "stoplossprice"),
    "profit": ("takeprofit", "tp", "tpprice", "takeprofitprice", "targetprice", "profittarget"),
}

log = logging.getLogger("streamlabel")


def read_signals(signals: Any) -> Table:
    """From a frame, or a Series of sides. Columns that are no field become features.

    A table that names no symbol has none. Raises SignalError.
    """
    if isinstance(signals, pd.Series):
        signals = signals.to_frame("side")
    if isinstance(signals, str | os.PathLike):
        raise SignalError("signals: they must be a table. Read a file with read_signals")
    if isinstance(signals, pd.Index | np.ndarray | list):
        raise SignalError("signals: they need times and sides, as in pd.Series(1, index=times)")
    try:
        return _read(signals)
    except InputError as error:
        raise SignalError(f"signals: {error}") from None


def _read(signals: Any) -> Table:
    frame = as_frame(signals)
    index, symbols = shapes.split_index(frame.index)
    times = find_times(frame, index)
    if times.untimed and frame.height and not frame.index.name:
        raise InputError(f"there is no time among {names.listed(frame.labels)}")
    places, features = locate_signal_fields(frame, times.place)
    for place in places.values():
        refuse_nested(frame.labels[place], frame.column(place))
    if "symbol" in places:
        symbols = frame.column(places.pop("symbol"))
    table = shapes.long_table(times, symbols, None)
    if (untimed := table.time == MISSING).any():
        raise InputError(f"row {untimed.argmax()} has no time")
    if symbols is None:
        table.symbols = []
    table.library = frame.library
    for place in features:
        column = frame.column(place)
        table.features[frame.labels[place]] = getattr(column, "array", column)
    table.read_fields({field: frame.column(place) for field, place in places.items()})
    return table


def locate_signal_fields(frame: Frame, time: int | None) -> tuple[dict[str, int], list[int]]:
    """The places of the symbol and the terms, and of the features. Raises InputError."""
    words = {place: word for place, word in enumerate(frame.words) if place != time}
    return find_signal_fields(frame.labels, words)


def find_signal_fields(
    labels: Sequence[Any], words: Mapping[int, str]
) -> tuple[dict[str, int], list[int]]:
    """The same among the columns that have these plain `words`."""
    places = {}
    for field in ("symbol", *TERMS):
        if found := names.candidates(field, words):
            places[field] = found[0]
            if rivals := [labels[p] for p in found[1:] if words[p] == words[found[0]]]:
                both = names.listed([labels[found[0]], *rivals])
                raise InputError(f"several columns hold the {field} ({both}): keep one of them")
    if "side" not in places:
        raise InputError(f"there is no side among {names.listed(labels)}")
    for label, count in Counter(labels[place] for place in words).items():
        if count > 1:
            raise InputError(f"several columns are named {label!r:.60}: keep one of them")
    return places, [place for place in words if place not in places.values()]


def with_signals(signals: Any, bars: Table, config: Config) -> tuple[BarColumns | None, Config]:
    """The caller's `signals`, if any, for the engine, and the rules that then hold."""
    if signals is None:
        return None, config
    config = config.replace(events="signal")
    return signal_columns(read_signals(signals), bars, config), config


def signal_columns(signals: Table, bars: Table, config: Config) -> BarColumns:
    """For the engine. Raises SignalError where it is in doubt which bars they mean."""
    symbols = signals.symbols or bars.symbols[:1] or [names.DEFAULT_SYMBOL]
    if len(signals.time) and len(bars.time):
        if not signals.symbols and len(bars.symbols) > 1:
            raise SignalError("signals: they need a symbol column, as the bars have several")
        if bars.symbols == [names.DEFAULT_SYMBOL] and len(symbols) == 1:
            bars.symbols = symbols
        _refuse_other_terms(signals, bars)
        hours.check_signals(signals, config)
        _warn_of_surprises(signals, bars)
    return BarColumns(symbols, signals.codes, terms_of(signals, bars.naming), signals.clock.tick)


def terms_of(signals: Table, bars: Naming) -> cleaning.Fields:
    """With their time. Raises SignalError for a flag named like a width, unless it was denied."""
    fields = {"time": signals.time, **signals.fields}
    # Any other width stays, as the denial may have been meant for the bars' column.
    for name in {"profit", "stop"} & fields.keys() & (bars.chosen - bars.columns.keys()):
        if cleaning.is_flag(fields[name]):
            del fields[name]
    try:
        cleaning.refuse_flags(fields, fields)
    except InputError as error:
        raise SignalError(f"signals: {error}") from None
    return fields


def _warn_of_surprises(signals: Table, bars: Table) -> None:
    known = set(map(str, bars.symbols))
    if unknown := [symbol for symbol in signals.symbols if str(symbol) not in known]:
        log.warning(
            "signals: there are no bars of %s, only of %s",
            names.listed(unknown),
            names.listed(bars.symbols),
        )
    if signals.features:
        terms = pd.DataFrame({"code": signals.codes, "time": signals.time, **signals.fields})
        if repeats := terms[terms["side"].abs() == 1].duplicated().sum():
            log.warning(
                "signals: %d have the time, side and terms of another, and get no label of their "
                "own, whatever their features. Label each model's signals in a call of its own",
                repeats,
            )
    if np.nan_to_num(bars.fields.get("side", 0)).any():
        log.warning(
            "the bars' own sides open windows beside the signals'. For the signals alone, "
            "pass --map side= (fields={'side': None} in Python)"
        )
    for term, words in _LOOKALIKES.items():
        unread = [name for name in signals.features if names.plain(str(name)) in words]
        if unread and signals.fields.keys().isdisjoint((term, f"{term}_price")):
            log.warning(
                "signals: %r is only a feature. For a barrier, name a price %s_price, "
                "and a width in volatilities %s",
                unread[0],
                term,
                term,
            )


def _refuse_other_terms(signals: Table, bars: Table) -> None:
    if (signals.clock.unit is None) != (bars.clock.unit is None):
        raise SignalError("signals: their times and the bars' must be both dates or both integers")
    if signals.clock.unit:
        _refuse_lone_zone(signals, bars)
    if bars.is_adjusted and not signals.fields.keys().isdisjoint(BARRIER_PRICES):
        raise SignalError(
            "signals: their prices could be raw or adjusted, as the bars have both. Pass "
            "adjust=False for raw prices, or give bars that have only the adjusted ones"
        )


def _refuse_lone_zone(signals: Table, bars: Table) -> None:
    """Signals that are read some hours too early would know the bars that they enter on."""
    own = signals.clock.zone
    zone = bars.clock.zone
    if bars.file_zone is not None and str(zone).upper() in ("UTC", "NONE"):
        zone = bars.file_zone  # unless the caller has since given them another
    if zone and not own:
        raise SignalError(
            f"signals: their times have no zone, but the bars' are in {zone}. Give the signals' "
            "zone by --signals-timezone ZONE (in Python, read_signals(timezone=) or tz_localize)"
        )
    # Signals that were made from what `read_bars` gave are in UTC.
    if own and not zone and str(own).upper() != "UTC":
        raise SignalError(
            f"signals: their times are in {own}, but the bars' have no zone. Give the bars' zone "
            "by --timezone ZONE (in Python, read_bars(timezone=) or tz_localize)"
        )
