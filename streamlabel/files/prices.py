"""What a file's columns mean: bars or trades, adjusted or raw."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamlabel import names
from streamlabel.bars.direction import SAMPLE_ROWS, steps_between
from streamlabel.bars.spec import BarSpec
from streamlabel.errors import InputError
from streamlabel.files.cells import is_number
from streamlabel.files.header import Layout
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import ORIGIN, with_column
from streamlabel.files.sources import LineError
from streamlabel.names import ACTIONS, ADJUSTED, ALIASES, OHLCV, PRICES, Places, plain
from streamlabel.schema import BAR, BAR_COLUMNS
from streamlabel.tables import adjust, plausible, ranges, zeros
from streamlabel.tables.values import as_field, as_floats
from streamlabel.times import HOUR, SECOND

#: The fields that are plain numbers.
NUMBERS = frozenset(ADJUSTED) | {
    name for name, field in BAR.items() if field.kind == "number" and not field.values.words
}
#: The fields that say that something happened, such as a split.
EVENTS = tuple(name for name, field in BAR.items() if field.values.neutral)


def choose_fields(layout: Layout, found: Places, options: ReadOptions) -> Places:
    """The fields to read. `close` is among them, and for trades it is the price."""
    if options.bars:
        fields = names.choose_for_trades(found, options.fields)
        if "close" not in fields:
            raise layout.refusal("it has no column for the price of a trade")
        if "high" in found and not options.fields.keys() & {"price", "close"}:
            raise InputError("it holds bars already, and --bars builds them from trades")
        if "volume" not in fields and BarSpec.parse(options.bars).needs_sizes:
            raise layout.refusal("it has no column for the size of a trade")
        return fields
    fields = names.choose(found, options.adjust, options.fields)
    wanted = {}
    for name, place in fields.items():
        # It comes along as a feature, and `label` judges whether it is the field as well.
        carried = [plain(feature) for feature, at in layout.features.items() if at == place]
        in_doubt = name not in (*OHLCV, *options.fields) and any(
            n in ALIASES[name] for n in carried
        )
        if name in BAR and BAR[name].needs and name not in options.fields:
            # Few rules read it, so a column of words under its name is none of our business.
            in_doubt = in_doubt or not all(map(is_number, layout.values(place)))
        if name in ("symbol", *ADJUSTED) or (name in BAR_COLUMNS and not in_doubt):
            wanted[name] = place
    return wanted


def check_kind(
    layout: Layout,
    fields: Places,
    symbols: NDArray[Any],
    stamps: NDArray[np.int64],
    options: ReadOptions,
) -> None:
    """Refuses trades that were not to be built into bars: a lone price at uneven times."""
    if options.bars or "high" in fields or "close" in options.fields:
        return
    found = next(iter(layout.groups.values()))
    if "price" not in found or "close" in found:
        return
    steps = np.abs(steps_between(symbols, stamps))
    off_the_minute = (stamps[:SAMPLE_ROWS] % (60 * SECOND)).any()
    even = len(steps) > 1 and steps.min() > 0 and 2 * (steps == steps.min()).sum() > len(steps)
    # A price that is taken every few minutes, or days, comes a little late each time.
    usual = np.median(steps) if len(steps) > 1 else 0
    polled = usual >= 60 * SECOND and np.mean(np.abs(steps - usual) <= usual / 10) > 0.7
    even = even or polled or usual >= 12 * HOUR
    sized = "size" in found and plain(layout.names[found["size"]]) in names.TRADE_SIZES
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
    for name in EVENTS:
        if name in unpriced.column_names:
            rows = plausible.events(BAR[name].values, as_floats(unpriced[name]))
            if len(rows):
                raise LineError(
                    unpriced[ORIGIN][int(rows[0])].as_py(),
                    f"it has a {name} but no close: move the {name} to the symbol's next bar",
                )


def _unfixed(table: pa.Table, layout: Layout) -> dict[str, pa.ChunkedArray]:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if scale := layout.conventions.fixed_point:
        fields = next(iter(layout.groups.values()))
        sample = [
            cell for n in ("close", "price") if n in fields for cell in layout.values(fields[n])
        ]
        if all(cell.lstrip("-").isdigit() for cell in sample) and max(map(len, sample)) > 6:
            columns |= {name: pc.divide(columns[name], scale) for name in PRICES if name in columns}
    return columns


def finish_trades(table: pa.Table, layout: Layout, options: ReadOptions) -> pa.Table:
    assert options.bars
    if BarSpec.parse(options.bars).needs_sizes:
        _require(table, "volume", "the trade has no size")
    columns = _unfixed(table, layout)
    columns.setdefault("volume", pa.nulls(len(table), pa.float64()))
    if "buyer_maker" in columns:
        columns["aggressor"] = columns.pop("buyer_maker")
    return pa.table(columns)


def _floats(table: pa.Table, wanted: Iterable[str]) -> dict[str, NDArray[Any]]:
    return {name: as_floats(table[name]) for name in wanted if name in table.column_names}


def without_flags(table: pa.Table, layout: Layout) -> pa.Table:
    """Without the zeros and signs that are no prices."""
    present = [name for name in PRICES if name in table.column_names]
    # One quick pass clears most tables.
    if all(
        chunk.null_count == 0 and chunk.to_numpy().min(initial=1) > 0
        for name in present
        for chunk in table[name].chunks
    ):
        return table
    fields = _floats(table, (*OHLCV, "final"))
    if layout.conventions.signs_are_flags:
        fields = zeros.without_signs(fields)
    fields = zeros.without_plain_zeros(fields) or fields
    for name in present:
        table = with_column(table, name, pa.array(fields[name], from_pandas=True))
    return table


def refuse_contradiction(table: pa.Table, layout: Layout) -> None:
    if "high" not in layout.chosen:
        ranges.refuse_contradiction(_floats(table, (*PRICES, "adj_close")))


def finish_bars(table: pa.Table, layout: Layout) -> pa.Table:
    """With all five fields, adjusted if there is an adjusted close."""
    if "adj_divisor" in table.column_names:
        close = adjust.with_adjusted_close(_floats(table, ("close", "adj_divisor")))["adj_close"]
        table = table.drop_columns("adj_divisor")
        table = table.append_column("adj_close", pa.array(close, from_pandas=True))
    columns = _unfixed(table, layout)
    _refuse_implausible(table, layout)
    if "adj_close" in columns:
        _require(
            table, "adj_close", "it has a close but no adjusted close; --no-adjust reads it raw"
        )
        raw = {
            name: as_floats(columns.pop(name)) for name in (*OHLCV, *ADJUSTED) if name in columns
        }
        for name, values in adjust.adjusted(raw).items():
            columns[name] = pa.chunked_array([pa.array(values, from_pandas=True)])
        _neutralise_actions(columns, layout)
    absent = pa.nulls(len(table), pa.float64())
    closes_only = not columns.keys() & set(PRICES[:3])
    columns.setdefault("open", absent)
    for name in ("high", "low"):
        columns.setdefault(name, columns["close"] if closes_only else absent)
    volume = columns.setdefault("volume", absent)
    if (pc.min(volume).as_py() or 0) < 0:  # Interactive Brokers writes -1 for none
        columns["volume"] = pc.if_else(pc.less(volume, 0), None, volume)
    for name in EVENTS:
        if name in columns and name not in layout.features:
            values = plausible.with_one_neutral(name, as_floats(columns[name]))
            columns[name] = pa.array(values, from_pandas=True)
    return pa.table(columns)


def _objection(table: pa.Table, field: str, values: NDArray[Any], strict: bool) -> str | None:
    codes = table["symbol"].to_numpy()
    return plausible.objection(field, values, codes, table["time"].to_numpy(), 1, strict=strict)


def _refuse_implausible(table: pa.Table, layout: Layout) -> None:
    for field, place in next(iter(layout.groups.values())).items():
        checked = field in plausible.CHECKED and field in table.column_names
        if not checked or BAR[field].needs or field in layout.chosen or field in layout.features:
            continue
        if objection := _objection(table, field, as_floats(table[field]), strict=False):
            raise InputError(
                f"the column {layout.names[place]!r:.60} cannot be a bar's {field}: "
                f"it {objection}. {plausible.advice(field)}"
            )


def _neutralise_actions(columns: dict[str, Any], layout: Layout) -> None:
    """Splits and dividends that come along as features must not count on adjusted prices."""
    table = pa.table(columns)
    for field in ACTIONS:
        neutral = BAR[field].values.neutral[0]
        if field not in layout.features:
            # A column of the field's own name goes before one of an alias.
            if any(plain(name) in ALIASES[field] for name in layout.features):
                columns[field] = np.full(len(table), float(neutral))
            continue
        try:
            values = as_field(field, table[field])
        except ValueError:
            continue
        happened = len(plausible.events(BAR[field].values, values))
        if happened and field not in layout.chosen and not _objection(table, field, values, True):
            raise InputError(
                f"the feature {field!r} would count as a {field} again on its adjusted prices: "
                f"give --no-adjust, or --map {field}="
            )
