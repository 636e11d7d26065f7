"""Bars of one row each, whatever shape they came in, with their fields as the engine takes them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, InputError
from streamlabel.names import ADJUSTED
from streamlabel.schema import BAR, MISSING
from streamlabel.tables import adjust as adjusting
from streamlabel.tables import plausible
from streamlabel.tables.clock import Clock
from streamlabel.tables.frames import Library
from streamlabel.tables.values import as_field, as_floats, as_sides
from streamlabel.trade_sides import SIDE_FIELDS


@dataclass
class Table:
    """Bars as one row each, in the order in which they were given."""

    symbols: list[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    time: Column
    clock: Clock
    #: The rows of the caller's frame. A wide one has a bar of every symbol in each.
    height: int
    #: `close` and the other fields that are there, as `BarColumns` takes them.
    fields: dict[str, Column] = field(default_factory=dict)
    #: The columns that the caller named as features, as the caller has them.
    features: dict[Any, Any] = field(default_factory=dict)
    #: The column `features`, with a dict for each bar.
    feature_dicts: Any = None
    #: The times are only an index of row numbers.
    untimed: bool = False
    library: Library = "pandas"
    #: The fields that a feature is named after, but cannot be.
    not_fields: set[str] = field(default_factory=set)
    #: Adjusted prices have taken the place of raw ones that differ.
    is_adjusted: bool = False

    @property
    def has_deadlines(self) -> bool:
        """Whether some row has a duration for its horizon."""
        horizons = self.fields.get("horizon")
        return horizons is not None and bool(((horizons < 0) & (horizons != MISSING)).any())

    def bar_columns(self, config: Config) -> BarColumns:
        """For the engine. Raises InputError if the rules need times that the table lacks."""
        if self.clock.unit is None and len(self.time):
            self._check_numeric_times(config)
        fields = {"time": self.time, **self.fields}
        if not config.takes_volatility:
            fields.pop("volatility", None)
        return BarColumns(self.symbols, self.codes, fields, self.clock.tick)

    def _check_numeric_times(self, config: Config) -> None:
        # It loads the compiled code, which reading a file does not need.
        from streamlabel.engine import checks

        if self.untimed and checks.uses_clock(config):
            raise InputError("these settings measure time, but the bars have no time column")
        checks.check_first_stamp(config, int(self.time[0]))

    def locate(self, error: BarError) -> None:
        """Make the error's row that of the caller's frame."""
        if self.height < len(self.time) and error.row is not None:
            error.row %= self.height

    def symbol_codes(self) -> Column:
        if self.codes is None:
            return np.repeat(np.arange(len(self.symbols)), self.height)
        return self.codes

    def input_rows(self, rows: Column) -> Column:
        """Where these bars stand in the caller's frame. -1 stays."""
        if self.height == len(self.time):
            return rows
        return np.where(rows < 0, rows, rows % self.height)


@dataclass
class FieldSource:
    """A column on its way to being a field."""

    name: Any
    column: Any
    #: The caller named it as a feature, so it is the field only if it can be.
    is_feature: bool = False
    #: The caller said that it is the field.
    is_chosen: bool = False


def with_fields(table: Table, sources: dict[str, FieldSource]) -> Table:
    """The table with its fields, converted, checked and adjusted."""
    if "features" in sources:
        table.feature_dicts = sources.pop("features").column
    for name, source in sources.items():
        try:
            table.fields[name] = _convert(table, name, source)
        except ValueError as error:
            if name == "close" or source.is_chosen:
                raise InputError(f"the {name} column {error}") from None
            if not source.is_feature and not BAR[name].needs:
                raise InputError(
                    f"the column {source.name!r:.60} cannot be a bar's {name}: it {error}. "
                    + plausible.advice(name)
                ) from None
            table.not_fields.add(name)
    if "adj_close" in table.fields:
        row = adjusting.first_unadjusted(table.fields)
        if row is not None:
            raise InputError(
                f"row {row % table.height} has a close but no adjusted close; "
                "adjust=False takes the raw prices"
            )
        table.is_adjusted = bool((table.fields["adj_close"] != table.fields["close"]).any())
        table.fields = adjusting.adjusted(table.fields)
    return table


def _convert(table: Table, name: str, source: FieldSource) -> Column:
    """Raises ValueError, which says why the column is not this field."""
    if name in ADJUSTED:
        return as_floats(source.column)
    if name in SIDE_FIELDS:
        return as_sides(name, source.column)
    column = as_field(name, source.column)
    if name not in plausible.CHECKED:
        return column
    if not source.is_chosen:
        codes = table.symbol_codes() if len(table.symbols) > 1 else None
        objection = plausible.objection(
            name, column, codes, table.time, table.clock.tick, strict=source.is_feature
        )
        if objection:
            raise ValueError(objection)
    return plausible.with_one_neutral(name, column)
