"""What a file's columns mean: bars or trades, adjusted or raw."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel.errors import InputError
from streamlabel.files.header import Fields, Layout
from streamlabel.files.options import BarSpec, ReadOptions
from streamlabel.files.ordering import ORIGIN
from streamlabel.files.sources import LineError
from streamlabel.names import ALIASES, OHLCV, PRICES, plain
from streamlabel.times import SECOND

_ADJUSTED = tuple(f"adj_{name}" for name in OHLCV)
ACTIONS = ("split", "dividend")
_TERMS = ("profit", "stop", "horizon")
#: The fields that are plain numbers.
NUMBERS = frozenset((*OHLCV, *_ADJUSTED, *ACTIONS, "profit", "stop"))

_SAMPLE = 10_000


def choose_fields(layout: Layout, found: Fields, options: ReadOptions) -> Fields:
    """The fields to read. `close` is among them, and for trades it is the price."""
    fields = dict(found)
    for name, stand_in in (("close", "price"), ("volume", "size")):
        if stand_in in fields:
            place = fields.pop(stand_in)
            if stand_in in options.columns:
                fields[name] = place
            elif stand_in == "price" or "high" not in fields:
                fields.setdefault(name, place)
    if options.bars:
        if "high" in fields and not options.columns.keys() & {"price", "close"}:
            raise InputError("it holds bars already, and --bars builds them from trades")
        if "volume" not in fields and BarSpec.parse(options.bars).kind in ("volume", "dollar"):
            raise layout.refusal("it has no column for the size of a trade")
    if "close" not in fields:  # only adjusted prices
        fields |= {name[4:]: fields.pop(name) for name in _ADJUSTED if name in fields}
        if found.keys() & {"open", "high", "low"} and "adj_high" not in found:
            raise layout.refusal("it has an adjusted close, but no close to scale the rest by")
        unwanted = list(ACTIONS)
    elif options.adjust and "adj_close" in fields:
        unwanted = list(ACTIONS)
    else:
        unwanted = list(_ADJUSTED)
    if "side" not in fields:
        unwanted += _TERMS
    if options.bars:
        return {name: fields[name] for name in ("symbol", "close", "volume") if name in fields}
    return {name: place for name, place in fields.items() if name not in unwanted}


def _steps(symbols: NDArray[Any], stamps: NDArray[np.int64]) -> NDArray[np.int64]:
    """The time from each of the first rows to the next of its symbol."""
    for count in (_SAMPLE, len(stamps)):
        order = np.argsort(symbols[:count], kind="stable")
        steps: NDArray[np.int64] = np.diff(stamps[order])[np.diff(symbols[order]) == 0]
        if steps.any():
            break
    return steps


def runs_backward(symbols: NDArray[Any], stamps: NDArray[np.int64]) -> bool:
    return bool(np.sign(_steps(symbols, stamps)).sum() < 0)


def check_kind(
    layout: Layout,
    fields: Fields,
    symbols: NDArray[Any],
    stamps: NDArray[np.int64],
    options: ReadOptions,
) -> None:
    """Refuses trades that were not to be built into bars: a lone price at uneven times."""
    if options.bars or "high" in fields or "close" in options.columns:
        return
    found = next(iter(layout.groups.values()))
    if "price" not in found or "close" in found:
        return
    steps = np.abs(_steps(symbols, stamps))
    off_the_minute = (stamps[:_SAMPLE] % (60 * SECOND)).any()
    even = len(steps) > 1 and steps.min() > 0 and 2 * (steps == steps.min()).sum() > len(steps)
    sized = "size" in found and plain(layout.names[found["size"]]) in ALIASES["size"][:3]
    if sized or (off_the_minute and not even):
        raise InputError(
            "it holds trades, not bars: build bars from them by --bars time:1min, tick:500, "
            "volume:1000 or dollar:1e6 (bars=... in Python). If each row is a bar after all, "
            f"say so by --map close={layout.names[found['price']]!r:.40}"
        )


def _require(table: pa.Table, name: str, cause: str) -> None:
    if table[name].null_count:
        raise LineError(table[ORIGIN].filter(table[name].is_null())[0].as_py(), cause)


def refuse_lost_actions(unpriced: pa.Table) -> None:
    """Skipping a row's split or dividend would make the next bar look like a price move."""
    for name, neutral in (("split", (0, 1)), ("dividend", (0,))):
        if name in unpriced.column_names:
            acts = ~np.isin(unpriced[name].fill_null(0).to_numpy(), neutral)
            if acts.any():
                raise LineError(
                    unpriced[ORIGIN][int(acts.argmax())].as_py(),
                    f"it has a {name} but no close: move the {name} to the symbol's next bar",
                )


def _unfixed(table: pa.Table, layout: Layout) -> dict[str, pa.ChunkedArray]:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if scale := layout.habits.fixed_point:
        fields = next(iter(layout.groups.values()))
        sample = [
            cell for n in ("close", "price") if n in fields for cell in layout.values(fields[n])
        ]
        if all(cell.lstrip("-").isdigit() for cell in sample) and max(map(len, sample)) > 6:
            columns |= {name: pc.divide(columns[name], scale) for name in PRICES if name in columns}
    return columns


def finish_trades(table: pa.Table, layout: Layout, options: ReadOptions) -> pa.Table:
    assert options.bars
    if BarSpec.parse(options.bars).kind in ("volume", "dollar"):
        _require(table, "volume", "the trade has no size")
    return pa.table({"volume": pa.nulls(len(table), pa.float64())} | _unfixed(table, layout))


def finish_bars(table: pa.Table, layout: Layout) -> pa.Table:
    """With all five fields, adjusted if there is an adjusted close."""
    columns = _unfixed(table, layout)
    if "adj_close" in columns:
        _require(
            table, "adj_close", "it has a close but no adjusted close; --no-adjust reads it raw"
        )
        raw, adjusted = columns["close"], columns["adj_close"]
        factor = pc.if_else(pc.equal(raw, adjusted), 1.0, pc.divide(adjusted, raw))
        for name in PRICES[:3]:
            if name in columns:
                # A price that was the close must not end up a rounding error away from it.
                scaled = pc.multiply(columns[name], factor)
                columns[name] = pc.if_else(pc.equal(columns[name], raw), adjusted, scaled)
        for name in OHLCV:
            if (given := columns.pop(f"adj_{name}", None)) is not None:
                columns[name] = pc.coalesce(given, columns.get(name, given))
    absent = pa.nulls(len(table), pa.float64())
    closes_only = not columns.keys() & set(PRICES[:3])
    for name in PRICES[:3]:
        columns.setdefault(name, columns["close"] if closes_only else absent)
    volume = columns.setdefault("volume", absent)
    if (pc.min(volume).as_py() or 0) < 0:  # Interactive Brokers writes -1 for none
        columns["volume"] = pc.if_else(pc.less(volume, 0), None, volume)
    if "split" in columns:  # 0 means none
        columns["split"] = pc.if_else(pc.equal(columns["split"], 0), 1.0, columns["split"])
    return pa.table(columns)
