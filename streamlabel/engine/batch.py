"""All the labels of a table's bars at once."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange, checks, pieces, unresolved
from streamlabel.engine.chunk import Chunk, Written, run
from streamlabel.engine.columns import BarColumns, Column, LabelColumns, fields_under
from streamlabel.engine.signals import SignalTable
from streamlabel.engine.workspace import encode_rules, kernel_names, needs_nanoseconds
from streamlabel.errors import BarError, ConfigError, InputError
from streamlabel.kernel.layout import NEVER, TIMEOUT
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.schema import ENDINGS, LABEL, OUTCOMES, QUOTES

#: The kernel's names for the fields that are worked out from its own.
_OUTPUTS = {"row": "position", "end_row": "end_position", "signal_row": "signal"}
#: The fields that come of running the windows to their vertical barriers.
_VERTICAL = ("complete", "deadline_row")
_PRICES = frozenset({"time", "open", "high", "low", "close", "volume", *QUOTES})


def _warn_of_no_labels(cause: str) -> None:
    logging.getLogger("streamlabel").warning("there are no labels: %s", cause)


def label_columns(
    bars: BarColumns,
    config: Config,
    fields: Iterable[str],
    threads: int | None = None,
    *,
    signals: BarColumns | None = None,
    with_unresolved: bool = False,
    only_complete: bool = False,
    warns: bool = True,
    on_no_labels: Callable[[str], None] = _warn_of_no_labels,
) -> LabelColumns:
    """The labels, by symbol then start. Rows are sorted, and exact repeats dropped.

    Args:
        fields: a label's, an indicator's, or these:
            `row`, `end_row`: the input's rows of the window's first and last bar.
            `signal_row`: the row in `signals` that opened it, or -1.
            `complete`: its whole horizon lies within the data, with no hole.
            `deadline_row`: the row of its vertical barrier, or -1 if it is not complete.
        signals: with a `time`, a `side` and any of a window's own terms.
        with_unresolved: add a row for each window and signal that has no label, and a `reason`.
        warns: log why windows have no label, unless they get rows.
        on_no_labels: hears the cause, if the settings leave none.

    Raises:
        BarError: for the first bad bar.
    """
    fields = list(fields)
    if signals is not None and not config.takes_signals:
        config = config.replace(events="signal")
    config = computing(config, fields)

    names = {**_OUTPUTS, **kernel_names(config)}
    outputs = dict.fromkeys(names.get(name, name) for name in fields if name not in _VERTICAL)
    wants_vertical = only_complete or any(name in _VERTICAL for name in fields)
    lists_all = with_unresolved or wants_vertical
    is_plain = _PRICES.issuperset(bars.fields) and config.entry == "close"
    job = TableJob(bars, config, threads, signals, lists_all)
    job.options["shows_open"] = with_unresolved
    bars = job.bars
    table = job.signals
    if lists_all or table or checks.uses_clock(config) or not is_plain:
        outputs["outcome"] = None
    if table and with_unresolved:
        outputs["signal"] = None

    written = job.run(outputs)
    found = written.columns
    own = {name: found[names.get(name, name)] for name in fields if name not in _VERTICAL}
    for name in own.keys() & {"row", "end_row"}:
        own[name] = job.chunk.rows(own[name])
    if "signal_row" in own:
        own["signal_row"] = own["signal_row"] - 1
    labels = LabelColumns(bars.symbols, written.codes(), own, bars.tick)
    labels.indicators = [name for name in config.indicator_names if name in own]
    is_quiet = with_unresolved or not warns
    if written.left_waiting and not is_quiet:
        checks.report_far_last_bars(written.left_waiting)
    if len(labels) and not (written.censored or lists_all or written.counted < len(bars)):
        return replace(labels, has_waited=written.waited > 0)

    endings = found.get("outcome", np.zeros(len(labels), np.int8))
    kept = np.full(len(labels), True) if with_unresolved else endings < len(OUTCOMES)
    _explain(config, job, written, endings, is_quiet, on_no_labels)
    if wants_vertical:
        vertical = job.vertical_barriers(endings, "deadline_row" in fields)
        own.update({name: vertical[name] for name in _VERTICAL if name in fields})
        kept &= vertical["complete"] | (not only_complete)
    if not kept.all():
        labels = labels.take(kept)
    if with_unresolved:
        labels = unresolved.mark(labels, endings[kept])
    if with_unresolved and table and not only_complete:
        labels = unresolved.add_signals(labels, table, found["signal"] - 1)
    return replace(labels, has_waited=written.waited > 0)


def require_columns(config: Config, bars: BarColumns, has_signals: bool = False) -> None:
    """Raise InputError if the rules could open no window on a table with these columns."""
    if config.takes_signals and "side" not in bars.fields and not has_signals:
        raise InputError('events = "signal" needs a side column of +1, -1 and 0, or signals')
    if config.takes_volatility and "volatility" not in bars.fields:
        raise InputError('volatility = "given" needs a volatility column of numbers')


def _explain(
    config: Config,
    job: "TableJob",
    written: Written,
    endings: Column,
    quiet: bool,
    tell: Callable[[str], None],
) -> None:
    if quiet and (endings < len(OUTCOMES)).any():
        return
    counts = dict(zip(ENDINGS, np.bincount(endings, minlength=len(ENDINGS)).tolist(), strict=True))
    if not quiet:
        checks.report_unwatched(counts)
    if not any(map(counts.get, OUTCOMES)):
        cause = checks.why_no_labels(
            config, job.chunk.size, written.counted, counts["empty"], counts["gap"]
        )
        longest = int(np.diff(job.chunk.bounds).max(initial=0))
        if cause := cause or checks.why_too_few(config, len(job.bars), longest):
            tell(cause)


class TableJob:
    """One table's runs through the kernel."""

    def __init__(
        self,
        bars: BarColumns,
        config: Config,
        threads: int | None,
        signals: BarColumns | None,
        lists_open: bool,
    ) -> None:
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
            raise ConfigError("threads: must be a whole number from 1 to 256")
        require_columns(config, bars, has_signals=signals is not None)
        if signals is not None or "horizon" in bars.fields or needs_nanoseconds(config, bars.tick):
            bars = arrange.in_nanoseconds(bars)
        self.bars = bars
        self.signals = None if signals is None else SignalTable(signals, bars.symbols, config)
        self._config = config
        self._threads = threads
        #: Fields of the kernel's `Job`.
        self.options = {"lists_open": lists_open, "screened": False}
        self.chunk = arrange.group(bars)
        self._as_terms = None
        if self.signals and _PRICES.issuperset(bars.fields) and not checks.uses_clock(config):
            self._as_terms = self.signals.as_terms(self.chunk)

    def run(
        self, outputs: Iterable[str], touches: bool = True, configs: Sequence[Config] = ()
    ) -> Written:
        """Under the job's own rules, or in one pass under these, of other widths and horizons."""
        outputs = list(outputs)
        configs = configs or [self._config]
        if written := self._run_as_terms(outputs, touches, configs):
            return written
        self._as_terms = None
        # Most tables are tidy, so try that first.
        while not (written := self._try(self.chunk, outputs, touches, configs, self.signals)):
            self.chunk = arrange.admit(encode_rules(configs[0], self.bars.tick, touches), self.bars)
            self.options["screened"] = True
        return written

    def _run_as_terms(
        self, outputs: list[str], touches: bool, configs: Sequence[Config]
    ) -> Written | None:
        """A signal enters as if its bar had carried its terms, and bars that do are far quicker.

        None if some bar does not count, since its signal would then wait for the next.
        """
        # A bar's window that is censored at once would show the next open for its entry.
        shows_entry = self.options.get("shows_open") and self._config.entry == "next_open"
        if self._as_terms is None or shows_entry:
            return None
        chunk, positions = self._as_terms
        wants_signals = "signal" in outputs
        written = self._try(chunk, outputs + ["position"] * wants_signals, touches, configs)
        if not written or written.counted < chunk.size:
            return None
        if wants_signals:
            numbers = np.zeros(chunk.size, np.int64)
            numbers[positions] = np.arange(1, len(positions) + 1)
            for table in written.tables():
                table["signal"] = numbers[table["position"]]
        return written

    def _try(
        self,
        chunk: Chunk,
        outputs: list[str],
        touches: bool,
        configs: Sequence[Config],
        signals: SignalTable | None = None,
    ) -> Written | None:
        """None if the bars need to be screened first."""
        config, *others = configs
        rules = encode_rules(config, self.bars.tick, touches)
        written = Written(chunk, outputs, signals.size if signals else 0)
        for other in others:
            written.add_variant(encode_rules(other, self.bars.tick, touches))
        threads = 1 if signals else self._threads or pieces.default_threads(chunk.size)
        is_plain = threads > 1 and _PRICES.issuperset(chunk.columns)
        is_plain = is_plain and not (self.options["screened"] or checks.uses_clock(config))
        columns = len(written.all_columns())
        shares = pieces.by_position(chunk.bounds, config, threads, columns, is_plain)
        if self.signals:  # threads that shared a symbol would count some of its bars twice
            shares = pieces.by_symbol(chunk.bounds, threads)
        job = {**self.options, **(signals.job if signals else {})}
        if not run(rules, chunk, written, shares, None, None, **job):
            return None
        written.trim()
        return written

    def vertical_barriers(self, endings: Column, with_rows: bool) -> dict[str, Column]:
        """Run the same windows again, with no price able to end one."""
        outputs = self.vertical_outputs([self._config.horizon]) + ["end_position"] * with_rows
        found = self.run(outputs, touches=False).columns
        vertical = {"complete": are_complete(found, lambda: endings < len(OUTCOMES))}
        if with_rows:
            rows = self.chunk.rows(found["end_position"])
            vertical["deadline_row"] = np.where(found["outcome"] == TIMEOUT, rows, -1)
        return vertical

    def vertical_outputs(self, horizons: Iterable[object]) -> list[str]:
        """What `are_complete` needs of a run without touches, under these horizons."""
        given = {*self.bars.fields, *(self.signals.fields if self.signals else ())}
        may_have_no_end = "horizon" in given or not all(horizons)
        return ["outcome", "last_bar", "last_time"] if may_have_no_end else ["outcome"]


def are_complete(untouched: Mapping[str, Column], have_labels: Callable[[], Column]) -> Column:
    """A window is if it times out when nothing touches it or, having no end, if it has a label."""
    complete: Column = untouched["outcome"] == TIMEOUT
    if "last_bar" in untouched:
        has_no_end = (untouched["last_bar"] == NEVER) & (untouched["last_time"] == NEVER)
        if has_no_end.any():
            complete |= has_no_end & have_labels()
    return complete


def computing(config: Config, fields: Iterable[str]) -> Config:
    """The rules with the settings turned on that these fields need."""
    needs = {name: LABEL[name].needs for name in fields if name in LABEL and LABEL[name].needs}
    if not needs:
        return config
    if "signal_time" in needs and not config.takes_signals:
        raise ConfigError("columns: signal_time needs signals")
    available = fields_under(config)
    lacking = [needs[name] for name in needs if name not in available and not LABEL[name].same_as]
    return config.replace(**dict.fromkeys(lacking, True)) if lacking else config


@dataclass
class BarValues:
    """What the kernel makes of each admitted bar, by symbol then time."""

    #: Each one's row in the input, and where each symbol's start.
    rows: Column
    bounds: Column
    #: `volatility`; `open`, `high` and `low` as completed; the `factor` by which its split,
    #: dividend or roll multiplies earlier prices, and the `shift` that it then takes off them.
    #: A bar outside the session has NaN for its prices and volatility. With `every`, so has the
    #: volatility of all but a period's last bar, and so has a misprint.
    #: Three flags: a `suspect` is far from the close before, and so waits for the next bar; it
    #: then proves a `misprint` or not; a `long_pause` lies before the bar.
    fields: dict[str, Column]


def bar_values(bars: BarColumns, config: Config, prices: bool = True) -> BarValues:
    """Only the volatility, unless `prices`. Raises BarError."""
    require_columns(config, bars, has_signals=True)
    if needs_nanoseconds(config, bars.tick):
        bars = arrange.in_nanoseconds(bars)
    rules = encode_rules(config, bars.tick)
    chunk = arrange.admit(rules, bars)
    names = {"volatility": "estimate"}
    if prices:
        names.update(open="opening", high="top", low="bottom")
    fields = {name: np.full(chunk.size, np.nan) for name in names}
    written = Written(chunk, [])
    written.bar_columns = {names[name]: values for name, values in fields.items()}
    job = {"period_estimates": address_of(fields["volatility"]), "opens_nothing": True}
    if prices:
        fields.update(factor=np.ones(chunk.size), shift=np.zeros(chunk.size))
        job.update(factors=address_of(fields["factor"]), shifts=address_of(fields["shift"]))
        for name in ("suspect", "misprint", "long_pause"):
            fields[name] = np.zeros(chunk.size, bool)
            job[f"{name}s"] = address_of(fields[name])
    run(rules, chunk, written, pieces.by_symbol(chunk.bounds, 1), None, None, screened=True, **job)
    return BarValues(chunk.rows(np.arange(chunk.size)), chunk.bounds, fields)


def admitted(
    bars: BarColumns, config: Config, refused: list[BarError] | None = None
) -> tuple[Column, Column]:
    """The rows that count, by symbol then time, and where each symbol's start.

    A bad bar raises BarError, or is added to `refused`.
    """
    if needs_nanoseconds(config, bars.tick):
        bars = arrange.in_nanoseconds(bars)
    chunk = arrange.admit(encode_rules(config, bars.tick), bars, refused=refused)
    return chunk.rows(np.arange(chunk.size)), chunk.bounds
