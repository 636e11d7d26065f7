"""Turns tables of bars into the records that a publisher sends, in time order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.config import Config
from streamlabel.engine.arrange import in_nanoseconds
from streamlabel.engine.batch import admitted
from streamlabel.engine.columns import BarColumns, Column, horizon_of
from streamlabel.errors import BarError
from streamlabel.schema import BAR, MISSING, Bar
from streamlabel.tables.cleaning import ZeroEnds, refuse_flags
from streamlabel.tables.features import ChunkFeatures
from streamlabel.tables.hours import check_bars
from streamlabel.tables.instruments import Spans
from streamlabel.tables.results import as_names
from streamlabel.tables.shapes import read_table
from streamlabel.tables.table import Table
from streamlabel.wire.protocol import Status

_ROWS_AT_ONCE = 10_000
#: These take any price, and read every field. What counts is for the service's rules to say.
_ANY_PRICES = Config(returns="difference", volatility="given")

History = pd.DataFrame | Iterable[pd.DataFrame | Table]


def as_bars(
    history: History,
    features: Sequence[str] = (),
    fields: Mapping[str, Any] | None = None,
    services: Sequence[Status] = (),
) -> Iterator[list[Bar]]:
    """The bars that `label` would count, and those that it would refuse, a few at a time.

    They are cleaned as for the rules of these `services`. With none, every price is kept.
    """
    chunks = [history] if isinstance(history, pd.DataFrame) else history
    has_differences = not services or any("difference" in own.returns for own in services)
    has_signals = any("signal" in own.events for own in services)
    rules = _ANY_PRICES.replace(
        returns="difference" if has_differences else "simple",
        **({"events": "signal"} if has_signals else {}),
    )
    names = as_names(features)
    latest: dict[str, Bar] = {}
    spans: dict[str, Spans] = {}
    zero_ends = ZeroEnds()
    hours = {pair for own in services for pair in zip(own.session, own.stamped, strict=True)}
    for number, chunk in enumerate(chunks):
        whole = chunk is history
        table = read_table(chunk, names, None, fields, whole=whole, last=latest.get, spans=spans)
        table.zero_ends = None if whole else zero_ends
        if not number:
            refuse_flags(table.fields, table.naming.unasked_terms * has_signals)
            for session, stamped in hours:
                check_bars(table, rules.replace(session=session, stamped=stamped))
        table.mend(rules)
        columns = in_nanoseconds(table.bar_columns(rules))
        if given := ChunkFeatures(table):
            columns.features = given
        # The service hears of these too: it reports them, and they may leave a hole.
        errors: list[BarError] = []
        counted, _ = admitted(columns, _ANY_PRICES, refused=errors)
        refused = {error.row for error in errors if error.row is not None}
        rows = np.concatenate([counted, np.array(sorted(refused), np.int64)])
        rows = rows[np.argsort(columns.fields["time"][rows], kind="stable")]
        symbols = np.array([str(symbol) for symbol in table.symbols], object)[table.symbol_codes()]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            bars = _records(columns, symbols, some)
            for row, bar in zip(some.tolist(), bars, strict=True):
                if row not in refused:
                    _number(bar, latest)
            yield bars
    zero_ends.refuse()


def _number(bar: Bar, latest: dict[str, Bar]) -> None:
    """On the wire, only `nth` tells the next bar of a stamp from a conflicting one."""
    before = latest.get(bar.symbol)
    if before is not None and before.time == bar.time:
        bar.nth = before.nth + 1
    latest[bar.symbol] = bar


def _records(bars: BarColumns, symbols: Column, rows: Column) -> list[Bar]:
    values = {name: _values(name, column[rows]) for name, column in bars.fields.items()}
    values["symbol"] = symbols[rows].tolist()
    if bars.features is not None:
        values["features"] = bars.features(rows)
    return [
        Bar(**dict(zip(values, row, strict=True))) for row in zip(*values.values(), strict=True)
    ]


def _values(name: str, column: Column) -> list[Any]:
    """A column as the values of a `Bar`'s field."""
    field = BAR[name]
    if name == "side":  # a blank one opens nothing, whereas a bar with none at all is long
        return [int(side) for side in np.nan_to_num(column)]
    if field.kind == "flag":
        return [bool(flag) for flag in np.nan_to_num(column)]
    absent = np.isnan(column) if field.is_float else column == MISSING
    values: list[Any] = np.where(absent, np.array(None), column.astype(object)).tolist()
    if field.kind == "horizon":
        return list(map(horizon_of, column.tolist()))
    return values
