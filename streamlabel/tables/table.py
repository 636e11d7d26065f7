"""Bars of one row each, whatever shape they came in, with their fields as the engine takes them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, InputError
from streamlabel.names import ADJUSTED
from streamlabel.schema import BAR, MISSING
from streamlabel.tables import adjust as adjusting
from streamlabel.tables import overnight, plausible, ranges, zeros
from streamlabel.tables.clock import Clock
from streamlabel.tables.frames import Library
from streamlabel.tables.values import as_field, as_floats, as_sides
from streamlabel.times import DAY, epoch_unit
from streamlabel.trade_sides import SIDE_FIELDS
from streamlabel.vendors import Conventions

T = TypeVar("T")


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
    conventions: Conventions = field(default_factory=Conventions)
    #: Its high and low are to be checked against its other prices.
    doubts_range: bool = False
    #: Its vendor's stocks are not adjusted, and it has no column of splits.
    is_raw: bool = False
    #: Adjusted prices have taken the place of raw ones that differ.
    is_adjusted: bool = False
    #: The zone of the file from which `read_bars` turned its times into UTC.
    file_zone: str | None = None

    @property
    def has_deadlines(self) -> bool:
        """Whether some row has a duration for its horizon."""
        horizons = self.fields.get("horizon")
        return horizons is not None and bool(((horizons < 0) & (horizons != MISSING)).any())

    def bar_columns(self, config: Config) -> BarColumns:
        """For the engine. Raises InputError if the rules need times that the table lacks."""
        if self.clock.unit is None and len(self.time):
            self._check_numeric_times(config)
        if config.returns == "difference":  # under which the engine would take a 0 for a price
            self.fields = zeros.without_plain_zeros(self.fields) or self.fields
        fields = {"time": self.time, **self.fields}
        if not config.takes_volatility:
            fields.pop("volatility", None)
        return BarColumns(self.symbols, self.codes, fields, self.clock.tick)

    def drop_copied_opens(self) -> None:
        """Unless real opens have since taken their place."""
        if np.array_equal(self.fields.get("open", ()), self.fields["close"], equal_nan=True):
            del self.fields["open"]

    def mark_possible_splits(self, latest: Callable[[str], Any] = lambda symbol: None) -> None:
        """In raw prices of stocks, an overnight step of split size is no return.

        `latest` gives the `time` and `close` of a symbol's bar before these, if it has one.
        """
        if not self.is_raw:
            return
        last_bars = overnight.LastBars([latest(str(symbol)) for symbol in self.symbols])
        codes = self.symbol_codes()
        time = self.clock.to_nanoseconds(self.time)
        if self.clock.unit is None:
            time = _numbers_as_times(time)
        fields = zeros.without_plain_zeros(self.fields) or self.fields
        before = last_bars.previous(codes, time, fields["close"])
        steps = overnight.look_like_splits(
            time, fields.get("open", np.nan), fields["close"], before
        )
        steps &= overnight.are_stocks(self.symbols, self.conventions.raw_stocks)[codes]
        if steps.any():
            self.fields["after_gap"] = steps.astype(float)

    def run(self, config: Config, job: Callable[[BarColumns], T]) -> T:
        """An engine's job on these bars, in which a price of 0 may stand for none."""
        while True:
            try:
                return job(self.bar_columns(config))
            except BarError as error:
                # Looking for zeros only now costs other tables nothing.
                if not self.drop_zeros(config):
                    self._explain_a_last_zero(error, config)
                    self.locate(error)
                    raise

    def _explain_a_last_zero(self, error: BarError, config: Config) -> None:
        is_zero = error.row is not None and self.fields["close"][error.row] == 0
        if is_zero and config.returns != "difference":
            error.args = (
                f"{error}. But a last close of 0 is more often a halt (remove the row) "
                "or a total loss (mark it in a column final)",
            )

    def drop_zeros(self, config: Config) -> bool:
        """Take each 0 that cannot be a price as absent. False if there is none."""
        if config.returns == "difference":
            return False
        mended = zeros.without_zeros(self.fields, self.symbol_codes(), self.time)
        self.fields = mended or self.fields
        return mended is not None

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


def _numbers_as_times(numbers: Column) -> Column:
    """Near enough to tell a night: epochs by their size, and anything smaller as days."""
    largest = int(numbers.max(initial=0))
    if largest < 10**8:
        return np.asarray(np.unique(numbers, return_inverse=True)[1] * DAY)
    return numbers * epoch_unit(largest)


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
    if table.conventions.signs_are_flags:
        table.fields = zeros.without_signs(table.fields)
    if table.doubts_range:
        ranges.refuse_contradiction(table.fields)
    table.fields = adjusting.with_adjusted_close(table.fields)
    if "adj_close" in table.fields:
        table.fields = zeros.without_plain_zeros(table.fields) or table.fields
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
