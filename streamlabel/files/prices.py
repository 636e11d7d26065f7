"""A batch of a file's rows on its way through `cleaning`, or as trades."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlabel import names
from streamlabel.bars.spec import BarSpec
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, InputError
from streamlabel.files.header import Layout
from streamlabel.files.options import ReadOptions
from streamlabel.files.ordering import ORIGIN, with_column
from streamlabel.files.sources import LineError
from streamlabel.names import ADJUSTED, PRICES, Places
from streamlabel.schema import BAR, QUOTED_CLOSES, QUOTES
from streamlabel.tables import cleaning, resolver
from streamlabel.tables.cleaning import EVENTS
from streamlabel.tables.values import as_field

#: The fields that are plain numbers.
NUMBERS = frozenset((*ADJUSTED, "listed_split")) | {
    name for name, field in BAR.items() if field.kind == "number" and not field.values.words
}


def choose_fields(layout: Layout, found: Places, options: ReadOptions) -> Places:
    """The fields to read. `close` is among them, and for trades it is the price."""
    if not options.bars:
        features = layout.features.values()
        fields = resolver.choose_fields(layout, found, options.adjust, layout.chosen, features)
        fields.pop("features", None)
        return fields
    fields = names.choose_for_trades(found, options.fields)
    if "close" not in fields:
        raise layout.refusal("it has no column for the price of a trade")
    if found.keys() & {"high", "bid_high"} and not options.fields.keys() & {
        "price",
        "close",
        "bid",
    }:
        raise InputError("it holds bars already, and --bars builds them from trades")
    if "volume" not in fields and BarSpec.parse(options.bars).needs_sizes:
        raise layout.refusal("it has no column for the size of a trade")
    return fields


def fields_of(table: pa.Table, wanted: Iterable[str]) -> dict[str, Column]:
    return {name: as_field(name, table[name]) for name in wanted if name in table.column_names}


def with_fields(table: pa.Table, fields: Mapping[str, Column]) -> pa.Table:
    for name, values in fields.items():
        table = with_column(table, name, pa.array(values))
    return table


def _line(table: pa.Table, row: int | np.integer | None) -> int:
    return int(table[ORIGIN][int(row or 0)].as_py())


def unfixed(table: pa.Table, layout: Layout) -> pa.Table:
    """Of a vendor that may write its prices as whole numbers of a small unit."""
    if scale := layout.conventions.fixed_point:
        fields = next(iter(layout.groups.values()))
        closes = fields.keys() & {"close", "price", "bid_close"}
        sample = [cell for name in closes for cell in layout.values(fields[name])]
        if all(cell.lstrip("-").isdigit() for cell in sample) and max(map(len, sample)) > 6:
            for name in {*PRICES, *QUOTES}.intersection(table.column_names):
                table = with_column(table, name, pc.divide(table[name], scale))
    return table


def cleaned(table: pa.Table, naming: resolver.Naming, is_first: bool) -> pa.Table:
    """The steps of `cleaning` that need neither the rules nor the rows in order."""
    given = fields_of(table, NUMBERS.union(EVENTS))
    if is_first:
        time, codes = (table[name].to_numpy() for name in ("time", "symbol"))
        cleaning.refuse_misnamed(BarColumns([], codes, {"time": time, **given}), naming)
    try:
        fields = cleaning.clean_rows(given, naming)
    except BarError as error:
        raise LineError(_line(table, error.row), str(error)) from None
    fields = cleaning.without_zeros(fields, zero_is_a_price=True)
    # Events were given their neutral value as they were read.
    changed = {n: own for n, own in fields.items() if own is not given.get(n) or n in EVENTS}
    return with_fields(table.drop_columns(list(given.keys() - fields.keys())), changed)


def of_ticks(table: pa.Table, options: ReadOptions) -> pa.Table:
    """With a `close` on each trade or tick that has a price."""
    if options.returns != "difference":
        for name in {"close", *QUOTED_CLOSES}.intersection(table.column_names):
            if pc.any(is_zero := pc.equal(table[name], 0.0)).as_py():
                table = with_column(table, name, pc.if_else(is_zero, None, table[name]))
    if "ask_close" in table.column_names:  # a tick may move only one side
        table = with_column(table, "close", pc.coalesce(table["bid_close"], table["ask_close"]))
    return table


def priced_rows(table: pa.Table) -> pa.Table:
    """Those with a close. Skipping a split or dividend would make it look like a price move."""
    unpriced = np.isnan(table["close"].to_numpy())
    if not unpriced.any():
        return table
    for name, values in fields_of(table, EVENTS).items():
        if (lost := unpriced & cleaning.happened(name, values)).any():
            raise LineError(
                _line(table, lost.argmax()),
                f"it has a {name} but no close: move the {name} to the symbol's next bar",
            )
    return table.filter(~unpriced)


def finish_trades(table: pa.Table, options: ReadOptions) -> pa.Table:
    assert options.bars
    if BarSpec.parse(options.bars).needs_sizes and table["volume"].null_count:
        row = pc.index(table["volume"].is_null(), True).as_py()
        raise LineError(_line(table, row), "the trade has no size")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns.setdefault("volume", pa.nulls(len(table), pa.float64()))
    if "buyer_maker" in columns:
        columns["aggressor"] = columns.pop("buyer_maker")
    return pa.table(columns)
