"""Bars of one row each, whatever shape they came in, with their fields as the engine takes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import BarColumns, Column
from streamlabel.errors import BarError, InputError, StaleBarError
from streamlabel.schema import BAR, MISSING, OWN_TERMS, QUOTED_CLOSES
from streamlabel.tables import cleaning, steps
from streamlabel.tables.clock import FrameClock
from streamlabel.tables.frames import Library
from streamlabel.tables.resolver import Naming, advice
from streamlabel.tables.values import as_field
from streamlabel.times import DAY

if TYPE_CHECKING:
    from streamlabel.engine.arrange import Sharing

T = TypeVar("T")


@dataclass
class Table:
    """Bars as one row each, in the order in which they were given. Its columns have their names."""

    symbols: list[Any]
    #: Each row's index into `symbols`; None if the symbols come in turn, with as many rows each.
    codes: Column | None
    time: Column
    clock: FrameClock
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
    naming: Naming = field(default_factory=Naming)
    #: Adjusted prices have taken the place of raw ones that differ.
    is_adjusted: bool = False
    #: They had done so already, in `read_bars`.
    was_adjusted: bool = False
    #: The zone of the file from which `read_bars` turned its times into UTC.
    file_zone: str | None = None
    #: Its file named no zone, so its times count as UTC only because nothing says otherwise.
    lacks_zone: bool = False
    #: What the chunks of one history share. None if it has the last bar of each of its symbols.
    zero_ends: cleaning.ZeroEnds | None = None
    #: The rows that `mend` has taken out, by the reason.
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def has_deadlines(self) -> bool:
        """Whether some row has a duration for its horizon."""
        horizons = self.fields.get("horizon")
        return horizons is not None and bool(((horizons < 0) & (horizons != MISSING)).any())

    def refuse_trades(self) -> None:
        if self.naming.has_lone_price or self.naming.has_lone_quotes:
            cleaning.refuse_trades(self._as_columns(self.codes), self.naming)

    def read_fields(self, columns: Mapping[str, Any]) -> None:
        """Take each of these columns as the field under which it stands. Raises InputError."""
        for name, column in columns.items():
            if name == "features":
                self.feature_dicts = column
                continue
            try:
                self.fields[name] = as_field(name, column)
            except ValueError as error:
                called = self.naming.columns.get(name)
                if name == "close" or name in self.naming.chosen or called is None:
                    raise InputError(f"the {name} column {error}") from None
                raise InputError(
                    f"the column {called!r:.60} cannot be a bar's {name}: it {error}. "
                    + advice(name)
                ) from None

    def clean(self, last: Callable[[str], Any] | None = None, *, first: bool, strict: bool) -> None:
        """The steps of `cleaning` that hold under any rules. Raises InputError.

        Args:
            last: for a chunk, the `time` and `close` of a symbol's bar before it, or None.
            first: these are the first rows, which must bear out the columns' names.
            strict: the prices must show each split and dividend. A stream takes them as given.
        """
        naming = self.naming
        if first:
            cleaning.refuse_misnamed(self._as_columns(self.codes), naming)
        raw = self.fields["close"]
        try:
            self.fields = cleaning.clean_rows(self.fields, naming)
        except BarError as error:
            self.locate(error)
            error.args = (f"row {error.row}: {error}",)
            raise
        self.is_adjusted = naming.is_adjusted and not np.array_equal(
            raw, self.fields["close"], True
        )
        if not naming.raw_stocks and self.fields.keys().isdisjoint(steps.STEP_FIELDS):
            return
        codes = self.symbol_codes()
        earlier = [last(str(symbol)) for symbol in self.symbols] if last else []
        stocks = steps.are_stocks(self.symbols, naming.raw_stocks) if naming.raw_stocks else None
        try:
            self.fields |= steps.clean_steps(
                self._as_columns(codes),
                steps.LastBars(earlier, self.clock.tick),
                None if stocks is None else stocks[codes],
                naming.chosen & naming.columns.keys() if strict else steps.STEP_FIELDS,
            )
        except BarError as error:
            self.locate(error)
            raise
        self.fields.pop("listed_split", None)

    def _as_columns(self, codes: Column | None) -> BarColumns:
        """For `cleaning`, which has to tell a night from a minute even in whole numbers."""
        tick = self.clock.tick
        if self.clock.unit is None:  # epochs by their size, and anything smaller as days
            digits = len(str(self.time[:1000].max(initial=0)))
            tick = DAY if digits <= 8 else 1000 ** ((19 - digits) // 3)
        return BarColumns(self.symbols, codes, {"time": self.time, **self.fields}, tick)

    def mend(self, config: Config, sharing: "Sharing" = "within") -> bool:
        """Take out the zeros that are no prices, and revised rows. Says whether there were any."""
        had_zeros = self.drop_zeros(config)
        return self.drop_revised(sharing) or had_zeros

    def drop_zeros(self, config: Config) -> bool:
        given = self.fields
        self.fields = cleaning.without_zeros(given, config.returns == "difference")
        ends = cleaning.ZeroEnds() if self.zero_ends is None else self.zero_ends
        if ends or self.fields["close"] is not given["close"]:
            blanked = np.isnan(self.fields["close"]) & ~np.isnan(given["close"])
            self.skipped["rows without a price"] += int(blanked.sum())
            is_zero = (given["close"] == 0) | (given.get("bid_close", np.nan) == 0)
            ends.add(self._as_columns(self.symbol_codes()), blanked & is_zero)
        if self.zero_ends is None:
            ends.refuse()
        return self.fields is not given

    def drop_revised(self, sharing: "Sharing") -> bool:
        # It loads the compiled code, which reading a file does not need.
        from streamlabel.engine.arrange import find_repeats

        fields = {"time": self.time} | {n: own for n, own in self.fields.items() if n in BAR}
        bars = BarColumns(self.symbols, self.codes, fields, self.clock.tick)
        repeats = find_repeats(bars, sharing)
        if not len(repeats.revised):
            return False
        self.skipped["rows since revised"] += len(repeats.revised)
        # Rows keep their places, which labels and errors refer to.
        for name in self.fields.keys() & {"close", *QUOTED_CLOSES, *cleaning.EVENTS}:
            self.fields[name] = self.fields[name].copy()
            self.fields[name][repeats.revised] = np.nan
        return True

    def bar_columns(self, config: Config) -> BarColumns:
        """For the engine. Raises InputError if the table does not suit these rules."""
        if self.clock.unit is None and len(self.time):
            self._check_numeric_times(config)
        self.naming.require_terms(config)
        if self.zero_ends is None:
            cleaning.refuse_flags(self.fields, self.naming.unasked_terms)
        # The engine would then refuse no 0, or take a volume of -1 at its word.
        if config.returns == "difference" or config.indicators:
            self.drop_zeros(config)
        fields = {"time": self.time, **self.fields}
        if not config.takes_volatility:
            fields.pop("volatility", None)
        return BarColumns(self.symbols, self.codes, fields, self.clock.tick)

    def run(self, config: Config, job: Callable[[BarColumns], T]) -> T:
        """An engine's job on these bars. It must change nothing if it raises InputError."""
        bars = self.bar_columns(config)
        try:
            try:
                return job(bars)
            except InputError:
                # Mending only now costs tidy tables nothing.
                if not self.mend(config):
                    raise
            return job(self.bar_columns(config))
        except BarError as error:
            self._advise(error)
            self.locate(error)
            raise

    def _advise(self, error: BarError) -> None:
        """A value that its field cannot have may mean that the column is something else."""
        if error.row is None or isinstance(error, StaleBarError):
            return
        for name in (self.fields.keys() & self.naming.columns.keys()) - self.naming.chosen:
            value, values = self.fields[name][error.row], BAR[name].values
            if value < values.least or (values.only and value not in values.only):
                called = self.naming.columns[name]
                error.args = (
                    f"{error}. The column {called!r:.60} holds {value:g}. {advice(name)}",
                )

    def without_terms(self) -> "Table":
        """For a job that opens no window on the bars' own terms."""
        fields = {name: own for name, own in self.fields.items() if name not in OWN_TERMS}
        return replace(self, fields=fields, naming=self.naming._replace(unasked_terms=()))

    def only(self, symbols: Iterable[Any]) -> "Table":
        """The fields of these symbols, which it has, alone."""
        kept = sorted(map(self.symbols.index, set(symbols)))
        rows = np.flatnonzero(np.isin(self.symbol_codes(), kept))
        return replace(
            self,
            symbols=[self.symbols[code] for code in kept],
            codes=np.searchsorted(kept, self.symbol_codes()[rows]),
            time=self.time[rows],
            height=len(rows),
            fields={name: values[rows] for name, values in self.fields.items()},
            features={},
        )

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
